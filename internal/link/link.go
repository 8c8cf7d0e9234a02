// Package link is the top of the engine: Conn, Endpoint and Peer, their calls, and the life of
// each connection. docs/architecture.md shows the parts beneath it.
//
// Exported methods are safe for concurrent use. The others expect the engine's lock to be
// held, unless they say otherwise.
//
// On an Endpoint, a receive belongs to the inbox and to no connection, and gets its place back if its
// message is withdrawn. A peer's link exists from its first use, and operations queue on it until
// either side's dial attaches a queue pair. The first Peer to meet an endpoint's id is its home. Others
// that reach the same endpoint are aliases, whose links deliver as the home; to find them, a named
// address is asked for its id when a message that its receive could take has come from elsewhere. A
// link's credit is reserved from the endpoint's cap until it has ended and its messages have been
// received.
//
// A link ends in two steps: under the lock it stops using its queue pair, and outside the lock that is
// destroyed. Operations whose buffers an adapter holds complete after that.
package link

import (
	"context"
	"net"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
)

// state is where a link stands. It only moves down this list.
type state uint8

const (
	open      state = iota // operations queue on it even before it has a queue pair
	answering              // the peer has closed, and this side finishes what it has begun
	closing                // Close was called
	failed                 // it has ended by itself; what arrived can still be received
	closed                 // it has ended, and Close was called
	aborted
)

func (s state) ended() bool { return s >= failed }

// link is one connection.
type link struct {
	wire    wire.Wire
	port    *wire.Port
	state   state
	refusal error // why new operations are refused, unless it is open

	worker   *worker
	node     queue.Node[link]
	peer     *Peer // nil on a Conn
	home     *Peer // whose its messages are, once it has a queue pair
	endKnown bool  // a receive has failed with it
	joining

	ctx        context.Context
	endCtx     context.CancelCauseFunc
	gone       chan struct{} // closed when it has ended, and its goroutine has too
	closeTimer *time.Timer
	ending     *ending // from its hanging up until it has ended
	errFull    error
}

// ending is why a link has hung up. Destroying an adapter's queue pair can take long, so the link's
// goroutine does that without the lock. Until then the adapter may use the operations' buffers, and
// the link goes on as if it had not yet noticed, but for sending nothing.
type ending struct {
	cause   error
	aborted bool
}

// init readies a link that has no queue pair yet. It fails if there is no memory for its messages.
func (l *link) init(w *worker, protocol wire.Protocol, peer *Peer) error {
	l.worker, l.peer, l.wire, l.node.Item = w, peer, protocol.New(), l
	p := wire.Init(l.wire, l, &w.engine, &w.host.env, &w.profile)
	if err := p.Inbox.Join(&w.inbox, peer.base(), &p.Account, &p.Source, l.wire, w.host.Window); err != nil {
		return err
	}
	l.port, l.gone, p.Account.Ledger = p, make(chan struct{}), &w.host.ledger
	l.ctx, l.endCtx = context.WithCancelCause(context.Background())
	w.links.Push(&l.node)
	return nil
}

// attach gives the link its queue pair and sets it going.
func (l *link) attach(t *handshake.Terms) {
	h, a := l.worker.host, &l.port.Account
	if a.Provider = t.Info.Provider; a.Peer == "" {
		a.Peer = t.Info.Remote.String()
	}
	if err := l.wire.Attach(t); err != nil {
		defer l.Fail(err)
	}
	h.passedOver(a.Peer, &t.Info)
	again := a.Total.Connects > 0 && t.PeerID != h.ID
	if a.Connects++; again {
		a.Reconnects++
	}
	a.Fold()
	h.Logger.Debug("weft: connected", "peer", a.Peer, "provider", a.Provider, "again", again)
	l.port.Source.Start(t.QP, t.Lifeline, h.PeerTimeout, t.PeerTimeout)
}

// close takes the lock, and delivers what was sent and ends the link, or says what it could not.
func (l *link) close() error {
	e, s := &l.worker.engine, &l.port.Source
	e.Lock()
	was := l.state
	switch {
	case was == failed:
		l.refuse(closed, errs.ErrClosed)
	case was < closing:
		l.refuse(closing, errs.ErrClosed)
		if l.wire.Shut(); !s.Running() && !l.port.Busy() {
			l.Fail(errs.ErrClosed)
		}
		s.Round()
	}
	e.Leave(s)
	<-l.gone
	e.Lock()
	defer e.Unlock()
	if was == closing || was > failed {
		return nil // an earlier call has the report
	}
	return l.unconfirmed()
}

// abort takes the lock, and ends the link at once.
func (l *link) abort() {
	l.worker.engine.Lock()
	if l.state.ended() {
		l.refuse(aborted, errs.ErrClosed)
	} else {
		l.hangUp(errs.ErrClosed, true)
	}
	l.worker.engine.Unlock()
	<-l.gone
}

// unconfirmed returns the error for what is not known to have arrived, or nil.
func (l *link) unconfirmed() error {
	if cause := l.port.Lost(); cause != nil {
		return l.port.Account.Wrap("close", errs.New(nil, "", "not all that was sent is known to have arrived: %w", cause))
	}
	return nil
}

// spent reports whether a link has ended, or its peer has closed and it can lose nothing that a later operation would overtake.
func (l *link) spent() bool {
	p := l.port
	return l.state.ended() || l.state == answering && !p.Busy() && !p.Wary && p.Lost() == nil
}

func (l *link) Gone() <-chan struct{} { return l.gone }

func (l *link) PeerClosed() {
	if l.state == open {
		l.refuse(answering, errs.ErrPeerClosed)
	}
}

// refuse turns away new operations and waiting receives, and gives the rest a time limit.
func (l *link) refuse(next state, cause error) {
	w, p := l.worker, l.port
	if l.state == open && l.home != nil {
		l.home.open--
	}
	if l.state = next; next == closing || next > failed {
		l.refusal = errs.ErrClosed
	} else if l.refusal == nil {
		l.refusal = cause
	}
	p.InTheWay |= wire.Ending
	p.Source.Wind()
	l.endCtx(p.Account.Wrap("connection", cause))
	if l.endKnown = p.Inbox.RefuseCalls(l.refusal) || l.endKnown; l.peer == nil {
		if w.inbox.Refuse(l.refusal); next == closing || next > failed {
			w.refusal = l.refusal
		}
	} else {
		l.peer.refuse(l)
	}
	if l.closeTimer == nil && !next.ended() && l.ending == nil {
		l.limitClosing()
	}
}

// limitClosing ends the link once nothing has moved for CloseTimeout.
func (l *link) limitClosing() {
	const looks = 8
	w, last, still := l.worker, l.wire.Strides(), 0
	limit := w.host.CloseTimeout
	l.closeTimer = time.AfterFunc(limit/looks, func() {
		w.engine.Lock()
		defer w.engine.Leave(&l.port.Source)
		if l.state.ended() {
			return
		}
		if now := l.wire.Strides(); now != last {
			last, still = now, 0
		} else if still++; still == looks {
			l.Fail(errs.New(net.ErrClosed, "have the peer receive what is sent, or raise Config.CloseTimeout",
				"closing did not finish, and nothing has moved for %v: %w", limit, context.DeadlineExceeded))
			return
		}
		l.closeTimer.Reset(limit / looks)
	})
}

// Fail ends the link and completes every operation.
func (l *link) Fail(cause error) {
	if !l.state.ended() && l.ending == nil {
		l.hangUp(l.wire.Explain(cause), false)
	}
}

func (l *link) hangUp(cause error, abort bool) {
	if l.ending != nil {
		l.ending.aborted = true
		return
	}
	started := l.port.Source.Stop()
	if l.ending = (&ending{cause, abort}); !started {
		close(l.gone)
	}
	if l.cancelDial != nil {
		l.cancelDial()
		l.cancelDial = nil
	}
	if l.closeTimer != nil {
		l.closeTimer.Stop()
	}
	l.wire.Hangup(!abort && (cause == errs.ErrClosed || cause == errs.ErrPeerClosed)) //nolint:errorlint // these very values
	if l.port.Adapter == nil {
		l.port.Close()
		l.end()
	}
}

func (l *link) end() {
	next, cause := failed, l.ending.cause
	if l.ending.aborted {
		next = aborted
	} else if l.state == closing {
		next = closed
	}
	l.ending = nil
	l.refuse(next, cause)
	if l.wire.End(cause); l.peer != nil {
		l.peer.Endpoint.ended(l)
	} else {
		l.worker.members.End()
	}
}

func (l *link) Beat() {
	l.wire.Beat()
	l.worker.members.Trim()
}

// Stopped runs without the lock.
func (l *link) Stopped() {
	w, p := l.worker, l.port
	if p.Adapter != nil {
		p.Close()
		w.engine.Lock()
		l.end()
		w.engine.Leave(nil)
	}
	w.host.Logger.Debug("weft: disconnected", "peer", p.Account.Peer, "cause", p.Cause)
	defer close(l.gone)
	if l.peer != nil {
		l.peer.Endpoint.wg.Done()
		return
	}
	// Until it is closed, a Conn that holds messages can still touch a region, and one that
	// may have lost something has that to report.
	w.engine.Lock()
	keep := l.state == failed && (p.Inbox.Space() < p.Inbox.Window() || l.port.Lost() != nil)
	w.engine.Unlock()
	if !keep {
		w.host.drop(w)
	}
}

package link

import (
	"context"
	"errors"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/wait"
	"github.com/weft/weft/internal/wire"
)

// How endpoints come by their links.
//
// A link exists from its first use, and operations queue on it until a queue pair is
// attached: that of its own dial, or of the peer's if the peer dials too. When two dials
// cross, the wire says which survives. Each link has a serial number at each end, which tells
// a dial that was overtaken from one that is meant to replace a link.
const (
	minBackoff = 25 * time.Millisecond
	maxBackoff = time.Second
)

// joining is a link's part in this.
type joining struct {
	mine, theirs handshake.Identity
	cancelDial   context.CancelFunc // set while its own dial may still give it a queue pair
}

// newLink makes a link to p that has no queue pair yet.
func (p *Peer) newLink() (*link, error) {
	e, l := p.endpoint, new(link)
	if e.refusal != nil {
		return nil, e.refusal
	} else if err := l.init(&e.worker, e.protocol, p); err != nil {
		return nil, err
	}
	e.serial++
	l.mine = handshake.Identity{ID: e.id, Port: e.local.Port(), Serial: e.serial, Window: l.port.Inbox.Window()}
	l.port.Account.Peer, l.port.Account.Total = p.addr.String(), &p.Peer.Stats
	return l, nil
}

// succeed makes a new link for p's operations to use, in place of any that it had.
func (p *Peer) succeed() (*link, error) {
	l, err := p.newLink()
	if err != nil {
		return nil, err
	}
	if p.link == nil && p.ctx != nil {
		l.ctx, l.endCtx = p.ctx, p.endCtx
	}
	p.link, p.ctx = l, l.ctx
	return l, nil
}

// connect starts a new link to p.
func (p *Peer) connect() (*link, error) {
	l, err := p.succeed()
	if err != nil {
		return nil, err
	}
	e := p.endpoint
	ctx, cancel := context.WithCancel(e.ctx)
	l.cancelDial = cancel
	delay := p.retryAt - wait.Now()
	e.wg.Go(func() {
		defer cancel()
		t, err := e.dial(ctx, l, delay)
		e.engine.Lock()
		defer e.engine.Leave(nil)
		if err == nil {
			p.taker = *t.Endpoint
		}
		switch {
		case l.cancelDial == nil && err == nil: // it has ended, or has the peer's queue pair
			t.Close()
		case l.cancelDial == nil:
		case err != nil:
			p.backoff = min(max(2*p.backoff, minBackoff), maxBackoff)
			p.retryAt = wait.Now() + p.backoff
			l.Fail(errs.New(nil, "", "cannot connect: %w", err))
		default:
			l.cancelDial = nil
			e.join(l, t)
		}
	})
	return l, nil
}

// dial runs without the lock.
func (e *Endpoint) dial(ctx context.Context, l *link, delay time.Duration) (t *handshake.Terms, err error) {
	ctx, cancel := context.WithTimeout(ctx, e.dialTimeout+max(delay, 0))
	defer cancel()
	for err = handshake.ErrCrossed; errors.Is(err, handshake.ErrCrossed); delay = maxBackoff / 4 {
		select {
		case <-time.After(delay):
			t, err = e.protocol.Dial(ctx, &e.host.Host, l.peer.addr, e.opts, l.mine)
		case <-ctx.Done():
			return nil, errs.New(nil, "", "%v: %w", err, ctx.Err())
		}
	}
	return t, err
}

// join gives l its queue pair, or closes that if l has ended meanwhile.
func (e *Endpoint) join(l *link, t *handshake.Terms) {
	if l.state.ended() {
		t.Close()
		return
	}
	l.theirs, l.peer.backoff, l.peer.retryAt = *t.Endpoint, 0, 0
	e.wg.Add(1) // until it has Stopped
	l.attach(t)
}

func (e *Endpoint) acceptAll() {
	for {
		c, err := e.ln.Next(context.Background())
		if err != nil {
			return
		}
		e.wg.Go(func() { e.accept(c) })
	}
}

// accept runs without the lock.
func (e *Endpoint) accept(c *handshake.Candidate) {
	ctx, cancel := context.WithTimeout(e.ctx, handshake.Timeout)
	defer cancel()
	var l *link
	caller, err := e.protocol.Identify(c, handshake.Identity{ID: e.id, Port: e.local.Port()})
	if err == nil {
		e.engine.Lock()
		l, err = e.linkFor(caller)
		e.engine.Leave(nil)
	}
	if err != nil {
		e.protocol.Reject(ctx, c, err)
		return
	}
	t, err := e.protocol.Accept(ctx, c, l.mine)
	e.engine.Lock()
	defer e.engine.Leave(nil)
	if err != nil {
		l.Fail(err)
	} else {
		e.join(l, t)
	}
}

var errRestarted = errs.New(errs.ErrPeerLost, "", "peer lost: it has restarted")

// linkFor returns the link that a peer's dial is to serve.
func (e *Endpoint) linkFor(c wire.Caller) (l *link, err error) {
	p := e.peerAt(c.Addr)
	if c.Rank == 0 { // its own dial, whose other end only receives
		return p.newLink()
	}
	old := p.link
	if old != nil && (old.theirs.ID != c.ID || c.Serial <= old.theirs.Serial) {
		old.port.Source.Drain() // it may be found to have ended
	}
	switch {
	case c.Serial != 0 && c.Serial == p.taker.Serial && c.ID == p.taker.ID: // it may come even after the winner has ended
		return nil, handshake.ErrCrossed
	case old == nil || old.state.ended():
	case old.cancelDial != nil && c.Rank < 0:
		return nil, handshake.ErrCrossed
	case old.cancelDial != nil:
		old.cancelDial()
		old.cancelDial, old.theirs = nil, c.Identity
		return old, nil
	case old.theirs.ID != c.ID:
		old.Fail(errRestarted)
	case c.Serial <= old.theirs.Serial:
		// On a wire with no serials it may have restarted with the same id. Then the probe
		// ends the old link, and it dials again.
		if s := &old.port.Source; s.Running() {
			old.wire.Probe()
			s.Settle()
		}
		return nil, handshake.ErrCrossed
	}
	if l, err = p.succeed(); err == nil {
		l.theirs = c.Identity
	}
	return l, err
}

package link

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/wait"
	"github.com/weft/weft/internal/wire"
)

// joining is how a link between endpoints comes about.
//
// A link exists from its first use, and operations queue on it until a queue pair is
// attached: that of its own dial, or of the peer's if the peer dials too. When two dials
// cross, the wire says which survives. Each link has a serial number at each end, which tells
// a dial that was overtaken from one that is meant to replace a link. A Peer dials only once its
// last link has ended, so the link that is replaced is dead.
type joining struct {
	mine, theirs handshake.Identity
	cancelDial   context.CancelFunc // set while its own dial may still give it a queue pair
	reached      bool               // the peer may have heard of that dial
	from         netip.Addr         // where it came from, if it has said so
	mute         bool               // no operation may use it
}

// beside is the lane of a link that is not the one its Peer uses.
const beside = "beside"

var (
	errRestarted = errs.New(errs.ErrPeerLost, "", "peer lost: it has restarted")
	errReplaced  = errs.New(errs.ErrPeerLost, "see the peer's log for why", "peer lost: it has given this connection up, and dialled again")
)

// newLink makes a link to p that has no queue pair yet.
func (p *Peer) newLink(lane string) (*link, error) {
	e, l := p.Endpoint, new(link)
	if e.refusal != nil {
		return nil, e.refusal
	} else if err := l.init(&e.worker, e.protocol, p); err != nil {
		return nil, err
	}
	e.serial++
	l.mine = handshake.Identity{ID: e.id, Port: e.local.Port(), Serial: e.serial, Window: l.port.Inbox.Window(), Lane: lane}
	l.port.Account.Peer, l.port.Account.Total = p.addr.String(), &p.Peer.Stats
	p.links = append(p.links, l)
	return l, nil
}

// succeed makes a new link for p's operations to use, in place of any that it had.
func (p *Peer) succeed() (*link, error) {
	l, err := p.newLink(p.lane())
	if err != nil {
		return nil, err
	}
	if p.link == nil && p.ctx != nil {
		l.ctx, l.endCtx = p.ctx, p.endCtx
	}
	p.link, p.ctx = l, l.ctx
	return l, nil
}

// connect returns p's link if it is open, or else another that the peer has dialled, or starts one.
func (p *Peer) connect() (*link, error) {
	e, prior := p.Endpoint, p.link
	if prior != nil && prior.state == open {
		return prior, nil
	}
	for _, l := range p.links {
		if l.state == open && l.home != nil && !l.mute && (prior == nil || prior.state.ended()) {
			p.link, p.ctx = l, l.ctx
			return l, nil
		}
	}
	l, err := p.succeed()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(e.ctx)
	me := l.mine
	if l.cancelDial = cancel; !p.named {
		me.Want = p.life
	}
	e.wg.Go(func() {
		defer cancel()
		if prior != nil {
			select {
			case <-prior.gone:
			case <-ctx.Done():
			}
		}
		t, err := e.dial(ctx, l, me)
		defer discard(&t)
		e.engine.Lock()
		defer e.engine.Leave(nil)
		if err == nil {
			p.taker = *t.Endpoint
		}
		switch {
		case l.cancelDial == nil: // it has ended, or has the peer's queue pair
		case err != nil:
			if _, gone := errors.AsType[handshake.OtherError](err); gone && !p.named && e.peers[p.addr].Value() == p {
				delete(e.peers, p.addr) // so that naming the address does not name p
			}
			p.slow(maxBackoff)
			l.Fail(errs.New(nil, "", "cannot connect: %w", err))
		default:
			l.cancelDial = nil
			t = e.join(l, t)
		}
	})
	return l, nil
}

// dial runs without the lock.
func (e *Endpoint) dial(ctx context.Context, l *link, me handshake.Identity) (t *handshake.Terms, err error) {
	e.engine.Lock()
	delay, patient := l.peer.retryAt-wait.Now(), wait.Now()
	if l.peer.joinedAt == 0 {
		patient += min(e.profile.Patience, e.dialTimeout/2)
	}
	e.engine.Unlock()
	ctx, cancel := context.WithTimeout(ctx, e.dialTimeout+max(delay, 0))
	defer cancel()
	o := e.opts
	o.Reached = func(from netip.AddrPort) {
		e.engine.Lock()
		defer e.engine.Unlock()
		l.reached, l.from = true, from.Addr()
	}
	for err = handshake.ErrCrossed; errors.Is(err, handshake.ErrCrossed) || errors.Is(err, syscall.ECONNREFUSED) && wait.Now() < patient; delay = maxBackoff / 4 {
		select {
		case <-time.After(delay):
			t, err = e.protocol.Dial(ctx, &e.host.Host, l.peer.addr, o, me)
		case <-ctx.Done():
			return nil, errs.New(nil, "", "%v: %w", err, ctx.Err())
		}
	}
	if err == nil && me.Want != 0 && t.Endpoint.ID != me.Want { // it knows nothing of Want
		t.Close()
		return nil, handshake.OtherError(t.Endpoint.ID)
	}
	return t, err
}

// discard closes terms that have not been used, once the lock has been let go.
func discard(t **handshake.Terms) {
	if *t != nil {
		(*t).Close()
	}
}

// outlast lets go of the lock until p has no link that is ending, and reports whether it had one.
func (p *Peer) outlast() (waited bool) {
	for e := &p.Endpoint.engine; ; waited = true {
		i := slices.IndexFunc(p.links, func(l *link) bool { return l.ending != nil })
		if i < 0 {
			return waited
		}
		gone := p.links[i].gone
		e.Leave(nil)
		<-gone
		e.Lock()
	}
}

// join gives l its queue pair, or returns the terms if l has ended meanwhile.
func (e *Endpoint) join(l *link, t *handshake.Terms) (unused *handshake.Terms) {
	if l.state.ended() {
		return t
	}
	p := l.peer
	l.theirs, p.retryAt, p.joinedAt, p.done = *t.Endpoint, 0, wait.Now(), p.accomplished()
	if p.meet(l.theirs.ID); p.outlast() && l.state.ended() { // nothing may overtake what an earlier link has lost
		return t
	} else if !p.home().wasHome {
		e.newcomers++
	}
	l.settle(p.home())
	e.wg.Add(1) // until it has Stopped
	l.attach(t)
	return nil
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
	defer discard(&t)
	e.engine.Lock()
	defer e.engine.Leave(nil)
	if err != nil {
		l.Fail(err)
	} else {
		t = e.join(l, t)
	}
}

// linkFor returns the link that a peer's dial is to serve.
func (e *Endpoint) linkFor(c wire.Caller) (l *link, err error) {
	if c.Hidden && c.Rank < 0 { // it will drop this dial if it gets one at its own view of its address
		if p := e.peers[netip.AddrPortFrom(c.From.Addr(), c.Port)].Value(); p != nil && p.link != nil && p.link.cancelDial != nil && p.link.reached {
			return nil, handshake.ErrCrossed
		}
	}
	p, sends := e.peerFor(c)
	dropped := c.Serial == p.taker.Serial || c.Serial < p.taker.Serial && c.Lane == p.taker.Lane && c.Lane != ""
	if dropped && c.Serial != 0 && c.ID == p.taker.ID && c.Rank != 0 { // it may come even after the winner, or a later link, has ended
		return nil, handshake.ErrCrossed
	}
	if sends = sends && c.Rank != 0; c.Rank != 0 { // the other end of its own dial only receives
		if p.makeWay(c, sends); p.outlast() {
			return e.linkFor(c)
		}
	}
	switch old := p.link; {
	case !sends:
		l, err = p.newLink(beside)
	case old == nil || old.state.ended():
		l, err = p.succeed()
	case old.cancelDial != nil && old.reached && c.Lane != "" && c.Lane != netip.AddrPortFrom(old.from, e.local.Port()).String():
		l, err = p.newLink(beside) // the caller takes this side's dial for another Peer's, and may have accepted it
	case old.cancelDial != nil && old.reached && c.Rank < 0:
		return nil, handshake.ErrCrossed
	case old.cancelDial != nil:
		old.cancelDial()
		old.cancelDial, l = nil, old
	case old.theirs.Lane != c.Lane:
		l, err = p.newLink(beside)
	case old.theirs.Serial < c.Serial: // it has no lanes, and may still be using the old one
		l, err = p.succeed()
	default:
		// On a wire with no serials it may have restarted with the same id. Then the probe
		// ends the old link, and it dials again.
		old.probe()
		return nil, handshake.ErrCrossed
	}
	if err == nil {
		l.theirs, l.mute = c.Identity, !sends
	}
	return l, err
}

// makeWay ends the links that a dial shows to be dead.
func (p *Peer) makeWay(c wire.Caller, sends bool) {
	for _, old := range slices.Clone(p.links) {
		switch old.port.Source.Drain(); { // it may be found to have ended
		case old.cancelDial != nil || !sends && !old.mute:
		case old.theirs.ID != c.ID:
			old.Fail(errRestarted)
		case old.theirs.Lane == c.Lane && c.Lane != "" && old.theirs.Serial < c.Serial:
			old.Fail(errReplaced)
		}
	}
}

// probe has a link end soon if the far end has forgotten it.
func (l *link) probe() {
	if s := &l.port.Source; s.Running() {
		l.wire.Probe()
		s.Settle()
	}
}

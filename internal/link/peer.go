package link

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"unsafe"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// Peer is another endpoint. It outlives its links: each use finds the current one, or
// starts another.
type Peer struct {
	work.Peer
	Endpoint *Endpoint
	addr     netip.AddrPort

	// Guarded by the engine's lock.
	live   *link      // link, while nothing stands between an operation and it
	link   *link      // the one that its operations use, or last used
	links  []*link    // all that have not ended
	loss   *wire.Loss // or nil
	ctx    context.Context
	endCtx context.CancelCauseFunc // the first link's, if ctx was asked for before it
	taker  handshake.Identity      // the peer's link that took this side's last dial, and dropped any of its own
	identity
	pace
}

// PeerOf returns the peer that starts with p, or nil.
func PeerOf(p *work.Peer) *Peer { return (*Peer)(unsafe.Pointer(p)) }

// base undoes PeerOf.
func (p *Peer) base() *work.Peer { return (*work.Peer)(unsafe.Pointer(p)) }

// Addr returns the address that the peer listens on.
func (p *Peer) Addr() net.Addr { return net.TCPAddrFromAddrPort(p.addr) }

// ready returns the link if it is in use already, or nil.
func (p *Peer) ready() *link {
	if l := p.live; l != nil && l.port.Source.Use() {
		return l
	}
	return nil
}

// use returns the link for an operation, dialling if need be, or reports a loss.
func (p *Peer) use(k work.Kind) (l *link, err error) {
	if p.Endpoint.refusal != nil {
		err = p.Endpoint.refusal
	} else if err = p.takeLoss(); err == nil {
		if l, err = p.borrow(); l == nil && err == nil {
			l, err = p.connect()
		}
	}
	if err != nil {
		a := work.Account{Total: &p.Peer.Stats, Ledger: &p.Endpoint.host.ledger, Peer: p.addr.String()}
		return nil, a.Failure(k, err)
	}
	p.enliven()
	l.port.Source.Displace()
	return l, nil
}

// borrow returns an alias's link to a learned peer that has none open, or a loss on one. Its own
// address may lead nowhere.
func (p *Peer) borrow() (*link, error) {
	if p.named || p.link != nil && !p.link.spent() {
		return nil, nil
	}
	for _, a := range p.aliases {
		if err := a.takeLoss(); err != nil {
			return nil, err
		} else if l := a.link; l != nil && l.state == open && l.home == p {
			return l, nil
		}
	}
	return nil, nil
}

func (p *Peer) enliven() {
	if p.live = nil; p.link != nil && p.link.state == open && p.alias == nil && p.Endpoint.refusal == nil && p.loss == nil {
		p.live = p.link
	}
}

// takeLoss returns, once, what an earlier link has lost without the program's knowing.
func (p *Peer) takeLoss() error {
	loss := p.loss
	if loss == nil {
		return nil
	} else if p.loss = nil; p.Endpoint.owing[p.addr] == loss {
		delete(p.Endpoint.owing, p.addr)
	}
	if loss.Pending() {
		return loss.Take()
	}
	return nil
}

// refuse fails the receives that have been waiting for a link which is no longer open.
func (p *Peer) refuse(l *link) {
	if p.live == l {
		p.live = nil
	}
	switch home := cmp.Or(l.home, p.home()); {
	case p.link != nil && p.link.state == open:
	case home.open == 0:
		l.endKnown = l.port.Inbox.Refuse(home.base(), true, l.refusal) || l.endKnown
	case l.state == closing || l.state > failed:
		l.port.Inbox.Refuse(p.base(), false, l.refusal)
	}
}

// ended takes over what a link has lost. Nothing that was queued on its successor may follow that.
func (p *Peer) ended(l *link) {
	p.links = slices.DeleteFunc(p.links, func(other *link) bool { return other == l })
	if l.home != nil {
		p.dropped(l)
	}
	loss := &l.port.Loss
	if l.state == aborted || l.endKnown {
		loss.Expected()
	}
	if !loss.Pending() {
		return
	}
	if next := p.link; next != nil && next.state == open && next.port.Busy() {
		next.Fail(loss.Take())
		return
	}
	p.loss, p.live = new(*loss), nil
	if e := p.Endpoint; p.named {
		queue.PutWithin(&e.owing, p.addr, p.loss, maxOwing)
	}
}

// lock is use that takes the lock, and keeps it unless it fails.
func (p *Peer) lock(k work.Kind) (l *link, err error) {
	p.Endpoint.engine.Lock()
	if l = p.ready(); l != nil {
		return l, nil
	} else if l, err = p.use(k); err != nil {
		p.Endpoint.engine.Unlock()
	}
	return l, err
}

// Send sends a message with a tag.
func (p *Peer) Send(ctx context.Context, tag uint64, b []byte) error {
	return p.Endpoint.send(ctx, p, tag, b)
}

// Do runs any operation and waits for it.
func (p *Peer) Do(ctx context.Context, r *work.Request) work.Completion {
	if r.Kind.Receives() {
		return p.Endpoint.Receive(ctx, r, p)
	}
	l, err := p.lock(r.Kind)
	if err != nil {
		return work.Completion{Err: err}
	}
	return l.do(ctx, r, p)
}

// CallFunc is as Conn.CallFunc.
func (p *Peer) CallFunc(ctx context.Context, r *work.Request, pick func(size int) []byte) work.Completion {
	l, err := p.lock(r.Kind)
	if err != nil {
		return work.Completion{Err: err}
	}
	return l.ask(ctx, r, p, pick)
}

// Call is Do for a call.
func (p *Peer) Call(ctx context.Context, tag uint64, request, answer []byte) (int, error) {
	l, err := p.lock(work.Call)
	if err != nil {
		return 0, err
	}
	return l.askNow(ctx, p, tag, request, answer)
}

// Answer is Do for an answer.
func (p *Peer) Answer(ctx context.Context, ref work.Ref, b []byte) error {
	l, err := p.lock(work.Send)
	if err != nil {
		return err
	}
	return l.answer(ctx, ref, b)
}

// Access is Do for a write or a read.
func (p *Peer) Access(ctx context.Context, k work.Kind, b []byte, far *packet.Remote, off int64) error {
	l, err := p.lock(k)
	if err != nil {
		return err
	}
	return l.access(ctx, k, b, far, off)
}

// Info describes the latest link. Its Provider is "" until that has connected.
func (p *Peer) Info() (info handshake.Info) {
	p.Endpoint.engine.Lock()
	defer p.Endpoint.engine.Unlock()
	if p.link != nil {
		info = p.link.port.Info
	}
	info.Local, info.Remote, info.Wire = p.Endpoint.Addr(), p.Addr(), p.Endpoint.opts.Method
	return info
}

// Context ends with the latest link, or with the first if there has been none.
func (p *Peer) Context() context.Context {
	p.Endpoint.engine.Lock()
	defer p.Endpoint.engine.Unlock()
	if p.ctx == nil {
		p.ctx, p.endCtx = context.WithCancelCause(p.Endpoint.ctx)
	}
	return p.ctx
}

// Stats returns the counters of all the links that the peer has had.
func (p *Peer) Stats() work.Stats {
	p.Endpoint.engine.Lock()
	defer p.Endpoint.engine.Unlock()
	for _, l := range p.links {
		l.port.Tally()
	}
	return p.Peer.Stats
}

// snapshot takes the lock, and returns the links.
func (p *Peer) snapshot() []*link {
	p.Endpoint.engine.Lock()
	defer p.Endpoint.engine.Unlock()
	return slices.Clone(p.links)
}

// Close closes the peer's links, and reports any loss.
func (p *Peer) Close() error {
	var failures []error
	for _, l := range p.snapshot() {
		failures = append(failures, l.close())
	}
	p.Endpoint.engine.Lock()
	defer p.Endpoint.engine.Unlock()
	err := errors.Join(failures...)
	if loss := p.takeLoss(); err == nil && loss != nil {
		err = &errs.OpError{Op: "close", Peer: p.addr.String(), Err: loss}
	}
	return err
}

// Abort aborts the peer's links.
func (p *Peer) Abort() {
	for _, l := range p.snapshot() {
		l.abort()
	}
}

package link

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"runtime"
	"time"
	"unsafe"
	"weak"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/work"
)

// Peer is another endpoint, known by the address that it listens on. It outlives
// its links: each use finds the current one, or starts another.
type Peer struct {
	work.Peer
	endpoint *Endpoint
	addr     netip.AddrPort

	// Guarded by the engine's lock.
	link    *link // the latest; nil before the first use
	ctx     context.Context
	endCtx  context.CancelCauseFunc // the first link's, if ctx was asked for before it
	taker   handshake.Identity      // the peer's link that took this side's last dial, and dropped any of its own
	backoff time.Duration
	retryAt time.Duration
}

// PeerOf returns the peer that starts with p, or nil.
func PeerOf(p *work.Peer) *Peer { return (*Peer)(unsafe.Pointer(p)) }

// base undoes PeerOf.
func (p *Peer) base() *work.Peer { return (*work.Peer)(unsafe.Pointer(p)) }

// Peer returns the peer at addr: the same one for as long as anybody holds it.
func (e *Endpoint) Peer(addr string) (*Peer, error) {
	a, err := e.resolve(addr)
	if err == nil {
		e.engine.Lock()
		defer e.engine.Unlock()
		if err = e.refusal; err == nil {
			return e.peerAt(a), nil
		}
	}
	return nil, &errs.OpError{Op: "find peer", Peer: addr, Err: err}
}

func (e *Endpoint) resolve(addr string) (netip.AddrPort, error) {
	network := "tcp"
	if _, err := netip.ParseAddrPort(addr); err != nil && !e.local.Addr().IsUnspecified() {
		network = map[bool]string{true: "tcp4", false: "tcp6"}[e.local.Addr().Is4()]
	}
	tcp, err := net.ResolveTCPAddr(network, addr)
	if err == nil && tcp.Port == 0 {
		err = errors.New("the port is 0")
	}
	if err != nil {
		return netip.AddrPort{}, errs.New(nil, `give the "host:port" of the peer's Endpoint.Addr`, "%w", err)
	}
	a := handshake.AddrPort(tcp)
	if !a.Addr().IsValid() || a.Addr().IsUnspecified() {
		a = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), a.Port()) // as net.Dial reads it
	}
	return a, nil
}

func (e *Endpoint) peerAt(a netip.AddrPort) *Peer {
	if p := e.peers[a].Value(); p != nil {
		return p
	}
	p := &Peer{endpoint: e, addr: a}
	e.peers[a] = weak.Make(p)
	runtime.AddCleanup(p, func(w weak.Pointer[Endpoint]) {
		if e := w.Value(); e != nil {
			e.engine.Lock()
			defer e.engine.Unlock()
			if e.peers[a].Value() == nil {
				delete(e.peers, a)
			}
		}
	}, weak.Make(e))
	return p
}

// Addr returns the address that the peer listens on.
func (p *Peer) Addr() net.Addr { return net.TCPAddrFromAddrPort(p.addr) }

// ready returns the link if it is in use already, or nil.
func (p *Peer) ready() *link {
	if l := p.link; l != nil && l.state == open && p.endpoint.refusal == nil && l.port.Source.Use() {
		return l
	}
	return nil
}

// use returns the link for an operation, dialling if need be.
func (p *Peer) use(k work.Kind) (*link, error) {
	if l := p.link; l != nil && l.state == open && p.endpoint.refusal == nil {
		l.port.Source.Displace()
		return l, nil
	}
	l, err := p.connect()
	if err != nil {
		a := work.Account{Total: &p.Peer.Stats, Ledger: &p.endpoint.host.ledger, Peer: p.addr.String()}
		return nil, a.Failure(k, err)
	}
	return l, nil
}

// lock is use that takes the lock, and keeps it unless it fails.
func (p *Peer) lock(k work.Kind) (l *link, err error) {
	p.endpoint.engine.Lock()
	if l = p.ready(); l != nil {
		return l, nil
	} else if l, err = p.use(k); err != nil {
		p.endpoint.engine.Unlock()
	}
	return l, err
}

// Send sends a message with a tag.
func (p *Peer) Send(ctx context.Context, tag uint64, b []byte) error {
	return p.endpoint.send(ctx, nil, p, tag, b)
}

// Do runs a one-sided operation and waits for it.
func (p *Peer) Do(ctx context.Context, r *work.Request) (data uint64, err error) {
	l, err := p.lock(r.Kind)
	if err != nil {
		return 0, err
	}
	done := l.wait(ctx, r)
	return done.Data, done.Err
}

// Access is Do for a write or a read.
func (p *Peer) Access(ctx context.Context, k work.Kind, b []byte, far *packet.Remote, off int64) error {
	l, err := p.lock(k)
	if err != nil {
		return err
	}
	return l.access(ctx, k, b, far, off)
}

// Post starts operations that complete on cq. Its receives take this peer's messages only.
func (p *Peer) Post(cq *work.CQ, rs []work.Request) (accepted int, err error) {
	return p.endpoint.post(cq, nil, p, rs)
}

// Info describes the latest link. Its Provider is "" until that has connected.
func (p *Peer) Info() (info handshake.Info) {
	p.endpoint.engine.Lock()
	defer p.endpoint.engine.Unlock()
	if p.link != nil {
		info = p.link.port.Info
	}
	info.Local, info.Remote, info.Wire = p.endpoint.Addr(), p.Addr(), p.endpoint.opts.Method
	return info
}

// Context ends with the latest link, or with the first if there has been none.
func (p *Peer) Context() context.Context {
	p.endpoint.engine.Lock()
	defer p.endpoint.engine.Unlock()
	if p.ctx == nil {
		p.ctx, p.endCtx = context.WithCancelCause(p.endpoint.ctx)
	}
	return p.ctx
}

// Stats returns the counters of all the links that the peer has had.
func (p *Peer) Stats() work.Stats {
	p.endpoint.engine.Lock()
	defer p.endpoint.engine.Unlock()
	if l := p.link; p.Connections == 1 && l != nil && !l.state.ended() {
		l.port.Account.Fold()
	} else if p.Connections > 0 {
		for _, l := range p.links() {
			l.port.Account.Fold()
		}
	}
	return p.Peer.Stats
}

// links returns p's links that have not ended. There are two for the endpoint itself, and for
// a peer that has dialled again before its last was seen to end.
func (p *Peer) links() (links []*link) {
	for l := range p.endpoint.links.All() {
		if l.peer == p {
			links = append(links, l)
		}
	}
	return links
}

// snapshot is links that takes the lock.
func (p *Peer) snapshot() []*link {
	p.endpoint.engine.Lock()
	defer p.endpoint.engine.Unlock()
	return p.links()
}

// Close closes the peer's links.
func (p *Peer) Close() error {
	var failures []error
	for _, l := range p.snapshot() {
		failures = append(failures, l.close())
	}
	return errors.Join(failures...)
}

// Abort aborts the peer's links.
func (p *Peer) Abort() {
	for _, l := range p.snapshot() {
		l.abort()
	}
}

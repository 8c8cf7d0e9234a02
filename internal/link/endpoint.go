package link

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
	"weak"

	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

const (
	// endpointDepth is the number of receives that may be posted on an endpoint.
	endpointDepth = 1 << 17
	maxHotLinks   = 8
	maxOwing      = 1 << 14
)

// Endpoint is a worker with links to any number of peers.
type Endpoint struct {
	worker
	protocol    wire.EndpointProtocol
	id          uint64
	opts        handshake.Options
	dialTimeout time.Duration
	ln          *handshake.Listener
	local       netip.AddrPort
	ctx         context.Context // ends when no dial may go on
	stop        context.CancelFunc
	wg          sync.WaitGroup

	// The rest is guarded by the engine's lock.
	peers map[netip.AddrPort]weak.Pointer[Peer]
	lives map[uint64]weak.Pointer[Peer] // by id: the Peer that an endpoint's messages are from
	owing map[netip.AddrPort]*wire.Loss // what named peers have yet to report, even if nobody holds them
	seeking
	serial uint64 // links so far
	lost   error  // the first link that ended with something unconfirmed
}

// NewEndpoint listens on addr. All its peers together get budget bytes of credit.
func (h *Host) NewEndpoint(addr string, p wire.EndpointProtocol, o handshake.Options, dialTimeout time.Duration, budget int) (*Endpoint, error) {
	o.Endpoint, o.Group = new(handshake.Identity), memory.Random()|1
	ln, err := h.Listen(addr, o)
	if err != nil {
		return nil, err
	}
	e := h.newEndpoint(p, budget)
	e.opts, e.dialTimeout, e.ln, e.local = o, dialTimeout, ln, handshake.AddrPort(ln.Addr())
	if !e.local.Addr().IsUnspecified() {
		e.opts.Local = e.local.Addr() // peers know an endpoint by where it dials from
	}
	if err := h.add(&e.worker); err != nil {
		e.stop()
		return nil, errors.Join(err, ln.Close())
	}
	e.wg.Go(e.acceptAll)
	return e, nil
}

func (h *Host) newEndpoint(p wire.EndpointProtocol, budget int) *Endpoint {
	e := &Endpoint{protocol: p, id: memory.Random() | 2, peers: map[netip.AddrPort]weak.Pointer[Peer]{}}
	e.init(h, p, maxHotLinks, endpointDepth, budget)
	e.endpoint, e.inbox.Account = e, &work.Account{Ledger: &h.ledger}
	e.ctx, e.stop = context.WithCancel(context.Background())
	return e
}

// Addr returns the address listened on.
func (e *Endpoint) Addr() net.Addr { return e.ln.Addr() }

// Close closes every link, side by side. It may be called once.
func (e *Endpoint) Close() error {
	e.engine.Lock()
	e.refusal = wire.ErrEndpointClosed
	e.inbox.Refuse(e.refusal)
	links := slices.Collect(e.links.All())
	for _, l := range links {
		l.peer.live = nil
	}
	if e.seekTimer != nil {
		e.seekTimer.Stop()
	}
	e.engine.Unlock()
	var closing sync.WaitGroup
	for _, l := range links {
		closing.Go(func() { _ = l.close() }) // e.lost hears of it too
	}
	closing.Wait()
	e.stop()
	err := e.ln.Close()
	e.wg.Wait()
	e.retire()
	return errors.Join(e.lost, err)
}

// ended forgets a link that has ended.
func (e *Endpoint) ended(l *link) {
	if l.node.Remove(); l.state != aborted && e.lost == nil {
		e.lost = l.unconfirmed()
	}
	l.peer.ended(l)
}

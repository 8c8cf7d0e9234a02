package weft

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"sync"
	"time"
	"unsafe"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/libfabric"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/wire/native"
	"github.com/weft/weft/internal/wire/rxm"
	"github.com/weft/weft/internal/work"
)

// EndpointConfig configures an Endpoint. Nil and the zero value work.
type EndpointConfig struct {
	// Wire is WireWeft or WireLibfabric.
	Wire Wire
	// DialTimeout, RetryInterval and CRC are as in ConnConfig.
	DialTimeout   time.Duration
	RetryInterval time.Duration
	CRC           CRC
	// MaxBuffered caps the memory for all peers' unreceived messages together, and
	// so the number of peers. The first sixteenth is handed out in shares of
	// Config.MaxBuffered and the rest in shares of 64 KiB. The default is 1 GiB, for
	// some 15,000 peers; memory is used only while messages wait.
	MaxBuffered int

	// EagerLimit is the FI_OFI_RXM_BUFFER_SIZE that WireLibfabric announces when it
	// dials, which must equal the peer's: from 256 bytes to 1 MiB, and by default
	// 16384. When a peer dials, its limit is adopted, and remembered for dialling back.
	EagerLimit int
	// RendezvousWrite is FI_OFI_RXM_USE_RNDV_WRITE, for receiving on WireLibfabric. It
	// must equal a libfabric peer's setting if the peer sends the first long message on
	// a connection. Sending serves either kind of peer, and learns which it is.
	RendezvousWrite bool
}

// Untagged is the tag that stands for fi_send and fi_recv on WireLibfabric, where
// every other tag is for fi_tsend and fi_trecv. Elsewhere it is a tag like any other.
const Untagged uint64 = math.MaxUint64

func (c *EndpointConfig) options() (p wire.EndpointProtocol, o handshake.Options, err error) {
	o, err = (&ConnConfig{Wire: c.Wire, DialTimeout: c.DialTimeout, RetryInterval: c.RetryInterval, CRC: c.CRC}).options()
	switch eager := cmp.Or(c.EagerLimit, rxm.DefaultEagerLimit); {
	case c.Wire == WirePlain:
		err = errs.New(errors.ErrUnsupported, "use WireWeft or WireLibfabric, or Dial and Listen", "an Endpoint cannot speak WirePlain")
	case eager < rxm.MinEagerLimit || eager > rxm.MaxEagerLimit:
		err = errs.New(ErrRange, "choose from 256 bytes to 1 MiB", "EndpointConfig.EagerLimit is %d", c.EagerLimit)
	case c.Wire == WireLibfabric:
		p, o.MaxPacket = &rxm.Protocol{EagerLimit: eager, RendezvousWrite: c.RendezvousWrite}, libfabric.HeaderSize+eager
	default:
		p = native.Protocol{}
	}
	return p, o, err
}

// Endpoint exchanges tagged messages with any number of peers, which are other
// endpoints. It connects to each on first use, and again after a failure.
//
// An endpoint does its work under one lock. To use several cores, make several.
type Endpoint struct {
	d       *Domain
	e       *link.Endpoint
	closing sync.Once
}

// Match says which messages a receive takes. The zero value takes tag 0 from
// anyone; set Ignore to math.MaxUint64 for any tag.
type Match struct {
	From   *Peer // nil: anyone
	Tag    uint64
	Ignore uint64 // the bits of the tag that need not match
}

// Status describes a received message. To get its word of data too, receive by Do or Post.
type Status struct {
	From *Peer
	Tag  uint64
	N    int // its length; with ErrTruncated, the true one
	// Ref is not zero if the message is the request of a call. Give it to From.Answer.
	Ref Ref
}

// Endpoint makes an endpoint that listens on addr, as Listen does.
func (d *Domain) Endpoint(addr string, cfg *EndpointConfig) (*Endpoint, error) {
	cfg = cmp.Or(cfg, &EndpointConfig{})
	p, o, err := cfg.options()
	budget := cmp.Or(cfg.MaxBuffered, min(1<<30, math.MaxInt/4))
	if budget < inbox.MinWindow {
		err = errs.New(ErrRange, "allow at least 64 KiB for each peer", "EndpointConfig.MaxBuffered is %d", budget)
	}
	if err != nil {
		return nil, &errs.OpError{Op: "endpoint on " + addr, Err: err}
	}
	if err := d.enter("endpoint on " + addr); err != nil {
		return nil, err
	}
	defer d.busy.Done()
	inner, err := d.host.NewEndpoint(addr, p, o, cmp.Or(cfg.DialTimeout, defaultDialTimeout), budget)
	if err != nil {
		return nil, err
	}
	e := &Endpoint{d: d, e: inner}
	d.adopt(e)
	return e, nil
}

// Addr returns the address that the endpoint listens on, by which peers know it.
func (e *Endpoint) Addr() net.Addr { return e.e.Addr() }

// Peer returns the endpoint at addr, which is "host:port", without connecting to
// it. One address gives one *Peer. That is also the From of its messages, unless the
// endpoint was first met under another address; a receive that names it takes them
// either way.
func (e *Endpoint) Peer(addr string) (*Peer, error) {
	p, err := e.e.Peer(addr)
	return peerOf(p), err
}

// Recv receives the oldest message that fits m, as Conn.Recv does.
//
// A receive that names a peer fails when that peer's connection ends. One that
// takes anyone's message outlasts any peer. Either fails with ErrFull, after a
// second or two, if all who could serve it are held up by messages that no receive
// matches.
func (e *Endpoint) Recv(ctx context.Context, buf []byte, m Match) (s Status, err error) {
	// This is inner written out, and the return is bare, so that the compiler inlines it.
	*(*link.Status)(unsafe.Pointer(&s)), err = e.e.Recv(ctx, buf, (*link.Peer)(unsafe.Pointer(m.From)), m.Tag, m.Ignore)
	return
}

// RecvFunc is Recv into the buffer that buf returns, as in Conn.RecvFunc.
func (e *Endpoint) RecvFunc(ctx context.Context, buf func(size int) []byte, m Match) (Status, error) {
	r := e.e.RecvFunc(ctx, buf, m.From.inner(), m.Tag, m.Ignore)
	return Status{peerOf(link.PeerOf(r.From)), r.Tag, r.N, Ref{r.Ref}}, r.Err
}

// WaitNotice returns the next notice from any peer, as Conn.WaitNotice does.
func (e *Endpoint) WaitNotice(ctx context.Context) (Notice, error) {
	r := e.e.WaitNotice(ctx)
	return Notice{Data: r.Data, Len: r.N, From: peerOf(link.PeerOf(r.From))}, r.Err
}

// Do is Conn.Do for the kinds that Post takes.
func (e *Endpoint) Do(ctx context.Context, op Op) (Completion, error) {
	return outcome(&op, e.e.Receive(ctx, op.request(), nil))
}

// Post is Conn.Post for OpRecv, OpPeek, OpClaim, OpDiscard and OpNotice from any peer.
// Up to 131,072 may be outstanding, counting those and the calls posted on its peers.
func (e *Endpoint) Post(cq *CQ, ops ...Op) (accepted int, err error) {
	return e.e.Post(nil, cq.inner(), *(*[]work.Request)(unsafe.Pointer(&ops)))
}

// Close closes the connections to all peers as Conn.Close does. Its error says
// that something sent, now or on an earlier connection, is not known to have arrived.
func (e *Endpoint) Close() (err error) {
	e.closing.Do(func() {
		err = e.e.Close()
		e.d.disown(e)
	})
	return err
}

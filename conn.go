package weft

import (
	"bytes"
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/work"
)

// Conn is a reliable connection to one peer.
//
// When a call's context ends the call returns at once, and the connection and its
// other operations go on. If the peer may still act on the operation, the error
// says that its outcome is unknown; it then happens before any later operation, or
// never. Only an adapter or a foreign peer that holds the call's buffer for 250 ms
// more costs the connection.
type Conn struct{ l *link.Conn }

// ConnInfo describes a connection.
type ConnInfo struct {
	Provider string
	Device   string // the adapter, if there is one
	Wire     Wire

	LocalAddr, RemoteAddr net.Addr
	// PeerData is a copy of the peer's private data. On WirePlain an adapter may pad it.
	PeerData []byte
	// CRC reports whether iWARP's checksum is in use.
	CRC bool
	// TrafficClass and RetransmitTimeout are those in force, as an InfiniBand or RoCE adapter
	// on Linux reports them. On any other connection the timeout is 0.
	TrafficClass      int
	RetransmitTimeout time.Duration
	// TLS describes the encryption, with the peer's certificates, or is nil.
	TLS *tls.ConnectionState

	// EagerLimit is the longest message that is sure to be sent without waiting for its receive.
	EagerLimit int
	// MaxMessage is the longest message that can be received, or 0 for any.
	MaxMessage int
	// QueueDepth is how many receives, how many sends and how many one-sided
	// operations Post accepts before it returns ErrFull.
	QueueDepth int

	// PassedOver lists the better providers, each with the reason it is not in use.
	PassedOver []ProviderInfo
}

func connInfo(i handshake.Info) ConnInfo {
	info := ConnInfo{
		Provider: i.Provider, Device: i.Device, Wire: wireOf(i.Wire), LocalAddr: i.Local, RemoteAddr: i.Remote,
		PeerData: bytes.Clone(i.Data), CRC: i.CRC, TLS: i.TLS, TrafficClass: i.TrafficClass, RetransmitTimeout: i.RetransmitTimeout,
		EagerLimit: i.Eager, MaxMessage: i.MaxMessage, QueueDepth: link.QueueDepth,
	}
	for _, p := range i.PassedOver {
		info.PassedOver = append(info.PassedOver, ProviderInfo{Name: p.Name, Err: p.Err})
	}
	return info
}

func dataOf(c work.Completion) (uint64, error) { return c.Data, c.Err }

// Notice tells the target of a WriteNotify that its data has arrived.
type Notice struct {
	Data uint64 // the writer's value
	Len  int    // the length of the write
	From *Peer  // the writer, on an Endpoint
}

// Send sends a message of any size. It returns at Sent: msg may be reused, and the
// message will arrive unless the connection fails. It blocks while the peer has
// too much unreceived, and beyond ConnInfo.EagerLimit it may until the peer receives it.
func (c *Conn) Send(ctx context.Context, msg []byte) error { return c.l.Send(ctx, msg) }

// Recv receives the next message into buf and returns its length. All that the
// peer wrote before sending it is then visible. If buf is too short it holds the
// message's start, and Recv returns the true length with ErrTruncated. After the
// last message of a peer that has closed, the error is io.EOF.
func (c *Conn) Recv(ctx context.Context, buf []byte) (int, error) {
	s, err := c.l.Recv(ctx, buf, nil, 0, 0)
	return s.N, err
}

// RecvFunc is Recv into the buffer that buf returns for the message's size. The
// size is the peer's word: return a short buffer to refuse one that is too large.
// If the sender withdraws its message meanwhile, buf is called again for the next.
func (c *Conn) RecvFunc(ctx context.Context, buf func(size int) []byte) (int, error) {
	r := c.l.RecvFunc(ctx, buf, nil, 0, 0)
	return r.N, r.Err
}

// Write copies src to offset off of the peer's region. It returns at Delivered:
// the bytes are visible there. The peer's program takes no part.
func (c *Conn) Write(ctx context.Context, src []byte, dst RemoteRegion, off int64) error {
	return c.l.Access(ctx, work.Write, src, &dst.r, off)
}

// Read fills dst from offset off of the peer's region. It sees all earlier writes
// on this connection. The peer's program takes no part.
func (c *Conn) Read(ctx context.Context, dst []byte, src RemoteRegion, off int64) error {
	return c.l.Access(ctx, work.Read, dst, &src.r, off)
}

// WriteNotify is Write followed by a notice that carries data. It blocks while
// the peer has 4096 notices unread.
func (c *Conn) WriteNotify(ctx context.Context, src []byte, dst RemoteRegion, off int64, data uint64) error {
	return c.l.Do(ctx, &work.Request{Kind: work.WriteNotify, Level: work.Delivered, Buf: src, Offset: off, Data: data, Remote: dst.r}).Err
}

// WaitNotice returns the next notice. Its write, and all that the peer wrote
// before, is then visible. After the last notice of a peer that has closed, the
// error is io.EOF.
func (c *Conn) WaitNotice(ctx context.Context) (Notice, error) {
	r := c.l.WaitNotice(ctx)
	return Notice{Data: r.Data, Len: r.N}, r.Err
}

// FetchAdd adds delta to the 64-bit word at off, a multiple of 8, and returns its
// earlier value. The word is in its owner's byte order, and the operation is
// atomic against all peers and the owner's own sync/atomic calls, but see AdapterAtomics.
func (c *Conn) FetchAdd(ctx context.Context, dst RemoteRegion, off int64, delta uint64) (old uint64, err error) {
	return dataOf(c.l.Do(ctx, &work.Request{Kind: work.FetchAdd, Offset: off, Data: delta, Remote: dst.r}))
}

// CompareSwap stores next in the word at off if it holds want, and returns its
// earlier value either way. It is atomic as FetchAdd is.
func (c *Conn) CompareSwap(ctx context.Context, dst RemoteRegion, off int64, want, next uint64) (old uint64, err error) {
	return dataOf(c.l.Do(ctx, &work.Request{Kind: work.CompareSwap, Offset: off, Data: next, Compare: want, Remote: dst.r}))
}

// Info describes the connection.
func (c *Conn) Info() ConnInfo { return connInfo(c.l.Info()) }

// Context returns a context that ends with the connection. context.Cause then
// matches net.ErrClosed if this side closed it, io.EOF if the peer did, and
// otherwise the failure. Messages may still be waiting then, so it is not the
// context to give to Recv.
func (c *Conn) Context() context.Context { return c.l.Context() }

// Progress returns a number that grows while this side's operations get on, also when
// their bytes only creep through a long queue. It is for time limits that count from the
// last progress: compare two readings that are at least a round trip and 0.2 s apart.
func (c *Conn) Progress() uint64 { return c.l.Progress() }

// Close delivers what was sent, finishes what was posted and ends the connection.
// It gives up once nothing has moved for Config.CloseTimeout. Its error says that
// something is not known to have arrived. Waiting receives, and blocked sends that
// can be withdrawn, fail with net.ErrClosed.
func (c *Conn) Close() error { return c.l.Close() }

// Abort ends the connection, and throws away what has not left this machine. On
// return no operation is outstanding and none of the peer's writes can land. What
// is still in the network lands before this domain's next operation on that peer,
// or never. The peer sees ErrPeerLost.
func (c *Conn) Abort() { c.l.Abort() }

package weft

import (
	"context"
	"net"
	"unsafe"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/work"
)

// Peer is another endpoint, as one Endpoint sees it. Its calls mean what Conn's do.
//
// The first use connects, and operations wait for that. When the connection fails,
// those in flight fail with it and are never replayed. If something that completed
// at Sent may have been lost, the next operation fails to say so. The use after that
// connects again, after a back-off of up to a second if the last attempt failed or
// the last connection was short.
//
// A Peer from Endpoint.Peer follows its address through restarts. One that was only
// learned from a From stands for that one endpoint, and gives ErrPeerLost once
// another has its address.
type Peer struct{ p link.Peer }

func peerOf(p *link.Peer) *Peer { return (*Peer)(unsafe.Pointer(p)) }

func (p *Peer) inner() *link.Peer { return (*link.Peer)(unsafe.Pointer(p)) }

// Addr returns the address that the peer listens on.
func (p *Peer) Addr() net.Addr { return p.p.Addr() }

func (p *Peer) String() string { return p.Addr().String() }

// Send sends a message with a tag, as Conn.Send does.
func (p *Peer) Send(ctx context.Context, tag uint64, msg []byte) error {
	return p.p.Send(ctx, tag, msg)
}

// Write is as Conn.Write.
func (p *Peer) Write(ctx context.Context, src []byte, dst RemoteRegion, off int64) error {
	return p.p.Access(ctx, work.Write, src, &dst.r, off)
}

// Read is as Conn.Read.
func (p *Peer) Read(ctx context.Context, dst []byte, src RemoteRegion, off int64) error {
	return p.p.Access(ctx, work.Read, dst, &src.r, off)
}

// WriteNotify is as Conn.WriteNotify.
func (p *Peer) WriteNotify(ctx context.Context, src []byte, dst RemoteRegion, off int64, data uint64) error {
	return p.p.Do(ctx, &work.Request{Kind: work.WriteNotify, Level: work.Delivered, Buf: src, Remote: dst.r, Offset: off, Data: data}).Err
}

// FetchAdd is as Conn.FetchAdd.
func (p *Peer) FetchAdd(ctx context.Context, dst RemoteRegion, off int64, delta uint64) (old uint64, err error) {
	return dataOf(p.p.Do(ctx, &work.Request{Kind: work.FetchAdd, Remote: dst.r, Offset: off, Data: delta}))
}

// CompareSwap is as Conn.CompareSwap.
func (p *Peer) CompareSwap(ctx context.Context, dst RemoteRegion, off int64, want, next uint64) (old uint64, err error) {
	return dataOf(p.p.Do(ctx, &work.Request{Kind: work.CompareSwap, Remote: dst.r, Offset: off, Data: next, Compare: want}))
}

// Do is as Conn.Do, for the kinds that Post takes.
func (p *Peer) Do(ctx context.Context, op Op) (Completion, error) {
	return outcome(&op, p.p.Do(ctx, op.request()))
}

// Post is as Conn.Post. A receive, peek, claim or discard is for this peer's messages
// only, and OpNotice belongs on the Endpoint.
func (p *Peer) Post(cq *CQ, ops ...Op) (accepted int, err error) {
	return p.p.Endpoint.Post(&p.p, (*work.CQ)(unsafe.Pointer(cq)), *(*[]work.Request)(unsafe.Pointer(&ops)))
}

// Info describes the latest connection. Its Provider is "" until that is made.
func (p *Peer) Info() ConnInfo { return connInfo(p.p.Info()) }

// Context returns a context that ends with the latest connection, or with the
// first if there has been none. Ask again after the next use.
func (p *Peer) Context() context.Context { return p.p.Context() }

// Close closes the connection as Conn.Close does, and reports a loss on an earlier
// one that no operation has. Messages that have arrived can still be received, and
// the next use connects again.
func (p *Peer) Close() error { return p.p.Close() }

// Abort is Close without delivering anything more, as Conn.Abort.
func (p *Peer) Abort() { p.p.Abort() }

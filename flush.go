package weft

import (
	"context"
	"iter"

	"github.com/weft/weft/internal/work"
)

// Durable says that a region is backed by storage, which persist writes to. It
// gets the offset and length of each range that peers are flushing, in order and
// without overlap, and returns when all are durable. It runs on a goroutine of
// weft's, one call at a time, and flushes that arrive meanwhile share the next
// call. After an error it is not called again, and whatever needs it fails. The
// region's Close waits for it, so it must not close the region or the domain.
//
// Make a mapping of an ordinary file Hosted too, since a sync misses what an adapter
// wrote. Package pmem does all this for files and persistent memory.
func Durable(persist func(ranges iter.Seq2[int64, int64]) error) RegionOption {
	return func(o *regionOptions) { o.durable, o.persist = true, persist }
}

// DirectWrite declares that an adapter's writes to a Durable region survive a
// power cut once they have arrived, so that a peer on that adapter may flush them
// by the adapter's own flush, or else by reading after them. Nothing can check that,
// and if it is false data is lost in silence.
//
// Other peers' flushes are unaffected. Stores and atomics, which this machine's
// processor does, then each wait for the Durable function.
func DirectWrite() RegionOption { return func(o *regionOptions) { o.directWrite = true } }

// Flush returns when the n bytes at off, with all earlier writes to them on this
// connection, are visible (Delivered) or durable (Persistent). It never does less
// than it is asked to: a Persistent flush that is refused or fails at the target
// gives ErrNotDurable, and after any other error the outcome is unknown.
func (c *Conn) Flush(ctx context.Context, dst RemoteRegion, off, n int64, l Level) error {
	return c.l.Do(ctx, &work.Request{Kind: work.Flush, Level: work.Level(l), Offset: off, Len: n, Remote: dst.r}).Err
}

// FlushMethod reports how a Persistent flush of dst works on this connection:
// "cpu", by the owner's Durable function, or with DirectWrite "native" or
// "read-after-write". It fails as such a flush would.
func (c *Conn) FlushMethod(ctx context.Context, dst RemoteRegion) (string, error) {
	return flushMethod(c.l.Do(ctx, methodProbe(dst)))
}

// methodProbe is a flush of nothing, whose result is its method.
func methodProbe(dst RemoteRegion) *work.Request {
	return &work.Request{Kind: work.Flush, Level: work.Persistent, Remote: dst.r}
}

func flushMethod(c work.Completion) (string, error) {
	if c.Err != nil {
		return "", c.Err
	}
	return work.FlushMethod(c.Data).String(), nil
}

// Store64 stores v in the word at off, a multiple of 8, in one piece and in its
// owner's byte order. It needs RemoteWrite, and returns at Delivered. It starts
// when the flushes posted before it are done, and fails if one that it waits for does.
// Later reads and writes may overtake it unless they are fenced; flushes do not.
func (c *Conn) Store64(ctx context.Context, dst RemoteRegion, off int64, v uint64) error {
	return c.l.Do(ctx, &work.Request{Kind: work.Store64, Level: work.Delivered, Offset: off, Data: v, Remote: dst.r}).Err
}

// Flush is as Conn.Flush.
func (p *Peer) Flush(ctx context.Context, dst RemoteRegion, off, n int64, l Level) error {
	return p.p.Do(ctx, &work.Request{Kind: work.Flush, Level: work.Level(l), Offset: off, Len: n, Remote: dst.r}).Err
}

// FlushMethod is as Conn.FlushMethod.
func (p *Peer) FlushMethod(ctx context.Context, dst RemoteRegion) (string, error) {
	return flushMethod(p.p.Do(ctx, methodProbe(dst)))
}

// Store64 is as Conn.Store64.
func (p *Peer) Store64(ctx context.Context, dst RemoteRegion, off int64, v uint64) error {
	return p.p.Do(ctx, &work.Request{Kind: work.Store64, Level: work.Delivered, Offset: off, Data: v, Remote: dst.r}).Err
}

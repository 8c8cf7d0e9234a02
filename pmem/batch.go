package pmem

import (
	"context"
	"errors"
	"sync"

	"github.com/weft/weft"
)

// piece is bytes and their place in the file.
type piece struct {
	p   []byte
	off int64
}

// batch is writes and their persistent flush, under way together.
type batch struct {
	r        *Remote
	cq       *weft.CQ
	ops      []weft.Op
	posted   int
	left     int   // of those, the ones that have not completed
	from, to int64 // the hull of the writes
	err      error
	done     [4]weft.Completion
	scratch  [rpmaProbe]byte
}

// batches keeps a Remote's idle batches, so that none is allocated for a write.
type batches struct {
	domain *weft.Domain
	mu     sync.Mutex
	idle   []*batch
	closed bool
}

func (bs *batches) get(r *Remote) *batch {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	last := len(bs.idle) - 1
	if last < 0 {
		return &batch{r: r, cq: bs.domain.NewCQ()}
	}
	b := bs.idle[last]
	bs.idle = bs.idle[:last]
	return b
}

func (bs *batches) put(b *batch) {
	clear(b.ops) // they hold the caller's buffers
	b.ops, b.posted, b.err = b.ops[:0], 0, nil
	bs.mu.Lock()
	defer bs.mu.Unlock()
	if bs.closed {
		_ = b.cq.Close() // never fails
		return
	}
	bs.idle = append(bs.idle, b)
}

func (bs *batches) close() {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	for _, b := range bs.idle {
		_ = b.cq.Close() // never fails
	}
	bs.idle, bs.closed = nil, true
}

// writeFlush writes the pieces and flushes them at Persistent, in one round trip.
// Its errors are Flush's.
func (r *Remote) writeFlush(ctx context.Context, pieces ...piece) error {
	return r.start(ctx, pieces...).wait(ctx)
}

// start is the half of writeFlush that does not block. The pieces' bytes are weft's
// until wait, which must be called once and also reports what start refused.
func (r *Remote) start(ctx context.Context, pieces ...piece) *batch {
	b := r.batches.get(r)
	b.from, b.to = r.info.Size, 0
	for _, p := range pieces {
		if b.err = r.checkFlush(p.off, int64(len(p.p)), weft.Persistent); b.err != nil {
			return b
		}
		b.from, b.to = min(b.from, p.off), max(b.to, p.off+int64(len(p.p)))
		b.ops = append(b.ops, weft.Op{Kind: weft.OpWrite, Buf: p.p, Remote: r.region, Offset: p.off})
	}
	b.from = min(b.from, b.to)
	switch {
	case r.info.FlushMethod == readAfterWrite && r.rpma != nil:
		b.ops = append(b.ops, r.rpma.probe(b.from, &b.scratch))
	case r.rpma != nil: // wait sends the request
	case r.info.Kind.dax(): // where a flush costs by the byte, and a sync by the call
		for _, p := range pieces {
			b.flush(p.off, int64(len(p.p)))
		}
	default:
		b.flush(b.from, b.to-b.from)
	}
	if b.err = ctx.Err(); b.err != nil {
		b.err = r.flushError(notDurable(b.err))
		return b
	}
	var err error
	if b.posted, err = r.conn.Post(b.cq, b.ops...); !errors.Is(err, weft.ErrFull) {
		b.note(err)
	}
	b.left = b.posted
	return b
}

func (b *batch) flush(off, n int64) {
	b.ops = append(b.ops, weft.Op{Kind: weft.OpFlush, Level: weft.Persistent, Remote: b.r.region, Offset: off, Len: n})
}

// note keeps the first error, unless a later one knows that nothing is durable.
func (b *batch) note(err error) {
	if err != nil && (b.err == nil || errors.Is(err, weft.ErrNotDurable)) {
		b.err = err
	}
}

// ready waits until wait would return at once, or reports false. It cancels nothing.
func (b *batch) ready(ctx context.Context) bool {
	for b.left > 0 {
		n, err := b.cq.Wait(ctx, b.done[:])
		for _, c := range b.done[:n] {
			b.note(c.Err)
		}
		if b.left -= n; err != nil {
			return false
		}
	}
	return b.posted == len(b.ops) && b.err == nil
}

// wait returns nil when all that start wrote is durable.
func (b *batch) wait(ctx context.Context) error {
	r := b.r
	defer r.batches.put(b)
	for limit := ctx; b.left > 0; {
		n, err := b.cq.Wait(limit, b.done[:])
		for _, c := range b.done[:n] {
			if ctx.Err() != nil && errors.Is(c.Err, context.Canceled) && !errors.Is(c.Err, ctx.Err()) {
				c.Err = failure(ctx.Err(), "%w: %v", ctx.Err(), c.Err) // it was a deadline, not a cancel
			}
			b.note(c.Err)
		}
		// The buffers come back only with the completions, which a cancel hastens. A CQ
		// that the domain has closed fails only after the last of them.
		if b.left -= n; err != nil {
			b.cq.Cancel(0)
			limit = context.Background()
		}
	}
	// What found the queue full goes one step at a time.
	for _, op := range b.ops[b.posted:] {
		if b.err == nil {
			b.note(r.do(ctx, op))
		}
	}
	if b.err == nil && r.rpma != nil && r.info.FlushMethod != readAfterWrite {
		return r.flushRPMA(ctx, b.from, b.to-b.from, weft.Persistent)
	}
	return r.outcome(b.err)
}

// do runs one of a batch's operations as a blocking call.
func (r *Remote) do(ctx context.Context, op weft.Op) error {
	switch op.Kind { // a batch has no others
	case weft.OpWrite:
		return r.conn.Write(ctx, op.Buf, op.Remote, op.Offset)
	case weft.OpRead:
		return r.conn.Read(ctx, op.Buf, op.Remote, op.Offset)
	}
	return r.conn.Flush(ctx, op.Remote, op.Offset, op.Len, op.Level)
}

package link

import (
	"cmp"
	"context"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// QueueDepth is the number of posted operations that may be outstanding on a connection in
// each of three classes: receives, sends and one-sided operations.
const QueueDepth = 1024

// listAtOnce is how much of a list is done in its call, which holds the lock all the while.
const listAtOnce = 1 << 20

// An operation is first tried at once, and gets a record only if that cannot be. Send and Post
// have Port.SendNow written out, which saves a call; keep the three alike.

// send sends to a peer, or if that is nil on the Conn. It takes the lock.
func (w *worker) send(ctx context.Context, p *Peer, tag uint64, b []byte) (err error) {
	ended := ctx.Err()
	w.engine.Lock()
	l := w.own
	if p != nil {
		if l = p.ready(); l == nil {
			if l, err = p.use(work.Send); err != nil {
				w.engine.Unlock()
				return err
			}
		}
	}
	port := l.port
	switch { // a list compiles to fewer jumps than one expression
	case ended != nil, !port.Open(len(b)), memory.Stale(b):
		return l.sendLater(ctx, tag, work.Ref{}, b)
	case port.Ring != nil:
		if !port.Ring.Put(tag, b) {
			return l.sendLater(ctx, tag, work.Ref{}, b)
		}
	case !l.wire.Put(tag, b):
		return l.sendLater(ctx, tag, work.Ref{}, b)
	}
	if port.Charge(len(b)); port.Ring == nil || port.Source.Due() {
		l.push()
	} else {
		w.engine.Unlock()
	}
	return nil
}

// The blocking calls on a link all unlock.

// sendLater keeps a Request off the stack of a send that needs none, which in a new goroutine
// would have to grow for it.
//
//go:noinline
func (l *link) sendLater(ctx context.Context, tag uint64, ref work.Ref, b []byte) error {
	return l.wait(ctx, &work.Request{Kind: work.Send, Buf: b, Tag: tag, Ref: ref}).Err
}

// push unlocks at the end of a call that may have queued something, and will not wait for it.
func (l *link) push() {
	l.port.Source.Push()
	l.port.Source.Settle() // Leave, with two calls fewer
	l.worker.engine.Unlock()
}

// access is a write or a read.
func (l *link) access(ctx context.Context, k work.Kind, b []byte, far *packet.Remote, off int64) error {
	if ctx.Err() != nil || !l.accessNow(k, b, far, off) {
		return l.wait(ctx, &work.Request{Kind: k, Level: work.Delivered, Buf: b, Remote: *far, Offset: off}).Err
	}
	l.worker.engine.Unlock()
	return nil
}

func (l *link) accessNow(k work.Kind, b []byte, far *packet.Remote, off int64) bool {
	return l.port.Ring != nil && (k == work.Read || k == work.Write && !far.Counted) && far.Allows(l.port.PeerID, k.Needs(), off, len(b)) &&
		!memory.Stale(b) && l.wire.AccessNow(k, b, far.Key, far.Base, uint64(off))
}

func (l *link) wait(ctx context.Context, r *work.Request) work.Completion {
	e, p := &l.worker.engine, l.port
	if err := l.check(r); err != nil || ctx.Err() != nil {
		return work.Completion{Err: l.worker.turnAway(ctx, &p.Account, r.Kind, err)}
	}
	o := l.start(r, nil)
	if o == nil {
		l.push()
		return work.Completion{ID: r.ID, Kind: r.Kind, N: r.Size()}
	}
	if r.Kind == work.Send || r.Level == work.Sent && r.Kind.Writes() { // the flush is all that it may have to wait for
		p.Source.Flush()
	} else {
		p.Source.Offer()
	}
	o.Await(ctx, e, &p.Source)
	c := o.Result()
	p.Free(o)
	e.Leave(&p.Source)
	return c
}

// start begins a send or one-sided operation that has been checked. It returns nil if that is done already.
func (l *link) start(r *work.Request, m *work.Member) *wire.Op {
	switch {
	case r.Blocks != nil:
		if done := l.blocksNow(r); done < len(r.Blocks) {
			return l.port.SubmitList(r, m, done)
		}
	case r.Kind != work.Send || r.Level != work.Sent || r.Fence || r.Extra != 0 || !l.wire.PutWhole(r.Envelope(), r.Buf, r.More):
		return l.port.Submit(r, m)
	}
	return nil
}

// blocksNow does as many of a list's blocks as it can at once, and returns how many.
func (l *link) blocksNow(r *work.Request) (done int) {
	k, blocks := r.Kind, r.Blocks
	if k == work.WriteNotify {
		k, blocks = work.Write, blocks[:len(blocks)-1]
	}
	for left := listAtOnce; done < len(blocks) && !r.Fence; done++ {
		b := &blocks[done]
		if left -= max(len(b.Buf), 256); left < 0 || !l.accessNow(k, b.Buf, &b.Remote, b.Offset) {
			break
		}
	}
	return done
}

// check refuses what can be known to be wrong.
func (l *link) check(r *work.Request) error {
	if err := l.worker.check(r); err != nil {
		return err
	} else if l.state != open {
		return l.refusal
	} else if err := r.CheckBuffers(); err != nil {
		return err
	}
	err := l.wire.Check(*r)
	if err != nil && r.Level == work.Persistent {
		err = work.NotDurable(err)
	}
	return err
}

func (w *worker) check(r *work.Request) error {
	err := r.Check()
	if err == nil && (r.Tag|r.Ignore)&w.inbox.BadTags != 0 {
		err = errNoTags
	}
	return err
}

// usual is a quick way to know that check would pass a request that is no flush.
func (w *worker) usual(r *work.Request) bool {
	return r.Level <= work.Delivered && r.Simple() && r.Blocks == nil && (r.Tag|r.Ignore)&w.inbox.BadTags == 0
}

// Post starts operations that complete on cq, up to the first that it refuses. They are on a
// peer, or if that is nil on the Conn or the endpoint. A peer's receives take its messages only.
func (w *worker) Post(p *Peer, cq *work.CQ, rs []work.Request) (accepted int, err error) {
	w.engine.Lock()
	l := w.own
	if p != nil {
		l = p.ready()
	}
	m := w.members.Ready(cq)
	if m == nil || len(rs) != 1 {
		return w.postAll(cq, l, p, rs)
	}
	r := &rs[0]
	if l == nil || !r.Plain(work.Send) {
		return w.postOne(cq, l, p, rs, m)
	}
	port := l.port
	switch {
	case (r.Tag|r.Ignore)&w.inbox.BadTags|r.Data != 0, !port.Open(len(r.Buf)), memory.Stale(r.Buf):
		return w.postAll(cq, l, p, rs)
	case port.Ring != nil:
		if !port.Ring.Put(r.Tag, r.Buf) {
			return w.postAll(cq, l, p, rs)
		}
	case !l.wire.Put(r.Tag, r.Buf):
		return w.postAll(cq, l, p, rs)
	}
	port.Charge(len(r.Buf))
	c := m.Add()
	if c.ID, c.Kind, c.N = r.ID, work.Send, len(r.Buf); port.Ring == nil || port.Source.Due() {
		l.push()
	} else {
		w.engine.Unlock()
	}
	return 1, nil
}

// postOne is the rest of Post, for a lone request that is no plain send.
func (w *worker) postOne(cq *work.CQ, l *link, p *Peer, rs []work.Request, m *work.Member) (accepted int, err error) {
	switch r := &rs[0]; {
	case r.Kind == work.Recv && (p == nil || l != nil) && w.inbox.PostBrief(rs, p.base(), m, w.depth) > 0:
		w.engine.Unlock()
	case r.Kind == work.Write && l != nil && l.port.Adapter != nil && !r.Fence && w.usual(r) && l.writeNow(r):
		c := m.Add()
		c.ID, c.Kind, c.N = r.ID, work.Write, len(r.Buf)
		l.push()
	default:
		return w.postAll(cq, l, p, rs)
	}
	return 1, nil
}

var errNoCQ error = &errs.OpError{Op: "post", Err: errs.New(nil, "make one with Domain.NewCQ", "the CQ is nil")}

func (w *worker) postAll(cq *work.CQ, l *link, p *Peer, rs []work.Request) (accepted int, err error) {
	if cq == nil {
		w.engine.Unlock()
		return 0, errNoCQ
	}
	m, push := w.members.Of(cq), false
	if m == nil {
		defer w.engine.Unlock()
		return 0, w.inbox.Account.Wrap("post", work.ErrCQClosed)
	}
	for n := 0; accepted < len(rs) && err == nil; accepted += n {
		switch r := &rs[accepted]; {
		case m.Full():
			n, err = 0, work.ErrCQFull
		case r.Kind.Receives():
			n, err = w.postReceives(m, rs[accepted:], p)
		case l == nil:
			n = 0
			l, err = w.linkTo(p, r)
		default:
			if n, err = l.post(m, p, r); l.port.Ripe() && accepted+1 < len(rs) {
				l.port.Source.Flush()
			}
			push = push || l.port.Ring == nil || l.port.Queued > 0 || l.port.InTheWay != 0 || l.port.Source.Due()
		}
	}
	if unpolled := m.Settle(); push {
		l.push()
	} else if unpolled {
		w.engine.Leave(nil)
	} else {
		w.engine.Unlock()
	}
	return accepted, err
}

// linkTo returns the link for a request that was posted on a peer, or on the endpoint if that is nil.
func (w *worker) linkTo(p *Peer, r *work.Request) (*link, error) {
	if p != nil {
		return p.use(r.Kind)
	}
	return nil, w.inbox.Account.Failure(r.Kind, cmp.Or(r.Check(), errMisplaced))
}

func (l *link) post(m *work.Member, p *Peer, r *work.Request) (accepted int, err error) {
	w := l.worker
	if w.usual(r) && !r.Fence && (l.accessNow(r.Kind, r.Buf, &r.Remote, r.Offset) || r.Kind == work.Write && l.port.Adapter != nil && l.writeNow(r) ||
		r.Kind == work.Send && r.Level == work.Sent && r.Data == 0 && !memory.Stale(r.Buf) && l.port.SendNow(r.Tag, r.Buf)) {
		c := m.Add()
		c.ID, c.Kind, c.N = r.ID, r.Kind, len(r.Buf)
		return 1, nil
	} else if l.port.Unhindered() && l.postShort(m, r) {
		return 1, nil
	}
	depth := w.profile.Depth
	if r.Kind == work.Send {
		depth = w.profile.Sends
	}
	switch err := l.check(r); {
	case err != nil:
		return 0, l.port.Account.Failure(r.Kind, err)
	case r.Kind == work.Call && w.inbox.Posted() >= w.depth:
		return 0, full(&w.errFull, w.inbox.Account, w.depth)
	case r.Kind == work.Call:
		l.call(new(*r), p, m) // the caller's is not to change
	case l.port.Posted(r.Kind) >= depth:
		return 0, full(&l.errFull, &l.port.Account, depth)
	case l.start(r, m) == nil:
		c := m.Add()
		c.ID, c.Kind, c.N = r.ID, r.Kind, r.Size()
	}
	return 1, nil
}

// writeNow gives an adapter a short write that is usual and has no fence, if nothing stands in its way.
func (l *link) writeNow(r *work.Request) bool {
	far := &r.Remote
	return r.Level == work.Sent && !far.Counted && far.Allows(l.port.PeerID, memory.Write, r.Offset, len(r.Buf)) &&
		!memory.Stale(r.Buf) && l.wire.WriteNow(r.Buf, far.Key, far.Base, uint64(r.Offset))
}

// postShort gives a stream a short write or read, if nothing stands in its way.
func (l *link) postShort(m *work.Member, r *work.Request) bool {
	p, far, n := l.port, &r.Remote, len(r.Buf)
	switch {
	case r.Kind != work.Write && r.Kind != work.Read, n == 0, n > wire.MaxShort, r.Fence, !l.worker.usual(r), far.Counted,
		p.InTheWay&wire.Ending != 0, !p.Fresh.Empty(), p.Posted(r.Kind) >= QueueDepth,
		!far.Allows(p.PeerID, r.Kind.Needs(), r.Offset, n), memory.Stale(r.Buf),
		r.Kind == work.Read && !l.wire.Passes(n):
		return false
	}
	o := p.Short(r, m)
	if o != nil {
		l.wire.Issued(o)
	}
	return o != nil
}

// postReceives posts one or more from the front of rs.
func (w *worker) postReceives(m *work.Member, rs []work.Request, from *Peer) (accepted int, err error) {
	if from == nil || from.ready() != nil {
		if n := w.inbox.PostBrief(rs, from.base(), m, w.depth); n > 0 {
			return n, nil
		}
	}
	r := &rs[0]
	if err := w.checkReceive(r, from); err != nil {
		return 0, w.inbox.Account.Failure(r.Kind, err)
	} else if w.inbox.Posted() >= w.depth {
		return 0, full(&w.errFull, w.inbox.Account, w.depth)
	} else if _, err := w.receive(r, from, m); err != nil {
		return 0, w.inbox.Account.Failure(r.Kind, err)
	}
	return 1, nil
}

// full returns the error for a full queue, which is too common to allocate each time.
func full(kept *error, a *work.Account, depth int) error {
	if *kept == nil {
		*kept = a.Wrap("post", errs.New(errs.ErrFull, "take some completions, then post again",
			"queue full: %d operations of this class are outstanding", depth))
	}
	return *kept
}

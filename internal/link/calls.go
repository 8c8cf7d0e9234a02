package link

import (
	"cmp"
	"context"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// QueueDepth is the number of posted operations that may be outstanding on a connection in
// each of three classes: receives, sends and one-sided operations.
const QueueDepth = 1024

// Each step has one function that does it at once, and is tried first. An operation gets a
// record only if that cannot be.

// send and do are blocking calls. Both unlock.
func (l *link) send(ctx context.Context, tag uint64, b []byte) error {
	sent := wire.NotSent
	if ctx.Err() == nil && !memory.Stale(b) {
		sent = l.wire.SendNow(tag, b)
	}
	if e, s := &l.worker.engine, &l.port.Source; sent == wire.NotSent {
		return l.wait(ctx, &work.Request{Kind: work.Send, Buf: b, Tag: tag}).Err
	} else if sent == wire.Held || s.Due() {
		s.Push()
		e.Leave(s)
	} else {
		e.Unlock()
	}
	return nil
}

func (l *link) do(ctx context.Context, r *work.Request) (data uint64, err error) {
	if ctx.Err() == nil && l.accessNow(r) {
		l.worker.engine.Unlock()
		return 0, nil
	}
	c := l.wait(ctx, r)
	return c.Data, c.Err
}

func (l *link) accessNow(r *work.Request) bool {
	return (r.Kind == work.Write || r.Kind == work.Read) && !r.Fence && !memory.Stale(r.Buf) &&
		l.wire.AccessNow(r.Kind, r.Buf, r.Remote, r.Offset)
}

func (l *link) wait(ctx context.Context, r *work.Request) work.Completion {
	e, p := &l.worker.engine, l.port
	if err := l.check(r); err != nil || ctx.Err() != nil {
		return work.Completion{Err: l.worker.turnAway(ctx, &p.Account, r.Kind, err)}
	}
	o := p.Submit(r, nil)
	p.Source.Flush()
	o.Await(ctx, e, &p.Source)
	c := o.Result()
	p.Free(o)
	e.Leave(&p.Source)
	return c
}

// check refuses what can be known to be wrong.
func (l *link) check(r *work.Request) error {
	if err := l.worker.check(r); err != nil {
		return err
	} else if l.state != open {
		return l.refusal
	} else if memory.Stale(r.Buf) {
		return work.ErrStale
	}
	err := l.wire.Check(*r)
	if err != nil && r.Level == work.Persistent {
		err = work.NotDurable(err)
	}
	return err
}

func (w *worker) check(r *work.Request) error {
	err := r.Check()
	if err == nil && w.endpoint == nil && r.Tag|r.Ignore != 0 {
		err = errNoTags
	}
	return err
}

// usual is a quick way to know that check would pass a request that is no flush.
func (w *worker) usual(r *work.Request) bool {
	return r.Level <= work.Delivered && (r.Tag|r.Ignore == 0 || w.endpoint != nil)
}

// post starts operations that complete on cq, up to the first that it refuses. They are on a
// Conn's link, or else on a peer, or else on the endpoint. It takes the lock.
func (w *worker) post(cq *work.CQ, l *link, p *Peer, rs []work.Request) (accepted int, err error) {
	e := &w.engine
	e.Lock()
	m, push := w.members.Of(cq), false
	if m == nil {
		defer e.Unlock()
		return 0, w.account.Wrap("post", work.ErrCQClosed)
	}
	for ; accepted < len(rs); accepted++ {
		r, sent := &rs[accepted], wire.NotSent
		if m.Full() {
			err = work.ErrCQFull
		} else if r.Kind.Receives() {
			err = w.postReceive(m, r, p)
		} else if l == nil {
			l, err = w.linkTo(p, r)
		}
		if err != nil {
			break
		} else if r.Kind.Receives() {
			continue
		}
		switch {
		case !w.usual(r):
		case r.Kind == work.Send && r.Level == work.Sent && !r.Fence && !memory.Stale(r.Buf):
			sent = l.wire.SendNow(r.Tag, r.Buf)
		case l.accessNow(r):
			sent = wire.Gone
		}
		if sent != wire.NotSent {
			m.Finished(r.ID, r.Kind, len(r.Buf))
		} else if err = l.submit(m, r); err != nil {
			break
		}
		push = push || sent != wire.Gone || l.port.Source.Due()
	}
	if unpolled := m.Settle(); push {
		l.port.Source.Push()
		e.Leave(&l.port.Source)
	} else if unpolled {
		e.Leave(nil)
	} else {
		e.Unlock()
	}
	return accepted, err
}

// linkTo returns the link for a request that was posted on a peer, or on the endpoint if that is nil.
func (w *worker) linkTo(p *Peer, r *work.Request) (*link, error) {
	if p != nil {
		return p.use(0)
	}
	return nil, w.account.Failure(r.Kind, cmp.Or(r.Check(), errMisplaced))
}

func (l *link) submit(m *work.Member, r *work.Request) error {
	if err := l.check(r); err != nil {
		return l.port.Account.Failure(r.Kind, err)
	} else if l.port.Posted(r.Kind) >= QueueDepth {
		return full(&l.errFull, &l.port.Account, QueueDepth)
	}
	l.port.Submit(r, m)
	return nil
}

func (w *worker) postReceive(m *work.Member, r *work.Request, from *Peer) (err error) {
	buf := r.Buf
	switch {
	case !w.usual(r):
		err = w.check(r)
	case r.Kind == work.Recv:
		err = w.checkRecv(buf, nil)
	case from != nil:
		err = errMisplaced
	default:
		buf, err = nil, w.checkNotice()
	}
	if err != nil {
		return w.account.Failure(r.Kind, err)
	} else if w.inbox.Posted() >= w.depth {
		return full(&w.errFull, w.account, w.depth)
	}
	w.begin(w.inbox.New(r.Kind, buf, inbox.Match{From: from.base(), Tag: r.Tag, Ignore: r.Ignore}, m, r.ID), from)
	return nil
}

// full returns the error for a full queue, which is too common to allocate each time.
func full(kept *error, a *work.Account, depth int) error {
	if *kept == nil {
		*kept = a.Wrap("post", errs.New(errs.ErrFull, "take some completions, then post again",
			"queue full: %d operations of this class are outstanding", depth))
	}
	return *kept
}

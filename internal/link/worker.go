package link

import (
	"cmp"
	"context"
	"errors"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/progress"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// worker is what a Conn and an Endpoint both are: an engine, an inbox, and links. Its calls
// are Post, and those that receive.
type worker struct {
	engine  progress.Engine
	inbox   inbox.Inbox
	members work.Members
	refusal error // why receives are refused, even if a message is waiting
	depth   int   // how many may be posted
	own     *link // a Conn's

	endpoint *Endpoint // nil for a Conn
	host     *Host
	profile  wire.Profile
	links    queue.List[link]
	errFull  error
}

// init readies a worker that polls up to hot links. Its budget is as the inbox's limit.
func (w *worker) init(h *Host, p wire.Protocol, hot, depth, budget int) {
	w.host, w.depth = h, depth
	w.engine.Init(hot, h.Spin)
	w.inbox.Init(&w.engine, budget)
	if p, ok := p.(interface{ Profiled() wire.Profile }); ok {
		w.profile = p.Profiled()
	}
	if w.inbox.Starved = w.profile.Starved; w.profile.Depth > 0 {
		w.depth, w.inbox.BadTags = w.profile.Receives, 0
	}
	w.profile.Depth, w.profile.Sends, w.engine.Standby = cmp.Or(w.profile.Depth, QueueDepth), cmp.Or(w.profile.Sends, QueueDepth), w.profile.Standby
	w.members.Init(&w.engine, w.inbox.Spell)
}

// turnAway unlocks and ends a call that has not begun, because of err or else its context.
func (w *worker) turnAway(ctx context.Context, a *work.Account, k work.Kind, err error) error {
	if err == nil {
		err = errs.Context(ctx)
	}
	defer w.engine.Leave(nil)
	return a.Failure(k, err)
}

var (
	errOtherEndpoint = errs.New(nil, "get it from this endpoint", "Match.From is a peer of another endpoint")
	errNoTags        = errs.New(errors.ErrUnsupported, "use an Endpoint", "a Conn has no tags")
	errMisplaced     = errs.New(errors.ErrUnsupported, "use the Endpoint for OpNotice, a Peer for what it starts, and either for what takes or looks at a message",
		"this kind of operation does not belong here")
)

func (w *worker) checkRecv(b []byte, from *Peer) error {
	switch {
	case w.refusal != nil:
		return w.refusal
	case memory.Stale(b):
		return work.ErrStale
	case from != nil && from.Endpoint != w.endpoint:
		return errOtherEndpoint
	}
	return nil
}

func (w *worker) checkNotice() error {
	if w.refusal != nil {
		return w.refusal
	} else if e := w.endpoint; e != nil {
		return e.protocol.Notices(&w.host.Host)
	}
	return w.links.First().wire.Check(work.Request{Kind: work.Notice})
}

// begin matches a receive or lets it wait. One that names a peer whose link has ended dials
// it again, so as not to wait for ever for a dead one.
func (w *worker) begin(r *inbox.Receive, from *Peer) {
	if !w.inbox.Begin(r) || from == nil {
		return
	}
	switch l := from.link; {
	case l != nil && l.state == open:
		l.port.Source.Heat()
	case from.home().open > 0:
	case l == nil && !from.home().wasHome:
		w.endpoint.seek()
	default:
		if _, err := from.connect(); err != nil {
			r.Fail(err)
		}
	}
}

// match returns what a receive from a peer, or from anyone if that is nil, takes.
func match(from *Peer, tag, ignore uint64) inbox.Match {
	if from != nil && from.alias != nil {
		return inbox.Match{From: from.home().base(), Tag: tag, Ignore: ignore, Alias: from.base()}
	}
	return inbox.Match{From: from.base(), Tag: tag, Ignore: ignore}
}

// finish unlocks, and returns the outcome of a receive that is done.
func (w *worker) finish(r *inbox.Receive) work.Completion {
	c := r.Result()
	w.inbox.Free(r)
	w.engine.Leave(nil)
	return c
}

// RecvFunc receives into the buffer that pick returns for the message's size. Pick runs
// without the lock, while the message is set aside for this call.
func (w *worker) RecvFunc(ctx context.Context, pick func(size int) []byte, from *Peer, tag, ignore uint64) work.Completion {
	for {
		w.engine.Lock()
		want := match(from, tag, ignore)
		if err := w.checkRecv(nil, from); err != nil || ctx.Err() != nil {
			return work.Completion{Err: w.turnAway(ctx, w.inbox.Account, work.Recv, err)}
		}
		r := w.inbox.New(work.Recv, nil, want, nil, 0)
		r.Claim()
		w.begin(r, from)
		r.Await(ctx, &w.engine, nil)
		m, c := r.Claimed(), w.finish(r)
		if c.Err != nil {
			return c
		} else if c, ok := w.take(ctx, m, w.pickFor(m, pick, c.N), from, want); ok {
			return c
		}
	}
}

// pickFor runs pick without the lock. If that panics, m goes back to the other receives.
func (w *worker) pickFor(m *inbox.Message, pick func(size int) []byte, size int) []byte {
	returned := false
	defer func() {
		if !returned {
			w.engine.Lock()
			w.inbox.Unclaim(m)
			w.engine.Leave(nil)
		}
	}()
	buf := pick(size)
	returned = true
	return buf
}

// take takes the lock, and receives a message that was set aside. It reports false if that has come to nothing.
func (w *worker) take(ctx context.Context, m *inbox.Message, buf []byte, from *Peer, want inbox.Match) (work.Completion, bool) {
	w.engine.Lock()
	if err := w.checkRecv(buf, from); err != nil {
		w.inbox.Unclaim(m)
		return work.Completion{Err: w.turnAway(ctx, w.inbox.Account, work.Recv, err)}, true
	} else if w.inbox.Gone(m) {
		w.engine.Unlock()
		return work.Completion{}, false
	}
	r := w.inbox.New(work.Recv, buf, want, nil, 0)
	w.inbox.Take(m, r)
	r.Await(ctx, &w.engine, nil)
	c := w.finish(r)
	return c, c.Err != inbox.ErrWithdrawn //nolint:errorlint // this very value
}

// checkReceive checks a request of a kind that Receives.
func (w *worker) checkReceive(r *work.Request, from *Peer) error {
	if err := w.check(r); err != nil {
		return err
	} else if r.Kind != work.Notice {
		return cmp.Or(w.checkRecv(nil, from), r.CheckBuffers())
	} else if from != nil {
		return errMisplaced
	}
	return w.checkNotice()
}

// receive begins such a request, which has been checked.
func (w *worker) receive(req *work.Request, from *Peer, m *work.Member) (*inbox.Receive, error) {
	var claimed *inbox.Message
	if req.Ref != (work.Ref{}) {
		if claimed = w.inbox.Redeem(req.Ref); claimed == nil {
			return nil, inbox.ErrNoClaim
		} else if w.inbox.Gone(claimed) {
			return nil, inbox.ErrGone
		}
	} else if req.NoWait {
		w.engine.Begin(nil)
		w.engine.Poll(nil)
	}
	want := match(from, req.Tag, req.Ignore)
	want.OnlyTagged = req.Extra == work.OnlyTagged
	r := w.inbox.New(req.Kind, nil, want, m, req.ID)
	if req.Kind == work.Recv {
		r.Buf = req.Buf
		r.Append(req.More...)
	}
	if req.Extra == work.Many {
		r.Deal(int(req.Len))
	}
	if claimed != nil {
		w.inbox.Finish(claimed, r, req.Ref)
	} else if w.begin(r, from); req.NoWait && r.Waiting() {
		r.GiveUp()
	}
	return r, nil
}

// Receive runs a request of a kind that Receives, and waits for it. Any other is misplaced.
func (w *worker) Receive(ctx context.Context, req *work.Request, from *Peer) work.Completion {
	w.engine.Lock()
	var r *inbox.Receive
	var err error
	if req.Kind.Receives() {
		err = w.checkReceive(req, from)
	} else {
		err = cmp.Or(req.Check(), errMisplaced)
	}
	if err == nil && ctx.Err() == nil {
		r, err = w.receive(req, from, nil)
	}
	if r == nil {
		return work.Completion{Err: w.turnAway(ctx, w.inbox.Account, req.Kind, err)}
	}
	r.Await(ctx, &w.engine, nil)
	return w.finish(r)
}

// WaitNotice returns the next notice.
func (w *worker) WaitNotice(ctx context.Context) work.Completion {
	w.engine.Lock()
	if err := w.checkNotice(); err != nil || ctx.Err() != nil {
		return work.Completion{Err: w.turnAway(ctx, w.inbox.Account, work.Notice, err)}
	}
	r := w.inbox.New(work.Notice, nil, inbox.Match{}, nil, 0)
	w.inbox.Begin(r)
	r.Await(ctx, &w.engine, nil)
	return w.finish(r)
}

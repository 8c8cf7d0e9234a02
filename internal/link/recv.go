package link

import (
	"context"

	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/progress"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/ring"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// Status describes a received message. Package weft's is laid out alike. With no more
// than four fields and 32 bytes it stays in registers.
type Status struct {
	From *Peer
	Tag  uint64
	N    int
	Ref  work.Ref
}

// Recv receives the next message that fits a tag, from a peer or if that is nil from anyone.
// It needs no record for as long as it is first in line for the only link that is being polled, and keeps the lock.
func (w *worker) Recv(ctx context.Context, b []byte, from *Peer, tag, ignore uint64) (Status, error) {
	err := ctx.Err()
	w.engine.Lock()
	s := w.engine.Only()
	if err != nil || s == nil || !w.inbox.Idle() || w.refusal != nil || memory.Stale(b) {
		return w.await(ctx, b, from, tag, ignore, false)
	}
	l := s.Owner().(*link)
	if from != nil && from.live != l {
		return w.await(ctx, b, from, tag, ignore, false)
	}
	s.Begin()
	var hold progress.Hold
	for port := l.port; ; {
		step := progress.Abandon
		if port.Ring == nil {
			var c *work.Completion
			if c, step = l.pollFor(b, tag, ignore); c != nil {
				got := Status{l.home, c.Tag, c.N, c.Ref}
				hold.Done(s)
				s.Settle()
				w.engine.Unlock()
				return got, nil
			}
		} else if port.InTheWay&(wire.Due|wire.Ending) == 0 {
			s.Polled(1)
			if n, got := port.Ring.Take(b, port.Inbox.Room()-inbox.MessageCost, tag, ignore); n >= 0 {
				hold.Done(s)
				if s.Note(provider.Heard); port.Took(n) {
					port.Repay()
				}
				w.engine.Unlock()
				return Status{From: l.home, Tag: got, N: n}, nil
			} else if n == ring.Empty {
				step = progress.Idle
			}
		}
		if step = hold.Next(ctx, s, step); step != progress.Moved {
			return w.await(ctx, b, from, tag, ignore, step == progress.Idle)
		}
	}
}

// pollFor polls a queue pair once, for a call that is first in line. It returns that call's completion, or else the step.
func (l *link) pollFor(b []byte, tag, ignore uint64) (*work.Completion, progress.Step) {
	p, in := l.port, &l.worker.inbox
	if p.Small == 0 || p.InTheWay&wire.Ending != 0 {
		return nil, progress.Abandon
	}
	in.Expect(b, tag, ignore)
	step := p.Source.PollAlone()
	c := in.Met()
	if step == progress.Moved && (!in.Idle() || p.Cause != nil) {
		step = progress.Abandon
	}
	return c, step
}

// await is Recv with a record, which does not spin if it has already.
func (w *worker) await(ctx context.Context, b []byte, from *Peer, tag, ignore uint64, spun bool) (Status, error) {
	if err := w.checkRecv(b, from); err != nil || ctx.Err() != nil {
		return Status{}, w.turnAway(ctx, w.inbox.Account, work.Recv, err)
	}
	r := w.inbox.New(work.Recv, b, match(from, tag, ignore), nil, 0)
	if w.begin(r, from); spun {
		r.Park(ctx, &w.engine)
	} else {
		r.Await(ctx, &w.engine, nil)
	}
	c := w.finish(r)
	return Status{PeerOf(c.From), c.Tag, c.N, c.Ref}, c.Err
}

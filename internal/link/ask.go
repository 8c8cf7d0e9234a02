package link

import (
	"context"

	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/work"
)

// call sends a request that has been checked, and returns the receive for its answer.
func (l *link) call(r *work.Request, p *Peer, m *work.Member) *inbox.Receive {
	answer, ref := l.port.Inbox.Call(r.Answer, p.base(), m, r.ID)
	r.Ref = ref
	if r.Level != work.Sent || r.Fence || !l.wire.PutWhole(r.Envelope(), r.Buf, r.More) {
		o := l.port.Submit(r, nil)
		o.Call = answer
		answer.Requesting(&o.Ticket)
	}
	return answer
}

// ask makes a call, waits for it and unlocks. If pick is not nil, it gives the answer's buffer.
func (l *link) ask(ctx context.Context, r *work.Request, p *Peer, pick func(size int) []byte) work.Completion {
	w := l.worker
	if err := l.check(r); err != nil || ctx.Err() != nil {
		return work.Completion{Err: w.turnAway(ctx, &l.port.Account, r.Kind, err)}
	}
	answer := l.call(r, p, nil)
	if pick != nil {
		answer.Claim()
	}
	l.port.Source.Offer()
	answer.Await(ctx, &w.engine, nil)
	m, c := answer.Claimed(), w.finish(answer)
	if pick == nil || c.Err != nil {
		return c
	}
	c, ok := w.take(ctx, m, pick(c.N), p, inbox.Match{From: p.base(), Alias: p.base()})
	if !ok {
		c.Err = l.port.Account.Wrap(r.Kind.String(), inbox.ErrAnswerWithdrawn)
	}
	return c
}

// do is any blocking operation on a link, and unlocks.
func (l *link) do(ctx context.Context, r *work.Request, p *Peer) work.Completion {
	if r.Kind == work.Call {
		return l.ask(ctx, r, p, nil)
	}
	return l.wait(ctx, r)
}

// answer sends the answer to a request, and unlocks.
func (l *link) answer(ctx context.Context, ref work.Ref, b []byte) error {
	if ctx.Err() != nil || memory.Stale(b) || ref.Number()&work.ClaimBit != 0 || !l.wire.PutWhole(work.Envelope{Ref: ref}, b, nil) {
		return l.sendLater(ctx, 0, ref, b)
	}
	l.push()
	return nil
}

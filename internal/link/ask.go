package link

import (
	"context"

	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/work"
)

// call sends a request that has been checked, and returns the receive for its answer.
func (l *link) call(r *work.Request, p *Peer, m *work.Member) *inbox.Receive {
	r.Ref = l.port.Inbox.NextRef()
	answer := l.port.Inbox.Call(r.Answer, p.base(), m, r.ID)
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
	c, ok := w.take(ctx, m, w.pickFor(m, pick, c.N), p, inbox.Match{From: p.base(), Alias: p.base()})
	if !ok {
		c.Err = l.port.Account.Wrap(r.Kind.String(), inbox.ErrAnswerWithdrawn)
	}
	return c
}

// askNow is ask for a request of one slice. One that goes at once keeps its stack short, which in a
// crowd of goroutines is most of what it costs.
func (l *link) askNow(ctx context.Context, p *Peer, tag uint64, request, buf []byte) (int, error) {
	w, in := l.worker, &l.port.Inbox
	if ctx.Err() != nil || memory.Stale(request) || memory.Stale(buf) ||
		!l.wire.PutWhole(work.Envelope{Tag: tag, Ref: in.NextRef(), Asks: true}, request, nil) {
		return l.askLater(ctx, p, tag, request, buf)
	}
	answer := in.Call(buf, p.base(), nil, 0)
	l.port.Source.Offer()
	answer.Await(ctx, &w.engine, nil)
	n, err := answer.Length()
	w.inbox.Free(answer)
	w.engine.Leave(nil)
	return n, err
}

//go:noinline
func (l *link) askLater(ctx context.Context, p *Peer, tag uint64, request, buf []byte) (int, error) {
	c := l.ask(ctx, &work.Request{Kind: work.Call, Tag: tag, Buf: request, Answer: buf}, p, nil)
	return c.N, c.Err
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

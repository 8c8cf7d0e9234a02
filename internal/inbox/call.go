package inbox

import (
	"context"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/work"
)

// ErrAnswerWithdrawn completes a call whose answer came to nothing.
var ErrAnswerWithdrawn = errs.New(context.Canceled, "see the peer's log for why", "the peer began its answer, and withdrew it")

// A call is a receive that only the answer with its number matches. An answer that finds no
// call is dropped. The numbers start at random, so that an answer to an earlier program at
// this address finds none.
type calls struct {
	byRef   map[uint64]*Receive
	lastRef uint64
}

// call is a Receive's part.
type call struct {
	ref     uint64
	asked   *Sender
	request *work.Ticket     // while its buffers are in use
	outcome *work.Completion // if the call has ended meanwhile
}

func (c *calls) nextRef() uint64 {
	if c.lastRef == 0 || c.lastRef == work.ClaimBit-1 {
		c.lastRef = memory.Random() % (work.ClaimBit / 2)
	}
	return c.lastRef + 1
}

func (c *calls) newRef() uint64 {
	c.lastRef = c.nextRef()
	return c.lastRef
}

// NextRef returns the Ref of the next Call.
func (s *Sender) NextRef() work.Ref { return work.RefOf(s.in.nextRef()) }

// Call returns a receive that waits for the answer to a request to s that bears NextRef. The
// program knows s as peer. It completes as one from New does.
func (s *Sender) Call(answer []byte, peer *work.Peer, m *work.Member, id uint64) *Receive {
	in := s.in
	r := in.New(work.Call, answer, Match{From: peer, Alias: peer}, m, id)
	r.ref, r.asked = in.newRef(), s
	queue.Put(&in.byRef, r.ref, r)
	in.number(r)
	if s.calls.Push(&r.node); len(in.blocked) > 0 {
		in.feed(s.peer)
	}
	return r
}

// Requesting says that a call's request has had to wait. The call does not complete before Requested.
func (r *Receive) Requesting(request *work.Ticket) { r.request = request }

// Requested says that the request has gone, or why not.
func (r *Receive) Requested(err error) {
	c := r.outcome
	switch r.request, r.outcome = nil, nil; {
	case c != nil && (err == nil || c.Err == nil):
		r.complete(c)
	case c != nil:
		r.complete(&work.Completion{From: c.From, Err: r.asked.account.Wrap(r.Kind.String(), err)})
	case err != nil && r.msg == nil:
		r.fail(r.asked.account, err)
	}
}

// endCall reports whether a call can have its outcome now, and otherwise keeps that for it.
func (r *Receive) endCall(c *work.Completion) bool {
	if delete(r.in.byRef, r.ref); r.request != nil {
		r.outcome = new(*c)
	}
	return r.request == nil
}

// abandonCall reports whether there is no more to abandon than the request.
func (r *Receive) abandonCall(cause error) bool {
	h := r.Hold()
	if r.request != nil {
		r.request.Cancel(cause)
	}
	if !h.Over() && r.outcome == nil && r.msg == nil {
		r.fail(r.asked.account, errs.New(nil, "check before repeating it", "%w with no answer: the peer may yet act on the request", cause))
	}
	return h.Over() || r.outcome != nil
}

// callFor returns the call that waits for an answer of s's, or nil.
func (s *Sender) callFor(ref work.Ref) *Receive {
	if r := s.in.byRef[ref.Number()]; r != nil && r.msg == nil && r.asked.peer == s.peer {
		return r
	}
	return nil
}

// RefuseCalls fails the calls to s that have no answer yet.
func (s *Sender) RefuseCalls(cause error) (some bool) {
	for r := range s.calls.All() {
		r.fail(s.account, cause)
		some = true
	}
	return some
}

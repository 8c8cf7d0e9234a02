package inbox

import (
	"context"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/work"
)

// What a Ref can meet that was to name a claimed message.
var (
	ErrNoClaim = errs.New(nil, "use the Ref of an OpClaim's completion, once, where it was claimed", "the Ref names no claimed message")
	ErrGone    = errs.New(context.Canceled, "claim the next", "the claimed message was withdrawn by its sender, or lost with its connection")
)

// role is what a receive does with its message.
type role uint8

const (
	taking    role = iota
	claiming       // it only sets it aside, for Claimed
	claimed        // it takes one that was set aside
	redeeming      // it takes one that the program has claimed
	looking        // it is a peek, a claim or a discard, and has no buffer
	dealing        // it takes many, each with a receive of its own
	dropping       // it is nobody's, and has no buffer
)

// Claim makes r, before it begins, only set its message aside. Claimed then returns that.
func (r *Receive) Claim() { r.role = claiming }

// Claimed returns the message that r has set aside, which is to be given to Take or Unclaim.
func (r *Receive) Claimed() (m *Message) {
	m, r.msg = r.msg, nil
	return m
}

// Redeem returns the message that a claim has set aside, as Claimed does, or nil.
func (in *Inbox) Redeem(ref work.Ref) *Message {
	m := in.claims[ref.Number()]
	delete(in.claims, ref.Number())
	return m
}

// Gone reports whether a claimed message has come to nothing, and if so takes its record back.
func (in *Inbox) Gone(m *Message) bool {
	if !m.gone {
		return false
	}
	in.spareMessages.put(m)
	return true
}

// Take gives a claimed message to a new receive. If the message then comes to nothing, or is
// passed over, the receive ends with ErrWithdrawn itself, and is not counted as a failure.
func (in *Inbox) Take(m *Message, r *Receive) {
	r.role = claimed
	in.give(m, r)
}

// Finish gives a redeemed message to a new receive or discard, which stays with that message.
// If it is cancelled, the claim stands.
func (in *Inbox) Finish(m *Message, r *Receive, claim work.Ref) {
	if r.want, r.ref = (Match{From: m.from.peer}), claim.Number(); r.role == taking {
		r.role = redeeming
	}
	in.give(m, r)
}

func (in *Inbox) give(m *Message, r *Receive) {
	m.claimed = false
	in.number(r)
	from := m.from
	from.offer(m, r)
	from.wire.Hurry()
}

// Unclaim gives a claimed message back to the other receives.
func (in *Inbox) Unclaim(m *Message) {
	if m.claimed = false; !in.Gone(m) {
		from := m.from
		from.route(m, true)
		from.wire.Hurry()
	}
}

// glimpse describes m without a Ref to answer, since a call ends only once its request has been taken.
func (m *Message) glimpse() work.Completion {
	c := m.from.completion(m.size, &m.Envelope)
	c.Ref = work.Ref{}
	return c
}

// show completes a receive that only looks at m.
func (s *Sender) show(m *Message, r *Receive) {
	c, kind := m.glimpse(), r.Kind
	switch {
	case kind == work.Discard && m.Asks:
		c.Ref = m.Ref
	case r.role == claiming:
		m.claimed, r.msg = true, m
	case kind == work.Claim:
		c.Ref = work.RefOf(s.in.newRef() | work.ClaimBit)
		s.claim(m, c.Ref.Number())
	}
	switch r.complete(&c); kind {
	case work.Peek:
		s.route(m, true)
	case work.Discard:
		s.drop(m)
	default:
	}
}

func (s *Sender) claim(m *Message, ref uint64) {
	m.claimed = true
	queue.Put(&s.in.claims, ref, m)
}

// drop receives m into nothing, which frees its sender. It counts as unreceived until all has
// come, or else a peer could have any number of those.
func (s *Sender) drop(m *Message) { s.offer(m, s.dropper()) }

func (s *Sender) dropper() *Receive {
	r := s.in.New(work.Recv, nil, Match{From: s.peer}, nil, 0)
	r.role = dropping
	return r
}

package inbox

import (
	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider/ring"
	"github.com/weft/weft/internal/work"
)

// A receive is a brief, which takes only a message that is next in line and fits, and becomes a record
// for anything else. A call that polls a ring keeps its brief to itself.

// Received is how every receive completes: n have their messages, of so many bytes. Cost is the
// credit of those that were never charged. It reports whether the wire is to be told of credit.
func (s *Sender) Received(n, bytes, cost int) (due bool) {
	done := &s.account.Done[work.Recv]
	done.Ops, done.Bytes = done.Ops+uint64(n), done.Bytes+uint64(bytes)
	if cost > 0 {
		s.matches, s.room, s.owed = s.matches+1, s.room-cost, s.owed+cost
	}
	return s.owed >= s.tellAt
}

// received is Received inside a poll.
func (s *Sender) received(n, bytes, cost int) {
	if s.Received(n, bytes, cost) {
		s.tell()
	}
	if in := s.in; in.brief.Len()+len(in.byRef) == 0 && in.receives.Empty() {
		in.engine.Enough(true) // the next message is better left with the provider than copied aside
	}
}

// Idle is the inbox's.
func (s *Sender) Idle() bool { return s.in.Idle() }

// Room returns the credit for messages that the wire does not see, which is none while it must.
func (s *Sender) Room() int {
	if s.looks > 0 {
		return 0
	}
	return s.room
}

// Pull moves messages from a ring straight to briefs. It returns how many, and whether that
// has left the ring empty.
func (s *Sender) Pull(r *ring.Ring) (n int, empty bool) {
	bs, room, bytes := s.briefs(), s.Room(), 0
	for ; n < len(bs); n++ {
		b := &bs[n]
		size, tag := r.Take(b.buf, room-bytes-(n+1)*MessageCost, b.tag, b.ignore)
		if size < 0 {
			empty = size == ring.Empty
			break
		}
		s.in.member.Add().Received(b.id, size, tag, s.peer)
		bytes += size
	}
	if n > 0 {
		s.finishBriefs(n, bytes)
	}
	return n, empty
}

// briefs returns the briefs, if they are first in line for s's messages.
func (s *Sender) briefs() []brief {
	if in := s.in; in.receives.Empty() && (in.from == nil || in.from == s.peer) && !s.Shut {
		return in.brief.Items()
	}
	return nil
}

// Deliver takes a whole message.
func (s *Sender) Deliver(h *Header, b []byte) {
	if bs := s.briefs(); len(bs) > 0 && !h.Confirm && len(b) <= len(bs[0].buf) && (bs[0].tag^h.Tag)&^bs[0].ignore == 0 && !h.Answers() {
		c := s.in.outcome()
		c.Received(bs[0].id, copy(bs[0].buf, b), h.Tag, s.peer)
		c.Data, c.HasData, c.Ref = h.Data, h.HasData, h.Ref
		s.finishBriefs(1, len(b))
		return
	} else if !h.Answers() {
		s.in.Spell()
	}
	s.charge(len(b))
	switch r := s.receiveFor(&h.Envelope); {
	case s.Shut || r == nil && h.Answers():
		s.refund(len(b))
	case r != nil && r.role == taking:
		if r.Scatter(0, b); r.Kind != work.Call {
			s.matches++
		}
		s.refund(len(b))
		s.finish(r, len(b), h)
	default:
		m := s.newMessage(h, len(b), len(b))
		m.buffer(len(b))
		if m.got = copy(m.buffered, b); r == nil {
			s.in.waiting.Push(&m.node)
		} else {
			s.route(m, false)
		}
	}
}

// finishBriefs follows the completions of the first n.
func (s *Sender) finishBriefs(n, bytes int) {
	in, m := s.in, s.in.member
	if in.brief.Drop(n); m != nil {
		m.Briefs -= n
		s.source.Heat()
		m.Settle()
		in.engine.Woke()
	}
	s.received(n, bytes, bytes+n*MessageCost)
}

// completion returns the outcome of a receive of one of s's messages.
func (s *Sender) completion(size int, e *work.Envelope) work.Completion {
	c := work.Completion{N: size, Tag: e.Tag, Data: e.Data, HasData: e.HasData, From: s.peer}
	if e.Asks {
		c.Ref = e.Ref
	}
	return c
}

// finish completes a record whose message has all come.
func (s *Sender) finish(r *Receive, size int, h *Header) {
	if h.Confirm && !s.ended {
		s.wire.Taken(h.ID)
	}
	c, done := s.completion(size, &h.Envelope), 1
	if r.role == dropping {
		done = 0
	} else if size > r.Len() {
		remedy := "use a larger buffer, or RecvFunc"
		if h.Answers() {
			remedy = "use a larger buffer, or CallFunc"
		}
		done, c.Err = 0, s.account.Failure(r.Kind, errs.New(errs.ErrTruncated, remedy,
			"message truncated: it has %d bytes and the buffer %d", size, r.Len()))
	}
	r.complete(&c)
	s.received(done, done*size, 0)
}

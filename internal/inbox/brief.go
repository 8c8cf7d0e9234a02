package inbox

import (
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider/ring"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/work"
)

// briefs are the newest posted receives, for as long as messages come in their order and fit.
// Anything else first has spell make a Receive of each.
type briefs struct {
	brief  queue.Ring[brief]
	member *work.Member // of them all
	from   *work.Peer   // likewise
}

type brief struct {
	buf             []byte
	tag, ignore, id uint64
}

// PostBrief posts the receives at the front of rs that have only to wait, up to depth in all,
// and returns how many. They are for the messages of a peer, or if that is nil anyone's.
func (in *Inbox) PostBrief(rs []work.Request, from *work.Peer, m *work.Member, depth int) (n int) {
	if !in.waiting.Empty() || in.refusal != nil || len(in.blocked) > 0 {
		return 0
	} else if m != in.member || from != in.from {
		in.Spell()
		in.member, in.from = m, from
	}
	badTags := in.BadTags
	for rs = rs[:min(len(rs), depth-in.Posted())]; n < len(rs); n++ {
		r := &rs[n]
		if r.Kind != work.Recv || r.Level != work.Sent || (r.Tag|r.Ignore)&badTags != 0 || memory.Stale(r.Buf) {
			break
		}
		b := in.brief.Push()
		b.buf, b.tag, b.ignore, b.id = r.Buf, r.Tag, r.Ignore, r.ID
	}
	m.Briefs += n
	return n
}

// Spell makes a Receive of each brief.
func (in *Inbox) Spell() {
	for ; in.brief.Len() > 0; in.member.Briefs-- {
		b := in.brief.Pop()
		in.enqueue(in.New(work.Recv, b.buf, Match{in.from, b.tag, b.ignore}, in.member, b.id))
	}
}

// briefsFirst reports whether briefs are first in line for s's messages.
func (s *Sender) briefsFirst() bool {
	in := s.in
	return in.brief.Len() > 0 && in.receives.Empty() && (in.from == nil || in.from == s.peer) && !s.Shut
}

// Pull moves messages from a ring straight to briefs. It returns how many, and whether that
// has left the ring empty.
func (s *Sender) Pull(r *ring.Ring) (n int, empty bool) {
	if !s.briefsFirst() {
		return 0, false
	}
	bs, room, bytes := s.in.brief.Items(), s.Room(), 0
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
		s.dropBriefs(n, bytes)
	}
	return n, empty
}

// deliverBrief is Pull for one message that has been delivered.
func (s *Sender) deliverBrief(tag uint64, msg []byte) bool {
	if !s.briefsFirst() {
		return false
	}
	b := &s.in.brief.Items()[0]
	if len(msg) > len(b.buf) || (b.tag^tag)&^b.ignore != 0 {
		return false
	}
	s.in.member.Add().Received(b.id, copy(b.buf, msg), tag, s.peer)
	s.dropBriefs(1, len(msg))
	return true
}

// dropBriefs follows the completions of the first n.
func (s *Sender) dropBriefs(n, bytes int) {
	in, m := s.in, s.in.member
	in.brief.Drop(n)
	m.Briefs -= n
	if s.Count(n, bytes); s.Due() {
		s.tell()
	}
	s.source.Heat()
	m.Settle()
	if in.engine.Woke(); in.brief.Len() == 0 {
		in.engine.Enough(true)
	}
}

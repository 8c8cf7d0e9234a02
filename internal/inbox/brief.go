package inbox

import (
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/work"
)

// briefs are the newest posted receives, or else that of a call which is polling, for as long as
// messages come in their order and fit. Anything else first has Spell make a Receive of each.
type briefs struct {
	brief  queue.Ring[brief]
	member *work.Member    // of them all; nil for a call's
	from   *work.Peer      // likewise
	met    work.Completion // that call's, if it has a Kind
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
		if !r.Plain(work.Recv) || (r.Tag|r.Ignore)&badTags != 0 || memory.Stale(r.Buf) {
			break
		}
		b := in.brief.Push()
		b.buf, b.tag, b.ignore, b.id = r.Buf, r.Tag, r.Ignore, r.ID
	}
	m.Briefs += n
	return n
}

// Expect gives an inbox that is Idle the brief of a call, for one poll of a sender. Met follows that.
func (in *Inbox) Expect(buf []byte, tag, ignore uint64) {
	b := in.brief.Push()
	b.buf, b.tag, b.ignore, in.member, in.from, in.met.Kind = buf, tag, ignore, nil, nil, 0
}

// Met takes that brief back, and returns its completion or else nil.
func (in *Inbox) Met() *work.Completion {
	if in.met.Kind != 0 {
		in.met.From = nil // the call knows, and this would keep the peer alive
		return &in.met
	}
	in.brief.Drop(in.brief.Len())
	return nil
}

// outcome returns the completion to fill in for the first brief.
func (b *briefs) outcome() *work.Completion {
	if b.member == nil {
		return &b.met
	}
	return b.member.Add()
}

// Spell makes a Receive of each brief. A call makes its own.
func (in *Inbox) Spell() {
	for in.brief.Len() > 0 {
		if b := in.brief.Pop(); in.member != nil {
			in.enqueue(in.New(work.Recv, b.buf, Match{From: in.from, Tag: b.tag, Ignore: b.ignore}, in.member, b.id))
			in.member.Briefs--
		}
	}
}

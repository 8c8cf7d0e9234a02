package inbox

import (
	"github.com/weft/weft/internal/memory"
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
		if !r.Plain(work.Recv) || (r.Tag|r.Ignore)&badTags != 0 || memory.Stale(r.Buf) {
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
		in.enqueue(in.New(work.Recv, b.buf, Match{From: in.from, Tag: b.tag, Ignore: b.ignore}, in.member, b.id))
	}
}

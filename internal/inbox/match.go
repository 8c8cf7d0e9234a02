package inbox

import (
	"math"

	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/work"
)

// matcher pairs messages with receives: each with the oldest of the other kind that fits.
// Most often that is the oldest of all, which is tried first. Only when it is not are the
// rest indexed, once each, so that finding an exact tag takes the same time however many wait.
type matcher struct {
	receives queue.List[Receive]
	waiting  queue.List[Message]
	posts    uint64 // receives so far
	matches  uint64 // as far as Trim has seen
	arrivals uint64 // messages that have had a record

	kinds  uint8 // of the keys that byWant has had since it was empty
	byWant queue.Index[key, Receive]
	byTag  queue.Index[key, Message]
}

// Match says which messages a receive takes.
type Match struct {
	From        *work.Peer // nil: anyone's
	Tag, Ignore uint64
	// Alias, if set, is the name for From that the program has used.
	Alias *work.Peer
	// OnlyTagged is as in package work.
	OnlyTagged bool
}

func (w *Match) takes(from *work.Peer, tag uint64) bool {
	return (w.Tag^tag)&^w.Ignore == 0 && (w.From == nil || w.From == from) && (!w.OnlyTagged || tag != untagged(from))
}

// untagged returns the tag that stands for none. Messages on a Conn are from nobody.
func untagged(from *work.Peer) uint64 {
	if from == nil {
		return 0
	}
	return math.MaxUint64
}

type key struct {
	from   *work.Peer
	tag    uint64
	anyTag bool
}

// kind has a bit for each way in which a key can be exact or open.
func (k key) kind() uint8 {
	kind := uint8(1)
	if k.anyTag {
		kind = 4
	}
	if k.from == nil {
		kind *= 2
	}
	return kind
}

func (x *matcher) file(r *Receive) {
	k := r.want.key()
	if x.byWant.Len() == 0 {
		x.kinds = 0
	}
	x.kinds |= k.kind()
	x.byWant.Add(k, r, &r.filed)
}

// key is where the index has a receive, and the messages that it may take.
func (w *Match) key() key {
	if w.Ignore != 0 {
		return key{from: w.From, anyTag: true}
	}
	return key{from: w.From, tag: w.Tag}
}

func (x *matcher) number(r *Receive) {
	x.posts++
	r.seq = x.posts
}

// enqueue lets a receive wait, behind the others.
func (x *matcher) enqueue(r *Receive) {
	x.number(r)
	x.receives.Push(&r.node)
}

// requeue puts a receive back where it once waited. A peer can bring this about at will,
// so it leaves the index standing.
func (x *matcher) requeue(r *Receive) {
	var after *queue.Node[Receive]
	for o := x.receives.First(); o != nil && o.seq < r.seq; o = o.node.Next() {
		after = &o.node
	}
	x.receives.Insert(&r.node, after)
	if next := r.node.Next(); next == nil || next.filed == nil {
		return
	}
	later := x.byWant.Find(r.want.key(), func(o *Receive) bool { return o.seq > r.seq })
	if x.file(r); later != nil {
		x.byWant.MoveBefore(r.filed, later.filed)
	}
}

// unlist takes a receive out of whichever list it is in.
func (x *matcher) unlist(r *Receive) {
	if r.node.Remove(); r.filed != nil {
		x.byWant.Remove(&r.filed)
	}
}

// receiveFor returns the receive that a message would match, or nil.
func (x *matcher) receiveFor(from *work.Peer, tag uint64) *Receive {
	if r := x.receives.First(); r == nil || r.want.takes(from, tag) {
		return r
	}
	return x.searchReceives(from, tag)
}

func (x *matcher) searchReceives(from *work.Peer, tag uint64) (best *Receive) {
	for r := range x.receives.Unfiled(func(r *Receive) bool { return r.filed != nil }) {
		x.file(r)
	}
	for _, k := range [...]key{{from: from, tag: tag}, {tag: tag}, {from: from, anyTag: true}, {anyTag: true}} {
		if x.kinds&k.kind() == 0 {
			continue
		}
		r := x.byWant.Find(k, func(r *Receive) bool { return r.want.takes(from, tag) })
		if r != nil && (best == nil || r.seq < best.seq) {
			best = r
		}
	}
	return best
}

// messageFor returns the message that a receive would match, or nil.
func (x *matcher) messageFor(w *Match) *Message {
	if x.waiting.Empty() {
		return nil
	}
	return x.searchMessages(w)
}

func (x *matcher) searchMessages(w *Match) *Message {
	fits := func(m *Message) bool { return w.takes(m.from.peer, m.Tag) && !m.from.passedOver(w) }
	if m := x.waiting.First(); fits(m) || w.Ignore != 0 && w.From == nil {
		for m != nil && !fits(m) {
			m = m.node.Next()
			x.byTag.Steps++
		}
		return m
	}
	for m := range x.waiting.Unfiled(func(m *Message) bool { return m.filed != nil }) {
		for _, k := range [...]key{{tag: m.Tag}, {from: m.from.peer, tag: m.Tag}, {from: m.from.peer, anyTag: true}} {
			x.byTag.Add(k, m, &m.filed)
		}
	}
	return x.byTag.Find(w.key(), fits)
}

func (x *matcher) unwait(m *Message) {
	if m.node.Remove(); m.filed != nil {
		x.byTag.Remove(&m.filed)
	}
}

// unfile empties the index of messages.
func (x *matcher) unfile() {
	for w := x.waiting.First(); w != nil && w.filed != nil; w = w.node.Next() {
		x.byTag.Remove(&w.filed)
	}
}

// rewait puts a message back in its place among those that wait.
func (x *matcher) rewait(m *Message) {
	if last := x.waiting.Last(); last == nil || last.arrival < m.arrival {
		x.waiting.Push(&m.node)
		return
	}
	var after *queue.Node[Message]
	for w := x.waiting.First(); w != nil && w.arrival < m.arrival; w = w.node.Next() {
		after = &w.node
	}
	x.unfile()
	x.waiting.Insert(&m.node, after)
}

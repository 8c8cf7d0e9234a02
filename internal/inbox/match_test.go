package inbox

import (
	"cmp"
	"flag"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/weft/weft/internal/work"
)

// seedRapid makes property tests repeat themselves, unless -rapid.seed is given.
func seedRapid(t *testing.T) {
	if f := flag.Lookup("rapid.seed"); f.Value.String() == "0" {
		if err := f.Value.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
}

// senders returns a matcher, and the senders of n peers.
func senders(n int) (*matcher, []*Sender) {
	all := make([]*Sender, n)
	for i := range all {
		all[i] = &Sender{peer: new(work.Peer)}
	}
	return new(matcher), all
}

func receiveOf(want Match) *Receive {
	r := &Receive{want: want}
	r.node.Item = r
	return r
}

func messageOf(from *Sender, tag uint64) *Message {
	m := &Message{from: from}
	m.node.Item, m.Tag = m, tag
	return m
}

// The model keeps two slices, oldest first, and searches them from the front.
func TestMatcherAgreesWithAModel(t *testing.T) {
	seedRapid(t)
	rapid.Check(t, func(t *rapid.T) {
		x, from := senders(3)
		var receives, matched []*Receive
		var messages, claimed []*Message
		tags := rapid.SampledFrom([]uint64{0, 1, 2, 3, 1 << 63})
		masks := rapid.SampledFrom([]uint64{0, 0, 0, 0, 1, 2, 1<<64 - 1})
		sources := rapid.SampledFrom([]*work.Peer{nil, nil, from[0].peer, from[1].peer, from[2].peer})
		fits := func(o *Receive, m *Message) bool {
			return o.want.Tag|o.want.Ignore == m.Tag|o.want.Ignore && cmp.Or(o.want.From, m.from.peer) == m.from.peer
		}
		arrive := func(m *Message) (taken bool) {
			want := cut(&receives, slices.IndexFunc(receives, func(o *Receive) bool { return fits(o, m) }))
			if got := x.receiveFor(m.from.peer, m.Tag); got != want {
				t.Fatalf("a message found receive %p, want %p", got, want)
			} else if got != nil {
				x.unlist(got)
				matched = append(matched, got)
			}
			return want != nil
		}
		post := func(o *Receive) (served bool) {
			want := cut(&messages, slices.IndexFunc(messages, func(m *Message) bool { return fits(o, m) }))
			if got := x.messageFor(&o.want); got != want {
				t.Fatalf("a receive found message %p, want %p", got, want)
			} else if got != nil {
				x.unwait(got)
				claimed = append(claimed, got)
			}
			return want != nil
		}
		for range 300 {
			pick := rapid.IntRange(0, 1000).Draw(t, "pick")
			switch step := rapid.IntRange(0, 11).Draw(t, "step"); {
			case step < 4:
				if m := messageOf(from[pick%3], tags.Draw(t, "tag")); !arrive(m) {
					x.waiting.Push(&m.node)
					messages = append(messages, m)
				}
			case step < 8:
				if o := receiveOf(Match{From: sources.Draw(t, "from"), Tag: tags.Draw(t, "tag"), Ignore: masks.Draw(t, "mask")}); !post(o) {
					x.enqueue(o)
					receives = append(receives, o)
				}
			case step == 8 && len(receives) > 0:
				x.unlist(cut(&receives, pick%len(receives)))
			case step == 9 && len(messages) > 0:
				x.unwait(cut(&messages, pick%len(messages)))
			case step == 10 && len(matched) > 0:
				if o := cut(&matched, pick%len(matched)); !post(o) {
					x.requeue(o)
					receives = append(receives, o)
					slices.SortFunc(receives, func(a, b *Receive) int { return cmp.Compare(a.seq, b.seq) })
				}
			case step == 11 && len(claimed) > 0:
				if m := cut(&claimed, pick%len(claimed)); !arrive(m) {
					x.rewait(m)
					messages = slices.Insert(messages, 0, m)
				}
			}
		}
		for _, o := range receives {
			x.unlist(o)
		}
		for _, m := range messages {
			x.unwait(m)
		}
		if !x.receives.Empty() || !x.waiting.Empty() || x.byWant.Len()+x.byTag.Len() > 0 {
			t.Fatal("an emptied matcher still holds something")
		}
	})
}

// cut removes and returns item i, or nil if i is negative.
func cut[T any](items *[]*T, i int) *T {
	if i < 0 {
		return nil
	}
	item := (*items)[i]
	*items = slices.Delete(*items, i, i+1)
	return item
}

// Each search is for the newest, which is the worst case for a list.
func TestExactTagsCostTheSameHoweverManyWait(t *testing.T) {
	sizes := []int{100, 100_000}
	if testing.Short() {
		sizes[1] = 10_000
	}
	for _, n := range sizes {
		for _, named := range []bool{false, true} {
			x, from := senders(7)
			ops, messages := make([]*Receive, n), make([]*Message, n)
			for i := range n {
				l := from[i%len(from)]
				ops[i], messages[i] = receiveOf(Match{Tag: uint64(i)}), messageOf(l, uint64(i))
				if named {
					ops[i].want.From = l.peer
				}
				x.enqueue(ops[i])
				x.waiting.Push(&messages[i].node)
			}
			for i := n - 1; i > 0; i-- {
				before := x.byWant.Steps + x.byTag.Steps
				o, m := x.receiveFor(messages[i].from.peer, uint64(i)), x.messageFor(&ops[i].want)
				if o != ops[i] || m != messages[i] {
					t.Fatalf("tag %d found another's", i)
				}
				x.unlist(o)
				x.unwait(m)
				limit := uint64(2)
				if i == n-1 {
					limit += 4 * uint64(n) // the first search files each receive once, and each message three times
				}
				if steps := x.byWant.Steps + x.byTag.Steps - before; steps == 0 || steps > limit {
					t.Fatalf("%d steps with %d of %d waiting, want 1 to %d", steps, i, n, limit)
				}
				if i == n/2 { // a sender that withdraws must not cost the others their index
					x.unlist(ops[0])
					x.requeue(ops[0])
				}
			}
		}
	}
}

package memory

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
)

func (t *spanTree) height() int {
	if t == nil {
		return 0
	}
	return 1 + max(t.left.height(), t.right.height())
}

func TestFindAgreesWithASearchOfAll(t *testing.T) {
	random, memory := rand.New(rand.NewPCG(1, 2)), make([]byte, 4096)
	slice := func(longest int) []byte { return memory[random.IntN(len(memory)-longest):][:1+random.IntN(longest)] }
	table, open := NewTable(), []*Region(nil)
	for range 5000 {
		if i := random.IntN(200); i < len(open) {
			table.Remove(open[i])
			open = slices.Delete(open, i, i+1)
		} else {
			open = append(open, &Region{Buf: slice(100)})
			table.Add(open[len(open)-1])
		}
		b := slice(50)
		holds := func(r *Region) bool { return SpanOf(r.Buf).Contains(SpanOf(b)) }
		if got := table.Find(b); got == nil && slices.ContainsFunc(open, holds) || got != nil && (!holds(got) || got.Closed()) {
			t.Fatalf("Find(%v) = %v", SpanOf(b), got)
		}
	}
}

func TestRegionsInOrderMakeAShallowTree(t *testing.T) {
	table, memory := NewTable(), make([]byte, 10_000)
	for i := range memory {
		table.Add(&Region{Buf: memory[i:][:1]})
	}
	if h := table.byStart.height(); h > 100 {
		t.Errorf("its height is %d", h)
	}
}

func TestOverlappingAgreesWithASearchOfAll(t *testing.T) {
	random, memory := rand.New(rand.NewPCG(1, 2)), make([]byte, 4096)
	slice := func() []byte { return memory[random.IntN(len(memory)-100):][:1+random.IntN(100)] }
	table, known := NewTable(), []*Region(nil)
	for range 5000 {
		if i := random.IntN(200); i >= len(known) {
			known = append(known, &Region{Buf: slice()})
			table.Add(known[len(known)-1])
		} else if i%4 == 0 {
			table.Retire(known[i]) // one that is closing still counts
		} else {
			table.Remove(known[i])
			known = slices.Delete(known, i, i+1)
		}
		b := slice()
		got, s := table.Overlapping(b), SpanOf(b)
		slices.SortFunc(got, func(a, b *Region) int { return cmp.Compare(a.ID, b.ID) })
		want := slices.DeleteFunc(slices.Clone(known), func(r *Region) bool { return SpanOf(r.Buf).End <= s.Start || SpanOf(r.Buf).Start >= s.End })
		if !slices.Equal(got, want) {
			t.Fatalf("Overlapping(%v) has %d regions, want %d", s, len(got), len(want))
		}
	}
}

// Every leaf is made to claim an overlap, so a visit to one shows.
func TestOverlappingLeavesTheOtherRegionsAlone(t *testing.T) {
	table, memory := NewTable(), make([]byte, 40_000)
	for i := range memory {
		table.Add(&Region{Buf: memory[i:][:1]})
	}
	b := memory[len(memory)/2:][:1]
	s, baited := SpanOf(b), 0
	var bait func(n *spanTree)
	bait = func(n *spanTree) {
		if n == nil {
			return
		}
		bait(n.left)
		bait(n.right)
		if n.left == nil && n.right == nil && n.span != s {
			n.span, n.reach = s, s.End
			baited++
		}
	}
	bait(table.byStart)
	if n, most := len(table.Overlapping(b)), 2*table.byStart.height(); n == 0 || n > most || baited < len(memory)/4 {
		t.Errorf("it came to %d of %d leaves, want 1 to %d", n, baited, most)
	}
}

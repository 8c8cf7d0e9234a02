package memory

import (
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

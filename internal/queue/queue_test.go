package queue

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestRingAgreesWithASlice(t *testing.T) {
	var r Ring[int]
	var model []int
	rng := rand.New(rand.NewPCG(1, 2))
	for i := 1; i < 5000; i++ {
		switch step := rng.IntN(40); {
		case step < 28:
			p := r.Push()
			if *p != 0 {
				t.Fatalf("a new item holds %d", *p)
			}
			*p, model = i, append(model, i)
		case step < 38 && len(model) > 0:
			if got := r.Pop(); got != model[0] {
				t.Fatalf("popped %d, want %d", got, model[0])
			}
			model = model[1:]
		case step == 38:
			out := make([]int, rng.IntN(50))
			n := r.Drain(out)
			if !slices.Equal(out[:n], model[:min(len(out), len(model))]) {
				t.Fatalf("drained %v of %v", out[:n], model)
			}
			model = model[n:]
		default:
			r.Trim()
		}
		if n := len(model); r.Len() != n || n > 0 && r.Items()[i%n] != model[i%n] {
			t.Fatalf("it has %d items, which are not %v", r.Len(), model)
		}
	}
}

type item struct {
	node  Node[item]
	filed *Entry[int, item]
	key   int
}

func newItem(key int) *item {
	it := &item{key: key}
	it.node.Item = it
	return it
}

func TestListAgreesWithASlice(t *testing.T) {
	var l List[item]
	var model []*item
	rng := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		it, at := newItem(0), rng.IntN(len(model)+1)
		switch step := rng.IntN(4); {
		case step < 2 && at < len(model):
			it = model[at]
			it.node.Remove()
			it.node.Remove()
			model = slices.Delete(model, at, at+1)
		case step == 2:
			l.Push(&it.node)
			model = append(model, it)
		case step == 3:
			var after *Node[item]
			if at > 0 {
				after = &model[at-1].node
			}
			l.Insert(&it.node, after)
			model = slices.Insert(model, at, it)
		}
		if !slices.Equal(slices.Collect(l.All()), model) || l.Empty() != (len(model) == 0) || it.node.In(&l) != slices.Contains(model, it) {
			t.Fatalf("the list differs from its model of %d items", len(model))
		}
	}
	for it := range l.All() {
		it.node.Remove()
	}
	if len(model) == 0 || l.First() != nil {
		t.Errorf("removing each of %d items in a walk did not empty the list", len(model))
	}
}

func TestIndexFindsTheOldestUnderEachKey(t *testing.T) {
	const everyone = -1
	var l List[item]
	var x Index[int, item]
	var model []*item
	rng := rand.New(rand.NewPCG(1, 2))
	remove := func(it *item) {
		it.node.Remove()
		x.Remove(&it.filed)
	}
	for range 3000 {
		key := rng.IntN(5) - 1
		if at := rng.IntN(30); at < len(model) {
			remove(model[at])
			model = slices.Delete(model, at, at+1)
		} else if key != everyone {
			model = append(model, newItem(key))
			l.Push(&model[len(model)-1].node)
			continue
		}
		for it := range l.Unfiled(func(it *item) bool { return it.filed != nil }) {
			x.Add(it.key, it, &it.filed)
			x.Add(everyone, it, &it.filed)
		}
		var got []*item
		x.Find(key, func(it *item) bool { got = append(got, it); return false })
		want := slices.DeleteFunc(slices.Clone(model), func(it *item) bool { return key != everyone && it.key != key })
		if first := x.Find(key, func(*item) bool { return true }); !slices.Equal(got, want) || len(want) > 0 && first != want[0] {
			t.Fatalf("key %d has %v, want %v", key, got, want)
		}
	}
	for _, it := range model {
		remove(it)
	}
	if x.Len() != 0 {
		t.Errorf("an emptied index has %d keys", x.Len())
	}
}

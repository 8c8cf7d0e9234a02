package progress

import (
	"math/rand/v2"
	"slices"
	"testing"
)

type thing struct {
	Seat
	id int
}

func visit(h *HotSet[thing]) (ids []int) {
	for t := h.Turn(); t.Next(); {
		ids = append(ids, t.Item.id)
	}
	return ids
}

func TestHotSetAgreesWithAModel(t *testing.T) {
	const size = 4
	var h HotSet[thing]
	h.Init(size, 1)
	rng, things, model := rand.New(rand.NewPCG(1, 2)), make([]thing, 7), []int(nil)
	for range 2000 {
		id := rng.IntN(len(things))
		x, i := &things[id], slices.Index(model, id)
		if x.id = id; x.Hot() != (i >= 0) {
			t.Fatalf("%d is hot: %t, in %v", id, x.Hot(), model)
		} else if i >= 0 {
			h.Remove(&x.Seat)
			h.Remove(&x.Seat)
			model = slices.Delete(model, i, i+1)
		} else if added := h.Add(x, &x.Seat); added != (len(model) < size) {
			t.Fatalf("added to %v: %t", model, added)
		} else if added {
			model = append(model, id)
		}
		got, only := visit(&h), h.Only()
		slices.Sort(got)
		slices.Sort(model)
		if !slices.Equal(got, model) || h.Len() != len(model) || h.Full() != (len(model) == size) ||
			(only != nil) != (len(model) == 1) || only != nil && only.id != model[0] {
			t.Fatalf("it has %v (%d, only %v), want %v", got, h.Len(), only, model)
		}
	}
}

func TestEachThingIsFirstInTurn(t *testing.T) {
	var h HotSet[thing]
	h.Init(8, 1)
	things, first := []thing{{id: 0}, {id: 1}, {id: 2}}, map[int]bool{}
	for i := range things {
		h.Add(&things[i], &things[i].Seat)
	}
	for range things {
		first[visit(&h)[0]] = true
	}
	if len(first) != len(things) {
		t.Errorf("only %v were first", first)
	}
}

func TestStaleCountsEmptyPollsInARow(t *testing.T) {
	var h HotSet[thing]
	var s Seat
	h.Init(1, 2)
	for i, c := range []struct{ moved, stale bool }{{}, {}, {moved: true}, {}, {}, {stale: true}, {stale: true}, {moved: true}, {}} {
		if got := h.Stale(&s, c.moved); got != c.stale {
			t.Errorf("after poll %d it is stale: %t", i, got)
		}
	}
}

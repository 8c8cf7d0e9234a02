package work

import (
	"context"
	"errors"
	"testing"

	"github.com/weft/weft/internal/progress"
)

// idle is an operation that can always be withdrawn.
type idle struct {
	Holder // for the calls that are not made of such a one
	ticket Ticket
	engine *progress.Engine
}

func (o *idle) Abandon(cause error) bool {
	o.ticket.Complete(o.engine, &Completion{Err: cause})
	return false
}

func TestCancellingByIDTakesConstantTime(t *testing.T) {
	const outstanding, rounds = 2000, 20_000
	var e progress.Engine
	var members Members
	e.Init(1, 0)
	members.Init(&e, func() {})
	cq := NewCQ(0)
	post := func(id uint64) {
		for range 2 {
			o := &idle{engine: &e}
			o.ticket.Init(o)
			o.ticket.Issue(Recv, nil, members.Of(cq), id)
		}
	}
	for id := range uint64(outstanding) {
		post(id)
	}
	out := make([]Completion, 3)
	for id := range uint64(rounds) {
		cq.Cancel(id)
		if n := cq.Poll(out); n != 2 || out[0].ID != id || out[1].ID != id || !errors.Is(out[0].Err, context.Canceled) {
			t.Fatalf("ID %d cancels %v", id, out[:n])
		}
		post(id + outstanding)
	}
	if x := &members.Of(cq).byID; x.Steps < rounds || x.Steps > 20*rounds || x.Len() > outstanding {
		t.Errorf("%d searches took %d steps, and left %d entries", rounds, x.Steps, x.Len())
	}
}

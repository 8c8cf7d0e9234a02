//go:build linux

package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weft/weft"
)

// An activity is one goroutine's part in a session. It accounts for every
// operation that it posts.
type activity struct {
	*session
	cq     *weft.CQ
	lastID uint64
	steps  atomic.Uint64
}

// do runs ops and returns their completions in the same order. It may cancel the
// last, and leaves that one's completion out if it was withdrawn.
func (a *activity) do(ops ...weft.Op) (done []weft.Completion, err error) {
	if a.stale() {
		return nil, context.Cause(a.link)
	}
	cancel := a.Cancels && oneIn(4)
	delay := time.Duration(size(1000)) * time.Microsecond
	if len(ops) == 1 && oneIn(2) {
		ctx := a.ctx
		if cancel {
			var stop func()
			ctx, stop = context.WithTimeout(ctx, delay)
			defer stop()
		}
		done = []weft.Completion{a.path.call(ctx, ops[0])}
	} else if done, err = a.post(ops, cancel, delay); err != nil {
		return nil, err
	}
	switch last, op := &done[len(done)-1], ops[len(ops)-1]; {
	case !cancel || !cancelled(last.Err):
	case !strings.Contains(last.Err.Error(), "unknown") || op.Kind == weft.OpRead:
		done = done[:len(done)-1]
		totals.Withdrawn.Add(1)
	case op.Kind == weft.OpWrite: // what is left of the first try must not land on later writes
		*last = a.path.call(a.ctx, op)
	default: // the model cannot tell what has happened
		a.path.Abort()
	}
	for i, c := range done {
		if c.Err != nil {
			return nil, c.Err
		}
		if buf := ops[i].Buf; c.Kind != ops[i].Kind || c.Kind != weft.OpRecv && buf != nil && c.N != len(buf) {
			fail("%v: %v of %d bytes completed as %v of %d", a, ops[i].Kind, len(buf), c.Kind, c.N)
		}
		totals.Operations.Add(1)
		a.steps.Add(1)
	}
	return done, nil
}

// insist repeats op until it is not withdrawn.
func (a *activity) insist(op weft.Op) (weft.Completion, error) {
	for {
		done, err := a.do(op)
		if err != nil {
			return weft.Completion{}, err
		}
		if len(done) == 1 {
			return done[0], nil
		}
	}
}

func cancelled(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

func (a *activity) post(ops []weft.Op, cancel bool, delay time.Duration) ([]weft.Completion, error) {
	first := a.lastID + 1
	for i := range ops {
		a.lastID++
		ops[i].ID = a.lastID
		if k := ops[i].Kind; k == weft.OpSend || k == weft.OpWrite || k == weft.OpWriteNotify {
			ops[i].Level = max(ops[i].Level, weft.Level(rand.N(2)))
		}
	}
	accepted, refusal := a.path.Post(a.cq, ops...)
	if cancel {
		time.Sleep(delay)
		a.cq.Cancel(a.lastID)
	}
	done := make([]weft.Completion, accepted)
	ctx := a.ctx
	for left := accepted; left > 0; {
		var out [8]weft.Completion
		n, err := a.cq.Wait(ctx, out[:])
		if err != nil {
			if ctx.Err() == nil {
				fail("%v: %v", a, err)
			}
			ctx = context.Background()
			for _, op := range ops {
				a.cq.Cancel(op.ID)
			}
		}
		got := out[:n]
		switch {
		case planted("lose"):
			got = nil
		case planted("double"):
			got = slices.Concat(got, got)
		}
		for _, c := range got {
			i := c.ID - first
			if i >= uint64(accepted) || done[i].ID != 0 {
				fail("%v: doubled completion: %+v is not outstanding", a, c)
			}
			done[i] = c
			left--
		}
	}
	return done, refusal
}

// close checks that no completion is left over.
func (a *activity) close() {
	must(a.cq.Close())
	var out [1]weft.Completion
	if a.cq.Poll(out[:]) != 0 {
		fail("%v: doubled completion: %+v is not outstanding", a, out[0])
	}
}

package work

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/progress"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wait"
)

const (
	// maxCompletions is the number of unpolled completions at which a queue refuses more
	// operations. Those already accepted always find room.
	maxCompletions = 1 << 16

	maxHot = 16
	// patience is the number of empty polls after which an engine stops being polled for
	// a queue that has others to poll, or nothing outstanding on it.
	patience = 1024
)

// What a queue refuses an operation with.
var (
	ErrCQClosed = errs.New(net.ErrClosed, "", "the CQ is closed")
	ErrCQFull   = &errs.OpError{Op: "post", Err: errs.New(errs.ErrFull, "poll it, then post again",
		"queue full: the CQ holds %d completions", maxCompletions)}
)

// CQ is a completion queue for operations under any number of engines. Its callers poll
// the few that were lately busy, and progress goroutines look after the rest. Its
// exported methods take the locks that they need.
type CQ struct {
	parked atomic.Int32
	ready  atomic.Int32 // shared.Len(), for reading without mu
	closed atomic.Int32
	hot    progress.HotSet[Member]
	wake   chan struct{}
	ended  chan struct{}

	spinning atomic.Bool // guards spinner
	spinner  progress.Spinner

	mu      sync.Mutex // taken after an engine's
	shared  queue.Ring[Completion]
	taken   uint64 // from shared
	members map[*Member]struct{}
}

// NewCQ returns a queue that spins for at most the given time.
func NewCQ(spin time.Duration) *CQ {
	cq := new(CQ)
	cq.Init(spin)
	return cq
}

// Init is NewCQ in place.
func (cq *CQ) Init(spin time.Duration) {
	cq.spinner, cq.members = progress.NewSpinner(spin), map[*Member]struct{}{}
	cq.wake, cq.ended = make(chan struct{}, 1), make(chan struct{})
	cq.hot.Init(maxHot, patience)
}

// Poll moves the completions that are ready into out, and returns how many.
func (cq *CQ) Poll(out []Completion) int {
	n, _ := cq.poll(out, true)
	return n
}

// Step is Poll that also reports whether a connection has got on. If it may linger, it does where it has one engine.
func (cq *CQ) Step(out []Completion, linger bool) (n int, moved bool) {
	m := cq.hot.Only()
	if !linger || m == nil || cq.ready.Load() != 0 {
		return cq.poll(out, true)
	}
	m.of.engine.Lock()
	moved = m.local.Len() == 0 && (m.poll(true) || m.of.engine.Linger())
	n = m.local.Drain(out)
	m.of.engine.Leave(nil)
	return n, moved
}

// poll visits each hot engine. A lone one is not polled if there is something to return.
func (cq *CQ) poll(out []Completion, first bool) (n int, moved bool) {
	for t := cq.hot.Turn(); t.Next(); {
		m := t.Item
		m.of.engine.Lock()
		if m.local.Len() == 0 && (cq.ready.Load() == 0 || cq.hot.Len() > 1) {
			moved = m.poll(first) || moved
		}
		n += m.local.Drain(out[n:])
		if m.of.engine.Leave(nil); n == len(out) {
			return n, moved
		}
	}
	if cq.ready.Load() > 0 {
		n += cq.takeShared(out[n:])
	}
	return n, moved
}

func (cq *CQ) takeShared(out []Completion) int {
	cq.mu.Lock()
	n := cq.shared.Drain(out)
	cq.taken += uint64(n)
	left := cq.shared.Len()
	cq.ready.Store(int32(left))
	cq.mu.Unlock()
	if left > 0 && cq.parked.Load() > 0 {
		wait.Signal(cq.wake)
	}
	return n
}

// Wait is Poll that waits for at least one completion; out must have room for one.
func (cq *CQ) Wait(ctx context.Context, out []Completion) (int, error) {
	for {
		n, _ := cq.poll(out, true)
		if n == 0 {
			n = cq.spin(ctx, out)
		}
		if n > 0 {
			return n, nil
		}
		if err := cq.Park(ctx); err != nil {
			if n := cq.Poll(out); n > 0 {
				return n, nil
			}
			return 0, err
		}
	}
}

func (cq *CQ) spin(ctx context.Context, out []Completion) (n int) {
	if cq.hot.Len() == 0 || !cq.spinning.CompareAndSwap(false, true) {
		return 0
	}
	defer cq.spinning.Store(false)
	cq.spinner.Run(ctx, nil, func() progress.Step {
		var moved bool
		if n, moved = cq.poll(out, false); n > 0 {
			return progress.Done
		} else if moved {
			return progress.Moved
		}
		return progress.Idle
	})
	return n
}

// Rouse ends a Park, or else the next.
func (cq *CQ) Rouse() { wait.Signal(cq.wake) }

// Park hands the hot engines to their goroutines, and sleeps until there may be a completion.
func (cq *CQ) Park(ctx context.Context) error {
	cq.parked.Add(1)
	defer cq.parked.Add(-1)
	for t := cq.hot.Turn(); t.Next(); {
		m, e := t.Item, t.Item.of.engine
		e.Lock()
		m.watch()
		e.Rest(nil)
		m.spill()
		e.Unlock()
	}
	if cq.ready.Load() > 0 {
		return nil
	}
	select {
	case <-cq.wake:
		return nil
	case <-cq.ended:
		return ErrCQClosed
	case <-ctx.Done():
		return errs.Context(ctx)
	}
}

func (cq *CQ) snapshot() []*Member {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	return slices.Collect(maps.Keys(cq.members))
}

// Cancel cancels the operations that were posted with an id.
func (cq *CQ) Cancel(id uint64) {
	for _, m := range cq.snapshot() {
		m.cancel(context.Canceled, &id)
	}
}

// Close cancels all that is outstanding and waits for it to complete. It may be called once.
func (cq *CQ) Close() {
	cq.mu.Lock()
	cq.closed.Store(1)
	cq.mu.Unlock()
	members := cq.snapshot()
	for _, m := range members {
		m.cancel(errs.New(context.Canceled, "", "cancelled: %w", ErrCQClosed), nil)
	}
	for _, m := range members {
		m.of.engine.Until(func() bool {
			m.of.drop(cq)
			return !m.busy()
		})
	}
	close(cq.ended)
}

package weft

import (
	"context"
	"sync"
	"unsafe"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/work"
)

// CQ collects the completions of operations posted on any number of connections.
// It cannot overrun, and operations make progress whether it is polled or not.
type CQ struct {
	queue   work.CQ // first, so that a pointer to one is a pointer to the other
	d       *Domain
	closing sync.Once
}

// NewCQ returns an empty completion queue.
func (d *Domain) NewCQ() *CQ {
	cq := &CQ{d: d}
	cq.queue.Init(d.host.Spin)
	if d.enter("") != nil {
		_ = cq.Close() // never fails
		return cq
	}
	defer d.busy.Done()
	d.adopt(cq)
	return cq
}

// inPlace lets the engine fill the caller's completions. A test holds the two types alike.
func inPlace(out []Completion) []work.Completion {
	return unsafe.Slice((*work.Completion)(unsafe.Pointer(unsafe.SliceData(out))), len(out))
}

// Poll moves the completions that are ready into out, and returns how many. It
// does not wait.
func (cq *CQ) Poll(out []Completion) int { return cq.queue.Poll(inPlace(out)) }

// Wait is Poll that waits for at least one completion. When ctx ends, only the
// wait is cancelled, not the operations.
func (cq *CQ) Wait(ctx context.Context, out []Completion) (int, error) {
	if len(out) == 0 {
		return 0, &errs.OpError{Op: "wait", Err: errs.New(ErrRange, "pass a slice with a length", "there is no room for a completion")}
	}
	n, err := cq.queue.Wait(ctx, inPlace(out))
	if err != nil {
		return 0, &errs.OpError{Op: "wait", Err: err}
	}
	return n, nil
}

// Cancel cancels every outstanding operation that has this ID, as ending a
// blocking call's context does. Each still completes: with context.Canceled, or
// with its result if it was just finishing. See Conn for what may still happen.
func (cq *CQ) Cancel(id uint64) { cq.queue.Cancel(id) }

// Close cancels the outstanding operations and waits for them. Their completions
// can still be taken; after those, Wait returns net.ErrClosed.
func (cq *CQ) Close() error {
	cq.closing.Do(func() {
		cq.queue.Close()
		cq.d.disown(cq)
	})
	return nil
}

func (cq *CQ) inner() *work.CQ { return (*work.CQ)(unsafe.Pointer(cq)) }

//go:build amd64 || arm64

package netdirect

import (
	"errors"
	"sync/atomic"

	"github.com/weft/weft/internal/provider/adapter"
	"github.com/weft/weft/internal/provider/netdirect/nd"
	"github.com/weft/weft/internal/wait"
)

// completions is an adapter.CQ.
type completions struct {
	dev     *device
	cq      *nd.CompletionQueue
	wake    chan struct{}
	wanted  atomic.Bool // the owner is parked; a Notify cannot be taken back cheaply
	notify  *watch
	failure atomic.Pointer[error]
	results [adapter.PollBatch]nd.Result
}

func (d *device) NewCQ(entries int, wake chan struct{}) (adapter.CQ, error) {
	cq, s := d.nd.CreateCompletionQueue(d.file, entries)
	if s != nd.Success {
		return nil, d.failure(s, "make a completion queue on")
	}
	c := &completions{dev: d, cq: cq, wake: wake}
	c.notify = d.owner.port.newWatch(&cq.Async, c.notified)
	return c, nil
}

func (c *completions) Poll(into []adapter.Completion) (int, error) {
	results := c.cq.Results(c.results[:len(into)])
	for i := range results {
		r := &results[i]
		into[i] = adapter.Completion{ID: uint64(r.RequestContext), Queue: uint32(r.QueueContext), Len: int(r.Bytes), Flushed: r.Status == nd.Canceled}
		if r.Status != nd.Success {
			into[i].Err = c.dev.resultError(r)
		}
	}
	if err := c.failure.Load(); err != nil && len(results) == 0 {
		return 0, *err
	}
	return len(results), nil
}

func (c *completions) Arm() error {
	c.wanted.Store(true)
	if c.failure.Load() == nil && c.notify.claim() {
		c.notify.began(c.cq.Notify(c.notify.begin()))
	}
	return nil
}

func (c *completions) Disarm() { c.wanted.Store(false) }

func (c *completions) notified(s nd.Status) {
	if s != nd.Success {
		c.failure.Store(new(c.dev.lost(s)))
	}
	if s != nd.Success || c.wanted.Load() {
		wait.Signal(c.wake)
	}
}

// Resize is not tried: a driver need not have it, and a longer queue for later peers does as well.
func (*completions) Resize(int) error { return errors.ErrUnsupported }

func (c *completions) Close() {
	c.notify.stop()
	c.cq.Release()
}

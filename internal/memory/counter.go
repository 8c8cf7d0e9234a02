package memory

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/errs"
)

// Counter counts the writes that have landed in a region. It is safe for concurrent use.
type Counter struct {
	n       atomic.Uint64
	last    atomic.Pointer[Driver] // where the latest came from, and so where to look for the next
	waiters atomic.Int32

	mu      sync.Mutex
	changed sync.Cond
	closed  bool
}

// Driver is a connection that one who waits on a counter can poll.
type Driver interface {
	// AwaitCount polls for a while, and then calls Park.
	AwaitCount(ctx context.Context, c *Counter, n uint64) error
}

// NewCounter returns a counter to put in a region.
func NewCounter() *Counter {
	c := new(Counter)
	c.changed.L = &c.mu
	return c
}

// Load returns the count.
func (c *Counter) Load() uint64 { return c.n.Load() }

// Add counts a write, and reports whether that may have woken somebody.
func (c *Counter) Add(from *Driver) (woke bool) {
	if c.last.Load() != from {
		c.last.Store(from)
	}
	c.n.Add(1)
	if woke = c.waiters.Load() > 0; woke {
		c.broadcast()
	}
	return woke
}

func (c *Counter) broadcast() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changed.Broadcast()
}

// Close ends the waits that cannot succeed any more.
func (c *Counter) Close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.last.Store(nil)
	c.changed.Broadcast()
}

// Wait waits until the count is at least n.
func (c *Counter) Wait(ctx context.Context, n uint64) error {
	if c.n.Load() >= n {
		return nil
	}
	if d := c.last.Load(); d != nil {
		return (*d).AwaitCount(ctx, c, n)
	}
	return c.Park(ctx, n)
}

// Park is Wait that polls nothing.
func (c *Counter) Park(ctx context.Context, n uint64) error {
	c.waiters.Add(1)
	defer c.waiters.Add(-1)
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, c.broadcast)()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.n.Load() < n {
		if c.closed {
			return errs.New(net.ErrClosed, "", "the region was closed after %d writes", c.n.Load())
		} else if ctx.Err() != nil {
			return errs.Context(ctx)
		}
		c.changed.Wait()
	}
	return nil
}

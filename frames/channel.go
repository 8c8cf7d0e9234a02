package frames

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/weft/weft"
)

// outboxSize is more than an honest peer can leave unread: two messages a slot.
const outboxSize = 4 * maxSlots

// A channel carries messages on one connection. One goroutine reads it.
type channel struct {
	conn *weft.Conn
	in   [maxMessage]byte
	rest []byte // of in, behind the last message's words

	// ctx ends when this side gives the connection up.
	ctx  context.Context
	fail context.CancelCauseFunc

	mu     sync.Mutex
	cq     *weft.CQ
	out    [outboxSize][messageSize]byte
	unused []uint64 // indexes into out
	queued []weft.Op
	done   [outboxSize]weft.Completion
}

func newChannel(ctx context.Context, d *weft.Domain, conn *weft.Conn) *channel {
	c := &channel{conn: conn, cq: d.NewCQ(), unused: make([]uint64, outboxSize)}
	c.ctx, c.fail = context.WithCancelCause(ctx)
	for i := range c.unused {
		c.unused[i] = uint64(i)
	}
	return c
}

// read returns the next message. Those that arrived before a failure come first.
func (c *channel) read() (message, error) {
	n, err := c.conn.Recv(c.ctx, c.in[:])
	switch {
	case err == nil:
		c.rest = c.in[min(n, messageSize):n]
		return parseMessage(c.in[:n])
	case errors.Is(err, weft.ErrTruncated):
		err = broken("it sent a message of %d bytes", n)
	case c.ctx.Err() != nil:
		err = context.Cause(c.ctx)
	}
	return message{}, err
}

// tail returns that of the last message, until the next read.
func (c *channel) tail() ([]byte, error) { return parseTail(c.rest) }

// tell sends what is queued and then m, without waiting for the peer. If that fails, so will
// read. It may wait while a frame is copied, so a Sender does not call it under its lock.
func (c *channel) tell(m message, tail ...byte) {
	c.queue(m, tail...)
	c.flush()
}

// queue holds m back for the next flush. Each that shares one spares both sides a wake-up.
func (c *channel) queue(m message, tail ...byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.unused) == 0 {
		for _, done := range c.done[:c.cq.Poll(c.done[:])] {
			c.unused = append(c.unused, done.ID)
		}
	}
	if len(c.unused) == 0 {
		c.fail(broken("it has left %d messages unread", outboxSize))
		return
	}
	last := len(c.unused) - 1
	id := c.unused[last]
	c.unused, c.queued = c.unused[:last], append(c.queued, weft.Op{Kind: weft.OpSend, Buf: appendTail(m.put(&c.out[id]), tail), ID: id})
}

func (c *channel) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.queued) == 0 {
		return
	}
	if _, err := c.conn.Post(c.cq, c.queued...); err != nil {
		c.refused(err)
	}
	c.queued = c.queued[:0]
}

// refused follows a failed operation. If the connection has ended, read is left to
// find that out behind the peer's last messages.
func (c *channel) refused(err error) {
	if c.conn.Context().Err() == nil {
		c.fail(err)
	}
}

// close ends the connection. On return none of the peer's writes can land.
func (c *channel) close(gracefully bool) {
	if gracefully || errors.Is(context.Cause(c.conn.Context()), net.ErrClosed) { // as when its domain is closing it
		_ = c.conn.Close() // the protocol has its own acknowledgements
	}
	c.conn.Abort()
	c.fail(errClosed)
	_ = c.cq.Close() // nothing is outstanding
}

package stream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"time"

	"github.com/weft/weft"
)

// reader is the receiving half of a Conn.
//
// Messages are received into a buffer of its own, since they need not fit the caller's.
// A deadline ends only the wait, and the receive stays posted.
type reader struct {
	readGate gate
	reading  sync.Mutex // guards what follows

	readLimit int
	buf       []byte
	posted    bool   // buf is weft's
	rest      []byte // the unread part of buf, which follows the backlog
	end       error  // what follows that; io.EOF is a clean end
	done      [1]weft.Completion

	absorber
}

// Read reads what has arrived, or waits for something. After a timeout the
// connection is still usable and nothing is lost. The error is io.EOF once the peer
// has called Close or CloseWrite, and matches weft.ErrPeerLost if it left without.
func (c *Conn) Read(p []byte) (int, error) {
	c.lockReader()
	n, err := c.read(p)
	c.reads++
	c.reading.Unlock()
	c.watchLull()
	if err != nil && err != io.EOF { //nolint:errorlint // this very value
		err = c.opError("read", err)
	}
	return n, err
}

func (c *Conn) read(p []byte) (int, error) {
	for {
		ctx, err := c.readGate.enter()
		switch {
		case err != nil || len(p) == 0:
			return 0, err
		case c.backlog.size > 0:
			return c.backlog.read(p), nil
		case len(c.rest) > 0:
			n := copy(p, c.rest)
			c.rest = c.rest[n:]
			return n, nil
		case c.end != nil:
			return 0, c.end
		}
		c.receive(ctx)
	}
}

// receive waits for the next message, and sets c.rest or c.end. It may also return
// with neither, and does when ctx ends.
func (c *Conn) receive(ctx context.Context) {
	if !c.posted {
		if len(c.buf) < c.readLimit {
			c.buf = make([]byte, c.readLimit)
		}
		if _, c.end = c.conn.Post(c.cq, weft.Op{Kind: weft.OpRecv, Buf: c.buf, ID: receiveID}); c.end != nil {
			return
		}
		c.posted = true
	}
	if err := c.await(ctx); err != nil {
		if ctx.Err() == nil {
			c.end = err
		}
		return
	}
	done := &c.done[0]
	if done.ID != receiveID {
		return
	}
	c.posted = false
	switch {
	case done.Err == nil && done.N > 0:
		c.rest = c.buf[:done.N]
		c.readLimit = nextLimit(c.readLimit, done.N)
		c.unanswered.Store(true)
	case done.Err == nil:
		c.end = io.EOF
	case errors.Is(done.Err, weft.ErrTruncated):
		c.end = fmt.Errorf("%w: the peer sent %d bytes at once, and may send %d; check that it uses package stream", weft.ErrWire, done.N, c.readLimit)
		c.conn.Abort()
	default:
		c.end = done.Err
	}
}

// Before it spins, a Read yields its processor at most maxYields times, and no
// more once that has taken yieldTime.
const (
	maxYields = 4
	yieldTime = 100 * time.Microsecond
)

// await waits for a completion.
//
// A program that reads again without having written, as gRPC and net/http do, has
// most often just woken the goroutine that will write the answer. That goroutine is
// next in line for this very processor, and the peer will send nothing until it has
// run, so spinning now would hold up the very thing that it waits for.
func (c *Conn) await(ctx context.Context) error {
	if c.unanswered.Load() {
		if c.cq.Poll(c.done[:]) > 0 {
			return nil
		}
		start := time.Now()
		for range maxYields {
			if runtime.Gosched(); !c.unanswered.Load() || time.Since(start) > yieldTime {
				break
			}
		}
	}
	_, err := c.cq.Wait(ctx, c.done[:])
	return err
}

// dropUnread frees the buffers of a connection whose read gate is shut.
func (c *Conn) dropUnread() {
	c.lockReader()
	defer c.reading.Unlock()
	c.lull.Stop()
	c.buf, c.rest, c.backlog = nil, nil, backlog{}
}

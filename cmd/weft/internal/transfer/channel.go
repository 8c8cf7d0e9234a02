package transfer

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/weft/weft"
)

var errPeerLeft = errors.New("the peer left before the copy was complete")

// A refusal is the server's own account of why a copy cannot go on.
type refusal string

func (r refusal) Error() string { return string(r) }

// A channel carries records as messages. Any goroutine may send; one receives.
type channel struct {
	ctx      context.Context
	conn     *weft.Conn
	patience time.Duration // for each step; 0: as long as the peer lives
	buf      [maxRecord]byte
	unread   []byte // of buf

	mu     sync.Mutex
	queued []byte
	err    error // of a send; none follows one that failed
}

func (c *channel) step() (context.Context, context.CancelFunc) {
	if c.patience == 0 {
		return c.ctx, func() {}
	}
	return context.WithTimeout(c.ctx, c.patience)
}

// queue holds r for the next send, unless that would overfill the message. A failure shows in that send.
func (c *channel) queue(r record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.queued)+bareLen+len(r.name)+len(r.text) > maxRecord {
		c.flush()
	}
	c.queued = r.appendTo(c.queued)
}

func (c *channel) send(r record) error {
	c.queue(r)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flush()
	return c.err
}

func (c *channel) flush() {
	if len(c.queued) > 0 && c.err == nil {
		ctx, cancel := c.step()
		defer cancel()
		c.err = explainEOF(c.conn.Send(ctx, c.queued))
	}
	c.queued = c.queued[:0]
}

func (c *channel) receive() (r record, err error) {
	if len(c.unread) == 0 {
		ctx, cancel := c.step()
		defer cancel()
		n, err := c.conn.Recv(ctx, c.buf[:])
		if err != nil {
			return record{}, explainEOF(err)
		}
		c.unread = c.buf[:n]
	}
	switch r, c.unread, err = parseRecord(c.unread); {
	case err != nil:
		return record{}, err
	case r.kind == kindFailed:
		return record{}, refusal(r.text)
	}
	return r, nil
}

func (c *channel) expect(want kind) (record, error) {
	r, err := c.receive()
	if err == nil && r.kind != want {
		err = unexpected(r)
	}
	return r, err
}

func explainEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return errPeerLeft
	}
	return err
}

// A ring is one side's slots. Block i uses slot i % slots on both sides.
type ring []byte

func offset(block uint64) int64 { return int64(block%slots) * blockSize }

func (r ring) slot(block uint64) []byte { return r[offset(block):][:blockSize:blockSize] }

func checkBlockLen(n int64) error {
	if n <= 0 || n > blockSize {
		return protocolErrorf("a block of %d bytes", n)
	}
	return nil
}

// A blockWriter takes a packer's blocks to an unpacker.
type blockWriter interface {
	// next waits for a buffer of blockSize bytes.
	next() ([]byte, error)
	// send passes on the first n bytes of that buffer.
	send(n int) error
	// drain waits until the unpacker has worked through every block.
	drain() error
	// answered reports whether answer would return at once.
	answered() bool
	// answer waits for the unpacker's next.
	answer() (record, error)
}

// A blockReader brings an unpacker its blocks.
type blockReader interface {
	// next waits for a block, which is valid until release.
	next() ([]byte, error)
	release() error
	// queue has an answer go with the next release.
	queue(record)
	// busy tells the packer that this side lives.
	busy() error
}

// outbound is the blockWriter of either side.
type outbound struct {
	channel *channel
	ring    ring
	move    func(block uint64, n int) error // starts a block on its way
	moved   func(block uint64) error        // waits until its slot is this side's again; may be nil
	result  func(record) error              // takes an upload's results

	filled, freed uint64
	answers       []record
	err           error // the first
}

// hear takes one record from the unpacker.
func (o *outbound) hear() error {
	r, err := o.channel.receive()
	switch {
	case err != nil || r.kind == kindBusy:
		return err
	case r.kind == kindFreed && o.freed < o.filled:
		if o.freed++; o.moved != nil {
			return o.moved(o.freed - 1)
		}
		return nil
	case r.kind == kindAnswer && len(o.answers) < maxOffers && r.flags < answerLimit:
		o.answers = append(o.answers, r)
		return nil
	case r.kind == kindResult && o.result != nil:
		return o.result(r)
	}
	return unexpected(r)
}

func (o *outbound) until(enough func() bool) error {
	for o.err = cmp.Or(o.err, o.channel.ctx.Err()); o.err == nil && !enough(); {
		o.err = o.hear()
	}
	return o.err
}

func (o *outbound) next() ([]byte, error) {
	return o.ring.slot(o.filled), o.until(func() bool { return o.filled-o.freed < slots })
}

func (o *outbound) send(n int) error {
	o.filled++
	return o.move(o.filled-1, n)
}

func (o *outbound) drain() error   { return o.until(func() bool { return o.filled == o.freed }) }
func (o *outbound) answered() bool { return len(o.answers) > 0 }

func (o *outbound) answer() (r record, err error) {
	if err = o.until(o.answered); err == nil {
		r, o.answers = o.answers[0], o.answers[1:]
	}
	return r, err
}

func (c *channel) busy() error { return c.send(record{kind: kindBusy}) }

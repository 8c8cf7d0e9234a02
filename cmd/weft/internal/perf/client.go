package perf

import (
	"context"
	"fmt"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/clock"
)

// maxStamps bounds a latency round, to keep its time stamps in the cache.
const maxStamps = 1 << 14

// A client is one connection's part in a measurement.
type client struct {
	control
	spec     Spec
	src, dst *buffer // nil where the operation has none on this side
	remote   weft.RemoteRegion
	window   *window // nil for Latency

	// The current round.
	count      int
	seed       uint64
	start, end time.Duration
	stamps     []time.Duration
}

func (c *client) setup(ctx context.Context, d *weft.Domain) error {
	body, err := c.call(ctx, request{step: stepSetup, spec: c.spec})
	if err != nil {
		return err
	}
	if c.spec.Op != Send {
		if err := c.remote.UnmarshalBinary(body); err != nil {
			return fmt.Errorf("the peer's region: %w", err)
		}
	}
	if c.spec.Op != Read {
		if c.src, err = newBuffer(d, c.spec, weft.Local); err != nil {
			return err
		}
	}
	if c.spec.Op == Read || c.spec.echoes() {
		if c.dst, err = newBuffer(d, c.spec, weft.Local); err != nil {
			return err
		}
	}
	switch {
	case c.spec.Test == Latency:
		c.stamps = make([]time.Duration, maxStamps)
	case c.spec.Op == Send:
		c.window, err = newWindow(d, c.conn, c.src, weft.Op{Kind: weft.OpSend})
	case c.spec.Op == Write:
		c.window, err = newWindow(d, c.conn, c.src, weft.Op{Kind: weft.OpWrite, Remote: c.remote})
	default:
		c.window, err = newWindow(d, c.conn, c.dst, weft.Op{Kind: weft.OpRead, Remote: c.remote})
	}
	return err
}

func (c *client) close() {
	c.window.close()
	c.src.close()
	c.dst.close()
}

// begin readies both sides for a round.
func (c *client) begin(ctx context.Context) error {
	if c.src != nil {
		c.src.fill(c.count, c.seed)
	}
	if c.dst != nil {
		c.dst.spoil(c.count, c.seed)
	}
	_, err := c.call(ctx, request{step: stepBegin, count: c.count, seed: c.seed})
	return err
}

// run is the timed part of a round.
func (c *client) run(ctx context.Context) (err error) {
	c.start = clock.Now()
	switch {
	case c.spec.Test != Latency:
		err = c.window.run(ctx, c.count)
	case c.spec.Op == Send:
		err = c.pingPong(ctx)
	default:
		err = c.oneSided(ctx)
	}
	c.end = clock.Now()
	if err != nil {
		return err
	}
	_, err = c.call(ctx, request{step: stepEnd})
	// A posted send or write completes before it arrives, so its clock runs
	// until the peer's word. Everything else was its own proof of arrival.
	if c.spec.Test != Latency && c.spec.Op != Read {
		c.end = clock.Now()
	}
	return err
}

func (c *client) pingPong(ctx context.Context) error {
	conn, src, dst := c.conn, c.src.bytes, c.dst.bytes
	size, stride, stamps := c.spec.Size, c.spec.stride(), c.stamps[:c.count]
	for i := range stamps {
		if err := conn.Send(ctx, src[i*stride:][:size]); err != nil {
			return err
		}
		// Read while the message is in flight, the clock delays nothing.
		stamps[i] = clock.Now()
		n, err := conn.Recv(ctx, dst[i*stride:][:size])
		if err != nil {
			return err
		}
		if n != size {
			return wrongLength(n, size)
		}
	}
	return nil
}

func (c *client) oneSided(ctx context.Context) (err error) {
	conn, size, stride, stamps := c.conn, c.spec.Size, c.spec.stride(), c.stamps[:c.count]
	for i := range stamps {
		if off := i * stride; c.src != nil {
			err = conn.Write(ctx, c.src.bytes[off:][:size], c.remote, int64(off))
		} else {
			err = conn.Read(ctx, c.dst.bytes[off:][:size], c.remote, int64(off))
		}
		if err != nil {
			return err
		}
		stamps[i] = clock.Now()
	}
	return nil
}

// check has both sides look at what the round delivered.
func (c *client) check(ctx context.Context) error {
	if _, err := c.call(ctx, request{step: stepCheck}); err != nil || c.dst == nil {
		return err
	}
	return c.dst.check(c.count, c.seed)
}

// record adds the round's latencies to h.
func (c *client) record(h *histogram) {
	stamps := c.stamps[:c.count]
	// The pieces before the first stamp and after the last make one whole trip.
	h.add(stamps[0] - c.start + c.end - stamps[len(stamps)-1])
	for i := 1; i < len(stamps); i++ {
		h.add(stamps[i] - stamps[i-1])
	}
}

package main

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/weft/weft/bench/harness"
	"github.com/weft/weft/pmem"
)

// follower measures how long after its acknowledgement a follower has a record, on the loopback
// and with the server's answers held back, and how many bytes it is sent.
func (b *bench) follower(ctx context.Context) error {
	const delay = 4 * time.Millisecond
	s, err := b.start(ctx, "follower", order{Size: fileSize, Delay: delay})
	if err != nil {
		return err
	}
	defer s.stop()
	var sent atomic.Int64
	counted, err := listen(func(c net.Conn) { relay(c, counter{c, &sent}, s.Direct, 0) })
	if err != nil {
		return err
	}
	lag := func(addr string) measurement {
		return func() (float64, error) {
			lags, err := b.follow(ctx, s.Direct, addr, func() {})
			if err != nil {
				return 0, err
			}
			return harness.Median(lags), nil
		}
	}
	got, err := medians(ctx, exchanges(s.Echo), lag(s.Direct), lag(s.Delayed), func() (float64, error) {
		lags, err := b.follow(ctx, s.Direct, counted, func() { sent.Store(0) })
		return float64(sent.Load()) / float64(len(lags)*recordSize), err
	})
	if err != nil {
		return err
	}
	trip, near, far, bytes := got[0], got[1], got[2], got[3]
	b.figure("plain TCP round trip, µs", trip)
	b.figure("from an acknowledgement to a follower, µs", near)
	b.atMost("  in round trips", near/trip, 2)
	b.figure("to a follower 4 ms away, µs", far)
	b.atMost("  in round trips", far/(trip+float64(delay.Microseconds())), 2)
	b.atMost("bytes sent to a follower, against its records'", bytes, 2)
	return nil
}

type counter struct {
	io.Writer
	n *atomic.Int64
}

func (c counter) Write(p []byte) (int, error) {
	c.n.Add(int64(len(p)))
	return c.Writer.Write(p)
}

// follow appends records one at a time, and returns the microseconds from each acknowledgement until
// a follower at another address had the record. It calls begin once that follower is under way.
func (b *bench) follow(ctx context.Context, writeAt, readAt string, begin func()) (lags []float64, err error) {
	w, err := b.open(ctx, writeAt)
	if err != nil {
		return nil, err
	}
	defer w.vanish()
	r, err := pmem.Dial(ctx, b.domain, readAt, nil)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	end, err := w.Append(ctx)
	if err != nil {
		return nil, err
	}
	following, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	seen := make(chan time.Time, 1)
	go func(from int64) {
		for _, err := range r.Follow(following, from) {
			if err != nil {
				stop(err)
				return
			}
			seen <- time.Now()
		}
	}(end)
	var began time.Time
	for len(lags) == 0 || time.Since(began) < *length {
		if _, err = w.Append(ctx, record); errors.Is(err, pmem.ErrNoSpace) && len(lags) > 0 {
			break
		} else if err != nil {
			return nil, err
		}
		acknowledged := time.Now()
		select {
		case at := <-seen:
			if began.IsZero() {
				began = at
				begin()
			} else {
				lags = append(lags, at.Sub(acknowledged).Seconds()*1e6)
			}
		case <-following.Done():
			return nil, context.Cause(following)
		}
	}
	if end, err = w.Append(ctx); err != nil {
		return nil, err
	}
	return lags, errors.Join(w.Trim(ctx, end), w.Close())
}

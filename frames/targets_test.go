package frames

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weft/weft"
)

func (e *env) dialAll(cfg Config, targets ...Target) *Sender {
	e.Helper()
	s, err := DialAll(e.ctx, e.open(), targets, &cfg)
	e.check(err)
	e.Cleanup(func() {
		s.abandon()
		s.Close()
	})
	return s
}

func recording(r *Receiver) Target { return Target{Addr: r.Addr().String(), Lossless: true} }
func monitor(r *Receiver) Target   { return Target{Addr: r.Addr().String()} }

func TestNoMonitorHoldsUpTheRecorder(t *testing.T) {
	everywhere(t, func(e *env) {
		const n, size = 200, 100_000
		recorder, idle, full, picky := e.listen(Config{}), e.listen(Config{}), e.listen(Config{Slots: 1}), e.listen(Config{MaxSize: 1})
		s := e.dialAll(Config{MaxSize: size, Slots: 2, CloseTimeout: 2 * time.Second},
			monitor(idle), recording(recorder), monitor(full), monitor(picky), Target{Addr: e.vacant()})
		e.check(send(e.ctx, s, 1))
		held := e.take(full, size, 0, 0)
		start, wait := time.Now(), e.sendAll(s, n-1)
		for seq := range uint64(n) {
			f := e.take(recorder, size, seq, 0)
			if seq == 2 && len(f.Meta) != MaxMeta-1 {
				e.Fatalf("frame 2 has %d bytes beside it", len(f.Meta))
			}
			f.Release()
		}
		if e.eof(recorder); e.fabric != nil && time.Since(start) > 10*time.Millisecond {
			e.Errorf("the recorder waited for %v", time.Since(start))
		}
		wait()
		e.intact(held, size)
		e.take(idle, size, n-1, n-1)
		e.counts(s.Stats(), n, 1, n-1)
		e.counts(s.StatsOf(1), n, n, 0)
		e.counts(s.StatsOf(4), n, 0, n)
		if e.counts(s.StatsOf(3), n, 0, n); e.fabric == nil {
			e.is(s.StatsOf(3).Err, weft.ErrRejected)
		}
	})
}

func TestSlowestRecorderSetsThePace(t *testing.T) {
	simulate(t, func(e *env) {
		quick, slow := e.listen(Config{}), e.listen(Config{})
		s := e.dialAll(Config{MaxSize: small, Slots: 2}, recording(quick), recording(slow), monitor(e.listen(Config{})))
		e.check(send(e.ctx, s, 2))
		e.take(quick, small, 0, 0).Release()
		e.take(quick, small, 1, 0).Release()
		ctx, cancel := context.WithTimeout(e.ctx, time.Minute)
		defer cancel()
		e.is(send(ctx, s, 1), context.DeadlineExceeded)
		e.pending(s)
		e.take(slow, small, 0, 0).Release()
		e.take(slow, small, 1, 0).Release()
		e.check(s.Flush(e.ctx)) // whatever the monitor does
		e.check(send(e.ctx, s, 1))

		// The other learns why its take ends, behind the frames that it is owed.
		e.check(slow.CloseWithError(errors.New("disk full")))
		e.settle()
		e.failed(s.Close(), "disk full")
		e.take(quick, small, 2, 0)
		_, err := quick.Recv(e.ctx)
		e.failed(err, "disk full")
	})
}

func TestBadTargetsAreRefused(t *testing.T) {
	e := newEnv(t, weft.Config{})
	one := Target{Addr: e.vacant()}
	for _, targets := range [][]Target{nil, make([]Target, maxTargets+1), {one, one}, {one, {Addr: "127.0.0.1"}}} {
		if s, err := DialAll(e.ctx, e.open(), targets, nil); err == nil {
			s.Close()
			t.Errorf("%v were taken", targets)
		}
	}
}

// Connections break at random bytes, and no buffer is used again while any of them has it.
func TestCutsWithSeveralReceivers(t *testing.T) {
	for seed := range uint64(10) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			simulate(t, func(e *env) {
				const n, size = 120, 20_000
				receivers := []*Receiver{e.listen(Config{Confirm: true}), e.listen(Config{Slots: 1}), e.listen(Config{Slots: 2}), e.listen(Config{})}
				s := e.dialAll(Config{MaxSize: size, Slots: 2, CloseTimeout: time.Minute},
					recording(receivers[0]), recording(receivers[1]), monitor(receivers[2]), monitor(receivers[3]))
				done := make(chan uint64)
				for i, r := range receivers {
					go func() {
						var next uint64
						defer func() { done <- next }()
						for random := rand.New(rand.NewPCG(seed, uint64(i))); next < n; {
							if i == 0 && random.IntN(8) == 0 && next < n-20 {
								e.fabric.CutAfterBytes(random.Int64N(4 * size))
							}
							f, err := r.Recv(e.ctx)
							e.check(err)
							if f.Seq != next+f.Missed || i < 2 && f.Missed != 0 {
								e.Errorf("receiver %d got frame %d with %d missed, when %d was due", i, f.Seq, f.Missed, next)
							}
							time.Sleep(time.Duration(random.IntN(10*(1+i))) * time.Millisecond)
							e.intact(f, size)
							f.Release()
							f.Confirm()
							next = f.Seq + 1
						}
					}()
				}
				e.check(send(e.ctx, s, n))
				for range receivers {
					if last := <-done; last != n {
						e.Errorf("a receiver stopped before frame %d", last)
					}
				}
				if e.check(s.Close()); len(s.free) != len(s.pool.slots) || s.Stats().Connects+s.StatsOf(1).Connects+s.StatsOf(2).Connects+s.StatsOf(3).Connects < 6 {
					e.Errorf("%d of %d buffers came back; %+v", len(s.free), len(s.pool.slots), s.Stats())
				}
			})
		})
	}
}

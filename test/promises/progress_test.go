package promises

import (
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft"
)

// Promise 6: the target need not call anything.

func TestPassiveTarget(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		for _, kind := range regionKinds {
			want := pattern(scale(2*mib, 100*kib), 1)
			r := e.region(p.db, kind, len(want)).Remote()
			e.usable(p) // the target has just been polling, and now stops
			for _, call := range oneSided(e.ctx, p.a, r, 0) {
				e.ok(call())
			}
			time.Sleep(moment) // and now it is parked
			got := make([]byte, len(want))
			e.ok(p.a.Write(e.ctx, want, r, 0))
			e.ok(p.a.Read(e.ctx, got, r, 0))
			e.same(kind, got, want)
		}
	})
}

func TestPostedWorkNeedsNoLaterCall(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		cq := p.da.NewCQ() // never polled
		r := e.alloc(p.db, 8, allRights).Remote()
		for _, burst := range []int{1, 2, 3, 64, 1, scale(700, 100), 1} {
			for i := range burst {
				e.post(p.a, cq, weft.Op{Kind: weft.OpSend, Buf: pattern(8, i)})
			}
			for i := range burst {
				e.expect(p.b, pattern(8, i))
			}
			for i := range burst {
				e.post(p.a, cq, weft.Op{Kind: weft.OpWriteNotify, Remote: r, Data: uint64(i)})
			}
			for range burst {
				e.ok(errOf(p.b.WaitNotice(e.ctx)))
			}
		}
		long := pattern(scale(8*mib, p.long()), 1)
		e.post(p.a, cq, weft.Op{Kind: weft.OpSend, Buf: long})
		e.expect(p.b, long)
	})
}

func TestTailOfABurstDoesNotWaitForAHeartbeat(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		cq := p.da.NewCQ()
		for round := range scale(60, 8) {
			for i := range round + 1 {
				if round%2 == 0 {
					e.ok(p.a.Send(e.ctx, pattern(8, i)))
				} else {
					e.post(p.a, cq, weft.Op{Kind: weft.OpSend, Buf: pattern(8, i)})
				}
			}
			for i := range round + 1 {
				e.expect(p.b, pattern(8, i))
			}
		}
	})
}

func TestPollAloneMakesProgress(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		cq := p.da.NewCQ()
		e.post(p.a, cq, weft.Op{Kind: weft.OpRead, Buf: make([]byte, 100*kib), Remote: e.alloc(p.db, 100*kib, allRights).Remote()})
		out := make([]weft.Completion, 1)
		for cq.Poll(out) == 0 {
			e.ok(e.ctx.Err())
		}
		e.ok(out[0].Err)
	})
}

func TestIdleConnectionOutlivesPeerTimeout(t *testing.T) {
	each(t, func(e *env) {
		timeout := stretch(600 * time.Millisecond)
		// The patient side must still be heard often enough for the impatient one.
		p := e.connect(e.open(peerTimeout(timeout)), e.open(), nil)
		q := e.connect(p.db, p.da, nil)
		time.Sleep(2 * timeout)
		e.usable(p)
		e.usable(q)
	})
}

// rally plays ping-pong with one-sided work in between, on n connections at once.
func (e *env) rally(n, rounds int, settings ...setting) {
	da, db := e.open(settings...), e.open(settings...)
	r := e.alloc(db, 8*n, allRights).Remote()
	var pairs []pair
	for range n {
		pairs = append(pairs, e.connect(da, db, nil))
	}
	e.together(2*n, func(i int) error {
		p, buf := pairs[i/2], make([]byte, 1)
		for round := range rounds {
			var err error
			if i%2 == 0 {
				err = errors.Join(p.a.Write(e.ctx, buf, r, int64(4*i)), p.a.Send(e.ctx, []byte{byte(round)}), errOf(p.a.Recv(e.ctx, buf)))
			} else {
				err = errors.Join(errOf(p.b.Recv(e.ctx, buf)), p.b.Send(e.ctx, buf))
			}
			if err != nil || buf[0] != byte(round) {
				return errors.Join(fmt.Errorf("round %d carried %d", round, buf[0]), err)
			}
		}
		return nil
	})
}

func TestOneProcessor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	alone(t, func(e *env) {
		e.rally(2, scale(300, 20))
		p := e.pair()
		e.pass(p.a, p.b, pattern(scale(4*mib, p.long()), 1))
	})
}

func TestMoreWaitersThanProcessors(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	alone(t, func(e *env) {
		for _, spin := range []time.Duration{0, -1, time.Millisecond} {
			e.rally(scale(12, 4), scale(40, 5), func(c *weft.Config) { c.Spin = spin })
		}
	})
}

func TestProcessorsHeldByBusyGoroutines(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	alone(t, func(e *env) {
		var stop atomic.Bool
		defer stop.Store(true)
		for range 3 {
			go func() {
				for !stop.Load() { // spinning is the point
				}
			}()
		}
		e.rally(1, 3)
	})
}

// A receive that spins for long must be as easy to find as one that has parked.
func TestASpinningReceiveCanBeEnded(t *testing.T) {
	each(t, func(e *env) {
		c := e.couple(func(c *weft.Config) { c.Spin = time.Hour })
		e.reaches(c.a, c.b, nil)
		buf := make([]byte, 8)
		region, err := c.b.d.Register(buf, weft.Local)
		e.ok(err)
		for _, end := range []func(){func() { e.ok(region.Close()) }, c.toA.Abort} {
			running := make(chan struct{})
			received := start(func() error {
				close(running)
				return errOf(c.b.Recv(e.ctx, buf, weft.Match{From: c.toA}))
			})
			<-running
			time.Sleep(stretch(10 * moment)) // a receive that began after the end would wait, rightly
			end()
			e.is("the receive", e.await(received), net.ErrClosed)
		}
	})
}

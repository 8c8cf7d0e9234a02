package promises

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/allocs"
	"github.com/weft/weft/test/lab"
)

// Promise 12: every method is safe for concurrent use, and the data path
// allocates nothing.

func TestManySendersAndReceivers(t *testing.T) {
	const senders, receivers = 6, 3
	each(t, func(e *env) {
		p := e.pair(maxBuffered(128 * kib))
		rounds := scale(200, 12)
		seen := make([]atomic.Int32, senders*rounds)
		msg := func(sender, round int) []byte {
			return append([]byte{byte(sender), byte(round)}, pattern([]int{0, 60, 9 * kib, p.long()}[(sender+round)%4], sender<<8|round)...)
		}
		e.together(senders+receivers, func(i int) error {
			if i < senders {
				for round := range rounds {
					if err := p.a.Send(e.ctx, msg(i, round)); err != nil {
						return err
					}
				}
				return nil
			}
			buf := make([]byte, p.long()+2)
			var next [senders]int
			for range len(seen) / receivers {
				n, err := p.b.Recv(e.ctx, buf)
				if err != nil {
					return err
				}
				sender, round := int(buf[0]), int(buf[1])
				if !bytes.Equal(buf[:n], msg(sender, round)) || round < next[sender] || seen[sender*rounds+round].Add(1) != 1 {
					return fmt.Errorf("message %d of sender %d is damaged, late or repeated", round, sender)
				}
				next[sender] = round + 1
			}
			return nil
		})
		e.usable(p)
	})
}

func TestEverythingAtOnce(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		e.together(8, func(i int) error {
			c, own, peer := p.a, p.da, p.db
			if i%2 == 1 {
				c, own, peer = p.b, p.db, p.da
			}
			for round := range scale(40, 4) {
				want := pattern(1+round*(i+1)*997%(200*kib), i)
				r, err := peer.Alloc(len(want), allRights, []weft.RegionOption{weft.Hosted()}[:round%2]...)
				if err != nil {
					return err
				}
				cq, got, out := own.NewCQ(), make([]byte, len(want)), make([]weft.Completion, 1)
				err = errors.Join(
					c.WriteNotify(e.ctx, want, r.Remote(), 0, 0),
					errOf(c.Post(cq, weft.Op{Kind: weft.OpRead, Buf: got, Remote: r.Remote()})),
					errOf(cq.Wait(e.ctx, out)), errOf(c.WaitNotice(e.ctx)),
					r.Close(), cq.Close(), c.Context().Err())
				if err = errors.Join(err, out[0].Err); err != nil {
					return err
				}
				if !bytes.Equal(got, want) || c.Info().Provider != e.provider {
					return fmt.Errorf("worker %d read other bytes than it wrote in round %d", i, round)
				}
				if round%16 == i {
					runtime.GC()
				}
			}
			return nil
		})
	})
}

func TestSharedCQHandsOutEachCompletionOnce(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		cq, r := p.da.NewCQ(), e.alloc(p.db, 8, allRights).Remote()
		rounds := scale(1000, 50)
		seen := make([]atomic.Int32, 4*rounds)
		e.together(4, func(i int) error {
			out := make([]weft.Completion, 1)
			for round := range rounds {
				err := errOf(p.a.Post(cq, weft.Op{Kind: weft.OpFetchAdd, Remote: r, ID: uint64(i*rounds + round)}))
				if err = errors.Join(err, errOf(cq.Wait(e.ctx, out))); err != nil {
					return err
				}
				if out[0].Err != nil || seen[out[0].ID].Add(1) != 1 {
					return fmt.Errorf("failed or repeated: %+v", out[0])
				}
			}
			return nil
		})
	})
}

func TestDataPathAllocatesNothing(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector allocates")
	}
	alone(t, func(e *env) {
		p := e.pair()
		out, in, done := p.da.NewCQ(), p.db.NewCQ(), make([]weft.Completion, 1)
		wait := func(cq *weft.CQ) {
			e.must(errOf(cq.Wait(e.ctx, done)))
			e.must(done[0].Err)
		}
		for _, size := range []int{64, 20 * kib, p.long()} {
			src, dst := e.alloc(p.da, size, weft.Local).Bytes(), e.alloc(p.db, size, weft.Local).Bytes()
			r := e.alloc(p.db, size, allRights).Remote()
			if size == 64 {
				src, dst = make([]byte, size), make([]byte, size)
			}
			for name, step := range map[string]func(){
				"Send": func() {
					e.must(errOf(p.b.Post(in, weft.Op{Kind: weft.OpRecv, Buf: dst})))
					e.must(p.a.Send(e.ctx, src))
					wait(in)
				},
				"Recv": func() {
					e.must(errOf(p.a.Post(out, weft.Op{Kind: weft.OpSend, Buf: src})))
					e.must(errOf(p.b.Recv(e.ctx, dst)))
					wait(out)
				},
				"Write": func() { e.must(p.a.Write(e.ctx, src, r, 0)) },
				"Read":  func() { e.must(p.a.Read(e.ctx, src, r, 0)) },
				"WriteNotify": func() {
					e.must(p.a.WriteNotify(e.ctx, src, r, 0, 1))
					e.must(errOf(p.b.WaitNotice(e.ctx)))
				},
				"atomics": func() {
					e.must(errOf(p.a.FetchAdd(e.ctx, r, 0, 1)))
					e.must(errOf(p.a.CompareSwap(e.ctx, r, 0, 1, 2)))
				},
			} {
				if n := allocs.Steady(scale(50, 10), step); n != 0 {
					e.Errorf("%s of %d bytes: %v allocations", name, size, n)
				}
			}
		}
	})
}

// must is ok without the cost of Helper when all is well.
func (e *env) must(err error) {
	if err != nil {
		e.Helper()
		e.Fatal(err)
	}
}

func TestNothingLeaks(t *testing.T) {
	alone(t, func(e *env) {
		// Ending the subtest closes its domains, and whatever they still hold.
		use := func(e *env) {
			da, db := e.open(), e.open()
			for _, end := range []func(pair){
				func(p pair) { e.ok(p.a.Close()); e.ok(p.b.Close()) },
				func(p pair) { p.a.Abort() },
				func(p pair) { e.post(p.a, da.NewCQ(), weft.Op{Kind: weft.OpRecv}) },
			} {
				p := e.connect(da, db, nil)
				e.exercise(p, 70*kib)
				end(p)
			}
			l := e.listen(db, nil)
			e.is("Dial with no Accept", errOf(da.Dial(e.soon(moment), l.Addr().String(), nil)), context.DeadlineExceeded)
		}
		goroutines, lister := goleak.IgnoreCurrent(), goleak.IgnoreTopFunction(lab.Lister)
		e.run("first", use) // the runtime keeps some descriptors for good
		e.ok(goleak.Find(goroutines, lister))
		before := openHandles()
		e.run("again", use)
		e.ok(goleak.Find(goroutines, lister))
		for limit := time.Now().Add(stretch(time.Second)); openHandles() > before; time.Sleep(moment) {
			if time.Now().After(limit) {
				e.Fatalf("%d descriptors are open, and were %d", openHandles(), before)
			}
		}
	})
}

// A server's domain lives long, so closing a connection has to be enough.
func TestClosedConnectionsLeaveNothingInTheirDomain(t *testing.T) {
	alone(t, func(e *env) {
		da, db := e.open(), e.open()
		l, cq, r := e.listen(db, nil), da.NewCQ(), e.alloc(db, 100*kib, allRights).Remote()
		cycle := func() {
			a, b := e.meet(da, l.Addr().String(), l, nil)
			e.post(a, cq, weft.Op{Kind: weft.OpWrite, Buf: make([]byte, r.Len()), Remote: r})
			e.succeed(cq, 1)
			e.pass(a, b, make([]byte, 100*kib))
			e.ok(errors.Join(a.Close(), b.Close()))
		}
		cycle()
		e.leavesNothing(scale(100, 8), func(int) { cycle() })
	})
}

// leavesNothing checks that n cycles leave no goroutines, descriptors or heap. A leak grows in
// every round. The last connection may linger for a moment, so one round that grows proves nothing.
func (e *env) leavesNothing(n int, cycle func(i int)) {
	e.Helper()
	goroutines, handles := goleak.IgnoreCurrent(), openHandles()
	grown := heapNoise + 1
	for round := 0; round < 4 && grown > heapNoise; round++ {
		heap := liveHeap()
		for i := range n {
			cycle(i)
		}
		e.ok(goleak.Find(goroutines))
		grown = liveHeap() - heap
	}
	if more := openHandles() - handles; more > 2 || grown > heapNoise {
		e.Errorf("%d more descriptors and %d more bytes of heap", more, grown)
	}
}

package promises

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/allocs"
)

// Promise 13: a flush never does less than it says.

func TestFlushCoversEarlierWrites(t *testing.T) {
	each(t, func(e *env) {
		e.origins(func(e *env, w origin) {
			size := scale(mib, 65*kib) + 1
			for _, kind := range regionKinds {
				k := e.disk(w.db, kind, size+3)
				for i, n := range []int{1, 257, size} {
					for _, level := range []weft.Level{weft.Delivered, weft.Persistent} {
						what, data, syncs := fmt.Sprint(n, " bytes of ", kind), pattern(n, 2*i+int(level)), len(k.begun())
						e.postOn(w, w.cq, weft.Op{Kind: weft.OpWrite, Buf: data, Remote: k.remote, Offset: 3})
						e.ok(w.Flush(e.ctx, k.remote, 3, int64(n), level))
						e.same(what, k.Bytes()[3:][:n], data)
						want := [][][2]int64{}
						if level == weft.Persistent {
							e.same(what+" on the disk", k.saved()[3:][:n], data)
							want = append(want, [][2]int64{{3, int64(n)}})
						}
						if got := append([][][2]int64{}, k.begun()[syncs:]...); !reflect.DeepEqual(got, want) {
							e.Fatalf("%s at level %d: the syncs are %v, want %v", what, level, got, want)
						}
						e.succeed(w.cq, 1)
					}
				}
				e.ok(w.Flush(e.ctx, k.remote, k.remote.Len(), 0, weft.Persistent))
				if method, err := w.FlushMethod(e.ctx, k.remote); method != "cpu" || err != nil || len(k.begun()) != 3 {
					e.Fatalf("%s: the method is %q, %v, and the syncs are %v", kind, method, err, k.begun())
				}
			}
		})
	})
}

func TestFlushesShareTheNextSync(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		c := couple{a: e.node(), b: e.nodeAt(p.db, anyPort(), nil)}
		peer, cq, peerCQ := e.peer(c.a, c.b), p.da.NewCQ(), c.a.d.NewCQ()
		k := e.disk(p.db, "alloc", 4*kib)
		k.hold()
		e.post(p.a, cq, k.flush(0, 0, 100))
		e.syncing(k, 1)

		// The sync under way has missed this write, so it must not answer for it.
		e.ok(p.a.Write(e.ctx, pattern(100, 1), k.remote, 0))
		e.post(p.a, cq, k.flush(1, 1000, 10), k.flush(2, 0, 100), k.flush(3, 20, 5), k.flush(4, 500, 0))
		e.postOn(peer, peerCQ, k.flush(0, 90, 20), k.flush(1, 1010, 10), k.flush(2, 4095, 1))
		for _, w := range []flusher{p.a, peer} { // they have arrived, and hold up nothing else
			e.ok(w.Flush(e.ctx, k.remote, 0, 1, weft.Delivered))
			e.ok(w.Read(e.ctx, make([]byte, 8), k.remote, 0))
		}
		e.usable(p)
		e.pending("the sync has not ended", cq)
		k.release()
		e.succeed(cq, 5)
		e.succeed(peerCQ, 3)
		e.same("the disk", k.saved()[:100], pattern(100, 1))
		if want := [][][2]int64{{{0, 100}}, {{0, 110}, {1000, 20}, {4095, 1}}}; !reflect.DeepEqual(k.begun(), want) {
			e.Errorf("the syncs are %v, want %v", k.begun(), want)
		}
	})
}

func TestMoreFlushesThanCanBeUnderWay(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		const n = 600
		k, cq := e.disk(p.db, "alloc", n), p.da.NewCQ()
		copy(k.Bytes(), pattern(n, 1))
		k.hold()
		for i := range n {
			e.post(p.a, cq, k.flush(uint64(i), int64(i), 1))
		}
		e.pending("the sync has not ended", cq)
		k.release()
		e.succeed(cq, n)
		e.same("the disk", k.saved(), pattern(n, 1))
	})
}

func TestFailedSyncIsPermanent(t *testing.T) {
	each(t, func(e *env) {
		var log logbook
		p := e.connect(e.open(), e.open(log.attach), nil)
		k, good, cq := e.disk(p.db, "alloc", 64), e.disk(p.db, "alloc", 64), p.da.NewCQ()
		k.hold()
		k.fail(errors.New("sector 7 is bad"))
		e.post(p.a, cq, k.flush(0, 0, 8))
		e.syncing(k, 1)
		e.post(p.a, cq, k.flush(1, 8, 8))
		e.ok(p.a.Flush(e.ctx, k.remote, 0, 1, weft.Delivered)) // it has arrived
		k.release()
		for _, c := range e.collect(cq, 2) {
			e.is("a flush in or behind the sync", c.Err, weft.ErrNotDurable)
			e.says(c.Err, "flush", "storage has failed", "log")
		}

		k.fail(nil) // as a system does, once it has dropped the pages
		later := e.node()
		for _, w := range []flusher{p.a, e.peer(later, e.nodeAt(p.db, anyPort(), nil))} {
			e.is("a later flush", w.Flush(e.ctx, k.remote, 32, 8, weft.Persistent), weft.ErrNotDurable)
			e.is("FlushMethod", errOf(w.FlushMethod(e.ctx, k.remote)), weft.ErrNotDurable)
			e.ok(w.Flush(e.ctx, k.remote, 32, 8, weft.Delivered))
			e.ok(w.Flush(e.ctx, good.remote, 32, 8, weft.Persistent))
		}
		if len(k.begun()) != 1 || strings.Count(log.String(), "sector 7 is bad") != 1 {
			e.Errorf("the syncs are %v, and the log is %q", k.begun(), log.String())
		}
	})
}

// edited returns r with its marshalled form changed.
func (e *env) edited(r weft.RemoteRegion, edit func([]byte)) weft.RemoteRegion {
	e.Helper()
	b, err := r.MarshalBinary()
	e.ok(err)
	edit(b)
	e.ok(r.UnmarshalBinary(b))
	return r
}

func TestFlushRefusals(t *testing.T) {
	each(t, func(e *env) {
		e.origins(func(e *env, w origin) {
			k, closed := e.disk(w.db, "alloc", 64), e.disk(w.db, "hosted", 64)
			e.ok(closed.Close())
			volatile := e.alloc(w.db, 64, flushRights).Remote()
			noRight := e.alloc(w.db, 64, allRights, weft.Durable(k.sync)).Remote()
			for name, c := range map[string]struct {
				r       weft.RemoteRegion
				off, n  int64
				want    error
				visible bool // a flush at Delivered is fine
			}{
				"volatile":        {volatile, 0, 8, errors.ErrUnsupported, true},
				"no right":        {noRight, 0, 8, weft.ErrAccess, false},
				"closed":          {closed.remote, 0, 8, weft.ErrAccess, false},
				"no region":       {weft.RemoteRegion{}, 0, 0, weft.ErrAccess, false},
				"past the end":    {k.remote, 57, 8, weft.ErrRange, false},
				"beyond the end":  {k.remote, 65, 0, weft.ErrRange, false},
				"negative offset": {k.remote, -1, 8, weft.ErrRange, false},
				"negative length": {k.remote, 8, -1, weft.ErrRange, false},
				"overflow":        {k.remote, 8, math.MaxInt64, weft.ErrRange, false},
				// The target checks again.
				"claims to be durable": {e.edited(volatile, func(b []byte) { b[1] |= 0x40 }), 0, 8, errors.ErrUnsupported, true},
				"claims the right":     {e.edited(noRight, func(b []byte) { b[1] |= byte(weft.RemoteFlush) }), 0, 8, weft.ErrAccess, false},
				"claims to be longer":  {e.edited(k.remote, func(b []byte) { b[21] = 1 }), 57, 8, weft.ErrRange, false},
			} {
				err := w.Flush(e.ctx, c.r, c.off, c.n, weft.Persistent)
				e.is(name, err, c.want)
				e.is(name, err, weft.ErrNotDurable)
				e.says(err, "flush")
				if err = w.Flush(e.ctx, c.r, c.off, c.n, weft.Delivered); c.visible {
					e.ok(err)
				} else {
					e.is(name+" at Delivered", err, c.want)
				}
			}
			e.is("FlushMethod", errOf(w.FlushMethod(e.ctx, volatile)), errors.ErrUnsupported)
			e.says(w.Flush(e.ctx, k.remote, 0, 8, weft.Sent), "Delivered or Persistent")
			e.says(w.Flush(e.ctx, k.remote, 0, 8, weft.Persistent+1), "unknown level")
			for _, kind := range []weft.Kind{weft.OpWrite, weft.OpStore64} {
				op := weft.Op{Kind: kind, Level: weft.Persistent, Buf: pattern(8, 1), Data: 1, Remote: k.remote}
				e.is(fmt.Sprint("a Persistent ", kind), errOf(w.Post(w.cq, op)), errors.ErrUnsupported)
			}
			if e.same("the region", k.Bytes(), make([]byte, 64)); len(k.begun()) > 0 {
				e.Errorf("refused flushes led to the syncs %v", k.begun())
			}
			e.ok(w.Flush(e.ctx, e.edited(k.remote, func([]byte) {}), 0, 64, weft.Persistent))
		})
	})
}

func TestDurableOptionsAreChecked(t *testing.T) {
	e := overTCP(t)
	d := e.open()
	e.says(errOf(d.Alloc(8, flushRights, weft.DirectWrite())), "needs Durable")
	e.says(errOf(d.Alloc(8, flushRights, weft.Durable(nil))), "Durable", "nil")
}

func TestInterruptedFlushIsUnknown(t *testing.T) {
	each(t, func(e *env) {
		for _, how := range []string{"cancel", "abort"} {
			p := e.pair()
			k := e.disk(p.db, "alloc", 8)
			k.hold()
			ctx, cancel := context.WithCancel(e.ctx)
			flush := start(func() error { return p.a.Flush(ctx, k.remote, 0, 8, weft.Persistent) })
			e.syncing(k, 1)
			want := weft.ErrPeerLost
			if how == "abort" {
				p.b.Abort()
			} else {
				want = context.Canceled
				cancel()
			}
			err := e.await(flush)
			cancel()
			e.is(how, err, want)
			if e.says(err, "durable is unknown"); errors.Is(err, weft.ErrNotDurable) {
				e.Errorf("%s: the sync may yet succeed, but: %v", how, err)
			}
			k.release()
			e.ok(e.connect(p.da, p.db, nil).a.Flush(e.ctx, k.remote, 0, 8, weft.Persistent))
		}
	})
}

func TestSlowSyncIsNotALostPeer(t *testing.T) {
	each(t, func(e *env) {
		if e.provider != tcp {
			e.Skip("heartbeats are the same on every provider, and this takes seconds")
		}
		timeout := stretch(2 * time.Second)
		p := e.pair(peerTimeout(timeout))
		k := e.disk(p.db, "alloc", 8)
		k.hold()
		time.AfterFunc(timeout*3/2, k.release)
		e.ok(p.a.Flush(e.ctx, k.remote, 0, 8, weft.Persistent))
	})
}

func TestClosingWaitsForASync(t *testing.T) {
	each(t, func(e *env) {
		for _, what := range []string{"the region", "the writer", "the target"} {
			p := e.pair()
			k, cq := e.disk(p.db, "alloc", 8), p.da.NewCQ()
			k.hold()
			e.post(p.a, cq, weft.Op{Kind: weft.OpWrite, Buf: pattern(8, 1), Remote: k.remote}, k.flush(1, 0, 8))
			e.syncing(k, 1)
			closed := start(map[string]func() error{"the region": k.Close, "the writer": p.a.Close, "the target": p.b.Close}[what])
			e.blocked("the Close of "+what, closed)
			k.release()
			e.ok(e.await(closed))
			e.succeed(cq, 2)
			e.same("the disk", k.saved(), pattern(8, 1))
		}
	})
}

// A sync that is waiting its turn when the region closes still gets its bytes.
func TestQueuedSyncOutlivesItsRegionsClose(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		k, cq := e.disk(p.db, "alloc", 16), p.da.NewCQ()
		copy(k.Bytes(), pattern(16, 1))
		k.hold()
		e.post(p.a, cq, k.flush(0, 0, 8))
		e.syncing(k, 1)
		e.post(p.a, cq, k.flush(1, 8, 8))
		e.ok(p.a.Flush(e.ctx, k.remote, 0, 1, weft.Delivered)) // it has arrived
		closed := start(k.Close)
		e.blocked("Close", closed)
		k.release()
		e.ok(e.await(closed))
		e.succeed(cq, 2)
		e.same("the disk", k.saved(), pattern(16, 1))
	})
}

func TestDirectWrite(t *testing.T) {
	each(t, func(e *env) {
		e.origins(func(e *env, w origin) {
			for _, kind := range regionKinds {
				k := e.disk(w.db, kind, 64*kib+1, weft.DirectWrite())
				want, syncs := "cpu", 1
				if kind != "hosted" && w.Info().Device != "" {
					want, syncs = "read-after-write", 0
				}
				if got, err := w.FlushMethod(e.ctx, k.remote); got != want || err != nil {
					e.Fatalf("%s: the method is %q, %v; want %q", kind, got, err, want)
				}
				data := pattern(64*kib+1, 1)
				e.postOn(w, w.cq, weft.Op{Kind: weft.OpWrite, Buf: data, Remote: k.remote})
				e.ok(w.Flush(e.ctx, k.remote, 0, int64(len(data)), weft.Persistent))
				if e.same(kind, k.Bytes(), data); len(k.begun()) != syncs {
					e.Fatalf("%s: the syncs are %v, want %d", kind, k.begun(), syncs)
				}
				e.succeed(w.cq, 1)

				// Stores and atomics are the target's processor's, which a read neither
				// waits for nor flushes.
				words := []weft.Op{k.store(0, 8, 7)}
				if w.Info().Device != "" { // over shared memory a peer does its own atomics
					words = append(words, weft.Op{Kind: weft.OpFetchAdd, Remote: k.remote, Offset: 8, Data: 1})
				}
				for i, op := range words {
					k.hold()
					e.postOn(w, w.cq, op, k.flush(1, 8, 8))
					e.pending(fmt.Sprint(kind, ": the ", op.Kind, " is not durable"), w.cq)
					k.release()
					e.succeed(w.cq, 2)
					e.same(kind+" on the disk", k.saved()[8:16], binary.NativeEndian.AppendUint64(nil, uint64(7+i)))
				}
				before := len(k.begun())
				if e.ok(w.Flush(e.ctx, k.remote, 0, 8, weft.Persistent)); len(k.begun()) != before+syncs {
					e.Fatalf("%s: after the stores a flush is no longer by %s", kind, want)
				}
			}
		})
	})
}

func TestPlainWireHasStoresAndNoFlushes(t *testing.T) {
	each(t, func(e *env) {
		p, ok := e.plain(weft.ConnConfig{})
		if !ok {
			return
		}
		k := e.disk(p.db, "alloc", 24)
		e.is("Flush", p.a.Flush(e.ctx, k.remote, 0, 8, weft.Delivered), errors.ErrUnsupported)
		err := p.a.Flush(e.ctx, k.remote, 0, 8, weft.Persistent)
		e.is("Flush", err, errors.ErrUnsupported)
		e.is("Flush", err, weft.ErrNotDurable)
		e.is("Store64", p.a.Store64(e.ctx, k.remote, 4, 1), weft.ErrRange)
		e.ok(p.a.Store64(e.ctx, k.remote, 8, storedWord))
		e.same("the region", k.Bytes(), withWord(24, 8, storedWord))
	})
}

func TestFlushAllocatesNothing(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector allocates")
	}
	alone(t, func(e *env) {
		p := e.pair()
		r := e.alloc(p.db, 64, flushRights, weft.Durable(func(iter.Seq2[int64, int64]) error { return nil })).Remote()
		step := func() {
			e.must(p.a.Store64(e.ctx, r, 8, 1))
			e.must(p.a.Flush(e.ctx, r, 0, 64, weft.Delivered))
			e.must(p.a.Flush(e.ctx, r, 0, 64, weft.Persistent))
		}
		if n := allocs.Steady(scale(50, 10), step); n != 0 {
			e.Errorf("%v allocations", n)
		}
	})
}

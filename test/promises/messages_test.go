package promises

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft"
)

// Promise 2: a message never needs a receive waiting.

func TestEagerLimitDividesBufferedFromWaiting(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		limit := p.a.Info().EagerLimit
		buf := pattern(limit, 1)
		e.ok(p.a.Send(e.ctx, buf))
		clear(buf) // it is the caller's again
		long := pattern(limit+1, 2)
		sent := start(func() error { return p.a.Send(e.ctx, long) })
		e.blocked("a Send above the limit", sent)
		e.expect(p.b, pattern(limit, 1))
		e.expect(p.b, long)
		e.ok(e.await(sent))
	})
}

// flood calls send with 0, 1, 2... until it has been held back for a while, and
// returns how many calls succeeded.
func (e *env) flood(most int, send func(ctx context.Context, i int) error) int {
	e.Helper()
	ctx, cancel := context.WithCancel(e.ctx)
	defer cancel()
	var count atomic.Int64
	done := start(func() error {
		for i := range most {
			if err := send(ctx, i); err != nil {
				return err
			}
			count.Add(1)
		}
		return fmt.Errorf("not held back after %d calls", most)
	})
	for last := int64(0); len(done) == 0 && e.ctx.Err() == nil && (last == 0 || last != count.Load()); {
		last = count.Load()
		time.Sleep(stretch(3 * moment))
	}
	cancel()
	e.is("the call that was held back", e.await(done), context.Canceled)
	return int(count.Load())
}

// heapNoise is how much liveHeap may grow with no leak: the runtime keeps threads and goroutines for reuse.
const heapNoise = 128 * kib

// liveHeap leaves out what lies unused in a sync.Pool, which takes two collections to go.
func liveHeap() int {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestFloodIsCappedAndLosesNothing(t *testing.T) {
	const limit = 64 * kib
	alone(t, func(e *env) {
		for _, size := range []int{0, 1, 1000, limit / 4} {
			p := e.pair(maxBuffered(limit))
			size = min(size, p.a.Info().EagerLimit)
			data := pattern(size+251, size)
			before := liveHeap()
			n := e.flood(2*limit/max(size, 1), func(ctx context.Context, i int) error {
				return p.a.Send(ctx, data[i%251:][:size])
			})
			if grown := liveHeap() - before; grown > limit+2*mib {
				e.Errorf("%d messages of %d bytes took %d bytes of heap", n, size, grown)
			}
			for i := range n {
				e.expect(p.b, data[i%251:][:size])
			}
			e.usable(p)
		}
	})
}

func TestNothingQueuesBehindUnreceivedMessages(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair(maxBuffered(64 * kib))
		cq := p.da.NewCQ()
		e.post(p.a, cq, weft.Op{Kind: weft.OpSend, Buf: make([]byte, p.long())})
		for i := range 200 { // three times what the peer buffers
			e.post(p.a, cq, weft.Op{Kind: weft.OpSend, Buf: pattern(kib, i), ID: uint64(i + 1)})
		}
		for _, kind := range regionKinds {
			r := e.region(p.db, kind, 256*kib).Remote()
			for _, call := range oneSided(e.ctx, p.a, r, 0) {
				e.ok(call())
			}
			e.ok(errOf(p.b.WaitNotice(e.ctx)))
			e.ok(p.a.Write(e.ctx, make([]byte, r.Len()), r, 0))
			e.ok(p.a.Read(e.ctx, make([]byte, r.Len()), r, 0))
		}
		e.pass(p.b, p.a, pattern(p.long(), 1))
		e.expect(p.b, make([]byte, p.long()))
		for i := range 200 {
			e.expect(p.b, pattern(kib, i))
		}
		e.succeed(cq, 201)
	})
}

func TestNothingQueuesBehindUnreceivedNotices(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		r := e.alloc(p.db, 16, allRights).Remote()
		n := e.flood(1<<17, func(ctx context.Context, i int) error { return p.a.WriteNotify(ctx, nil, r, 0, uint64(i)) })
		held := start(func() error { return p.a.WriteNotify(e.ctx, nil, r, 0, uint64(n)) })
		time.Sleep(moment)
		e.usable(p)
		for name, call := range oneSided(e.ctx, p.a, r, 8) {
			if name != "WriteNotify" {
				e.ok(call())
			}
		}
		for i := range n + 1 {
			if got, err := p.b.WaitNotice(e.ctx); err != nil || got.Data != uint64(i) {
				e.Fatalf("notice %d of %d: %+v, %v", i, n, got, err)
			}
		}
		e.ok(e.await(held))
	})
}

func TestMessagesMatchInOrder(t *testing.T) {
	each(t, func(e *env) {
		for _, receivesFirst := range []bool{false, true} {
			p := e.pair(maxBuffered(128 * kib))
			lengths := []int{p.long(), 0, 9, p.long() + 1, 20 * kib, 1, p.a.Info().EagerLimit}
			var sends, recvs []weft.Op
			for i := range scale(140, 21) {
				sends = append(sends, weft.Op{Kind: weft.OpSend, Buf: pattern(lengths[i%len(lengths)], i), ID: uint64(i)})
				recvs = append(recvs, weft.Op{Kind: weft.OpRecv, Buf: make([]byte, p.long()+1), ID: uint64(i)})
			}
			out, in := p.da.NewCQ(), p.db.NewCQ()
			if receivesFirst {
				e.post(p.b, in, recvs...)
				e.post(p.a, out, sends...)
			} else {
				e.post(p.a, out, sends...)
				time.Sleep(moment)
				e.post(p.b, in, recvs...)
			}
			for id, c := range e.succeed(in, len(recvs)) {
				e.same(fmt.Sprint("message ", id), recvs[id].Buf[:c.N], sends[id].Buf)
			}
			e.succeed(out, len(sends))
		}
	})
}

func TestShortBufferTruncates(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		cq := p.db.NewCQ()
		for _, size := range []int{2, 100, 20 * kib, p.a.Info().EagerLimit, p.long()} {
			for _, room := range []int{0, 1, size / 2, size - 1} {
				for _, posted := range []bool{false, true} {
					msg, buf := pattern(size, room), make([]byte, size)
					if posted {
						e.post(p.b, cq, weft.Op{Kind: weft.OpRecv, Buf: buf[:room]})
					}
					sent := start(func() error { return errors.Join(p.a.Send(e.ctx, msg), p.a.Send(e.ctx, []byte("next"))) })
					var c weft.Completion
					if posted {
						c = e.collect(cq, 1)[0]
					} else {
						c.N, c.Err = p.b.Recv(e.ctx, buf[:room])
					}
					what := fmt.Sprintf("%d bytes into %d", size, room)
					e.is(what, c.Err, weft.ErrTruncated)
					if c.N != size {
						e.Fatalf("%s: length %d", what, c.N)
					}
					e.same(what, buf[:room], msg[:room])
					e.same(what+", beyond the buffer", buf[room:], make([]byte, size-room))
					e.expect(p.b, []byte("next"))
					e.ok(e.await(sent))
				}
			}
		}
	})
}

func TestRecvFuncLearnsTheSize(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		for _, size := range []int{0, 1, 20 * kib, p.a.Info().EagerLimit, p.long()} {
			for _, room := range []int{size, size + 5, size / 2} {
				msg := pattern(size, room)
				sent := start(func() error { return p.a.Send(e.ctx, msg) })
				var asked []int
				buf := make([]byte, room)
				n, err := p.b.RecvFunc(e.ctx, func(n int) []byte { asked = append(asked, n); return buf })
				if room < size {
					e.is("short buffer", err, weft.ErrTruncated)
				} else {
					e.ok(err)
				}
				if n != size || len(asked) != 1 || asked[0] != size {
					e.Fatalf("message of %d: asked for %v, returned %d", size, asked, n)
				}
				e.same("message", buf[:min(n, room)], msg[:min(n, room)])
				e.ok(e.await(sent))
			}
		}
	})
}

// The natural callback allocates a region, or takes a lock that a sender holds.
func TestRecvFuncMayCallWeft(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		for _, size := range []int{10, p.long()} {
			sent := start(func() error { return p.a.Send(e.ctx, pattern(size, 1)) })
			var r *weft.Region
			e.ok(e.returns(func() error {
				return errOf(p.b.RecvFunc(e.ctx, func(n int) []byte {
					var err error
					if r, err = p.db.Alloc(n, weft.Local); err != nil || p.b.Send(e.ctx, []byte("inside")) != nil {
						return nil
					}
					return r.Bytes()
				}))
			}))
			e.same("message", r.Bytes(), pattern(size, 1))
			e.expect(p.a, []byte("inside"))
			e.ok(e.await(sent))
		}
	})
}

func TestLongMessagesCross(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		msg := pattern(scale(16*mib, mib), 1)
		got := [][]byte{make([]byte, len(msg)), make([]byte, len(msg))}
		ends := []*weft.Conn{p.a, p.b}
		e.together(4, func(i int) error {
			if i < 2 {
				return ends[i].Send(e.ctx, msg)
			}
			return errOf(ends[i-2].Recv(e.ctx, got[i-2]))
		})
		e.same("one way", got[0], msg)
		e.same("the other way", got[1], msg)
	})
}

// Over TCP such messages share packets, which a receive may leave at any one of them.
func TestBurstsOfSmallMessagesWithChangingTags(t *testing.T) {
	const burst, bursts = 702, 6
	message := func(i int) (tag uint64, b []byte) {
		return uint64(i / 3 % 3), pattern([]int{0, 1, 7, 64, 65, 3, 1000}[i%7], i)
	}
	each(t, func(e *env) {
		c := e.couple()
		cq := c.a.d.NewCQ()
		buf := make([]byte, 1000)
		for first := 0; first < burst*bursts; first += burst {
			ops := make([]weft.Op, burst)
			for i := range ops {
				ops[i] = weft.Op{Kind: weft.OpSend, ID: uint64(i)}
				ops[i].Tag, ops[i].Buf = message(first + i)
			}
			e.ok(errOf(c.toB.Post(cq, ops...)))
			for j := range burst {
				i := first + j
				if first/burst%2 == 1 { // each three before the three that were sent ahead of them
					i = first + j/6*6 + (j+3)%6
				}
				tag, want := message(i)
				got, err := c.b.Recv(e.ctx, buf, weft.Match{Tag: tag})
				e.ok(err)
				e.same(fmt.Sprint("message ", i), buf[:got.N], want)
			}
			e.succeed(cq, burst)
		}
	})
}

package promises

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/weft/weft"
)

// Promise 5: when a call returns, the buffer is the caller's, also after a cancel.

func TestCancelledWaitsKeepTheConnection(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair(maxBuffered(mib))
		buf, long := make([]byte, 16), pattern(p.long(), 1)
		l, cq := e.listen(p.db, nil), p.db.NewCQ()
		for name, call := range map[string]func(context.Context) error{
			"Recv": func(ctx context.Context) error { return errOf(p.b.Recv(ctx, buf)) },
			"RecvFunc": func(ctx context.Context) error {
				return errOf(p.b.RecvFunc(ctx, func(int) []byte { return buf }))
			},
			"WaitNotice": func(ctx context.Context) error { return errOf(p.b.WaitNotice(ctx)) },
			"long Send":  func(ctx context.Context) error { return p.a.Send(ctx, long) },
			"Accept":     func(ctx context.Context) error { return errOf(l.Accept(ctx)) },
			"Wait":       func(ctx context.Context) error { return errOf(cq.Wait(ctx, make([]weft.Completion, 1))) },
		} {
			ctx, cancel := context.WithCancel(e.ctx)
			done := start(func() error { return call(ctx) })
			e.blocked(name, done)
			cancel()
			e.is(name, e.await(done), context.Canceled)
			e.is(name+" once cancelled", call(ctx), context.Canceled)
			e.is(name+" with a deadline", call(e.soon(time.Millisecond)), context.DeadlineExceeded)
			e.usable(p)
			e.same("the buffer of a cancelled receive", buf, make([]byte, len(buf)))
		}
		e.ok(p.a.WriteNotify(e.ctx, nil, e.alloc(p.db, 8, allRights).Remote(), 0, 1))
		e.ok(errOf(p.b.WaitNotice(e.ctx))) // no cancelled wait took it
	})
}

func TestCancelledContextStartsNothing(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		r := e.alloc(p.db, 8, allRights)
		ctx, cancel := context.WithCancel(e.ctx)
		cancel()
		for name, call := range oneSided(ctx, p.a, r.Remote(), 0) {
			e.is(name, call(), context.Canceled)
		}
		e.is("Send", p.a.Send(ctx, []byte("never")), context.Canceled)
		e.usable(p)
		e.same("region", r.Bytes(), make([]byte, 8))
	})
}

func TestCancelWithdrawsOnlyItsID(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		cq, other := p.da.NewCQ(), p.da.NewCQ()
		kept := make([]byte, 4)
		e.post(p.a, cq,
			weft.Op{Kind: weft.OpRecv, Buf: make([]byte, 4), ID: 1},
			weft.Op{Kind: weft.OpNotice, ID: 1},
			weft.Op{Kind: weft.OpSend, Buf: pattern(p.long(), 1), ID: 1},
			weft.Op{Kind: weft.OpSend, Buf: pattern(p.long(), 2), ID: 2})
		e.post(p.a, other, weft.Op{Kind: weft.OpRecv, Buf: kept, ID: 1})
		time.Sleep(moment)
		cq.Cancel(77)
		cq.Cancel(1)
		cq.Cancel(1)
		out := make([]weft.Completion, 1)
		for range 3 {
			e.ok(errOf(cq.Wait(e.ctx, out)))
			e.is(fmt.Sprint("cancelled ", out[0].Kind), out[0].Err, context.Canceled)
		}
		e.expect(p.b, pattern(p.long(), 2))
		e.succeed(cq, 1)
		e.ok(p.b.Send(e.ctx, []byte("kept")))
		e.succeed(other, 1)
		e.same("the other CQ's receive", kept, []byte("kept"))
	})
}

// Whichever of the cancel and the receive wins, both sides must agree on it.
func TestCancelRacesWithDelivery(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair(maxBuffered(64 * kib))
		rounds := scale(400, 30)
		var sent, received []byte
		briefly := func(i int, f func(context.Context) error) error {
			ctx, cancel := context.WithTimeout(e.ctx, time.Duration(i%17*i%400)*time.Microsecond)
			defer cancel()
			return f(ctx)
		}
		err := errors.Join(e.await(start(func() error {
			sender := start(func() error {
				for i := range rounds {
					msg := bytes.Repeat([]byte{byte(i)}, []int{p.long(), 100, 12 * kib}[i%3])
					err := briefly(i, func(ctx context.Context) error { return p.a.Send(ctx, msg) })
					clear(msg[1:])
					if err == nil {
						sent = append(sent, byte(i))
					} else if !errors.Is(err, context.DeadlineExceeded) {
						return err
					}
				}
				return p.a.Send(e.ctx, nil)
			})
			buf := make([]byte, p.long())
			for i := 0; e.ctx.Err() == nil; i++ {
				var n int
				err := briefly(i, func(ctx context.Context) (err error) { n, err = p.b.Recv(ctx, buf); return err })
				switch {
				case errors.Is(err, context.DeadlineExceeded) && p.b.Context().Err() == nil:
				case err != nil || n == 0:
					return errors.Join(err, <-sender)
				case bytes.Count(buf[:n], buf[:1]) != n:
					return fmt.Errorf("message %d changed after Send returned", buf[0])
				default:
					received = append(received, buf[0])
				}
			}
			return e.ctx.Err()
		})))
		if err != nil && unknownOutcome(context.Cause(p.a.Context()), context.Cause(p.b.Context())) {
			// A stalled machine used up the grace period, which ends the connection.
			if n := min(len(sent), len(received)); !bytes.Equal(sent[:n], received[:n]) {
				e.Fatalf("sent %v, received %v", sent, received)
			}
			return
		}
		e.ok(err)
		e.same("the numbers of the messages", received, sent)
	})
}

func unknownOutcome(causes ...error) bool {
	err := errors.Join(causes...)
	return err != nil && bytes.Contains([]byte(err.Error()), []byte("unknown"))
}

func TestCancelledAtomicsAreNeverReplayed(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		cq := p.da.NewCQ()
		r := e.alloc(p.db, 8, allRights).Remote()
		n := scale(500, 50)
		for i := range n {
			e.post(p.a, cq, weft.Op{Kind: weft.OpFetchAdd, Remote: r, Data: 1, Fence: true, ID: uint64(i)})
		}
		for i := n - 1; i > 0; i -= 2 {
			cq.Cancel(uint64(i))
		}
		var added, unknown uint64
		for id, c := range e.collect(cq, n) {
			if c.Err == nil {
				added++
			} else if e.is("fetch-add", c.Err, context.Canceled); id%2 == 0 {
				e.Fatalf("%d was not cancelled: %v", id, c.Err)
			} else if unknownOutcome(c.Err) {
				unknown++
			}
		}
		if total, err := p.a.FetchAdd(e.ctx, r, 0, 0); err != nil || total < added || total > added+unknown {
			e.Fatalf("%d additions succeeded and %d may have, and the word is %d (%v)", added, unknown, total, err)
		}
	})
}

func TestCancelUnderWayKeepsTheConnection(t *testing.T) {
	each(t, func(e *env) {
		v := e.victim()
		for _, name := range []string{"Write", "WriteNotify", "Read", "FetchAdd"} {
			e.ok(oneSided(e.ctx, v.conn, v.hosted, 0)[name]())
			v.freeze()
			err := oneSided(e.soon(stretch(3*moment)), v.conn, v.hosted, 0)[name]()
			e.is(name, err, context.DeadlineExceeded)
			e.says(err, "unknown")
			v.thaw()
		}
		e.ok(errOf(v.conn.FetchAdd(e.ctx, v.hosted, 0, 1))) // behind the late answers
	})
}

func TestCancelledReadLeavesItsBufferAlone(t *testing.T) {
	each(t, func(e *env) {
		n := scale(16*mib, mib)
		for _, delay := range []time.Duration{50 * time.Microsecond, 2 * time.Millisecond} {
			p := e.pair()
			r, buf := e.alloc(p.db, n, allRights), make([]byte, n)
			if err := p.a.Read(e.soon(delay), buf, r.Remote(), 0); err != nil {
				e.is("Read", err, context.DeadlineExceeded)
			}
			mine := bytes.Repeat([]byte{1}, n)
			copy(buf, mine)
			time.Sleep(moment)
			e.same("the buffer after Read returned", buf, mine)
		}
	})
}

package promises

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/allocs"
)

// request receives the next one.
func (e *env) request(s sides, want []byte) weft.Ref {
	e.Helper()
	buf := make([]byte, len(want))
	c := e.do(s.in, weft.Op{Kind: weft.OpRecv, Buf: buf})
	if e.same("request", buf[:c.N], want); c.Ref == (weft.Ref{}) {
		e.Fatalf("the request has no Ref: %+v", c)
	}
	return c.Ref
}

func answerOp(request weft.Ref, msg []byte) weft.Op {
	return weft.Op{Kind: weft.OpSend, Ref: request, Buf: msg}
}

func TestCallsOfAnySize(t *testing.T) {
	eachSides(t, func(e *env, s sides) {
		sizes, cq := []int{0, 200, 8 * kib, 40 * kib, longMessage, scale(2*mib, 600*kib)}, s.da.NewCQ()
		for i := range scale(3*36, 18) {
			question, reply := pattern(sizes[i%6], i), pattern(sizes[(i+i/6)%6], -i)
			buf, n := make([]byte, len(reply)), 0
			op := weft.Op{Kind: weft.OpCall, Buf: question[:len(question)/3], More: [][]byte{question[len(question)/3:]}, Answer: buf}
			called := start(func() (err error) {
				var c [1]weft.Completion
				switch (i + i/36) % 3 {
				case 0:
					c[0], err = s.client.Do(e.ctx, op)
				case 1:
					c[0].N, err = s.callFunc(question, func(size int) []byte { return buf[:size] })
				default:
					if _, err = s.client.Post(cq, op); err == nil {
						_, err = cq.Wait(e.ctx, c[:])
					}
				}
				n = c[0].N
				return errors.Join(err, c[0].Err)
			})
			e.do(s.back, answerOp(e.request(s, question), reply))
			e.ok(e.await(called))
			e.same(fmt.Sprint("answer ", i), buf[:n], reply)
		}
		e.works(s)
	})
}

func TestEachCallGetsItsOwnAnswer(t *testing.T) {
	eachSides(t, func(e *env, s sides) {
		const callers = 50
		rounds, stray := scale(20, 3), s.da.NewCQ()
		e.postOn(s.client, stray, weft.Op{Kind: weft.OpRecv, Buf: make([]byte, 8)})
		served := start(func() error {
			for range rounds {
				var answers []weft.Op
				for range callers {
					b := make([]byte, 8)
					c, err := s.in.Do(e.ctx, weft.Op{Kind: weft.OpRecv, Buf: b})
					if err != nil {
						return err
					}
					answers = append(answers, answerOp(c.Ref, b), answerOp(c.Ref, b))
				}
				for i := range answers { // backwards, and each twice
					if _, err := s.back.Do(e.ctx, answers[len(answers)-1-i]); err != nil {
						return err
					}
				}
			}
			return nil
		})
		e.together(callers, func(i int) error {
			for round := range rounds {
				question, got := binary.LittleEndian.AppendUint64(nil, uint64(i<<16|round)), make([]byte, 8)
				if _, err := s.client.Do(e.ctx, weft.Op{Kind: weft.OpCall, Buf: question, Answer: got}); err != nil || !bytes.Equal(got, question) {
					return fmt.Errorf("asked %x, and got %x: %w", question, got, err)
				}
			}
			return nil
		})
		e.ok(e.await(served))
		e.do(s.back, weft.Op{Kind: weft.OpSend, Buf: []byte("own")})
		if c := e.succeed(stray, 1)[0]; c.N != 3 {
			e.Fatalf("a receive took an answer: %+v", c)
		}
	})
}

func TestLateAnswersAreDroppedAndFreeTheirSender(t *testing.T) {
	eachSides(t, func(e *env, s sides) {
		for i := range scale(100, 40) { // several windows' worth
			ctx, cancel := context.WithCancel(e.ctx)
			buf := make([]byte, 32*kib)
			called := e.begin(ctx, s.client, weft.Op{Kind: weft.OpCall, Answer: buf})
			ref := e.request(s, nil)
			cancel()
			err := e.await(called)
			e.is("the call", err, context.Canceled)
			e.says(err, "call")
			e.do(s.back, answerOp(ref, pattern([]int{32 * kib, 32 * kib, 32 * kib, 100, mib}[i%5], i)))
			e.works(s)
			e.same("the abandoned buffer", buf, make([]byte, len(buf)))
		}
	})
}

func TestAnAnswerThatIsArrivingWhenItsCallEndsIsNotKept(t *testing.T) {
	eachSides(t, func(e *env, s sides) {
		if e.provider != tcp && e.provider != "shm" {
			e.Skip("an adapter holds the buffer of a long message, which so cannot be taken back")
		}
		const size = 16 * mib
		buf := make([]byte, size)
		for i := range 12 {
			answer := [][]byte{pattern(size, 1), e.alloc(s.db, size, 0).Bytes()}[i%2]
			ctx, cancel := context.WithCancel(e.ctx)
			called := e.begin(ctx, s.client, weft.Op{Kind: weft.OpCall, Answer: buf})
			answered := e.begin(e.ctx, s.back, answerOp(e.request(s, nil), answer))
			time.Sleep(time.Duration(i/2) * 300 * time.Microsecond)
			cancel()
			if err := e.await(called); err != nil {
				e.is("the call", err, context.Canceled)
			}
			clear(buf)
			e.ok(e.await(answered))
			e.works(s)
			e.same("the abandoned buffer", buf, make([]byte, size))
		}
		if copied := s.da.Stats().Copies.Bytes; copied >= size {
			e.Errorf("the client has kept %d bytes", copied)
		}
	})
}

func TestAnAnswerThatDoesNotFit(t *testing.T) {
	eachSides(t, func(e *env, s sides) {
		cq := s.da.NewCQ()
		for _, size := range []int{100, longMessage} {
			buf := make([]byte, 10)
			e.postOn(s.client, cq, weft.Op{Kind: weft.OpCall, Answer: buf})
			e.do(s.back, answerOp(e.request(s, nil), pattern(size, 1)))
			c := e.collect(cq, 1)[0]
			e.is("the call", c.Err, weft.ErrTruncated)
			e.says(c.Err, "CallFunc")
			if e.same("its start", buf, pattern(10, 1)); c.N != size || c.Kind != weft.OpCall {
				e.Fatalf("completed as %+v", c)
			}
		}
	})
}

func TestACallThatCannotBeAnsweredFails(t *testing.T) {
	eachSides(t, func(e *env, s sides) {
		cq := s.da.NewCQ()
		e.postOn(s.client, cq, weft.Op{Kind: weft.OpCall, Buf: make([]byte, longMessage), ID: 1})
		e.do(s.in, weft.Op{Kind: weft.OpPeek})
		cq.Cancel(1)
		e.is("a call whose request was withdrawn", e.collect(cq, 1)[1].Err, context.Canceled)
		e.eventually("the request has gone", func() bool {
			return errors.Is(errOf(s.in.Do(e.ctx, weft.Op{Kind: weft.OpPeek, NoWait: true})), weft.ErrEmpty)
		})
		called := e.begin(e.ctx, s.client, weft.Op{Kind: weft.OpCall})
		e.request(s, nil)
		e.ok(s.closeServer())
		err := e.await(called)
		e.is("a call to a peer that closes", err, io.EOF)
		e.says(err, "call", "closed")
	})
}

func TestClosingEndsACall(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		called := start(func() error { return errOf(p.a.Call(e.ctx, nil, nil)) })
		e.says(p.b.Answer(e.ctx, weft.Ref{}, nil), "not the request of a call")
		e.do(p.b, weft.Op{Kind: weft.OpRecv})
		e.ok(p.a.Close())
		e.is("the call", e.await(called), net.ErrClosed)
	})
}

func TestOnlyThePeerThatWasAskedCanAnswer(t *testing.T) {
	each(t, func(e *env) {
		c, other := e.couple(), e.node()
		buf, n := make([]byte, 8), 0
		called := start(func() (err error) { n, err = c.toB.Call(e.ctx, 7, []byte("?"), buf); return err })
		s, err := c.b.Recv(e.ctx, make([]byte, 1), weft.Match{Tag: 7})
		e.ok(err)
		e.ok(e.peer(other, c.a).Answer(e.ctx, s.Ref, []byte("wrong")))
		e.reaches(other, c.a, nil)
		e.ok(s.From.Answer(e.ctx, s.Ref, []byte("right")))
		e.ok(e.await(called))
		e.same("answer", buf[:n], []byte("right"))
	})
}

// A Recv that keeps coming back polls for its message itself.
func TestABusyRecvCanAnswer(t *testing.T) {
	each(t, func(e *env) {
		c := e.couple()
		cq, done, buf, answer := c.a.d.NewCQ(), make([]weft.Completion, 1), make([]byte, 8), make([]byte, 8)
		for i := range scale(300, 30) {
			e.postOn(c.toB, cq, weft.Op{Kind: weft.OpCall, Tag: uint64(i), Buf: pattern(8, i), Answer: answer})
			s, err := c.b.Recv(e.ctx, buf, weft.Match{Ignore: 1<<64 - 1})
			if e.ok(err); s.Ref == (weft.Ref{}) || s.Tag != uint64(i) || s.From != c.toA {
				e.Fatalf("request %d came as %+v", i, s)
			}
			e.ok(s.From.Answer(e.ctx, s.Ref, buf[:s.N]))
			e.ok(errOf(cq.Wait(e.ctx, done)))
			e.ok(done[0].Err)
			e.same("answer", answer[:done[0].N], pattern(8, i))
		}
	})
}

func TestCallsAndListsAllocateNothing(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector allocates")
	}
	alone(t, func(e *env) {
		p := e.pair()
		cq, done, b := p.da.NewCQ(), make([]weft.Completion, 1), make([]byte, 64)
		far := e.alloc(p.db, 128, allRights).Remote()
		more, blocks := [][]byte{make([]byte, 8)}, []weft.Block{{Buf: b, Remote: far}, {Buf: b, Remote: far, Offset: 64}}
		step := func() {
			e.must(errOf(p.a.Post(cq, weft.Op{Kind: weft.OpCall, More: more, Answer: b})))
			c, err := p.b.Do(e.ctx, weft.Op{Kind: weft.OpRecv, More: more})
			e.must(err)
			e.must(p.b.Answer(e.ctx, c.Ref, more[0]))
			e.must(errOf(cq.Wait(e.ctx, done)))
			e.must(errOf(p.a.Do(e.ctx, weft.Op{Kind: weft.OpWriteNotify, Level: weft.Delivered, Blocks: blocks})))
			e.must(errOf(p.b.WaitNotice(e.ctx)))
		}
		if n := allocs.Steady(20, step); n != 0 {
			e.Errorf("%v allocations", n)
		}
	})
}

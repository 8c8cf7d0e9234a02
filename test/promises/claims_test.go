package promises

import (
	"context"
	"errors"
	"testing"

	"github.com/weft/weft"
)

func TestPeekClaimAndDiscard(t *testing.T) {
	eachSides(t, func(e *env, s sides) {
		for _, kind := range []weft.Kind{weft.OpRecv, weft.OpPeek, weft.OpClaim, weft.OpDiscard, weft.OpNotice} {
			e.is(kind.String(), errOf(s.in.Do(e.ctx, weft.Op{Kind: kind, NoWait: true})), weft.ErrEmpty)
		}
		out, in := s.da.NewCQ(), s.db.NewCQ()
		for _, size := range []int{10, 20 * kib, longMessage} {
			e.postOn(s.in, in, weft.Op{Kind: weft.OpPeek}, weft.Op{Kind: weft.OpPeek, ID: 1}, weft.Op{Kind: weft.OpClaim, ID: 2}, weft.Op{Kind: weft.OpDiscard, ID: 3})
			for i := range 3 {
				e.postOn(s.client, out, weft.Op{Kind: weft.OpSend, Buf: pattern(size+i, i), ID: uint64(i)})
			}
			seen := e.succeed(in, 4)
			if seen[0].N != size || seen[1].N != size || seen[2].N != size || seen[3].N != size+1 {
				e.Fatalf("for messages of %d bytes and more: %+v", size, seen)
			}
			buf := make([]byte, size+2)
			e.same("the one behind both", buf[:e.do(s.in, weft.Op{Kind: weft.OpRecv, Buf: buf}).N], pattern(size+2, 2))
			take := weft.Op{Kind: weft.OpRecv, Buf: buf, Ref: seen[2].Ref}
			e.same("the claimed one", buf[:e.do(s.in, take).N], pattern(size, 0))
			e.says(errOf(s.in.Do(e.ctx, take)), "no claimed message")
			e.succeed(out, 3)
		}
		e.works(s)
	})
}

func TestDiscardingFreesTheWindowAndTheSender(t *testing.T) {
	eachSides(t, func(e *env, s sides) {
		msg := make([]byte, scale(64*mib, mib))
		for i := range 40 {
			size := []int{100 * kib, len(msg)}[i%2]
			sent := e.begin(e.ctx, s.client, weft.Op{Kind: weft.OpSend, Buf: msg[:size]})
			op := weft.Op{Kind: weft.OpDiscard}
			if i%4 < 2 {
				op.Ref = e.do(s.in, weft.Op{Kind: weft.OpClaim}).Ref
			}
			if c := e.do(s.in, op); c.N != size {
				e.Fatalf("discarded %+v, want %d bytes", c, size)
			}
			e.ok(e.await(sent))
		}
		if got := s.stats(); got.Receives.Ops != 0 || got.Errors["truncated"] != 0 {
			e.Errorf("discards count as %+v", got)
		}
		e.works(s)
	})
}

func TestAClaimedMessageThatIsWithdrawn(t *testing.T) {
	eachSides(t, func(e *env, s sides) {
		ctx, cancel := context.WithCancel(e.ctx)
		sent := e.begin(ctx, s.client, weft.Op{Kind: weft.OpSend, Buf: make([]byte, longMessage)})
		claim := e.do(s.in, weft.Op{Kind: weft.OpClaim})
		cancel()
		e.is("the send", e.await(sent), context.Canceled)
		e.works(s)
		e.says(errOf(s.in.Do(e.ctx, weft.Op{Kind: weft.OpRecv, Buf: make([]byte, claim.N), Ref: claim.Ref})), "withdrawn")
	})
}

func TestAClaimOutlastsACancelledReceive(t *testing.T) {
	eachSides(t, func(e *env, s sides) {
		if e.provider != tcp && e.provider != "shm" {
			e.Skip("an adapter holds the buffer of a long message, which so cannot be taken back")
		}
		msg, buf, cq := pattern(16*mib, 1), make([]byte, 16*mib), s.db.NewCQ()
		sent := e.begin(e.ctx, s.client, weft.Op{Kind: weft.OpSend, Buf: msg})
		take := weft.Op{Kind: weft.OpRecv, Buf: buf, Ref: e.do(s.in, weft.Op{Kind: weft.OpClaim}).Ref}
		e.postOn(s.in, cq, take)
		cq.Cancel(0)
		if err := e.collect(cq, 1)[0].Err; err != nil {
			e.is("the receive", err, context.Canceled)
			e.is("another", errOf(s.in.Do(e.ctx, weft.Op{Kind: weft.OpPeek, NoWait: true})), weft.ErrEmpty)
			e.do(s.in, take)
		}
		e.ok(e.await(sent))
		e.same("the message", buf, msg)
		e.works(s)
	})
}

func TestARequestThatIsDiscardedCanBeAnswered(t *testing.T) {
	eachSides(t, func(e *env, s sides) {
		cq, buf := s.da.NewCQ(), make([]byte, 9)
		e.postOn(s.client, cq, weft.Op{Kind: weft.OpCall, Buf: make([]byte, mib), Answer: buf})
		for range 2 { // the second finds it waiting
			if got := e.do(s.in, weft.Op{Kind: weft.OpPeek}); got.Ref != (weft.Ref{}) {
				e.Errorf("a peek gave a Ref to answer: %+v", got)
			}
		}
		claim := e.do(s.in, weft.Op{Kind: weft.OpClaim}).Ref
		e.says(errOf(s.back.Do(e.ctx, answerOp(claim, nil))), "claim")
		e.do(s.back, answerOp(e.do(s.in, weft.Op{Kind: weft.OpDiscard, Ref: claim}).Ref, []byte("too large")))
		e.succeed(cq, 1)
		e.same("answer", buf, []byte("too large"))
	})
}

func TestPeekMatchesAsAReceiveDoes(t *testing.T) {
	each(t, func(e *env) {
		c := e.couple()
		for tag := range uint64(3) {
			e.ok(c.toB.Send(e.ctx, tag, make([]byte, tag)))
		}
		if got := e.do(c.b, weft.Op{Kind: weft.OpPeek, Tag: 2}); got.From != c.toA || got.Tag != 2 || got.N != 2 {
			e.Fatalf("peeked at %+v", got)
		}
		if _, err := c.toA.Do(e.ctx, weft.Op{Kind: weft.OpPeek, Tag: 3, NoWait: true}); !errors.Is(err, weft.ErrEmpty) {
			e.Fatalf("a peek for another tag: %v", err)
		}
		for tag := range uint64(3) {
			e.gets(c.b, anything, c.toA, tag, make([]byte, tag))
		}
	})
}

package promises

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/allocs"
)

// What an Endpoint and its peers can do.

func TestEndpointConnectsOnFirstUse(t *testing.T) {
	each(t, func(e *env) {
		c := e.couple()
		if e.peer(c.a, c.b) != c.toB || c.toB.Addr().String() != c.b.Addr().String() || c.toB.Info().Provider != "" {
			e.Fatalf("before any use the peer is %v, with %+v", c.toB, c.toB.Info())
		}
		e.reaches(c.a, c.b, nil)
		eager := c.toB.Info().EagerLimit
		for _, size := range []int{1, 64, 4 * kib, eager, eager + 1, scale(3*mib, longMessage)} {
			e.reaches(c.a, c.b, pattern(size, 1))
			e.reaches(c.b, c.a, pattern(size, 2))
		}
		e.ok(errors.Join(c.a.Close(), c.b.Close()))
	})
}

func TestPostsBeforeTheConnectionKeepTheirOrder(t *testing.T) {
	each(t, func(e *env) {
		c := e.couple()
		r, cq := e.alloc(c.b.d, 16, allRights), c.a.d.NewCQ()
		foreign := e.alloc(c.a.d, 8, allRights).Remote()
		read := make([]byte, 8)
		ops := []weft.Op{
			{Kind: weft.OpWrite, Buf: pattern(8, 1), Remote: r.Remote()},
			{Kind: weft.OpRead, Buf: read, Remote: r.Remote()},
			{Kind: weft.OpFetchAdd, Remote: r.Remote(), Offset: 8, Data: 5},
		}
		for i := range 50 {
			ops = append(ops, weft.Op{Kind: weft.OpSend, Tag: uint64(i), Buf: pattern(i*i*3, i)})
		}
		for i := range ops {
			ops[i].ID = uint64(i)
		}
		e.postOn(c.toB, cq, ops...)
		for i := range 50 {
			e.gets(c.b, anything, c.toA, uint64(i), pattern(i*i*3, i))
		}
		e.succeed(cq, len(ops))
		e.same("read", read, pattern(8, 1))

		fresh := e.peer(e.nodeAt(c.a.d, anyPort(), nil), c.b)
		e.is("a first use with another domain's handle", fresh.Write(e.ctx, read, foreign, 0), weft.ErrAccess)
		e.is("out of bounds", fresh.Write(e.ctx, read, r.Remote(), 9), weft.ErrRange)
		e.ok(fresh.Write(e.ctx, read, r.Remote(), 0))
	})
}

func TestTagsMasksAndSenders(t *testing.T) {
	each(t, func(e *env) {
		server, x, y := e.node(), e.node(), e.node()
		fromX, fromY := e.peer(server, x), e.peer(server, y)
		sends := []struct {
			by   node
			from *weft.Peer
			tag  uint64
		}{{x, fromX, 0x11}, {y, fromY, 0x11}, {x, fromX, 0x21}, {y, fromY, 0x22}, {x, fromX, 0}, {y, fromY, math.MaxUint64}, {x, fromX, 0x11}}
		// Each receive takes the send of the given number, whichever come first.
		receives := []struct {
			weft.Match
			send int
		}{
			{weft.Match{Tag: math.MaxUint64}, 5}, {weft.Match{From: fromY, Tag: 0x11}, 1}, {weft.Match{From: fromY, Tag: 0x2f, Ignore: 0xf}, 3},
			{weft.Match{}, 4}, {weft.Match{Tag: 0x01, Ignore: 0xf0}, 0}, {weft.Match{Tag: 0x11}, 6}, {anything, 2},
		}
		sendAll := func() {
			for i, s := range sends {
				e.ok(e.peer(s.by, server).Send(e.ctx, s.tag, pattern(i+1, i)))
				e.reaches(s.by, server, nil) // so it has arrived
			}
		}
		sendAll()
		for _, r := range receives {
			e.gets(server, r.Match, sends[r.send].from, sends[r.send].tag, pattern(r.send+1, r.send))
		}
		cq := server.d.NewCQ()
		receives[6].Match = weft.Match{Tag: 0x21} // or it would take the message that follows each send
		for i, r := range receives {
			var on poster = server
			if r.From != nil {
				on = r.From
			}
			e.postOn(on, cq, weft.Op{Kind: weft.OpRecv, Buf: make([]byte, 8), Tag: r.Tag, Ignore: r.Ignore, ID: uint64(i)})
		}
		sendAll()
		for id, c := range e.succeed(cq, len(receives)) {
			if i := receives[id].send; c.N != i+1 || c.Tag != sends[i].tag || c.From != sends[i].from {
				e.Errorf("receive %d completed as %+v, want send %d", id, c, i)
			}
		}
		e.empty(server)
	})
}

func TestEndpointReceivesOfUnknownSize(t *testing.T) {
	each(t, func(e *env) {
		c := e.couple()
		cq, sizes := c.a.d.NewCQ(), []int{0, 100, 20 * kib, longMessage}
		for round := range 2 {
			for i, size := range sizes {
				e.postOn(c.toB, cq, weft.Op{Kind: weft.OpSend, Tag: uint64(i), Buf: pattern(size, i), ID: uint64(i)})
			}
			for i := len(sizes) - 1; i >= 0; i-- {
				var buf []byte
				s, err := c.b.RecvFunc(e.ctx, func(n int) []byte { buf = make([]byte, n>>round); return buf }, weft.Match{Tag: uint64(i)})
				if round == 1 && i > 0 {
					e.is("a short buffer", err, weft.ErrTruncated)
				} else {
					e.ok(err)
				}
				if s != (weft.Status{From: c.toA, Tag: uint64(i), N: sizes[i]}) {
					e.Fatalf("status %+v for message %d", s, i)
				}
				e.same("message", buf, pattern(sizes[i], i)[:sizes[i]>>round])
			}
			e.succeed(cq, len(sizes))
		}
	})
}

func TestPeersShareARegion(t *testing.T) {
	each(t, func(e *env) {
		const clients, size, adds = 10, 20 * kib, 20 // more than an endpoint polls
		server := e.node()
		nodes, peers := e.clients(clients, server)
		for _, kind := range regionKinds {
			r := e.region(server.d, kind, 16+clients*size)
			var winners atomic.Int32
			e.together(clients, func(i int) error {
				p, off, got := peers[i], int64(16+i*size), make([]byte, size)
				err := errors.Join(p.Write(e.ctx, pattern(size, -i), r.Remote(), off), p.Read(e.ctx, got, r.Remote(), off))
				if string(got) != string(pattern(size, -i)) {
					return errors.Join(err, errors.New("a read missed the write before it"))
				}
				for range adds {
					err = errors.Join(err, errOf(p.FetchAdd(e.ctx, r.Remote(), 0, 1)))
				}
				old, swapErr := p.CompareSwap(e.ctx, r.Remote(), 8, 0, 1)
				if old == 0 {
					winners.Add(1)
				}
				return errors.Join(err, swapErr, p.WriteNotify(e.ctx, pattern(size, i), r.Remote(), off, uint64(i)))
			})
			cq := server.d.NewCQ()
			for i := range clients {
				var n weft.Notice
				if i%2 == 0 {
					var err error
					n, err = server.WaitNotice(e.ctx)
					e.ok(err)
				} else {
					e.postOn(server, cq, weft.Op{Kind: weft.OpNotice})
					c := e.succeed(cq, 1)[0]
					n = weft.Notice{Data: c.Data, Len: c.N, From: c.From}
				}
				if n.Len != size || n.From != e.peer(server, nodes[n.Data]) {
					e.Fatalf("notice %+v", n)
				}
				e.same("noticed write", r.Bytes()[16+int(n.Data)*size:][:size], pattern(size, int(n.Data)))
			}
			if sum := binary.NativeEndian.Uint64(r.Bytes()); sum != clients*adds || winners.Load() != 1 {
				e.Errorf("%s: the sum is %d, and %d swaps won", kind, sum, winners.Load())
			}
			e.ok(e.returns(r.Close))
			e.is("a closed region", peers[0].Write(e.ctx, make([]byte, 8), r.Remote(), 0), weft.ErrAccess)
		}
	})
}

func TestDeliveredSendToAPeerWaitsForItsReceive(t *testing.T) {
	each(t, func(e *env) {
		c := e.couple()
		cq := c.a.d.NewCQ()
		for _, size := range []int{8, 20 * kib, longMessage} {
			e.postOn(c.toB, cq, weft.Op{Kind: weft.OpSend, Level: weft.Delivered, Tag: 9, Buf: pattern(size, 1)})
			e.reaches(c.a, c.b, nil)
			e.is("before the receive", errOf(cq.Wait(e.soon(moment), make([]weft.Completion, 1))), context.DeadlineExceeded)
			e.gets(c.b, weft.Match{Tag: 9}, c.toA, 9, pattern(size, 1))
			e.succeed(cq, 1)
		}
	})
}

func TestEndpointSendsToItself(t *testing.T) {
	each(t, func(e *env) {
		n := e.node()
		for _, size := range []int{0, 100, longMessage} {
			e.reaches(n, n, pattern(size, 1))
		}
		r, self := e.alloc(n.d, 8, allRights), e.peer(n, n)
		e.ok(self.WriteNotify(e.ctx, pattern(8, 1), r.Remote(), 0, 3))
		if notice, err := n.WaitNotice(e.ctx); err != nil || notice.From != self {
			e.Fatalf("notice %+v, error %v", notice, err)
		}
		e.ok(e.returns(self.Close))
		e.reaches(n, n, nil)
		e.ok(e.returns(n.Close))
	})
}

func TestCancelsOnAnEndpoint(t *testing.T) {
	each(t, func(e *env) {
		c := e.couple()
		e.is("a long send with no receive", c.toB.Send(e.soon(moment), 1, make([]byte, longMessage)), context.DeadlineExceeded)
		e.is("a wait for a notice", errOf(c.b.WaitNotice(e.soon(moment))), context.DeadlineExceeded)
		cq := c.b.d.NewCQ()
		e.postOn(c.b, cq, weft.Op{Kind: weft.OpRecv, Tag: 2, ID: 1})
		e.postOn(c.toA, cq, weft.Op{Kind: weft.OpRecv, Tag: 2, ID: 2}, weft.Op{Kind: weft.OpSend, Buf: make([]byte, longMessage), ID: 3})
		cq.Cancel(1)
		e.is("Cancel", e.collect(cq, 1)[1].Err, context.Canceled)
		e.ok(e.returns(cq.Close))
		for _, done := range e.collect(cq, 2) {
			e.is("closing the CQ", done.Err, context.Canceled)
		}
		e.reaches(c.a, c.b, nil)
		e.reaches(c.b, c.a, nil)
		e.empty(c.a)
		e.empty(c.b)
		if err := context.Cause(c.toB.Context()); err != nil {
			e.Error("the connection has ended:", err)
		}
	})
}

func TestEndpointRefusesMistakes(t *testing.T) {
	each(t, func(e *env) {
		c := e.couple()
		cq := c.a.d.NewCQ()
		e.is("a send on the endpoint", errOf(c.a.Post(cq, weft.Op{Kind: weft.OpSend})), errors.ErrUnsupported)
		e.is("a notice on a peer", errOf(c.toB.Post(cq, weft.Op{Kind: weft.OpNotice})), errors.ErrUnsupported)
		e.is("a tag on a Conn", errOf(e.connect(c.a.d, c.b.d, nil).a.Post(cq, weft.Op{Kind: weft.OpSend, Tag: 1})), errors.ErrUnsupported)
		e.says(errOf(c.a.Recv(e.ctx, nil, weft.Match{From: c.toA})), "another endpoint")
		e.says(errOf(c.a.Peer(anyPort())), "port")
		e.says(errOf(c.a.Peer(host())), "host:port")
		e.is("a tiny cap", errOf(c.a.d.Endpoint(anyPort(), &weft.EndpointConfig{MaxBuffered: 1})), weft.ErrRange)
		e.reaches(c.a, c.b, nil)
	})
}

// Every sender's messages must come once each and in order, whoever receives them.
func TestManyPeersAndManyReceivers(t *testing.T) {
	each(t, func(e *env) {
		const clients = 10
		rounds := scale(150, 15)
		server := e.node(maxBuffered(64 * kib))
		size := func(i int) int { return 8 + i%7*i%5*9*kib }
		nodes, peers := e.clients(clients, server)
		e.together(2*clients, func(k int) error {
			tag, buf := uint64(k%clients), make([]byte, 40*kib)
			for i := range rounds {
				if k < clients {
					binary.LittleEndian.PutUint64(buf, uint64(i))
					if err := peers[k].Send(e.ctx, tag, buf[:size(i)]); err != nil {
						return err
					}
					continue
				}
				s, err := server.Recv(e.ctx, buf, weft.Match{Tag: tag})
				if got := binary.LittleEndian.Uint64(buf); err != nil || got != uint64(i) || s.N != size(i) || s.From.String() != nodes[tag].Addr().String() {
					return errors.Join(err, fmt.Errorf("message %d of tag %d came as number %d, %+v", i, tag, got, s))
				}
			}
			return nil
		})
		e.empty(server)
	})
}

func TestEndpointAllocatesNothing(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector allocates")
	}
	alone(t, func(e *env) {
		c := e.couple()
		cq, done := c.b.d.NewCQ(), make([]weft.Completion, 1)
		r := e.alloc(c.b.d, longMessage, allRights, weft.Counted())
		src, dst, writes := e.alloc(c.a.d, longMessage, weft.Local).Bytes(), r.Bytes(), uint64(0)
		posted := func(size int) func() {
			return func() {
				e.must(errOf(c.toA.Post(cq, weft.Op{Kind: weft.OpRecv, Tag: 1, Buf: dst})))
				e.must(c.toB.Send(e.ctx, 1, src[:size]))
				e.must(errOf(cq.Wait(e.ctx, done)))
			}
		}
		for name, step := range map[string]func(){
			"a short message": posted(64),
			"a long message":  posted(longMessage),
			"tags out of order": func() {
				e.must(c.toB.Send(e.ctx, 1, src[:64]))
				e.must(c.toB.Send(e.ctx, 2, src[:64]))
				e.must(errOf(c.b.Recv(e.ctx, dst, weft.Match{Tag: 2})))
				e.must(errOf(c.b.Recv(e.ctx, dst, weft.Match{From: c.toA, Tag: 1})))
			},
			"one-sided operations": func() {
				e.must(c.toB.Write(e.ctx, src[:64], r.Remote(), 0))
				e.must(c.toB.Read(e.ctx, src[:64], r.Remote(), 0))
				e.must(errOf(c.toB.FetchAdd(e.ctx, r.Remote(), 0, 1)))
				e.must(c.toB.WriteNotify(e.ctx, src[:64], r.Remote(), 0, 1))
				e.must(errOf(c.b.WaitNotice(e.ctx)))
				writes += 2
				e.must(r.WaitWrites(e.ctx, writes))
			},
		} {
			if n := allocs.Steady(scale(50, 10), step); n != 0 {
				e.Errorf("%s: %v allocations", name, n)
			}
		}
	})
}

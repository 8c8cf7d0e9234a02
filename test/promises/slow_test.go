package promises

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/weft/weft"
)

// One slow operation or peer costs only itself. Nothing here is timed: a proxy counts the
// bytes that pass, or holds them.

// crawl is a path of about 30 MB/s.
var crawl = shape{delay: time.Millisecond}

func TestSmallWorkPassesBulk(t *testing.T) {
	top := overTCP(t)
	const size = 64 * mib
	for _, bulk := range []string{"write", "read", "hosted read", "send"} {
		top.run(bulk, func(e *env) {
			p, x := e.proxied(e.open(), e.open(), crawl, weft.CRCAuto)
			r, buf, way := e.region(p.db, "alloc", size).Remote(), make([]byte, size), toListener
			ctx, cancel := context.WithCancel(e.ctx)
			defer cancel()
			call := func() error { return p.a.Write(ctx, buf, r, 0) }
			switch bulk {
			case "hosted read":
				r = e.region(p.db, "hosted", size).Remote()
				fallthrough
			case "read":
				call, way = func() error { return p.a.Read(ctx, buf, r, 0) }, toDialer
			case "send":
				call = func() error { return p.a.Send(ctx, buf) }
				start(func() error { return errOf(p.b.Recv(ctx, make([]byte, size))) })
			}
			done := start(call)
			e.eventually("the bulk moves", func() bool { return x.passed[way].Load() > mib })
			for name, small := range oneSided(e.ctx, p.a, e.alloc(p.db, 8, allRights).Remote(), 0) {
				before := x.passed[way].Load()
				e.ok(small())
				// The rest is for the buffer of the proxy's own socket, which weft cannot bound.
				if passed := x.passed[way].Load() - before; passed > 10*mib {
					e.Errorf("a small %s waited for %d bytes", name, passed)
				}
			}
			cancel()
			e.is("the bulk", e.await(done), context.Canceled)
			e.usable(p)
		})
	}
}

func TestACancelledReceiveLosesNothing(t *testing.T) {
	top := overTCP(t)
	for _, crc := range []weft.CRC{weft.CRCOff, weft.CRCOn} {
		for _, at := range []int64{100 * kib, 700 * kib} { // in the head, and after it
			e := newEnv(top.T, tcp)
			p, x := e.proxied(e.open(), e.open(), shape{}, crc)
			msg, first := pattern(mib, 1), make([]byte, mib)
			x.set(stall, toListener, at)
			ctx, cancel := context.WithCancel(e.ctx)
			received := start(func() error { return errOf(p.b.Recv(ctx, first)) })
			e.blocked("Recv", received)
			back := x.passed[toDialer].Load()
			sent := start(func() error { return p.a.Send(e.ctx, msg) })
			e.eventually("the message stalls", x.struck.Load)
			e.eventually("the receiver asks for the rest", func() bool { return x.passed[toDialer].Load() > back })
			e.blocked("Recv", received)
			cancel()
			e.is("Recv", e.await(received), context.Canceled)
			clear(first)
			x.resume()
			e.ok(e.await(sent))
			e.ok(p.a.Send(e.ctx, []byte("next")))
			e.expect(p.b, msg)
			e.expect(p.b, []byte("next"))
			e.same("the cancelled receive's buffer", first, make([]byte, mib))
		}
	}
}

func TestCloseReportsAMessageThatWasGivenBackAndThrownAway(t *testing.T) {
	e := overTCP(t)
	p, x := e.proxied(e.open(), e.open(), shape{}, weft.CRCAuto)
	x.set(stall, toListener, 700*kib)
	ctx, cancel := context.WithCancel(e.ctx)
	received := start(func() error { return errOf(p.b.Recv(ctx, make([]byte, mib))) })
	sent := start(func() error { return p.a.Send(e.ctx, make([]byte, mib)) })
	e.eventually("the message stalls", x.struck.Load)
	cancel()
	e.is("Recv", e.await(received), context.Canceled)
	closed := start(p.b.Close)
	e.is("its connection", e.ended(p.b), net.ErrClosed)
	x.resume()
	e.ok(e.await(closed))
	if errors.Join(e.await(sent), p.a.Close()) == nil {
		e.Error("the sender takes it for delivered")
	}
}

func TestAStalledSenderHoldsNoReceiveFromAnyone(t *testing.T) {
	e := overTCP(t)
	server, slow, quick := e.node(), e.node(), e.node()
	x := e.proxy(server.Addr().String(), shape{})
	toServer, msg, buf := e.peerAt(slow, x.addr()), pattern(mib, 1), make([]byte, mib)
	receivers := []func() (weft.Status, error){
		func() (weft.Status, error) { return server.Recv(e.ctx, buf, anything) },
		func() (weft.Status, error) { return server.RecvFunc(e.ctx, func(int) []byte { return buf }, anything) },
		func() (s weft.Status, err error) {
			for err = context.DeadlineExceeded; errors.Is(err, context.DeadlineExceeded) && e.ctx.Err() == nil; {
				s, err = server.Recv(e.soon(5*time.Millisecond), buf, anything)
			}
			return s, err
		},
	}
	for _, recv := range receivers {
		takes := func(tag uint64, want []byte) error {
			s, err := recv()
			if err == nil && (s.Tag != tag || string(buf[:s.N]) != string(want)) {
				e.Errorf("got %d bytes with tag %d, want %d with %d", s.N, s.Tag, len(want), tag)
			}
			return err
		}
		x.struck.Store(false)
		x.set(stall, toListener, 500*kib)
		first := start(func() error { return takes(3, []byte("quick")) })
		cq := slow.d.NewCQ()
		e.postOn(toServer, cq, weft.Op{Kind: weft.OpSend, Tag: 1, Buf: msg}, weft.Op{Kind: weft.OpSend, Tag: 2, Buf: []byte("behind"), ID: 1})
		e.eventually("the message stalls", x.struck.Load)
		for range 2 {
			e.ok(e.peer(quick, server).Send(e.ctx, 3, []byte("quick")))
		}
		e.ok(e.await(first))
		e.ok(takes(3, []byte("quick")))
		rest := start(func() error { return takes(1, msg) })
		e.blocked("a receive", rest)
		x.resume()
		e.ok(e.await(rest))
		e.ok(takes(2, []byte("behind")))
		e.succeed(cq, 2)
	}
}

func TestClosingCountsFromTheLastProgress(t *testing.T) {
	e := overTCP(t)
	limit := stretch(time.Second)
	p, x := e.proxied(e.open(closeTimeout(limit)), e.open(), shape{delay: limit / 50, piece: 2 * kib}, weft.CRCAuto)
	msg := pattern(250*kib, 1) // it takes two and a half times the limit, in the sockets' buffers
	e.ok(p.a.Send(e.ctx, msg))
	before := p.a.Progress()
	if e.ok(p.a.Close()); p.a.Progress() == before || x.passed[toListener].Load() < 250*kib {
		e.Error("nothing seemed to move")
	}
	e.expect(p.b, msg)
}

func TestPlainCloseOutlastsThePeersSends(t *testing.T) {
	e := overTCP(t)
	p, msg := e.connect(e.open(), e.open(), &weft.ConnConfig{Wire: weft.WirePlain}), pattern(60*kib, 1)
	const n = 48 // more than the receiver buffers
	closed := start(func() error {
		for range n {
			if err := p.a.Send(e.ctx, msg); err != nil {
				return err
			}
		}
		return p.a.Close()
	})
	for range 3 {
		e.blocked("Close", closed)
		e.ok(p.b.Send(e.ctx, []byte("hi")))
	}
	for range n {
		e.expect(p.b, msg)
	}
	e.ok(e.await(closed))
}

package promises

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft"
)

// Promise 8: Close loses nothing.

func TestPeerReceivesEverythingThenEOF(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		r := e.alloc(p.db, 100*kib, allRights)
		cq := p.da.NewCQ()
		for i := range 100 {
			e.ok(p.a.Send(e.ctx, pattern(i*20, i)))
		}
		e.post(p.a, cq, weft.Op{Kind: weft.OpWriteNotify, Buf: pattern(100*kib, 1), Remote: r.Remote(), Data: 5})
		e.ok(e.returns(p.a.Close)) // though the peer calls nothing
		e.succeed(cq, 1)
		e.same("write", r.Bytes(), pattern(100*kib, 1))
		e.ok(e.returns(p.da.Close))

		for i := range 100 {
			e.expect(p.b, pattern(i*20, i))
		}
		if n, err := p.b.WaitNotice(e.ctx); err != nil || n.Data != 5 {
			e.Fatalf("WaitNotice = %+v, %v", n, err)
		}
		for _, err := range []error{errOf(p.b.Recv(e.ctx, nil)), errOf(p.b.WaitNotice(e.ctx)), errOf(p.b.Recv(e.ctx, nil))} {
			if err != io.EOF { //nolint:errorlint // promised to be exactly this
				e.Errorf("got %v, want exactly io.EOF", err)
			}
		}
		e.is("cause", e.ended(p.b), io.EOF)
		e.is("Send", p.b.Send(e.ctx, nil), io.EOF)
		e.ok(e.returns(p.b.Close))
	})
}

func TestClosingTogetherLogsNoLostPeer(t *testing.T) {
	each(t, func(e *env) {
		var log logbook
		rounds := scale(40, 4)
		for round := range rounds {
			p := e.pair(log.debug)
			e.together(2, func(i int) error {
				time.Sleep(time.Duration(i*(round%8)) * 20 * time.Microsecond)
				return []*weft.Conn{p.a, p.b}[i].Close()
			})
		}
		if text := log.String(); strings.Count(text, "disconnected") != 2*rounds || strings.Contains(text, "peer lost") {
			e.Errorf("%d orderly closes logged:\n%s", 2*rounds, text)
		}
	})
}

func TestCloseDrainsPostedSends(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair(maxBuffered(64 * kib))
		cq := p.da.NewCQ()
		msg := func(i int) []byte { return pattern([]int{10 * kib, p.long(), 1}[i%3], i) }
		for i := range 30 {
			e.post(p.a, cq, weft.Op{Kind: weft.OpSend, Buf: msg(i), ID: uint64(i)})
		}
		closed := start(p.a.Close)
		e.blocked("Close with messages to deliver", closed)
		for i := range 30 {
			e.expect(p.b, msg(i))
		}
		e.ok(e.await(closed))
		e.succeed(cq, 30)
		e.is("Recv", errOf(p.b.Recv(e.ctx, nil)), io.EOF)
	})
}

func TestCloseReportsWhatWasNeverReceived(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair(closeTimeout(3 * moment))
		cq := p.da.NewCQ()
		e.post(p.a, cq, weft.Op{Kind: weft.OpSend, Buf: make([]byte, p.long())})
		if e.returns(p.a.Close) == nil || e.collect(cq, 1)[0].Err == nil {
			e.Error("Close or the completion claims that an unreceived message arrived")
		}
		if n, err := p.b.Recv(e.ctx, make([]byte, p.long())); err == nil {
			e.Errorf("received %d bytes that were never sent", n)
		}
		e.ok(p.a.Close())
	})
}

func TestEndingAConnectionReleasesBlockedCalls(t *testing.T) {
	each(t, func(e *env) {
		for _, c := range []struct {
			name string
			end  func(pair)
			want error
		}{
			{"Close", func(p pair) { _ = p.a.Close() }, net.ErrClosed},
			{"Abort", func(p pair) { p.a.Abort() }, net.ErrClosed},
			{"Domain.Close", func(p pair) { _ = p.da.Close() }, net.ErrClosed},
			{"the peer's Close", func(p pair) { _ = p.b.Close() }, io.EOF},
			{"the peer's Domain.Close", func(p pair) { _ = p.db.Close() }, io.EOF},
			{"the peer's Abort", func(p pair) { p.b.Abort() }, weft.ErrPeerLost},
		} {
			p := e.pair(closeTimeout(time.Hour))
			r := e.alloc(p.db, 8, allRights).Remote()
			calls := e.waits(p.a)
			e.ok(e.returns(func() error { c.end(p); return nil }))
			for name, done := range calls {
				e.is(name+" during "+c.name, e.await(done), c.want)
			}
			e.is("cause after "+c.name, e.ended(p.a), c.want)
			for name, call := range oneSided(e.ctx, p.a, r, 0) {
				e.is(name+" after "+c.name, call(), c.want)
			}
		}
	})
}

func TestBothSidesCloseAtOnce(t *testing.T) {
	each(t, func(e *env) {
		da, db := e.open(), e.open()
		for range scale(30, 4) {
			p := e.connect(da, db, nil)
			e.usable(p)
			e.together(4, func(i int) error { return []*weft.Conn{p.a, p.b}[i%2].Close() })
		}
	})
}

func TestNoWriteLandsAfterAbortOrRegionClose(t *testing.T) {
	each(t, func(e *env) {
		for round := range scale(9, 3) {
			p := e.pair()
			buf := make([]byte, scale(mib, 100*kib))
			r, err := p.db.Register(buf, allRights)
			e.ok(err)
			if round%3 == 2 {
				r = e.alloc(p.db, len(buf), allRights)
				buf = r.Bytes()
			}
			remote, src := r.Remote(), pattern(len(buf), 1)
			e.ok(p.a.Write(e.ctx, src, remote, 0))
			writing := start(func() (err error) {
				for err == nil {
					err = p.a.Write(e.ctx, src, remote, 0)
				}
				return err
			})
			time.Sleep(time.Duration(round) * 300 * time.Microsecond)
			if round%3 == 0 {
				e.ok(e.returns(r.Close))
			} else {
				p.b.Abort()
			}
			clear(buf)
			e.is("Write", e.await(writing), weft.ErrAccess, weft.ErrPeerLost)
			e.same(fmt.Sprint("memory in round ", round), buf, make([]byte, len(buf)))
		}
	})
}

// Unmapping memory that a peer is reading or writing must not crash its owner.
func TestAllocClosesUnderTraffic(t *testing.T) {
	each(t, func(e *env) {
		for round := range scale(8, 2) {
			p := e.pair()
			size := scale(2*mib, 100*kib)
			r, cq := e.region(p.db, []string{"alloc", "hosted"}[round%2], size), p.da.NewCQ()
			want := pattern(size, 1)
			copy(r.Bytes(), want)
			ops := make([]weft.Op, 8)
			for i := range ops {
				ops[i] = weft.Op{Kind: weft.OpRead, Buf: make([]byte, size), Remote: r.Remote(), ID: uint64(i)}
				if i%2 == 1 {
					ops[i].Kind, ops[i].Buf, ops[i].Level = weft.OpWrite, want, weft.Delivered
				}
			}
			e.post(p.a, cq, ops...)
			time.Sleep(time.Duration(round) * 300 * time.Microsecond)
			e.ok(e.returns(r.Close))
			for id, c := range e.collect(cq, len(ops)) {
				if c.Err == nil {
					e.same("a read that succeeded", ops[id].Buf, want)
				} else {
					e.is("completion", c.Err, weft.ErrAccess)
				}
			}
		}
	})
}

func TestRegionCloseWaitsForLocalOperations(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		cq := p.da.NewCQ()
		want := pattern(scale(8*mib, 300*kib), 1)
		src, dst := e.alloc(p.da, len(want), weft.Local), e.alloc(p.db, len(want), allRights)
		stale := src.Bytes()
		copy(stale, want)
		e.post(p.a, cq, weft.Op{Kind: weft.OpWriteNotify, Buf: stale, Remote: dst.Remote()})
		e.ok(e.returns(src.Close))
		e.succeed(cq, 1)
		e.ok(errOf(p.b.WaitNotice(e.ctx)))
		e.same("write", dst.Bytes(), want)

		if src.Bytes() != nil {
			e.Error("a closed region still has Bytes")
		}
		for name, err := range map[string]error{
			"Send":     p.a.Send(e.ctx, stale[:8]),
			"Recv":     errOf(p.a.Recv(e.soon(time.Second), stale)),
			"Write":    p.a.Write(e.ctx, stale, dst.Remote(), 0),
			"Read":     p.a.Read(e.ctx, stale[100:200], dst.Remote(), 0),
			"Post":     errOf(p.a.Post(cq, weft.Op{Kind: weft.OpRecv, Buf: stale})),
			"Register": errOf(p.da.Register(stale, allRights)),
		} {
			e.is(name+" with a stale slice", err, net.ErrClosed, weft.ErrAccess)
		}
		e.usable(p)
	})
}

func TestRegionCloseDoesNotWaitForThePeersProgram(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		cq := p.da.NewCQ()
		r := e.alloc(p.da, p.long(), weft.Local)
		buf := r.Bytes()
		e.post(p.a, cq, weft.Op{Kind: weft.OpRecv, Buf: buf[:8]}, weft.Op{Kind: weft.OpSend, Buf: buf[8:], ID: 1})
		receiving := start(func() error { return errOf(p.a.Recv(e.ctx, buf[:8])) })
		e.blocked("Recv", receiving)
		e.ok(e.returns(r.Close))
		e.is("Recv", e.await(receiving), net.ErrClosed)
		for _, c := range e.collect(cq, 2) {
			e.is("completion", c.Err, net.ErrClosed)
		}
		e.usable(p)
	})
}

func TestCloseInAnyOrderTwice(t *testing.T) {
	each(t, func(e *env) {
		for seed := range scale(24, 4) {
			da, db := e.open(closeTimeout(moment)), e.open(closeTimeout(moment))
			l, cq := e.listen(db, nil), da.NewCQ()
			a, b := e.meet(da, l.Addr().String(), l, nil)
			local, remote := e.alloc(da, 200*kib, weft.Local), e.alloc(db, 201*kib, allRights)
			ops := mixed(32, 200*kib, remote.Remote())
			for i := range ops {
				if ops[i].Kind == weft.OpWrite {
					ops[i].Buf = local.Bytes()
				}
			}
			e.post(a, cq, ops...)
			closers := []io.Closer{da, db, l, cq, a, b, local, remote}
			order := rand.New(rand.NewPCG(uint64(seed), 0)).Perm(len(closers))
			closeOne := func(i int) error { _ = closers[order[i]].Close(); return nil } // it may report lost work
			if seed%2 == 0 {
				e.together(len(order), closeOne)
			}
			for i := range order {
				e.ok(e.returns(func() error { return closeOne(i) }))
			}
			for _, c := range closers {
				if err := e.returns(c.Close); err != nil {
					e.Fatalf("seed %d: second Close of %T: %v", seed, c, err)
				}
			}
			a.Abort()
			e.collect(cq, len(ops))
		}
	})
}

func TestClosedDomainRefusesEverything(t *testing.T) {
	each(t, func(e *env) {
		d := e.open()
		l, r, cq := e.listen(d, nil), e.alloc(d, 8, allRights), d.NewCQ()
		silent := e.tcpListener().Addr().String()
		calls := map[string]<-chan error{
			"Accept": start(func() error { return errOf(l.Accept(e.ctx)) }),
			"Wait":   start(func() error { return errOf(cq.Wait(e.ctx, make([]weft.Completion, 1))) }),
			"Dial":   start(func() error { return errOf(d.Dial(e.ctx, silent, &weft.ConnConfig{DialTimeout: time.Hour})) }),
		}
		e.blocked("Dial", calls["Dial"])
		e.ok(e.returns(d.Close))
		for name, done := range calls {
			e.is(name, e.await(done), net.ErrClosed)
		}
		e.is("Listen", errOf(d.Listen(anyPort(), nil)), net.ErrClosed)
		e.is("Dial", errOf(d.Dial(e.ctx, silent, nil)), net.ErrClosed)
		e.is("Alloc", errOf(d.Alloc(8, weft.Local)), net.ErrClosed)
		e.is("Register", errOf(d.Register(make([]byte, 8), weft.Local)), net.ErrClosed)
		e.is("a new CQ", errOf(d.NewCQ().Wait(e.ctx, make([]weft.Completion, 1))), net.ErrClosed)
		if r.Bytes() != nil {
			e.Error("the domain's region still has Bytes")
		}
	})
}

func TestListenerCloseTurnsAwayWaitingDialers(t *testing.T) {
	each(t, func(e *env) {
		l, d := e.listen(e.open(), nil), e.open()
		dialed := start(func() error { return errOf(d.Dial(e.ctx, l.Addr().String(), oneAttempt(weft.CRCAuto))) })
		e.blocked("Dial", dialed)
		e.ok(e.returns(l.Close))
		if err := e.await(dialed); err == nil || errors.Is(err, context.DeadlineExceeded) {
			e.Fatalf("Dial returned %v", err)
		}
	})
}

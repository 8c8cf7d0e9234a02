package promises

import (
	"context"
	"reflect"
	"testing"

	"github.com/weft/weft"
)

func count(ops, bytes int) weft.Count { return weft.Count{Ops: uint64(ops), Bytes: uint64(bytes)} }

// counts compares all but what depends on timing, and the causes that are zero.
func (e *env) counts(what string, got, want weft.Stats) {
	e.Helper()
	for cause, n := range got.Errors {
		if n == 0 {
			delete(got.Errors, cause)
		}
	}
	if len(got.Errors) == 0 {
		got.Errors = nil
	}
	if got.Copies, got.Adapter = want.Copies, want.Adapter; !reflect.DeepEqual(got, want) {
		e.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func TestStats(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		r, long := e.region(p.db, "hosted", 4*kib).Remote(), p.long()
		e.pass(p.a, p.b, make([]byte, 10))
		e.pass(p.a, p.b, make([]byte, long))
		e.ok(p.a.Send(e.ctx, make([]byte, 20)))
		e.ok(errOf(p.b.RecvFunc(e.ctx, func(n int) []byte { return make([]byte, n) })))
		e.ok(p.a.Write(e.ctx, make([]byte, 100), r, 0))
		e.ok(p.a.WriteNotify(e.ctx, make([]byte, 200), r, 0, 1))
		e.ok(errOf(p.b.WaitNotice(e.ctx)))
		e.ok(errOf(p.a.FetchAdd(e.ctx, r, 0, 1)))
		cq := p.da.NewCQ()
		e.post(p.a, cq, weft.Op{Kind: weft.OpRead, Buf: make([]byte, 400), Remote: r})
		e.succeed(cq, 1)
		e.is("write", p.a.Write(e.ctx, make([]byte, 8), r, 4*kib), weft.ErrRange)
		e.is("receive", errOf(p.b.Recv(e.soon(moment), nil)), context.DeadlineExceeded)

		a := weft.Stats{Sends: count(3, 30+long), Writes: count(2, 300), Reads: count(1, 400), Atomics: count(1, 8),
			Connects: 1, Errors: map[string]uint64{"range": 1}}
		b := weft.Stats{Receives: count(3, 30+long), Notices: count(1, 200), Connects: 1, Errors: map[string]uint64{"timeout": 1}}
		e.counts("sender", p.a.Stats(), a)
		e.counts("receiver", p.b.Stats(), b)
		b.Conns, b.Regions, b.HostedRegions = 1, 1, 1
		e.counts("receiver's domain", p.db.Stats(), b)

		e.ok(p.a.Close())
		e.counts("closed sender", p.a.Stats(), a)
		e.counts("its domain", p.da.Stats(), a)
	})
}

func TestStatsOfASlowReceiver(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair(maxBuffered(64 * kib))
		const n = 100
		msg := make([]byte, kib)
		sent := start(func() (err error) {
			for i := 0; i < n && err == nil; i++ {
				err = p.a.Send(e.ctx, msg)
			}
			return err
		})
		e.eventually("the sender stalls", func() bool { return p.a.Stats().CreditStalls == 1 })
		e.eventually("what was sent is copied aside", func() bool { return p.b.Stats().Copies == p.a.Stats().Sends })
		for range n {
			e.expect(p.b, msg)
		}
		e.ok(e.await(sent))
		if got := p.b.Stats(); got.Receives != count(n, n*kib) || got.Copies.Ops == 0 {
			e.Errorf("got %+v", got)
		}
	})
}

func TestStatsOfAPeerOutliveItsConnections(t *testing.T) {
	each(t, func(e *env) {
		a, b := e.node(), e.node()
		to, from := e.peer(a, b), e.peer(b, a)
		for range 3 {
			e.ok(to.Send(e.ctx, 1, make([]byte, 5)))
			e.ok(to.Close())
			e.ok(errOf(b.Recv(e.ctx, make([]byte, 5), anything)))
		}
		e.counts("sender", to.Stats(), weft.Stats{Sends: count(3, 15), Connects: 3, Reconnects: 2})
		e.counts("its domain", a.d.Stats(), weft.Stats{Sends: count(3, 15), Connects: 3, Reconnects: 2})
		e.counts("receiver", from.Stats(), weft.Stats{Receives: count(3, 15), Connects: 3, Reconnects: 2})
	})
}

func TestStatsCountOnlyTheErrorThatRecvFuncReturns(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		e.post(p.a, p.da.NewCQ(), weft.Op{Kind: weft.OpSend, Buf: make([]byte, p.long())})
		_, err := p.b.RecvFunc(e.ctx, func(n int) []byte {
			p.a.Abort()
			e.is("cause", e.ended(p.b), weft.ErrPeerLost)
			return make([]byte, n)
		})
		e.is("receive", err, weft.ErrPeerLost)
		e.counts("receiver", p.b.Stats(), weft.Stats{Connects: 1, Errors: map[string]uint64{"peer_lost": 1}})
	})
}

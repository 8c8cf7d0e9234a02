package promises

import (
	"context"
	"testing"

	"github.com/weft/weft"
)

// Nothing overtakes a loss.

// vouchers are the operations that tell somebody that earlier writes are there.
func vouchers(r weft.RemoteRegion) map[string]weft.Op {
	return map[string]weft.Op{
		"notice": {Kind: weft.OpWriteNotify, Level: weft.Delivered, Buf: []byte{1}, Remote: r, ID: 1},
		"flush":  {Kind: weft.OpFlush, Level: weft.Delivered, Len: 8, Remote: r, ID: 1},
		"store":  {Kind: weft.OpStore64, Level: weft.Delivered, Data: 1, Offset: 8, Remote: r, ID: 1},
		"send":   {Kind: weft.OpSend, Level: weft.Delivered, Buf: []byte{1}, ID: 1},
	}
}

func TestNothingVouchesForARefusedWrite(t *testing.T) {
	each(t, func(e *env) {
		da, db := e.open(), e.open()
		for _, kind := range regionKinds {
			for _, used := range []bool{false, true} { // whether the writer knows the way to the region
				kept := e.alloc(db, 16, allRights|weft.RemoteFlush)
				for name, op := range vouchers(kept.Remote()) {
					p, cq, gone := e.connect(da, db, nil), da.NewCQ(), e.region(db, kind, 8)
					far := gone.Remote()
					if used {
						e.ok(p.a.Write(e.ctx, []byte{1}, far, 0))
					}
					e.ok(gone.Close())
					e.post(p.a, cq, weft.Op{Kind: weft.OpWrite, Buf: []byte{1}, Remote: far}, op)
					e.is(kind+" region, then a "+name, e.collect(cq, 2)[1].Err, weft.ErrAccess)

					// The program has been told, so the next is the first to arrive.
					e.ok(p.a.WriteNotify(e.ctx, nil, kept.Remote(), 0, 7))
					if n, err := p.b.WaitNotice(e.ctx); n.Data != 7 {
						e.Fatalf("after a %s: notice %+v, %v", name, n, err)
					}
					e.usable(p)
					e.same("the word of a store", kept.Bytes()[8:], make([]byte, 8))
					p.a.Abort()
				}
			}
		}
	})
}

func TestARefusedBlockingWriteIsNoLoss(t *testing.T) {
	each(t, func(e *env) {
		p, size := e.pair(), scale(8*mib, mib)
		r := e.region(p.db, "hosted", size)
		far := r.Remote()
		e.ok(p.a.Write(e.ctx, []byte{1}, far, 0))
		e.ok(r.Close())
		e.is("Write", p.a.Write(e.ctx, make([]byte, size), far, 0), weft.ErrAccess)
		e.ok(p.a.Close())
	})
}

func TestAPeerReportsALossOnceBeforeItDials(t *testing.T) {
	e := overTCP(t)
	a, b := e.node(), e.node()
	r, cq := e.alloc(b.d, 16, allRights|weft.RemoteFlush), a.d.NewCQ()
	for name, op := range vouchers(r.Remote()) {
		x := e.proxy(b.Addr().String(), shape{})
		p := e.peerAt(a, x.addr())
		e.ok(p.Write(e.ctx, []byte{0}, r.Remote(), 0))
		ended := p.Context()
		x.set(reset, toListener, 0)
		e.postOn(p, cq, weft.Op{Kind: weft.OpWrite, Buf: []byte{9}, Remote: r.Remote()})
		e.succeed(cq, 1)
		e.is("the end", e.gone(ended), weft.ErrPeerLost)

		_, err := p.Post(cq, op)
		e.is(name, err, weft.ErrPeerLost)
		if e.says(err, "not known to have arrived"); p.Stats().Connects != 1 {
			e.Fatalf("it dialled before a %s failed", name)
		}
		e.ok(p.WriteNotify(e.ctx, nil, r.Remote(), 0, 7))
		if n, err := b.WaitNotice(e.ctx); n.Data != 7 {
			e.Fatalf("after a %s: notice %+v, %v", name, n, err)
		}
	}
}

// Ended means ended. The proxy holds the stale write until a later one has been read back.
func TestNothingGivenUpLandsAfterALaterWrite(t *testing.T) {
	top := overTCP(t)
	for _, how := range []string{"abort", "cancel"} {
		top.run(how, func(e *env) {
			da, db := e.open(), e.open()
			r, got := e.alloc(db, 8, allRights), make([]byte, 8)
			old, x := e.proxied(da, db, shape{}, weft.CRCAuto)
			later := e.connect(da, db, nil)
			x.hold(toListener)
			e.is("a held write", old.a.Write(e.soon(moment), []byte("stale..."), r.Remote(), 0), context.DeadlineExceeded)
			written := start(func() error { return later.a.Write(e.ctx, []byte("NEWVALUE"), r.Remote(), 0) })
			if e.blocked("a write behind a stray", written); how == "abort" {
				old.a.Abort()
				e.ok(e.await(written))
				e.is("the old connection", e.ended(old.b), weft.ErrPeerLost)
				x.resume()
			} else {
				x.resume()
				e.ok(e.await(written))
				e.usable(old)
			}
			e.ok(later.a.Read(e.ctx, got, r.Remote(), 0))
			e.same("the word", got, []byte("NEWVALUE"))
		})
	}
}

// Two regions on the same bytes show the order in which their writes land.
func TestADirectWriteFollowsAHostedOne(t *testing.T) {
	each(t, func(e *env) {
		p, got := e.pair(), make([]byte, 1)
		direct, cq := e.alloc(p.db, 8, allRights), p.da.NewCQ()
		hosted, err := p.db.Register(direct.Bytes(), allRights, weft.Hosted())
		e.ok(err)
		for i := range scale(200, 20) {
			e.post(p.a, cq, weft.Op{Kind: weft.OpWrite, Buf: []byte{0}, Remote: hosted.Remote()})
			e.ok(p.a.Write(e.ctx, []byte{1}, direct.Remote(), 0))
			e.succeed(cq, 1)
			if e.ok(p.a.Read(e.ctx, got, hosted.Remote(), 0)); got[0] != 1 {
				e.Fatalf("in round %d the earlier write landed last", i)
			}
		}
	})
}

package promises

import (
	"errors"
	"io"
	"testing"

	"github.com/weft/weft"
)

// A foreign wire keeps the promises that its peer allows.

// plain connects over WirePlain, or checks the refusal of a provider that only
// weft can speak and returns false.
func (e *env) plain(cfg weft.ConnConfig) (pair, bool) {
	e.Helper()
	cfg.Wire = weft.WirePlain
	da, db := e.open(), e.open()
	l, err := db.Listen(anyPort(), &cfg)
	if err != nil && e.provider == "shm" {
		e.is("Listen", err, errors.ErrUnsupported)
		return pair{}, false
	}
	e.ok(err)
	a, b := e.meet(da, l.Addr().String(), l, &cfg)
	return pair{da, db, a, b}, true
}

func TestPlainWire(t *testing.T) {
	each(t, func(e *env) {
		p, ok := e.plain(weft.ConnConfig{Data: []byte("hello"), MaxMessage: 100 * kib})
		if !ok {
			return
		}
		for _, c := range []*weft.Conn{p.a, p.b} {
			if i := c.Info(); i.Wire != weft.WirePlain || i.MaxMessage != 100*kib || len(i.PeerData) < 5 || string(i.PeerData[:5]) != "hello" {
				e.Fatalf("Info = %+v", i) // an adapter may pad the data
			}
		}
		for _, n := range []int{1, 0, 257, 8*kib + 1, 64*kib + 1, 100 * kib} {
			e.pass(p.a, p.b, pattern(n, n))
			e.pass(p.b, p.a, pattern(n, -n))
		}

		r := e.alloc(p.db, scale(3*mib, 200*kib), allRights)
		addr, key, ok := r.Remote().Raw(e.provider)
		if !ok {
			e.Fatal("the region has no address and key")
		}
		remote := weft.NewRemoteRegion(addr, key, r.Remote().Len(), allRights)
		for _, n := range []int{1, 257, int(remote.Len()) - 3} {
			want, got := pattern(n, n), make([]byte, n)
			e.ok(p.a.Write(e.ctx, want, remote, 3))
			e.same("write", r.Bytes()[3:3+n], want)
			e.ok(p.a.Read(e.ctx, got, remote, 3))
			e.same("read", got, want)
		}

		e.is("WaitNotice", errOf(p.a.WaitNotice(e.ctx)), errors.ErrUnsupported)
		for _, name := range []string{"WriteNotify", "FetchAdd", "CompareSwap"} {
			e.is(name, oneSided(e.ctx, p.a, remote, 0)[name](), errors.ErrUnsupported)
		}
		e.is("Delivered send", errOf(p.a.Post(p.da.NewCQ(), weft.Op{Kind: weft.OpSend, Level: weft.Delivered})), errors.ErrUnsupported)

		e.ok(p.a.Send(e.ctx, []byte("too long")))
		e.ok(p.a.Send(e.ctx, []byte("last")))
		e.ok(e.returns(p.a.Close))
		e.is("short buffer", errOf(p.b.Recv(e.ctx, make([]byte, 3))), weft.ErrTruncated)
		e.expect(p.b, []byte("last"))
		e.is("Recv after the peer closed", errOf(p.b.Recv(e.ctx, nil)), io.EOF)
	})
}

// With no handle to check against, only the target stands in a mistake's way.
func TestPlainTargetTrustsNothing(t *testing.T) {
	each(t, func(e *env) {
		for _, c := range []struct {
			name   string
			shift  int64
			flip   uint32
			rights weft.Access
		}{
			{"wrong key", 0, 0x5a5a00, allRights},
			{"before the start", -1, 0, allRights},
			{"past the end", 57, 0, allRights},
			{"no right", 0, 0, weft.RemoteAtomic},
		} {
			for _, name := range []string{"Write", "Read"} {
				p, ok := e.plain(weft.ConnConfig{})
				if !ok {
					return
				}
				buf := make([]byte, 192)
				r, err := p.db.Register(buf[64:128], c.rights)
				e.ok(err)
				addr, key, _ := r.Remote().Raw(e.provider)
				forged := weft.NewRemoteRegion(addr+uint64(c.shift), key^c.flip, 64, allRights)
				e.is(name+", "+c.name, oneSided(e.ctx, p.a, forged, 0)[name](), weft.ErrAccess, weft.ErrRange, weft.ErrPeerLost, io.EOF)
				e.ok(r.Close())
				e.same(c.name, buf, make([]byte, len(buf)))
			}
		}
	})
}

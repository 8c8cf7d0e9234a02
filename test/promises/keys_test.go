package promises

import (
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/weft/weft"
)

func TestKeysNameRegions(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair()
		r, readOnly := e.alloc(p.db, 64, allRights, weft.Counted()), e.alloc(p.db, 8, weft.RemoteRead)
		var far weft.RemoteRegion
		text, _ := weft.KeyedRegion(r.Key()).MarshalText()
		e.ok(far.UnmarshalText(text))
		refused := func(what string, far weft.RemoteRegion, off int64, want error) {
			for name, call := range oneSided(e.ctx, p.a, far, off) {
				e.is(fmt.Sprint(name, " ", what, " at ", off), call(), want)
			}
		}
		for _, off := range []int64{-8, 64, math.MaxInt64 - 7, math.MinInt64} {
			refused("outside", far, off, weft.ErrRange)
		}
		refused("with a wrong key", weft.KeyedRegion(r.Key()^1<<40), 0, weft.ErrAccess)
		refused("with a key of this side's", weft.KeyedRegion(e.alloc(p.da, 8, allRights).Key()), 0, weft.ErrAccess)
		e.is("a misaligned atomic", oneSided(e.ctx, p.a, far, 4)["FetchAdd"](), weft.ErrRange)
		e.is("a write without the right", p.a.Write(e.ctx, []byte{1}, weft.KeyedRegion(readOnly.Key()), 0), weft.ErrAccess)
		e.is("a persistent flush", p.a.Flush(e.ctx, far, 0, 8, weft.Persistent), errors.ErrUnsupported)
		e.same("region", r.Bytes(), make([]byte, 64))

		got := make([]byte, 8)
		_, err := p.a.Do(e.ctx, weft.Op{Kind: weft.OpWrite, Blocks: []weft.Block{{Buf: []byte("warp"), Remote: far, Offset: 8}, {Buf: []byte("weft"), Remote: far, Offset: 12}}})
		e.ok(err)
		e.ok(r.WaitWrites(e.ctx, 2))
		e.ok(p.a.Read(e.ctx, got, far, 8))
		e.same("what was read", got, []byte("warpweft"))
		for _, call := range oneSided(e.ctx, p.a, far, 56) {
			e.ok(call())
		}
		e.ok(r.Close())
		refused("after Close", far, 0, weft.ErrAccess)
		e.usable(p)
	})
}

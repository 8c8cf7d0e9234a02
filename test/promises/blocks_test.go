package promises

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"runtime"
	"testing"

	"github.com/weft/weft"
)

// scatter returns n blocks of at most size bytes, each in its own slot of one of the regions.
func scatter(r *rand.Rand, n, size int, regions ...weft.RemoteRegion) (blocks []weft.Block) {
	for _, slot := range r.Perm(n) {
		blocks = append(blocks, weft.Block{Buf: pattern(r.IntN(size+1), r.Int()), Remote: regions[r.IntN(len(regions))], Offset: int64(slot * size)})
	}
	return blocks
}

// landed checks that blocks are in their regions, and returns their size.
func (e *env) landed(blocks []weft.Block, regions ...*weft.Region) (n int) {
	e.Helper()
	for i, b := range blocks {
		for _, r := range regions {
			if r.Remote() == b.Remote {
				e.same(fmt.Sprint("block ", i), r.Bytes()[b.Offset:][:len(b.Buf)], b.Buf)
				n += len(b.Buf)
			}
		}
	}
	return n
}

// readsBack reads blocks with one operation.
func (e *env) readsBack(d doer, blocks []weft.Block) {
	e.Helper()
	into := make([]weft.Block, len(blocks))
	for i, b := range blocks {
		into[i] = weft.Block{Buf: make([]byte, len(b.Buf)), Remote: b.Remote, Offset: b.Offset}
	}
	e.do(d, weft.Op{Kind: weft.OpRead, Blocks: into})
	for i := range blocks {
		e.same(fmt.Sprint("block ", i, ", read"), into[i].Buf, blocks[i].Buf)
	}
}

func TestANoticeFollowsEveryBlock(t *testing.T) {
	eachSides(t, func(e *env, s sides) {
		r, cq := rand.New(rand.NewPCG(3, 4)), s.da.NewCQ()
		var regions []*weft.Region
		var far []weft.RemoteRegion
		for i, kind := range regionKinds {
			regions = append(regions, e.region(s.db, kind, 2*mib))
			far = append(far, regions[i].Remote())
		}
		for i := range scale(48, 16) {
			shape := [][2]int{{1, 100}, {scale(3000, 300), 64}, {100, 20 * kib}, {3, 600 * kib}}[i%4]
			blocks := scatter(r, shape[0], shape[1], [][]weft.RemoteRegion{far, far[:1], far[1:2], far[2:]}[i/4%4]...)
			op := weft.Op{Kind: weft.OpWriteNotify, Level: weft.Level(r.IntN(2)), Blocks: append([]weft.Block(nil), blocks...), Data: uint64(i)}
			var c weft.Completion
			posted := r.IntN(2) == 0
			if posted {
				e.postOn(s.client, cq, op)
				clear(op.Blocks) // the list is the caller's again
			} else {
				c = e.do(s.client, op)
			}
			notice := e.do(s.in, weft.Op{Kind: weft.OpNotice})
			if posted {
				c = e.succeed(cq, 1)[0]
			}
			if n := e.landed(blocks, regions...); notice.N != n || notice.Data != op.Data || c.N != n {
				e.Fatalf("round %d wrote %d bytes, completed as %+v, and gave the notice %+v", i, n, c, notice)
			}
			e.readsBack(s.client, blocks)
		}
	})
}

func TestWhatIsPostedAfterAListFollowsIt(t *testing.T) {
	eachSides(t, func(e *env, s sides) {
		r, cq, region := rand.New(rand.NewPCG(5, 6)), s.da.NewCQ(), e.alloc(s.db, 4*mib, allRights)
		for range scale(10, 2) {
			blocks := scatter(r, 200, 20*kib, region.Remote())
			e.postOn(s.client, cq, weft.Op{Kind: weft.OpWrite, Blocks: blocks}, weft.Op{Kind: weft.OpSend, ID: 1})
			e.do(s.in, weft.Op{Kind: weft.OpRecv})
			e.landed(blocks, region)
			e.succeed(cq, 2)
			// A fence holds a write back until a list has been read.
			last := blocks[len(blocks)-1]
			want := append([]byte(nil), last.Buf...)
			e.postOn(s.client, cq, weft.Op{Kind: weft.OpRead, Blocks: blocks},
				weft.Op{Kind: weft.OpWrite, Level: weft.Delivered, Fence: true, Buf: make([]byte, len(want)), Remote: last.Remote, Offset: last.Offset, ID: 1})
			e.succeed(cq, 2)
			e.same("the last block", last.Buf, want)
		}
	})
}

func TestABadBlockIsNamedAndGivesNoNotice(t *testing.T) {
	eachSides(t, func(e *env, s sides) {
		good, cq := e.alloc(s.db, mib, allRights), s.da.NewCQ()
		mine, closed, hosted := e.alloc(s.da, 8, weft.Local), e.alloc(s.db, 8, allRights), e.alloc(s.db, 8, allRights, weft.Hosted())
		b, stale := make([]byte, 8), mine.Bytes()
		e.do(s.client, weft.Op{Kind: weft.OpWrite, Level: weft.Delivered, Buf: b, Remote: closed.Remote()})
		for _, r := range []*weft.Region{mine, closed, hosted} {
			e.ok(r.Close())
		}
		for _, c := range []struct {
			bad  weft.Block
			want error
		}{
			{weft.Block{Buf: b, Remote: good.Remote(), Offset: mib - 7}, weft.ErrRange},
			{weft.Block{Buf: b}, weft.ErrAccess},
			{weft.Block{Buf: stale, Remote: good.Remote()}, net.ErrClosed},
			{weft.Block{Buf: b, Remote: e.alloc(s.da, 8, allRights).Remote()}, weft.ErrAccess},
			{weft.Block{Buf: b, Remote: closed.Remote()}, weft.ErrAccess},
			{weft.Block{Buf: b, Remote: hosted.Remote()}, weft.ErrAccess},
		} {
			for i := range 24 {
				blocks, at := scatter(rand.New(rand.NewPCG(7, 8)), 50, 9*kib, good.Remote()), []int{0, 17, 49}[i%3]
				blocks[at] = c.bad
				op := weft.Op{Kind: []weft.Kind{weft.OpWriteNotify, weft.OpRead}[i/3%2], Level: weft.Level(i / 12), Blocks: blocks}
				var err error
				if i%12 < 6 {
					_, err = s.client.Do(e.ctx, op)
				} else if _, err = s.client.Post(cq, op); err == nil {
					err = e.collect(cq, 1)[0].Err
				}
				e.is(op.Kind.String(), err, c.want)
				e.says(err, fmt.Sprintf("Blocks[%d] of 50", at))
				e.works(s)
				e.is("a wait for its notice", errOf(s.in.Do(e.ctx, weft.Op{Kind: weft.OpNotice, NoWait: true})), weft.ErrEmpty)
			}
		}
		for _, none := range [][]weft.Block{nil, {}} {
			_, err := s.client.Do(e.ctx, weft.Op{Kind: weft.OpWriteNotify, Blocks: none})
			e.is("an empty list", err, weft.ErrRange)
			e.says(err, "blocks", "empty")
		}
		e.do(s.client, weft.Op{Kind: weft.OpWriteNotify, Level: weft.Delivered, Buf: b, Remote: good.Remote(), Data: 7})
		if c := e.do(s.in, weft.Op{Kind: weft.OpNotice}); c.Data != 7 {
			e.Fatalf("the next notice is %+v", c)
		}
	})
}

func TestADeadlineInTheMiddleOfAList(t *testing.T) {
	e := overTCP(t)
	p, x := e.proxied(e.open(), e.open(), shape{}, weft.CRCAuto)
	r := e.alloc(p.db, 64*kib, allRights)
	blocks := make([]weft.Block, 2000) // more than any socket holds
	for _, kind := range []weft.Kind{weft.OpWriteNotify, weft.OpRead} {
		buf := pattern(64*kib, 1)
		for i := range blocks {
			blocks[i] = weft.Block{Buf: buf, Remote: r.Remote()}
		}
		x.set(stall, map[weft.Kind]direction{weft.OpWriteNotify: toListener, weft.OpRead: toDialer}[kind], mib)
		x.struck.Store(false)
		ctx, cancel := context.WithCancel(e.ctx)
		done := e.begin(ctx, p.a, weft.Op{Kind: kind, Level: weft.Delivered, Blocks: blocks})
		e.eventually("the list has begun", x.struck.Load)
		cancel()
		err := e.await(done)
		e.is(kind.String(), err, context.Canceled)
		e.says(err, "Blocks[", "of 2000", "unknown")
		clear(buf)
		x.resume()
		e.usable(p)
		e.ok(p.a.Read(e.ctx, make([]byte, 64*kib), r.Remote(), 0))
		e.same("the buffer after the call", buf, make([]byte, len(buf)))
		e.same("the region", r.Bytes(), pattern(64*kib, 1))
		e.is("a wait for its notice", errOf(p.b.Do(e.ctx, weft.Op{Kind: weft.OpNotice, NoWait: true})), weft.ErrEmpty)
	}
}

func TestAHundredThousandBlocks(t *testing.T) {
	alone(t, func(e *env) {
		n, p := scale(100_000, 10_000), e.pair()
		region := e.alloc(p.db, 16*n, allRights)
		blocks := scatter(rand.New(rand.NewPCG(9, 10)), n, 16, region.Remote())
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		e.do(p.a, weft.Op{Kind: weft.OpWriteNotify, Level: weft.Delivered, Blocks: blocks})
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; used > uint64(200*n+8*mib) && !raceDetector && e.provider != simulatedName {
			e.Errorf("%d blocks took %d bytes", n, used)
		}
		e.ok(errOf(p.b.WaitNotice(e.ctx)))
		e.landed(blocks, region)
		e.readsBack(p.a, blocks)
	})
}

func TestBlocksOnAForeignWire(t *testing.T) {
	eachFabric(t, func(e fabricEnv) {
		c := e.rxmCouple(weft.EndpointConfig{})
		p := e.connect(e.open(), c.b.d, &weft.ConnConfig{Wire: weft.WirePlain})
		region := e.alloc(c.b.d, mib, allRights)
		for i, d := range []doer{c.toB, p.a} {
			blocks := scatter(rand.New(rand.NewPCG(11, uint64(i))), 100, 10*kib, region.Remote())
			e.do(d, weft.Op{Kind: weft.OpWrite, Level: weft.Delivered, Blocks: blocks})
			e.landed(blocks, region)
			e.readsBack(d, blocks)
		}
	})
}

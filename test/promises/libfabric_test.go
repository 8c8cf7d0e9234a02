package promises

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/allocs"
	"github.com/weft/weft/internal/provider/simulated"
	"github.com/weft/weft/test/lab"
)

// These tests have weft at both ends of WireLibfabric. test/interop has libfabric at one.

// fabricEnv is an env on a provider that can reach other programs.
type fabricEnv struct {
	*env
	fabric *simulated.Fabric // if that is the provider
}

func newFabricEnv(e *env) fabricEnv {
	switch e.provider {
	case "shm":
		e.Skip("shared memory connects weft programs only")
	case simulatedName:
		e, f := ownFabric(e.T)
		f.UseIP()
		return fabricEnv{e, f}
	}
	return fabricEnv{env: e}
}

func eachFabric(t *testing.T, f func(fabricEnv)) { each(t, func(e *env) { f(newFabricEnv(e)) }) }

func (e fabricEnv) rxm(cfg weft.EndpointConfig, settings ...setting) node {
	e.Helper()
	cfg.Wire = weft.WireLibfabric
	return e.nodeAt(e.open(settings...), anyPort(), &cfg)
}

func (e fabricEnv) join(a, b node) couple { return couple{a, b, e.peer(a, b), e.peer(b, a)} }

func (e fabricEnv) rxmCouple(cfg weft.EndpointConfig, settings ...setting) couple {
	e.Helper()
	return e.join(e.rxm(cfg, settings...), e.rxm(cfg, settings...))
}

// knownRoCE reports whether the device is known to have immediate data and atomics.
func (e fabricEnv) knownRoCE() bool {
	return e.fabric != nil || e.provider == "verbs" && lab.Driver() == "rxe"
}

// needs skips the rest of a test if the device lacks what err was to use, unless
// that is known to be there.
func (e fabricEnv) needs(known bool, err error) {
	e.Helper()
	if errors.Is(err, errors.ErrUnsupported) && !known {
		e.Skip(err)
	}
	e.ok(err)
}

func eachVariant(t *testing.T, f func(fabricEnv, weft.EndpointConfig)) {
	t.Parallel()
	for name, write := range map[string]bool{"read": false, "write": true} {
		t.Run(name, func(t *testing.T) {
			eachFabric(t, func(e fabricEnv) { f(e, weft.EndpointConfig{RendezvousWrite: write}) })
		})
	}
}

func TestRxmSizes(t *testing.T) {
	eachVariant(t, func(e fabricEnv, cfg weft.EndpointConfig) {
		for _, limit := range []int{256, 16384, 100_000} {
			cfg.EagerLimit = limit
			// The sender's own variant does not matter.
			c := e.join(e.rxm(weft.EndpointConfig{EagerLimit: limit}), e.rxm(cfg))
			cq := c.b.d.NewCQ()
			for i, size := range []int{0, 1, limit - 1, limit, limit + 1, 2 * limit, 2*limit + 1, 8*limit - 1, 8 * limit, 8*limit + 1, scale(6<<20, 1<<20)} {
				msg, tag := pattern(size, i), []uint64{0, 1234, weft.Untagged}[i%3]
				for _, room := range []int{size + 1, size / 2, 0} { // the receive comes first
					buf := make([]byte, size+1)
					e.postOn(c.b, cq, weft.Op{Kind: weft.OpRecv, Tag: tag, Buf: buf[:room]})
					e.ok(c.toB.Send(e.ctx, tag, msg))
					got := e.collect(cq, 1)[0]
					if got.N != size || got.Tag != tag || got.From != c.toA || (got.Err != nil) != (room < size) || got.Err != nil && !errors.Is(got.Err, weft.ErrTruncated) {
						e.Fatalf("%d bytes into %d: %+v", size, room, got)
					}
					n := min(room, size)
					e.same("message", buf, append(msg[:n:n], make([]byte, size+1-n)...))
				}
				sent := start(func() error { return c.toB.Send(e.ctx, tag, msg) }) // the message does
				var buf []byte
				e.ok(errOf(c.b.RecvFunc(e.ctx, func(n int) []byte { buf = make([]byte, n); return buf }, weft.Match{Tag: tag})))
				e.same("message", buf, msg)
				e.ok(e.await(sent))
				e.reaches(c.b, c.a, msg)
			}
			if info := c.toB.Info(); info.Wire != weft.WireLibfabric || info.EagerLimit != limit {
				e.Errorf("Info is %+v", info)
			}
			if e.fabric != nil && e.fabric.Stats().Exposed != 0 {
				e.Errorf("%d buffers are still lent", e.fabric.Stats().Exposed)
			}
		}
	})
}

func TestRxmWithChecksums(t *testing.T) {
	e := newFabricEnv(overTCP(t))
	c := e.rxmCouple(weft.EndpointConfig{CRC: weft.CRCOn, EagerLimit: 60_000})
	for _, size := range []int{1, 60_000, 480_000, 480_001} {
		e.reaches(c.a, c.b, pattern(size, size))
	}
}

// Both sides send first, and more than the other will hold.
func TestRxmCrossingFloods(t *testing.T) {
	eachVariant(t, func(e fabricEnv, cfg weft.EndpointConfig) {
		for round := range scale(8, 3) {
			c := e.rxmCouple(cfg, maxBuffered(64*kib))
			count := map[bool]int{true: 300, false: 4}[round == 0]
			size := func(i int) int { return []int{8, 16 * kib, 100 * kib, 8, 8, 140 * kib, 0}[i%7] }
			e.together(4, func(role int) error {
				n, p, buf := []node{c.a, c.b}[role%2], []*weft.Peer{c.toB, c.toA}[role%2], make([]byte, 140*kib)
				for i := range count {
					if role < 2 {
						if err := p.Send(e.ctx, uint64(i), pattern(size(i), i)); err != nil {
							return err
						}
					} else if s, err := n.Recv(e.ctx, buf, anything); err != nil || s.Tag != uint64(i) || string(buf[:s.N]) != string(pattern(size(i), i)) {
						return fmt.Errorf("message %d came as %+v: %w", i, s, err)
					}
				}
				return nil
			})
			if e.fabric != nil {
				e.eventually("one connection", func() bool { return e.fabric.Stats().QueuePairs == 2 })
			}
			e.ok(errors.Join(c.a.Close(), c.b.Close()))
		}
	})
}

func TestRxmHoldsAFloodBack(t *testing.T) {
	eachFabric(t, func(e fabricEnv) {
		c, msg := e.rxmCouple(weft.EndpointConfig{}, maxBuffered(64*kib)), pattern(16*kib, 1)
		const count = 400
		flood := func(p *weft.Peer) <-chan error {
			return start(func() (err error) {
				for i := 0; i < count && err == nil; i++ {
					err = p.Send(e.ctx, 1, msg)
				}
				return err
			})
		}
		there, back := flood(c.toB), flood(c.toA)
		e.is("a receive behind the flood", errOf(c.b.Recv(e.ctx, nil, weft.Match{From: c.toA, Tag: 2})), weft.ErrFull)
		e.blocked("the flood", there)
		e.reaches(e.rxm(weft.EndpointConfig{}), c.b, pattern(longMessage, 2))
		for range count { // while a still holds b back
			e.gets(c.b, weft.Match{Tag: 1}, c.toA, 1, msg)
		}
		for range count {
			e.gets(c.a, weft.Match{Tag: 1}, c.toB, 1, msg)
		}
		e.ok(errors.Join(e.await(there), e.await(back)))
	})
}

func TestRxmCloseDelivers(t *testing.T) {
	eachVariant(t, func(e fabricEnv, cfg weft.EndpointConfig) {
		c, msg := e.rxmCouple(cfg), pattern(16*kib, 1)
		for range 50 {
			e.ok(c.toB.Send(e.ctx, 1, msg))
		}
		long := start(func() error { return c.toA.Send(e.ctx, 2, pattern(longMessage, 2)) })
		e.gets(c.a, weft.Match{Tag: 2}, c.toB, 2, pattern(longMessage, 2))
		e.ok(c.a.Close())
		e.ok(e.await(long))
		e.is("the end", e.gone(c.toA.Context()), io.EOF)
		for range 50 {
			e.gets(c.b, anything, c.toA, 1, msg)
		}
	})
}

func TestRxmRestartAndSelf(t *testing.T) {
	eachFabric(t, func(e fabricEnv) {
		c := e.rxmCouple(weft.EndpointConfig{})
		e.reaches(c.a, c.a, pattern(longMessage, 1))
		e.reaches(c.a, c.b, []byte("first"))
		e.ok(c.b.Close())
		e.is("the end", e.gone(c.toB.Context()), io.EOF)
		if c.toB.Send(e.ctx, 1, nil) == nil {
			e.Fatal("a send to nobody succeeded")
		}
		again := e.nodeAt(c.b.d, c.b.Addr().String(), &weft.EndpointConfig{Wire: weft.WireLibfabric})
		e.reaches(again, c.a, []byte("second"))
		e.reaches(c.a, again, pattern(longMessage, 3))
	})
}

func TestRxmEagerLimitMismatch(t *testing.T) {
	eachFabric(t, func(e fabricEnv) {
		for _, limit := range []int{8192, 50_000} {
			c := e.join(e.rxm(weft.EndpointConfig{EagerLimit: limit}), e.rxm(weft.EndpointConfig{}))
			e.reaches(c.a, c.b, pattern(limit, 1))
			e.reaches(c.b, c.a, pattern(50_001, 2))
			ended := c.toB.Context()
			e.ok(c.toA.Close())
			e.is("the end", e.gone(ended), io.EOF)
			e.reaches(c.b, c.a, pattern(limit, 3))
			if got := c.toA.Info().EagerLimit; got != limit {
				e.Errorf("dialled back with an eager limit of %d, want %d", got, limit)
			}
		}

		// Libfabric refuses any limit but its own, and says no more than this.
		n := e.rxm(weft.EndpointConfig{})
		l := e.listen(e.open(), &weft.ConnConfig{Wire: weft.WireLibfabric})
		start(func() error {
			return errOf(l.AcceptFunc(e.ctx, func(i weft.ConnInfo) ([]byte, error) {
				if binary.LittleEndian.Uint32(i.PeerData[8:]) != 16384 {
					return nil, nil
				}
				return nil, errors.New("no")
			}))
		})
		e.is("a rejection", e.peerAt(n, l.Addr().String()).Send(e.ctx, 1, nil), weft.ErrRejected)
		err := e.peerAt(e.rxm(weft.EndpointConfig{EagerLimit: 512}), l.Addr().String()).Send(e.ctx, 1, nil)
		e.is("an acceptance that is not rxm's", err, weft.ErrWire)
		e.says(err, "FI_EP_MSG")
	})
}

func TestRxmTurnsOtherWiresAway(t *testing.T) {
	eachFabric(t, func(e fabricEnv) {
		var log logbook
		n, d := e.rxm(weft.EndpointConfig{}, log.attach), e.open()
		request := []byte{1, 2, 4, 3, 1, 1, 1, 0, 0, 0, 0, 0x40, 23: 0} // with an eager limit of 1 GiB
		for want, data := range map[string][]byte{"does not speak rxm": nil, "FI_OFI_RXM_BUFFER_SIZE": request} {
			err := errOf(d.Dial(e.ctx, n.Addr().String(), &weft.ConnConfig{Wire: weft.WireLibfabric, Data: data}))
			e.is("a dial", err, weft.ErrRejected)
			e.says(err, "FI_EP_RDM")
			if !strings.Contains(log.String(), want) {
				e.Errorf("the log lacks %q: %s", want, log.String())
			}
		}
		err := errOf(d.Dial(e.ctx, n.Addr().String(), &weft.ConnConfig{Wire: weft.WirePlain, Data: []byte("plain")}))
		e.is("a plain dial", err, weft.ErrWire)
		e.says(err, "WireLibfabric")
		if e.provider == tcp {
			e.says(errOf(d.Dial(e.ctx, n.Addr().String(), nil)), "WireLibfabric")
			e.says(e.peer(n, e.node()).Send(e.ctx, 1, nil), "WireWeft")
		}
		e.is("WirePlain", errOf(d.Endpoint(anyPort(), &weft.EndpointConfig{Wire: weft.WirePlain})), errors.ErrUnsupported)
		e.is("a small limit", errOf(d.Endpoint(anyPort(), &weft.EndpointConfig{EagerLimit: 255})), weft.ErrRange)
	})
}

// raw returns r as a libfabric program would be told of it.
func (e fabricEnv) raw(r *weft.Region, access weft.Access) weft.RemoteRegion {
	addr, key, ok := r.Remote().Raw(e.provider)
	if !ok {
		e.Fatal("the adapter does not hold the region")
	}
	return weft.NewRemoteRegion(addr, key, r.Remote().Len(), access)
}

type oneSider interface {
	Write(context.Context, []byte, weft.RemoteRegion, int64) error
	Read(context.Context, []byte, weft.RemoteRegion, int64) error
	WriteNotify(context.Context, []byte, weft.RemoteRegion, int64, uint64) error
	FetchAdd(context.Context, weft.RemoteRegion, int64, uint64) (uint64, error)
	CompareSwap(context.Context, weft.RemoteRegion, int64, uint64, uint64) (uint64, error)
}

func (e fabricEnv) transfers(p oneSider, r *weft.Region, far weft.RemoteRegion) {
	msg, got := pattern(int(far.Len()), 1), make([]byte, far.Len())
	e.ok(p.Write(e.ctx, msg, far, 0))
	e.ok(p.Read(e.ctx, got, far, 0))
	e.same("what was read", got, msg)
	if !raceDetector || e.fabric != nil { // it cannot see the order that a socket gives
		e.same("the region", r.Bytes(), msg)
	}
}

func (e fabricEnv) atomics(p oneSider, far weft.RemoteRegion, known bool) {
	old, err := p.FetchAdd(e.ctx, far, 8, 1<<40)
	e.needs(known, err)
	for _, c := range [][3]uint64{{old, 5, old + 1<<40}, {old + 1<<40, 7, old + 1<<40}, {0, 0, 7}} {
		if got, err := p.CompareSwap(e.ctx, far, 8, c[0], c[1]); err != nil || got != c[2] {
			e.Fatalf("compare-swap %x returned %x: %v", c, got, err)
		}
	}
}

func (e fabricEnv) notices(p oneSider, wait func(context.Context) (weft.Notice, error), r *weft.Region, far weft.RemoteRegion) {
	for i, size := range []int{0, 1, 50 * kib, int(far.Len())} {
		data := math.MaxUint32 - uint64(i)
		e.needs(e.knownRoCE(), p.WriteNotify(e.ctx, pattern(size, i), far, 0, data))
		if n, err := wait(e.ctx); err != nil || n.Data != data || n.Len != size {
			e.Fatalf("the notice of %d bytes is %+v: %v", size, n, err)
		}
		e.same("the region", r.Bytes()[:size], pattern(size, i))
	}
	e.is("a value of 33 bits", p.WriteNotify(e.ctx, nil, far, 0, 1<<32), weft.ErrRange)
	count := uint64(scale(5000, 100)) // more than may wait
	sent := start(func() (err error) {
		for i := uint64(0); i < count && err == nil; i++ {
			err = p.WriteNotify(e.ctx, nil, far, 0, i)
		}
		return err
	})
	time.Sleep(moment)
	for i := range count {
		if n, err := wait(e.ctx); err != nil || n.Data != i {
			e.Fatalf("notice %d is %+v: %v", i, n, err)
		}
	}
	e.ok(e.await(sent))
}

func TestRxmOneSided(t *testing.T) {
	eachFabric(t, func(e fabricEnv) {
		c := e.rxmCouple(weft.EndpointConfig{})
		r := e.alloc(c.b.d, scale(3_000_000, 300_000), allRights)
		e.transfers(c.toB, r, r.Remote())           // before there is a connection
		e.atomics(c.toB, e.raw(r, allRights), true) // rxm does them in software
		e.atomics(c.toB, e.alloc(c.b.d, 16, allRights, weft.Hosted()).Remote(), true)
		e.is("an atomic with no right", errOf(c.toB.FetchAdd(e.ctx, e.raw(e.alloc(c.b.d, 8, weft.RemoteWrite), allRights), 0, 1)), weft.ErrAccess)
		closed := e.alloc(c.b.d, 8, allRights)
		far := e.raw(closed, allRights)
		e.ok(closed.Close())
		e.is("an atomic on a closed region", errOf(c.toB.FetchAdd(e.ctx, far, 0, 1)), weft.ErrAccess)

		word, cq := e.alloc(c.b.d, 8, allRights), c.a.d.NewCQ()
		for i := range uint64(1000) {
			e.postOn(c.toB, cq, weft.Op{Kind: weft.OpFetchAdd, Remote: word.Remote(), Data: 1, ID: i})
		}
		for id, done := range e.succeed(cq, 1000) {
			if done.Data != id {
				e.Fatalf("addition %d found %d", id, done.Data)
			}
		}
		e.is("a Delivered send", errOf(c.toB.Post(cq, weft.Op{Kind: weft.OpSend, Level: weft.Delivered})), errors.ErrUnsupported)
		e.notices(c.toB, c.b.WaitNotice, r, e.raw(r, allRights))
	})
}

func TestRxmWaitsForNoticesOnlyIfOneCanCome(t *testing.T) {
	eachFabric(t, func(e fabricEnv) {
		c := e.rxmCouple(weft.EndpointConfig{})
		early := errOf(c.b.WaitNotice(e.soon(moment))) // before any connection
		err := c.toB.WriteNotify(e.ctx, nil, e.raw(e.alloc(c.b.d, 8, allRights), allRights), 0, 1)
		if e.knownRoCE() || !errors.Is(err, errors.ErrUnsupported) {
			e.ok(err)
			e.is("an early wait", early, context.DeadlineExceeded)
			e.ok(errOf(c.b.WaitNotice(e.ctx)))
			return
		}
		e.is("an early wait", early, errors.ErrUnsupported)
		e.is("a wait", errOf(c.b.WaitNotice(e.ctx)), errors.ErrUnsupported)
		e.is("a posted wait", errOf(c.b.Post(c.b.d.NewCQ(), weft.Op{Kind: weft.OpNotice})), errors.ErrUnsupported)
	})
}

func TestRxmCancel(t *testing.T) {
	eachVariant(t, func(e fabricEnv, cfg weft.EndpointConfig) {
		c := e.rxmCouple(cfg, peerTimeout(stretch(time.Second)))
		e.reaches(c.a, c.b, nil)
		ended := c.toA.Context()
		err := c.toB.Send(e.soon(moment), 1, make([]byte, longMessage))
		e.is("a send that nobody receives", err, context.DeadlineExceeded)
		e.says(err, "connection was ended")
		e.is("the end", e.gone(ended), io.EOF, syscall.ECONNRESET) // a reset, if TCP had yet to acknowledge the offer
		e.empty(c.b)
		e.reaches(c.a, c.b, pattern(longMessage, 1))

		r, cq := e.alloc(c.a.d, longMessage, weft.Local), c.a.d.NewCQ()
		e.postOn(c.toB, cq, weft.Op{Kind: weft.OpSend, Buf: r.Bytes()})
		e.ok(r.Close())
		e.is("a send from a closed region", e.collect(cq, 1)[0].Err, net.ErrClosed)
	})
}

func TestRxmWithoutLockedMemory(t *testing.T) {
	t.Parallel()
	e := newFabricEnv(newEnv(t, simulatedName))
	e.fabric.PinLimit(0)
	c := e.rxmCouple(weft.EndpointConfig{})
	e.reaches(c.a, c.b, pattern(3<<20, 1))
}

func TestRxmAllocatesNothing(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector allocates")
	}
	alone(t, func(base *env) {
		e := newFabricEnv(base)
		c, buf := e.rxmCouple(weft.EndpointConfig{}), make([]byte, 8000)
		r := e.alloc(c.b.d, 8, allRights).Remote()
		step := func() {
			e.must(c.toB.Send(e.ctx, 1, buf[:64]))
			e.must(c.toB.Send(e.ctx, weft.Untagged, buf))
			e.must(errOf(c.b.Recv(e.ctx, buf, weft.Match{Tag: weft.Untagged})))
			e.must(errOf(c.b.Recv(e.ctx, buf, weft.Match{Tag: 1})))
			e.must(errOf(c.toB.FetchAdd(e.ctx, r, 0, 1)))
		}
		if n := allocs.Steady(100, step); n != 0 {
			e.Errorf("%v allocations", n)
		}
	})
}

func TestLibfabricConn(t *testing.T) {
	eachFabric(t, func(e fabricEnv) {
		most := scale(6<<20, 1<<20)
		cfg := &weft.ConnConfig{Wire: weft.WireLibfabric, Data: pattern(55, 1), MaxMessage: most, Receives: 2}
		p := e.connect(e.open(), e.open(), cfg)
		for _, c := range []*weft.Conn{p.a, p.b} {
			if e.same("private data", c.Info().PeerData, cfg.Data); c.Info().Wire != weft.WireLibfabric {
				e.Errorf("the wire is %v", c.Info().Wire)
			}
		}
		for _, size := range []int{0, 1, 16384, 16385, most} {
			e.pass(p.a, p.b, pattern(size, 2))
			e.pass(p.b, p.a, pattern(size, 3))
		}
		cfg.Data = pattern(56, 1)
		e.is("56 bytes of private data", errOf(p.db.Listen(anyPort(), cfg)), weft.ErrRange)
		r := e.alloc(p.db, scale(3_000_000, 300_000), allRights)
		e.transfers(p.a, r, e.raw(r, allRights))
		if e.provider == tcp {
			e.is("a wait for a notice", errOf(p.b.WaitNotice(e.ctx)), errors.ErrUnsupported)
		}
		e.atomics(p.a, e.raw(r, allRights), e.knownRoCE())
		e.notices(p.a, p.b.WaitNotice, r, e.raw(r, allRights))
	})
}

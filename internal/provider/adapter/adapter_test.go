package adapter

import (
	"bytes"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weft/weft/internal/allocs"
	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

type setup struct {
	provider.Options
	limit  int // a's locked memory; 0: none
	stream bool
}

// connect returns a dialer and a listener, and checks in the end that they leave nothing registered.
func connect(t *testing.T, s setup) (a, b *side) {
	t.Helper()
	sides := [2]*side{}
	for i := range sides {
		limit := math.MaxInt
		if i == 0 && s.limit > 0 {
			limit = s.limit
		}
		f := newRegistrar(limit).queue
		e := &side{fake: f, regions: memory.NewTable()}
		e.mem = NewSet(provider.Env{Regions: e.regions}).NewDevice(f.reg, s.stream)
		var err error
		e.QP, err = f.reg.open(e.mem, s.Options, s.stream)
		must(t, err)
		e.Bind(e)
		f.qp, sides[i] = e.QP, e
		e.Start(provider.Info{}, fakeReads, fakeReads, i == 0)
		t.Cleanup(func() {
			e.Close()
			if e.mem.Close(); len(f.reg.keys) > 0 {
				t.Errorf("%d registrations are left", len(f.reg.keys))
			}
		})
	}
	a, b = sides[0], sides[1]
	a.fake.peer, b.fake.peer = b.fake, a.fake
	return a, b
}

func must(t *testing.T, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

func (s *side) region(size int, access memory.Access) *memory.Region {
	r := &memory.Region{Buf: make([]byte, size), Access: access}
	s.regions.Add(r)
	return r
}

func (s *side) pin(r *memory.Region) (provider.Target, error) {
	return s.mem.set.Pin(r, func() (*Device, error) { return s.mem, nil })
}

// pinned returns the memory of a region that has been pinned, if it could be.
func (s *side) pinned(size int, access memory.Access) []byte {
	r := s.region(size, access)
	_, _ = s.pin(r)
	return r.Buf
}

func (s *side) target(t *testing.T, size int) ([]byte, provider.Target) {
	r := s.region(size, memory.Read|memory.Write)
	target, err := s.pin(r)
	must(t, err)
	return r.Buf, target
}

// until drives s as an owner does, and fails where that would sleep for ever.
func (s *side) until(t *testing.T, done func() bool) {
	t.Helper()
	for !done() {
		s.Flush()
		s.errands.Wait()
		s.fake.run()
		if s.Arm() {
			t.Fatal("it would wait for a completion that is not coming")
		}
		_, err := s.Poll()
		must(t, err)
	}
}

func (s *side) do(t *testing.T, w provider.Work) {
	t.Helper()
	want := s.done + 1
	s.until(t, func() bool { return s.Post(w) })
	s.until(t, func() bool { return s.done == want })
}

func (s *side) send(p []byte) bool {
	b := s.Reserve(len(p))
	if b != nil {
		copy(b, p)
		s.Commit()
	}
	return b != nil
}

func noise(n int, seed uint64) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(b) // never fails
	return b
}

func TestLongRequestsAreSignalledWhereSilentOnesAreNotCopied(t *testing.T) {
	a, b := connect(t, setup{})
	a.fake.manual, a.cfg.SignalFrom = true, 4096
	_, target := b.target(t, 4096)
	taken := a.send(noise(4095, 0)) && a.send(noise(4096, 1)) &&
		a.Post(provider.Work{Kind: provider.Write, Buf: noise(4096, 2), Target: target}) && a.send(noise(8, 3))
	if a.Flush(); !taken || len(a.fake.sends) != 4 {
		t.Fatalf("%d requests were posted", len(a.fake.sends))
	}
	for i, want := range []bool{false, true, true} {
		if r := a.fake.sends[i]; r.Signal != want {
			t.Errorf("request %d, of %d bytes: signalled is %t", i, len(r.Buf), r.Signal)
		}
	}
}

// Any mix of packets and work must keep its order, and never wait in vain.
func TestRandomTraffic(t *testing.T) {
	for seed := range uint64(12) {
		limit := []int{0, 56<<10 + 2*os.Getpagesize(), 2 << 20}[seed%3]
		a, b := connect(t, setup{limit: limit, stream: seed%2 == 0})
		a.fake.manual = true
		far, target := b.target(t, maxTransfer)
		local, model := a.pinned(maxTransfer, memory.Access(seed%4)), make([]byte, len(far))
		rng, posted := rand.New(rand.NewPCG(seed, 1)), 0
		var reads [][2][]byte
		for i := range uint64(300) {
			n := rng.IntN(maxTransfer>>rng.IntN(20) + 1)
			off := rng.IntN(len(far) - n + 1)
			w := provider.Work{Kind: provider.Write, Buf: noise(n, i), Target: provider.Target{Addr: target.Addr + uint64(off), Key: target.Key}}
			switch rng.IntN(8) {
			case 0, 1, 2:
				p := w.Buf[:min(n, provider.MinPacket)]
				a.until(t, func() bool { return a.send(p) })
				a.Flush()
				a.fake.run()
				if _, err := b.Poll(); err != nil || !bytes.Equal(b.packets[len(b.packets)-1], p) || !bytes.Equal(far, model) {
					t.Fatalf("seed %d: packet %d is wrong, or overtook a write (%v)", seed, i, err)
				}
				continue
			case 3, 4:
				w.Kind, reads = provider.Read, append(reads, [2][]byte{w.Buf, bytes.Clone(model[off:][:n])})
			case 5:
				a.until(t, func() bool { return a.done == posted })
				w.Kind, w.Buf = provider.Read, local[:n]
				a.do(t, w)
				if posted++; !bytes.Equal(w.Buf, model[off:][:n]) {
					t.Fatalf("seed %d: read %d into a region is wrong", seed, i)
				}
				continue
			default:
				copy(model[off:], w.Buf)
			}
			a.until(t, func() bool { return a.Post(w) })
			posted++
		}
		a.until(t, func() bool { return a.done == posted })
		must(t, a.failure)
		for i, r := range reads {
			if !bytes.Equal(r[0], r[1]) {
				t.Fatalf("seed %d: read %d is wrong", seed, i)
			}
		}
	}
}

func TestOneDoorbellAndOneSignalForABatch(t *testing.T) {
	a, b := connect(t, setup{})
	_, target := b.target(t, 100)
	for range 2 {
		a.Post(provider.Work{Kind: provider.Write, Buf: make([]byte, 100), Target: target})
	}
	a.send(nil)
	a.Flush()
	a.until(t, func() bool { return a.done == 2 })
	a.send(nil)
	a.Flush()
	if a.fake.doorbells != 2 || a.fake.signals != 1 {
		t.Errorf("%d doorbells and %d signals, want 2 and 1", a.fake.doorbells, a.fake.signals)
	}
}

func TestWhatIsRegistered(t *testing.T) {
	a, b := connect(t, setup{})
	_, target := b.target(t, maxTransfer)
	hosted := &memory.Region{Buf: make([]byte, maxTransfer), Hosted: true}
	a.regions.Add(hosted)
	region, heap, reg := a.region(maxTransfer, 0), make([]byte, minRegister), a.fake.reg
	_, err := a.pin(region)
	must(t, err)
	for _, c := range []struct {
		name       string
		buf        []byte
		made, kept int
	}{
		{"a short slice", heap[1:], 0, 0},
		{"a long slice", heap, 1, 0},
		{"the same slice", heap, 1, 0},
		{"a hosted region", hosted.Buf, 0, 0},
		{"a region", region.Buf[5:500], 0, 0},
		{"the same region", region.Buf, 0, 0},
	} {
		last, held := reg.last, len(reg.keys)
		a.do(t, provider.Work{Kind: provider.Write, Buf: c.buf, Target: target})
		if made, kept := int(reg.last-last), len(reg.keys)-held; made != c.made || kept != c.kept {
			t.Errorf("%s: %d registrations made and %d kept, want %d and %d", c.name, made, kept, c.made, c.kept)
		}
	}
	a.regions.Retire(region)
	a.mem.Unpin(region)
	a.do(t, provider.Work{Kind: provider.Write, Buf: region.Buf[:500], Target: target}) // the fake objects to a stale key
	if _, err := a.Lend(1, hosted.Buf, memory.Write); !errors.Is(err, errNotForAdapter) {
		t.Error("a hosted region was exposed")
	}
}

func TestARegionThatCannotBePinnedIsTriedOnce(t *testing.T) {
	a, b := connect(t, setup{limit: 1 << 20})
	_, target := b.target(t, 1000)
	r, before := a.region(1<<20, memory.Read), a.fake.reg.tries
	for a.Pinning(r) {
		<-a.Wake()
	}
	for range 5 {
		a.do(t, provider.Work{Kind: provider.Write, Buf: r.Buf[:1000], Target: target})
	}
	if _, ok := a.Grant(r); ok || a.fake.reg.tries != before+1 {
		t.Errorf("granted: %v, after %d tries", ok, a.fake.reg.tries-before)
	}
}

func TestRights(t *testing.T) {
	for _, c := range []struct {
		access           memory.Access
		stream, readOnly bool
		want             Rights
	}{
		{0, false, false, LocalWrite | ReadSink},
		{0, true, false, LocalWrite},
		{memory.Read, true, false, LocalWrite | RemoteRead},
		{memory.Read, false, true, RemoteRead},
		{memory.Write | memory.Atomic, true, false, LocalWrite | ReadSink | RemoteWrite | RemoteAtomic},
	} {
		a, _ := connect(t, setup{stream: c.stream})
		r := a.region(100, c.access)
		if c.readOnly {
			a.fake.reg.readOnly = memory.SpanOf(r.Buf)
		}
		target, err := a.pin(r)
		if got := a.fake.reg.keys[^target.Key].rights &^ (Lasting | Windows); err != nil || got != c.want {
			t.Errorf("%+v: rights %d, %v", c, got, err)
		}
	}
}

func TestBuffersShrink(t *testing.T) {
	if os.Getpagesize() > provider.MinPacket {
		t.Skip("the sizes here are for small pages")
	}
	for _, c := range []struct {
		o             provider.Options
		limit, locked int
	}{
		{provider.Options{}, 1 << 30, 384 << 10},
		{provider.Options{}, 200 << 10, 192 << 10},
		{provider.Options{}, 64 << 10, 56 << 10},
		{provider.Options{}, 55 << 10, 0},
		{provider.Options{Foreign: true}, 1 << 30, 384 << 10},
		{provider.Options{Foreign: true}, 64 << 10, 56 << 10},
		{provider.Options{Foreign: true, Receives: 8, MaxPacket: 8 << 10}, 64 << 10, 0},
	} {
		reg := newRegistrar(c.limit)
		n, err := wantedReceives(c.o, 1000)
		must(t, err)
		_, err = NewSet(provider.Env{}).NewDevice(reg, false).newBuffers(c.o, n)
		if reg.locked != c.locked || errors.Is(err, errs.ErrMemlock) != (c.locked == 0) {
			t.Errorf("%+v: %d bytes locked, %v", c, reg.locked, err)
		}
	}
	for _, o := range []provider.Options{{Foreign: true, Receives: 1001}, {Foreign: true, MaxPacket: math.MaxInt}} {
		if _, err := wantedReceives(o, 1000); !errors.Is(err, errs.ErrRange) {
			t.Errorf("%+v: %v, want ErrRange", o, err)
		}
	}
}

func TestBulkLeavesRoomForAPacket(t *testing.T) {
	a, b := connect(t, setup{})
	_, target := b.target(t, maxTransfer)
	taken := 0
	for buf := a.pinned(maxTransfer, 0); a.Post(provider.Work{Kind: provider.Write, Buf: buf, Target: target}); {
		taken += len(buf)
	}
	if taken != maxInFlight || !a.send([]byte("alive")) {
		t.Errorf("%d bytes were taken, or no packet after them", taken)
	}
}

func TestNothingWaitsForRequestsThatWillNeverBeReported(t *testing.T) {
	for _, more := range []int{0, slack} {
		a, b := connect(t, setup{})
		_, target := b.target(t, maxInFlight)
		if a.send(make([]byte, 2*slack-more)); a.Extend(more) == nil {
			t.Fatal("the packet was not extended")
		}
		a.Flush()
		a.do(t, provider.Work{Kind: provider.Write, Buf: a.pinned(maxInFlight, 0), Target: target})
	}
}

func TestForeignSends(t *testing.T) {
	const size = 300_000
	a, b := connect(t, setup{Options: provider.Options{Foreign: true, Receives: 4, MaxPacket: size}})
	for _, n := range []int{0, fakeInline + 1, stagingSize / 2, size} {
		a.do(t, provider.Work{Kind: provider.Send, Buf: noise(n, 1)})
		a.until(t, func() bool { return a.send(noise(n, 2)) })
		a.until(t, a.Flush)
		b.packets = nil
		if _, err := b.Poll(); err != nil || len(b.packets) != 2 || !bytes.Equal(b.packets[0], noise(n, 1)) || !bytes.Equal(b.packets[1], noise(n, 2)) {
			t.Fatalf("messages of %d bytes did not arrive whole (%v)", n, err)
		}
	}
	a.do(t, provider.Work{Kind: provider.Send})
	must(t, a.failure)
	a.fake.reg.limit = 0
	for n, want := range map[int]error{size: errs.ErrMemlock, 5 << 20: errs.ErrRange} {
		if a.do(t, provider.Work{Kind: provider.Send, Buf: make([]byte, n)}); !errors.Is(a.failure, want) {
			t.Errorf("a message of %d bytes: %v, want %v", n, a.failure, want)
		}
	}
	a.do(t, provider.Work{Kind: provider.Send}) // the connection still works
}

func TestEmptyReadsOnlyProveWrites(t *testing.T) {
	for foreign, want := range map[bool]int{false: 0, true: 1} {
		a, b := connect(t, setup{Options: provider.Options{Foreign: foreign}})
		_, target := b.target(t, 1)
		for _, w := range []provider.Work{{Kind: provider.Read}, {Kind: provider.Write, Buf: []byte{1}, Target: target}, {Kind: provider.Read}, {Kind: provider.Read}} {
			a.do(t, w)
		}
		if a.fake.emptyReads != want {
			t.Errorf("foreign %v: %d empty reads, want %d", foreign, a.fake.emptyReads, want)
		}
	}
}

func TestAWriteThatOvertakesARead(t *testing.T) {
	a, b := connect(t, setup{})
	_, target := b.target(t, 100)
	a.fake.manual = true
	a.Post(provider.Work{Kind: provider.Read, Buf: make([]byte, 100), Target: target})
	a.Post(provider.Work{Kind: provider.Write})
	a.Flush()
	for i, want := range []int{0, 2} {
		a.fake.complete(Completion{ID: uint64(1 - i)})
		if _, err := a.Poll(); err != nil || a.done != want {
			t.Fatalf("%d done after completion %d, want %d (%v)", a.done, i, want, err)
		}
	}
}

func TestFirstCause(t *testing.T) {
	flushed, refused, down := errors.New("flushed"), errors.New("refused"), errors.New("port down")
	flush := Completion{ID: receiveID, Err: flushed, Flushed: true}
	for _, c := range []struct {
		completions []Completion
		stream      bool
		told, want  error
	}{
		{[]Completion{flush, {Err: refused}, flush}, false, io.EOF, refused},
		{[]Completion{flush}, false, down, down},
		{[]Completion{flush}, false, nil, flushed},
		{[]Completion{flush}, false, io.EOF, flushed},
		{[]Completion{flush}, true, io.EOF, io.EOF},
	} {
		synctest.Test(t, func(t *testing.T) {
			a, b := connect(t, setup{stream: c.stream})
			a.send([]byte("last words"))
			a.Flush()
			b.fake.completions = append(b.fake.completions, c.completions...)
			if c.told != nil {
				b.Fail(c.told)
			}
			var err error
			for err == nil {
				if _, err = b.Poll(); err == nil && b.Arm() {
					<-b.Wake()
				}
			}
			if !errors.Is(err, c.want) || len(b.packets) != 1 {
				t.Errorf("%+v: %v after %d packets", c, err, len(b.packets))
			}
		})
	}
}

func TestADisconnectThatOvertakesACompletion(t *testing.T) {
	for _, c := range []struct {
		late *Completion
		done int
		want error
	}{
		{nil, 0, io.EOF},
		{&Completion{}, 1, io.EOF},
		{&Completion{Err: errs.ErrPeerLost}, 0, io.EOF},
		{&Completion{Err: errors.New("flushed"), Flushed: true}, 0, io.EOF},
		{&Completion{Err: errs.ErrAccess}, 0, errs.ErrAccess},
	} {
		synctest.Test(t, func(t *testing.T) {
			a, b := connect(t, setup{Options: provider.Options{Foreign: true}})
			a.fake.manual = true
			a.Post(provider.Work{Kind: provider.Send, Buf: []byte("last words")})
			a.Flush()
			b.Close()
			start, wantTime := time.Now(), ackDelay
			if c.late != nil {
				wantTime = time.Millisecond
				time.AfterFunc(wantTime, func() {
					fabric.Lock()
					defer fabric.Unlock()
					a.fake.complete(*c.late)
				})
			}
			var err error
			for err == nil {
				if _, err = a.Poll(); err == nil && a.Arm() {
					<-a.Wake()
				}
			}
			if !errors.Is(err, c.want) || a.done != c.done || time.Since(start) != wantTime {
				t.Errorf("%+v: %v after %v, with %d done", c.late, err, time.Since(start), a.done)
			}
		})
	}
}

func TestAFailureEndsAPause(t *testing.T) {
	a, b := connect(t, setup{Options: provider.Options{Foreign: true}})
	b.Pause(true)
	a.send([]byte("last words"))
	a.Flush()
	if _, err := b.Poll(); err != nil || len(b.packets) > 0 || !b.Arm() {
		t.Fatalf("the pause let %d packets through, or would spin (%v)", len(b.packets), err)
	}
	a.Close()
	if b.Arm() {
		t.Error("it would sleep through the failure")
	}
	if _, err := b.Poll(); !errors.Is(err, errs.ErrPeerLost) || len(b.packets) != 1 {
		t.Errorf("Poll returned %v after %d packets", err, len(b.packets))
	}
}

func TestAHangUpAfterAWriteIsNotOrderly(t *testing.T) {
	for _, c := range []struct {
		then            string
		stream, orderly bool
	}{
		{"nothing", true, false}, {"a nudge", true, false}, {"nothing", false, true},
		{"a read", true, true}, {"a send", true, true}, {"a receive", true, true},
	} {
		a, b := connect(t, setup{Options: provider.Options{Foreign: true}, stream: c.stream})
		_, target := b.target(t, 100)
		a.do(t, provider.Work{Kind: provider.Write, Buf: make([]byte, 100), Target: target})
		switch c.then {
		case "a nudge":
			a.do(t, provider.Work{Kind: provider.Write})
		case "a read":
			a.do(t, provider.Work{Kind: provider.Read, Buf: make([]byte, 1), Target: target})
		case "a send":
			a.do(t, provider.Work{Kind: provider.Send})
		case "a receive":
			b.opened()
			b.do(t, provider.Work{Kind: provider.Send})
		}
		b.Close()
		var err error
		for err == nil {
			_, err = a.Poll()
		}
		if !errors.Is(err, errs.ErrPeerLost) || errors.Is(err, io.EOF) != c.orderly {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestOpeningOfAStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := connect(t, setup{stream: true})
		if b.send(nil); b.Flush() || b.fake.doorbells > 0 || !b.Arm() {
			t.Fatal("the listener spoke first, or would spin")
		}
		<-a.Wake()
		if a.Flush(); a.fake.doorbells != 1 {
			t.Error("the dialer did not nudge")
		}
		<-b.Wake()
		if !b.Flush() || b.fake.doorbells != 1 {
			t.Error("the listener is held for ever")
		}
		_, err := a.Poll()
		must(t, err)
		time.Sleep(time.Minute)
		if a.Flush(); a.fake.doorbells != 1 {
			t.Error("the dialer nudged a peer that it had heard")
		}
	})
}

func TestNoAllocations(t *testing.T) {
	a, b := connect(t, setup{})
	b.discard = true
	_, target := b.target(t, maxTransfer)
	bufs := [][]byte{make([]byte, 8), make([]byte, minRegister-1), make([]byte, minRegister), a.pinned(4096, 0)}
	if n := allocs.Steady(50, func() {
		for _, buf := range bufs {
			a.do(t, provider.Work{Kind: provider.Write, Buf: buf, Target: target})
			a.do(t, provider.Work{Kind: provider.Read, Buf: buf, Target: target})
		}
		a.send(bufs[0])
		a.Flush()
		_, err := b.Poll()
		must(t, err)
	}); n != 0 {
		t.Errorf("%v allocations in a round", n)
	}
}

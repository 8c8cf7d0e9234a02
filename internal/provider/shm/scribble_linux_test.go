package shm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/ring"
)

func wantFailure(t *testing.T, e *end, kind error) {
	t.Helper()
	for range 2 {
		if _, err := e.Poll(); !errors.Is(err, kind) {
			t.Fatalf("Poll returned %v, want %v", err, kind)
		}
	}
	if e.send(nil) || e.Arm() {
		t.Error("a failed end still sends, or parks")
	}
}

func TestImpossibleRecords(t *testing.T) {
	for name, c := range map[string]struct {
		pos    uint64
		kind   ring.Kind
		length uint64
	}{
		"one too many":                  {0, ring.Packet, maxPacket + 1},
		"a message of one too many":     {0, ring.Message, maxPacket + 1},
		"the largest":                   {0, ring.Packet, lengthMask},
		"past the ring's end":           {ringSize - line, ring.Packet, line - recordHeader + 1},
		"no room for its tag":           {0, ring.Tagged, 7},
		"a wrap at the start":           {0, ring.None, 0},
		"a wrap at a later lap's start": {ringSize, ring.None, 0},
	} {
		t.Run(name, func(t *testing.T) {
			victim, peer := connect(t)
			for pos := uint64(0); pos < c.pos; pos += maxPacket {
				peer.mine.forge(pos, ring.Packet, min(maxPacket, c.pos-pos)-recordHeader)
				_, err := victim.Poll()
				must(t, err)
			}
			if victim.packets = 0; victim.reading() != c.pos {
				t.Fatalf("the victim is at %d", victim.reading())
			}
			peer.mine.forge(c.pos, c.kind, c.length)
			if wantFailure(t, victim, errs.ErrWire); victim.packets > 0 {
				t.Error("the packet was delivered")
			}
		})
	}
}

func TestImpossibleReadIndex(t *testing.T) {
	for name, read := range map[string]uint64{"backwards": ringSize/2 - 1, "ahead of the writer": 3 * ringSize, "the largest": math.MaxUint64} {
		t.Run(name, func(t *testing.T) {
			victim, peer := connect(t)
			for _, read := range []uint64{0, ringSize / 2, read} {
				must(t, victim.Check())
				peer.mine.Read.Store(read)
				for i := 0; i < 2*ringSize/maxPacket && victim.send(make([]byte, maxPacket)); i++ {
				}
			}
			wantFailure(t, victim, errs.ErrWire)
		})
	}
}

func TestScribbledGrantRefusesOnlyThatRegion(t *testing.T) {
	victim, peer := connect(t)
	r := newRegion(t, pageSize, memory.AllAccess)
	bad, good := share(t, peer, victim, r), share(t, peer, victim, newRegion(t, pageSize, memory.AllAccess))
	peer.mine.grants[bad.Key%maxGrants].Store(good.Key)
	if err := victim.work(provider.Write, []byte{1}, bad); !errors.Is(err, errs.ErrAccess) || r.Buf[0] != 0 {
		t.Errorf("the write gave %v, and the region holds %d", err, r.Buf[0])
	}
	must(t, victim.work(provider.Write, []byte{1}, good))
}

func TestEndlessWrapsDoNotHoldPoll(t *testing.T) {
	victim, peer := connect(t)
	// The sink stands in for a peer that is always one record ahead.
	victim.onPacket = func([]byte) bool {
		pos := uint64(victim.packets-1) * ringSize
		peer.mine.forge(pos+recordHeader, ring.None, 0)
		peer.mine.forge(pos+ringSize, ring.Packet, 0)
		return victim.packets < ringSize
	}
	peer.send(nil)
	if _, err := victim.Poll(); err != nil || victim.packets < 2 || victim.packets > ringSize/line {
		t.Fatalf("one Poll delivered %d packets: %v", victim.packets, err)
	}
}

// siege is a victim that sends, receives, writes and parks while its peer's
// segment is scribbled on.
type siege struct {
	testing.TB
	victim, peer *end
	target       provider.Target
	all          []byte        // the region, and as much again that the victim was not given
	reading      atomic.Uint64 // where the victim will look next
	writing      atomic.Uint64
}

func newSiege(t testing.TB) *siege {
	s := &siege{TB: t}
	s.victim, s.peer = connect(t)
	r := newRegion(t, 2*pageSize, memory.AllAccess)
	s.all, r.Buf = r.Buf, r.Buf[:pageSize]
	s.target = share(t, s.peer, s.victim, r)
	records, scratch := memory.SpanOf(s.victim.theirs.Bytes[:]), make([]byte, maxPacket)
	s.victim.onPacket = func(p []byte) bool {
		if p = p[:cap(p)]; copy(scratch, p) < len(p) || len(p) > 0 && !records.Contains(memory.SpanOf(p)) {
			t.Errorf("a packet of %d bytes is too long, or outside the ring", len(p))
		}
		return true
	}
	return s
}

// scribble makes one change. Most are plausible, or the victim would fail at once.
func (s *siege) scribble(what byte, v uint64) {
	seg, pos := s.peer.mine, s.reading.Load()
	switch what % 16 {
	case 0:
		seg.forge(pos, ring.Kind(v>>40%4), v&lengthMask>>(v>>32%32))
	case 1:
		seg.forge(pos, ring.None, v&lengthMask)
	case 2, 3:
		seg.word(v).Store(v)
	case 4:
		seg.Read.Store(s.writing.Load() - v>>(v%64))
	case 5, 6, 7:
		seg.Read.Store(s.writing.Load())
	case 8:
		seg.Sleep.Store(v)
	case 9:
		seg.grants[s.target.Key%maxGrants].Store(s.target.Key ^ uint32(v&1))
	case 10:
		memory.Word(bytesOf(seg)[v%uint64(segmentSize)&^7:]).Store(v)
	default:
		seg.forge(pos, ring.Packet+ring.Kind(v>>40%3), v%(maxPacket+1)>>(v>>48%2*10))
	}
}

// step has the victim do a little of everything, and reports whether it lives.
func (s *siege) step(v uint64) bool {
	e := s.victim
	e.send(make([]byte, v%(maxPacket+1)>>(v>>20%8)))
	e.Ring().Put(v&1, make([]byte, v>>8%40))
	if n, _ := e.Ring().Take(make([]byte, v>>12%4096), maxPacket, 0, v); n > int(v>>12%4096) {
		s.Errorf("Take gave %d bytes for a buffer of %d", n, v>>12%4096)
	}
	at := provider.Target{Key: s.target.Key, Addr: v >> 32 % (2 * pageSize)}
	_ = e.work(provider.Write, []byte("12345678"), at) // what matters is where it lands
	e.Arm()
	e.Disarm()
	_, err := e.Poll()
	s.reading.Store(e.reading())
	s.writing.Store(e.writing())
	if err != nil && !errors.Is(err, errs.ErrWire) && !errors.Is(err, errs.ErrPeerLost) {
		s.Errorf("Poll returned %v", err)
	}
	if !bytes.Equal(s.all[pageSize:], make([]byte, pageSize)) {
		s.Error("a write landed outside the region")
	}
	return err == nil && !s.Failed()
}

func FuzzRing(f *testing.F) {
	for seed := range byte(40) {
		script := make([]byte, 9*200)
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(script) // never fails
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		s := newSiege(t)
		for alive := true; alive && len(script) >= 9; script = script[9:] {
			v := binary.LittleEndian.Uint64(script[1:])
			s.scribble(script[0], v)
			alive = s.step(v)
		}
	})
}

func TestScribblingAtTheSameTimeEndsInAnError(t *testing.T) {
	for seed := range uint64(30) {
		s := newSiege(t)
		var stop atomic.Bool
		var scribbler sync.WaitGroup
		scribbler.Go(func() {
			for rng := rand.New(rand.NewPCG(seed, 1)); !stop.Load(); {
				s.scribble(byte(rng.Uint32()), rng.Uint64())
			}
		})
		for rng := rand.New(rand.NewPCG(seed, 2)); s.step(rng.Uint64()); {
		}
		stop.Store(true)
		scribbler.Wait()
	}
}

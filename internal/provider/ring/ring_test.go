package ring

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/weft/weft/internal/race"
)

// side is a ring that counts the doorbells it gets.
type side struct {
	Ring
	half  Half
	bells int
	takes int
}

// pair returns two sides, with a writing to b from start, which begins a lap.
func pair(start uint64) (a, b *side) {
	a, b = new(side), new(side)
	a.Init(&a.half, &b.half, race.End{}, func() { b.bells++ })
	b.Init(&b.half, &a.half, race.End{}, func() { a.bells++ })
	a.pos, a.read, b.at, b.told = start, start, start, start
	b.half.Read.Store(start)
	return a, b
}

type item struct {
	kind Kind
	tag  uint64
	b    []byte
}

func (s *side) send(it item) bool {
	if it.kind != Packet {
		return s.Put(it.tag, it.b)
	}
	room := s.Reserve(len(it.b))
	if room != nil {
		s.Copy(room, it.b)
		s.Commit()
	}
	s.Flush()
	return room != nil
}

// take reports whether there was a record, which must be the first of want.
func (s *side) take(t *testing.T, want ...item) bool {
	t.Helper()
	if s.takes++; s.takes%2 == 0 && len(want) > 0 && want[0].kind != Packet {
		s.takeMessage(t, want[0])
		return true
	} else if len(want) == 0 || want[0].kind == Packet {
		if n, _ := s.Take(make([]byte, 64), 64, 0, math.MaxUint64); n != []int{Empty, Other}[min(len(want), 1)] {
			t.Fatalf("with %d records and no message first, Take gave %d", len(want), n)
		}
	}
	b, tag, kind := s.Peek()
	if s.Damaged() {
		t.Fatal("the ring is damaged")
	} else if kind == None {
		return false
	} else if len(want) == 0 || kind != want[0].kind || tag != want[0].tag || !bytes.Equal(b, want[0].b) {
		t.Fatalf("a record of kind %d with tag %d and %d bytes is not the one sent", kind, tag, len(b))
	}
	s.Skip()
	return true
}

// takeMessage is take by Take, which must first leave the message to those that it does not fit.
func (s *side) takeMessage(t *testing.T, want item) {
	t.Helper()
	size := len(want.b)
	buf := make([]byte, size+1)
	tooLong, _ := s.Take(buf, size-1, want.tag, 0)
	otherTag, _ := s.Take(buf, size, want.tag^4, 3)
	noRoom := Other
	if size > 0 {
		noRoom, _ = s.Take(buf[:size-1], size, want.tag, 0)
	}
	if tooLong != Other || otherTag != Other || noRoom != Other {
		t.Fatalf("Take gave %d beyond its limit, %d for another tag and %d for a short buffer", tooLong, otherTag, noRoom)
	}
	if n, tag := s.Take(buf, size, want.tag^4, 4); n != size || tag != want.tag || !bytes.Equal(buf[:size], want.b) || buf[size] != 0 {
		t.Fatalf("a message with tag %d and %d bytes is not the one sent", tag, n)
	}
}

// tagger gives each message the kind that it must have after those before it.
type tagger struct{ last uint64 }

func (g *tagger) mark(it item) item {
	if it.kind == Packet {
		it.tag = 0
	} else if it.tag != g.last {
		it.kind, g.last = Tagged, it.tag
	}
	return it
}

// anyItem favours small records, and those that fill their last line or just spill over.
func anyItem(rng *rand.Rand, noise []byte, most int) item {
	n := rng.IntN(most>>rng.IntN(10) + 1)
	if rng.IntN(2) == 0 {
		n = n/64*64 + 56 - 8*rng.IntN(2) + rng.IntN(3) - 1
	}
	it := item{kind: Packet}
	if rng.IntN(3) > 0 {
		it.kind, it.tag = Message, []uint64{0, 7, rng.Uint64()}[rng.IntN(3)]
		most = min(most, MaxRecord-8)
	}
	it.b = noise[rng.IntN(MaxRecord):][:min(n, most)]
	return it
}

// The ring is a queue: it loses, repeats and alters nothing, an empty one takes any
// record, and a side that sleeps is told when it can go on.
func TestRingAgainstAQueue(t *testing.T) {
	noise := make([]byte, 2*MaxRecord)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // never fails
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			rng, start := rand.New(rand.NewPCG(seed, 0)), uint64(0)
			if seed%2 == 1 {
				start = 8<<32 - Size // the position in a header is about to overflow
			}
			a, b := pair(start)
			var queue []item
			var tags tagger
			take := func(n int) {
				for ; n > 0 && b.take(t, queue...); n-- {
					queue = queue[1:]
				}
			}
			for range 150 {
				most := []int{30, 100, 4000, MaxRecord}[rng.IntN(4)]
				bells, asleep := b.bells, b.Sleep(true)
				for range 1 << rng.IntN(10) {
					it := tags.mark(anyItem(rng, noise, most))
					for tries := 0; !a.send(it); tries++ {
						if tries == 2 { // the first may have found room for a wrap only
							t.Fatalf("an empty ring has no room for %d bytes", len(it.b))
						}
						bells, asleep := a.bells, a.Sleep(true)
						if take(len(queue) + 1); asleep && a.bells != bells+1 {
							t.Fatalf("a writer that waited for room got %d doorbells", a.bells-bells)
						}
						a.Wake()
					}
					queue = append(queue, it)
				}
				if b.Wake(); asleep && b.bells != bells+1 {
					t.Fatalf("a reader that slept got %d doorbells", b.bells-bells)
				}
				take(rng.IntN(2*len(queue)) + 1)
			}
			if take(len(queue) + 1); len(queue) > 0 || a.pos-start < 4*Size {
				t.Fatalf("%d records never arrived, after %d laps", len(queue), (a.pos-start)/Size)
			}
		})
	}
}

// header is the format's header, written out apart from the code under test.
func header(pos uint64, kind Kind, n uint64) uint64 { return pos/8<<32 | 1<<31 | uint64(kind)<<29 | n }

func TestRecordsAreLaidOutAsDocumented(t *testing.T) {
	a, _ := pair(0)
	for _, c := range []struct {
		item
		pos, n uint64
	}{
		{item{Message, 0, []byte("12345678")}, 0, 8},
		{item{Packet, 0, []byte{}}, 16, 0},
		{item{Tagged, 7, []byte("x")}, 24, 9},
		{item{Packet, 0, make([]byte, 24)}, 48, 24},
		{item{Message, 7, make([]byte, 25)}, 80, 25},
		{item{Packet, 0, []byte("y")}, 128, 1},
		{item{Tagged, 0, []byte("z")}, 144, 9},
	} {
		want := binary.NativeEndian.AppendUint64(nil, header(c.pos, c.kind, c.n))
		if c.kind == Tagged {
			want = binary.LittleEndian.AppendUint64(want, c.tag)
		}
		if want = append(want, c.b...); !a.send(c.item) || !bytes.HasPrefix(a.half.Bytes[c.pos:], want) {
			t.Errorf("at %d: got %x, want %x", c.pos, a.half.Bytes[c.pos:][:len(want)], want)
		}
	}
}

func TestNoMessageRunsPastTheEnd(t *testing.T) {
	const at = Size - line
	for _, kind := range []Kind{Message, Tagged} {
		for n, taken := range map[uint64]bool{line - 8: true, line - 7: false, MaxRecord: false} {
			a, b := pair(0)
			b.at = at
			a.half.header(at).Store(header(at, kind, n))
			if got, _ := b.Take(make([]byte, MaxRecord), math.MaxInt, 0, 0); got >= 0 != taken {
				t.Errorf("a record of kind %d with %d bytes, a line before the end, gives %d", kind, n, got)
			}
		}
	}
}

// A side that is asleep will not poll, and one that has lately slept may well do so again.
func TestOnlyASideThatStaysAwakeLeavesItsFence(t *testing.T) {
	if runtime.GOARCH != "amd64" || race.Enabled {
		t.Skip("every Put has its fence here")
	}
	a, _ := pair(0)
	after := func(when string, puts int, want bool) {
		for range puts {
			a.Put(0, nil)
		}
		if a.unfenced != want {
			t.Errorf("%s, unfenced is %t", when, a.unfenced)
		}
	}
	after("at first", waryFor, false)
	after("later", 1, true)
	a.Sleep(true)
	a.Wake()
	after("after a sleep", waryFor, false)
	a.Sleep(true)
	after("asleep", 2*waryFor, false)
	a.Wake()
	after("awake again", 1, true)
}

func TestOldPayloadIsNotTakenForAHeader(t *testing.T) {
	a, b := pair(0)
	deliver := func(it item) {
		for tries := 0; tries < 3 && !a.send(it); tries++ {
			b.take(t)
		}
		if !b.take(t, it) {
			t.Fatalf("at %d: a record did not arrive", b.at)
		}
		b.take(t)
	}
	// Each word of the first lap gets the header that the second will have there.
	for a.pos < Size {
		p := make([]byte, MaxRecord-8)
		for at := 0; at < len(p); at += 8 {
			binary.NativeEndian.PutUint64(p[at:], header(a.pos+Size+8+uint64(at), Packet, 8))
		}
		deliver(item{kind: Packet, b: p})
	}
	if binary.NativeEndian.Uint64(a.half.Bytes[200:]) != header(Size+200, Packet, 8) {
		t.Fatal("the forged headers are not where the test meant them")
	}
	var tags tagger
	for i := 0; a.pos < 2*Size; i++ {
		deliver(tags.mark(item{Packet + Kind(min(i%3, 1)), uint64(i / 3), make([]byte, i*41%300>>(i%4))}))
	}
}

package logfile

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"reflect"
	"testing"
)

type memory []byte

func (m memory) Size() int64 { return int64(len(m)) }

func (m memory) Read(_ context.Context, p []byte, off int64) error {
	copy(p, m[off:off+int64(len(p))])
	return nil
}

func golden(t testing.TB) memory {
	file, err := os.ReadFile("../../testdata/v2.log")
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// The encoders still write the golden file's bytes.
func TestEncodersMatchGolden(t *testing.T) {
	file := golden(t)
	h, err := ReadHeader(t.Context(), file)
	if err != nil || !h.Holds(h.State) || len(h.Terms) != 2 {
		t.Fatalf("got %+v, %v", h.State, err)
	}
	c := NewCursor(file, h.State, h.Horizon)
	for pos := h.Head; pos < h.Committed; {
		f, raw, err := c.Record(t.Context(), pos)
		if err != nil || raw == nil || !bytes.Equal(AppendRecord(nil, h.Salt, f, f.Data(raw)), raw) {
			t.Fatalf("at %d: %x, %v", pos, raw, err)
		}
		pos = f.End()
	}
}

func TestRecordBelongsToOnePlace(t *testing.T) {
	s := State{Salt: 77, Terms: []Term{{Origin, 1}, {Origin + 4096, 2}}}
	raw := AppendRecord(nil, s.Salt, Frame{Pos: Origin + 4096, Group: Origin, Writer: 2}, []byte("data"))
	if _, ok := s.decodeFrame(raw, Origin+4096); !ok {
		t.Error("refused where it belongs")
	}
	if _, ok := s.decodeFrame(raw, Origin+8192); ok {
		t.Error("accepted on another lap")
	}
	if _, ok := (&State{Salt: 78, Terms: s.Terms}).decodeFrame(raw, Origin+4096); ok {
		t.Error("accepted in another log")
	}
	if _, ok := (&State{Salt: 77, Terms: []Term{{Origin, 2}, {Origin + 4096, 3}}}).decodeFrame(raw, Origin+4096); ok {
		t.Error("accepted in another writer's term")
	}
}

// sparse is a huge file of zeros, but for one byte.
type sparse struct{ at, read int64 }

func (*sparse) Size() int64 { return 1<<40 + 5 }

func (s *sparse) Read(_ context.Context, p []byte, off int64) error {
	clear(p)
	if s.read += int64(len(p)); s.at >= off && s.at-off < int64(len(p)) {
		p[s.at-off] = 1
	}
	return nil
}

func TestBlankCheckIsBounded(t *testing.T) {
	for at, want := range map[int64]error{-1: nil, blankStart - 1: ErrNotLog, 1<<40 + 4: ErrNotLog} {
		s := &sparse{at: at}
		if _, err := ReadHeader(t.Context(), s); !errors.Is(err, want) || s.read > blankStart+2*maxRead {
			t.Errorf("a byte at %d: got %v after %d bytes; want %v", at, err, s.read, want)
		}
	}
}

func seal(b []byte) { le.PutUint32(b[len(b)-4:], crc32.Checksum(b[:len(b)-4], castagnoli)) }

// The fuzzers put the checksums right, so as to reach what lies behind them.

func FuzzHeader(f *testing.F) {
	f.Add([]byte(golden(f)[:pageSize]), true)
	f.Add([]byte(magic+"\x03"), false)
	f.Fuzz(func(t *testing.T, page []byte, sealed bool) {
		file := golden(t)
		clear(file[:HeaderSize])
		if copy(file[:pageSize], page); sealed {
			for seq := range uint64(2) {
				slot, annex := places(file, 0, seq)
				le.PutUint32(slot[annexAt+4:], crc32.Checksum(annex[:min(le.Uint32(slot[annexAt:]), annexSize)], castagnoli))
				seal(slot)
			}
		}
		h, err := ReadHeader(t.Context(), file)
		if err != nil {
			return
		}
		s := h.State
		if h.Blank() {
			return
		}
		h.Update(s)
		if again, err := DecodeHeader(h.Image()); err != nil || !again.Whole() || !reflect.DeepEqual(again.State, s) {
			t.Fatalf("%+v came back as %+v, %v", s, again, err)
		}
		checkTail(t, file, s)
	})
}

func FuzzRecords(f *testing.F) {
	s := State{Ring: Ring{Capacity: pageSize}, Head: Origin, Committed: Origin, Horizon: Origin + pageSize, Terms: []Term{{Origin, 0}}}
	first := AppendRecord(nil, 0, Frame{Pos: Origin, Group: Origin, Last: true}, []byte("data"))
	f.Add(AppendRecord(first, 0, Frame{Pos: Origin + 40, Group: Origin + 40}, nil))
	f.Fuzz(func(t *testing.T, ring []byte) {
		file := make(memory, MinSize)
		copy(file[HeaderSize:], ring)
		for pos := Origin; pos+Overhead <= len(file); pos += Align {
			if le.Uint64(file[pos:]) == uint64(pos) {
				seal(file[pos : pos+Overhead])
			}
		}
		checkTail(t, file, s)
	})
}

func checkTail(t *testing.T, file memory, s State) {
	tail, err := FindTail(t.Context(), file, s, s.Committed)
	if err != nil || tail.Committed < s.Committed || tail.End < tail.Committed || tail.Debris < tail.End || tail.Debris > s.Horizon {
		t.Fatalf("%+v has the tail %+v, %v", s, tail, err)
	}
	c := NewCursor(file, s, tail.End)
	for pos := tail.Committed; pos < tail.End; {
		f, raw, err := c.Record(t.Context(), pos)
		if raw == nil || f.End() == tail.End && !f.Last {
			t.Fatalf("the tail %+v is broken at %d: %v", tail, pos, err)
		}
		pos = f.End()
	}
	if next, err := c.NextIntact(t.Context(), s.Head); err != nil || next > tail.End {
		t.Fatalf("the next record is at %d, %v", next, err)
	}
}

// A ring that grows keeps its records in place, and has each byte of the file once.
func TestRingGrows(t *testing.T) {
	rng, grew, waited := rand.New(rand.NewPCG(1, 0)), 0, 0
	for range 200 {
		r, head := Ring{Capacity: pageSize}, int64(Origin)
		for range 20 {
			head += Align * rng.Int64N(r.Capacity/2)
			end, capacity := head+r.Capacity-Align*rng.Int64N(1+r.Capacity/Align>>rng.IntN(8)), r.Capacity+Align*(1+rng.Int64N(100))
			next := r.Grown(capacity, head, end)
			if next.Capacity == capacity {
				grew++
			} else if waited++; len(r.Runs) < maxRuns-2 {
				t.Fatalf("%+v did not grow", r)
			}
			seen := make([]bool, HeaderSize+next.Capacity)
			for pos := head; pos < head+next.Capacity; pos += Align {
				was, _ := r.Locate(pos, Align)
				off, _ := next.Locate(pos, Align)
				if !next.valid() || off < HeaderSize || seen[off] || pos < end && off != was {
					t.Fatalf("%+v, with records from %d to %d, became %+v, where %d is at %d", r, head, end, next, pos, off)
				}
				seen[off] = true
			}
			r = next
		}
	}
	if grew == 0 || waited == 0 {
		t.Errorf("%d rings grew, and %d had too many pieces", grew, waited)
	}
	if r := (&Ring{Capacity: pageSize}).Grown(2*pageSize, Origin+8, Origin+pageSize); !reflect.DeepEqual(r, Ring{Capacity: 2 * pageSize}) {
		t.Errorf("one that has not wrapped became %+v", r)
	}
}

func TestMarkHoldsForOneState(t *testing.T) {
	h, err := ReadHeader(t.Context(), golden(t))
	if err != nil {
		t.Fatal(err)
	}
	for pos, want := range map[int64]int64{h.Horizon: h.Horizon, h.Horizon + Align: h.Committed, h.Horizon - 1: h.Committed, Origin: h.Committed} {
		*(*Mark)(h.image[MarkAt:]) = h.Mark(pos)
		if got := h.Confirmed(); got != want {
			t.Errorf("a mark at %d confirms %d, want %d", pos, got, want)
		}
	}
	*(*Mark)(h.image[MarkAt:]) = h.Mark(h.Horizon)
	if h.Update(h.State); h.Confirmed() != h.Committed {
		t.Error("a mark has outlived its state")
	}
}

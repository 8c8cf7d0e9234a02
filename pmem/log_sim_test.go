package pmem

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/weft/weft/pmem/internal/logfile"
)

const simSector = 512

var errSimCrash = errors.New("simulated crash")

// A simDisk is a server's file: what readers see, and what a power cut would leave.
type simDisk struct {
	label string

	mu               sync.Mutex
	visible, durable []byte
	owner            *simStore
	budget           int  // the steps left before all writes fail; negative: no end
	marks            bool // it keeps them; a crash can lose any
	noSync           bool // flushes of records do nothing
	writes, flushes  int
	read             int64
	onWait           func() // if set, runs between a write and its flush
}

func newSimDisk(label string, size int) *simDisk {
	return &simDisk{label: label, visible: make([]byte, size), durable: make([]byte, size), budget: -1}
}

func newSimDisks(n, size int) (disks []*simDisk) {
	for i := range n {
		disks = append(disks, newSimDisk(string(rune('A'+i)), size))
	}
	return disks
}

func (d *simDisk) clone() *simDisk {
	return &simDisk{label: d.label, visible: bytes.Clone(d.visible), durable: bytes.Clone(d.durable), budget: -1, noSync: d.noSync, marks: d.marks}
}

// cut is a power cut. Each sector that was not flushed is kept, dropped, or torn:
// at one place, or into any mixture of old and new bytes.
func (d *simDisk) cut(rng *rand.Rand) {
	keep := []float64{0, .3, .7, .95, 1}[rng.IntN(5)]
	for off := 0; off < len(d.visible); off += simSector {
		end := min(off+simSector, len(d.visible))
		old, next := d.durable[off:end], d.visible[off:end]
		if bytes.Equal(old, next) {
			continue
		}
		if rng.Float64() < keep {
			copy(old, next)
			continue
		}
		switch at := rng.IntN(len(old)); rng.IntN(5) {
		case 0:
			copy(old[:at], next)
		case 1:
			copy(old[at:], next[at:])
		case 2:
			for i := range old {
				if rng.IntN(2) == 0 {
					old[i] = next[i]
				}
			}
		}
	}
	copy(d.visible, d.durable)
}

// overwrite changes the disk behind the log's back.
func (d *simDisk) overwrite(off int64, p []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	copy(d.visible[off:], p)
	copy(d.durable[off:], p)
}

func (d *simDisk) grow(n int) {
	d.visible, d.durable = append(d.visible, make([]byte, n)...), append(d.durable, make([]byte, n)...)
}

func (d *simDisk) flip(off int64) { d.overwrite(off, []byte{d.visible[off] ^ 0x10}) }

func (d *simDisk) Size() int64 { return int64(len(d.visible)) }

func (d *simDisk) Read(_ context.Context, p []byte, off int64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.read += int64(len(p))
	copy(p, d.visible[off:off+int64(len(p))])
	return nil
}

func (d *simDisk) name() string { return d.label }

func (d *simDisk) inspect(ctx context.Context) (snapshot, error) {
	return takeSnapshot(ctx, d, false, func(off, n int64) error {
		d.mu.Lock()
		defer d.mu.Unlock()
		if !d.noSync && d.durable != nil {
			copy(d.durable[off:off+n], d.visible[off:])
		}
		return nil
	})
}

func (d *simDisk) await(context.Context, int64, []byte) (int64, []byte, error) {
	return 0, nil, errStopped
}

// A simStore is one writer's connection to a simDisk.
type simStore struct {
	*simDisk
	unflushed [][2]int64
	err       error
}

func simStores(disks ...*simDisk) (stores []store) {
	for _, d := range disks {
		stores = append(stores, &simStore{simDisk: d})
	}
	return stores
}

func (s *simStore) unclaimed() logfile.Source { return s.simDisk }

func (s *simStore) ready(context.Context) bool { return s.onWait == nil }

func (s *simStore) mark(_ context.Context, m logfile.Mark) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.owner == s && s.marks && s.budget != 0 {
		copy(s.visible[logfile.MarkAt:], m[:])
	}
}

func (s *simStore) claim(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.owner = s
	return nil
}

func (s *simStore) Read(ctx context.Context, p []byte, off int64) error {
	err := s.simDisk.Read(ctx, p, off)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.owner != s {
		return ErrFenced
	}
	return err
}

// step does f, unless the writer has been fenced or has crashed.
func (s *simStore) step(f func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.owner != s:
		return ErrFenced
	case s.budget == 0:
		return errSimCrash
	}
	s.budget--
	f()
	return nil
}

func (s *simStore) sync(ranges ...[2]int64) error {
	return s.step(func() {
		s.flushes++
		for _, r := range ranges {
			if !s.noSync || r[0] < logfile.HeaderSize {
				copy(s.durable[r[0]:r[1]], s.visible[r[0]:])
			}
		}
	})
}

func (s *simStore) flush(_ context.Context, off, n int64) error {
	return s.sync([2]int64{off, off + n})
}

func (s *simStore) start(_ context.Context, pieces ...piece) {
	s.unflushed = s.unflushed[:0]
	s.err = s.step(func() {
		for _, p := range pieces {
			s.writes++
			end := p.off + int64(len(p.p))
			copy(s.visible[p.off:end], p.p)
			s.unflushed = append(s.unflushed, [2]int64{p.off, end})
		}
	})
}

func (s *simStore) wait(context.Context) error {
	if s.onWait != nil {
		s.onWait()
	}
	if s.err != nil {
		return s.err
	}
	return s.sync(s.unflushed...)
}

// logGroup commits several appends as one group, on the caller's goroutine.
func logGroup(l *Log, appends [][][]byte) (placed [][]Record, err error) {
	l.busy.Wait()
	l.committing = true // so that none starts by itself
	l.busy.Add(1)
	var last *group
	for _, recs := range appends {
		g, end, _, err := l.enqueue(context.Background(), recs)
		if errors.Is(err, ErrNoSpace) {
			continue
		} else if err != nil {
			return nil, err
		}
		last, placed = g, append(placed, logPlace(end, recs...))
	}
	if l.commitAll(); last == nil {
		return nil, nil
	}
	return placed, last.err
}

// logPlace returns the records of an append that ended at end.
func logPlace(end int64, recs ...[]byte) []Record {
	placed := make([]Record, len(recs))
	for i, data := range slices.Backward(recs) {
		end -= Record{Data: data}.End()
		placed[i] = Record{Pos: end, Data: data}
	}
	return placed
}

func logCollect(seq func(func(Record, error) bool)) (recs []Record, err error) {
	for r, err := range seq {
		if err != nil {
			return recs, err
		}
		recs = append(recs, r)
	}
	return recs, nil
}

// records reads the disk as weft log cat would.
func (d *simDisk) records(from int64) ([]Record, error) {
	return logCollect(recordsOf(context.Background(), d, from))
}

func logDiff(got, want []Record) error {
	for i := range min(len(got), len(want)) {
		if g, w := got[i], want[i]; g.Pos != w.Pos || !bytes.Equal(g.Data, w.Data) {
			return fmt.Errorf("record %d is %.16q (%d bytes) at %d; want %.16q (%d bytes) at %d", i, g.Data, len(g.Data), g.Pos, w.Data, len(w.Data), w.Pos)
		}
	}
	if len(got) != len(want) {
		return fmt.Errorf("got %d records; want %d", len(got), len(want))
	}
	return nil
}

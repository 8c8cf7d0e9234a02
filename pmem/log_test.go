package pmem

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/weft/weft"
	"github.com/weft/weft/pmem/internal/logfile"
)

// logOpen gives up any other disks that the log has had.
func logOpen(t *testing.T, disks ...*simDisk) *Log {
	t.Helper()
	l, err := openLog(t.Context(), simStores(disks...), "A", "B", "C")
	check(t, err)
	return l
}

// logAppend appends each string by itself.
func logAppend(t *testing.T, l *Log, recs ...string) (placed []Record) {
	t.Helper()
	for _, rec := range recs {
		end, err := l.Append(t.Context(), []byte(rec))
		check(t, err)
		placed = append(placed, logPlace(end, []byte(rec))...)
	}
	return placed
}

// logWrite is one writer's whole life.
func logWrite(t *testing.T, disks []*simDisk, recs ...string) []Record {
	t.Helper()
	l := logOpen(t, disks...)
	placed := logAppend(t, l, recs...)
	check(t, l.Close())
	return placed
}

func logHolds(t *testing.T, want []Record, disks ...*simDisk) {
	t.Helper()
	for _, d := range disks {
		got, err := d.records(0)
		if err = errors.Join(err, logDiff(got, want)); err != nil {
			t.Fatalf("disk %s: %v", d.label, err)
		}
	}
}

func logText(n int) string { return string(bytes.Repeat([]byte{'a' + byte(n%26)}, n)) }

func TestLogPositions(t *testing.T) {
	disks := newSimDisks(2, 65537)
	logHolds(t, nil, disks...)
	want := logWrite(t, disks, "", "a", logText(8), logText(5000))
	l := logOpen(t, disks...)
	want = append(want, logAppend(t, l, "after reopening")...)
	for i, r := range want {
		got, err := logCollect(l.Records(t.Context(), r.Pos))
		check(t, errors.Join(err, logDiff(got, want[i:])))
		if i > 0 && want[i-1].End() != r.Pos {
			t.Errorf("record %d is at %d, and the one before ends at %d", i, r.Pos, want[i-1].End())
		}
	}
	end := want[4].End()
	if got, err := l.Append(t.Context()); got != end || err != nil {
		t.Errorf("an append of nothing gave %d, %v; want %d", got, err, end)
	}
	got, err := logCollect(l.Records(t.Context(), end))
	check(t, errors.Join(err, logDiff(got, nil)))

	for _, pos := range []int64{-8, want[3].Pos + 1, want[3].Pos + 8, end - 8, end + 8, math.MaxInt64} {
		_, err := logCollect(l.Records(t.Context(), pos))
		refused(t, err, weft.ErrRange)
		_, err = disks[0].records(pos)
		refused(t, err, weft.ErrRange)
		refused(t, l.Trim(t.Context(), pos), weft.ErrRange)
	}
	for _, pos := range []int64{0, want[2].Pos, want[1].Pos} {
		check(t, l.Trim(t.Context(), pos))
	}
	logHolds(t, want[2:], disks...)
	_, err = logCollect(l.Records(t.Context(), want[1].Pos))
	refused(t, err, ErrTrimmed)
	_, err = disks[1].records(want[1].Pos)
	refused(t, err, ErrTrimmed)

	check(t, errors.Join(l.Close(), l.Close()))
	_, err = l.Append(t.Context(), nil)
	refused(t, err, net.ErrClosed)
	refused(t, l.Trim(t.Context(), end), net.ErrClosed)
}

func TestLogFullAndReused(t *testing.T) {
	disks := []*simDisk{newSimDisk("A", 20000), newSimDisk("B", logfile.MinSize)}
	l := logOpen(t, disks...)
	_, err := l.Append(t.Context(), make([]byte, 4096-logfile.Overhead+1))
	refused(t, err, ErrNoSpace)
	for lap := range 20 {
		want := logAppend(t, l, logText(8*lap), logText(4096-2*logfile.Overhead-8*lap))
		_, err = l.Append(t.Context(), nil)
		refused(t, err, ErrNoSpace)
		logHolds(t, want, disks...)
		check(t, l.Trim(t.Context(), want[1].End()))
		logHolds(t, nil, disks...)
		check(t, l.Trim(t.Context(), logAppend(t, l, logText(200))[0].End())) // so that the next lap wraps elsewhere
	}
}

func TestLogLargeRecords(t *testing.T) {
	disks := newSimDisks(2, 12<<20)
	l := logOpen(t, disks[0])
	check(t, l.Trim(t.Context(), logAppend(t, l, logText(5<<20))[0].End()))
	want := logAppend(t, l, logText(fullGroup+3), "small", logText(3<<20))
	logOpen(t, disks...)
	logHolds(t, want, disks...)

	l.capacity = math.MaxInt64
	_, err := l.Append(t.Context(), slices.Repeat([][]byte{make([]byte, 1<<20)}, 1024)...)
	refused(t, err, weft.ErrRange)
}

// logGate holds every flush of a disk until it is closed.
func logGate(d *simDisk) chan struct{} {
	gate := make(chan struct{})
	d.onWait = func() { <-gate }
	return gate
}

func TestLogGroupCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disks := newSimDisks(2, 1<<20)
		l := logOpen(t, disks...)
		logAppend(t, l, "first")
		synctest.Wait()
		for _, d := range disks {
			d.writes, d.flushes = 0, 0
		}
		gate := logGate(disks[0])
		var wg sync.WaitGroup
		returned := make(chan Record, 65)
		for i := range 65 {
			wg.Go(func() { returned <- logAppend(t, l, fmt.Sprint(i))[0] })
			synctest.Wait()
		}
		if len(returned) > 0 || disks[1].writes != 1 {
			t.Errorf("while one replica syncs, %d appends returned and the other got %d writes; want 0 and 1", len(returned), disks[1].writes)
		}
		close(gate)
		wg.Wait()
		for _, d := range disks {
			if d.writes != 2 || d.flushes != 2 {
				t.Errorf("two groups took %d writes and %d flushes", d.writes, d.flushes)
			}
		}
		for range 65 {
			want := <-returned
			got, err := disks[1].records(want.Pos)
			check(t, errors.Join(err, logDiff(got[:1], []Record{want})))
		}
		check(t, l.Close())
	})
}

func TestLogCancel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disks := newSimDisks(1, 10<<20)
		l := logOpen(t, disks...)
		want := logAppend(t, l, "first")
		synctest.Wait()
		gate := logGate(disks[0])
		ctx, cancel := context.WithCancel(t.Context())
		errs := make(chan error)
		for _, rec := range []string{"in flight", logText(fullGroup), "held back by the full group"} {
			go func() { _, err := l.Append(ctx, []byte(rec)); errs <- err }()
			synctest.Wait()
		}
		go func() { errs <- l.Trim(ctx, want[0].End()) }()
		synctest.Wait()
		cancel()
		for range 4 {
			refused(t, <-errs, context.Canceled)
		}
		_, err := l.Append(ctx, []byte("never begun"))
		refused(t, err, context.Canceled)

		close(gate)
		last := logAppend(t, l, "last")
		check(t, l.Close())
		logHolds(t, logPlace(last[0].End(), []byte("in flight"), []byte(logText(fullGroup)), []byte("last")), disks...)
	})
}

func TestLogFailureIsPermanent(t *testing.T) {
	disks := newSimDisks(2, 1<<16)
	l := logOpen(t, disks...)
	want := logAppend(t, l, "kept")
	disks[1].budget = 0
	_, err := l.Append(t.Context(), []byte("unknown"))
	refused(t, err, errSimCrash)
	disks[1].budget = -1
	_, err = l.Append(t.Context(), []byte("refused"))
	refused(t, err, errSimCrash)
	refused(t, l.Trim(t.Context(), want[0].End()), errSimCrash)
	err = l.Close()
	refused(t, err, errSimCrash)
	if e, ok := errors.AsType[*ReplicaError](err); !ok || e.Index != 1 || e.Addr != "B" {
		t.Errorf("Close blames %+v", e)
	}
	logOpen(t, disks...)
	logHolds(t, append(want, Record{Pos: want[0].End(), Data: []byte("unknown")}), disks...)
}

func TestLogReadersBesideAWriter(t *testing.T) {
	disks := newSimDisks(2, 40000)
	l := logOpen(t, disks...)
	done := make(chan struct{})
	var wg sync.WaitGroup
	for _, read := range []func() ([]Record, error){
		func() ([]Record, error) { return disks[1].records(0) },
		func() ([]Record, error) { return logCollect(l.Records(t.Context(), 0)) },
	} {
		wg.Go(func() {
			for {
				got, err := read()
				if err != nil && !errors.Is(err, ErrTrimmed) {
					t.Error(err)
					return
				}
				for _, r := range got {
					if !bytes.HasPrefix(r.Data, fmt.Appendf(nil, "%d ", r.Pos)) {
						t.Errorf("at %d is %.20q", r.Pos, r.Data)
					}
				}
				select {
				case <-done:
					return
				default:
				}
			}
		})
	}
	defer wg.Wait()
	defer close(done)
	ends := []int64{logfile.Origin}
	for i := range 3000 {
		ends = append(ends, logAppend(t, l, fmt.Sprintf("%d %s", ends[i], logText(i%1500)))[0].End())
		if i > 10 && i%5 == 0 {
			check(t, l.Trim(t.Context(), ends[i-10]))
		}
	}
}

func TestLogReaderOvertakenByTrim(t *testing.T) {
	disks := newSimDisks(1, 40000)
	l := logOpen(t, disks...)
	for _, seq := range []func(func(Record, error) bool){l.Records(t.Context(), 0), recordsOf(t.Context(), disks[0], 0)} {
		end := logAppend(t, l, logText(5000), logText(25000))[1].End()
		var last error
		for r, err := range seq {
			if last = err; r.Pos != 0 {
				check(t, l.Trim(t.Context(), end))
				check(t, l.Trim(t.Context(), logAppend(t, l, logText(31000))[0].End()))
			}
		}
		refused(t, last, ErrTrimmed)
	}
}

// A hookedStore calls a function before each read.
type hookedStore struct {
	store
	onRead func(ctx context.Context, off int64)
}

func (s *hookedStore) Read(ctx context.Context, p []byte, off int64) error {
	if s.onRead != nil {
		s.onRead(ctx, off)
	}
	return s.store.Read(ctx, p, off)
}

// A hookedDisk does the same for a reader.
type hookedDisk struct {
	*simDisk
	onRead func(off int64)
}

func (d *hookedDisk) Read(ctx context.Context, p []byte, off int64) error {
	if d.onRead != nil {
		d.onRead(off)
	}
	return d.simDisk.Read(ctx, p, off)
}

func (d *hookedDisk) inspect(ctx context.Context) (snapshot, error) {
	return takeSnapshot(ctx, d, false, logNoSync)
}

func TestLogReaderLappedBeforeItFindsTheEnd(t *testing.T) {
	d := newSimDisk("A", logfile.MinSize)
	l := logOpen(t, d)
	from := logAppend(t, l, "a", "b", "c")[2].Pos
	s := &hookedDisk{simDisk: d}
	s.onRead = func(off int64) {
		if off >= logfile.HeaderSize {
			s.onRead = nil
			check(t, l.Trim(t.Context(), l.end))
			logAppend(t, l, logText(4096-logfile.Overhead))
		}
	}
	_, err := logCollect(recordsOf(t.Context(), s, from))
	refused(t, err, ErrTrimmed)
}

// To cancel the read could end the connection, which is the caller's.
func TestLogCloseLetsAReadFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &hookedStore{store: &simStore{simDisk: newSimDisk("A", 1<<16)}}
		l, err := openLog(t.Context(), []store{s})
		check(t, err)
		logAppend(t, l, "a", logText(20_000))
		closed := make(chan error, 1)
		s.onRead = func(ctx context.Context, _ int64) {
			s.onRead = nil
			go func() { closed <- l.Close() }()
			if synctest.Wait(); ctx.Err() != nil {
				t.Error("Close cancelled a read")
			}
		}
		_, err = logCollect(l.Records(t.Context(), 0))
		check(t, <-closed)
		refused(t, err, net.ErrClosed)
	})
}

func TestLogRecoveryReadsTheLiveLogOnly(t *testing.T) {
	d := newSimDisk("A", 24<<20)
	l := logOpen(t, d)
	for range 30 {
		check(t, l.Trim(t.Context(), logAppend(t, l, logText(1<<20))[0].End()))
	}
	logAppend(t, l, slices.Repeat([]string{logText(1000)}, 100)...)
	for _, limit := range []int64{minReserve + 300_000, 150_000} { // after a crash, and after none
		d.read = 0
		logOpen(t, d)
		if d.read > limit {
			t.Errorf("recovery of 100 kB read %d bytes; want at most %d", d.read, limit)
		}
	}
}

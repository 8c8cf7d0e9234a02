package pmem

import (
	"context"
	"errors"
	"iter"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/pmem/internal/logfile"
)

type followed interface {
	Follow(ctx context.Context, from int64) iter.Seq2[Record, error]
}

// A tail is a follower at work.
type tail struct {
	records chan Record
	err     error // once records is closed
	stop    context.CancelFunc
}

func logFollow(t *testing.T, f followed, from int64) *tail {
	ctx, stop := context.WithTimeout(t.Context(), 2*time.Minute)
	tl := &tail{records: make(chan Record, 1000), stop: stop}
	go func() {
		defer close(tl.records)
		for r, err := range f.Follow(ctx, from) {
			if tl.err = err; err == nil {
				tl.records <- r
			}
		}
	}()
	t.Cleanup(func() { stop(); _ = tl.end() })
	return tl
}

func (tl *tail) expect(t *testing.T, want ...Record) {
	t.Helper()
	for _, w := range want {
		got, ok := <-tl.records
		if !ok {
			t.Fatalf("before %d: %v", w.Pos, tl.err)
		}
		check(t, logDiff([]Record{got}, []Record{w}))
	}
}

func (tl *tail) expectNothing(t *testing.T) {
	t.Helper()
	select {
	case r := <-tl.records:
		t.Fatalf("got the record at %d, or an end", r.Pos)
	case <-time.After(10 * pollEvery):
	}
}

func (tl *tail) end() error {
	for range tl.records {
	}
	return tl.err
}

// Every kind of follower begins on a zeroed file, and goes round the ring under three writers.
func TestFollow(t *testing.T) {
	eachRoute(t, func(w route) {
		t, path := w.T, tempFile(w)
		f := mapped(t, path, 256<<10)
		r := w.to(f)
		if w.plain() {
			refused(t, logFollow(t, r, 0).end(), errors.ErrUnsupported, "WireWeft")
			return
		}
		view, err := MapReadOnly(path)
		check(t, err)
		defer view.Close()
		var tails []*tail
		for _, from := range []followed{f, view, r, w.to(f), w.to(view)} {
			tails = append(tails, logFollow(t, from, 0))
		}
		replicas := []*Remote{r}
		for range 3 {
			l := logOn(t, replicas...)
			own := logFollow(t, l, l.end)
			for _, size := range []int{0, 100, maxInline - logfile.Overhead, maxInline, 150_000} {
				want := logAppend(t, l, logText(size), "and another")
				for _, tl := range append(tails, own) {
					tl.expect(t, want...)
				}
				if size > 0 { // not before the follower of the Log has begun
					check(t, l.Trim(t.Context(), want[1].End()))
				}
			}
			check(t, l.Close())
			refused(t, own.end(), net.ErrClosed)
			replicas = append(replicas, w.to(disk(t, 200<<10, logNoSync)))
		}
		tails[2].stop()
		refused(t, tails[2].end(), context.Canceled)
		check(t, errors.Join(view.Close(), f.Close()))
		for _, tl := range tails {
			if tl.end() == nil {
				t.Error("a follower ended without an error")
			}
		}
	})
}

func TestFollowRefusesPositions(t *testing.T) {
	f := disk(t, 1<<16, logNoSync)
	r := dial(t, served(t, f, nil), nil)
	l := logOn(t, r)
	recs := logAppend(t, l, "trimmed", logText(100), "last")
	check(t, l.Trim(t.Context(), recs[1].Pos))
	for _, from := range []followed{f, r, l} {
		for _, pos := range []int64{-8, 8, recs[1].Pos + 1, recs[1].Pos + 8, l.end + 8} {
			refused(t, logFollow(t, from, pos).end(), weft.ErrRange)
		}
		refused(t, logFollow(t, from, recs[0].Pos).end(), ErrTrimmed)
		logFollow(t, from, 0).expect(t, recs[1:]...)
	}
	for _, pos := range []int64{8, logfile.Origin + 1, 1 << 62} {
		if _, _, err := (remoteSource{r}).await(t.Context(), pos, make([]byte, awaitBuffer)); err == nil {
			t.Errorf("the server waits at %d", pos)
		}
	}
	f.data[recs[1].Pos+logfile.Overhead]++
	logDamagedAt(t, logFollow(t, r, 0).end(), recs[1].Pos, recs[2].Pos)
}

// A record that only one replica has could yet be dropped.
func TestFollowWaitsForEveryReplica(t *testing.T) {
	var slow sync.Mutex
	a, b := disk(t, 1<<16, logNoSync), disk(t, 1<<16, func(int64, int64) error {
		slow.Lock()
		defer slow.Unlock()
		return nil
	})
	sa := served(t, a, nil)
	l := logOn(t, dial(t, sa, nil), dial(t, served(t, b, nil), nil))
	first := logAppend(t, l, "first")
	early := logFollow(t, dial(t, sa, nil), 0)
	early.expect(t, first...)

	slow.Lock()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := l.Append(ctx, []byte("second"))
	late := logFollow(t, a, first[0].End())
	early.expectNothing(t)
	late.expectNothing(t)
	slow.Unlock()
	refused(t, err, context.DeadlineExceeded)
	second := Record{Pos: first[0].End(), Data: []byte("second")}
	early.expect(t, second)
	late.expect(t, second)
}

// logOrphan writes a group as a writer does that dies before its flush.
func logOrphan(t *testing.T, l *Log, r *Remote, text string) Record {
	g := &group{start: l.end}
	g.add(l.salt, l.writer, 0, [][]byte{[]byte(text)})
	check(t, errors.Join(r.Write(t.Context(), g.buf, g.start), r.Close()))
	return Record{Pos: g.start, Data: []byte(text)}
}

func TestReadersGetOnlyWhatIsDurable(t *testing.T) {
	for name, read := range map[string]func(*File, *Remote, int64) iter.Seq2[Record, error]{
		"File.Records":   func(f *File, _ *Remote, from int64) iter.Seq2[Record, error] { return f.Records(t.Context(), from) },
		"File.Follow":    func(f *File, _ *Remote, from int64) iter.Seq2[Record, error] { return f.Follow(t.Context(), from) },
		"Remote.Records": func(_ *File, r *Remote, from int64) iter.Seq2[Record, error] { return r.Records(t.Context(), from) },
		"Remote.Follow":  func(_ *File, r *Remote, from int64) iter.Seq2[Record, error] { return r.Follow(t.Context(), from) },
	} {
		for _, broken := range []bool{false, true} {
			m := newMedium(t, 1<<16)
			var failing atomic.Bool
			works := m.sync
			m.sync = func(off, n int64) error {
				if failing.Load() {
					return syscall.EIO
				}
				return works(off, n)
			}
			s := served(t, m.File, nil)
			r := dial(t, s, nil)
			l := logOn(t, r)
			first := logAppend(t, l, "first")[0]
			failing.Store(broken)
			orphan := logOrphan(t, l, r, "orphan")
			var got []Record
			var err error
			for rec, e := range read(m.File, dial(t, s, nil), 0) {
				if err = e; e == nil {
					got = append(got, rec)
				}
				if len(got) == 2 {
					break
				}
			}
			if broken && (err == nil || logDiff(got, []Record{first}) != nil) {
				t.Errorf("%s on a failed disk: %d records, and %v", name, len(got), err)
			} else if !broken && (logDiff(got, []Record{first, orphan}) != nil || !m.has(orphan.Pos+logfile.Overhead, orphan.Data)) {
				t.Errorf("%s: %d records, and %v; or the last is not on the disk", name, len(got), err)
			}
		}
	}
}

func TestReadersReadLittle(t *testing.T) {
	s := served(t, disk(t, 32<<20, logNoSync), nil)
	l, r := logOn(t, dial(t, s, nil)), dial(t, s, nil)
	read := func() int64 { st := r.conn.Stats(); return int64(st.Reads.Bytes + st.Receives.Bytes) }
	logAppend(t, l, logText(8<<20), logText(1<<20))
	_, err := logCollect(r.Records(t.Context(), l.end))
	if check(t, err); read() > 2*logfile.HeaderSize {
		t.Errorf("a poll that finds nothing reads %d bytes", read())
	}
	tl := logFollow(t, r, l.end)
	tl.expect(t, logAppend(t, l, "first")...)
	for _, size := range []int{100, 1 << 10, maxInline + 1, 600 << 10} {
		before := read()
		for range 5 {
			end, err := l.Append(t.Context(), make([]byte, size), make([]byte, size), make([]byte, size))
			check(t, err)
			tl.expect(t, logPlace(end, make([]byte, size), make([]byte, size), make([]byte, size))...)
		}
		if n, data := read()-before, int64(15*size); n < data || n > 2*data {
			t.Errorf("a follower reads %d bytes for %d in records of %d", n, data, size)
		}
	}
}

func TestMoreFollowersThanAreServedAtOnce(t *testing.T) {
	r := dial(t, served(t, disk(t, 1<<16, logNoSync), nil), nil)
	l := logOn(t, r)
	var tails []*tail
	for range maxCalls + 10 {
		tails = append(tails, logFollow(t, r, 0))
	}
	want := logAppend(t, l, "a", "b")
	for _, tl := range tails {
		tl.expect(t, want...)
	}
}

func FuzzSnapshot(f *testing.F) {
	f.Add([]byte{}, make([]byte, 24))
	f.Add([]byte("weft-log\x02"), le.AppendUint64(le.AppendUint64(le.AppendUint64(nil, 15504), 15584), 15664))
	f.Fuzz(func(t *testing.T, patch, rest []byte) {
		d := logGoldenDisk(t, "v2.log", "A")
		image := d.durable[:logfile.HeaderSize]
		copy(image, patch)
		s, err := parseSnapshot(image, append(rest, make([]byte, max(0, 24-len(rest)))...), d.Size())
		if err != nil {
			refused(t, err, weft.ErrWire)
		} else if s.Capacity <= 0 || s.tail.Committed < s.Head || s.tail.End < s.tail.Committed || s.tail.Debris-s.Head > s.Capacity {
			t.Errorf("%+v has the tail %+v", s.State, s.tail)
		}
	})
}

// A busy writer holds marks back, but never the last, and none once it has heard of a follower.
func TestMarksAreHeldBackOnlyFromNobody(t *testing.T) {
	f := disk(t, 1<<20, logNoSync)
	r := dial(t, served(t, f, nil), nil)
	l := logOn(t, r)
	burst := func() (recs []Record, held bool) {
		for range 50 {
			recs = append(recs, logAppend(t, l, "record")...)
			r.marker.lock(t.Context())
			held = held || r.marker.owed != nil
			r.marker.unlock()
		}
		return recs, held
	}
	var all []Record
	for held := false; !held; {
		var recs []Record
		recs, held = burst()
		all = append(all, recs...)
	}
	tl := logFollow(t, f, 0)
	tl.expect(t, all...)
	for tries, held := 0, true; held; tries++ {
		if tries == 100 {
			t.Fatal("marks are still held back")
		}
		all, held = burst()
		tl.expect(t, all...)
	}
}

func TestFollowEndsWithTheLastRecord(t *testing.T) {
	r := dial(t, served(t, disk(t, 1<<16, logNoSync), nil), nil)
	for range 20 {
		l := logOn(t, r)
		tl := logFollow(t, l, l.end)
		want := logAppend(t, l, "last")
		check(t, l.Close())
		tl.expect(t, want...)
		refused(t, tl.end(), net.ErrClosed)
	}
}

// Version 1 does not say whether there are other replicas, which may lack the tail.
func TestVersion1KeepsNoTail(t *testing.T) {
	s := logfile.State{Committed: logfile.Origin + 40, Terms: []logfile.Term{{Start: logfile.Origin}}}
	if s.KeepsTail() {
		t.Error("it counts as alone")
	}
}

// On Windows a reader with no right to write cannot sync.
func TestReaderThatCannotSync(t *testing.T) {
	d := newSimDisk("A", 1<<16)
	d.marks = false
	recs := logAppend(t, logOpen(t, d), "confirmed", "not yet")
	f := disk(t, d.Size(), logNoSync)
	copy(f.data, d.durable)
	f.sync = nil
	got, err := logCollect(f.Records(t.Context(), 0))
	refused(t, err, errCannotSync)
	check(t, logDiff(got, recs[:1]))
	tl := logFollow(t, f, 0)
	tl.expect(t, recs[0])
	tl.expectNothing(t)
}

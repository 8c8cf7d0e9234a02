package pmem

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/weft/weft/pmem/internal/logfile"
)

// logRefused checks that the disks cannot be opened, and are left as they were.
func logRefused(t *testing.T, want error, disks ...*simDisk) error {
	t.Helper()
	for _, d := range disks {
		d.writes = 0
	}
	_, err := openLog(t.Context(), simStores(disks...), "A", "B", "C")
	refused(t, err, want)
	for _, d := range disks {
		if d.writes > 0 {
			t.Fatalf("disk %s was written to before: %v", d.label, err)
		}
	}
	return err
}

func logDamagedAt(t *testing.T, err error, pos, next int64) {
	t.Helper()
	if e, ok := errors.AsType[*CorruptError](err); !ok || !errors.Is(err, ErrCorrupt) || e.Pos != pos || e.Next != next {
		t.Fatalf("got %v; want damage from %d to %d", err, pos, next)
	}
}

// Each byte of a log is damaged in turn. Only in the last group of a log that was
// not closed may that pass for a torn tail.
func TestLogDamageToEveryByte(t *testing.T) {
	for _, closed := range []bool{true, false} {
		good := newSimDisks(2, logfile.MinSize)
		want := logWrite(t, good, "by an earlier writer", "")
		l := logOpen(t, good...)
		want = append(want, logAppend(t, l, "first", "second")...)
		last, err := logGroup(l, [][][]byte{{[]byte("one")}, {[]byte("two"), []byte("together")}})
		check(t, err)
		want = append(want, slices.Concat(last...)...)
		if closed {
			check(t, l.Close())
		}
		for i, r := range want {
			for off := r.Pos; off < r.End(); off++ {
				d := good[0].clone()
				d.flip(off)
				got, err := d.records(0)
				if closed || i < 4 {
					logDamagedAt(t, err, r.Pos, r.End())
					check(t, logDiff(got, want[:i]))
					logDamagedAt(t, logRefused(t, ErrCorrupt, d), r.Pos, r.End())
					_, err = d.records(r.Pos)
					logDamagedAt(t, err, r.Pos, r.End())
					got, err = d.records(r.End())
					check(t, errors.Join(err, logDiff(got, want[i+1:])))
				} else {
					check(t, errors.Join(err, logDiff(got, want[:min(i, 5)])))
				}
				logOpen(t, d, good[1].clone())
				logHolds(t, want, d)
			}
		}
	}
}

func TestLogLongDamageIsNotATail(t *testing.T) {
	d := newSimDisk("A", 1<<20)
	want := logAppend(t, logOpen(t, d), slices.Repeat([]string{logText(10_000)}, 80)...)
	d.overwrite(want[2].Pos, make([]byte, want[79].Pos-want[2].Pos))
	logDamagedAt(t, logRefused(t, ErrCorrupt, d), want[2].Pos, want[79].Pos)
}

func TestLogRepairsEachFromTheOther(t *testing.T) {
	disks := newSimDisks(2, 1<<16)
	want := logWrite(t, disks, "a", "b", "c", "d")
	disks[0].flip(want[0].Pos)
	disks[1].flip(want[1].Pos)
	disks[0].flip(want[2].Pos)
	l := logOpen(t, disks...)
	logHolds(t, want, disks...)

	disks[0].flip(want[1].Pos) // while it is open
	got, err := logCollect(l.Records(t.Context(), 0))
	check(t, errors.Join(err, logDiff(got, want)))
	logHolds(t, want, disks...)

	disks[0].flip(want[1].Pos)
	disks[1].flip(want[1].Pos)
	_, err = logCollect(l.Records(t.Context(), 0))
	logDamagedAt(t, err, want[1].Pos, want[2].Pos)
	logDamagedAt(t, logRefused(t, ErrCorrupt, append(disks, newSimDisk("C", 1<<16))...), want[1].Pos, want[2].Pos)
}

func TestLogHeaderDamage(t *testing.T) {
	good := newSimDisk("A", 1<<16)
	want := logAppend(t, logOpen(t, good), "a", "b", "c")
	for _, off := range []int64{0, 4096} {
		d := good.clone()
		d.overwrite(off, bytes.Repeat([]byte{0x5a}, 4096))
		logHolds(t, want, d)
		for _, damaged := range []bool{true, false} {
			if info, err := logInfo(t.Context(), d); err != nil || info.HeaderDamaged != damaged {
				t.Fatalf("got %+v, %v; want HeaderDamaged %v", info, err, damaged)
			}
			logOpen(t, d)
		}
	}
	for _, off := range []int64{512, 4096 + 512} {
		good.overwrite(off, make([]byte, 1024))
	}
	_ = logRefused(t, ErrCorrupt, good)
	good.overwrite(0, make([]byte, logfile.HeaderSize))
	_ = logRefused(t, ErrNotLog, good)
}

func TestLogRefusals(t *testing.T) {
	const size = 3 << 20
	for _, off := range []int64{0, 20, 600, 4096, 8191, 8192, 32768, size - 1} {
		d := newSimDisk("A", size)
		d.flip(off)
		_ = logRefused(t, ErrNotLog, newSimDisk("blank", 1<<16), d)
		_, err := d.records(0)
		refused(t, err, ErrNotLog)
	}
	_ = logRefused(t, ErrNotLog, newSimDisk("small", logfile.MinSize-1))
	if _, err := openLog(t.Context(), nil); err == nil {
		t.Error("opened a log with no replica")
	}

	disks := newSimDisks(2, 1<<16)
	logWrite(t, disks[:1], logText(5000))
	logWrite(t, disks[1:], logText(5000))
	_ = logRefused(t, ErrMismatch, disks...)
	_ = logRefused(t, ErrNoSpace, disks[0], newSimDisk("small", logfile.MinSize))

	short := disks[0].clone()
	short.visible = short.visible[:1<<15]
	_ = logRefused(t, ErrCorrupt, short)

	disks[0].overwrite(8, []byte{logfile.Version + 1})
	refused(t, logRefused(t, ErrNotLog, disks[0]), errors.ErrUnsupported)
}

func TestLogRefusesReplicasWrittenApart(t *testing.T) {
	for _, c := range []struct {
		name    string
		trim    bool
		writers int
	}{{"plain", false, 1}, {"trimmed past the fork", true, 1}, {"fork forgotten", false, logfile.MaxTerms + 1},
		{"trimmed and forgotten", true, logfile.MaxTerms + 1}} {
		t.Run(c.name, func(t *testing.T) {
			disks := newSimDisks(2, 1<<16)
			logWrite(t, disks, "shared")
			logAppend(t, logOpen(t, disks[1]), "only on B") // and not closed
			for range c.writers {
				l := logOpen(t, disks[0])
				if placed := logAppend(t, l, "only on A", "more"); c.trim {
					check(t, l.Trim(t.Context(), placed[1].End()))
				}
			}
			_ = logRefused(t, ErrMismatch, disks...)
		})
	}
}

func TestLogOpeningApartIsHarmless(t *testing.T) {
	disks := newSimDisks(2, 1<<16)
	want := logAppend(t, logOpen(t, disks...), "a", "b")
	logWrite(t, disks[:1])
	logWrite(t, disks[1:])
	logHolds(t, append(want, logWrite(t, disks, "c")...), disks...)
}

// A replica comes back with a tail that was never acknowledged, where others have
// since written records of the same length, so many that the log has forgotten who.
func TestLogStaleTailStaysDead(t *testing.T) {
	disks := newSimDisks(2, 1<<16)
	l := logOpen(t, disks...)
	want := logAppend(t, l, "shared")
	disks[0].budget = 0
	_, err := l.Append(t.Context(), []byte("stale"))
	refused(t, err, errSimCrash)
	disks[0].budget = -1
	for range logfile.MaxTerms + 2 {
		want = append(want, logWrite(t, disks[:1], "fresh")...)
	}
	for step, done := 0, false; !done; step++ {
		a, b := disks[0].clone(), disks[1].clone()
		b.budget = step
		_, err := openLog(t.Context(), simStores(b, a))
		done, b.budget = err == nil, -1
		logOpen(t, b, a)
		logHolds(t, want, a, b)
	}
}

func TestLogDataThatLooksLikeARecord(t *testing.T) {
	d := newSimDisk("A", logfile.MinSize)
	l := logOpen(t, d)
	// This lands where the second record of the next lap will begin. It has all but the salt right.
	at := int64(logfile.Origin + 4096 + logfile.Overhead)
	forged := logfile.AppendRecord(nil, l.salt+1, logfile.Frame{Pos: at, Group: at, Writer: l.writer, Last: true}, []byte("forged"))
	first := logAppend(t, l, string(forged))
	// And these are true records of this log, in the wrong place.
	copies := bytes.Repeat(d.visible[first[0].Pos:first[0].End()], 100)
	check(t, l.Trim(t.Context(), logAppend(t, l, string(copies[:4096-72-logfile.Overhead]))[0].End()))
	want := logAppend(t, l, "")
	if want[0].End() != at || !bytes.HasPrefix(d.visible[at-4096:], forged) {
		t.Fatal("the forgery is not at the end of the log")
	}
	logHolds(t, want, d)
	if info, err := logInfo(t.Context(), d); err != nil || info.Torn != 0 {
		t.Errorf("got %+v, %v", info, err)
	}
}

// All that the log keeps is its unconfirmed last group, so no hole would give a
// half-filled replica away.
func TestLogHalfFilledReplica(t *testing.T) {
	disks := newSimDisks(2, 1<<16)
	l := logOpen(t, disks[0])
	check(t, l.Trim(t.Context(), logAppend(t, l, "a")[0].End()))
	want := logAppend(t, l, "b")
	refusals := 0
	for step, done := 0, false; !done; step++ {
		a, b := disks[0].clone(), disks[1].clone()
		b.budget = step
		_, err := openLog(t.Context(), simStores(a, b))
		done, b.budget = err == nil, -1
		// Alone it is still blank, or whole, or says that it is neither.
		if got, err := b.records(0); err != nil {
			refused(t, logRefused(t, ErrCorrupt, b), ErrCorrupt, "half filled")
			refusals++
		} else if b.writes > 1 {
			check(t, logDiff(got, want))
		}
	}
	if refusals == 0 {
		t.Error("no crash left it half filled")
	}
}

func TestLogPrefersAnAcknowledgedTailToALongerOne(t *testing.T) {
	disks := newSimDisks(2, 1<<16)
	want := logAppend(t, logOpen(t, disks...), "a", "acknowledged")
	disks[0].flip(want[1].Pos)
	l := logOpen(t, disks[0])
	disks[0].budget = 4 // enough for its term and its records, but not to confirm them
	_, err := l.Append(t.Context(), []byte(logText(100)))
	refused(t, err, errSimCrash)
	disks[0].budget = -1
	logHolds(t, []Record{want[0], {want[1].Pos, []byte(logText(100))}}, disks[0])
	logOpen(t, disks...)
	logHolds(t, want, disks...)
}

// Only a torn tail proves that the damaged record before it was durable. An
// interrupted repair must not erase that proof.
func TestLogKeepsProofOfDamage(t *testing.T) {
	disks := newSimDisks(2, 1<<16)
	want := logAppend(t, logOpen(t, disks...), "a", "damaged", "torn")
	disks[0].flip(want[1].Pos)
	disks[0].flip(want[2].Pos + logfile.Overhead)
	disks[1].flip(want[2].Pos)
	for step, done := 0, false; !done; step++ {
		a, b := disks[0].clone(), disks[1].clone()
		a.budget = step
		_, err := openLog(t.Context(), simStores(a, b))
		done = err == nil
		if got, err := a.records(0); done || !errors.Is(err, ErrCorrupt) {
			check(t, errors.Join(err, logDiff(got, want[:2])))
		}
	}
}

// The disk loses a write, and shows an earlier writer's dropped record in its place.
func TestLogLostWriteIsDamage(t *testing.T) {
	disks := newSimDisks(1, 1<<16)
	d := disks[0]
	stale := logAppend(t, logOpen(t, d), "a", "stale")[1]
	old := bytes.Clone(d.visible[stale.Pos:stale.End()])
	d.flip(stale.Pos)
	logWrite(t, disks, "fresh")
	d.overwrite(stale.Pos, old)
	logDamagedAt(t, logRefused(t, ErrCorrupt, d), stale.Pos, stale.End())
}

// Whatever a file holds, reading it ends, and recovery refuses it or keeps what was read.
func FuzzLogRecovery(f *testing.F) {
	golden, err := os.ReadFile(filepath.Join("testdata", "v1.log"))
	if err != nil {
		f.Fatal(err)
	}
	f.Add(uint16(0), []byte{}, uint16(0))
	f.Add(uint16(512), make([]byte, 1024), uint16(0))
	f.Add(uint16(11300), []byte("damage"), uint16(0))
	f.Add(uint16(8192), golden[11224:11400], uint16(100))
	f.Fuzz(func(t *testing.T, off uint16, patch []byte, cut uint16) {
		d := newSimDisk("A", len(golden)-int(cut)%len(golden))
		d.overwrite(0, golden)
		d.overwrite(int64(off)%d.Size(), patch)
		got, readErr := d.records(0)
		other := newSimDisk("B", logfile.MinSize)
		if _, err := openLog(t.Context(), simStores(d, other), "A", "B"); err != nil {
			if d.writes > 0 || readErr == nil && d.Size() >= logfile.MinSize {
				t.Fatalf("after %d writes: %v", d.writes, err)
			}
			return
		}
		check(t, readErr)
		logHolds(t, got, d, other)
	})
}

func TestLogFileCutShortUnderAReader(t *testing.T) {
	if os.Getenv("QEMU_LD_PREFIX") != "" {
		t.Skip("qemu-user gives a SIGBUS no address, so Go takes it for a nil pointer")
	}
	disks := newSimDisks(1, 1<<20)
	logWrite(t, disks, logText(500_000))
	path := filepath.Join(t.TempDir(), "log")
	check(t, os.WriteFile(path, disks[0].visible, 0o644))
	f, err := MapReadOnly(path)
	check(t, err)
	defer f.Close()
	err = os.Truncate(path, 1<<16)
	if err != nil && runtime.GOOS == "windows" {
		t.Skip("Windows does not let a mapped file shrink: ", err)
	}
	check(t, err)
	if _, err := logCollect(f.Records(t.Context(), 0)); !bytes.Contains(fmt.Append(nil, err), []byte("has shrunk")) {
		t.Errorf("got %v", err)
	}
}

package pmem

import (
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/weft/weft/pmem/internal/logfile"
)

var logGoldenCreate = flag.Bool("log.create-golden", false, "write the golden file of this format version, if there is none")

// The golden files must never change. Each has been trimmed and has wrapped. It has had two writers, and the
// second left an unconfirmed group whose second append is torn. That of version 2 also grew
// while it was wrapped, has given up a second replica, and has a mark.
var logGolden = map[string]struct {
	records []Record
	info    LogInfo
}{
	"v1.log": {
		[]Record{{11224, []byte("first")}, {11264, nil}, {11296, []byte(logText(1500))}, {12832, []byte("whole")}, {12872, []byte{0, 255, '\n'}}},
		LogInfo{Start: 11224, Confirmed: 12832, End: 12912, Torn: 80, Capacity: 4096},
	},
	"v2.log": {
		[]Record{{11224, []byte("first")}, {11264, nil}, {11296, []byte(logText(1500))}, {12832, []byte(logText(2600))}, {15464, []byte("marked")},
			{15504, []byte("whole")}, {15544, []byte{0, 255, '\n'}}},
		LogInfo{Start: 11224, Confirmed: 15504, End: 15584, Torn: 80, Capacity: 5120},
	},
}

func logMakeGolden(t *testing.T, path string) {
	disks := newSimDisks(2, logfile.MinSize)
	d, l := disks[0], logOpen(t, disks...)
	check(t, l.Trim(t.Context(), logAppend(t, l, logText(3000), "first", "")[0].End()))
	logAppend(t, l, logText(1500))
	check(t, l.Close())
	d.grow(1024)
	d.marks, l = true, logOpen(t, d)
	logAppend(t, l, logText(2600), "marked")
	d.marks = false
	last, err := logGroup(l, [][][]byte{{[]byte("whole"), {0, 255, '\n'}}, {[]byte("dropped"), []byte("torn")}})
	check(t, err)
	off, _ := l.rings[0].Locate(last[1][1].Pos+logfile.Overhead, 1)
	d.flip(off)
	check(t, os.WriteFile(path, d.visible, 0o644))
}

func logGoldenDisk(t *testing.T, name, label string) *simDisk {
	b, err := os.ReadFile(filepath.Join("testdata", name))
	check(t, err)
	d := newSimDisk(label, len(b))
	d.overwrite(0, b)
	return d
}

func TestLogGolden(t *testing.T) {
	if _, err := os.Stat("testdata/v2.log"); *logGoldenCreate && err != nil {
		logMakeGolden(t, "testdata/v2.log")
	}
	for name, want := range logGolden {
		f, err := MapReadOnly(filepath.Join("testdata", name))
		check(t, err)
		defer f.Close()
		got, err := logCollect(f.Records(t.Context(), 0))
		check(t, errors.Join(err, logDiff(got, want.records)))
		if info, err := f.LogInfo(t.Context()); err != nil || info != want.info {
			t.Errorf("%s: got %+v, %v", name, info, err)
		}
		disks := []*simDisk{logGoldenDisk(t, name, "A"), newSimDisk("B", 1<<14)}
		l, err := openLog(t.Context(), simStores(disks...))
		check(t, err)
		logHolds(t, append(want.records, logAppend(t, l, "more")...), disks...)
	}
}

// Three replicas of version 1, one in a file that has grown, are opened with a power cut at each step, twice over.
func TestLogMigrationSurvivesEveryCrash(t *testing.T) {
	want, crashes := logGolden["v1.log"].records, 0
	for seed := range uint64(30) {
		rng := rand.New(rand.NewPCG(seed, 0))
		for step, done := 0, false; !done; step++ {
			disks := []*simDisk{logGoldenDisk(t, "v1.log", "A"), logGoldenDisk(t, "v1.log", "B"), logGoldenDisk(t, "v1.log", "C")}
			disks[1].grow(512)
			for round, budget := range []int{step, rng.IntN(step + 1)} {
				for _, d := range disks {
					d.budget = budget + rng.IntN(2)
				}
				_, err := openLog(t.Context(), simStores(disks...))
				check(t, unlessCrash(err))
				done, crashes = done || round == 0 && err == nil, crashes+1
				for _, d := range disks {
					d.budget = -1
					d.cut(rng)
					logHolds(t, want, d.clone())
				}
			}
			l, err := openLog(t.Context(), simStores(disks...))
			check(t, err)
			logHolds(t, append(want, logAppend(t, l, "more")...), disks...)
			_, err = openLog(t.Context(), simStores(disks[2]))
			if refused(t, err, ErrMissing, "A, B"); disks[2].durable[8] != 2 || disks[2].durable[4096+8] != 2 {
				t.Fatal("the file is not labelled as version 2")
			}
		}
	}
	t.Log(crashes, "crashes")
}

func TestLogTakesInAGrownFile(t *testing.T) {
	disks := newSimDisks(1, logfile.MinSize)
	want := logWrite(t, disks, logText(1000), logText(3000))
	for range 5 { // each time it is full, and has wrapped
		l := logOpen(t, disks...)
		check(t, l.Trim(t.Context(), want[1].Pos))
		room := l.capacity - (l.end - want[1].Pos)
		want = append(want[1:], logAppend(t, l, logText(int(room)-logfile.Overhead))...)
		_, err := l.Append(t.Context(), nil)
		refused(t, err, ErrNoSpace)
		disks[0].grow(2048)
		want = append(want, logWrite(t, disks, logText(2048-logfile.Overhead))...)
		logHolds(t, want, disks...)
	}
}

func TestLogCutShort(t *testing.T) {
	path := tempFile(t)
	f, err := Map(path, 1<<16)
	check(t, err)
	l := logOn(t, dial(t, served(t, f, nil), nil))
	logAppend(t, l, "record")
	check(t, errors.Join(l.Close(), f.Close()))
	for _, size := range []int64{1<<16 - 8, MinLogSize, MinLogSize - 1, 8192, 600, 100, 8, 3, 0} {
		check(t, os.Truncate(path, size))
		view, err := MapReadOnly(path)
		check(t, err)
		_, err = view.LogInfo(t.Context())
		check(t, view.Close())
		if size >= 8 {
			refused(t, err, ErrCorrupt, "cut")
		} else {
			refused(t, err, ErrNotLog, "cut")
		}
		if size < 8 && !canTag(t) {
			continue
		}
		_, err = Map(path, 1<<20)
		refused(t, err, ErrCorrupt, "cut")
		if info, err := os.Stat(path); err != nil || info.Size() != size {
			t.Fatalf("Map has changed a log of %d bytes: %v", size, err)
		}
	}
}

// canTag reports whether the file system has extended attributes.
func canTag(t *testing.T) bool {
	h, err := os.Create(tempFile(t))
	check(t, err)
	defer h.Close()
	tagAsLog(h)
	return taggedAsLog(h)
}

package pmem

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/weft/weft/pmem/internal/logfile"
)

var (
	simSeeds = flag.Int("log.seeds", 40, "how many histories TestLogCrashes runs")
	simFirst = flag.Uint64("log.seed", 1, "the seed of the first")
)

// A simWorld is a log's disks, with what its writers have been told.
type simWorld struct {
	disks   []*simDisk
	current []bool // by disk: it was in use by the last writer, so it can be opened alone

	acked    []Record   // acknowledged or read back, and perhaps trimmed since
	unknown  [][]Record // appends that failed, and may turn up whole
	replaced bool       // a disk has been
	trimmed  int64      // the head is at least this
	trimming int64      // and at most this
}

func (w *simWorld) clone() *simWorld {
	c := *w
	c.disks, c.current, c.acked, c.unknown = nil, slices.Clone(w.current), slices.Clip(w.acked), slices.Clip(w.unknown)
	for _, d := range w.disks {
		c.disks = append(c.disks, d.clone())
	}
	return &c
}

// judge holds what was read to every promise, and returns the records that were not known before.
func (w *simWorld) judge(got []Record, head int64) (extra []Record, err error) {
	if head < w.trimmed || head > w.trimming {
		return nil, fmt.Errorf("the head is at %d; want %d to %d", head, w.trimmed, w.trimming)
	}
	want := w.acked
	for len(want) > 0 && want[0].Pos < head {
		want = want[1:]
	}
	n := min(len(got), len(want))
	if err := logDiff(got[:n], want); err != nil {
		return nil, fmt.Errorf("lost: %w", err)
	}
	for rest := got[n:]; len(rest) > 0; {
		i := slices.IndexFunc(w.unknown, func(a []Record) bool { return logDiff(rest[:min(len(a), len(rest))], a) == nil })
		if i < 0 {
			return nil, fmt.Errorf("the record at %d begins no append that could be there whole", rest[0].Pos)
		}
		rest = rest[len(w.unknown[i]):]
	}
	return got[n:], nil
}

// judgeAlone reads each current disk by itself, with no recovery.
func (w *simWorld) judgeAlone() error {
	for i, d := range w.disks {
		if !w.current[i] {
			continue
		}
		info, err := logInfo(context.Background(), d)
		if err != nil {
			return fmt.Errorf("disk %s: %w", d.label, err)
		}
		got, err := d.records(0)
		if errors.Is(err, errHalfFilled) && len(w.acked) == 0 { // it was blank, and so current
			w.current[i] = false
			continue
		}
		if err == nil {
			_, err = w.judge(got, info.Start)
		}
		if err != nil {
			return fmt.Errorf("disk %s alone: %w", d.label, err)
		}
	}
	return nil
}

// open recovers the log on some of the disks. It returns no log if it crashed.
func (w *simWorld) open(chosen []bool) (*Log, error) {
	var disks []*simDisk
	var labels []string
	for i, d := range w.disks {
		if w.current[i] = w.current[i] && chosen[i]; chosen[i] {
			disks = append(disks, d)
		}
		labels = append(labels, d.label)
	}
	l, err := openLog(context.Background(), simStores(disks...))
	if errors.Is(err, ErrMissing) && (w.replaced || len(disks) < len(w.disks)) { // one of them is current
		l, err = openLog(context.Background(), simStores(disks...), labels...)
	}
	if err != nil {
		return nil, unlessCrash(err)
	}
	copy(w.current, chosen)
	got, err := logCollect(l.Records(context.Background(), 0))
	if err != nil {
		return nil, err
	}
	extra, err := w.judge(got, l.state.Head)
	if err != nil {
		return nil, err
	}
	w.acked, w.trimmed = append(w.acked, extra...), l.state.Head
	if len(disks) == len(w.disks) {
		w.unknown, w.trimming = nil, w.trimmed
	}
	for _, d := range disks { // what has been read must be durable on each
		after := &simDisk{visible: d.durable}
		if same, err := after.records(0); !d.noSync && (err != nil || logDiff(same, got) != nil) {
			return nil, fmt.Errorf("disk %s after recovery: %w", d.label, errors.Join(err, logDiff(same, got)))
		}
	}
	return l, nil
}

func unlessCrash(err error) error {
	if errors.Is(err, errSimCrash) {
		return nil
	}
	return err
}

// life is one writer's: it opens, appends, trims and perhaps closes, unless it crashes first.
func (w *simWorld) life(chosen []bool, seed uint64) error {
	l, err := w.open(chosen)
	if l == nil {
		return err
	}
	rng := rand.New(rand.NewPCG(seed, 0))
	l.reserve = 256 << rng.IntN(6)
	for range rng.IntN(7) {
		if live := slices.IndexFunc(w.acked, func(r Record) bool { return r.Pos >= w.trimmed }); live >= 0 && rng.IntN(3) == 0 {
			before := w.acked[live+rng.IntN(len(w.acked)-live)].End()
			w.trimming = max(w.trimming, before)
			if err := l.Trim(context.Background(), before); err != nil {
				return unlessCrash(err)
			}
			w.trimmed = before
			continue
		}
		placed, err := logGroup(l, simAppends(rng))
		if err != nil {
			w.unknown = append(w.unknown, placed...)
			return unlessCrash(err)
		}
		if len(placed) > 0 {
			w.acked, w.unknown = append(w.acked, slices.Concat(placed...)...), nil
		}
	}
	if rng.IntN(3) == 0 {
		return unlessCrash(l.Close())
	}
	return nil
}

// simAppends favours a few lengths, so that stale records often begin just where a
// live one could.
func simAppends(rng *rand.Rand) [][][]byte {
	appends := make([][][]byte, 1+rng.IntN(3))
	for i := range appends {
		for range 1 + rng.IntN(2) {
			data := make([]byte, []int{0, 96, 96, 224, 480, rng.IntN(900)}[rng.IntN(6)])
			for j := range data {
				data[j] = byte(rng.Uint32())
			}
			appends[i] = append(appends[i], data)
		}
	}
	return appends
}

// crash lives a life in which each disk stops at about the given step. Then some lose power.
func (w *simWorld) crash(chosen []bool, seed uint64, step int) (reached bool, err error) {
	rng := rand.New(rand.NewPCG(seed, uint64(step)+1))
	for _, d := range w.disks {
		d.budget = step + []int{0, 0, 1, 2, 1000}[rng.IntN(5)]
	}
	w.disks[rng.IntN(len(w.disks))].budget = step
	var start []int
	for _, d := range w.disks {
		start = append(start, d.budget)
	}
	if err := w.life(chosen, seed); err != nil {
		return false, err
	}
	for i, d := range w.disks {
		reached = reached || start[i]-d.budget >= step
		if d.budget = -1; rng.IntN(4) > 0 {
			d.cut(rng)
		}
	}
	return reached, w.judgeAlone()
}

// mishap may replace, damage or enlarge a disk, if another is current.
func (w *simWorld) mishap(rng *rand.Rand) {
	i := rng.IntN(len(w.disks))
	d, others := w.disks[i], slices.Delete(slices.Clone(w.current), i, i+1)
	if len(w.acked) == 0 || !slices.Contains(others, true) {
		return
	}
	switch rng.IntN(8) {
	case 0:
		w.disks[i], w.current[i], w.replaced = newSimDisk(d.label, len(d.visible)), false, true
	case 2:
		d.grow(8 * rng.IntN(200))
	case 1:
		if h, err := logfile.DecodeHeader(slices.Clone(d.durable[:logfile.HeaderSize])); err != nil || h.Blank() {
			return // it would be somebody else's file
		}
		for range 1 + rng.IntN(8) {
			d.flip(logfile.HeaderSize + rng.Int64N(d.Size()-logfile.HeaderSize))
		}
		w.current[i] = false
	}
}

// simHistory runs a series of writers. It crashes each at every one of its steps and
// recovers, and then goes on from one of those crashes.
func simHistory(seed uint64, noSync bool) (crashes int, err error) {
	rng := rand.New(rand.NewPCG(seed, 0))
	w := &simWorld{trimmed: logfile.Origin, trimming: logfile.Origin}
	all := slices.Repeat([]bool{true}, 1+rng.IntN(3))
	size, uneven := logfile.MinSize+rng.IntN(4000), rng.IntN(4) == 0
	// A disk that is smaller than the others may be unable to rejoin them.
	wrong := func(err error) bool {
		smaller := slices.ContainsFunc(w.disks, func(d *simDisk) bool { return d.Size() != w.disks[0].Size() })
		return err != nil && (!smaller || !errors.Is(err, ErrNoSpace))
	}
	for i := range all {
		if uneven {
			size = logfile.MinSize + rng.IntN(4000)
		}
		d := newSimDisk(string(rune('A'+i)), size)
		d.noSync, d.marks = noSync, rng.IntN(2) == 0
		w.disks, w.current = append(w.disks, d), append(w.current, true)
	}
	for writer := range 12 {
		w.mishap(rng)
		chosen := slices.Clone(all)
		if len(w.acked) > 0 && rng.IntN(2) == 0 {
			for i := range chosen {
				chosen[i] = rng.IntN(2) == 0
			}
			for i := rng.IntN(len(all)); ; i = (i + 1) % len(all) {
				if w.current[i] {
					chosen[i] = true
					break
				}
			}
		}
		life, steps := rng.Uint64(), 0
		for reached := true; reached; steps++ {
			fork := w.clone()
			if reached, err = fork.crash(chosen, life, steps); err == nil {
				_, err = fork.open(all)
			}
			if wrong(err) {
				return crashes, fmt.Errorf("writer %d on %v, stopped at step %d: %w", writer, chosen, steps, err)
			}
			crashes++
		}
		if _, err := w.crash(chosen, life, rng.IntN(steps+steps/3)); wrong(err) {
			return crashes, fmt.Errorf("writer %d on %v: %w", writer, chosen, err)
		}
	}
	return crashes, nil
}

func TestLogCrashes(t *testing.T) {
	total := 0
	for seed := *simFirst; seed < *simFirst+uint64(*simSeeds); seed++ {
		crashes, err := simHistory(seed, false)
		if err != nil {
			t.Fatalf("%v\nto repeat: go test ./pmem -run TestLogCrashes -log.seeds 1 -log.seed %d", err, seed)
		}
		total += crashes
	}
	t.Logf("%d histories, %d crashes", *simSeeds, total)
}

func TestLogCrashesShowAMissingSync(t *testing.T) {
	for seed := range uint64(20) {
		if _, err := simHistory(seed, true); errors.Is(err, ErrCorrupt) {
			return
		}
	}
	t.Fatal("disks that ignore flushes lost no record")
}

func TestLogRacingWriters(t *testing.T) {
	for round := range 40 {
		disks := newSimDisks(3, 256<<10)
		var mu sync.Mutex
		acked := map[int64]string{}
		var wg sync.WaitGroup
		for w := range 3 {
			wg.Go(func() {
				order := slices.Concat(disks[w:], disks[:w])
				for life := range 10 {
					l, err := openLog(t.Context(), simStores(order...))
					for i := 0; i < 5 && err == nil; i++ {
						data := fmt.Appendf(nil, "%d.%d.%d", w, life, i)
						var end int64
						if end, err = l.Append(t.Context(), data); err == nil {
							mu.Lock()
							if other, ok := acked[end]; ok {
								t.Errorf("%s and %s were both acknowledged at %d", other, data, end)
							}
							acked[end] = string(data)
							mu.Unlock()
						}
					}
					if err != nil && !errors.Is(err, ErrFenced) {
						t.Errorf("round %d: %v", round, err)
					}
				}
			})
		}
		wg.Wait()
		got, err := logCollect(logOpen(t, disks...).Records(t.Context(), 0))
		check(t, err)
		for _, r := range got {
			if acked[r.End()] == string(r.Data) {
				delete(acked, r.End())
			}
		}
		if len(acked) > 0 {
			t.Fatalf("round %d lost %v", round, acked)
		}
	}
}

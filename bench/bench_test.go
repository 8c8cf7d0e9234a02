//go:build linux

package main

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/bench/harness"
)

func TestMain(m *testing.M) {
	playRole()
	if os.Args[len(os.Args)-1] == "cross-memory" {
		_, read := unix.ProcessVMReadv(os.Getpid(), nil, nil, 0)
		_, write := unix.ProcessVMWritev(os.Getpid(), nil, nil, 0)
		fmt.Print(errors.Is(read, unix.EPERM), errors.Is(write, unix.EPERM))
		harness.Exit(nil)
	}
	m.Run()
}

func TestParsers(t *testing.T) {
	const (
		ucx      = "a warning\niterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n"
		pingpong = "bytes   #sent   #ack     total       time     MB/sec    usec/xfer   Mxfers/sec\n"
		lat      = `{"test":"lat","op":"send","provider":"iwarp","size":64,"p50_us":5,"p99_us":9,"mean_us":6}` + "\n"
		bw       = `{"test":"bw","op":"send","provider":"iwarp","size":8,"msgs_per_s":2e6,"mb_per_s":16}` + "\n"
	)
	fabric := func(out string) (figures, error) { return parseLibfabric(out, 64) }
	perf := func(provider string, sweep bool) func(string) (figures, error) {
		return func(out string) (figures, error) { return parseWeft(out, provider, sweep) }
	}
	for _, tc := range []struct {
		parse func(string) (figures, error)
		out   string
		want  figures // nil: an error
	}{
		{parseUCX, ucx + " 30,5.5,7,6.5,900,1000,170000,180000\n", figures{"p50": 5.5, "mean": 6.5, "bandwidth": 1048.576, "rate": 0.18}},
		{parseUCX, strings.Replace(ucx, "50.0", "99.0", 1) + "30,9,7,6.5,0,0,0,0\n", figures{"p99": 9, "mean": 6.5, "bandwidth": 0, "rate": 0}},
		{parseUCX, ucx, nil},
		{parseUCX, ucx + "30,5.5,7,6.5\n", nil},
		{parseUCX, ucx + "30,5.5,7,6.5,inf,inf,1,1\n", nil},
		{parseUCX, "connect() failed\n", nil},
		{fabric, pingpong + "64  30k  =30k  3.6m  0.39s  9.60  6.67  0.15\n", figures{"mean": 6.67, "bandwidth": 9.6, "rate": 0.15}},
		{fabric, "usec/xfer\n1\n", nil},
		{perf("iwarp", false), lat, figures{"p50": 5, "p99": 9, "mean": 6}},
		{perf("iwarp", true), bw, figures{"rate@8": 2, "bandwidth@8": 16}},
		{perf("shm", false), lat, nil},
		{perf("iwarp", false), "", nil},
	} {
		got, err := tc.parse(tc.out)
		if (err != nil) != (tc.want == nil) || !maps.EqualFunc(got, tc.want, func(a, b float64) bool { return math.Abs(a-b) < 1e-9 }) {
			t.Errorf("%q gives %v, %v; want %v", tc.out, got, err, tc.want)
		}
	}
}

// ran returns a job with these figures in a placement, or a failed one if there are none.
func ran(m metric, at placement, values ...float64) *job {
	if values == nil {
		return &job{err: errors.New("crashed")}
	}
	return new(job).and(m, at, values...)
}

func (j *job) and(m metric, at placement, values ...float64) *job {
	for _, v := range values {
		j.runs = append(j.runs, sample{at, figures{m.name: v}})
	}
	return j
}

func judged(m metric, t target, least int, own *job, peers ...*job) result {
	c := benchCase{name: "case", metric: m, targets: []target{t}, contenders: []contender{{"weft", subject, own}}}
	for _, j := range peers {
		c.contenders = append(c.contenders, contender{"UCX", peer, j})
	}
	return judge(c, least)
}

func TestJudge(t *testing.T) {
	for name, tc := range map[string]struct {
		metric      metric
		target      target
		own, a, b   []float64
		wantGot     float64
		wantVerdict verdict
	}{
		"lowest latency is best":   {meanLatency, bound(peer, 0.95), []float64{10}, []float64{12}, []float64{5}, 0.5, missed},
		"highest rate is best":     {rate, bound(peer, 10), []float64{15}, []float64{1}, []float64{2}, 7.5, missed},
		"medians, not extremes":    {meanLatency, bound(peer, 0.95), []float64{90, 4, 1}, []float64{1, 9, 7, 99}, []float64{10}, 2, met},
		"the bound itself is met":  {rate, bound(peer, 10), []float64{20}, []float64{1}, []float64{2}, 10, met},
		"a failed peer might win":  {rate, bound(peer, 1), []float64{2}, []float64{1}, nil, 2, failed},
		"a miss needs only one":    {rate, bound(peer, 1), []float64{1}, []float64{2}, nil, 0.5, missed},
		"a peer's zero is no gift": {rate, bound(peer, 1), []float64{1}, []float64{0}, []float64{0}, 0, failed},
		"no floor":                 {rate, bound(floor, 1), []float64{2}, []float64{1}, []float64{1}, 0, failed},
		"weft failed":              {meanLatency, bound(peer, 1), nil, []float64{1}, []float64{1}, 0, failed},
	} {
		m := tc.metric
		r := []result{judged(m, tc.target, 1, ran(m, near, tc.own...), ran(m, near, tc.a...), ran(m, near, tc.b...))}
		if f := r[0].outcomes[0].findings[0]; f.got != tc.wantGot || f.verdict != tc.wantVerdict {
			t.Errorf("%s: %v, %s; want %v, %s", name, f.got, f.verdict, tc.wantGot, tc.wantVerdict)
		}
		if err := conclude(r); (err == nil) != (tc.wantVerdict == met) || errors.Is(err, harness.ErrMissed) != (tc.wantVerdict == missed) {
			t.Errorf("%s: it ends with %v", name, err)
		}
		if text := new(bench).report(r); !strings.Contains(text, string(tc.wantVerdict)) {
			t.Errorf("%s: the report lacks the verdict:\n%s", name, text)
		}
	}
}

func TestSummary(t *testing.T) {
	ahead := target{peer, [2]float64{1.3, 1}}
	for _, tc := range []struct {
		result result
		want   string
		fails  bool
	}{
		{judged(rate, ahead, 1, ran(rate, near, 12).and(rate, far, 3).and(rate, moved, 99, 99), ran(rate, near, 10).and(rate, far, 2.5)),
			"M/s | 12.0 / 3.00 | 10.0 UCX / 2.50 UCX | 1.20 | 1.3 / 1 | MISSED / met", true},
		{judged(rate, ahead, 1, ran(rate, near, 20), ran(rate, near, 10)),
			"M/s | 20.0 | 10.0 UCX | 2.00 | 1.3 | met", false},
		{judged(rate, ahead, 2, ran(rate, near, 20, 20).and(rate, far, 1), ran(rate, near, 10, 10).and(rate, far, 5, 5)),
			"M/s | 20.0 / - | 10.0 UCX / 5.00 UCX | 2.00 / - | 1.3 / 1 | met / too few runs", false},
		{judged(rate, ahead, 1, ran(rate, near, 20), ran(rate, far, 2)),
			"M/s | 20.0 / - | - / 2.00 UCX | - | 1.3 / 1 | too few runs", true},
		{judged(p50Latency, ahead, 1, ran(p50Latency, near, 1), ran(meanLatency, near, 2)),
			"µs | 1.00 | - | - | 1.3 | no result", true},
		{judged(allocations, bound("", 0.01), 1, ran(allocations, near, 0).and(allocations, far, 1)),
			"per op | 0 / 1.00 | - | - | at most 0.01 | met / MISSED", true},
	} {
		r := []result{tc.result}
		if text, err := markdown(summaryRows(r)), conclude(r); !strings.HasSuffix(text, "| case | "+tc.want+" |\n") || (err != nil) != tc.fails {
			t.Errorf("want %s, got %v and:%s", tc.want, err, text)
		}
	}
}

func TestNoWorse(t *testing.T) {
	for want, own := range map[verdict][]float64{
		met:     {96, 97, 97, 98, 98},
		unclear: {60, 70, 80, 110, 120},
		missed:  {88, 89, 90, 91, 92},
	} {
		r := judge(benchCase{metric: rate, targets: []target{noWorse}, contenders: []contender{
			{"weft", subject, ran(rate, near, own...)}, {"weft v1", earlier, ran(rate, near, 99, 99, 100, 101, 101)},
		}}, 3)
		if got, err := r.outcomes[0].findings[0].verdict, conclude([]result{r}); got != want || (err != nil) != (want == missed) {
			t.Errorf("%v: %s and %v, want %s", own, got, err, want)
		}
	}
}

func TestTurnsGoOnAfterADroppedRun(t *testing.T) {
	b := &bench{runs: 1, far: 170}
	var order string
	contend := func(name string) contender {
		return contender{name, peer, &job{run: func(context.Context) (figures, error) {
			order += name
			return figures{rate.name: 1}, nil
		}}}
	}
	c := benchCase{metric: rate, contenders: []contender{contend("a"), contend("b")}}
	crossings := []time.Duration{50, 170, 50, 300, 300, 171, 300, 300}
	err := b.takeTurns(t.Context(), []benchCase{c}, func() (d time.Duration, _ error) {
		d, crossings = crossings[0], crossings[1:]
		return d, nil
	})
	var got []placement
	for _, run := range slices.Concat(c.contenders[0].job.runs, c.contenders[1].job.runs) {
		got = append(got, run.placement)
	}
	if err != nil || order != "abab" || !slices.Equal(got, []placement{near, far, moved, far}) {
		t.Errorf("ran %s in %v: %v", order, got, err)
	}
}

// needSeccomp skips in the short runs, which are those under an emulator.
func needSeccomp(t *testing.T) {
	if testing.Short() {
		t.Skip("qemu-user has no seccomp; run without -short")
	}
}

func TestForbidden(t *testing.T) {
	needSeccomp(t)
	out, err := harness.Self(forbidCommand, os.Args[0], "cross-memory").Run(t.Context())
	if err != nil || out != "true true" {
		t.Errorf("refused to read and to write: %q, %v", out, err)
	}
}

// Each load checks its own data.
func TestLoadsRun(t *testing.T) {
	needSeccomp(t)
	cores, err := chooseCores("")
	if err != nil {
		t.Skip(err)
	}
	b := &bench{time: time.Millisecond, cores: cores, unpinned: true}
	for _, c := range b.shmCases() {
		if j := c.contenders[0].job; j.needs == nil {
			if got, err := j.run(t.Context()); err != nil || got[c.metric.name] <= 0 {
				t.Errorf("%s: %v, %v", c.name, got, err)
			}
		}
	}
}

// swept judges a sweep whose runs move speed(run, size) bytes a microsecond.
func swept(name string, m metric, speed func(run, size int) float64) result {
	j := new(job)
	for run := range 3 {
		got := figures{}
		for _, size := range sweepOrder(run) {
			if got[sizeKey(m, size)] = speed(run, size); m.lowerIsBetter {
				got[sizeKey(m, size)] = float64(size) / speed(run, size)
			}
		}
		j.runs = append(j.runs, sample{near, got})
	}
	return judge(benchCase{name: name, metric: m, sizes: sweepSizes(), contenders: []contender{{job: j}}}, 1)
}

func TestSweepFindsDips(t *testing.T) {
	for name, tc := range map[string]struct {
		slow func(run, size int) bool
		dips []int
	}{
		"past a threshold":   {func(_, size int) bool { return size > 256*kib }, []int{256*kib + 1}},
		"outgrowing a cache": {func(_, size int) bool { return size > 2*mib }, nil},
		"one noisy run":      {func(run, size int) bool { return run == 1 && size > 64*kib }, nil},
		"two slow spells":    {func(run, size int) bool { return run == 0 || run == 1 && size > 64*kib }, nil},
	} {
		for _, m := range []metric{bandwidth, p50Latency} {
			r := swept(name, m, func(run, size int) float64 { return map[bool]float64{false: 100, true: 50}[tc.slow(run, size)] })
			var dips []int
			for _, p := range r.points {
				if p.Dip {
					dips = append(dips, p.Size)
				}
			}
			if !slices.Equal(dips, tc.dips) || (r.outcomes[0].findings[0].verdict == met) != (dips == nil) {
				t.Errorf("%s, %s: dips at %v and %s, want %v", name, m.name, dips, r.outcomes[0].findings[0].verdict, tc.dips)
			}
		}
	}
	if r := judge(benchCase{metric: bandwidth, sizes: sweepSizes(), contenders: []contender{{job: ran(bandwidth, near)}}}, 1); r.outcomes[0].findings[0].verdict != failed {
		t.Errorf("a sweep that failed: %+v", r)
	}
}

func TestSweepOrderChangesAndKeepsNeighbours(t *testing.T) {
	for run := 1; run < 4; run++ {
		order := sweepOrder(run)
		if slices.Equal(order, sweepOrder(run-1)) || !slices.Equal(slices.Sorted(slices.Values(order)), slices.Compact(sweepSizes())) {
			t.Errorf("run %d: %v", run, order)
		}
		for _, threshold := range thresholds {
			below, above := around(threshold)
			if apart := slices.Index(order, below) - slices.Index(order, above); apart*apart != 1 {
				t.Errorf("run %d parts %d from %d", run, below, above)
			}
		}
	}
}

func TestPlot(t *testing.T) {
	results := []result{
		swept("sweep/shm-send-bw", bandwidth, func(_, size int) float64 { return float64(size) }),
		swept("sweep/tcp-read-bw", bandwidth, func(int, int) float64 { return 100 }),
		judged(bandwidth, bound(peer, 2), 1, ran(bandwidth, near, 20), ran(bandwidth, far, 10)),
	}
	results[2].name = "shm/send"
	svg, err := plot(results)
	if err := errors.Join(err, xml.Unmarshal([]byte(svg), new(struct{}))); err != nil || strings.Contains(svg, "NaN") || strings.Contains(svg, "Inf") {
		t.Fatalf("%v in:\n%s", err, svg)
	}
	// The legend has one of each.
	if ucx, fabric := strings.Count(svg, markers[0].path), strings.Count(svg, markers[1].path); ucx != 2 || fabric != 1 {
		t.Errorf("%d marks for UCX and %d for libfabric, want 2 and 1", ucx, fabric)
	}
	if _, err := plot(results[2:]); err == nil {
		t.Error("a plot of no sweep gave no error")
	}
}

func TestSelectedCasesShareJobs(t *testing.T) {
	for _, tc := range []struct {
		filter, against string
		cases, jobs     int
	}{
		{"shm/rate", "", 1, 4},
		{"shm/rate-", "", 3, 6},
		{"tcp/idle,shm/write-8B", "", 3, 2},
		{"tcp/idle,shm/write-8B", "v1", 3, 4},
		{"shm/send-heap,shm/send-forbidden", "", 2, 8},
		{"busy", "", 12, 20},
		{"shm,nothing", "", 0, 0},
	} {
		cases, err := selectCases((&bench{against: tc.against}).cases(), tc.filter)
		if len(cases) != tc.cases || len(jobsOf(cases)) != tc.jobs || (err != nil) != (tc.cases == 0) {
			t.Errorf("%+v: %d cases and %d jobs, %v", tc, len(cases), len(jobsOf(cases)), err)
		}
	}
}

func TestMissingMicromambaIsNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	b := &bench{peers: t.TempDir()}
	if err := b.installPeers(t.Context()); err == nil || !strings.Contains(err.Error(), "install micromamba") {
		t.Errorf("got %v", err)
	}
}

// Frames measures weft frames to one receiver and to two, beside a plain TCP copy of the
// same frames. ../README.md says how to run it.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/weft/weft/bench/harness"
)

var (
	weftPath = flag.String("weft", "", "the weft `command` (default: build it)")
	provider = flag.String("provider", "iwarp", "what carries the frames; the targets are for iwarp")
	size     = flag.Int("size", 3_000_000, "`bytes` in a frame")
	fps      = flag.Float64("fps", 60, "frames a second in the paced runs")
	length   = flag.Duration("time", 15*time.Second, "how long each paced run lasts")
	rounds   = flag.Int("rounds", 5, "turns that the paced runs take")
	peak     = flag.Int("peak", 5000, "`frames` in the unpaced run; 0 leaves it out")
	verify   = flag.Bool("verify", false, "have weft's receivers check every byte, and count that as their work")
	plain    = flag.String("plain", "", "be an end of the plain copy: recv, or the `address` to send to")
)

// The targets of the paced runs.
const (
	targetP99    = 4.0 // milliseconds, to one receiver
	targetCPU    = 1.1 // times the plain copy's
	targetTwoP99 = 1.3 // times that to one receiver
)

func main() {
	flag.Parse()
	count := int(*fps * length.Seconds())
	if flag.NArg() > 0 || *fps <= 0 || count < 2 || *rounds < 1 || *peak < 0 || *peak == 1 {
		fmt.Fprintln(os.Stderr, "frames: a run needs at least two frames, and there are no arguments")
		flag.Usage()
		os.Exit(2)
	}
	switch *plain {
	case "":
		harness.Main(func(ctx context.Context) error { return run(ctx, count) })
	case "recv":
		harness.Exit(plainRecv(count))
	default:
		harness.Exit(plainSend(*plain, count))
	}
}

func run(ctx context.Context, count int) error {
	if *weftPath == "" {
		dir, err := os.MkdirTemp("", "weft-frames")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		if *weftPath, err = harness.BuildWeft(ctx, dir); err != nil {
			return err
		}
	}
	fmt.Printf("%d rounds of %d frames of %d bytes at %g a second, over %s\n\n", *rounds, count, *size, *fps, *provider)
	cases := []struct {
		name string
		run  func() (result, error)
	}{
		{"weft to one", func() (result, error) { return stream(ctx, *fps, count, 1) }},
		{"weft to two", func() (result, error) { return stream(ctx, *fps, count, 2) }},
		{"plain TCP to one", func() (result, error) { return plainStream(ctx, 1) }},
		{"plain TCP to two", func() (result, error) { return plainStream(ctx, 2) }},
	}
	runs, lost := make([][]result, len(cases)), 0
	var two, cpu []float64 // each round's ratios, since the host's speed drifts
	for round := range *rounds {
		for _, i := range [][]int{{1, 0, 2, 3}, {3, 2, 0, 1}}[round%2] {
			r, err := cases[i].run()
			if err != nil {
				return err
			}
			runs[i], lost = append(runs[i], r), lost+r.lost
		}
		two, cpu = append(two, runs[1][round].P99/runs[0][round].P99), append(cpu, runs[0][round].cpu/runs[2][round].cpu)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "case\tp50, ms\tp99, ms\t% of a core, all processes")
	var m []result
	for i, c := range cases {
		m = append(m, median(runs[i]))
		fmt.Fprintf(table, "%s\t%.2f\t%.2f\t%.1f\n", c.name, m[i].P50/1e3, m[i].P99/1e3, 100*m[i].cpu/length.Seconds())
	}
	var verdicts harness.Verdicts
	fmt.Fprintf(table, "\nfigure\tvalue\ttarget\nframes lost\t%d\tnone: %s\n", lost, verdicts.Judge(lost == 0))
	atMost := func(name string, value, target float64) {
		fmt.Fprintf(table, "%s\t%.2f\tat most %g: %s\n", name, value, target, verdicts.Judge(value <= target))
	}
	atMost("p99 to one, ms", m[0].P99/1e3, targetP99)
	atMost("p99 to two, over that to one", harness.Median(two), targetTwoP99)
	atMost("processor to one, over plain TCP's", harness.Median(cpu), targetCPU)
	if *peak > 0 {
		r, err := stream(ctx, 0, *peak, 1)
		if err != nil {
			return err
		}
		fmt.Fprintf(table, "highest frames a second\t%.0f\t\n", r.FPS)
	}
	return verdicts.Err()
}

func median(runs []result) result {
	var p50, p99, cpu []float64
	for _, r := range runs {
		p50, p99, cpu = append(p50, r.P50), append(p99, r.P99), append(cpu, r.cpu)
	}
	return result{P50: harness.Median(p50), P99: harness.Median(p99), cpu: harness.Median(cpu)}
}

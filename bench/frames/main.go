// Frames measures weft frames between two processes against its targets, and finds
// the highest frame rate. ../README.md says how to run it.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/weft/weft/bench/harness"
)

var (
	weftPath = flag.String("weft", "", "the weft `command` (default: build it)")
	provider = flag.String("provider", "iwarp", "what carries the frames; the targets are for iwarp")
	size     = flag.Int("size", 3_000_000, "`bytes` in a frame")
	fps      = flag.Float64("fps", 60, "frames a second in the paced run")
	length   = flag.Duration("time", 10*time.Minute, "how long the paced run lasts")
	peak     = flag.Int("peak", 5000, "`frames` in the unpaced run; 0 leaves it out")
	lossless = flag.Bool("lossless", false, "make the paced run lossless; by default a stall costs frames")
	verify   = flag.Bool("verify", false, "have the receiver check every byte, and count that as its work")
)

// The targets of the paced run.
const (
	targetP99 = 4.0  // milliseconds
	targetCPU = 10.0 // percent of one core, on each side
)

func main() {
	flag.Parse()
	count := int(*fps * length.Seconds())
	if flag.NArg() > 0 || *fps <= 0 || count < 2 || *peak < 0 || *peak == 1 {
		fmt.Fprintln(os.Stderr, "frames: a run needs at least two frames, and there are no arguments")
		flag.Usage()
		os.Exit(2)
	}
	harness.Main(func(ctx context.Context) error { return run(ctx, count) })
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
	fmt.Printf("%d frames of %d bytes at %g a second, over %s\n\n", count, *size, *fps, *provider)
	send, recv, err := stream(ctx, *fps, count, *lossless)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "figure\tvalue\ttarget")
	var verdicts harness.Verdicts
	below := func(name string, value, target float64) {
		fmt.Fprintf(table, "%s\t%.2f\tunder %g: %s\n", name, value, target, verdicts.Judge(value < target))
	}
	fmt.Fprintf(table, "frames lost\t%d\tnone: %s\n", count-recv.Delivered, verdicts.Judge(recv.Delivered == count))
	fmt.Fprintf(table, "frames late\t%d\t\nframes a second\t%.2f\t\np50, ms\t%.2f\t\n", send.Late, send.FPS, send.P50/1e3)
	below("p99, ms", send.P99/1e3, targetP99)
	fmt.Fprintf(table, "maximum, ms\t%.2f\t\n", send.Max/1e3)
	below("sender, % of a core", send.load(), targetCPU)
	below("receiver, % of a core", recv.load(), targetCPU)
	if *peak == 0 {
		return verdicts.Err()
	}
	if _, recv, err = stream(ctx, 0, *peak, true); err != nil {
		return err
	}
	fmt.Fprintf(table, "highest frames a second\t%.0f\t\nwhich is MB/s\t%.0f\t\n", recv.FPS, recv.MB)
	return verdicts.Err()
}

// A side is one process's report, and what it cost.
type side struct {
	Delivered, Late int
	Seconds, FPS    float64
	P50             float64 `json:"p50_us"`
	P99             float64 `json:"p99_us"`
	Max             float64 `json:"max_us"`
	MB              float64 `json:"mb_per_s"`

	cpu time.Duration // of the whole process, starting up included
}

func (s side) load() float64 { return 100 * s.cpu.Seconds() / s.Seconds }

// stream runs a sender and a receiver to the end.
func stream(ctx context.Context, fps float64, count int, lossless bool) (send, recv side, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	start := func(args ...string) (*harness.Process, error) {
		line := slices.Concat([]string{*weftPath, "frames"}, args, []string{"--json", "--provider", *provider, fmt.Sprint("--size=", *size)})
		return harness.Command{Line: line}.Start(ctx)
	}
	receiver, err := start("recv", "--listen", "127.0.0.1:0", fmt.Sprint("--verify=", *verify))
	if err != nil {
		return send, recv, err
	}
	defer receiver.Stop(0)
	line, err := receiver.FirstLine(&receiver.Log)
	addr, ok := strings.CutPrefix(line, "listening on ")
	if !ok {
		return send, recv, cmp.Or(err, fmt.Errorf("the receiver said %q", line))
	}
	sender, err := start("send", addr, fmt.Sprint("--fps=", fps), fmt.Sprint("--count=", count), fmt.Sprint("--lossless=", lossless))
	if err == nil {
		send, err = result(sender)
	}
	if err != nil {
		return send, recv, receiver.Explain(err)
	}
	defer time.AfterFunc(time.Minute, cancel).Stop() // in case it never heard of the end
	recv, err = result(receiver)
	return send, recv, err
}

func result(p *harness.Process) (s side, _ error) {
	out, err := p.Wait()
	if err != nil {
		return s, err
	}
	s.cpu = p.CPU()
	err = json.Unmarshal([]byte(out), &s)
	return s, p.Explain(err)
}

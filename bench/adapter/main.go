// Adapter prints weft's ratio to perftest's ib_send_lat, ib_write_bw and
// ib_read_bw on an RDMA adapter, or counts what a call costs there. ../README.md says how to run it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"text/tabwriter"
	"time"

	"github.com/weft/weft/bench/harness"
)

var (
	serve    = flag.Bool("serve", false, "be the peer of another machine, on ADDRESS or that of the first active port")
	counts   = flag.Bool("counts", false, "count what a blocking call costs, with both ends on this machine, and time nothing")
	weftPath = flag.String("weft", "", "the weft `command` (default: build it)")
	port     = flag.Int("port", 18520, "the first of the three ports to use")
	runs     = flag.Int("runs", 3, "runs of each program; a figure is their median")
	length   = flag.Duration("time", time.Second, "about how long a run measures")
	latSize  = flag.Int("lat-size", 64, "`bytes` in a message for latency")
	bwSize   = flag.Int("bw-size", 1<<20, "`bytes` in a write or read for bandwidth")
	spin     = flag.Duration("spin", 0, "weft perf's --spin, for a device slower than weft's own limit; perftest always spins")
	window   = flag.Int("window", 64, "writes or reads outstanding")
)

const latencyTarget = 1.3

// A comparison is one row of the table.
type comparison struct{ program, test, op string }

var comparisons = []comparison{{"ib_send_lat", "lat", "send"}, {"ib_write_bw", "bw", "write"}, {"ib_read_bw", "bw", "read"}}

func (c comparison) isLatency() bool { return c.test == "lat" }

func main() {
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: adapter [flags] [-serve] [ADDRESS]\nWith no ADDRESS both ends run on this machine.")
		flag.PrintDefaults()
	}
	flag.Parse()
	for _, size := range []int{*latSize, *bwSize} {
		if flag.NArg() > 1 || *counts && (*serve || flag.NArg() > 0) || *runs < 1 || *length <= 0 || (job{Size: size, Window: *window, Iters: minIters}).check() != nil {
			flag.Usage()
			os.Exit(2)
		}
	}
	harness.Main(func(ctx context.Context) error { return run(ctx, flag.Arg(0)) })
}

func run(ctx context.Context, host string) error {
	m, cleanup, err := findMachine(ctx)
	if err != nil {
		return err
	}
	defer cleanup()
	switch {
	case *counts:
		fmt.Printf("For each call, on %s\n\n", m.device)
		return m.count(ctx)
	case *serve:
		return m.serve(ctx, host)
	case host == "":
		fmt.Printf("Both ends on this machine, on %s\n\n", m.device)
		return m.compare(ctx, peer{host: m.addr, startServer: m.startServer})
	}
	fmt.Printf("From %s on this machine to %s\n\n", m.device, host)
	return m.compare(ctx, remotePeer(host))
}

func (m machine) compare(ctx context.Context, p peer) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "program\tbytes\tunit\tperftest\tweft\tweft/perftest\t")
	var failures []error
	var verdicts harness.Verdicts
	for row, c := range comparisons {
		j, unit, better := job{Row: row, Size: *bwSize, Window: *window}, "MB/s", "higher is better"
		if c.isLatency() {
			j.Size, unit = *latSize, "µs"
		}
		ours, theirs, err := m.measure(ctx, p, j)
		if err != nil {
			failures = append(failures, err)
			continue
		}
		if c.isLatency() {
			better = fmt.Sprintf("at most %v: %s", latencyTarget, verdicts.Judge(ours <= latencyTarget*theirs))
		}
		fmt.Fprintf(table, "%s\t%d\t%s\t%.2f\t%.2f\t%.2f\t%s\n", c.program, j.Size, unit, theirs, ours, ours/theirs, better)
	}
	return errors.Join(append(failures, table.Flush(), verdicts.Err())...)
}

// measure lets the two take turns, so that a change in load touches both.
func (m machine) measure(ctx context.Context, p peer, j job) (ours, theirs float64, err error) {
	var all [2][]float64
	for range *runs {
		var perSecond float64
		if ours, perSecond, err = m.runWeft(ctx, p, j); err != nil {
			return 0, 0, err
		}
		j.Iters = min(max(int(perSecond*length.Seconds()), minIters, j.Window), maxIters)
		if theirs, err = m.runPerftest(ctx, p, j); err != nil {
			return 0, 0, err
		}
		all[0], all[1] = append(all[0], ours), append(all[1], theirs)
	}
	return harness.Median(all[0]), harness.Median(all[1]), nil
}

// The ports, as offsets from -port.
const (
	controlPort = iota
	weftPort
	perftestPort
)

func address(host string, offset int) string { return net.JoinHostPort(host, fmt.Sprint(*port+offset)) }

// Package duel is the harness of the benchmarks that set weft beside a baseline in
// one Go program. It runs that program again as a server and as a client, and
// prints each contender's figure and its ratio to the baseline's.
package duel

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/weft/weft/bench/harness"
)

// Duel describes a benchmark.
type Duel struct {
	// Contenders names what is compared. The first is the baseline.
	Contenders []string
	// Serve starts a contender's server, which lasts as long as the process. It
	// returns one line that tells a client how to reach it.
	Serve func(contender string) (address string, err error)
	Cases []Case
}

// Case is one measurement.
type Case struct {
	Name string
	// Contenders and Serve, if set, take the place of the Duel's.
	Contenders []string
	Serve      func(contender string) (address string, err error)
	// Lay, if set, lays out a network for the case. It lasts until ctx ends.
	Lay func(ctx context.Context) (Network, error)
	// Figures names what a Client's Load returns, if that is not the time of a step. A run adds
	// the last by itself: the processor time of both sides, over the length of the run.
	Figures []string
	// Longer multiplies the length of a run.
	Longer int
	// Bytes is what a step moves, for a figure in MB/s. If it is 0, the figure is
	// the mean time of a step, in µs.
	Bytes int
	// Targets holds the least speed that a contender should have, over the baseline's.
	Targets map[string]float64
	// Connect runs in the client's process.
	Connect func(contender, address string) (Client, error)
}

// Processor is the name to give the last of a case's Figures.
const Processor = "processor"

// Client does the work that is timed.
type Client struct {
	Step func() error
	// Drain, if it is not nil, waits until all steps have reached the server.
	Drain func() error
	// Load, if it is not nil, takes the place of both. It works for a period, and returns seconds.
	Load func(period time.Duration) ([]float64, error)
}

// Network says where the two sides of a case run.
type Network struct {
	Server []string // put in front of its command line
	Env    []string // for both
}

// Main is the benchmark's main function.
func (d *Duel) Main() {
	d.PlayRole()
	var o Options
	flag.IntVar(&o.Runs, "runs", 5, "a figure is the median of this many runs")
	flag.DurationVar(&o.Time, "time", time.Second, "how long a run lasts")
	flag.Func("cases", "run only the cases that match this `expression`", func(s string) (err error) {
		o.Cases, err = regexp.Compile(s)
		return err
	})
	pin := flag.String("pin", "none", "on Linux, pin the server and the client to two `cores`, such as 0,1")
	flag.Parse()
	if *pin != "none" {
		o.Cores = strings.Split(*pin, ",")
	}
	if flag.NArg() > 0 || o.Runs < 1 || o.Time <= 0 || o.Cores != nil && len(o.Cores) != 2 {
		fmt.Fprintln(os.Stderr, "-runs and -time must be positive, -pin takes two cores or none, and there are no arguments")
		flag.Usage()
		os.Exit(2)
	}
	harness.Main(func(ctx context.Context) error { return d.Run(ctx, os.Stdout, o) })
}

// Options say how to measure.
type Options struct {
	Cases *regexp.Regexp // nil: all
	Runs  int
	Time  time.Duration // of one run, after a fifth of it to warm up
	Cores []string      // the server's and the client's; nil leaves them to the kernel
}

// Run measures every case and writes a table. If a target is missed, it returns harness.ErrMissed.
func (d *Duel) Run(ctx context.Context, w io.Writer, o Options) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	defer table.Flush()
	var verdicts harness.Verdicts
	fmt.Fprintf(table, "case\tcontender\tmedian\tall runs\tspeed over %s\ttarget\n", d.Contenders[0])
	none := errors.New("no case matches -cases")
	for i, c := range d.Cases {
		if o.Cases != nil && !o.Cases.MatchString(c.Name) {
			continue
		}
		if none = nil; c.Contenders == nil {
			c.Contenders = d.Contenders
		}
		runs, err := c.measure(ctx, o, i)
		if err != nil {
			return err
		}
		name := c.Name
		for f := range max(len(c.Figures), 1) {
			if c.Figures != nil {
				c.Name = name + ", " + c.Figures[f]
			}
			for _, contender := range c.Contenders {
				fmt.Fprintln(table, c.row(&verdicts, contender, runs[contender][f], runs[c.Contenders[0]][f]))
			}
		}
	}
	return cmp.Or(none, verdicts.Err())
}

// measure returns, for each contender and figure, the seconds of every run.
func (c Case) measure(ctx context.Context, o Options, index int) (runs map[string][][]float64, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var network Network
	if c.Lay != nil {
		if network, err = c.Lay(ctx); err != nil {
			return nil, fmt.Errorf("%s: %w", c.Name, err)
		}
	}
	o.Time *= time.Duration(max(c.Longer, 1))
	runs = map[string][][]float64{}
	for range o.Runs { // in turns, so that the machine's moods fall on all alike
		for _, contender := range c.Contenders {
			figures, err := runPair(ctx, o, network, contender, strconv.Itoa(index))
			if err != nil {
				return nil, fmt.Errorf("%s, %s: %w", c.Name, contender, err)
			} else if runs[contender] == nil {
				runs[contender] = make([][]float64, len(figures))
			}
			for f, seconds := range figures {
				runs[contender][f] = append(runs[contender][f], seconds)
			}
		}
	}
	return runs, nil
}

// row judges a contender by the seconds that a step took in each run.
func (c Case) row(v *harness.Verdicts, contender string, steps, baseline []float64) string {
	unit, figure := "µs", func(seconds float64) float64 { return seconds * 1e6 }
	if strings.HasSuffix(c.Name, Processor) {
		unit, figure = "% of a core", func(share float64) float64 { return share * 100 }
	} else if c.Bytes > 0 {
		unit, figure = "MB/s", func(seconds float64) float64 { return float64(c.Bytes) / 1e6 / seconds }
	}
	a, b := figure(slices.Min(steps)), figure(slices.Max(steps))
	speed, verdict := harness.Median(baseline)/harness.Median(steps), ""
	if target, ok := c.Targets[contender]; ok {
		verdict = fmt.Sprintf("at least %.3g x: %s", target, v.Judge(speed >= target))
	}
	return fmt.Sprintf("%s\t%s\t%.1f %s\t%.1f to %.1f\t%.2f x\t%s", c.Name, contender, figure(harness.Median(steps)), unit, min(a, b), max(a, b), speed, verdict)
}

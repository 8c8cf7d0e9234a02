// Log measures the durable log against its speed targets, each as a ratio of figures
// from the same run. ../README.md says how to run it.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"text/tabwriter"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/bench/harness"
)

var (
	parent = flag.String("dir", ".", "the `directory` whose disk is measured")
	rounds = flag.Int("rounds", 7, "how often each figure is measured; the median counts")
	length = flag.Duration("time", 500*time.Millisecond, "how long one measurement lasts")
	live   = flag.Int64("live", 16, "`MiB` of records in the shorter recovery; the longer has 8 times as many")
)

func main() {
	playServer()
	flag.Parse()
	if flag.NArg() > 0 || *rounds < 1 || *length <= 0 || *live < 1 || *live > 1<<20 {
		fmt.Fprintln(os.Stderr, "log: -rounds, -time and -live must be positive, and there are no arguments")
		flag.Usage()
		os.Exit(2)
	}
	harness.Main(func(ctx context.Context) error { return run(ctx, os.Stdout) })
}

// A bench is one run.
type bench struct {
	domain *weft.Domain
	dir    string
	table  io.Writer
	harness.Verdicts
}

func run(ctx context.Context, out io.Writer) error {
	dir, err := os.MkdirTemp(*parent, "weft-log-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	d, err := weft.Open(weft.Config{Providers: []string{"iwarp"}})
	if err != nil {
		return err
	}
	defer d.Close()
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "figure\tvalue\ttarget")
	b := &bench{domain: d, dir: dir, table: table}
	for _, part := range []func(context.Context) error{b.writers, b.follower, b.replicas, b.recovery} {
		if err := part(ctx); err != nil {
			return err
		}
	}
	return b.Err()
}

func (b *bench) figure(name string, value float64) { fmt.Fprintf(b.table, "%s\t%.1f\t\n", name, value) }

func (b *bench) atMost(name string, ratio, limit float64) {
	b.target(name, ratio, fmt.Sprint("at most ", limit), ratio <= limit)
}

func (b *bench) target(name string, ratio float64, target string, met bool) {
	fmt.Fprintf(b.table, "%s\t%.2f\t%s: %s\n", name, ratio, target, b.Judge(met))
}

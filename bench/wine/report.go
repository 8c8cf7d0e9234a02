package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"text/tabwriter"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/bench/harness"
)

const (
	// mostSlowdown is the target for weft's time over a net.Conn's.
	mostSlowdown = 1.2
	// noAllocations counts as none, since the runtime and heartbeats allocate too.
	noAllocations = 0.01
	// leastCounted is enough operations for those to stay below noAllocations.
	leastCounted = 500
)

var kinds = []weft.Kind{weft.OpSend, weft.OpWrite, weft.OpRead}

func report(ctx context.Context) error {
	p, err := startPeer(ctx)
	if err != nil {
		return err
	}
	defer p.Stop(10 * time.Second)
	var verdicts harness.Verdicts
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "over iwarp\tunit\tnet.Conn\tweft\ttime ratio\tat most %v\n", mostSlowdown)
	err = p.overWeft(ctx, "iwarp", func(ours end) error { return p.compare(table, &verdicts, ours) })
	fmt.Fprintf(table, "\nallocations\tper operation\tworst case\tat most %v\n", noAllocations)
	for _, provider := range []string{"iwarp", "netdirect"} {
		err = errors.Join(err, p.overWeft(ctx, provider, func(e end) error {
			most, worst, err := mostAllocations(e)
			if err == nil {
				fmt.Fprintf(table, "%s\t%.3f\t%s\t%s\n", provider, most, worst, verdicts.Judge(most <= noAllocations))
			}
			return err
		}))
	}
	return errors.Join(p.Explain(err), table.Flush(), verdicts.Err())
}

// overWeft calls f with a connection that may use only that provider.
func (p *peer) overWeft(ctx context.Context, provider string, f func(end) error) error {
	d, err := open(provider)
	if err != nil {
		return err
	}
	defer d.Close()
	c, err := d.Dial(ctx, p.weftAddr, nil)
	if err != nil {
		return err
	}
	e, err := newWeftEnd(ctx, d, c)
	if err != nil {
		return err
	}
	return errors.Join(f(e), e.Close())
}

// compare lets the two take turns, so that a change in load touches both.
func (p *peer) compare(table *tabwriter.Writer, verdicts *harness.Verdicts, ours end) error {
	c, err := net.Dial("tcp", p.plainAddr)
	if err != nil {
		return err
	}
	defer c.Close()
	ends := [2]end{&plainEnd{c, make([]byte, bulkSize)}, ours}
	jobs := []job{{Size: smallSize}}
	for _, kind := range kinds {
		jobs = append(jobs, job{Kind: kind, Posted: true, Size: bulkSize})
	}
	for _, j := range jobs {
		var sized [2]job
		var times [2][]float64
		for i, e := range ends {
			if sized[i], err = warmUp(e, j); err != nil {
				return err
			}
		}
		for range *runs {
			for i, e := range ends {
				r, err := measure(e, sized[i])
				if err != nil {
					return err
				}
				times[i] = append(times[i], r.took.Seconds()/float64(sized[i].Count))
			}
		}
		plain, own := harness.Median(times[0]), harness.Median(times[1])
		if j.Kind == 0 {
			fmt.Fprintf(table, "%d B ping-pong\tµs one way\t%.1f\t%.1f", j.Size, plain*1e6/2, own*1e6/2)
		} else {
			fmt.Fprintf(table, "1 MiB %v\tMB/s\t%.0f\t%.0f", j.Kind, bulkSize/plain/1e6, bulkSize/own/1e6)
		}
		fmt.Fprintf(table, "\t%.2f\t%s\n", own/plain, verdicts.Judge(own/plain <= mostSlowdown))
	}
	return nil
}

// mostAllocations returns both processes' allocations per operation in the worst
// case. A case counts by its best run, as buffers and threads come at any time.
func mostAllocations(e end) (most float64, worst string, err error) {
	worst = "-"
	for _, kind := range kinds {
		for _, size := range []int32{smallSize, bulkSize / 2} {
			for _, posted := range []bool{false, true} {
				j, least := job{Kind: kind, Posted: posted, Size: size, Count: leastCounted}, 0.0
				for run := 0; run == 0 || run <= *runs && least > noAllocations; run++ { // the first warms up
					r, err := measure(e, j)
					if err != nil {
						return 0, "", err
					}
					if each := float64(r.allocations) / float64(j.Count); run == 0 || each < least {
						least = each
					}
				}
				if least > most {
					most, worst = least, fmt.Sprintf("%d B %v, posted: %t", size, kind, posted)
				}
			}
		}
	}
	return most, worst, nil
}

// warmUp returns j with as many operations as fit in a run.
func warmUp(e end, j job) (job, error) {
	const enough = 50 * time.Millisecond // several ticks of Windows' clock
	for j.Count = window; ; j.Count *= 4 {
		r, err := measure(e, j)
		if err != nil {
			return j, err
		}
		if r.took >= max(*length/8, enough) {
			j.Count = int32(max(float64(j.Count)*max(*length, enough).Seconds()/r.took.Seconds(), window))
			return j, nil
		}
	}
}

type result struct {
	took        time.Duration // until the peer has said that it has all the data
	allocations uint64        // in both processes
}

func measure(e end, j job) (r result, err error) {
	b, _ := binary.Append(nil, binary.LittleEndian, j) // fails only for a type of no fixed size
	if err := e.say(b); err != nil {
		return r, err
	}
	if err := e.hear(b[:1]); err != nil {
		return r, err
	}
	before, start := allocations(), time.Now()
	if err := e.active(j); err != nil {
		return r, err
	}
	if err := bounce(b[:1], 1, e.say, e.hear); err != nil {
		return r, err
	}
	r = result{time.Since(start), allocations() - before}
	err = e.hear(b[:8])
	r.allocations += binary.LittleEndian.Uint64(b)
	return r, err
}

func allocations() uint64 {
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return m.Mallocs
}

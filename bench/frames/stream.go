package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weft/weft/bench/harness"
)

// A result is a sender's row for one receiver, or the worst of its rows.
type result struct {
	Dropped int
	FPS     float64
	P50     float64 `json:"p50_us"`
	P99     float64 `json:"p99_us"`

	lost int
	cpu  float64 // the seconds of all processes, starting up included
}

// stream runs weft frames to a recorder, which is lossless, and with n of 2 also to a monitor.
func stream(ctx context.Context, fps float64, count, n int) (result, error) {
	command := func(args ...string) harness.Command {
		return harness.Command{Line: slices.Concat([]string{*weftPath, "frames"}, args, []string{"--json", "--provider", *provider, fmt.Sprint("--size=", *size)})}
	}
	return measure(ctx, n, command("recv", "--listen", "127.0.0.1:0", fmt.Sprint("--verify=", *verify)), func(addrs []string) harness.Command {
		return command("send", "--pattern", "--lossless", addrs[0], "--monitor="+strings.Join(addrs[1:], ","), fmt.Sprint("--fps=", fps), fmt.Sprint("--count=", count))
	})
}

// measure runs n receivers and their sender to the end.
func measure(ctx context.Context, n int, receiver harness.Command, sender func(addrs []string) harness.Command) (worst result, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var receivers []*harness.Process
	var addrs []string
	for range n {
		p, err := receiver.Start(ctx)
		if err != nil {
			return worst, err
		}
		defer p.Stop(0)
		line, err := p.FirstLine(&p.Log)
		addr, ok := strings.CutPrefix(line, "listening on ")
		if !ok {
			return worst, cmp.Or(err, fmt.Errorf("the receiver said %q", line))
		}
		receivers, addrs = append(receivers, p), append(addrs, addr)
	}
	p, err := sender(addrs).Start(ctx)
	if err != nil {
		return worst, err
	}
	out, err := p.Wait()
	if err != nil {
		return worst, err
	}
	rows := json.NewDecoder(strings.NewReader(out))
	worst.cpu = p.CPU().Seconds()
	defer time.AfterFunc(time.Minute, cancel).Stop() // in case one never heard of the end
	for _, receiver := range receivers {
		var row result
		if err := rows.Decode(&row); err != nil {
			return worst, p.Explain(err)
		}
		if _, err := receiver.Wait(); err != nil {
			return worst, err
		}
		worst.FPS, worst.P50, worst.P99 = row.FPS, max(worst.P50, row.P50), max(worst.P99, row.P99)
		worst.lost, worst.cpu = worst.lost+row.Dropped, worst.cpu+receiver.CPU().Seconds()
	}
	return worst, nil
}

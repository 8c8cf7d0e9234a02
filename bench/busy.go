//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/bench/harness"
)

const busyConns = 8

// busyCases set weft's default against never spinning, with more busy connections
// than cores.
func (b *bench) busyCases(t transport) (cases []benchCase) {
	for _, placing := range []string{"pinned", "unpinned"} {
		add := func(name, test, op string, size int, metrics ...metric) {
			args := []string{test, "--op", op, "--size", strconv.Itoa(size), "--conns", strconv.Itoa(busyConns)}
			own := b.busyJob(t, placing == "pinned", args...)
			parked := contender{"never spinning", variant, b.busyJob(t, placing == "pinned", append(args, "--spin=-1s")...)}
			for i, m := range metrics {
				c := b.compare("busy/"+placing+"-"+name, m, func(string) *job { return own }, []contender{parked}, bound(variant, 1-tie))
				if i > 0 {
					c.name += "-" + m.name
				}
				cases = append(cases, c)
			}
		}
		add("latency", "lat", "send", 64, meanLatency, p99Latency)
		add("rate", "rate", "send", 8, rate)
		for _, op := range operations {
			add(op, "bw", op, mib, bandwidth)
		}
	}
	return cases
}

// busyJob lets weft perf start its own peer, which then spins as it does. The two
// get a core each if pinned, and otherwise share the same two.
func (b *bench) busyJob(t transport, pinned bool, args ...string) *job {
	return &job{needs: []prerequisite{needWeft}, run: func(ctx context.Context) (figures, error) {
		ctx, cancel := b.limit(ctx)
		defer cancel()
		p, err := harness.Command{Line: b.perfLine(t, "", b.time, args), Cores: b.coresOf(1, pinned)}.Start(ctx)
		if err != nil {
			return nil, err
		}
		moved := make(chan error, 1)
		if pinned {
			go func() { moved <- moveChild(ctx, p.ID(), b.cores[0]) }()
		} else {
			moved <- nil
		}
		out, err := p.Wait()
		cancel()
		if err := errors.Join(err, <-moved); err != nil {
			return nil, err
		}
		return parseWeft(out, t.provider, false)
	}}
}

// moveChild waits for a process to start a Go program, and pins that to a core.
func moveChild(ctx context.Context, parent int, core int) error {
	var want unix.CPUSet
	want.Set(core)
	for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
		// Threads inherit their cores, so it is over once all of them have moved. Go
		// also forks a trial child, which never has a second thread.
		threads, settled := childThreads(parent), 0
		for _, id := range threads {
			var has unix.CPUSet
			if unix.SchedGetaffinity(id, &has) == nil && has == want {
				settled++
			} else if err := unix.SchedSetaffinity(id, &want); err != nil && !errors.Is(err, unix.ESRCH) {
				return os.NewSyscallError("sched_setaffinity", err)
			}
		}
		if settled > 1 && settled == len(threads) {
			return nil
		}
	}
	return errors.New("the peer process was not found in /proc, and so not pinned")
}

func childThreads(parent int) (ids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", parent)) // the pattern is valid
	for _, list := range lists {
		children, _ := os.ReadFile(list) // threads come and go
		for child := range strings.FieldsSeq(string(children)) {
			tasks, _ := os.ReadDir("/proc/" + child + "/task")
			for _, task := range tasks {
				if id, err := strconv.Atoi(task.Name()); err == nil {
					ids = append(ids, id)
				}
			}
		}
	}
	return ids
}

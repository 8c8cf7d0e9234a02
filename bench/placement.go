//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/bench/harness"
)

// A placement is how far apart the two cores are. The host of a virtual machine may
// change it at any time, and it changes most figures several times over.
type placement string

const (
	near placement = "near" // they share a cache
	far  placement = "far"
	// moved is that of a run across which it changed.
	moved placement = "moved"
	// anywhere takes in all three, for the figures that do not depend on it.
	anywhere placement = "any"
)

// place classifies a run by the crossings before and after it.
func (b *bench) place(before, after time.Duration) placement {
	switch {
	case max(before, after) <= b.far:
		return near
	case min(before, after) > b.far:
		return far
	}
	return moved
}

// crossing returns how long a cache line takes from one core to the other. Each round
// has lines of its own, since the time also depends on the address.
func crossing(cores [2]int) (time.Duration, error) {
	const rounds, trips = 31, 300
	lines := new([rounds]struct{ ping, pong paddedWord })
	times := make([]float64, rounds)
	var failures [2]error
	var wg sync.WaitGroup
	for side, core := range cores {
		wg.Go(func() {
			failures[side] = onCore(core, func() {
				for i := range lines {
					ping, pong, start := &lines[i].ping, &lines[i].pong, time.Now()
					for n := uint64(1); n <= trips; n++ {
						if side == 0 {
							for ping.Store(n); pong.Load() != n; {
							}
							continue
						}
						for ping.Load() != n {
						}
						pong.Store(n)
					}
					if side == 0 {
						times[i] = float64(time.Since(start)) / (2 * trips)
					}
				}
			})
		})
	}
	wg.Wait()
	return time.Duration(harness.Median(times)), errors.Join(failures[:]...)
}

// onCore calls f even if it cannot pin it, because the other side waits for it. It then
// frees the thread again, or the processes that this starts later would inherit the core.
func onCore(core int, f func()) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var all, one unix.CPUSet
	one.Set(core)
	err := errors.Join(unix.SchedGetaffinity(0, &all), unix.SchedSetaffinity(0, &one))
	f()
	return os.NewSyscallError("pin a thread", errors.Join(err, unix.SchedSetaffinity(0, &all)))
}

// chooseCores returns the server's and the client's.
func chooseCores(list string) (cores [2]int, err error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return cores, err
	}
	if list != "" {
		_, err := fmt.Sscanf(list+"\n", "%d,%d\n", &cores[0], &cores[1])
		if err != nil || cores[0] == cores[1] || min(cores[0], cores[1]) < 0 || !allowed.IsSet(cores[0]) || !allowed.IsSet(cores[1]) {
			return cores, fmt.Errorf("-cores %q is not two of this machine's cores", list)
		}
		return cores, nil
	}
	if allowed.Count() < 2 {
		return cores, errors.New("it needs two cores")
	}
	for core, n := 0, 0; n < 2; core++ {
		if allowed.IsSet(core) {
			cores[n] = core
			n++
		}
	}
	return cores, nil
}

// coresOf returns where the server (0) or the client (1) may run.
func (b *bench) coresOf(side int, pinned bool) string {
	if pinned {
		return strconv.Itoa(b.cores[side])
	}
	return fmt.Sprintf("%d,%d", b.cores[0], b.cores[1])
}

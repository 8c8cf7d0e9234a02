//go:build linux

// Scale runs each kind of load at a usual size and at ten times that, each in a
// process of its own, and fails if processor time or memory grows faster than the work.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/weft/weft/bench/harness"
)

var (
	providers = flag.String("provider", "iwarp,shm", "the providers, with commas")
	match     = flag.String("run", "", "only the loads that match this `pattern`")
	tries     = flag.Int("tries", 3, "how often to run each; the least cost counts")
	child     = flag.String("child", "", "internal: run this load, of the size given as an argument")
)

const (
	factor = 10
	// allowed leaves room for noise, and for caches that the larger load overflows.
	// A cost that grows with the square of the work comes to 100.
	allowed = 2 * factor
	// Less memory than this is within the noise of the runtime.
	memoryFloor = 2 << 20
)

type cost struct {
	cpu    time.Duration
	memory int
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	if *child != "" {
		runChild()
		return
	}
	pattern, err := regexp.Compile(*match)
	check(err)
	fmt.Println("| Load | Provider | Usual | CPU ms | At ten times | Ratio | MiB | At ten times | Ratio |\n|---|---|--:|--:|--:|--:|--:|--:|--:|")
	var ran int
	var failed []string
	for _, l := range loads {
		if !pattern.MatchString(l.name) {
			continue
		}
		for provider := range strings.SplitSeq(*providers, ",") {
			a, b := measure(l.name, provider, l.usual), measure(l.name, provider, factor*l.usual)
			cpu, memory := ratios(a, b)
			fmt.Printf("| %s | %s | %d | %d | %d | %.1f | %.1f | %.1f | %.1f |\n", l.name, provider, l.usual,
				a.cpu.Milliseconds(), b.cpu.Milliseconds(), cpu, float64(a.memory)/(1<<20), float64(b.memory)/(1<<20), memory)
			if ran++; max(cpu, memory) > allowed {
				failed = append(failed, l.name+" on "+provider)
			}
		}
	}
	if ran == 0 {
		log.Fatal("no load matches")
	}
	if failed != nil {
		log.Fatalf("these cost more than %d times as much: %s", allowed, strings.Join(failed, ", "))
	}
}

func ratios(a, b cost) (cpu, memory float64) {
	return float64(b.cpu) / float64(a.cpu), float64(max(b.memory, memoryFloor)) / float64(max(a.memory, memoryFloor))
}

func measure(name, provider string, n int) (least cost) {
	for try := range max(*tries, 1) {
		out, err := harness.Self("-child", name, "-provider", provider, strconv.Itoa(n)).Run(context.Background())
		if err != nil {
			log.Fatalf("%d %s on %s: %v", n, name, provider, err)
		}
		var c cost
		_, err = fmt.Sscan(out, &c.cpu, &c.memory)
		check(err)
		if try == 0 {
			least = c
		}
		least = cost{min(least.cpu, c.cpu), min(least.memory, c.memory)}
	}
	return least
}

func runChild() {
	n, err := strconv.Atoi(flag.Arg(0))
	check(err)
	for _, l := range loads {
		if l.name == *child {
			c := l.cost(*providers, n)
			fmt.Println(int64(c.cpu), c.memory)
		}
	}
}

// cost leaves out the time that it takes to look at memory.
func (l load) cost(provider string, n int) (c cost) {
	r := newRig(provider)
	before := resident()
	r.peak = func() {
		start := cpuTime()
		c.memory = max(resident()-before, 0)
		c.cpu -= cpuTime() - start
	}
	start := cpuTime()
	l.run(r, n)
	check(r.near.Close())
	check(r.far.Close())
	c.cpu += cpuTime() - start
	return c
}

func cpuTime() time.Duration {
	var u syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &u))
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}

func resident() int {
	debug.FreeOSMemory()
	var size, pages int
	_, err := fmt.Sscan(string(must(os.ReadFile("/proc/self/statm"))), &size, &pages)
	check(err)
	return pages * os.Getpagesize()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

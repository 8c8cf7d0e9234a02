//go:build linux

package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/weft/weft/bench/harness"
)

// thresholds are the sizes near which weft or a provider changes its protocol.
var thresholds = []int{8 * kib, 16 * kib, 32 * kib, 64 * kib, 256 * kib, mib}

// around returns the sizes on either side of a threshold. The lower leaves room
// for headers.
func around(threshold int) (below, above int) { return threshold - kib, threshold + 1 }

// sweepOrder lists 1 B to 64 MiB in an order that differs from run to run, so that
// a slow spell does not fall on the same sizes twice. The two sides of a threshold
// stay together, so that it falls on both of them.
func sweepOrder(run int) []int {
	groups := [][]int{{128 * kib}, {512 * kib}}
	for size := 1; size <= 64*mib; size *= 4 {
		groups = append(groups, []int{size})
	}
	for _, t := range thresholds {
		first, second := around(t)
		if run%2 == 1 {
			first, second = second, first
		}
		groups = append(groups, []int{first, second})
	}
	rand.New(rand.NewPCG(uint64(run), 0)).Shuffle(len(groups), func(i, j int) { groups[i], groups[j] = groups[j], groups[i] })
	return slices.Concat(groups...)
}

func sweepSizes() []int { return slices.Sorted(slices.Values(sweepOrder(0))) }

func sizeKey(m metric, size int) string { return fmt.Sprint(m.name, "@", size) }

// dip is the least that throughput just past a threshold may be, over that just before.
const dip = 0.8

func (b *bench) sweepCases(t transport) (cases []benchCase) {
	for _, op := range operations {
		for _, s := range []struct {
			test   string
			metric metric
		}{{"lat", p50Latency}, {"bw", bandwidth}} {
			cases = append(cases, benchCase{
				name: sweepName(t, op, s.test), metric: s.metric, sizes: sweepSizes(), long: true, unplaced: true,
				contenders: []contender{{"weft", subject, b.sweepJob(t, s.test, op)}},
			})
		}
	}
	return cases
}

func sweepName(t transport, op, test string) string { return "sweep/" + t.name + "-" + op + "-" + test }

type point struct {
	Size   int
	Median float64
	Dip    bool
}

// judgeSweep looks for a dip across each threshold. The two sizes are too close
// for a cache to hold one and not the other.
func judgeSweep(c benchCase) result {
	r, j := result{benchCase: c}, c.contenders[0].job
	worst := finding{got: math.Inf(1), verdict: met}
	for _, size := range c.sizes {
		runs, ok := j.values(sizeKey(c.metric, size), anywhere)
		if !ok {
			r.points, worst = nil, finding{own: standing{lack: failed}, verdict: failed}
			break
		}
		p := point{Size: size, Median: harness.Median(runs)}
		for _, t := range thresholds {
			if below, above := around(t); size == above {
				got := kept(j, c.metric, below, above)
				if p.Dip = got < dip; got < worst.got {
					before, _ := j.values(sizeKey(c.metric, below), anywhere)
					worst.got, worst.own.median, worst.rival.median, worst.rival.name = got, p.Median, harness.Median(before), sizeName(below)
				}
			}
		}
		if p.Dip {
			worst.verdict = missed
		}
		r.points = append(r.points, p)
	}
	r.outcomes = []outcome{{bound(variant, dip), []finding{worst}}}
	return r
}

// kept compares two sizes' bytes a second within each run, and returns the median.
func kept(j *job, m metric, below, above int) float64 {
	var ratios []float64
	for _, run := range j.runs {
		ratio := m.gain(run.figures[sizeKey(m, above)], run.figures[sizeKey(m, below)])
		if m.lowerIsBetter {
			ratio *= float64(above) / float64(below)
		}
		ratios = append(ratios, ratio)
	}
	return harness.Median(ratios)
}

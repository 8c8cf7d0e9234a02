//go:build linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/weft/weft/bench/harness"
)

type verdict string

const (
	met     verdict = "met"
	missed  verdict = "MISSED"
	unclear verdict = "within noise" // worse than the earlier revision, by no more than their runs scatter
	notSeen verdict = "not seen"     // no run was in this placement
	tooFew  verdict = "too few runs" // were in it
	failed  verdict = "no result"    // from a contender that could change the verdict
)

// A result is a judged case. What it holds for each placement is in their order.
type result struct {
	benchCase
	standings [][]standing // by placement, then by contender
	outcomes  []outcome
	points    []point // only in a sweep
}

// A standing is a contender's runs in one placement.
type standing struct {
	contender
	runs   []float64
	median float64
	lack   verdict // why there is no median
}

type outcome struct {
	target
	findings []finding // by placement
}

type finding struct {
	own, rival standing
	got        float64 // what the target bounds; 0 if there is no rival's figure
	verdict    verdict // "" if there is a figure, and no bound
}

// values returns a job's figures of one name, from its runs in a placement.
func (j *job) values(name string, at placement) (all []float64, ok bool) {
	for _, run := range j.runs {
		v, ok := run.figures[name]
		if !ok {
			return nil, false
		}
		if at == anywhere || run.placement == at {
			all = append(all, v)
		}
	}
	return all, j.err == nil
}

// gain returns how many times better a is than b.
func (m metric) gain(a, b float64) float64 {
	if m.lowerIsBetter {
		return b / a
	}
	return a / b
}

func (c benchCase) placements() []placement {
	if c.unplaced {
		return []placement{anywhere}
	}
	return []placement{near, far}
}

func (c benchCase) stand(at placement, least int) []standing {
	all, seen := make([]standing, len(c.contenders)), false
	for i, each := range c.contenders {
		runs, ok := each.job.values(c.metric.name, at)
		s := standing{contender: each, runs: runs}
		switch seen = seen || runs != nil; {
		case !ok:
			s.lack = failed
		case len(runs) < least:
			s.lack = tooFew
		default:
			if s.median = harness.Median(runs); s.median == 0 && len(all) > 1 { // too small to print, and no use in a ratio
				s.lack = failed
			}
		}
		all[i] = s
	}
	for i := range all {
		if !seen && all[i].lack == tooFew {
			all[i].lack = notSeen
		}
	}
	return all
}

// judge forms every ratio from medians of at least that many runs, all in one placement.
func judge(c benchCase, least int) result {
	if c.sizes != nil {
		return judgeSweep(c)
	}
	r := result{benchCase: c}
	for _, at := range c.placements() {
		r.standings = append(r.standings, c.stand(at, least))
	}
	for _, t := range c.targets {
		o := outcome{target: t}
		for i, all := range r.standings {
			f := c.metric.find(all, t.against, t.bounds[i])
			if f.verdict == missed && t == noWorse && !c.unplaced && !c.metric.clearlyWorse(f.own.runs, f.rival.runs) {
				f.verdict = unclear
			}
			o.findings = append(o.findings, f)
		}
		r.outcomes = append(r.outcomes, o)
	}
	return r
}

func (m metric) find(all []standing, against role, bound float64) finding {
	f := finding{own: all[0]}
	var lack verdict
	for _, s := range all[1:] {
		switch {
		case s.role != against:
		case s.lack != "":
			lack = s.lack
		case f.rival.median == 0 || m.gain(s.median, f.rival.median) > 1:
			f.rival = s
		}
	}
	if f.own.lack != "" || against != "" && f.rival.median == 0 {
		f.verdict = cmp.Or(f.own.lack, lack, failed)
		return f
	}
	good := f.own.median <= bound
	if f.got = f.own.median; against != "" {
		f.got = m.gain(f.own.median, f.rival.median)
		good = f.got >= bound
	}
	switch {
	case bound == 0:
	case !good:
		f.verdict = missed // one more contender could only make it worse
	default:
		f.verdict = cmp.Or(lack, met)
	}
	return f
}

// clearlyWorse is Mann and Whitney's rank test: whether a's runs lose to b's more often
// than they would once in a hundred times by chance.
func (m metric) clearlyWorse(a, b []float64) bool {
	var lost float64
	for _, x := range a {
		for _, y := range b {
			if m.gain(x, y) < 1 {
				lost++
			}
		}
	}
	pairs := float64(len(a) * len(b))
	return lost-pairs/2 > 2.33*math.Sqrt(pairs*float64(len(a)+len(b)+1)/12)
}

// settled reports whether more runs are of no use: some placement has enough of all.
func (r result) settled() bool {
	return r.sizes != nil || slices.ContainsFunc(r.standings, func(all []standing) bool {
		return !slices.ContainsFunc(all, func(s standing) bool { return s.lack == tooFew || s.lack == notSeen })
	})
}

// conclude returns why the exit status is not 0.
func conclude(results []result) error {
	var miss error
	var failures []error
	for _, r := range results {
		broken := slices.ContainsFunc(slices.Concat(r.standings...), func(s standing) bool { return s.lack == failed })
		for _, o := range r.outcomes {
			for _, f := range o.findings {
				if broken = broken || f.verdict == failed; f.verdict == missed {
					miss = harness.ErrMissed
				}
			}
		}
		if broken {
			failures = append(failures, fmt.Errorf("%s: a program gave no result", r.name))
		} else if !r.settled() {
			failures = append(failures, fmt.Errorf("%s: too few runs in any one placement; see -far and -runs", r.name))
		}
	}
	return errors.Join(append(failures, miss)...)
}

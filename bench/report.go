//go:build linux

package main

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/weft/weft/bench/harness"
)

func machine() string {
	model := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // without it the architecture will do
	for line := range strings.Lines(string(info)) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == "model name" {
			model = strings.TrimSpace(value)
		}
	}
	return fmt.Sprintf("%s, %d cores, %s", model, runtime.NumCPU(), runtime.Version())
}

func (b *bench) conditions() string {
	pinning, network := "a core each", "the machine's own loopback"
	if b.unpinned {
		pinning = "sharing two cores"
	}
	if b.namespace {
		network = "a private network namespace"
	}
	crossings := map[placement][]float64{}
	for _, d := range b.crossings {
		at := b.place(d[0], d[1])
		crossings[at] = append(crossings[at], float64(d[0]), float64(d[1]))
	}
	text := fmt.Sprintf("%s; %s.\nMedians of up to %d runs; two processes, %s, on %s.\n", machine(), b.peerVersions(), b.runs, pinning, network)
	for _, at := range []placement{near, far} {
		times := crossings[at]
		if times == nil {
			text += fmt.Sprintf("%s: %s. ", at, notSeen)
			continue
		}
		text += fmt.Sprintf("%s: %d runs, a cache line crossing in %.0f ns (%.0f to %.0f). ", at, len(times)/2, harness.Median(times), slices.Min(times), slices.Max(times))
	}
	return text + fmt.Sprintf("Dropped for a change: %d.\n", len(crossings[moved])/2)
}

func (b *bench) report(results []result) string {
	if b.asMarkdown {
		return b.conditions() + markdown(summaryRows(results))
	}
	text := table(contenderRows(results))
	for _, t := range transports {
		text += table(sweepRows(t, results))
	}
	return text + table(summaryRows(results)) + "\n" + b.conditions()
}

func markdown(rows []string) string {
	text := "\n"
	for i, row := range rows {
		text += "| " + strings.ReplaceAll(row, "\t", " | ") + " |\n"
		if i == 0 {
			text += strings.Repeat("|---", strings.Count(row, "\t")+1) + "|\n"
		}
	}
	return text
}

// table aligns rows of tab-separated cells, unless there is only the heading.
func table(rows []string) string {
	if len(rows) < 2 {
		return ""
	}
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = io.WriteString(w, "\n"+strings.Join(rows, "\n")+"\n") // a Builder never fails
	w.Flush()
	return text.String()
}

// figure prints three significant digits or more, with no exponent.
func figure(v float64) string {
	if v <= 0 {
		return "0"
	}
	return fmt.Sprintf("%.*f", max(0, 2-int(math.Floor(math.Log10(v)))), v)
}

// contenderRows has every contender's median, range and number of runs.
func contenderRows(results []result) []string {
	rows := []string{"Case\tContender\tNear, or anywhere\tFar"}
	for _, r := range results {
		if r.sizes != nil {
			continue
		}
		name := r.name
		for i, each := range r.contenders {
			row := name + "\t" + each.name
			for _, all := range r.standings {
				if s := all[i]; s.lack != "" {
					row += "\t" + string(s.lack)
				} else {
					row += fmt.Sprintf("\t%s %s (%s to %s, n=%d)", figure(s.median), r.metric.unit, figure(slices.Min(s.runs)), figure(slices.Max(s.runs)), len(s.runs))
				}
			}
			rows, name = append(rows, row+strings.Repeat("\t", 2-len(r.standings))), ""
		}
	}
	return rows
}

// sweepRows gives each of a transport's sweeps a column.
func sweepRows(t transport, results []result) []string {
	rows := []string{"Size (! dips)"}
	for _, r := range results {
		name, ok := strings.CutPrefix(r.name, "sweep/"+t.name+"-")
		if !ok || r.points == nil {
			continue
		}
		rows[0] += fmt.Sprintf("\t%s %s %s", t.name, name, r.metric.unit)
		for i, p := range r.points {
			if len(rows) < i+2 {
				rows = append(rows, sizeName(p.Size))
			}
			if rows[i+1] += "\t" + figure(p.Median); p.Dip {
				rows[i+1] += " !"
			}
		}
	}
	return rows
}

func sizeName(n int) string {
	switch {
	case n > kib && n%kib == 1:
		return sizeName(n-1) + " + 1"
	case n%mib == 0:
		return fmt.Sprint(n/mib, " MiB")
	case n%kib == 0:
		return fmt.Sprint(n/kib, " KiB")
	}
	return fmt.Sprint(n, " B")
}

// summaryRows has a row for each target. A cell has the near value and the far one, or
// only one if they are the same. A placement that no case saw is left out.
func summaryRows(results []result) []string {
	var seen [2]bool
	for _, r := range results {
		for i, all := range r.standings {
			seen[i] = seen[i] || !r.unplaced && slices.ContainsFunc(all, func(s standing) bool { return s.runs != nil })
		}
	}
	heading := map[[2]bool]string{{true, false}: "near", {false, true}: "far"}[seen]
	rows := []string{"Case (" + cmp.Or(heading, "near / far") + ")\tUnit\tweft\tBeside\tTimes better\tTarget\tVerdict"}
	for _, r := range results {
		for _, o := range r.outcomes {
			cell := func(text func(i int, f finding) string) string {
				var all []string
				for i, f := range o.findings {
					if r.unplaced || heading == "" || seen[i] {
						all = append(all, cmp.Or(text(i, f), "-"))
					}
				}
				return strings.Join(slices.Compact(all), " / ")
			}
			rows = append(rows, strings.Join([]string{r.name, r.metric.unit,
				cell(func(_ int, f finding) string { return only(f.own.lack == "", figure(f.own.median)) }),
				cell(func(_ int, f finding) string {
					return only(f.rival.name != "", figure(f.rival.median)+" "+f.rival.name)
				}),
				cell(func(_ int, f finding) string { return only(o.against != "" && f.got > 0, figure(f.got)) }),
				only(o.against == "" && o.bounds[0] > 0, "at most ") + cell(func(i int, _ finding) string { return only(o.bounds[i] > 0, fmt.Sprintf("%.3g", o.bounds[i])) }),
				cell(func(_ int, f finding) string { return string(f.verdict) }),
			}, "\t"))
		}
	}
	return rows
}

func only(when bool, text string) string {
	if when {
		return text
	}
	return ""
}

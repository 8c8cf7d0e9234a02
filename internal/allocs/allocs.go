// Package allocs counts allocations for tests.
package allocs

import "testing"

// Steady returns how often step allocates once it has settled: the fewest of several
// rounds of runs. The count is the whole process's, so a round also has what happens once
// in a while, such as a buffer that grows or a thread that the runtime starts. What step
// allocates every time is in every round.
func Steady(runs int, step func()) float64 {
	const rounds = 12
	fewest := testing.AllocsPerRun(runs, step)
	for i := 1; i < rounds && fewest > 0; i++ {
		fewest = min(fewest, testing.AllocsPerRun(runs, step))
	}
	return fewest
}

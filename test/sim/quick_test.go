//go:build linux && !race

package sim

// What a plain go test runs: so many seeds, and at most so many cuts in each direction: by
// scenario in the first mode, and quickRecuts in the others.
const quickSeeds, quickRecuts = 1600, 60

var quickCuts = map[string]int{"conn": 2000, "endpoint": 500, "frames": 2000, "log": 100}

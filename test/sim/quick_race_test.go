//go:build linux && race

package sim

// What go test -race runs: so many seeds, and at most so many cuts in each direction: by
// scenario in the first mode, and quickRecuts in the others.
const quickSeeds, quickRecuts = 192, 8

var quickCuts = map[string]int{"conn": 100, "endpoint": 50, "frames": 50, "log": 25}

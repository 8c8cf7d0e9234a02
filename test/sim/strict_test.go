//go:build linux

package sim

import (
	"maps"
	"slices"
	"testing"
)

// strict has a scenario for each promise that needs one particular trouble to test it.
var strict = map[string]func(*world){
	"refused-write":        refusedWrite,
	"refusal-is-no-loss":   refusalIsNoLoss,
	"lost-with-connection": lostWithConnection,

	"stale-write":  staleWrite,
	"abort-resets": abortResets,

	"cancel-small":   cancelSmall,
	"cancel-bulk":    cancelBulk,
	"cancel-receive": cancelReceive,
	"region-in-line": regionInLine,

	"small-passes":  smallPasses,
	"small-follows": smallFollows,

	"slow-close":        slowClose,
	"slow-plain-close":  slowPlainClose,
	"slow-stream-close": slowStreamClose,
	"slow-frames-close": slowFramesClose,
	"long-queue":        longQueue,
	"long-path":         longPath,
	"outage":            briefOutage,

	"one-address":      oneAddress,
	"two-addresses":    twoAddresses,
	"reply-to-a-life":  replyToALife,
	"name-is-followed": nameIsFollowed,

	"wide-window": wideWindows,
}

// broad has the strict scenarios that draw their troubles too, and so get more seeds.
var broad = map[string]func(*world){"blocks": blocks, "calls": calls, "claims": claims}

func init() {
	maps.Copy(strict, broad)
	maps.Copy(scenarios, strict)
}

// TestStrict gives each scenario a campaign of its own, so that one that fails hides no other.
func TestStrict(t *testing.T) {
	for _, name := range slices.Sorted(maps.Keys(strict)) {
		t.Run(name, func(t *testing.T) {
			c, n := campaign{t: t}, *seeds/seedsPerStrict
			if broad[name] != nil {
				n = *seeds / seedsPerBroad
			}
			for seed := *firstSeed; seed < *firstSeed+max(n, uint64(len(rota)*len(modes))); seed++ {
				c.run(trial{scenario: name, seed: seed})
			}
		})
	}
}

// How many seeds TestSeeds runs for each one of a strict scenario, and of a broad one.
const seedsPerStrict, seedsPerBroad = 25, 5

package wait

import (
	"time"

	"github.com/weft/weft/internal/clock"
)

// Adjust is applied to every reading of Now, if a test sets it before anything runs. A
// fake clock stands still while anything runs, so without it a spin would never end there.
var Adjust func(time.Duration) time.Duration

// Now reads a monotonic clock that is fine enough to time a spin.
func Now() time.Duration {
	if Adjust != nil {
		return Adjust(clock.Now())
	}
	return clock.Now()
}

// UntilMultiple returns the time until Now is next a multiple of period. That lines timers up, so that one wake-up serves many.
func UntilMultiple(period time.Duration) time.Duration { return period - Now()%period }

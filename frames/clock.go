package frames

import (
	"time"

	"github.com/weft/weft/internal/clock"
)

// A stopwatch returns the time since it was made.
type stopwatch func() time.Duration

// newStopwatch is a variable for tests on a fake clock.
var newStopwatch = systemStopwatch

func systemStopwatch() stopwatch {
	start := clock.Now()
	return func() time.Duration { return clock.Now() - start }
}

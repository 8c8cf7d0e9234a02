package wait

import (
	"time"

	"github.com/weft/weft/internal/clock"
)

// Now reads a monotonic clock that is fine enough to time a spin.
func Now() time.Duration { return clock.Now() }

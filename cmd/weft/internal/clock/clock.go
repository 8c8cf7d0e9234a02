// Package clock passes on the library's clock.
package clock

import (
	"time"

	"github.com/weft/weft/internal/clock"
)

// Now returns the time since the program started.
func Now() time.Duration { return clock.Now() }

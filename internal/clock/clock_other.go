//go:build !windows

package clock

import "time"

var start = time.Now()

// Now returns the time since the program started. Unlike time.Now, it does not
// read the wall clock too.
func Now() time.Duration { return time.Since(start) }

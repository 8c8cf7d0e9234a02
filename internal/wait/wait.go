// Package wait has what spinning and parking need from the operating system.
package wait

import (
	"sync/atomic"
	"time"
)

// Signal puts a signal on ch unless one is there already.
func Signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// soonApart is Soon under the race detector, for which a timer that callers share
// would order them.
func soonApart(ch chan<- struct{}) {
	go func() {
		time.Sleep(SoonDelay)
		Signal(ch)
	}()
}

// FakeClock is set by a test while it is in a synctest bubble, whose timers nothing outside may share.
var FakeClock atomic.Bool

// SoonDelay is the delay that Soon aims for.
const SoonDelay = 100 * time.Microsecond

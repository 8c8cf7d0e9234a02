//go:build !linux

package wait

import (
	"sync"
	"time"

	"github.com/weft/weft/internal/race"
)

// Look has nothing to do where all waiting is in Go's own poller.
func Look() {}

// soon has one timer for all callers of Soon, so that a call allocates nothing.
var soon struct {
	sync.Mutex
	timer   *time.Timer
	waiting []chan<- struct{}
}

// Soon signals ch after about SoonDelay, or as soon after as the system can.
func Soon(ch chan<- struct{}) {
	if race.Enabled || FakeClock.Load() {
		soonApart(ch)
		return
	}
	soon.Lock()
	defer soon.Unlock()
	switch {
	case soon.timer == nil:
		soon.timer = time.AfterFunc(SoonDelay, fireSoon)
	case len(soon.waiting) == 0:
		soon.timer.Reset(SoonDelay)
	}
	soon.waiting = append(soon.waiting, ch)
}

func fireSoon() {
	soon.Lock()
	defer soon.Unlock()
	for _, ch := range soon.waiting {
		Signal(ch)
	}
	clear(soon.waiting)
	soon.waiting = soon.waiting[:0]
}

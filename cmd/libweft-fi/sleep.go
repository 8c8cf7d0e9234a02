//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/wait"
)

// bed is a condition variable for the program's threads. They sleep in C, since a signal is to wake them.
type bed struct {
	word     C.uint32_t   // counts the times that they were woken
	sleepers atomic.Int32 // changed with the lock
}

// wake needs the lock.
func (b *bed) wake() {
	if b.sleepers.Load() > 0 {
		atomic.AddUint32((*uint32)(&b.word), 1)
		C.weft_wake(&b.word)
	}
}

// sleep lets go of the lock until ready reports true, a signal comes, or so many milliseconds have passed since
// start. A negative time never does. It reports whether there was a signal.
func (b *bed) sleep(start time.Duration, timeout C.int, lock, unlock func(), ready func() bool) (interrupted bool) {
	b.sleepers.Add(1)
	defer b.sleepers.Add(-1)
	for !ready() && !interrupted {
		left := time.Duration(timeout)*time.Millisecond - (wait.Now() - start)
		if timeout < 0 {
			left = time.Hour
		} else if left <= 0 {
			break
		}
		seen := b.word
		unlock()
		interrupted = bool(C.weft_sleep(&b.word, seen, C.int64_t(left)))
		lock()
	}
	return interrupted
}

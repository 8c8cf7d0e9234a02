package clock

import (
	"testing"
	"time"
)

// Spins and bursts are a few microseconds long. A busy machine can stretch most
// steps of the clock, but not all.
func TestNowIsFine(t *testing.T) {
	least := time.Hour
	for deadline := time.Now().Add(10 * time.Second); least > 10*time.Microsecond; {
		if time.Now().After(deadline) {
			t.Fatalf("the clock's smallest step is %v", least)
		}
		if before, after := Now(), Now(); after > before {
			least = min(least, after-before)
		}
	}
}

func TestNowKeepsTime(t *testing.T) {
	const nap, tick = 100 * time.Millisecond, 40 * time.Millisecond
	outer, start := time.Now(), Now()
	time.Sleep(nap)
	if got, most := Now()-start, time.Since(outer); got < nap/2 || got > 2*most+tick {
		t.Errorf("%v passed in a sleep of %v that took %v", got, nap, most)
	}
}

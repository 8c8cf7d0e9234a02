package handshake

import (
	"testing"
	"time"
)

func TestOnlyARowOfLongTripsMakesAPathLong(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		trips []time.Duration
		far   bool
	}{
		{[]time.Duration{ms}, false},
		{[]time.Duration{300 * ms, 300 * ms, 300 * ms, ms}, false},
		{[]time.Duration{50 * ms, 50 * ms, 50 * ms, 50 * ms}, true},
		{[]time.Duration{20 * ms, 20 * ms, 20 * ms, 20 * ms, 20 * ms}, true},
		{[]time.Duration{time.Second}, true},
	} {
		var sum time.Duration
		for i, last := range c.trips {
			want := trip{Again: true}
			if i == len(c.trips)-1 {
				want = trip{Far: c.far}
			}
			if got := judge(&sum, last); got != want {
				t.Errorf("after %v: %+v, want %+v", c.trips[:i+1], got, want)
			}
		}
	}
}

package allocs

import "testing"

var kept []byte

func TestSteadyCountsWhatGoesOn(t *testing.T) {
	calls := 0
	for want, step := range []func(){
		func() {
			if calls++; calls < 30 {
				kept = make([]byte, 100)
			}
		},
		func() { kept = make([]byte, 100) },
	} {
		if got := Steady(10, step); got != float64(want) {
			t.Errorf("%v allocations, want %d", got, want)
		}
	}
}

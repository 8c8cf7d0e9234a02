package progress

import (
	"testing"
	"time"
)

// A spinner that stayed counted would make every later one give way.
func TestASpinIsCountedOnlyWhileItLasts(t *testing.T) {
	var e Engine
	e.Init(1, time.Hour)
	defer countProcs()
	procs.Store(8)
	s := &Source{engine: &e, spinner: e.spinner}
	for _, last := range []Step{Done, Abandon} {
		var h Hold
		for spinners.Load() == 0 {
			if step := h.Next(t.Context(), s, Idle); step != Moved {
				t.Fatalf("a hold has ended by itself, with %d", step)
			}
		}
		if last == Done {
			h.Done(s)
		} else {
			h.Next(t.Context(), s, last)
		}
		if n := spinners.Load(); n != 0 {
			t.Fatalf("%d are counted after a hold that ends with %d", n, last)
		}
		s.spinner.Run(t.Context(), nil, func() Step {
			if spinners.Load() == 0 {
				return Idle
			}
			return last
		})
		if n := spinners.Load(); n != 0 {
			t.Fatalf("%d are counted after a run that ends with %d", n, last)
		}
	}
}

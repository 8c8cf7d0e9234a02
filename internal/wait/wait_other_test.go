//go:build !linux && !race

package wait

import (
	"testing"

	"github.com/weft/weft/internal/allocs"
)

func TestDataPathCallsDoNotAllocate(t *testing.T) {
	ch := make(chan struct{}, 1)
	if n := allocs.Steady(50, func() { Soon(ch); Now(); Yield(); <-ch }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

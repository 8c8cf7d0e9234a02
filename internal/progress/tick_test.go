package progress

import (
	"testing"
	"time"

	"github.com/weft/weft/internal/provider"
)

// path is a stream whose retransmissions a test scripts, one value a tick.
type path struct {
	provider.Stream // for the calls that are not made
	hurries         bool
	retries         func(tick int) int
	tick            int
}

func (p *path) RetryEvery(time.Duration) bool { return p.hurries }
func (p *path) Retries() int                  { return p.retries(p.tick) }

func TestHowLongASilenceIsExcused(t *testing.T) {
	const limit = 9
	// After 0.2 s, 0.6 s and so on, up to 12.6 s.
	doubling := func(tick int) int { return []int{0, 2, 3, 4, 4, 4, 4, 5, 5, 5, 5, 5, 5, 6, 6, 6, 6, 6, 6}[tick] }
	for name, c := range map[string]struct {
		path
		lost int // the tick at which the peer is
	}{
		"frozen":                 {path{retries: func(int) int { return 0 }}, limit},
		"cut off":                {path{hurries: true, retries: func(tick int) int { return tick }}, limit},
		"cut off, and unhurried": {path{retries: doubling}, 14},
		"never retransmitting":   {path{retries: func(int) int { return 1 }}, 2 * limit},
		"back after 7 ticks":     {path{hurries: true, retries: func(tick int) int { return max(7-tick, 0) }}, 7 + limit},
		"back again and again":   {path{hurries: true, retries: func(tick int) int { return tick % 2 }}, 4 + limit},
	} {
		s := Source{ticks: ticks{stream: &c.path}}
		for c.tick, s.silent = 1, 1; s.excused(limit); s.silent++ {
			c.tick++
		}
		if c.tick != c.lost {
			t.Errorf("%s: lost at tick %d, want %d", name, c.tick, c.lost)
		}
	}
}

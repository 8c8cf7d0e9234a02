//go:build linux

package sim

import (
	"sync"
	"testing"
	"time"

	"github.com/weft/weft/internal/wait"
)

// mode is what carries a run's data, and how its calls wait.
type mode struct{ adapter, spin bool }

var modes = []mode{{}, {spin: true}, {adapter: true}, {adapter: true, spin: true}}

// modeOf gives each mode a whole turn of the rota.
func modeOf(seed uint64) mode { return modes[seed/uint64(len(rota))%uint64(len(modes))] }

// The fake clock stands still while anything runs, and a spin cannot sleep, since it
// holds a lock that others wait for. So with spinning on each reading of wait.Now is at
// least a step later than the last. It never gives up its lead: were it slower than the fake
// clock, timers that aim for one of its instants would fire again and again on the way there.
var spinClock struct {
	sync.Mutex
	step, last, lead time.Duration
}

const spinStep = time.Microsecond

func init() {
	wait.Adjust = func(now time.Duration) time.Duration {
		c := &spinClock
		c.Lock()
		defer c.Unlock()
		if c.step > 0 {
			c.lead += max(c.last+c.step-now, 0)
		}
		c.last = now
		return now + c.lead
	}
}

func setSpinClock(step time.Duration) {
	spinClock.Lock()
	defer spinClock.Unlock()
	spinClock.step, spinClock.last, spinClock.lead = step, 0, 0
}

// tally counts what a run has done.
type tally struct {
	packets, writes, reads int64 // on the adapter
	spinsWon, spinsLost    int
}

func (t *tally) add(u tally) {
	*t = tally{t.packets + u.packets, t.writes + u.writes, t.reads + u.reads, t.spinsWon + u.spinsWon, t.spinsLost + u.spinsLost}
}

// longSpin is more empty polls in a row, at one instant, than anything but a spin makes.
const longSpin = 24

// polls tells spins by the polls of a socket, or of an adapter's queue pair.
type polls struct {
	empty int
	at    time.Time
}

// note takes the outcome of a poll, with the network's lock held.
func (p *polls) note(t *tally, found bool) {
	now := time.Now()
	switch later := now.After(p.at); {
	case !later && !found:
		p.empty++
		return
	case p.empty < longSpin:
	case later:
		t.spinsLost++
	default:
		t.spinsWon++
	}
	*p = polls{at: now}
}

// A mode that fell back to another would pass every seed.
func TestModesAreWhatTheySay(t *testing.T) {
	c, sums := campaign{t: t}, map[mode]*tally{}
	for _, m := range modes {
		sums[m] = new(tally)
	}
	for seed := range uint64(4 * len(rota) * len(modes)) {
		if w := c.run(seeded(seed)); w != nil {
			sums[w.mode].add(w.tally)
		}
	}
	for m, sum := range sums {
		t.Logf("%+v: %+v", m, *sum)
		if (sum.packets > 0) != m.adapter || (sum.writes > 0) != m.adapter || (sum.reads > 0) != m.adapter {
			t.Errorf("%+v: the adapter carried %+v", m, *sum)
		}
		if (sum.spinsWon > 0) != m.spin || (sum.spinsLost > 0) != m.spin {
			t.Errorf("%+v: %d spins found something, and %d ran out", m, sum.spinsWon, sum.spinsLost)
		}
	}
}

package progress

import (
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wait"
)

// A source ticks ten times per the shorter of the two sides' timeouts, and beats at
// every other tick. Silence is counted in ticks, not on the clock, so a process that was
// itself suspended does not blame its peers.
const (
	ticksPerTimeout = 10
	minTick         = 5 * time.Millisecond
)

type ticks struct {
	timer           *time.Timer
	timeout, period time.Duration
	silent          int // ticks since the peer was heard
	beat            bool
}

func (s *Source) startTicks(timeout, peerTimeout time.Duration) {
	s.timeout, s.period = timeout, max(min(timeout, peerTimeout)/ticksPerTimeout, minTick)
	s.Note(provider.Heard)
	s.timer = time.AfterFunc(s.untilTick(), s.tick)
}

// untilTick lines all sources' ticks up, so that one wake-up serves many.
func (s *Source) untilTick() time.Duration { return s.period - wait.Now()%s.period }

func (s *Source) tick() {
	s.engine.Lock()
	defer s.engine.Leave(s)
	limit := max(int(s.timeout/s.period)-1, 3)
	if s.silent+1 >= limit {
		s.Round() // in case the goroutine has been kept from running
	}
	if s.state != running {
		return
	}
	if s.seen&provider.Heard != 0 || !s.driver.Expects() {
		s.seen, s.silent = s.seen&^provider.Heard, 0
	} else if s.silent++; s.silent >= limit {
		s.owner.Fail(errs.New(errs.ErrPeerLost, "it is frozen, down or cut off; if it is only slow, raise Config.PeerTimeout",
			"peer lost: nothing heard from it for %v", s.timeout))
		return
	}
	s.timer.Reset(s.untilTick())
	if s.beat = !s.beat; !s.beat {
		s.owner.Beat()
	}
}

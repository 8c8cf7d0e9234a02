package progress

import (
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wait"
)

// A source ticks ten times per the shorter of the two sides' timeouts. Silence is counted
// in ticks, not on the clock, so a process that was itself suspended does not blame its peers.
const (
	ticksPerTimeout = 10
	minTick         = 5 * time.Millisecond
)

type ticks struct {
	timer           *time.Timer
	timeout, period time.Duration
	silent          int             // ticks since the peer was heard
	stream          provider.Stream // or nil
	outage
}

// outage follows TCP through a silence. TCP doubles the time between retransmissions, so
// left alone it can stay silent for twice as long as the path was cut.
type outage struct {
	watching bool
	prompt   bool // the system has been told to retransmit often
	mended   bool // the path has come back once, and the count of silence began again
	retries  int  // as of the last tick
	late     int  // retransmissions since the time was up
}

// Timeout returns how long the peer may be silent.
func (s *Source) Timeout() time.Duration { return s.timeout }

func (s *Source) startTicks(timeout, peerTimeout time.Duration) {
	s.timeout, s.period = timeout, max(min(timeout, peerTimeout)/ticksPerTimeout, minTick)
	s.Note(provider.Heard)
	s.timer = time.AfterFunc(wait.UntilMultiple(s.period), s.tick)
}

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
		if s.watching {
			s.stream.RetryEvery(0)
			s.outage = outage{}
		}
	} else if s.silent++; !s.excused(limit) {
		s.owner.Fail(errs.New(errs.ErrPeerLost, "it is frozen, down or cut off; if it is only slow, raise Config.PeerTimeout",
			"peer lost: nothing heard from it for %v", s.timeout))
		return
	}
	s.timer.Reset(wait.UntilMultiple(s.period))
	s.owner.Beat()
}

// excused reports whether the peer's silence may go on.
func (s *Source) excused(limit int) bool {
	if s.stream == nil || s.silent <= limit/5 {
		return s.silent < limit
	}
	if !s.watching {
		s.watching, s.prompt = true, s.stream.RetryEvery(s.timeout/ticksPerTimeout)
	}
	was := s.retries
	if s.retries = s.stream.Retries(); was != 0 && s.retries == 0 && !s.mended {
		s.mended, s.silent = true, 0 // the peer's TCP may not have tried again yet
	}
	if s.silent < limit {
		return true
	}
	// Where retransmissions cannot be hurried, the next one gets a tick to be answered.
	tried := s.late > 0
	if s.retries != was && s.silent > limit {
		s.late++
	}
	return !s.prompt && s.retries != 0 && !tried && s.silent < 2*limit
}

package progress

import (
	"time"

	"github.com/weft/weft/internal/wait"
)

// Coalescing. Where a flush is a system call, a sender that comes back with its next
// small operation sooner than that call would take is in a burst, and its packets are
// held to share one. The first few of a burst, and so every lone message, go at once.
// Held packets go when the caller waits or polls, when there are enough of them, or when
// a timer finds them.
const (
	burstStart = 3
	burstGap   = 3 * time.Microsecond
	corkBytes  = 256 << 10
	corkTime   = 50 * time.Microsecond
	pollEvery  = 256 // calls, so that a caller who never waits still sees its credit
)

type cork struct {
	calls    uint32 // in a row that did not wait
	coalesce bool
	corked   bool
	timed    bool // the goroutine will look soon
	steady   bool // when it last looked, nothing had been left behind
	lastPush time.Duration
	corkedAt time.Duration
}

// Due counts a call that has nothing left to send. If it reports true, the call is to
// Push all the same.
func (s *Source) Due() bool {
	s.calls++
	return s.calls%pollEvery == pollEvery-1
}

// Push ends a call that has queued something and will not wait for it.
func (s *Source) Push() {
	switch s.calls++; {
	case s.state != running:
	case !s.coalesce && s.calls%pollEvery == 0:
		s.poll()
	case !s.coalesce || s.calls < burstStart:
		s.Flush()
	default:
		s.pushBurst()
	}
}

func (s *Source) pushBurst() {
	queued, more := s.driver.Transmit()
	now := wait.Now()
	if !s.corked {
		s.corkedAt = now
	}
	switch {
	case now-s.lastPush > burstGap:
		s.Flush()
		s.calls, now = burstStart-1, wait.Now()
	case queued >= corkBytes || now-s.corkedAt > corkTime || more:
		s.poll()
		now = wait.Now()
	case queued > 0:
		s.corked = true
		if !s.timed && (!s.steady || !s.standby) {
			s.timed = true
			wait.Soon(s.kick)
		}
	}
	s.lastPush = now
}

// checkCork notes, for the goroutine, whether the sender flushes by itself. If so the
// goroutine's ordinary round is backstop enough, and costs the sender less.
func (s *Source) checkCork() {
	s.steady = s.timed || s.steady
	if s.corked && wait.Now()-s.lastPush > corkTime/2 {
		s.steady = false
	}
	s.timed = false
}

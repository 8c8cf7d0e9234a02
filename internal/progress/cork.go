package progress

import (
	"time"

	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wait"
)

// Coalescing. Where a flush is a system call or a doorbell, a sender that comes back with its next
// small operation about as soon as that would take is in a burst, and its packets are
// held to share one. The first few of a burst, and so every lone message, go at once.
// Held packets go when the caller waits or polls, when there are enough of them, or when
// a timer finds them.
//
// In company they are also held while others wait for the lock, or a caller is sure to flush them.
type burst struct {
	start     uint32 // the first call that is held; 0: none is
	untimed   uint32 // of so many that are held in a row, only the last reads the clock
	gap, time time.Duration
	bytes     int
}

var bursts = [...]burst{
	provider.Doorbell:   {start: 8, untimed: 15, gap: 2 * time.Microsecond, time: 5 * time.Microsecond, bytes: 16 << 10},
	provider.SystemCall: {start: 3, gap: 3 * time.Microsecond, time: 50 * time.Microsecond, bytes: 256 << 10},
}

const (
	pollEvery = 256 // calls, so that a caller who never waits still sees its credit

	gatherBytes = 60 << 10 // the limits while a caller is sure to flush
	gatherTime  = 200 * time.Microsecond
)

type cork struct {
	calls        uint32 // in a row that did not wait
	gathered     uint32 // calls that have lately shared a flush
	burst        burst
	corked       bool
	corkedLately bool // since the goroutine last looked
	timed        bool // the goroutine will look soon
	steady       bool // when it last looked, nothing had been left behind
	lastPush     time.Duration
	corkedAt     time.Duration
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
	case s.burst.start == 0 && s.calls%pollEvery == 0:
		s.reclaim() // a ring that is armed pays for a fence in every message
		s.poll()
	case s.burst.start == 0 || s.calls < s.burst.start && s.engine.company == 0:
		s.Flush()
	default:
		s.pushBurst(s.attended())
	}
}

// Offer is Push for a call that will wait.
func (s *Source) Offer() {
	if s.burst.start > 0 && s.engine.company > 0 && s.state == running && s.seat.Hot() {
		s.pushBurst(true)
	} else {
		s.Flush()
	}
}

// pushBurst is told whether a caller is sure to flush soon.
func (s *Source) pushBurst(attended bool) {
	queued, more := s.driver.Transmit()
	if s.corked && s.calls&s.burst.untimed != 0 && queued < s.burst.bytes && !more {
		return
	}
	e, now := s.engine, wait.Now()
	if !s.corked {
		s.corkedAt = now
	}
	others := attended && (s.gathered > 0 && now-s.lastPush < gatherTime || e.waking > 0) || e.company > 0 && e.want.Load() != 0
	switch {
	case now-s.lastPush > s.burst.gap && !others:
		s.Flush()
		s.calls, now = s.burst.start-1, wait.Now()
	case attended && (queued >= gatherBytes || now-s.corkedAt > gatherTime):
		s.Flush()
		now = wait.Now()
	case queued >= s.burst.bytes || now-s.corkedAt > s.burst.time && !attended || more:
		s.poll()
		now = wait.Now()
	case queued > 0:
		s.corked, s.corkedLately, s.gathered = true, true, min(s.gathered+1, 1<<10)
	}
	s.lastPush = now
}

// backstop sees that what is corked will go, if no caller does.
func (s *Source) backstop() {
	if !s.timed && (!s.steady || !s.standby) && !s.attended() {
		s.timed = true
		wait.Soon(s.kick)
	}
}

// Holding reports whether the current poll is to leave what is queued for a later flush.
func (s *Source) Holding() bool { return s.engine.holding && s.corked }

// gathering reports whether more is likely to join what is corked.
func (s *Source) gathering() bool {
	if !s.corked {
		return false
	}
	now := wait.Now()
	return now-s.corkedAt < s.burst.time && s.gathered > 1 && now-s.lastPush < s.burst.gap
}

// checkCork notes, for the goroutine, whether the sender flushes by itself. If so the
// goroutine's ordinary round is backstop enough, and costs the sender less.
func (s *Source) checkCork() {
	s.steady = s.timed || s.steady
	if s.corked && wait.Now()-s.lastPush > wait.SoonDelay/4 {
		s.steady = false
	}
	s.timed = false
}

// Uncork sends what the hot sources are holding.
func (e *Engine) Uncork() { e.each(nil, (*Source).uncork) }

func (s *Source) uncork() {
	if s.corked {
		s.Flush()
	}
}

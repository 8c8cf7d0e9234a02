package progress

import (
	"time"

	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wait"
)

const (
	standbyTick = time.Millisecond
	// On an adapter, a program that spins for longer than a tick is looked in on as rarely, up to maxStandby.
	maxStandby = 16 * time.Millisecond
	// takeOver is the number of waits after which a caller disarms a source.
	takeOver = 4
	// keepingUp is the number of polls in a tick from which the goroutine leaves all to the
	// callers. They soon reach whatever is waiting, and it would only copy their messages aside.
	keepingUp = 256
	// maxSkips is how many long ticks in a row a goroutine may take that for granted of an engine.
	maxSkips = 32
)

// Driver does a source's work.
type Driver interface {
	// Progress polls once, and sends all that can be sent. An error ends the source.
	Progress() (provider.Activity, error)
	// Transmit queues what can be sent. It returns the bytes queued since the last
	// flush, and whether something had to stay behind.
	Transmit() (queued int, more bool)
	// Flush transmits, and starts all on its way.
	Flush()
	// Pending reports whether there is work that the last Arm did not know of.
	Pending() bool
	// Arm and Disarm are as a queue pair's.
	Arm() bool
	Disarm()
	// Expects reports whether the peer's silence means that it is lost.
	Expects() bool
}

// Owner is what a source is part of.
type Owner interface {
	// Fail ends the connection, and calls Stop.
	Fail(cause error)
	// Beat is called at every tick.
	Beat()
	// Stopped is called after Stop, without the lock, when the source's goroutine has gone.
	Stopped()
}

type sourceState uint8

const (
	unstarted sourceState = iota
	running
	stopped
)

// Source is one connection under an engine.
type Source struct {
	engine *Engine
	driver Driver
	owner  Owner
	seat   Seat
	state  sourceState

	armed      bool // the provider will wake the goroutine
	standby    bool // a timer will
	winding    bool // it is closing, and so has work that no caller waits for
	armedWaits uint8
	standbyFor time.Duration
	polls      uint              // by callers, since the goroutine last looked
	seen       provider.Activity // since each kind was last asked for

	spinner Spinner
	kick    chan struct{}
	cork
	ticks
}

// Init readies a source, which does nothing until Start.
func (s *Source) Init(e *Engine, d Driver, o Owner) {
	*s = Source{engine: e, driver: d, owner: o, spinner: e.spinner, kick: make(chan struct{}, 1)}
}

// Start starts the source's ticks and its goroutine. The lifeline, if there is one,
// carries nothing and ends the source when it ends.
func (s *Source) Start(qp, lifeline provider.QP, timeout, peerTimeout time.Duration) {
	s.state, s.burst = running, bursts[qp.Limits().FlushCost]
	s.spinner = Spinner{limit: s.spinner.limit, stride: 127}
	if qp.Limits().FlushCost == provider.SystemCall {
		s.spinner.stride = 31 // each poll is a system call
	}
	if e := s.engine; qp.Limits().FlushCost == provider.Doorbell && s.spinner.limit > standbyTick {
		e.Standby = max(e.Standby, min(2*s.spinner.limit, maxStandby))
	}
	s.Heat()
	s.stream, _ = qp.(provider.Stream)
	s.startTicks(timeout, peerTimeout)
	go s.run(qp.Wake(), lifeline, s.spinner)
}

// Stop ends the source, and reports whether it had started, so that Stopped will follow.
func (s *Source) Stop() (started bool) {
	if started = s.state == running; started {
		s.timer.Stop()
	}
	s.state, s.armed, s.corked = stopped, false, false
	s.cool()
	s.Kick()
	return started
}

// Engine returns the source's engine. It needs no lock.
func (s *Source) Engine() *Engine { return s.engine }

// Owner returns the source's owner.
func (s *Source) Owner() Owner { return s.owner }

// Running reports whether the source has started, and not stopped.
func (s *Source) Running() bool { return s.state == running }

// Wind keeps the source armed from now on, for closing.
func (s *Source) Wind() { s.winding = true }

// Note records what a poll has done.
func (s *Source) Note(a provider.Activity) { s.seen |= a }

// Kick has the goroutine look soon. It needs no lock, and may be called from a sink.
func (s *Source) Kick() { wait.Signal(s.kick) }

// Round polls once, leaving nothing behind, and reports whether anything moved.
func (s *Source) Round() bool {
	s.engine.enough = false
	return s.state == running && s.record(s.progress())
}

func (s *Source) progress() (provider.Activity, error) {
	s.engine.polling = true
	return s.driver.Progress()
}

// More reports whether the current poll is to deliver another packet.
func (s *Source) More() bool { return s.engine.waking == 0 && !s.engine.enough || s.more() }

func (s *Source) more() bool {
	e := s.engine
	if e.waking == 0 || !s.attended() {
		return !e.enough || !e.mayStop || e.watchers > 0
	} else if e.waking < min(max(e.watchers/2, minBatch), maxBatch) && (!e.enough || e.watchers > e.waking) {
		return true
	}
	if s.armed { // no event would tell of what is left behind
		s.armed = false
		s.Kick()
	}
	return false
}

func (s *Source) record(did provider.Activity, err error) bool {
	if s.engine.polling = false; !s.engine.ready.Empty() {
		s.engine.wakeReady()
	}
	s.seen, s.corked = s.seen|did, s.Holding()
	if err != nil {
		s.owner.Fail(err)
	}
	return did != 0 || err != nil
}

// Drain takes what arrived before an end, but not for ever from a peer that lives on.
func (s *Source) Drain() {
	for i := 0; i < 1<<16 && s.Round(); i++ {
	}
}

// poll is a round made by a caller.
func (s *Source) poll() bool {
	e := s.engine
	s.polls++
	e.enough, e.mayStop = false, !s.armed && !s.watched()
	did := s.state == running && s.record(s.progress()) // Round, one call nearer to the system call
	e.mayStop = false
	return did
}

// PollAlone polls for a caller that nobody else could find, and so only while no other call waits.
func (s *Source) PollAlone() Step {
	if e := s.engine; e.company > 0 || e.driven || e.watchers+e.waking > 0 || s.state != running {
		return Abandon
	}
	return moved(s.poll())
}

// Polled is for a caller that has looked for a message by itself, or taken n at once.
func (s *Source) Polled(n int) { s.polls += uint(n) }

// watched reports whether somebody who is not polling waits for this source.
func (s *Source) watched() bool {
	return s.engine.watchers > 0 && !s.engine.attended() || s.winding || !s.seat.Hot()
}

// attended reports whether a caller is sure to poll this source, or else to settle it.
func (s *Source) attended() bool { return s.engine.attended() && s.seat.Hot() && !s.winding }

// handOff makes sure that the goroutine runs as soon as there is work.
func (s *Source) handOff() {
	if s.state == running {
		s.armedWaits = 0
		if s.armed = s.driver.Arm(); !s.armed {
			s.Kick()
		}
	}
}

func (s *Source) rest() {
	if s.attended() {
		return
	} else if s.corked {
		s.Flush()
	}
	s.polls = 0
	s.handOff()
}

// Begin is called by a caller that is about to poll.
func (s *Source) Begin() {
	if s.calls = 0; s.armed || s.corked {
		s.reclaim()
	}
}

// reclaim lets a caller that keeps coming back take the source over from its goroutine.
func (s *Source) reclaim() {
	if s.corked && s.engine.company == 0 {
		s.Flush()
	}
	if !s.armed || s.watched() {
		return
	}
	if s.armedWaits++; s.armedWaits >= takeOver {
		s.driver.Disarm()
		s.armed, s.polls = false, s.polls+1
		s.Kick()
	}
}

// Settle leaves no work without someone to do it.
func (s *Source) Settle() {
	if s.corked {
		s.backstop()
	} else if s.armed && s.driver.Pending() || !s.armed && s.watched() {
		s.handOff()
	}
}

// Flush sends what there is to send.
func (s *Source) Flush() {
	if s.corked, s.gathered = false, s.gathered/2; s.state == running {
		s.driver.Flush()
	}
}

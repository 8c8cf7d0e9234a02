package progress

import (
	"context"

	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/race"
	"github.com/weft/weft/internal/wait"
)

// run is the progress goroutine, which drives the source whenever no caller does.
func (s *Source) run(wake <-chan struct{}, lifeline provider.QP, spinner Spinner) {
	tick := race.NewTimer(standbyTick)
	defer tick.Stop()
	var life <-chan struct{}
	if lifeline != nil {
		life = lifeline.Wake()
	}
	for checkLife := life != nil; ; {
		s.engine.Lock()
		if checkLife {
			s.checkLifeline(lifeline)
		}
		s.attend(&spinner)
		standby, pause, state := s.standby, s.standbyFor, s.state
		s.engine.Unlock()
		if state == stopped {
			s.owner.Stopped() // not deferred: after a panic it would wait for ever for the lock
			return
		}
		for skips, laps := 0, s.engine.laps.Load(); ; skips++ {
			if standby && pause > standbyTick {
				tick.Reset(wait.UntilMultiple(pause))
			} else if standby {
				tick.Reset(pause)
			} else {
				tick.Stop()
			}
			checkLife = false
			select {
			case <-wake:
			case <-s.kick:
			case <-life:
				checkLife = true
			case <-tick.C:
				if was := laps; pause > standbyTick && skips < maxSkips {
					if laps, pause = s.engine.laps.Load(), min(2*pause, s.engine.Standby); laps != was {
						continue
					}
				}
			}
			break
		}
	}
}

func (s *Source) checkLifeline(lifeline provider.QP) {
	for s.state == running {
		if _, err := lifeline.Poll(); err != nil {
			s.Drain()
			s.owner.Fail(err)
		} else if lifeline.Arm() {
			return
		} else if s.engine.want.Load() != 0 {
			s.engine.share()
		}
	}
}

// attend works until the goroutine can stand by, or the source is armed.
func (s *Source) attend(spinner *Spinner) {
	e := s.engine
	if s.checkCork(); s.standby && s.polls >= keepingUp && !s.corkedLately && e.Standby > 0 {
		s.standbyFor, s.steady = min(2*s.standbyFor, e.Standby), false
	} else {
		s.standbyFor = standbyTick
	}
	s.armed, s.standby, s.corkedLately = false, false, false
	for {
		polls := s.polls
		s.polls, e.woke, s.seen = 0, false, s.seen&^provider.Served
		if polls < keepingUp || s.watched() {
			s.Round()
		}
		if s.Flush(); s.seen&provider.Served != 0 && !e.woke {
			s.serve(spinner)
			polls = s.polls
		}
		switch {
		case s.state != running:
			return
		case polls > 0 && !s.watched():
			s.standby = true
			s.driver.Disarm()
			return
		case s.driver.Arm():
			s.armed, s.armedWaits = true, 0
			return
		case e.waking > 0 && s.attended():
			s.standby = true
			s.driver.Disarm()
			return
		case e.want.Load() != 0:
			e.share()
		case e.woke:
			yield(e) // whoever was woken is next in line for this very processor
		}
	}
}

// serve spins for more of the peer's one-sided operations, until a caller shows up.
func (s *Source) serve(spinner *Spinner) {
	first := true
	spinner.Run(context.Background(), s.engine, func() Step {
		if first { // the round just made
			first = false
			return Idle
		} else if s.polls > 0 || s.engine.woke || s.state != running {
			return Abandon
		}
		s.seen &^= provider.Served
		did := s.Round()
		if s.seen&provider.Served != 0 {
			spinner.won()
		}
		return moved(did)
	})
}

// StandIn sends what is queued, and then spins in place of the sleeping goroutine until the caller is wanted.
// It is for one that has answered a request and would be handed the next, which then wakes no thread.
func (s *Source) StandIn(wanted func() bool) {
	e := s.engine
	if s.Flush(); !s.armed || e.driven || e.waking > 0 || !e.spinner.worthIt() {
		return
	}
	s.driver.Disarm()
	polls := s.polls
	s.armed, e.woke, e.delegated = false, false, false
	e.spinner.Run(context.Background(), e, func() Step {
		if s.armed || s.polls != polls || e.woke || s.state != running {
			return Abandon
		} else if did := s.Round(); !wanted() {
			return moved(did)
		}
		return Done
	})
	if e.waking > 0 && !wanted() {
		yield(e) // whoever was woken is next in line for this very processor
	}
	if e.delegated = false; !s.armed {
		s.handOff()
	}
}

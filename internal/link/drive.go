package link

import (
	"context"
	"runtime"
	"time"

	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wait"
)

// Who drives the link.
//
// A caller that waits polls the queue pair itself. While callers keep doing so
// the pump stands by: the queue pair is not armed, so arriving data wakes no
// thread, and the pump only looks in once per standbyTick. When a tick passes
// with no caller polling, or somebody parks, the queue pair is armed and the
// pump does the work as it arrives.
const (
	standbyTick = time.Millisecond
	// takeOver is the number of waits after which a caller disarms the queue pair.
	takeOver = 4
)

type driver struct {
	spinner    spinner
	kick       chan struct{}
	armed      bool // the queue pair will wake the pump
	standby    bool // a timer will
	idle       bool // no caller has polled since the pump last looked
	armedWaits int
	resumed    bool // delivery was unpaused

	// Of one round:
	mayStop bool // the pump is sure to come by, so packets may be left with the provider
	served  bool // the peer's one-sided operations needed this processor
}

// round polls once and sends what can be sent. It reports whether anything moved.
func (l *Link) round() bool {
	if l.err != nil {
		return false
	}
	act, err := l.qp.Poll()
	if act != 0 {
		l.heard = l.heard || act&provider.Heard != 0 || l.info.Foreign
		l.served = l.served || act&provider.Served != 0
	}
	if l.broken != nil {
		err = l.broken
	}
	if err != nil {
		l.fail(err)
		return true
	}
	if act == 0 && !l.dirty && l.flushed && l.queued == 0 && l.refusal == nil {
		return false
	}
	moved := l.flush() || act != 0
	if l.refusal != nil {
		l.hangUp()
	}
	return moved
}

// drive is a round made by a caller, who wants o if it is not nil.
func (l *Link) drive(o *op) bool {
	if l.front {
		return l.ep.driveHot(o)
	}
	l.idle, l.enough = false, false
	l.awaited, l.mayStop = o, !l.armed && !l.watched()
	moved := l.round()
	l.awaited, l.mayStop = nil, false
	return moved
}

// watched reports whether somebody who is not polling waits for this link.
func (l *Link) watched() bool {
	if l.parkers > 0 || l.refusal != nil || l.ep != nil && !l.hot {
		return true
	}
	for _, m := range l.members {
		if m.outstanding > 0 && (m.slot < 0 || m.group.parked.Load() > 0) {
			return true
		}
	}
	return false
}

// handOff makes sure that the pump runs as soon as there is work.
func (l *Link) handOff() {
	if l.err != nil {
		return
	}
	l.armedWaits, l.resumed = 0, false
	if l.armed = !l.backlog() && l.qp.Arm(); !l.armed {
		wait.Signal(l.kick)
	}
}

// rest is called by a caller that is about to park.
func (l *Link) rest() {
	if l.front {
		for _, h := range l.ep.hot {
			h.rest()
		}
		return
	}
	if l.corked && l.err == nil {
		l.flush()
	}
	l.idle = true
	l.handOff()
}

// hurry sends what a caller on another link of the hub has given l to send.
func (l *Link) hurry() {
	if l.heat(); l.dirty && l.err == nil {
		l.flush()
		l.settle()
	}
}

// nudge is hurry for where the queue pair may not be called.
func (l *Link) nudge() {
	if l.dirty {
		wait.Signal(l.kick)
	}
}

// reclaim is called by a caller that is about to poll. One that keeps coming
// back takes the link over from the pump.
func (l *Link) reclaim() {
	if l.front {
		for _, h := range l.ep.hot {
			h.reclaim()
		}
		return
	}
	l.burst = 0
	if !l.armed || l.watched() {
		return
	}
	if l.armedWaits++; l.armedWaits >= takeOver {
		l.qp.Disarm()
		l.armed, l.idle = false, false
		wait.Signal(l.kick)
	}
}

// leave unlocks at the end of a call.
func (l *Link) leave() {
	if !l.front {
		l.settle()
	} else {
		for _, h := range l.ep.hot {
			h.settle()
		}
	}
	l.mu.Unlock()
}

// settle leaves no work without someone to do it.
func (l *Link) settle() {
	if !l.corked && (l.armed && (l.dirty || !l.flushed || l.resumed) || !l.armed && l.watched()) {
		l.handOff()
	}
}

// share lets in the goroutines that are waiting for the lock.
func (l *Link) share() {
	l.mu.Unlock()
	for start := wait.Now(); l.want.Load() != 0; {
		if procs.Load() == 1 || wait.Now()-start > lockSpin {
			runtime.Gosched()
			break
		}
	}
	l.lock()
}

// await drives the link until o is done, cancelling it when ctx ends.
func (l *Link) await(ctx context.Context, o *op) {
	if l.err == nil && (l.dirty || l.corked && o.stage != done) {
		l.flush()
	}
	if o.stage == done {
		return
	}
	l.reclaim()
	if l.spinUntil(ctx, o, nil) {
		return
	}
	if o.wake == nil {
		o.wake = make(chan struct{}, 1)
	}
	o.parked = true
	l.parkers++
	for cancelled := ctx.Done(); o.stage != done; {
		if l.rest(); o.stage == done {
			break
		}
		l.mu.Unlock()
		select {
		case <-o.wake:
			l.lock()
		case <-cancelled:
			l.lock()
			cancelled = nil
			o.link.cancel(o, ContextError(ctx))
		}
	}
	l.parkers--
}

// spinUntil polls until o is done, or if o is nil until ready, and reports whether
// that came about. If spinning has not been paying it polls once.
func (l *Link) spinUntil(ctx context.Context, o *op, ready func() bool) bool {
	var s spin
	defer s.end()
	for {
		moved := l.drive(o)
		over := o != nil && o.stage == done || o == nil && ready()
		if !over && (!l.spinnable() || !l.heed(s.next(ctx, &l.spinner, moved))) {
			return false
		}
		if over || o != nil && o.stage == done {
			if s.polls > 0 {
				l.spinner.won()
			}
			return true
		}
	}
}

// heed acts on advice between two polls, and reports whether to make the next.
func (l *Link) heed(a advice) bool {
	switch {
	case a == letOthersRun:
		l.mu.Unlock()
		runtime.Gosched()
		l.lock()
	case l.want.Load() != 0 && a == pollAgain:
		l.share()
	}
	return a != giveUp
}

// spinnable reports whether there is a queue pair to poll.
func (l *Link) spinnable() bool { return l.attached || l.front && len(l.ep.hot) > 0 }

// pump drives the link whenever no caller does. It runs without the lock held.
func (l *Link) pump() {
	tick := time.NewTimer(standbyTick)
	defer tick.Stop()
	wake := l.qp.Wake()
	var lifeline <-chan struct{}
	if l.lifeline != nil {
		lifeline = l.lifeline.Wake()
	}
	spinner := newSpinner(l.host.Spin, l.limits.Coalesce)
	for checkLife := lifeline != nil; ; {
		l.lock()
		if checkLife {
			l.checkLifeline()
		}
		l.attend(&spinner)
		standby, ended := l.standby, l.err != nil
		l.mu.Unlock()
		if ended {
			l.host.forget(l) // not deferred: after a panic it would wait for ever for the lock
			return
		}
		if standby {
			tick.Reset(standbyTick)
		} else {
			tick.Stop()
		}
		checkLife = false
		select {
		case <-wake:
		case <-l.kick:
		case <-tick.C:
		case <-lifeline:
			checkLife = true
		}
	}
}

// attend does the pump's work until it can stand by or the queue pair is armed.
func (l *Link) attend(sp *spinner) {
	l.armed, l.standby = false, false
	l.checkCork()
	for {
		callers := !l.idle
		l.idle, l.woke, l.served, l.flushed = true, false, false, false
		l.round()
		if l.served && !l.woke {
			l.serve(sp)
			callers = !l.idle
		}
		switch {
		case l.err != nil:
			return
		case callers && !l.watched():
			l.standby = true
			l.qp.Disarm()
			return
		case !l.backlog() && l.qp.Arm():
			l.armed, l.armedWaits = true, 0
			return
		case l.want.Load() != 0:
			l.share()
		case l.woke:
			// Whoever was woken is next in line for this very processor.
			l.heed(letOthersRun)
		}
	}
}

// serve spins for more of the peer's one-sided operations, until a caller shows up.
func (l *Link) serve(sp *spinner) {
	var s spin
	defer s.end()
	for moved := false; l.heed(s.next(context.Background(), sp, moved)) && l.idle && !l.woke && l.err == nil; {
		l.served = false
		if moved = l.round(); l.served {
			sp.won()
		}
	}
}

package progress

import (
	"context"
	"time"

	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wait"
)

const (
	// lonely is the number of times that a driver makes way in vain before it takes itself to be alone.
	lonely = 16
	// slowTurn is how long a woken caller may wait for a processor before the rest are woken together.
	slowTurn = 20 * time.Microsecond
	// maxBatch is how many a poll wakes. The peer can then work on what they send while the next are woken.
	maxBatch = 48
)

// Blocking calls. One of them, the driver, polls for all. Those that come meanwhile, its
// followers, park at once and arm nothing. A driver whose spin runs out leaves all to the goroutines.
//
// Callers that are done wake one another in turn. So they run on one processor, and do not
// contend for the lock, unless they have so much else to do that they need more. The last of
// them wakes a follower to drive, and what they have sent meanwhile shares one flush.
//
// A goroutine that has just been started is next in line for the very processor that would
// spin. So where calls have lately overlapped, a driver first makes way for others.
type waiters struct {
	driven    bool
	first     bool  // the one that is waking has had to wait for a poll to end
	company   uint8 // counts down from lonely, since calls last overlapped
	waking    int   // who have been signalled, and are yet to take the lock
	batch     int   // who have become ready in this poll
	wokenAt   time.Duration
	ready     queue.List[Waiter] // who are done, and wait for those
	followers queue.List[Waiter]
}

// Waiter is one blocking call's state.
type Waiter struct {
	Done      bool
	parked    bool
	signalled bool
	node      queue.Node[Waiter]
	wake      chan struct{}
}

// attended reports whether a caller is sure to come by, and will see to the hot sources.
func (e *Engine) attended() bool { return e.company > 0 && (e.driven || e.waking > 0) }

// Finish ends the wait of one that is Done.
func (e *Engine) Finish(w *Waiter) {
	switch {
	case !w.parked:
		e.enough = true
	case w.signalled:
	case e.waking == 0:
		e.signal(w)
		e.first = true
	default:
		w.node.Remove()
		e.ready.Push(&w.node)
		e.batch++
	}
}

func (e *Engine) signal(w *Waiter) {
	w.node.Remove()
	w.signalled, e.woke, e.wokenAt = true, true, wait.Now()
	e.waking++
	w.wake <- struct{}{}
}

// Await returns when w is Done, or ctx has ended. It polls first if that is asked for, and no other call will.
func (e *Engine) Await(ctx context.Context, s *Source, w *Waiter, poll bool) {
	for w.node.Item = w; !w.Done; {
		if poll && !e.driven && e.waking == 0 {
			if e.drive(ctx, s, w); w.Done {
				break
			} else if e.waking == 0 {
				e.dismiss()
			}
		}
		if e.driven || e.waking > 0 {
			e.company = lonely
			e.followers.Push(&w.node)
		}
		if poll = e.park(ctx, s, w); !poll {
			break
		}
	}
	if e.company > 0 && !e.attended() {
		if e.relieve(); e.company == 1 {
			e.company = 0
		}
	}
}

func (e *Engine) drive(ctx context.Context, s *Source, w *Waiter) {
	e.driven = true
	e.Begin(s)
	polite := false
	e.Spin(ctx, s, func() Step {
		if w.Done {
			return Done
		} else if e.company > 0 {
			return e.pollInCompany(s, w, &polite)
		} else if step := e.Poll(s); !w.Done {
			return step
		}
		return Done
	})
	e.driven = false
	e.each(s, (*Source).noteCalls)
}

// pollInCompany polls for all. Polite says whether the driver has made way since it began.
func (e *Engine) pollInCompany(s *Source, w *Waiter, polite *bool) Step {
	e.holding = true
	step := e.Poll(nil)
	if s != nil && !s.seat.Hot() {
		if own := e.Poll(s); step != Moved {
			step = own
		}
	}
	corked := false
	e.each(nil, func(s *Source) { corked = corked || s.corked })
	if e.holding = false; !w.Done && e.waking == 0 && (!*polite || corked) {
		*polite = true
		e.makeWay()
	}
	if w.Done || e.waking > 0 {
		return Done
	}
	return step
}

// makeWay lets other goroutines run for as long as they add to what is held, and then sends that.
func (e *Engine) makeWay() {
	e.company = max(e.company, 2) - 1
	for more := true; more; {
		yield(e)
		more = false
		e.each(nil, func(s *Source) { more = s.gathering() || more })
	}
	e.each(nil, func(s *Source) {
		if s.noteCalls(); s.corked {
			s.Flush()
		}
	})
}

// noteCalls looks for calls that others have made since a wait began.
func (s *Source) noteCalls() {
	if s.calls != 0 {
		s.calls, s.engine.company = 0, lonely
	}
}

// dismiss leaves the followers to the progress goroutines.
func (e *Engine) dismiss() {
	for w := e.followers.First(); w != nil; w = e.followers.First() {
		w.node.Remove()
	}
	if e.company > 0 {
		e.Rest(nil)
	}
}

// park reports false if ctx has ended.
func (e *Engine) park(ctx context.Context, s *Source, w *Waiter) (live bool) {
	if w.wake == nil {
		w.wake = make(chan struct{}, 1)
	}
	w.parked, live = true, true
	e.watchers++
	if e.Rest(s); !w.Done {
		e.Unlock()
		if cancelled := ctx.Done(); cancelled == nil {
			<-w.wake
		} else {
			select {
			case <-w.wake:
			case <-cancelled:
				live = false
			}
		}
		e.Lock()
	}
	if w.node.Remove(); w.signalled {
		e.passOn(w)
	}
	w.parked, w.signalled = false, false
	e.watchers--
	e.each(s, (*Source).noteCalls)
	return live
}

// passOn takes w's signal, and wakes the next that is ready.
func (e *Engine) passOn(w *Waiter) {
	if e.waking--; len(w.wake) > 0 {
		<-w.wake
	}
	if e.waking > 0 || e.ready.Empty() {
		return
	}
	before := e.wokenAt
	e.signal(e.ready.First())
	for slow := e.wokenAt-before > slowTurn && !e.first; slow && !e.ready.Empty(); {
		e.signal(e.ready.First())
	}
	e.first = false
}

// relieve finds somebody else to see to the hot sources. The latest follower has the longest to wait.
func (e *Engine) relieve() {
	if w := e.followers.Last(); w != nil {
		e.signal(w)
		e.first = true
	} else {
		e.each(nil, (*Source).Settle)
	}
}

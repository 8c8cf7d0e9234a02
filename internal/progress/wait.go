package progress

import (
	"context"

	"github.com/weft/weft/internal/queue"
)

const (
	// lonely is the number of times that a driver makes way in vain before it takes itself to be alone.
	lonely = 16
	// maxYields bounds each of those times.
	maxYields = 32
	// A poll wakes half of those who wait, within these limits. The peer can then work on what
	// they send while the others have their turn.
	minBatch, maxBatch = 8, 96
)

// Blocking calls. One of them, the driver, polls for all. Those that come meanwhile, its
// followers, park at once and arm nothing. Once it has woken some it follows too, and the last of
// those wakes a follower to drive. A driver whose spin runs out leaves all to the goroutines.
//
// A goroutine that has just been started is next in line for the very processor that would
// spin. So where calls have lately overlapped, a driver first makes way for others.
type waiters struct {
	driven  bool
	company uint8 // counts down from lonely, since calls last overlapped
	rushed  uint8 // polls since a driver made way
	// Beside a few other goroutines, a long spin costs more than parking.
	brief     Spinner
	followers queue.List[Waiter]
	dismissed queue.List[Waiter] // who were, until a spin ran out
	parking
}

// attended reports whether a caller is sure to come by, and will see to the hot sources.
func (e *Engine) attended() bool { return e.company > 0 && (e.driven || e.waking > 0) }

// Await returns when w is Done, or ctx has ended. It polls first if that is asked for, and no other call will.
func (e *Engine) Await(ctx context.Context, s *Source, w *Waiter, poll bool) {
	for w.begin(); !w.Done; {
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
		if e.relieve(); e.company == 1 && e.waking == 0 {
			e.company = 0
		}
	}
}

func (e *Engine) drive(ctx context.Context, s *Source, w *Waiter) {
	e.driven = true
	e.Begin(s)
	polite := w.promoted // it has waited for all that were woken
	if w.promoted {
		w.promoted, e.rushed = false, 0
		e.each(nil, (*Source).uncork)
	}
	spinner := e.spinnerFor(s)
	if e.few() {
		spinner = &e.brief
	}
	spinner.Run(ctx, e, func() Step {
		step := Done
		if e.company > 0 && !w.Done {
			step = e.pollInCompany(s, w, &polite)
		} else if !w.Done {
			step = e.Poll(s)
		}
		if w.Done || e.waking > 0 {
			return Done
		}
		return step
	})
	e.driven = false
	e.each(s, (*Source).noteCalls)
}

// few reports whether there is company, but no crowd to share the cost of a long spin.
func (e *Engine) few() bool {
	return e.company > 0 && e.watchers < minBatch && (e.only == nil || e.only.gathered < minBatch/2-1)
}

// pollInCompany polls for all. Polite says whether the driver has made way since it began.
func (e *Engine) pollInCompany(s *Source, w *Waiter, polite *bool) Step {
	if e.rushed++; e.rushed > maxBatch {
		e.makeWay()
	}
	e.holding = true
	step := e.Poll(nil)
	if s != nil && !s.seat.Hot() {
		if own := e.Poll(s); step != Moved {
			step = own
		}
	}
	if e.holding = false; w.Done || e.waking > 0 {
		return Done
	}
	due := !*polite
	e.each(nil, func(s *Source) { due = due || s.corked })
	if *polite = true; due {
		e.makeWay()
	}
	return step
}

// makeWay lets other goroutines run for as long as they add to what is corked, and then sends that.
func (e *Engine) makeWay() {
	e.company, e.rushed = max(e.company, 2)-1, 0
	for yields, more := 0, true; more && yields < maxYields; yields++ {
		yield(e)
		more = false
		e.each(nil, func(s *Source) { more = more || s.gathering() })
	}
	e.each(nil, (*Source).noteCalls)
	e.each(nil, (*Source).uncork)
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
		e.dismissed.Push(&w.node)
	}
	if e.company > 0 {
		e.Rest(nil)
	}
}

// relieve finds somebody else to see to the hot sources. The latest follower has the longest to wait.
func (e *Engine) relieve() {
	switch w := e.followers.Last(); {
	case w == nil:
		e.each(nil, (*Source).Settle)
	case e.few() && e.brief.skip > 0: // it would not spin
		e.dismiss()
	default:
		w.promoted = true
		e.signal(w)
	}
}

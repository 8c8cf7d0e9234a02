package progress

import (
	"context"
	"time"

	"github.com/weft/weft/internal/queue"
)

const (
	// In a crowd of so many, a follower does not watch its context, which would cost a fifth of
	// a call. A timer looks at them all, and after some looks has the follower do it after all.
	crowd     = 16
	lookEvery = time.Millisecond
	maxLooks  = 8
)

type parking struct {
	waking  int // who have been signalled, and are yet to take the lock
	polling bool
	ready   queue.List[Waiter] // those of them that are woken when the poll ends, so as not to find the lock held

	looker  *time.Timer
	looking bool // it is set
}

// Waiter is one blocking call's state.
type Waiter struct {
	Done      bool
	parked    bool
	signalled bool
	promoted  bool // to drive
	looks     uint8
	node      queue.Node[Waiter]
	wake      chan struct{}
	unwatched context.Context
}

func (w *Waiter) begin() { w.node.Item, w.promoted, w.looks = w, false, 0 }

// Finish ends the wait of one that is Done.
func (e *Engine) Finish(w *Waiter) {
	if !w.parked {
		e.enough = true
	} else if !w.signalled {
		e.signal(w)
	}
}

func (e *Engine) signal(w *Waiter) {
	w.node.Remove()
	w.signalled, e.woke = true, true
	if e.waking++; e.polling {
		e.ready.Push(&w.node)
	} else {
		w.wake <- struct{}{}
	}
}

func (e *Engine) wakeReady() {
	for w := e.ready.First(); w != nil; w = e.ready.First() {
		w.node.Remove()
		w.wake <- struct{}{}
	}
}

// park reports false if ctx has ended.
func (e *Engine) park(ctx context.Context, s *Source, w *Waiter) (live bool) {
	if w.wake == nil {
		w.wake = make(chan struct{}, 1)
	}
	w.parked, live = true, true
	if e.watchers++; e.watchers >= crowd && w.looks < maxLooks && w.node.In(&e.followers) {
		w.unwatched, ctx = ctx, context.Background()
		e.lookSoon()
	}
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
		e.waking--
	}
	if len(w.wake) > 0 {
		<-w.wake
	}
	if w.unwatched != nil && !w.Done {
		live = w.unwatched.Err() == nil
	}
	w.parked, w.signalled, w.unwatched = false, false, nil
	if e.watchers--; e.company < lonely {
		e.each(s, (*Source).noteCalls)
	}
	return live
}

func (e *Engine) lookSoon() {
	if e.looking {
		return
	} else if e.looking = true; e.looker == nil {
		e.looker = time.AfterFunc(lookEvery, e.look)
	} else {
		e.looker.Reset(lookEvery)
	}
}

// look takes the lock, and wakes those whose contexts have ended, or who are to watch them by themselves.
func (e *Engine) look() {
	e.Lock()
	defer e.Unlock()
	e.looking = false
	for _, list := range []*queue.List[Waiter]{&e.followers, &e.dismissed} {
		for w := range list.All() {
			if w.unwatched == nil {
				continue
			} else if w.looks++; w.looks == maxLooks || w.unwatched.Err() != nil {
				e.signal(w)
			} else {
				e.lookSoon()
			}
		}
	}
}

// Package progress decides who drives a connection, and when.
//
// An Engine is one lock and the connections under it, its sources. Whoever holds the
// lock does all the work that is ready. A caller that waits polls the sources itself.
// While callers keep doing so, each source's progress goroutine stands by: nothing is
// armed, so arriving data wakes no thread, and the goroutine only looks in once per
// standbyTick. When a tick passes with no caller polling, or somebody parks, the source
// is armed and its goroutine does the work as it arrives.
//
// Methods expect the lock to be held, unless they say otherwise. Those of an Engine
// that take a source act on it, or if it is nil on all the hot ones.
//
// One waiter drives, and each of its spins that runs out doubles the number of waits that then park at
// once. The other waiters park. A poll wakes half of them, from 8 to 96, so that the peer has work
// while the rest take their turn, and the last of those wakes one to drive. From 16 waiters up, one
// timer watches their contexts. Where calls have lately overlapped, the driver first yields, since the
// goroutine that will answer is often next in line for its processor; unless a crowd shares the cost,
// it then spins for only an eighth of the limit.
package progress

import (
	"context"
	"sync/atomic"
	"time"
)

// sourcePatience is the number of empty polls after which a source is cooled.
const sourcePatience = 256

// Engine is the lock of a Conn or an Endpoint. Its callers poll the few sources that
// were lately busy, the hot ones. The others are always armed.
type Engine struct {
	lock
	only     *Source // the hot source, while there is just one
	watchers int     // who wait for completions without polling
	hot      HotSet[Source]
	spinner  Spinner // for waits on several sources

	// Standby, if set, is how rarely a goroutine may come to look in on callers that keep polling. Where they are
	// threads of a C program, each look costs them some 50 µs.
	Standby time.Duration
	visits  uint
	laps    atomic.Uint32 // visits, in units of keepingUp

	waiters
	delegated bool // see Delegate

	// Of one poll:
	enough  bool // a caller has what it came for
	mayStop bool // the goroutine is sure to come by, so packets may be left with the provider
	holding bool // what is corked may stay so
	woke    bool // something has completed that another goroutine may be waiting for
}

// Init readies an engine that polls up to so many sources, and spins for so long.
func (e *Engine) Init(hot int, spin time.Duration) {
	countProcs()
	e.hot.Init(hot, sourcePatience)
	e.brief = Spinner{limit: spin / 8, stride: 7}
	e.spinner, e.freed = NewSpinner(spin), make(chan struct{}, 1)
}

// Leave unlocks at the end of a call that may have left a source something to do.
func (e *Engine) Leave(s *Source) {
	e.each(s, (*Source).Settle)
	e.Unlock()
}

func (e *Engine) each(s *Source, f func(*Source)) {
	if s == nil {
		s = e.only
	}
	if s != nil {
		f(s)
		return
	}
	for t := e.hot.Turn(); t.Next(); {
		f(t.Item)
	}
}

// Only returns the hot source if there is just one, or nil.
func (e *Engine) Only() *Source { return e.only }

// Watch counts one more, or one fewer, who waits for a completion without polling.
func (e *Engine) Watch(delta int) { e.watchers += delta }

// Woke notes that another goroutine may now be able to go on.
func (e *Engine) Woke() { e.woke = true }

// Delegate is Woke for work that takes long. A caller that is spinning parks, and leaves its processor to that.
func (e *Engine) Delegate() { e.woke, e.delegated = true, true }

// Enough says whether the caller that is polling has what it came for.
func (e *Engine) Enough(enough bool) { e.enough = enough }

// Begin is called by a caller that is about to poll.
func (e *Engine) Begin(s *Source) { e.each(s, (*Source).Begin) }

// Rest is called by a caller that is about to park.
func (e *Engine) Rest(s *Source) { e.each(s, (*Source).rest) }

// Poll is a caller's poll. Hot sources take turns at being first.
func (e *Engine) Poll(s *Source) Step {
	if s == nil {
		s = e.only
	}
	step := Abandon
	if s != nil && s.state == running {
		step = moved(s.poll())
	} else if s == nil {
		for t := e.hot.Turn(); t.Next(); {
			s := t.Item
			busy := s.poll()
			if step != Moved {
				step = moved(busy)
			}
			if e.hot.Stale(&s.seat, busy) && e.hot.Len() > 1 {
				s.cool()
			}
			if e.enough {
				break
			}
		}
	}
	return step
}

// Visit counts a poll, so that a goroutine with a long Standby can see it without the lock.
func (e *Engine) Visit() {
	if e.visits++; e.visits%keepingUp == 0 {
		e.laps.Add(1)
	}
}

// Linger polls the only hot source for up to a few microseconds, until something moves. It is for a caller
// that must not wait, expects an answer, and pays much to come back.
func (e *Engine) Linger() (moved bool) {
	s := e.only
	for n := uint32(0); s != nil && n <= s.spinner.stride/2 && !moved && e.want.Load() == 0; n++ {
		moved = s.poll()
	}
	return moved
}

// Spin is Spinner.Run. If spinning has not been paying it polls once.
func (e *Engine) Spin(ctx context.Context, s *Source, poll func() Step) Step {
	return e.spinnerFor(s).Run(ctx, e, poll)
}

func (e *Engine) spinnerFor(s *Source) *Spinner {
	if s == nil {
		s = e.only
	}
	if s == nil {
		return &e.spinner
	}
	return &s.spinner
}

// Until waits, without the lock, for cond to hold under it. It is for closing, where
// looking now and then keeps all cost off the data path.
func (e *Engine) Until(cond func() bool) {
	for pause := 20 * time.Microsecond; ; pause = min(2*pause, 5*time.Millisecond) {
		e.Lock()
		ok := cond()
		if !ok {
			e.each(nil, func(s *Source) { s.Round() })
			ok = cond()
		}
		e.Leave(nil)
		if ok {
			return
		}
		time.Sleep(pause)
	}
}

// Heat has the engine's callers poll s, if there is room.
func (s *Source) Heat() {
	if !s.seat.Hot() {
		s.heat()
	}
}

func (s *Source) heat() {
	if e := s.engine; s.state == running && e.hot.Add(s, &s.seat) {
		e.only = e.hot.Only()
	}
}

// Use notes that a caller is using s, and reports whether it is hot.
func (s *Source) Use() bool {
	s.seat.empty = 0
	return s.seat.Hot()
}

// Displace is Heat for a source that a caller is using. Callers that never poll cool nothing,
// so each use that finds no room counts against one of the hot sources.
func (s *Source) Displace() {
	if hot := &s.engine.hot; hot.Full() {
		t := hot.Turn()
		t.Next()
		t.Item.seat.empty += sourcePatience / 16
		if hot.Stale(&t.Item.seat, false) {
			t.Item.cool()
		}
	}
	s.Heat()
}

func (s *Source) cool() {
	e := s.engine
	e.hot.Remove(&s.seat)
	e.only = e.hot.Only()
	s.Settle()
}

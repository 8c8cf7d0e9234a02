package progress

import "sync/atomic"

// HotSet holds the few things that are worth polling: an engine's sources, or a completion
// queue's engines. It is safe for concurrent use, if each Seat has one user at a time.
type HotSet[T any] struct {
	slots    []atomic.Pointer[T]
	used     atomic.Int32 // no slot from here on has ever been taken
	n        atomic.Int32
	turns    atomic.Uint32
	patience int32
}

// Seat is a thing's own record of its place in a HotSet. The zero value is outside.
type Seat struct {
	slot  int32 // counted from 1
	empty int32 // polls in a row that found nothing
}

// Hot reports whether the seat is in the set.
func (s *Seat) Hot() bool { return s.slot > 0 }

// Init makes room for size things, which are stale after patience empty polls.
func (h *HotSet[T]) Init(size int, patience int32) {
	h.slots, h.patience = make([]atomic.Pointer[T], size), patience
}

// Len returns the number of things.
func (h *HotSet[T]) Len() int { return int(h.n.Load()) }

// Full reports whether there is no room.
func (h *HotSet[T]) Full() bool { return h.Len() == len(h.slots) }

// Add reports whether there was room for v, which is not in the set.
func (h *HotSet[T]) Add(v *T, s *Seat) bool {
	for i := 0; i < len(h.slots) && !h.Full(); i++ {
		if h.slots[i].Load() == nil && h.slots[i].CompareAndSwap(nil, v) {
			*s = Seat{slot: int32(i + 1)}
			h.n.Add(1)
			for used := h.used.Load(); used < s.slot && !h.used.CompareAndSwap(used, s.slot); {
				used = h.used.Load()
			}
			return true
		}
	}
	return false
}

// Remove takes a thing out, if it is in.
func (h *HotSet[T]) Remove(s *Seat) {
	if s.Hot() {
		h.slots[s.slot-1].Store(nil)
		h.n.Add(-1)
		s.slot = 0
	}
}

// Stale counts a poll of a thing, and reports whether too many have found nothing.
func (h *HotSet[T]) Stale(s *Seat, moved bool) bool {
	if s.empty = min(s.empty, h.patience) + 1; moved {
		s.empty = 0
	}
	return s.empty > h.patience
}

// Only returns the one thing in the set, or nil if there is not just one.
func (h *HotSet[T]) Only() *T {
	if t := h.Turn(); h.Len() == 1 && t.Next() {
		return t.Item
	}
	return nil
}

// Turn visits each thing once. The set may change meanwhile.
type Turn[T any] struct {
	Item     *T
	slots    []atomic.Pointer[T]
	at, left int
}

// Turn starts one place further on than the last.
func (h *HotSet[T]) Turn() Turn[T] {
	used, at := int(h.used.Load()), 0
	if h.Len() > 1 {
		at = int(h.turns.Add(1) % uint32(max(used, 1)))
	}
	return Turn[T]{slots: h.slots[:used], at: at, left: used}
}

// Next moves to the next thing, and reports whether there is one.
func (t *Turn[T]) Next() bool {
	for t.Item = nil; t.Item == nil && t.left > 0; t.left-- {
		if t.at++; t.at >= len(t.slots) {
			t.at = 0
		}
		t.Item = t.slots[t.at].Load()
	}
	return t.Item != nil
}

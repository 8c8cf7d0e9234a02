//go:build race

package race

import (
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"
)

// Enabled says that the race detector is on.
const Enabled = true

// Hide keeps this goroutine's locks, atomics, channels, timers and foreign calls from
// ordering anything until Show. Its reads and writes are still checked, so what
// happens in between must need no order. Pairs may nest.
func Hide() { runtime.RaceDisable() }

// Show ends a Hide.
func Show() { runtime.RaceEnable() }

// Int32 is an atomic that orders nothing, for a count that all connections share.
type Int32 struct{ v atomic.Int32 }

func (i *Int32) Load() int32 {
	Hide()
	defer Show()
	return i.v.Load()
}

func (i *Int32) Store(v int32) {
	Hide()
	defer Show()
	i.v.Store(v)
}

func (i *Int32) Add(delta int32) int32 {
	Hide()
	defer Show()
	return i.v.Add(delta)
}

// Pool is a sync.Pool that keeps nothing: reuse would order a buffer's users.
type Pool struct{}

func (*Pool) Get() any { return nil }
func (*Pool) Put(any)  {}

// Timer is a time.Timer that orders nothing. The runtime's order all that fire on one
// processor. It may fire once more just after a Stop or a Reset.
type Timer struct {
	C     chan time.Time
	timer *time.Timer
}

// NewTimer returns a Timer that fires after d.
func NewTimer(d time.Duration) *Timer {
	c := make(chan time.Time, 1)
	return &Timer{c, time.AfterFunc(d, func() {
		Hide()
		defer Show()
		select {
		case c <- time.Now():
		default:
		}
	})}
}

func (t *Timer) Stop() bool {
	Hide()
	defer Show()
	select {
	case <-t.C:
		return true
	default:
		return t.timer.Stop()
	}
}

func (t *Timer) Reset(d time.Duration) bool {
	Hide()
	defer Show()
	defer t.timer.Reset(d)
	return t.Stop()
}

// Word is an atomic that orders its users even in a mapping, where the detector
// sees nothing. A word may be mapped at several addresses, which agree only in their
// offset within a page, so all mapped words at one offset order each other's users.
type Word struct{ v atomic.Uint64 }

var offsets [4096 / 8]uint64

// standIn returns the address that stands for w. Under the detector Go keeps its heap
// in a fixed range, where a word can stand for itself.
func (w *Word) standIn() unsafe.Pointer {
	at := uint64(uintptr(unsafe.Pointer(w)))
	if at>>32 >= 0xc0 && at>>32 < 0xe0 {
		return unsafe.Pointer(w)
	}
	return unsafe.Pointer(&offsets[at/8%uint64(len(offsets))])
}

func (w *Word) Load() uint64 {
	defer runtime.RaceAcquire(w.standIn())
	return w.v.Load()
}

func (w *Word) Store(v uint64) {
	runtime.RaceReleaseMerge(w.standIn())
	w.v.Store(v)
}

func (w *Word) Add(delta uint64) uint64 {
	runtime.RaceReleaseMerge(w.standIn())
	defer runtime.RaceAcquire(w.standIn())
	return w.v.Add(delta)
}

func (w *Word) CompareAndSwap(want, next uint64) bool {
	runtime.RaceReleaseMerge(w.standIn())
	defer runtime.RaceAcquire(w.standIn())
	return w.v.CompareAndSwap(want, next)
}

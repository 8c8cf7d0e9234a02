//go:build !race

package race

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Enabled says that the race detector is on.
const Enabled = false

// Hide does nothing without the detector.
func Hide() {}

// Show ends a Hide.
func Show() {}

// Int32 is atomic.Int32 without the detector.
type Int32 = atomic.Int32

// Word is atomic.Uint64 without the detector.
type Word = atomic.Uint64

// Pool is sync.Pool without the detector.
type Pool = sync.Pool

// Timer is time.Timer without the detector.
type Timer = time.Timer

// NewTimer is time.NewTimer.
func NewTimer(d time.Duration) *Timer { return time.NewTimer(d) }

// End is one end of a connection, and empty without the detector.
type End struct{}

// Begin returns an End.
func Begin(string) End { return End{} }

func (End) Connected(_, _ net.Addr, _ bool) {}
func (End) Abandon()                        {}
func (End) Release()                        {}
func (End) Acquire()                        {}

//go:build !race

package race

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Enabled says that the race detector is on. What follows is described where it is.
const Enabled = false

func Hide() {}
func Show() {}

type (
	Int32 = atomic.Int32
	Word  = atomic.Uint64
	Pool  = sync.Pool
	Timer = time.Timer
)

func NewTimer(d time.Duration) *Timer { return time.NewTimer(d) }

type End struct{}

func Begin(string) End                      { return End{} }
func (End) Connected(_, _ net.Addr, _ bool) {}
func (End) Abandon()                        {}
func (End) Release()                        {}
func (End) Acquire()                        {}

package progress

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/race"
	"github.com/weft/weft/internal/wait"
)

const (
	// lockSpin is how long a waiter polls the lock. The holder is most often a poll or a
	// system call away from letting go.
	lockSpin = 10 * time.Microsecond
	// lockNap is how long it then sleeps at a time, and after that it is let in first.
	lockNap = time.Millisecond
)

// lock is a mutex that costs one locked instruction a call where a sync.Mutex costs two, and
// whose holder can see that it is wanted.
type lock struct {
	held    uint32
	want    atomic.Int32 // goroutines that are waiting; a spinner lets go for them
	queued  atomic.Int32 // those of them that have stopped polling; others then do not start
	sleeper atomic.Int32 // 1 if the first in line is asleep, and 2 if it has waited long
	line    sync.Mutex   // held by the one of them that sleeps on freed
	freed   chan struct{}
	nap     *race.Timer
}

// Lock takes the lock.
func (l *lock) Lock() {
	if !atomic.CompareAndSwapUint32(&l.held, 0, 1) {
		l.lockSlow()
	}
}

// Unlock is for a call that has left no source anything to do.
func (l *lock) Unlock() {
	if runtime.GOARCH == "amd64" && !race.Enabled {
		l.held = 0 // every store is a release there
	} else {
		atomic.StoreUint32(&l.held, 0)
	}
	if l.sleeper.Load() != 0 {
		l.unlockSlow()
	}
}

func (l *lock) try() bool {
	return atomic.LoadUint32(&l.held) == 0 && atomic.CompareAndSwapUint32(&l.held, 0, 1)
}

func (l *lock) lockSlow() {
	l.want.Add(1)
	defer l.want.Add(-1)
	for start := wait.Now(); procs.Load() > 1 && l.queued.Load() == 0 && wait.Now()-start < lockSpin; {
		if l.try() {
			return
		}
	}
	l.queued.Add(1)
	defer l.queued.Add(-1)
	l.line.Lock()
	defer l.line.Unlock()
	// Unlock's load may pass its store and so miss a waiter that has just come, which the
	// nap makes up for.
	for start := wait.Now(); ; {
		if l.sleeper.Store(1 + int32(min((wait.Now()-start)/lockNap, 1))); l.try() {
			l.sleeper.Store(0)
			return
		} else if l.nap == nil {
			l.nap = race.NewTimer(lockNap)
		}
		l.nap.Reset(lockNap)
		select {
		case <-l.freed:
		case <-l.nap.C:
		}
		l.nap.Stop()
	}
}

func (l *lock) unlockSlow() {
	starving := l.sleeper.Swap(0) > 1
	if wait.Signal(l.freed); starving {
		runtime.Gosched()
	}
}

// share lets in the goroutines that are waiting.
func (l *lock) share() {
	l.Unlock()
	for start := wait.Now(); l.want.Load() != 0; {
		if procs.Load() == 1 || l.queued.Load() != 0 || wait.Now()-start > lockSpin {
			runtime.Gosched()
			break
		}
	}
	l.Lock()
}

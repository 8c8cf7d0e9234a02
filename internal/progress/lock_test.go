package progress

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestTheLockExcludes(t *testing.T) {
	const users, turns = 8, 5000
	var e Engine
	e.Init(1, 0)
	count := 0
	var all sync.WaitGroup
	for range users {
		all.Go(func() {
			for i := range turns {
				e.Lock()
				n := count
				if i%100 == 0 {
					runtime.Gosched()
				}
				count = n + 1
				e.Unlock()
			}
		})
	}
	if all.Wait(); count != users*turns || e.want.Load() != 0 {
		t.Errorf("counted %d of %d, and %d still want the lock", count, users*turns, e.want.Load())
	}
}

func TestAHolderThatKeepsComingBackLetsOthersIn(t *testing.T) {
	for _, n := range []int{1, 2} {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(n))
		var e Engine
		var served atomic.Bool
		e.Init(1, 0)
		e.Lock()
		go func() {
			e.Lock()
			defer e.Unlock()
			served.Store(true)
		}()
		for deadline := time.Now().Add(time.Minute); !served.Load(); e.Lock() {
			if time.Sleep(100 * time.Microsecond); time.Now().After(deadline) {
				t.Fatalf("with %d processors a waiter starved", n)
			}
			e.Unlock()
		}
	}
}

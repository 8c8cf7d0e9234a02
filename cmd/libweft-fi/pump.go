//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/wait"
	"github.com/weft/weft/internal/work"
)

const (
	// standby is how long the program may stop polling before the pump takes over.
	standby = 10 * time.Millisecond
	// yieldAfter is the number of polls in vain from which a thread offers its core to others. Ranks often outnumber cores.
	yieldAfter = 512
	// maxLingers is how many polls after a transmit wait a little for its answer.
	maxLingers = 4
)

// pump is how a domain's completions get from the engine to the program's queues and counters. The
// program's own calls do that while it polls. A goroutine does while it sleeps or computes.
type pump struct {
	done    [128]work.Completion
	needy   []*endpoint // that have waits for notices to post
	corked  []*endpoint // that may be holding sends back
	lingers int         // polls that may yet wait a little for an answer
	idle    uint        // polls in a row that have found nothing

	polled  atomic.Bool // since the goroutine last looked
	watched bool        // the program has said that it will wait on a descriptor
	parked  bool        // the goroutine waits for the engine
	bed
	news  bool     // for its sleepers
	bells []ringer // whose descriptors the program has

	kick, stopped chan struct{}
	stop          context.CancelFunc
}

type ringer interface{ ring() }

// unlock first tells those who wait of what has changed.
func (d *domain) unlock() {
	if len(d.bells) > 0 || d.sleepers.Load() > 0 {
		d.announce()
	}
	d.mu.Unlock()
}

func (d *domain) announce() {
	for _, b := range d.bells {
		b.ring()
	}
	if d.news {
		d.news = false
		d.wake()
	}
}

// take deals with a batch of completions, and posts nothing.
func (d *domain) take() (n int, moved bool) {
	n, moved = d.queue.Step(d.done[:], d.lingers > 0)
	if d.lingers--; n > 0 || d.lingers < 0 {
		d.lingers = 0
	}
	for i := range n {
		d.complete(&d.done[i])
	}
	return n, moved
}

// collect takes what has completed, up to a limit, and posts what was waiting for that.
func (d *domain) collect() (busy bool) {
	for range 64 {
		n, moved := d.take()
		if busy = busy || moved || n > 0; n < len(d.done) && len(d.needy) == 0 {
			break
		}
		for len(d.needy) > 0 {
			e := d.needy[len(d.needy)-1]
			d.needy, e.needsNotices = d.needy[:len(d.needy)-1], false
			e.awaitNotices()
		}
	}
	return busy
}

// uncork precedes the news of any completion, after which the program may be killed or exit.
func (d *domain) uncork() {
	for _, e := range d.corked {
		if e.corked = false; e.conn != nil {
			e.conn.Uncork()
		} else {
			e.rdm.Uncork()
		}
	}
	d.corked = d.corked[:0]
}

// poll is collect by one of the program's threads.
func (d *domain) poll() (busy bool) {
	if !d.polled.Load() {
		d.polled.Store(true)
	}
	if d.watched = false; d.parked && d.sleepers.Load() == 0 {
		d.parked = false
		d.queue.Rouse()
	}
	d.uncork()
	if d.idle++; d.collect() {
		d.idle = 0
	} else if d.idle >= yieldAfter && d.idle%32 == 0 {
		d.unlock()
		wait.Yield()
		d.lock()
	}
	return d.idle == 0
}

// await polls, and then sleeps as a bed does.
func (d *domain) await(start time.Duration, timeout C.int, ready func() bool) (interrupted bool) {
	limit := time.Duration(timeout) * time.Millisecond
	for moved, now := start, start; now-moved < d.fabric.host.Spin; now = wait.Now() {
		if d.poll() {
			moved = now
		}
		if ready() || timeout >= 0 && now-start >= limit {
			return false
		}
		d.unlock() // for other threads
		d.lock()
	}
	return d.sleep(start, timeout, d.lock, func() {
		d.handOver()
		d.unlock()
	}, ready)
}

// handOver has the goroutine take over at once.
func (d *domain) handOver() {
	if !d.parked {
		wait.Signal(d.kick)
	}
}

// watch is fi_trywait, for an object that has something to read if ready reports true.
func (d *domain) watch(ready func() bool) bool {
	d.lock()
	defer d.unlock()
	if d.uncork(); ready() {
		return false
	} else if d.collect(); ready() {
		return false
	}
	d.watched = true
	d.handOver()
	return true
}

// run is the goroutine. While the program polls, it keeps away from the lock.
func (d *domain) run(ctx context.Context) {
	defer close(d.stopped)
	timer := time.NewTimer(standby)
	defer timer.Stop()
	for ctx.Err() == nil {
		d.lock()
		needed := !d.polled.Swap(false) || d.watched || d.sleepers.Load() > 0
		if d.parked, d.news = needed, true; needed { // a peer may have changed a counter
			d.takeBacklog(true)
			d.collect()
		}
		if d.unlock(); needed {
			_ = d.queue.Park(ctx) // only ctx ends it with an error
			continue
		}
		for polled := true; polled; {
			timer.Reset(wait.UntilMultiple(standby))
			select {
			case <-timer.C:
				polled = d.polled.Swap(false)
			case <-d.kick:
				polled = false
			case <-ctx.Done():
				return
			}
		}
	}
}

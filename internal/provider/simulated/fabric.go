// Package simulated is an in-process provider for tests, as weak and as strict
// as a real adapter.
//
// It is a driver for package adapter. It has few receives, and an overrun is fatal unless they are shared.
// It moves bytes late, from its own goroutines. It completes a write before placing it, lets a packet pass
// a read, and places writes to relaxed memory last first. It knows only its own keys, and a wrong one ends
// the connection. It pads private data, and drops what is still under way at Close. A call that a real
// adapter would not stand for panics.
package simulated

import (
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wait"
)

// Fabric is a network of simulated adapters, with switches that make it fail.
// They act on all of its connections, and may be set at any time.
type Fabric struct {
	// One lock guards the fabric, its adapters and what their queue pairs share
	// with the engines. It is never held while a sink is called.
	mu        sync.Mutex
	listeners map[string]*listener
	queues    map[*queue]struct{}
	devices   int
	lastQueue uint32
	dialled   []string
	changed   chan struct{} // closed by the next switch
	lastPort  int
	lastKey   uint32
	stats     Stats

	delay                time.Duration
	stalled              bool
	cutPackets, cutBytes int64
	dropAbove            int
	dialErr              error
	pinLimit             int64
	ip, tcp              bool
	loseReceives         int

	slowReading, slowRegistering, slowClosing bool
	noWindows, roughWindows, fullSize         bool
}

// Stats counts what a fabric has carried, and what is open on it now.
type Stats struct {
	Packets, Writes, Reads, Atomics, Bytes int64
	Registrations                          int64 // but for those of weft's own buffers
	NotReady                               int64 // times that a packet found no receive, and waited
	Resets                                 int64 // disconnects that were not orderly

	QueuePairs, Exposed      int
	CQs                      int   // from Of only
	PinnedBytes, BufferBytes int64 // the program's memory, and weft's own
}

const never = math.MaxInt64

// New returns a fabric that works.
func New() *Fabric {
	return &Fabric{
		listeners:  map[string]*listener{},
		queues:     map[*queue]struct{}{},
		cutPackets: never, cutBytes: never, pinLimit: never,
	}
}

// Open is a provider.Opener: it gives a domain an adapter on f.
func (f *Fabric) Open(env provider.Env) (provider.Provider, error) { return newDevice(f, env), nil }

// At returns an opener of adapters that have addresses. One listens on any of them, and a dial to
// an address where nothing listens is never answered.
func (f *Fabric) At(networks ...provider.Network) provider.Opener {
	return func(env provider.Env) (provider.Provider, error) {
		d := newDevice(f, env)
		d.networks = networks
		return d, nil
	}
}

// Dialled returns the addresses that adapters with addresses have dialled.
func (f *Fabric) Dialled() (all []string) {
	f.locked(func() { all = slices.Clone(f.dialled) })
	return all
}

// Stats returns the counts so far.
func (f *Fabric) Stats() Stats {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.stats
	s.QueuePairs = len(f.queues)
	return s
}

// Of returns what is open on one adapter, counted from 0 in the order of their opening.
func (f *Fabric) Of(adapter int) (s Stats) {
	f.mu.Lock()
	defer f.mu.Unlock()
	cqs := map[*completions]bool{}
	for q := range f.queues {
		if q.dev.number == adapter {
			s.QueuePairs, s.BufferBytes, cqs[q.cq] = s.QueuePairs+1, q.dev.buffers, true
		}
	}
	s.CQs = len(cqs)
	return s
}

// Delay makes what is flushed from now on take d to arrive.
func (f *Fabric) Delay(d time.Duration) { f.set(func() { f.delay = d }) }

// Stall stops or resumes all traffic. Nothing is lost and nobody is told.
func (f *Fabric) Stall(on bool) { f.set(func() { f.stalled = on }) }

// DropAbove loses every packet, write and read of more than size bytes. Each is
// sent again for ever, so all behind it waits. Zero ends the losses.
func (f *Fabric) DropAbove(size int) { f.set(func() { f.dropAbove = size }) }

// CutAfterPackets lets n more packets, writes and reads through, and then breaks
// the connection that carries the next.
func (f *Fabric) CutAfterPackets(n int) { f.set(func() { f.cutPackets = int64(n) }) }

// CutAfterBytes lets n more bytes through, and then breaks the connection that
// carries the next. A write or read is left partly done.
func (f *Fabric) CutAfterBytes(n int64) { f.set(func() { f.cutBytes = n }) }

// Cut breaks every connection now.
func (f *Fabric) Cut() {
	f.set(func() {
		for q := range f.queues {
			q.fail(errCut)
		}
	})
}

// UseIP gives the fabric addresses that look like TCP's on 127.0.0.1, and has Listen
// honour a port. Endpoints with foreign peers need that.
func (f *Fabric) UseIP() { f.set(func() { f.ip = true }) }

// ActAsTCP is UseIP, and has a packet wait for a receive, since weft counts none on TCP.
func (f *Fabric) ActAsTCP() { f.set(func() { f.ip, f.tcp = true, true }) }

// FailDial makes every Dial return err. Nil ends that.
func (f *Fabric) FailDial(err error) { f.set(func() { f.dialErr = err }) }

// PinLimit limits the bytes of a program's own that each adapter has pinned at one time.
// A negative n lifts the limit.
func (f *Fabric) PinLimit(n int64) {
	if n < 0 {
		n = never
	}
	f.set(func() { f.pinLimit = n })
}

// SlowReading keeps reads from their memory, while what follows them goes on.
func (f *Fabric) SlowReading(on bool) { f.set(func() { f.slowReading = on }) }

// SlowRegistering keeps the registration of a program's memory from returning.
func (f *Fabric) SlowRegistering(on bool) { f.set(func() { f.slowRegistering = on }) }

// SlowClosing keeps the destroying of a queue pair from returning.
func (f *Fabric) SlowClosing(on bool) { f.set(func() { f.slowClosing = on }) }

// NoWindows has the adapters claim memory windows and give none, and RoughWindows gives them rxe's.
func (f *Fabric) NoWindows()    { f.set(func() { f.noWindows = true }) }
func (f *Fabric) RoughWindows() { f.set(func() { f.roughWindows = true }) }

// FullSize gives new connections a real adapter's queue and thresholds, in place of small ones that are often reached.
func (f *Fabric) FullSize() { f.set(func() { f.fullSize = true }) }

// LoseReceives has each of the next n packets take a receive that never completes, and break its connection.
func (f *Fabric) LoseReceives(n int) { f.set(func() { f.loseReceives = n }) }

func (f *Fabric) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

// waitWhile lets go of the lock until a switch is off.
func (f *Fabric) waitWhile(on *bool) {
	for *on {
		if f.changed == nil {
			f.changed = make(chan struct{})
		}
		changed := f.changed
		f.mu.Unlock()
		<-changed
		f.mu.Lock()
	}
}

func (f *Fabric) set(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if change(); f.changed != nil {
		close(f.changed)
		f.changed = nil
	}
	for q := range f.queues {
		wait.Signal(q.doorbell)
	}
}

// spend takes a transfer of n bytes out of what the cuts allow. It returns how
// many of them get through, and whether the connection breaks there.
func (f *Fabric) spend(n int) (through int, cut bool) {
	switch {
	case f.cutPackets <= 0:
		f.cutPackets = never
		return 0, true
	case f.cutBytes < int64(n):
		through, f.cutBytes = int(max(f.cutBytes, 0)), never
		return through, true
	}
	f.cutPackets--
	f.cutBytes -= int64(n)
	f.stats.Bytes += int64(n)
	return n, false
}

func require(ok bool, breach string) {
	if !ok {
		panic(errors.New("simulated: the provider contract was broken: " + breach))
	}
}

package providertest

import (
	"bytes"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/allocs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

// woken waits for the signal that an armed end is owed.
func (p *pair) woken(e *end, why string) {
	p.Helper()
	select {
	case <-e.qp.Wake():
	case <-time.After(patience):
		p.Fatalf("Arm returned true and no signal came %s", why)
	}
}

func idle(p *pair) {
	wake := p.b.qp.Wake()
	for range 3 {
		p.rests(p.b)
		if p.b.qp.Arm() { // arming twice is allowed
			p.burst(1)
			p.woken(p.b, "for a packet")
			p.b.asleep = false
		}
		p.b.qp.Disarm()
		p.drain(p.a)
	}
	if wake != p.b.qp.Wake() || cap(wake) != 1 {
		p.Error("Wake must always return one channel, with room for one signal")
	}
}

func armWithWork(p *pair) {
	p.rests(p.a)
	p.send(p.a, noise(8))
	if p.a.qp.Arm() {
		p.woken(p.a, "for a packet that waits for Flush")
	}
	p.drain(p.a)

	p.rests(p.b)
	p.b.qp.Disarm()
	p.burst(1)
	p.settle()
	if p.b.qp.Arm() {
		p.woken(p.b, "for a packet that came before Arm")
	}
}

// pingPong gives each end a goroutine, so that Arm races with arrivals.
func pingPong(p *pair) {
	rounds := repeats(500)
	var wg sync.WaitGroup
	for i, e := range p.ends() {
		e.sent, e.received = 0, 0
		wg.Go(func() {
			for spins := 0; e.err == nil; spins++ {
				if e.sent < min(rounds, e.received+1-i) {
					e.trySend(noise(16, e.sent))
				}
				if e.qp.Flush() && e.sent == rounds && e.received == rounds {
					return
				}
				if e.poll() != 0 || spins%(e.sent%7+1) != 0 || !e.qp.Arm() {
					runtime.Gosched()
					continue
				}
				select {
				case <-e.qp.Wake():
					e.qp.Disarm()
				case <-time.After(patience):
					p.Errorf("a wake-up was lost in round %d", e.received)
					return
				}
			}
			p.Error(e.err)
		})
	}
	wg.Wait()
	for _, e := range p.ends() {
		for i, got := range e.packets {
			if !bytes.Equal(got, noise(16, i)) {
				p.Fatalf("packet %d is wrong", i)
			}
		}
	}
}

func allocations(p *pair) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		p.Skip("under the race detector sync.Pool forgets on purpose")
	}
	r := p.region(p.b, 4096, memory.Read|memory.Write)
	local := p.region(p.a, 4096, 0)
	p.a.discard, p.b.discard = true, true
	packet, heap := noise(64), noise(4096)
	round := func() {
		for _, buf := range [][]byte{local.Buf, heap} {
			p.post(p.a, provider.Work{Kind: provider.Write, Buf: buf, Target: r.target})
			p.post(p.a, provider.Work{Kind: provider.Read, Buf: buf, Target: r.target})
			p.drain(p.a)
		}
		if p.opts.Foreign {
			p.post(p.a, provider.Work{Kind: provider.Send, Buf: packet})
		}
		for _, e := range p.ends() {
			p.send(e, packet)
			p.drain(e)
		}
	}
	if n := allocs.Steady(repeats(100), round); n != 0 {
		p.Errorf("%v allocations in a round of packets, writes and reads", n)
	}
}

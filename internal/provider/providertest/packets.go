package providertest

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
)

func limits(p *pair) {
	for _, e := range p.ends() {
		l := e.qp.Limits()
		if l.MaxTransfer <= 0 || l.MaxPacket <= 0 || l.Eager < 0 || l.Receives < 0 {
			p.Errorf("senseless limits: %+v", l)
		}
		if p.opts.Foreign {
			if l.Receives != 0 && l.Receives < foreignReceives {
				p.Errorf("%d receives, of %d asked for", l.Receives, foreignReceives)
			}
		} else if l.MaxPacket < provider.MinPacket || l.Receives != 0 && l.Receives < provider.MinReceives {
			p.Errorf("limits too low for weft's protocol: %+v", l)
		}
		p.exchange(e)
		if e.qp.Limits() != l {
			p.Errorf("the limits changed from %+v to %+v", l, e.qp.Limits())
		}
		if e.peer.did&provider.Heard == 0 {
			p.Error("Poll delivered a packet and did not report Heard")
		}
	}
}

// packets sends every size, both ways at once.
func packets(p *pair) {
	var want [2][][]byte
	for _, n := range sizes(p.a.qp.Limits().MaxPacket) {
		for i, e := range p.ends() {
			want[i] = append(want[i], noise(n, i))
			p.send(e, noise(n, i))
		}
	}
	p.expect(p.a, want[0]...)
	p.expect(p.b, want[1]...)
}

// burst sends n small packets from a while b is not polled, and leaves b asleep.
func (p *pair) burst(n int) (sent [][]byte) {
	p.b.asleep = true
	for i := range n {
		sent = append(sent, noise(40, i))
		p.send(p.a, sent[i])
	}
	p.until("room to flush", p.a.qp.Flush)
	return sent
}

// receives uses every receive, round after round.
func receives(p *pair) {
	n := p.b.qp.Limits().Receives
	if n == 0 {
		p.lacks(p.known.Credits, "the provider holds the peer back by itself")
	}
	for range 3 {
		sent := p.burst(n)
		p.settle()
		p.b.asleep = false
		p.expect(p.a, sent...)
	}
}

// backpressure fills the way to a peer that is not polled. Nothing may be lost,
// and room must come back with a wake-up.
func backpressure(p *pair) {
	if p.b.qp.Limits().Receives != 0 {
		p.lacks(p.known.HoldsBack, "the provider leaves holding back to credits")
	}
	p.b.asleep = true
	sent := p.fill()
	if len(p.b.packets) > 0 {
		p.Error("the sink was called outside a call of its queue pair")
	}
	p.b.asleep = false
	p.send(p.a, sent[0])
	p.expect(p.a, append(sent, sent[0])...)
}

// fill sends packets from a until there is no room or credit for a while.
func (p *pair) fill() (sent [][]byte) {
	size := min(p.a.qp.Limits().MaxPacket, 60_000)
	for {
		packet := noise(size, len(sent))
		if !p.within(quiet(), func() bool { return p.a.hasCredit() && p.a.trySend(packet) }) && len(sent) > 0 {
			return sent
		}
		if sent = append(sent, packet); len(sent)*size > 256<<20 {
			p.Fatal("256 MiB were taken for a peer that takes nothing")
		}
	}
}

// stopAfterFalse relies on end.Packet to object to a second delivery, and on
// until to hang if Arm overlooks what is left.
func stopAfterFalse(p *pair) {
	p.b.onPacket = func() bool { return false }
	sent := p.burst(provider.MinReceives)
	p.settle()
	p.b.asleep = false
	for i := range sent {
		p.until("packet", func() bool { return len(p.b.packets) > i })
		if i+1 < len(sent) && p.b.qp.Arm() {
			p.woken(p.b, "for the packets that were left")
		}
	}
	p.expect(p.a, sent...)
}

func place(p *pair) {
	for _, more := range []bool{true, false} {
		for _, e := range p.ends() {
			e.takePlace, e.onPacket = true, func() bool { return more }
		}
		packets(p)
	}
	if p.opts.Foreign && p.a.offers+p.b.offers > 0 {
		p.Error("a foreign peer's packet was offered to Place")
	}
}

func rebind(p *pair) {
	second := &end{t: p.T}
	p.b.qp.Bind(second)
	p.send(p.a, noise(9))
	p.until("packet at the new sink", func() bool { return second.received == 1 })
	if len(p.b.packets) > 0 {
		p.Error("the old sink still gets packets")
	}
}

// tryGather queues a packet made of a head and a payload, and returns a copy of
// all of it, or nil if there is no room.
func (e *end) tryGather(g provider.Gatherer, payload []byte, id uint32) []byte {
	if !e.hasCredit() {
		return nil
	}
	head := e.qp.Reserve(provider.HeadSize)
	if head == nil {
		return nil
	}
	copy(head, noise(len(head), int(id)))
	whole := slices.Concat(head, payload)
	e.pending[id]++
	e.posted++
	e.sent++
	g.CommitWith(payload, id)
	return whole
}

func gather(p *pair) {
	g := capability[provider.Gatherer](p, p.known.Gathers, p.a.qp)
	var want [][]byte
	for i, n := range sizes(p.a.qp.Limits().MaxPacket - provider.HeadSize) {
		var whole []byte
		payload := noise(n)
		p.until("room for a packet", func() bool {
			whole = p.a.tryGather(g, payload, uint32(i))
			return whole != nil
		})
		p.send(p.a, noise(5, i))
		want = append(want, whole, noise(5, i))
		p.until("completion", func() bool { return p.a.completed == p.a.posted })
		clear(payload)
	}
	p.expect(p.a, want...)
}

// keep takes payloads back before they leave, and when they have partly left,
// until the way to a peer that is not polled is full.
func keep(p *pair) {
	g := capability[provider.Gatherer](p, p.known.Gathers, p.a.qp)
	var want [][]byte
	for i := range 2000 {
		payload := noise(min(p.a.qp.Limits().MaxPacket-provider.HeadSize, 60_000), i)
		whole := p.a.tryGather(g, payload, 7)
		if whole == nil {
			break
		}
		want = append(want, whole)
		if i%4 != 0 {
			p.a.qp.Flush()
		}
		g.Keep(7)
		if p.a.completed != p.a.posted {
			p.Fatal("Keep did not complete the payload")
		}
		clear(payload)
	}
	if len(want) == 0 {
		p.Fatal("a new queue pair has no room")
	}
	p.expect(p.a, want...)
}

func send(p *pair) {
	for _, e := range p.ends() {
		var want [][]byte
		for _, n := range sizes(foreignMaxPacket) {
			want = append(want, noise(n), noise(7, n))
			buf := noise(n)
			p.post(e, provider.Work{Kind: provider.Send, ID: 1, Buf: buf})
			p.send(e, noise(7, n))
			p.until("completion", func() bool { return e.completed == e.posted })
			clear(buf)
		}
		p.expect(e, want...)
	}
}

func sendTooLong(p *pair) {
	p.mayFail = true
	size := max(foreignMaxPacket, p.b.qp.Limits().MaxPacket) + 1
	p.post(p.a, provider.Work{Kind: provider.Send, Buf: noise(size)})
	p.until("failure", func() bool { return p.b.err != nil || len(p.b.packets) > 0 })
	if !errors.Is(p.b.err, errs.ErrWire) || len(p.b.packets) > 0 {
		p.Errorf("a packet longer than the receives gave %d deliveries and %v, want ErrWire", len(p.b.packets), p.b.err)
	}
}

func pause(p *pair) {
	p.b.onPacket = func() bool {
		p.b.qp.Pause(true)
		return true
	}
	sent := p.fill()
	p.until("first packet", func() bool { return len(p.b.packets) > 0 })
	p.settle()
	if len(p.b.packets) != 1 || !bytes.Equal(p.b.packets[0], sent[0]) {
		p.Fatalf("%d packets were delivered, want only the one that paused", len(p.b.packets))
	}
	p.rests(p.b)
	p.b.onPacket = nil
	p.b.qp.Pause(false)
	p.expect(p.a, sent...)
}

// rests checks that e can park: it would burn a processor otherwise.
func (p *pair) rests(e *end) {
	p.Helper()
	for start := time.Now(); time.Since(start) < patience; p.step() {
		if e.poll() == 0 && e.qp.Arm() {
			select {
			case <-e.qp.Wake():
			case <-time.After(quiet() / 5):
				return
			}
		}
	}
	p.Fatal("a queue pair with nothing to do never comes to rest")
}

package providertest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/weft/weft/internal/provider"
)

// What the suite asks for in foreign mode.
const (
	foreignReceives  = 16
	foreignMaxPacket = 100_000
)

// pair is two ends, driven by the test's goroutine: a dials and b listens.
type pair struct {
	*testing.T
	ctx     context.Context
	known   Known
	opts    provider.Options
	a, b    *end
	mayFail bool // an error from Poll or Done does not end the test
	timer   *time.Timer
}

func (k Known) newPair(t *testing.T, open provider.Opener, foreign bool) *pair {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	p := &pair{T: t, ctx: ctx, known: k, a: newEnd(t, open), b: newEnd(t, open), timer: time.NewTimer(patience)}
	p.a.peer, p.b.peer = p.b, p.a
	if foreign {
		if !p.a.prov.Describe().Foreign {
			p.lacks(k.Foreign, "the provider talks only to weft")
		}
		p.opts = provider.Options{Foreign: true, Receives: foreignReceives, MaxPacket: foreignMaxPacket}
	}
	return p
}

func (p *pair) must(err error) {
	if err != nil {
		p.Helper()
		p.Fatal(err)
	}
}

func (p *pair) listen() provider.Listener {
	l, err := p.b.prov.Listen(listenAddr(), p.opts)
	p.must(err)
	p.Cleanup(func() { _ = l.Close() })
	return l
}

type dialed struct {
	qp  provider.QP
	err error
}

func (p *pair) dial(ctx context.Context, l provider.Listener, data []byte) <-chan dialed {
	o := p.opts
	o.Data = data
	result := make(chan dialed, 1)
	go func() {
		q, err := p.a.prov.Dial(ctx, l.Addr().String(), o)
		result <- dialed{q, err}
	}()
	return result
}

func (p *pair) next(l provider.Listener) provider.Request {
	r, err := l.Next(p.ctx)
	p.must(err)
	return r
}

// accept joins the ends, and sends a first packet: on some wires the listener
// may not speak before the dialer has.
func (p *pair) accept(r provider.Request, data []byte, result <-chan dialed) {
	q, err := r.Accept(p.ctx, data)
	p.must(err)
	p.b.adopt(q)
	d := <-result
	p.must(d.err)
	p.a.adopt(d.qp)
	p.exchange(p.a)
}

func (p *pair) connect() *pair {
	l := p.listen()
	result := p.dial(p.ctx, l, nil)
	p.accept(p.next(l), nil, result)
	return p
}

func (p *pair) ends() [2]*end { return [2]*end{p.a, p.b} }

// step flushes and polls both ends once, and reports whether anything happened.
func (p *pair) step() (moved bool) {
	for _, e := range p.ends() {
		if e.active() {
			e.qp.Flush()
			moved = e.poll() != 0 || e.err != nil || moved
		}
		if !p.mayFail && (e.err != nil || e.workErr != nil) {
			p.Fatalf("the connection failed: %v", errors.Join(e.err, e.workErr))
		}
	}
	return moved
}

// park sleeps until either end has something to do, or returns false after d.
func (p *pair) park(d time.Duration) bool {
	var wake [2]<-chan struct{}
	for i, e := range p.ends() {
		if e.active() {
			if !e.qp.Arm() {
				runtime.Gosched()
				return true
			}
			wake[i] = e.qp.Wake()
		}
	}
	p.timer.Reset(d)
	select {
	case <-wake[0]:
	case <-wake[1]:
	case <-p.timer.C:
		return false
	}
	for _, e := range p.ends() {
		if e.active() {
			e.qp.Disarm()
		}
	}
	return true
}

// within drives the ends until done returns true, which it then does itself.
func (p *pair) within(d time.Duration, done func() bool) bool {
	for start := time.Now(); !done(); {
		moved := p.step()
		if done() {
			break
		}
		if left := d - time.Since(start); left <= 0 || !moved && !p.park(left) {
			return false
		}
	}
	return true
}

func (p *pair) until(what string, done func() bool) {
	if !p.within(patience, done) {
		p.Helper()
		p.Fatalf("no %s after %v: it or its wake-up was lost", what, patience)
	}
}

// settle drives the ends for long enough that what should not happen would have.
func (p *pair) settle() { p.within(quiet(), func() bool { return false }) }

func (p *pair) send(e *end, packet []byte) {
	p.until("room for a packet", func() bool { return e.hasCredit() && e.trySend(packet) })
}

func (p *pair) post(e *end, w provider.Work) {
	p.until("room for work", func() bool { return (w.Kind != provider.Send || e.hasCredit()) && e.tryPost(w) })
}

// drain waits for all that e has sent to be delivered, and for its work to complete.
func (p *pair) drain(e *end) {
	p.until("delivery or completion", func() bool { return e.peer.received >= e.sent && e.completed >= e.posted })
}

// expect drains e, and takes the packets that its peer has got since the last call.
func (p *pair) expect(e *end, want ...[]byte) {
	p.Helper()
	p.drain(e)
	got := e.peer.packets
	e.peer.packets = nil
	if len(got) != len(want) {
		p.Fatalf("%d packets arrived, want %d", len(got), len(want))
	}
	for i := range got {
		p.equal("a packet", got[i], want[i])
	}
}

// exchange sends one packet, which also proves e's earlier writes visible.
func (p *pair) exchange(e *end) {
	p.Helper()
	packet := noise(33)
	p.send(e, packet)
	p.expect(e, packet)
}

func (p *pair) equal(what string, got, want []byte) {
	p.Helper()
	if bytes.Equal(got, want) {
		return
	}
	i := 0
	for i < min(len(got), len(want)) && got[i] == want[i] {
		i++
	}
	p.Fatalf("%s differs from byte %d on: it has %d bytes, want %d", what, i, len(got), len(want))
}

// noise returns n bytes that depend on n and on the seeds only.
func noise(n int, seeds ...int) []byte {
	key := [32]byte{byte(n), byte(n >> 8), byte(n >> 16)}
	for i, s := range seeds {
		key[4+2*i], key[5+2*i] = byte(s), byte(s>>8)
	}
	b := make([]byte, n)
	_, _ = rand.NewChaCha8(key).Read(b) // never fails
	return b
}

// sizes returns sizes up to limit, on both sides of the likely thresholds.
func sizes(limit int) []int {
	all := []int{0, 1, 2, 3, provider.HeadSize - 1, provider.HeadSize, provider.HeadSize + 1}
	limit = min(limit, 4<<20)
	for n := 64; n+1 < limit; n *= 4 {
		all = append(all, n-1, n, n+1)
	}
	return append(all, limit-1, limit)
}

// capability returns v as a T, or ends the case.
func capability[T any](p *pair, declared bool, v any) T {
	p.Helper()
	c, ok := v.(T)
	if !ok {
		p.lacks(declared, fmt.Sprintf("the provider is no %T", &c))
	}
	return c
}

package providertest

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

// mistake is an access of 64 bytes to a region of 4096 that must be refused.
type mistake struct {
	name    string
	noRight bool
	target  func(r *region) provider.Target
}

var mistakes = []mistake{
	{name: "BadKey", target: func(r *region) provider.Target {
		return provider.Target{Addr: r.target.Addr, Key: r.target.Key ^ 0x5a5a5a00}
	}},
	{name: "BeforeStart", target: func(r *region) provider.Target { return r.at(-1) }},
	{name: "PastEnd", target: func(r *region) provider.Target { return r.at(len(r.Buf) - 63) }},
	{name: "Wrapping", target: func(r *region) provider.Target {
		return provider.Target{Addr: math.MaxUint64 - 7, Key: r.target.Key}
	}},
	{name: "NoRight", noRight: true, target: func(r *region) provider.Target { return r.target }},
	{name: "ClosedRegion", target: func(r *region) provider.Target {
		r.close()
		return r.target
	}},
}

func (m mistake) run(p *pair, kind provider.Kind) {
	access := readWrite
	if m.noRight {
		access = map[provider.Kind]memory.Access{provider.Write: memory.Read, provider.Read: memory.Write}[kind]
	}
	r := p.region(p.b, 4096, access)
	w := provider.Work{Kind: kind, Buf: noise(64), Target: m.target(r)}
	if r.Closed() && p.a.qp.Limits().Refuses && !p.opts.Foreign {
		p.refusedAlone(w)
	} else {
		p.refusedWork(w)
	}
	p.equal("the region and its guards", r.all, r.start)
	p.equal("the buffer of refused work", w.Buf, noise(64))
}

func isRefusal(err error) bool {
	return errors.Is(err, errs.ErrAccess) || errors.Is(err, errs.ErrRange)
}

// refusedWork posts w, which must fail: by itself, or with the connection.
func (p *pair) refusedWork(w provider.Work) {
	p.Helper()
	p.mayFail = true
	p.post(p.a, w)
	p.until("refusal", func() bool {
		if p.b.err != nil && !p.b.closed {
			p.b.close() // as its owner would
		}
		return p.a.err != nil || p.a.workErr != nil || len(p.a.refused)+len(p.b.refused) > 0
	})
	err := errors.Join(p.a.workErr, p.a.err)
	if p.known.MayHangUp && errors.Is(err, errs.ErrPeerLost) {
		p.until("failure at the target", func() bool { return p.b.err != nil })
	} else if err != nil && !isRefusal(err) {
		p.Errorf("the refusal is %q, want ErrAccess or ErrRange; the target has %v", err, p.b.err)
	}
	if p.a.err != nil {
		p.staysFailed(p.a)
	}
}

// refusedAlone posts w, which must fail and leave the connection working.
func (p *pair) refusedAlone(w provider.Work) {
	p.mayFail = true
	p.post(p.a, w)
	p.until("refusal", func() bool {
		return p.a.err != nil || p.a.workErr != nil || slices.Contains(slices.Concat(p.a.refused, p.b.refused), w.Target.Key)
	})
	if (p.a.workErr != nil || w.Kind == provider.Read) && !errors.Is(p.a.workErr, errs.ErrAccess) {
		p.Errorf("the work ended with %v, want ErrAccess", p.a.workErr)
	}
	p.mayFail, p.a.workErr = false, nil
	other := p.region(p.b, 100, readWrite)
	p.written(other.target, other.Buf, 1)
	p.exchange(p.b)
}

// staysFailed checks that calls on a failed end are harmless and change nothing.
func (p *pair) staysFailed(e *end) {
	p.Helper()
	for range 3 {
		e.trySend(noise(8))
		e.tryPost(provider.Work{Kind: provider.Write})
		e.qp.Flush()
		e.qp.Arm()
		e.qp.Disarm()
		if _, err := e.qp.Poll(); err == nil || err.Error() != e.err.Error() {
			p.Fatalf("Poll returned %v after %v", err, e.err)
		}
	}
}

// lost waits for e to learn that its peer has closed.
func (p *pair) lost(e *end) {
	p.Helper()
	p.mayFail, e.asleep = true, false
	p.until("failure", func() bool { return e.err != nil })
	if !errors.Is(e.err, errs.ErrPeerLost) {
		p.Errorf("Poll returned %v, want ErrPeerLost", e.err)
	}
	p.staysFailed(e)
}

func peerCloses(p *pair) {
	p.rests(p.a)
	p.b.close()
	p.b.close()
	p.woken(p.a, "for the peer's Close")
	p.lost(p.a)
}

func packetsBeforeFailure(p *pair) {
	sent := p.burst(provider.MinReceives)
	p.b.onPacket = func() bool { return false }
	p.b.asleep = false
	p.until("first packet", func() bool { return len(p.b.packets) > 0 })
	p.b.asleep = true
	p.settle() // the others were flushed with it, and are given time to arrive
	p.a.close()
	time.Sleep(quiet())
	p.lost(p.b)
	p.equal("what was delivered before the failure", bytes.Join(p.b.packets, nil), bytes.Join(sent, nil))
}

// closeInFlight closes an end with work under way in both directions. Its memory
// must not change afterwards, and what the peer gets must be from before.
func closeInFlight(p *pair) {
	size := p.transferSize()
	mine, theirs := p.region(p.a, size, readWrite), p.region(p.b, 2*size, readWrite)
	clear(theirs.Buf)
	src, dst, incoming := bytes.Repeat([]byte{1}, size), make([]byte, size), noise(size)
	for i := range 8 {
		p.a.tryPost(provider.Work{Kind: provider.Write, Buf: src, Target: theirs.target})
		p.a.tryPost(provider.Work{Kind: provider.Read, Buf: dst, Target: theirs.at(size)})
		p.b.tryPost(provider.Work{Kind: provider.Write, Buf: incoming, Target: mine.target})
		if i%4 == 0 {
			p.step()
		}
	}
	p.a.qp.Flush()
	p.b.qp.Flush()
	p.a.close()
	after := bytes.Repeat([]byte{2}, size)
	for _, buf := range [][]byte{src, dst, mine.Buf} {
		copy(buf, after)
	}
	p.lost(p.b)
	p.b.close()
	p.equal("a read's buffer after Close", dst, after)
	p.equal("a region after Close", mine.Buf, after)
	if bytes.IndexByte(theirs.Buf, 2) >= 0 {
		p.Error("a write's buffer was read after Close")
	}
}

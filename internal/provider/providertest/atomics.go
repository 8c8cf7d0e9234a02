package providertest

import (
	"bytes"
	"encoding/binary"
	"math"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

func (p *pair) needAtomics() {
	declared := p.known.Atomics
	if p.opts.Foreign {
		declared = p.known.ForeignAtomics
	}
	if !p.a.qp.Limits().Atomics {
		p.lacks(declared, "the provider leaves atomics to the region's owner")
	}
}

// atomic carries out w, and returns the earlier value.
func (p *pair) atomic(w provider.Work) uint64 {
	w.Buf = make([]byte, 9)[1:] // only the target need be aligned
	p.post(p.a, w)
	p.drain(p.a)
	return binary.NativeEndian.Uint64(w.Buf)
}

func atomicValues(p *pair) {
	p.needAtomics()
	r := p.region(p.b, 4096, memory.AllAccess)
	const last = 4096 - 8
	word := memory.Word(r.Buf[last:])
	word.Store(5)
	rest := bytes.Clone(r.Buf[:last])
	for _, c := range []struct {
		kind                    provider.Kind
		operand, compare, after uint64
	}{
		{provider.FetchAdd, 1 << 40, 0, 1<<40 + 5},
		{provider.CompareSwap, 9, 5, 1<<40 + 5},
		{provider.CompareSwap, math.MaxUint64, 1<<40 + 5, math.MaxUint64},
		{provider.FetchAdd, 3, 0, 2},
	} {
		before := word.Load()
		old := p.atomic(provider.Work{Kind: c.kind, Target: r.at(last), Operand: c.operand, Compare: c.compare})
		if old != before || word.Load() != c.after {
			p.Errorf("%+v on %d returned %d and left %d", c, before, old, word.Load())
		}
	}
	p.equal("the rest of the region", r.Buf[:last], rest)
}

// atomicsAgainstTheOwner counts with both kinds while the owner's processor does too.
func atomicsAgainstTheOwner(p *pair) {
	p.needAtomics()
	r := p.region(p.b, 8, memory.AllAccess)
	word := memory.Word(r.Buf)
	word.Store(0)
	stop, owners := make(chan struct{}), make(chan uint64, 1)
	go func() {
		for n := uint64(0); ; n++ {
			select {
			case <-stop:
				owners <- n
				return
			default:
				word.Add(1)
			}
		}
	}()
	var mine uint64
	defer func() {
		close(stop)
		if want := mine + <-owners; word.Load() != want {
			p.Errorf("the count is %d, want %d", word.Load(), want)
		}
	}()
	for range repeats(20_000) {
		next := p.atomic(provider.Work{Kind: provider.FetchAdd, Target: r.target, Operand: 1}) + 1
		if mine++; p.atomic(provider.Work{Kind: provider.CompareSwap, Target: r.target, Compare: next, Operand: next + 1}) == next {
			mine++
		}
	}
}

// refusedAtomic returns a case in which an atomic at off must change nothing.
func refusedAtomic(access memory.Access, off int, closed bool) func(*pair) {
	return func(p *pair) {
		p.needAtomics()
		r := p.region(p.b, 4092, access)
		if closed {
			r.close()
		}
		p.refusedWork(provider.Work{Kind: provider.FetchAdd, Buf: make([]byte, 8), Target: r.at(off), Operand: 1})
		p.equal("the region and its guards", r.all, r.start)
	}
}

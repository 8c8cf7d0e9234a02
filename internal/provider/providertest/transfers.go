package providertest

import (
	"bytes"
	"errors"
	"math/rand/v2"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

const readWrite = memory.Read | memory.Write

// transferSize is the longest work that the suite posts.
func (p *pair) transferSize() int { return min(p.a.qp.Limits().MaxTransfer, 1<<20) }

// writeAndRead moves every size at odd offsets, from the heap and from a region.
func writeAndRead(p *pair) {
	most := p.transferSize()
	for _, e := range p.ends() {
		r, local := p.region(e.peer, most+8, readWrite), p.region(e, most+8, 0)
		want := bytes.Clone(r.Buf)
		for i, n := range sizes(most) {
			buf, off := make([]byte, n+2), len(r.Buf)-n-i%8
			if i%2 == 0 {
				buf = local.Buf[3:][:n+2]
			}
			copy(buf[1:], noise(n))
			copy(want[off:], noise(n))
			p.post(e, provider.Work{Kind: provider.Write, ID: uint32(i), Buf: buf[1 : n+1], Target: r.at(off)})
			p.drain(e)
			clear(buf) // it is ours again
			p.exchange(e)
			p.equal("the region", r.Buf, want)

			p.post(e, provider.Work{Kind: provider.Read, ID: ^uint32(i), Buf: buf[1 : n+1], Target: r.at(off)})
			p.drain(e)
			p.equal("what was read, with a byte on each side", buf, append(append([]byte{0}, noise(n)...), 0))
		}
		if e.peer.lookups > 0 && e.peer.did&provider.Served == 0 {
			p.Error("Poll served the peer and did not report Served")
		}
	}
}

// order queues overlapping writes and then a packet or a read, with no wait between.
func order(p *pair) {
	most := min(p.transferSize(), 200_000)
	r := p.region(p.b, most, readWrite)
	want := bytes.Clone(r.Buf)
	p.b.onPacket = func() bool {
		if !bytes.Equal(r.Buf, want) {
			p.Error("a packet overtook a write")
		}
		return true
	}
	rng := rand.New(rand.NewPCG(1, 2))
	for round := range repeats(60) {
		for i := range 1 + rng.IntN(5) {
			data := noise(rng.IntN(most>>rng.IntN(12)+1), round, i)
			off := rng.IntN(most - len(data) + 1)
			copy(want[off:], data)
			p.post(p.a, provider.Work{Kind: provider.Write, ID: 1, Buf: data, Target: r.at(off)})
		}
		if round%2 == 0 {
			p.exchange(p.a)
			continue
		}
		got := make([]byte, most)
		p.post(p.a, provider.Work{Kind: provider.Read, ID: 1, Buf: got, Target: r.target})
		p.drain(p.a)
		p.equal("a read behind writes", got, want)
	}
}

// manyReads posts more reads than any adapter serves at once, from both ends, so
// that each must answer while its own queue is full.
func manyReads(p *pair) {
	const count = 300
	size := min(p.transferSize(), 20_000)
	far := [2]*region{p.region(p.b, size+count, memory.Read), p.region(p.a, size+count, memory.Read)}
	var got [2][count][]byte
	for n := range count {
		for i, e := range p.ends() {
			got[i][n] = make([]byte, size)
			p.post(e, provider.Work{Kind: provider.Read, ID: uint32(n % 3), Buf: got[i][n], Target: far[i].at(n)})
		}
	}
	for i, e := range p.ends() {
		p.drain(e)
		for n := range count {
			p.equal("a read", got[i][n], far[i].Buf[n:][:size])
		}
	}
}

func writeDelivers(p *pair) {
	if !p.a.qp.Limits().WriteDelivers {
		p.lacks(p.known.WriteDelivers, "a write's completion does not prove it visible")
	}
	r := p.region(p.b, p.transferSize(), readWrite)
	for _, n := range sizes(len(r.Buf)) {
		p.post(p.a, provider.Work{Kind: provider.Write, Buf: noise(n), Target: r.target})
		p.drain(p.a)
		p.equal("the region at the write's completion", r.Buf[:n], noise(n))
	}
}

// writeDeliversUnaided keeps the target from polling, which could otherwise make
// an early completion true.
func writeDeliversUnaided(p *pair) {
	if !p.a.qp.Limits().WriteDelivers {
		p.lacks(p.known.WriteDelivers, "a write's completion does not prove it visible")
	}
	r := p.region(p.b, p.transferSize(), readWrite)
	data := noise(len(r.Buf))
	p.b.asleep = true
	p.post(p.a, provider.Work{Kind: provider.Write, Buf: data, Target: r.target})
	if !p.within(quiet(), func() bool { return p.a.completed == p.a.posted }) {
		p.b.asleep = false
		p.drain(p.a)
	}
	p.equal("the region at the write's completion", r.Buf, data)
}

// written writes through t and checks that buf got it.
func (p *pair) written(t provider.Target, buf []byte, seed int) {
	p.Helper()
	data := noise(len(buf), seed)
	for off := 0; off < len(data); off += p.transferSize() {
		p.post(p.a, provider.Work{Kind: provider.Write, Buf: data[off:min(off+p.transferSize(), len(data))],
			Target: provider.Target{Addr: t.Addr + uint64(off), Key: t.Key}})
	}
	p.exchange(p.a)
	p.equal("the memory written", buf, data)
}

func grant(p *pair) {
	owner, user := capability[provider.Granter](p, p.known.Grants, p.b.qp), capability[provider.Granter](p, p.known.Grants, p.a.qp)
	r := p.region(p.b, 5000, readWrite)
	p.written(r.target, r.Buf, 1)
	user.Detach(r.target)
	again, ok := owner.Grant(r.Region)
	p.exchange(p.b)
	if !ok || !user.Attach(again, int64(len(r.Buf))) {
		p.Fatal("a region could not be granted and attached a second time")
	}
	p.written(again, r.Buf, 2)
	user.Detach(again)
	r.close()
	p.exchange(p.a)

	hosted := &memory.Region{Buf: make([]byte, 4096), Access: readWrite, Hosted: true}
	p.b.regions.Add(hosted)
	if _, ok := owner.Grant(hosted); ok {
		p.Error("a hosted region was granted")
	}
}

const loanID = 77

// lend waits for a loan of b's.
func (p *pair) lend(lender provider.Adapter, buf []byte, access memory.Access) (t provider.Target) {
	p.Helper()
	var err error
	p.until("the loan is open", func() bool {
		t, err = lender.Lend(loanID, buf, access)
		return !errors.Is(err, provider.ErrLater)
	})
	p.must(err)
	return t
}

// lendInRegion lends a whole region that peers cannot otherwise write, again and again.
func lendInRegion(p *pair) {
	lender := capability[provider.Adapter](p, p.known.Lends, p.b.qp)
	r := p.pinned(p.b, 100_000, 0)
	var target provider.Target
	for i := range 3 {
		target = p.lend(lender, r.Buf, memory.Write)
		p.exchange(p.b)
		p.written(target, r.Buf, i)
		p.post(p.b, provider.Work{Kind: provider.Recall, ID: loanID})
		p.drain(p.b)
	}
	if n := lender.Counts().Registrations; n > 0 && p.known.Windows {
		p.Errorf("%d registrations, where the adapter has windows", n)
	}
	p.refusedWork(provider.Work{Kind: provider.Write, Buf: noise(64), Target: target})
	p.equal("a buffer that has been recalled", r.Buf, noise(len(r.Buf), 2))
}

func lendLong(p *pair) {
	all := make([]byte, 1<<20+2)
	buf := all[1 : len(all)-1]
	lender := capability[provider.Adapter](p, p.known.Lends, p.b.qp)
	target := p.lend(lender, buf, memory.Write)
	p.exchange(p.b)
	p.written(target, buf, 1)
	p.post(p.b, provider.Work{Kind: provider.Recall, ID: loanID})
	p.drain(p.b)
	want := append(append([]byte{0}, noise(len(buf), 1)...), 0)
	p.refusedWork(provider.Work{Kind: provider.Write, Buf: noise(64), Target: target})
	p.equal("a hidden buffer", all, want)
}

// unpin leaves the region open, so that only the adapter can refuse.
func unpin(p *pair) {
	pinner := capability[provider.Pinner](p, p.known.Pins, p.b.prov)
	pinner.Unpin(&memory.Region{Buf: make([]byte, 8)})
	r := p.pinned(p.b, 5000, readWrite)
	p.written(r.target, r.Buf, 1)
	_, err := pinner.Pin(r.Region)
	p.must(err)
	pinner.Unpin(r.Region)
	p.refusedWork(provider.Work{Kind: provider.Write, Buf: noise(64), Target: r.target})
	p.equal("an unpinned region", r.Buf, noise(len(r.Buf), 1))
}

package providertest

import (
	"bytes"
	"os"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

// region is a region between two pages of guard bytes, as its owner's peer names it.
type region struct {
	*memory.Region
	owner  *end
	target provider.Target
	all    []byte // with the guards
	start  []byte // what all held at first
}

// pinned makes a region that has not been granted.
func (p *pair) pinned(e *end, size int, access memory.Access) *region {
	guard := os.Getpagesize()
	alloc, lead := memory.Alloc, guard
	if e.prov.Describe().Shares {
		// A shared region starts where its memfd does.
		alloc, lead = func(n int) (*memory.Mapping, error) { return memory.AllocSealed(n, access) }, 0
	}
	m, err := alloc(lead + size + guard)
	p.must(err)
	r := &region{owner: e, all: m.Bytes, start: noise(len(m.Bytes), 99),
		Region: &memory.Region{Buf: m.Bytes[lead:][:size:size], Access: access, Map: m}}
	copy(r.all, r.start)
	e.regions.Add(r.Region)
	p.Cleanup(func() {
		p.a.close()
		p.b.close()
		r.close()
		if !bytes.Equal(r.all[:lead], r.start[:lead]) || !bytes.Equal(r.all[lead+size:], r.start[lead+size:]) {
			p.Error("bytes outside a region were changed")
		}
		p.must(m.Free())
	})
	r.target = provider.Target{Addr: r.Base, Key: r.Key}
	if pinner, ok := e.prov.(provider.Pinner); ok {
		r.target, err = pinner.Pin(r.Region)
		p.must(err)
	}
	return r
}

// region makes a region of e's that its peer can reach, the way link does. A
// foreign peer cannot ask for a grant, and uses what Pin returned.
func (p *pair) region(e *end, size int, access memory.Access) *region {
	r := p.pinned(e, size, access)
	g, ok := e.qp.(provider.Granter)
	if !ok || p.opts.Foreign || access == 0 {
		return r
	}
	if r.target, ok = g.Grant(r.Region); !ok {
		if access&memory.Read == 0 {
			p.lacks(p.known.GrantsWriteOnly, "the provider cannot grant a write without a read")
		}
		p.Fatal("an allocated region was not granted")
	}
	p.exchange(e)
	if !e.peer.qp.(provider.Granter).Attach(r.target, int64(size)) {
		p.Fatal("a granted region could not be attached")
	}
	return r
}

func (r *region) close() {
	r.owner.regions.Retire(r.Region)
	if g, ok := r.owner.qp.(provider.Granter); ok && !r.owner.closed {
		g.Revoke(r.Region)
	}
	if pinner, ok := r.owner.prov.(provider.Pinner); ok {
		pinner.Unpin(r.Region)
	}
}

func (r *region) at(off int) provider.Target {
	return provider.Target{Addr: r.target.Addr + uint64(off), Key: r.target.Key}
}

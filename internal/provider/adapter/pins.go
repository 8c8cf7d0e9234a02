package adapter

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

// ErrUnpinnable is the kind of error for a mapping that the system will not pin.
var ErrUnpinnable = errors.New("the mapping cannot be pinned")

var errNotForAdapter = errs.New(net.ErrClosed, "", "the region is hosted or empty, or it or the adapter is closed")

// pins are the registrations of a domain's regions with one adapter.
//
// Nothing but regions is remembered. A cache of other registrations would go on
// naming the old pages after the program had freed them.
type pins struct {
	pinsMu   sync.RWMutex
	byRegion map[*memory.Region]*pin // nil once closed
}

// pin is a region's registration. While live is true its keys and sink do not change.
type pin struct {
	region *memory.Region
	span   memory.Span
	live   atomic.Bool

	busy    sync.Mutex // held while the driver is called
	keys    Keys
	sink    bool // reads may land in it
	dropped bool

	mu      sync.Mutex
	tried   bool
	trying  bool
	waiting map[*QP]struct{}
}

func (p *pin) target() provider.Target {
	return provider.Target{Addr: uint64(p.span.Start), Key: p.keys.Remote}
}

// pin registers r, unless that has been done.
func (d *Device) pin(r *memory.Region) (*pin, error) {
	p := d.entry(r)
	if p == nil {
		return nil, errNotForAdapter
	}
	return p, d.try(p, nil)
}

// pinFor returns r's registration if there is one, without waiting. Otherwise it starts to make it,
// unless that has failed before, and q will be told when it is no longer trying.
func (d *Device) pinFor(q *QP, r *memory.Region) (_ *pin, trying bool) {
	p := d.entry(r)
	if p == nil || p.live.Load() {
		return p, false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.live.Load():
		return p, false
	case p.tried:
		return nil, false
	case !p.trying:
		p.trying, p.waiting = true, map[*QP]struct{}{}
		go func() {
			_ = d.try(p, func(err error) { // which hears of any error
				if !errors.Is(err, errNotForAdapter) {
					r.Declined.Store(true)
					d.set.hosting(err)
				}
			})
		}()
	}
	p.waiting[q] = struct{}{}
	return nil, true
}

// try tells failed, if that is not nil, before any peer: their error refers to this side's log.
func (d *Device) try(p *pin, failed func(error)) (err error) {
	p.busy.Lock()
	if p.dropped {
		err = errNotForAdapter
	} else if !p.live.Load() {
		err = d.register(p)
		p.live.Store(err == nil)
	}
	if p.busy.Unlock(); err != nil && failed != nil {
		failed(err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for q := range p.waiting {
		q.tell()
	}
	p.tried, p.waiting = true, nil
	return err
}

func (d *Device) entry(r *memory.Region) *pin {
	if r.Hosted || len(r.Buf) == 0 {
		return nil
	}
	d.pinsMu.RLock()
	p := d.byRegion[r]
	d.pinsMu.RUnlock()
	if p != nil {
		return p
	}
	d.pinsMu.Lock()
	defer d.pinsMu.Unlock()
	if p = d.byRegion[r]; p == nil && d.byRegion != nil && !r.Closed() {
		p = &pin{region: r, span: memory.SpanOf(r.Buf)}
		d.byRegion[r] = p
	}
	return p
}

func (d *Device) register(p *pin) (err error) {
	var rights Rights
	r, writable := p.region, p.region.Access&memory.Write != 0
	if r.Access&memory.Read != 0 {
		rights |= RemoteRead
	}
	if r.Relaxed {
		rights |= Relaxed
	}
	all := rights | LocalWrite | Windows
	if r.Map != nil {
		all |= Anonymous
	}
	if r.Access&memory.Atomic != 0 {
		all |= RemoteAtomic
	}
	if r.DirectWrite && r.Access&memory.Flush != 0 {
		all |= RemoteFlush
	}
	if p.sink = writable || !d.openSinks; p.sink {
		all |= ReadSink
	}
	if writable {
		p.keys, err = d.driver.Register(r.Buf, all|RemoteWrite|Lasting)
		return err
	}
	if p.keys, err = d.driver.Register(r.Buf, all); errors.Is(err, ErrUnpinnable) {
		p.sink = false // the mapping may be read-only
		p.keys, err = d.driver.Register(r.Buf, rights|Lasting)
	}
	return err
}

// Unpin undoes r's registration, if it has one.
func (d *Device) Unpin(r *memory.Region) {
	d.pinsMu.RLock()
	p := d.byRegion[r]
	d.pinsMu.RUnlock()
	if p == nil {
		return
	}
	d.drop(p) // while it is still listed, so that Close waits for it
	d.pinsMu.Lock()
	delete(d.byRegion, r)
	d.pinsMu.Unlock()
}

// unpinAll undoes every registration, while no queue pair uses any.
func (d *Device) unpinAll(forGood bool) {
	d.pinsMu.Lock()
	defer d.pinsMu.Unlock()
	for _, p := range d.byRegion {
		d.drop(p)
	}
	if clear(d.byRegion); forGood {
		d.byRegion = nil
	}
}

func (d *Device) drop(p *pin) {
	p.busy.Lock()
	defer p.busy.Unlock()
	if p.dropped = true; p.live.Swap(false) {
		d.driver.Deregister(p.keys)
	}
}

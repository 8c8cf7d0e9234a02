package native

import (
	"math"
	"slices"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

const maxRoutes = 4096

// An adapter or shared memory does not know software keys, so the first use of a region on
// such a connection asks its owner for the way in. That keeps a stale or forged handle from
// the adapter, which would end the connection, and tells the owner whom to warn when the
// region closes.
type routing struct {
	routes    map[uint32]*route
	lastRoute *route
	granted   map[*memory.Region]struct{}
	lookups   []packet.Packet // the peer's, for regions that are being pinned
	revoking  map[uint32]int  // how many Revoked are awaited
}

type routeState uint8

const (
	routeUnknown routeState = iota // asked, and not answered
	routeGranted                   // answered, and not yet attached
	routeDirect
	routeHosted
	routeRefused
)

type route struct {
	state    routeState
	attached bool
	readOnly bool // its mapping is, so all else is hosted
	atomics  bool // its adapter does them
	relaxed  bool
	verdict  memory.Verdict
	access   memory.Access
	flush    work.FlushMethod
	key      uint32
	base     uint64
	size     int64
	target   provider.Target
}

func (w *Wire) findRoute(key uint32) *route {
	if w.lastRoute == nil || w.lastRoute.key != key {
		w.lastRoute = w.routes[key]
	}
	return w.lastRoute
}

// route says how o reaches its region: routeDirect with the target of its first byte,
// routeHosted, or routeUnknown if it must wait or has been given an error.
func (w *Wire) route(o *wire.Op) (provider.Target, routeState) {
	if w.granter == nil {
		return o.Target, routeDirect
	}
	r := w.findRoute(o.Remote.Key)
	switch {
	case r != nil && r.state == routeUnknown:
		return provider.Target{}, routeUnknown
	case r == nil || r.base != o.Remote.Base:
		w.lookup(&o.Remote)
		return provider.Target{}, routeUnknown
	case r.state == routeGranted:
		r.state = routeHosted
		if r.attached = w.granter.Attach(r.target, r.size); r.attached {
			r.state = routeDirect
		}
		if r.attached && w.shared != nil {
			n, hosted := w.shared.Stretch(true, r.target, int(r.size))
			r.readOnly = hosted && n == int(r.size)
		}
	}
	off, n := o.Target.Addr-r.base, uint64(len(o.Buf))
	if o.Kind == work.Flush {
		n = o.Data
	}
	switch {
	case r.state == routeRefused:
		o.Err = refused(r.verdict)
	case r.access&o.Kind.Needs() == 0:
		o.Err = refused(memory.NoRight)
	case off > uint64(r.size) || n > uint64(r.size)-off:
		o.Err = refused(memory.OutOfBounds)
	case r.readOnly && o.Kind != work.Read, o.Kind.Atomic() && w.Adapter != nil && !r.atomics:
		return provider.Target{}, routeHosted
	default:
		return provider.Target{Addr: r.target.Addr + off, Key: r.target.Key}, r.state
	}
	return provider.Target{}, routeUnknown
}

func (w *Wire) lookup(far *packet.Remote) {
	if !w.emit(&packet.Packet{Type: packet.Lookup, ID: far.Key, W: [4]uint64{far.Base}}, nil) {
		return
	}
	w.dropRoute(far.Key)
	for key := range w.routes {
		if len(w.routes) < maxRoutes {
			break
		}
		w.dropRoute(key)
	}
	queue.Put(&w.routes, far.Key, &route{key: far.Key, base: far.Base})
}

func (w *Wire) dropRoute(key uint32) {
	r := w.routes[key]
	if r == nil || r.state == routeUnknown {
		return
	}
	if r.attached {
		w.granter.Detach(r.target)
	}
	delete(w.routes, key)
	w.lastRoute = nil
}

func (w *Wire) gotLookup(p *packet.Packet) {
	if answer := (packet.Packet{Type: packet.Grant, Receives: unprepared, ID: p.ID, W: p.W}); w.Adapter == nil {
		w.reply(answer)
	} else if w.lookups = append(w.lookups, answer); len(w.lookups) > maxRoutes {
		w.abuse("it asks for too many regions at once")
	}
	w.Wake()
}

// stepLookups answers those whose region the adapter has taken, or will not. That can take seconds.
func (w *Wire) stepLookups() (moved bool) {
	if len(w.lookups) == 0 {
		return false
	}
	w.lookups = slices.DeleteFunc(w.lookups, func(p packet.Packet) bool {
		if r, v := w.Region(p.ID); v == memory.OK && r.Base == p.W[0] && w.Adapter.Pinning(r) {
			w.NoRoom = true
			return false
		}
		w.reply(p)
		moved = true
		return true
	})
	return moved
}

// grant fills in the answer to a lookup.
func (w *Wire) grant(p *packet.Packet) {
	r, v := w.Region(p.ID)
	if v == memory.OK && r.Base != p.W[0] {
		v = memory.BadKey
	}
	if p.W = [4]uint64{uint64(v)}; v != memory.OK {
		return
	}
	p.W[0], p.W[1] = uint64(r.Access)<<8, uint64(len(r.Buf))
	if w.granter == nil || r.Hosted || len(r.Buf) == 0 || r.Access&(memory.Read|memory.Write) == 0 && !r.AdapterAtomics ||
		r.Relaxed && w.Adapter != nil && w.revision == 0 {
		return
	}
	if t, ok := w.granter.Grant(r); ok {
		p.Flags, p.W[2], p.W[3] = packet.FlagDirect|w.offers(r), t.Addr, uint64(t.Key)
		queue.Put(&w.granted, r, struct{}{})
	} else if r.Required && w.Adapter != nil {
		p.W = [4]uint64{uint64(memory.Unpinned)}
	}
}

// offers tells a peer what its adapter can do with r by itself.
func (w *Wire) offers(r *memory.Region) (flags uint8) {
	if w.Adapter == nil {
		return 0
	}
	offers := w.Adapter.Offers(r)
	if offers.Atomics {
		flags |= packet.FlagAtomics
	}
	if offers.Persists {
		flags |= packet.FlagPersists
	}
	if r.Relaxed {
		flags |= packet.FlagRelaxed
	}
	if r.DirectWrite && r.Access&(memory.Flush|memory.Read) == memory.Flush|memory.Read {
		flags |= packet.FlagReadFlushes
	}
	return flags
}

func (w *Wire) gotGrant(p *packet.Packet) {
	r := w.routes[p.ID]
	if r == nil || r.state != routeUnknown || p.W[1] > math.MaxInt64 {
		w.abuse("it described a region that was not asked about")
		return
	}
	r.verdict, r.access, r.size = memory.Verdict(p.W[0]), memory.Access(p.W[0]>>8), int64(p.W[1])
	r.target = provider.Target{Addr: p.W[2], Key: uint32(p.W[3])}
	r.atomics, r.relaxed = p.Flags&packet.FlagAtomics != 0, p.Flags&packet.FlagRelaxed != 0
	switch w.Wake(); {
	case r.verdict != memory.OK:
		r.state = routeRefused
	case p.Flags&packet.FlagDirect == 0:
		r.state = routeHosted
	case p.Flags&packet.FlagPersists != 0 && w.Limits.Persists:
		r.state, r.flush = routeGranted, work.ByAdapter
	case p.Flags&packet.FlagReadFlushes != 0:
		r.state, r.flush = routeGranted, work.ByReadAfterWrite
	default:
		r.state = routeGranted
	}
}

func (w *Wire) gotRevoke(p *packet.Packet) {
	if p.Flags&packet.FlagSource != 0 && w.shared != nil {
		w.dropSource(p.ID)
		return
	}
	if r := w.routes[p.ID]; r != nil && r.state != routeUnknown {
		r.state, r.verdict = routeRefused, memory.Closed
	}
	w.reply(packet.Packet{Type: packet.Revoked, Receives: unprepared, ID: p.ID})
}

// Release tells the peer that r is closing, if it has a way in.
func (w *Wire) Release(r *memory.Region) {
	w.Port.Release(r)
	w.unname(r)
	_, granted := w.granted[r]
	if !w.unshow(r) && !granted {
		return
	}
	if w.granter.Revoke(r); granted {
		delete(w.granted, r)
		if w.reply(packet.Packet{Type: packet.Revoke, ID: r.Key}); !w.Limits.Refuses {
			w.awaitRevoked(r.Key)
		}
	}
	w.Hurry()
}

func (w *Wire) awaitRevoked(key uint32) { queue.Put(&w.revoking, key, w.revoking[key]+1) }

func (w *Wire) gotRevoked(key uint32) {
	if w.revoking[key] > 1 {
		w.revoking[key]--
	} else {
		delete(w.revoking, key)
	}
}

func (w *Wire) Released(r *memory.Region, late bool) bool {
	if late {
		delete(w.revoking, r.Key)
	}
	_, warned := w.revoking[r.Key]
	return !warned
}

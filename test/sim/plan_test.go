//go:build linux

package sim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weft/weft"
)

// A host's region has a counter for fetch-adds, then bytes for reading, and then an
// extent for each operation that changes it. So what each did can be seen afterwards.
const (
	counterAt  = 0
	readableAt = 8
	maxAdds    = 32 // each has two bits of the counter, so that a repeat shows
)

// op is one operation of a script, and what became of it.
type op struct {
	id           int
	kind         weft.Kind
	level        weft.Level
	posted       bool
	fence        bool
	doomed       bool // it is aimed at the region that its owner closes
	outside      bool // it is aimed past the region's end
	size, off    int
	tag, delta   uint64
	pause        time.Duration
	cancelAfter  time.Duration // 0: never
	readsBack    *op           // the earlier write whose extent it reads
	afterRefusal bool          // an earlier write may complete and then be refused
	route        *route

	// Guarded by the talk's lock once the script runs:
	target   *party
	epoch    context.Context // the connection that it used; nil if that is not certain
	issued   time.Time
	buf      []byte
	ended    bool
	err      error
	done     chan struct{}
	arrivals int
	unseen   []*op  // earlier writes that were not all there when it arrived
	follows  []*op  // those that had failed when this one began
	remains  []byte // its extent, when it had failed and a later operation had landed
	before   uint64 // the fetch-adds that had ended when this one began
}

func (o *op) String() string {
	return fmt.Sprintf("#%d (%v of %d bytes, host %d to %d, level %d, posted %t)",
		o.id, o.kind, o.size, o.route.from, o.route.to, o.level, o.posted)
}

func (o *op) writes() bool { return o.kind == weft.OpWrite || o.kind == weft.OpWriteNotify }

// changes reports whether o has an extent of its own to change.
func (o *op) changes() bool {
	return !o.outside && (o.writes() || o.kind == weft.OpCompareSwap || o.kind == weft.OpStore64)
}

// mayVanish reports whether o can succeed and yet be dropped, for a later operation or Close to report.
func (o *op) mayVanish() bool {
	return o.level == weft.Sent && (o.doomed || o.kind == weft.OpWriteNotify && o.afterRefusal)
}

// vouches reports whether o must fail if something before it was lost.
func (o *op) vouches() bool {
	return o.kind == weft.OpWriteNotify || o.kind == weft.OpFlush || o.level == weft.Delivered && (o.kind == weft.OpWrite || o.kind == weft.OpSend)
}

// data is what o sends, or leaves in its extent.
func (o *op) data() []byte { return pattern(o.id*257, o.size) }

// route is one program's script for one peer.
type route struct {
	from, to int
	ops      []*op
	dice     dice
	sender   *party
	path     path
	known    *party // whose region handles it holds
}

// host is what the scripts need of the programs that run at one address.
type host struct {
	regionSize int
	adds       int
	maxMessage int
}

// plan writes a script. With unread set it never waits for a receive.
func (t *talk) plan(from, to, n int, unread bool) *route {
	d, h := t.dice, &t.hosts[to]
	r := &route{from: from, to: to, dice: d.fork()}
	cancels, hurried := !t.brief && d.oneIn(2), d.oneIn(3)
	impatient := cancels && unread // it withdraws many sends
	kinds := []weft.Kind{weft.OpSend, weft.OpWrite, weft.OpWriteNotify, weft.OpRead, weft.OpFetchAdd, weft.OpSend,
		weft.OpSend, weft.OpSend, weft.OpWrite, weft.OpCompareSwap, weft.OpStore64, weft.OpFlush}
	if !t.brief && d.oneIn(4) {
		kinds = []weft.Kind{weft.OpSend, weft.OpSend, pick(d, kinds...)}
	}
	for i := range n {
		o := &op{id: len(t.ops), route: r, kind: pick(d, kinds...), posted: hurried || d.oneIn(2), level: weft.Delivered, done: make(chan struct{})}
		o.size = pick(d, d.scale(0, t.maxSize), d.IntN(t.maxSize+1))
		if t.brief {
			o.kind = kinds[i%len(kinds)]
		} else if !hurried && d.oneIn(4) {
			o.pause = d.upTo(20 * time.Millisecond)
		}
		if cancels && d.oneIn(4) {
			o.cancelAfter = d.upTo(pick(d, t.net.latency, 4*t.net.latency, time.Second))
		}
		if impatient && o.kind == weft.OpSend && !d.oneIn(4) {
			o.cancelAfter = 1 + d.upTo(4*t.net.latency)
		}
		if o.kind == weft.OpFetchAdd && h.adds == maxAdds {
			o.kind = weft.OpSend
		}
		o.posted = o.posted || unread && o.kind == weft.OpSend
		if o.kind == weft.OpSend && !o.posted || o.posted && (o.kind == weft.OpSend || o.writes()) && d.oneIn(2) {
			o.level = weft.Sent
		}
		o.fence = o.posted && d.oneIn(8)
		o.afterRefusal = slices.ContainsFunc(r.ops, (*op).mayVanish)
		t.place(o, h)
		r.ops, t.ops = append(r.ops, o), append(t.ops, o)
	}
	return r
}

// place gives o its size and its place at the host.
func (t *talk) place(o *op, h *host) {
	d := t.dice
	switch o.kind {
	case weft.OpSend:
		for t.messages[o.size] != nil { // a message is known by its length
			o.size++
		}
		t.messages[o.size], h.maxMessage = o, max(h.maxMessage, o.size)
		if t.tagged {
			o.tag = d.Uint64N(3)
		}
		return
	case weft.OpFetchAdd:
		o.size, o.off, o.delta = 8, counterAt, 1<<(2*h.adds)
		h.adds++
		return
	case weft.OpCompareSwap, weft.OpStore64:
		o.size = 8
	case weft.OpRead, weft.OpFlush:
		o.off = readableAt + d.IntN(t.maxSize-o.size+1)
		for _, w := range o.route.ops {
			if w.writes() && !w.doomed && !w.outside && d.oneIn(2) {
				o.readsBack, o.off, o.size = w, w.off, w.size
			}
		}
	}
	if !t.brief && (o.writes() || o.kind == weft.OpRead) && o.readsBack == nil {
		o.doomed, o.outside = d.oneIn(t.doomedOneIn), d.oneIn(20)
	}
	if !o.outside && o.kind != weft.OpRead && o.kind != weft.OpFlush {
		o.off = h.regionSize
		h.regionSize += (o.size + 7) &^ 7
	}
}

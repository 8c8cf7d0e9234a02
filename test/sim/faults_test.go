//go:build linux

package sim

import (
	"io"
	"slices"
	"syscall"
	"time"
)

// harm is what a fault does, to the stream and at the byte where it strikes.
type harm string

const (
	reset   harm = "reset"   // both ends get a reset
	hangUp  harm = "eof"     // both ends read a clean end, as when a proxy exits
	silence harm = "silence" // nothing more arrives at either end
	deafen  harm = "deafen"  // nothing more arrives at one
	hiccup  harm = "hiccup"  // a stall that is too short to excuse any failure
	stall   harm = "stall"   // both directions stand still, perhaps past PeerTimeout
	outage  harm = "outage"  // the whole network stands still, for less than PeerTimeout
	strand  harm = "strand"  // a middlebox resets the sender, and delivers what it holds later
	kill    harm = "kill"    // the program at one end dies, and its system resets the connections
	unplug  harm = "unplug"  // its machine loses power, and resets them only when it is back
)

var cuts = []harm{reset, hangUp, silence}

// fault strikes in the network's nth write, or if that is 0 at an offset of the
// stream to one socket.
type fault struct {
	harm           harm
	write          int
	socket, offset int
}

func drawFaults(d dice, writes int) (faults []fault) {
	for range pick(d, 0, 0, 1, 1, 1, 2, 3, 5) {
		f := fault{
			harm:  pick(d, reset, hangUp, silence, deafen, hiccup, hiccup, stall, outage, strand, kill, unplug),
			write: pick(d, d.scale(1, 4*writes), 1+d.IntN(writes), 1+d.IntN(writes)),
		}
		if len(faults) > 0 && d.oneIn(2) { // while the last is being recovered from
			f.write = faults[len(faults)-1].write + d.scale(1, 20)
		}
		faults = append(faults, f)
	}
	return faults
}

// faultIn returns how many of the next n bytes for a socket come before a fault, and
// a function that makes it strike, or nil.
func (nw *network) faultIn(to *socket, n int) (before int, strike func()) {
	for i, f := range nw.faults {
		switch {
		case f.write > 0 && f.write <= nw.writes:
			before = to.dice.IntN(n + 1)
		case f.write == 0 && f.socket == to.index && f.offset < to.total+n:
			before = f.offset - to.total
		default:
			continue
		}
		nw.faults = slices.Delete(nw.faults, i, i+1)
		return before, func() { nw.strike(f.harm, to) }
	}
	return n, nil
}

func (nw *network) strike(h harm, to *socket) {
	w, both := nw.w, []*socket{to, to.peer}
	w.note("fault: %s at byte %d of %v", h, to.total, to)
	// An outage is no excuse, unless it delays a dial or adds to another fault, or the
	// clock of a spin makes ticks come early.
	nw.struck++
	if harmless := h == hiccup && nw.darkUntil.IsZero() || h == outage && nw.struck == 1 && w.connected.Load() == 2 && !w.spin; !harmless {
		w.disturb(time.Now())
	}
	switch h {
	case reset, hangUp, silence:
		for _, s := range both {
			if h != silence {
				s.launch(flight{end: map[harm]error{reset: syscall.ECONNRESET, hangUp: io.EOF}[h]})
			}
			s.severed = true
		}
	case deafen:
		to.severed = true
	case hiccup:
		// Several in a row must still be short.
		to.stalled = later(to.stalled, time.Now().Add(to.dice.upTo(w.peerTimeout/16)+w.peerTimeout/16))
	case stall:
		until := time.Now().Add(time.Duration(to.dice.Int64N(int64(2 * w.peerTimeout))))
		to.stalled, to.peer.stalled = until, until
	case outage:
		nw.darkUntil = later(nw.darkUntil, time.Now().Add(w.drawOutage(to.dice)))
	case strand:
		to.stalled = later(to.stalled, time.Now().Add(to.dice.upTo(w.peerTimeout/4)+w.peerTimeout/4))
		to.peer.reset()
		to.peer.abort()
	case kill, unplug:
		pick(to.dice, both...).node.crash(h == unplug)
	}
}

// drawOutage returns the length of an outage that a connection must survive.
func (w *world) drawOutage(d dice) time.Duration {
	longest := w.peerTimeout * longestOutage / 100
	return pick(d, longest, time.Duration(d.Int64N(int64(longest))))
}

// afflict calls f, with the network's lock, for the far end of each connection from a node.
func (n *node) afflict(f func(to *socket)) {
	n.net.locked(func() {
		for _, s := range n.net.sockets {
			if s.node == n && !s.closed {
				f(s.peer)
			}
		}
	})
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// crash takes a node off the network. Its goroutines run on, and find everything
// broken, but nothing that they do is seen by any other.
func (n *node) crash(silently bool) {
	if n.dead() {
		return
	}
	nw := n.net
	nw.w.note("host %d crashes", n.host)
	close(n.crashed)
	var back time.Time
	if silently {
		back = time.Now().Add(time.Duration(nw.dice.Int64N(int64(2 * nw.w.peerTimeout))))
	}
	for _, s := range nw.sockets {
		if s.node == n {
			s.reset()
			s.peer.flights = s.peer.flights[:s.dice.IntN(len(s.peer.flights)+1)]
			s.peer.stalled = later(s.peer.stalled, back)
			s.peer.launch(flight{end: syscall.ECONNRESET})
			s.peer.severed = true
		}
	}
	if l := nw.listeners[n.host]; l != nil && l.node == n {
		l.unbind()
	}
}

// heal calls off the faults that have not struck.
func (nw *network) heal() { nw.locked(func() { nw.faults = nil }) }

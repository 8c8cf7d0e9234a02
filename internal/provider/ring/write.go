package ring

import (
	"math"
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/internal/race"
)

const (
	// ownAhead is how far ahead a writer takes lines back from the reader, so as not to wait for them.
	ownAhead = 4 * line
	// waryFor is how many messages are fenced after either side has been asleep.
	waryFor = 256
)

type writer struct {
	pos      uint64
	limit    uint64 // records may end here without a closer look
	lastPut  uint64 // the last message's tag
	read     uint64 // the peer's position, when last looked at
	reserved int
	refused  int  // one more than the length of the record that last found no room
	news     bool // records have been published since the last Flush

	fence    atomic.Uint32 // stored to for the order alone
	unfenced bool          // the last Put did not
	wary     uint64        // how many more must
}

// Put sends a message of up to MaxRecord less 8 bytes, or reports that there is no room.
// What is rare is left to calls that nothing follows, so that the rest stays in registers.
func (r *Ring) Put(tag uint64, b []byte) bool {
	h, n := uint64(Message)<<kindShift, len(b)
	if tag != r.lastPut {
		h, n = uint64(Tagged)<<kindShift, n+8
	}
	mine, pos, next := r.mine, r.pos, after(r.pos, n)
	if next > r.limit {
		return r.putWithRoom(tag, b, n)
	}
	record := mine.at(pos)
	to := unsafe.Add(record, headerSize)
	if h |= stamp(pos) | uint64(n); n != len(b) {
		*(*uint64)(to), r.lastPut, to = tag, tag, unsafe.Add(to, 8)
	}
	if mine.clear(next); short(len(b)) {
		moveShort(to, unsafe.Pointer(&b[0]), len(b))
	} else if len(b) >= minBulk {
		r.Copy(unsafe.Slice((*byte)(to), len(b)), b)
	} else if len(b) > 0 {
		copy(unsafe.Slice((*byte)(to), len(b)), b)
	}
	r.order.Release()
	if runtime.GOARCH == "amd64" && !race.Enabled {
		// Every store is a release there. An exchange would come late enough for a reader that
		// is polling to take the line back first.
		*(*uint64)(record) = h
		if r.unfenced = r.wary|r.asleep == 0; !r.unfenced {
			r.wary -= min(r.wary, 1)
			r.fence.Store(0)
		}
	} else {
		(*atomic.Uint64)(record).Store(h)
	}
	if r.pos, r.streak, r.resume = next, 0, 0; r.theirs.Sleep.Load() != 0 {
		r.ring(math.MaxUint64)
	} else if r.awaited { // taking lines ahead would only slow an exchange
		r.awaited = false
	} else if pos^next >= 2*line {
		own(mine.at(next&^(2*line-1) + ownAhead))
	}
	return true
}

//go:noinline
func (r *Ring) putWithRoom(tag uint64, b []byte, n int) bool { return r.tryRoom(n) && r.Put(tag, b) }

// Reserve returns room for a Packet of up to MaxRecord bytes, or nil.
func (r *Ring) Reserve(n int) []byte {
	if after(r.pos, n) > r.limit && !r.tryRoom(n) {
		return nil
	}
	r.reserved = n
	return r.record(n)
}

// Commit publishes the packet just reserved. A peer that is asleep hears of it at Flush.
func (r *Ring) Commit() {
	r.publish(Packet, r.reserved, after(r.pos, r.reserved))
	r.news, r.streak, r.resume = true, 0, 0
}

// Flush wakes the peer for what has been committed, and reports whether there was anything.
// It also wakes one that has gone to sleep just as the last message was put.
func (r *Ring) Flush() (news bool) {
	if news = r.news; news || r.unfenced {
		r.flush()
	}
	return news
}

func (r *Ring) flush() {
	if r.unfenced {
		r.fence.Store(0)
	}
	r.news, r.unfenced = false, false
	r.ring(math.MaxUint64)
}

// record returns the n bytes after the next header, for which there is room.
func (r *Ring) record(n int) []byte {
	return unsafe.Slice((*byte)(r.mine.at(r.pos+headerSize)), n)
}

func (r *Ring) tryRoom(n int) bool {
	ok := r.makeRoom(n)
	if !ok {
		r.refused = n + 1
	}
	return ok
}

// makeRoom moves the limit past a record of n bytes if it can, wrapping if need be.
func (r *Ring) makeRoom(n int) bool {
	if r.damaged {
		return false
	}
	read := r.theirs.Read.Load()
	if read < r.read || read > r.pos {
		r.Stop()
		return false
	}
	r.read = read
	// One line stays free, so that the place of the next header is never in use.
	free, at, size := read+Size-line, r.pos%Size, after(r.pos, n)-r.pos
	lapEnd := r.pos - at + Size
	early := size <= shortLap/4 && at+size > shortLap && r.pos-read <= 2*tellEvery
	if (early || r.pos+size > lapEnd) && after(lapEnd, n) <= free {
		r.publish(None, 0, lapEnd)
		at, size, lapEnd, r.news = 0, after(0, n), lapEnd+Size, true
	}
	r.limit = min(free, lapEnd, r.pos+max(size, shortLap-at%shortLap))
	return r.pos+size <= r.limit
}

// publish completes the record at the writer's position; the next will be at next.
func (r *Ring) publish(kind Kind, n int, next uint64) {
	r.mine.clear(next)
	r.order.Release()
	r.mine.header(r.pos).Store(stamp(r.pos) | uint64(kind)<<kindShift | uint64(n))
	r.pos = next
}

// clear sees that the place of the next header does not look like one.
func (h *Half) clear(next uint64) {
	if word := h.header(next); uint32(word.Load()>>32) == uint32(next/8) {
		word.Store(0)
	}
}

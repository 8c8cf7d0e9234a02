package shm

import (
	"sync/atomic"
	"unsafe"
)

// A segment. Words that change at different times are on different cache lines,
// 128 bytes apart for processors that fetch lines in pairs.
type segment struct {
	sleep  atomic.Uint64 // nonzero while the maker wants a doorbell
	closed atomic.Uint64
	_      [112]byte
	read   atomic.Uint64 // how far the maker has read the peer's ring
	_      [120]byte
	busy   atomic.Uint32 // the key of the grant that the maker is writing through
	_      [pageSize - 260]byte
	grants [maxGrants]atomic.Uint32 // the key of each open grant
	ring   [ringSize]byte
}

const (
	pageSize    = 4096
	segmentSize = int(unsafe.Sizeof(segment{}))

	ringSize  = 512 << 10
	line      = 64
	maxPacket = 32 << 10
	// A ring whose reader keeps up starts over after this much, so that a
	// connection with only small packets touches few pages.
	shortLap = 16 << 10
	// tellEvery is how far a reader goes before it says so.
	tellEvery = 4 << 10
)

// Positions count bytes from the ring's first use. A record starts on a cache
// line, and is a header followed by the packet:
//
//	63            32 31        30     29       0
//	| position / 64 | present | wrap | length |
//
// The reader polls the header where the next record will be, so a small packet
// costs it only the lines that hold the packet. A wrap record sends it to the
// ring's start. Old headers carry another position; old payload could look like
// anything, so the writer checks the place of the next header and clears it if
// it would be mistaken for one.
//
// Memory order. Go's atomics are sequentially consistent: a store is a release
// (STLR on arm64), a load an acquire (LDAR), and neither passes another atomic.
//   - The writer fills the packet and clears the next header before it stores the
//     header. The reader loads the header before it reads the packet or the next
//     header. So it sees both as they were left.
//   - The reader is done with a record before it stores read, and the writer loads
//     read before it reuses the space. So no packet changes while it is being read.
//   - A side that parks stores sleep and then looks at the ring (or at read) again;
//     the other stores a header (or read) and then loads sleep. All four are
//     atomic, so at least one sees the other, and no wake-up is lost.
//   - A copy into a granted region comes before the next header's store, so it is
//     visible to whoever sees that packet.
const (
	recordHeader = 8
	present      = 1 << 31
	wrap         = 1 << 30
	lengthMask   = wrap - 1
)

func stamp(pos uint64) uint64 { return pos/line<<32 | present }

// fresh reports whether h is the header of the record at pos.
func fresh(h, pos uint64) bool { return h&^(present-1) == stamp(pos) }

func recordSize(n int) uint64 { return uint64(recordHeader+n+line-1) &^ (line - 1) }

func (s *segment) header(pos uint64) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer(&s.ring[pos%ringSize&^7]))
}

// writer is the sending end of a ring.
type writer struct {
	pos      uint64
	limit    uint64 // records may end here without a closer look
	read     uint64 // the peer's position, when last looked at
	reserved int
}

// reserve returns room for a packet, or nil.
func (q *qp) reserve(n int) []byte {
	w := &q.out
	if w.pos+recordSize(n) > w.limit && !q.makeRoom(recordSize(n)) {
		return nil
	}
	w.reserved = n
	at := int(w.pos%ringSize) + recordHeader
	return q.mine.ring[at : at+n : at+n]
}

// makeRoom moves the limit past a record of this size if it can, wrapping if need be.
func (q *qp) makeRoom(size uint64) bool {
	w := &q.out
	if q.err != nil {
		return false
	}
	read := q.theirs.read.Load()
	if read < w.read || read > w.pos {
		q.fail(errScribbled)
		return false
	}
	w.read = read
	// One line stays free, so that the place of the next header is never in use.
	free, at := read+ringSize-line, w.pos%ringSize
	lapEnd := w.pos - at + ringSize
	short := size <= shortLap/4 && at+size > shortLap && w.pos-read <= 2*tellEvery
	if (short || w.pos+size > lapEnd) && lapEnd+size <= free {
		q.publish(wrap, lapEnd)
		at, lapEnd = 0, lapEnd+ringSize
	}
	w.limit = min(free, lapEnd, w.pos+max(size, shortLap-at%shortLap))
	return w.pos+size <= w.limit
}

// publish completes the record at the writer's position; the next will be at next.
func (q *qp) publish(header, next uint64) {
	if h := q.mine.header(next); fresh(h.Load(), next) {
		h.Store(0)
	}
	q.order.Release()
	q.mine.header(q.out.pos).Store(stamp(q.out.pos) | header)
	q.out.pos, q.news = next, true
}

// reader is the receiving end of a ring.
type reader struct {
	pos  uint64
	told uint64
}

// ready reports whether a record is waiting.
func (q *qp) ready() bool { return fresh(q.theirs.header(q.in.pos).Load(), q.in.pos) }

// receive delivers the records that are waiting, up to about one ring's worth.
func (q *qp) receive() {
	r := &q.in
	for more, stop := true, r.pos+ringSize; more && r.pos < stop; {
		h := q.theirs.header(r.pos).Load()
		if !fresh(h, r.pos) {
			return
		}
		q.order.Acquire()
		at, n := int(r.pos%ringSize), int(h&lengthMask)
		switch {
		case h&wrap != 0:
			r.pos += uint64(ringSize - at)
			stop += uint64(ringSize - at - line)
		case n > maxPacket || n > ringSize-recordHeader-at:
			q.fail(errScribbled)
			return
		default:
			at += recordHeader
			more = q.sink.Packet(q.theirs.ring[at : at+n : at+n])
			r.pos += recordSize(n)
		}
		if r.pos-r.told >= tellEvery {
			q.tell()
		}
	}
}

// tell lets the writer reuse what has been read.
func (q *qp) tell() {
	q.in.told = q.in.pos
	q.mine.read.Store(q.in.pos)
	if s := q.theirs.sleep.Load(); s&wantRoom != 0 {
		q.ringBell(s)
	}
}

package ring

import (
	"encoding/binary"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/weft/weft/internal/wait"
)

// A reader that has caught up with a stream takes each line from the writer before it is
// full. So after minStream messages with none sent back it then leaves the ring alone for a moment.
const (
	minStream   = 8
	streamPause = 4 * time.Microsecond
)

type reader struct {
	at, next uint64 // the record to read, and the one after it
	told     uint64
	lastGot  uint64        // the last message's tag
	streak   uint64        // messages taken since a record was sent
	awaited  bool          // the first of those was looked for in vain, as an answer is
	resume   time.Duration // when to look again, or 0
}

// Ready reports whether Peek has something to do.
func (r *Ring) Ready() bool { return r.damaged || fresh(r.theirs.header(r.at).Load(), r.at) }

// Peek returns the next record, which is valid until Skip, or None. The peer can change its bytes.
func (r *Ring) Peek() (b []byte, tag uint64, kind Kind) {
	h := r.theirs.header(r.at).Load()
	if !fresh(h, r.at) {
		return nil, 0, None
	}
	r.order.Acquire()
	kind, n := Kind(h>>kindShift&3), int(h&lengthMask)
	if kind == None || n > MaxRecord || n > Size-headerSize-int(r.at%Size) || kind == Tagged && n < 8 || r.damaged {
		if kind == None && r.wrap() {
			return r.Peek()
		}
		r.Stop()
		return nil, 0, None
	}
	r.next, b = after(r.at, n), unsafe.Slice((*byte)(r.theirs.at(r.at+headerSize)), n)
	if kind == Packet {
		return b, 0, kind
	}
	if kind == Tagged {
		b, r.lastGot = b[8:], binary.NativeEndian.Uint64(b)
	}
	return b, r.lastGot, kind
}

// What Take returns in place of a length.
const (
	Empty = -1 // there is no record
	Other = -2 // there is one for Peek
)

// Take is Peek, a copy and Skip if the next record is a message that fits in buf, has at most
// so many bytes, and has the tag but for the ignored bits. It returns its length and its tag.
func (r *Ring) Take(buf []byte, most int, tag, ignore uint64) (int, uint64) {
	if r.resume != 0 {
		return r.takeAfterPause(buf, most, tag, ignore)
	}
	at := r.at
	record := r.theirs.at(at)
	// For a Message that is fresh, this leaves the length.
	h := (*atomic.Uint64)(record).Load() ^ (stamp(at) | uint64(Message)<<kindShift)
	n, from, got := int(h), unsafe.Add(record, headerSize), r.lastGot
	switch {
	case h <= lengthMask:
		r.order.Acquire()
	case h >= present:
		if r.streak == 0 { // an answer's two lines then cross side by side
			(*atomic.Uint64)(unsafe.Add(record, line)).Load()
			r.awaited = true
		} else if r.streak > minStream {
			r.pause()
		}
		return Empty, 0
	case Kind(h>>kindShift)^Message == Tagged:
		r.order.Acquire()
		h &= lengthMask
		n, from, got = int(h)-8, unsafe.Add(from, 8), *(*uint64)(from)
	case Kind(h>>kindShift)^Message == None:
		return r.takeAfterWrap(buf, most, tag, ignore)
	default:
		return Other, 0
	}
	if uint(n) > uint(len(buf)) || n > most || (got^tag)&^ignore != 0 || at%Size+h > Size-headerSize {
		return Other, 0
	}
	r.at, r.streak, r.lastGot = after(at, int(h)), r.streak+1, got
	if short(n) {
		moveShort(unsafe.Pointer(unsafe.SliceData(buf)), from, n)
	} else {
		copy(buf[:n], unsafe.Slice((*byte)(from), n))
	}
	if r.awaited && r.streak == 1 {
		own(r.mine.at(r.pos)) // from the peer, which is polling them, so that they are here by the next Put
	}
	if r.at-r.told >= tellEvery {
		r.tell()
	}
	return n, got
}

//go:noinline
func (r *Ring) pause() { r.streak, r.resume = minStream, wait.Now()+streamPause }

//go:noinline
func (r *Ring) takeAfterPause(buf []byte, most int, tag, ignore uint64) (int, uint64) {
	for wait.Now() < r.resume {
	}
	r.resume = 0
	return r.Take(buf, most, tag, ignore)
}

//go:noinline
func (r *Ring) takeAfterWrap(buf []byte, most int, tag, ignore uint64) (int, uint64) {
	if r.order.Acquire(); !r.wrap() {
		return Other, 0
	}
	return r.Take(buf, most, tag, ignore)
}

// wrap follows a wrap record, unless that is at the start of a lap and so makes no sense.
func (r *Ring) wrap() bool {
	if r.at%Size == 0 || r.damaged {
		return false
	}
	r.next = r.at - r.at%Size + Size
	r.Skip()
	return true
}

// Skip is done with the record that Peek has returned.
func (r *Ring) Skip() {
	if r.at = r.next; r.at-r.told >= tellEvery {
		r.tell()
	}
}

// tell lets the writer reuse what has been read.
func (r *Ring) tell() {
	r.told = r.at
	r.mine.Read.Store(r.at)
	r.ring(wantRoom)
}

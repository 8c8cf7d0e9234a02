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
	streamPause = 2 * time.Microsecond
)

type reader struct {
	at, next uint64 // the record to read, and the one after it
	told     uint64
	streak   uint64        // messages taken since a record was sent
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
		return r.peekOdd(kind)
	}
	r.next, b = after(r.at, n), unsafe.Slice((*byte)(r.theirs.at(r.at+headerSize)), n)
	if kind == Tagged {
		return b[8:], binary.NativeEndian.Uint64(b), kind
	}
	return b, 0, kind
}

// Receive is room for a message that has Tag, but for the Ignore bits.
type Receive struct {
	Buf         []byte
	Tag, Ignore uint64 // Take leaves the message's own Tag, and its length in N
	N           int
	ID          uint64 // the caller's
}

// Take is Peek, a copy and Skip for each receive in turn, for as long as the next record is a
// message that fits. Each must also fit in credit, from which it takes its length and cost more.
// Take returns how many it has filled, their bytes, and whether it stopped for lack of a record.
func (r *Ring) Take(rs []Receive, credit, cost int) (count, bytes int, empty bool) {
	if r.resume != 0 {
		for wait.Now() < r.resume {
		}
		r.resume = 0
	}
	at, theirs := r.at, r.theirs
	for ; count < len(rs); count++ {
		record, to := theirs.at(at), &rs[count]
		h := (*atomic.Uint64)(record).Load() ^ stamp(at)
		if h >= present {
			empty = true
			break
		}
		r.order.Acquire()
		size, tagged := int(h&lengthMask), h>>kindShift&1
		n, tag := size-8*int(tagged), *(*uint64)(unsafe.Add(record, headerSize))&-tagged
		if credit -= n + cost; Kind(h>>kindShift) < Message || uint(n) > uint(len(to.Buf)) || (tag^to.Tag)&^to.Ignore != 0 ||
			credit|(Size-headerSize-int(at%Size)-size) < 0 {
			break
		}
		to.Tag, to.N, bytes, at = tag, n, bytes+n, after(at, size)
		if from := unsafe.Add(record, headerSize+size-n); short(n) {
			moveShort(unsafe.Pointer(unsafe.SliceData(to.Buf)), from, n)
		} else {
			copy(to.Buf, unsafe.Slice((*byte)(from), n))
		}
	}
	if r.at = at; at-r.told >= tellEvery {
		r.tell()
	}
	if r.streak += uint64(count); empty && r.streak > minStream {
		r.streak, r.resume = minStream, wait.Now()+streamPause
	}
	return count, bytes, empty
}

// peekOdd follows a wrap. Any other odd record is damage, as is a wrap at the start of a lap.
func (r *Ring) peekOdd(kind Kind) ([]byte, uint64, Kind) {
	if kind != None || r.at%Size == 0 || r.damaged {
		r.Stop()
		return nil, 0, None
	}
	r.next = r.at - r.at%Size + Size
	r.Skip()
	return r.Peek()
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

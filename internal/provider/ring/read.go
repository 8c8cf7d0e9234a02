package ring

import (
	"encoding/binary"
	"unsafe"
)

type reader struct {
	at, next uint64 // the record to read, and the one after it
	told     uint64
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
		return b[8:], binary.LittleEndian.Uint64(b), kind
	}
	return b, 0, kind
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

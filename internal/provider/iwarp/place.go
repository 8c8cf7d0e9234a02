package iwarp

import (
	"fmt"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/iwarp/wire"
)

// segment is a frame of a write, read response or send whose payload is being placed.
type segment struct {
	wire.Header
	size, left int    // of the payload
	dropped    bool   // a write to a region that has closed or faulted
	placed     []byte // where Sink.Place wants a packet
}

// admit checks a segment's header against the state of the connection. Writes
// are checked by destination, each time that they touch their region.
func (q *qp) admit(s *segment, frame []byte) bool {
	switch s.Op {
	case wire.OpWrite:
		return true
	case wire.OpReadResponse:
		return q.checkResponse(s, frame)
	default:
		return q.checkSend(&s.Header, s.size, frame)
	}
}

func (q *qp) checkSend(h *wire.Header, n int, frame []byte) bool {
	switch {
	case h.MSN != q.packets+1:
		q.terminate(wire.BadMSN, frame, fmt.Sprintf("sent message %d in place of %d", h.MSN, q.packets+1))
	case h.Offset != uint64(q.assembled):
		q.terminate(wire.BadOffset, frame, fmt.Sprintf("went on at byte %d of a message in place of %d", h.Offset, q.assembled))
	case n > q.maxMessage-q.assembled:
		q.terminate(wire.TooLong, frame, fmt.Sprintf("sent a message of more than %d bytes", q.maxMessage))
	case !h.Last && !q.foreign:
		q.terminate(wire.TooLong, frame, "sent a packet of more than one frame")
	default:
		return true
	}
	return false
}

func (q *qp) checkResponse(s *segment, frame []byte) bool {
	if q.reads.n == 0 {
		q.terminate(wire.BadOpcode, frame, "answered a read that was not asked")
		return false
	}
	r := q.reads.at(0)
	missing := int(r.size - r.got)
	switch {
	case s.size > 0 && s.STag != localSTag:
		q.terminate(wire.TaggedBadSTag, frame, fmt.Sprintf("answered a read with key %#x", s.STag))
	case s.size > missing || s.size > 0 && s.Offset != uint64(r.got):
		q.terminate(wire.TaggedOutOfBounds, frame, fmt.Sprintf("answered a read of %d bytes with %d at %d", r.size, s.size, s.Offset))
	case s.Last && s.size < missing && (s.size > 0 || q.foreign):
		q.terminate(wire.StreamBroken, frame, fmt.Sprintf("ended a read response %d bytes early", missing-s.size))
	default:
		return true
	}
	return false
}

// destination returns where the s.left bytes still to come belong, of which there
// must be some. It returns nil if they are dropped or the QP has failed.
func (q *qp) destination(s *segment) []byte {
	done := s.size - s.left
	switch {
	case s.dropped:
		return nil
	case s.Op == wire.OpWrite:
		b, v := q.access(s.STag, s.Offset, uint32(s.size), memory.Write)
		if v == memory.OK {
			return b[done:]
		}
		if s.dropped = q.forgivable(v); !s.dropped {
			q.terminate(refusal(v, wire.TaggedBadSTag, wire.TaggedOutOfBounds), s.Append(nil, s.size),
				fmt.Sprintf("wrote %d bytes at %#x with key %#x", s.size, s.Offset, s.STag))
		}
		return nil
	case s.Op == wire.OpReadResponse:
		if r := q.reads.at(0); !r.dropped {
			return r.buf[r.got:][done:s.size]
		}
		return nil
	case s.placed != nil:
		return s.placed[done-provider.HeadSize:][:s.left]
	}
	if need := q.assembled + s.size; q.assembly == nil || len(*q.assembly) < need {
		larger := borrow(need)
		if q.assembly != nil {
			copy(*larger, (*q.assembly)[:q.assembled])
			giveBack(&q.assembly)
		}
		q.assembly = larger
	}
	return (*q.assembly)[q.assembled:][done:s.size]
}

func (q *qp) Divert(room []byte) { q.current.placed = room }

// place copies b, the next part of the payload, out of staging.
func (q *qp) place(s *segment, b []byte) {
	if len(b) == 0 {
		return
	}
	if dst := q.destination(s); !q.guards(s) {
		copy(dst, b)
	} else if q.region.Touch(func() { copy(dst, b) }) != memory.OK {
		q.destination(s) // which now refuses it
	}
	if q.err == nil {
		q.took(s, len(b))
	}
}

// guards reports whether the destination just found for s is in a region that may fault.
func (q *qp) guards(s *segment) bool {
	return s.Op == wire.OpWrite && q.region != nil && q.region.Guarded()
}

// took accounts for the next n bytes of the payload.
func (q *qp) took(s *segment, n int) {
	if s.left -= n; s.Op == wire.OpWrite && n > 0 {
		q.activity |= provider.Served
	}
	q.bulk++
}

// finish acts on a segment that is whole and sound, and reports whether the sink wants more.
func (q *qp) finish(s *segment) (more bool) {
	switch {
	case s.Op == wire.OpWrite:
		if s.dropped && !q.reported {
			q.sink.Refused(s.STag)
		}
		q.midTagged, q.reported = !s.Last, !s.Last && (s.dropped || q.reported)
	case s.Op == wire.OpReadResponse:
		q.reads.at(0).got += uint32(s.size)
		if q.midTagged = !s.Last; s.Last {
			q.finishRead()
		}
	case s.placed != nil:
		q.packets++
		return q.sink.Placed()
	case !s.Last:
		q.assembled, q.midSend = q.assembled+s.size, true
	default:
		packet := q.staging[:0:0]
		if n := q.assembled + s.size; n > 0 {
			packet = (*q.assembly)[:n:n]
		}
		more = q.deliver(packet)
		q.assembled, q.midSend = 0, false
		giveBack(&q.assembly)
		return more
	}
	return true
}

func (q *qp) finishRead() {
	r := q.reads.at(0)
	id, dropped, short := r.id, r.dropped, r.got < r.size
	q.reading -= int(r.size)
	switch q.reads.pop(); {
	case dropped:
	case short:
		q.sink.Done(id, errClosed)
	default:
		q.sink.Done(id, nil)
	}
	q.madeRoom()
}

func (q *qp) deliver(packet []byte) (more bool) {
	q.packets++
	if q.rtr != 0 { // this empty send only said "ready to receive"
		q.rtr = 0
		return true
	}
	return q.sink.Packet(packet)
}

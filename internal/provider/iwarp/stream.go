package iwarp

import (
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/iwarp/wire"
)

const (
	smallStream = 2 << 10   // the buffer that a stream keeps
	largeStream = 512 << 10 // the one it borrows: maxCopied and a frame, with room to slide
	// frameRoom is what a frame needs besides its payload. AppendTrailer writes 8 bytes.
	frameRoom = wire.UntaggedSize + 8
	maxVector = 2*maxRefs + 2
)

// stream is a queue of frames on their way to the socket. Headers, trailers and
// small payloads lie end to end in one buffer; a large payload stays where it is,
// and a ref says where it belongs. A position counts every byte ever queued.
type stream struct {
	crc        bool
	head, tail uint64 // the positions of the first unsent byte, and of the end
	edge       uint64 // the first position from head on that is between frames
	buf        []byte // buf[off:] is unsent
	off        int
	open       int // the length of the last frame without its trailer, while it has no CRC and may grow
	refs       fifo[ref]
	small      []byte
	large      *[]byte
}

// ref is the unsent part of a payload that is not in the stream's buffer.
type ref struct {
	b    []byte
	pos  uint64
	kept *[]byte // holds b, once it has been copied
	id   uint32
	last bool // sending it completes id
	// shared says that peers can write to b, so its CRC must be of a copy.
	shared bool
	// The CRC is left until just before the payload is sent, so that it is read
	// from memory only once. Until then trailer is its trailer's size, and sum
	// covers what precedes it in the frame.
	trailer uint8
	sum     uint32
}

func (s *stream) queued() int { return int(s.tail - s.head) }
func (s *stream) copied() int { return len(s.buf) - s.off }

// grow makes room in the buffer for a frame with n bytes of payload.
func (s *stream) grow(n int) {
	if s.seal(); cap(s.buf)-len(s.buf) < n+frameRoom {
		s.move(n + frameRoom)
	}
}

// seal finishes the open frame, if there is one.
func (s *stream) seal() {
	if s.open > 0 && s.crc {
		wire.Seal(0, s.buf[len(s.buf)-s.open-wire.TrailerSize(s.open):])
	}
	s.open = 0
}

// extend lengthens the open frame by n bytes, and returns its payload.
func (s *stream) extend(n int) []byte {
	if cap(s.buf)-len(s.buf) < n+frameRoom {
		s.move(n + frameRoom)
	}
	before := len(s.buf)
	start := before - s.open - wire.TrailerSize(s.open)
	s.open += n
	wire.SetLength(s.buf[start:], s.open)
	s.buf = wire.AppendTrailer(s.buf[:start+s.open], s.open)
	s.tail += uint64(len(s.buf) - before)
	return s.buf[start+wire.UntaggedSize : start+s.open : start+s.open]
}

func (s *stream) move(n int) {
	to := s.buf
	switch {
	case s.large != nil:
	case s.copied()+n > smallStream:
		s.large = borrow(largeStream)
		to = *s.large
	case s.small == nil:
		s.small = make([]byte, 0, smallStream)
		to = s.small
	}
	s.buf, s.off = append(to[:0], s.buf[s.off:]...), 0
}

// reserve returns the place for the first n bytes of the next untagged payload.
func (s *stream) reserve(n int) []byte {
	s.grow(n)
	at := len(s.buf) + wire.UntaggedSize
	return s.buf[at : at+n : at+n]
}

// addReserved queues a frame whose payload is the n bytes just reserved, and leaves it open.
func (s *stream) addReserved(h *wire.Header, n int) {
	start := len(s.buf)
	b := h.Append(s.buf, n)
	b = wire.AppendTrailer(b[:len(b)+n], n)
	s.buf, s.open = b, wire.UntaggedSize+n
	s.tail += uint64(len(b) - start)
}

// addCopy queues a frame with a copy of payload.
func (s *stream) addCopy(h *wire.Header, payload []byte) {
	s.grow(len(payload))
	start := len(s.buf)
	s.buf = wire.AppendFrame(s.buf, h, payload, s.crc)
	s.tail += uint64(len(s.buf) - start)
}

// addRef queues a frame whose payload is the reserved bytes, if any, and then r.b.
func (s *stream) addRef(h *wire.Header, reserved int, r ref) {
	s.grow(reserved)
	start, n := len(s.buf), reserved+len(r.b)
	b := h.Append(s.buf, n)
	b = b[:len(b)+reserved]
	r.pos = s.tail + uint64(len(b)-start)
	if s.crc {
		r.sum, r.trailer = wire.Sum(0, b[start:]), uint8(wire.TrailerSize(n))
	}
	s.refs.push(r)
	s.buf = wire.AppendTrailer(b, n)
	s.tail += uint64(len(s.buf) - start + len(r.b))
}

// restOfFrame returns the unsent size of the frame at the head.
func (s *stream) restOfFrame() int {
	if s.edge > s.head {
		return int(s.edge - s.head)
	}
	return wire.FrameSize(s.buf[s.off:])
}

// gather appends to v the pieces of the next n bytes, as far as maxVector allows,
// and returns their size.
func (s *stream) gather(v [][]byte, n int) ([][]byte, int) {
	pos, end, off := s.head, s.head+uint64(n), s.off
	for i := 0; pos < end && len(v)+2 <= maxVector; i++ {
		if i == s.refs.n || s.refs.at(i).pos >= end {
			return append(v, s.buf[off:off+int(end-pos)]), n
		}
		r := s.refs.at(i)
		if run := int(r.pos - pos); run > 0 {
			v = append(v, s.buf[off:off+run])
			off += run
		}
		if r.trailer != 0 {
			if r.shared {
				r.keep()
			}
			wire.Seal(wire.Sum(r.sum, r.b), s.buf[off:off+int(r.trailer)])
			r.trailer = 0
		}
		k := min(len(r.b), int(end-r.pos))
		if k > 0 {
			v = append(v, r.b[:k])
		}
		pos = r.pos + uint64(k)
	}
	return v, int(pos - s.head)
}

// advance drops n bytes that have been sent, and completes the work that they end.
func (s *stream) advance(n int, sink provider.Sink) {
	end := s.head + uint64(n)
	if end == s.tail {
		s.edge = end
	}
	for s.head < end {
		stop := end
		if s.refs.n > 0 {
			stop = min(stop, s.refs.at(0).pos)
		}
		for s.edge < stop {
			s.edge += uint64(wire.FrameSize(s.buf[s.off+int(s.edge-s.head):]))
		}
		s.off += int(stop - s.head)
		if s.head = stop; stop == end {
			break
		}
		r := s.refs.at(0)
		k := min(len(r.b), int(end-stop))
		s.head += uint64(k)
		if k < len(r.b) {
			r.b, r.pos = r.b[k:], s.head
			break
		}
		giveBack(&r.kept)
		if sent := s.refs.pop(); sent.last {
			sink.Done(sent.id, nil)
		}
	}
	s.settle()
}

// truncate drops the frames from pos on, none of which has begun to leave.
func (s *stream) truncate(pos uint64) {
	n := int(s.tail - pos)
	for s.refs.n > 0 && s.refs.at(s.refs.n-1).pos >= pos {
		n -= len(s.refs.popLast().b)
	}
	s.buf, s.tail = s.buf[:len(s.buf)-n], pos
	s.settle()
}

// settle goes back to the small buffer if the stream is empty.
func (s *stream) settle() {
	if s.head == s.tail {
		s.buf, s.off = s.small, 0
		giveBack(&s.large)
	}
}

// discard drops everything.
func (s *stream) discard() {
	for s.refs.n > 0 {
		r := s.refs.pop()
		giveBack(&r.kept)
	}
	s.head, s.edge, s.open = s.tail, s.tail, 0
	s.settle()
}

// free gives up the storage of a stream that has been discarded.
func (s *stream) free() { s.buf, s.small, s.refs = nil, nil, fifo[ref]{} }

// keep replaces the payload by a copy.
func (r *ref) keep() {
	if r.kept == nil {
		r.kept = borrow(len(r.b))
		r.b = append((*r.kept)[:0], r.b...)
	}
}

package iwarp

import (
	"errors"
	"io"
	"syscall"

	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/iwarp/wire"
)

const (
	stagingSize = 16 << 10
	// largeStaging is borrowed while many short frames arrive, or long ones with a CRC, since
	// none may be placed before all of it has been checked.
	largeStaging = 256 << 10
	// smallFrame is the longest frame that waits in staging until it is whole even
	// without a CRC: for these a copy costs less than a system call of their own.
	smallFrame = stagingSize/2 + 64
	// bulkFrame is the size from which a frame is likely followed by another
	// like it, so that only that one's start is read along with it.
	bulkFrame = 32 << 10
	// longFrame is the size from which frames are better read to their places than many at a time.
	longFrame = 48 << 10
	// frameStart is as much of a frame as it takes to know where the rest goes.
	frameStart = wire.UntaggedSize + provider.HeadSize
	// A Poll reads about callBudget bytes, in at most maxReceives system calls.
	maxReceives = 20
)

// receiver is the state of the socket's receiving side.
type receiver struct {
	staging []byte // staging[from:to] is received and not yet used
	from    int
	to      int
	small   []byte  // staging, unless large is
	large   *[]byte // or nil
	current segment
	bulk    uint64

	wide     bool // the last Poll that found anything found much, in frames that are not long
	metLong  bool // this one has met a long frame
	heard    bool // a frame has come
	paused   bool
	stalled  bool // a packet is waiting for the pause to end
	leftover bool // Poll stopped with frames perhaps left in staging

	packets   uint32  // the MSN of the last whole send
	assembly  *[]byte // holds a send that came in pieces
	assembled int
	midSend   bool // a send is incomplete
	midTagged bool // a write or response is
	reported  bool // the current write was reported as refused
}

// receive reads and acts on what the socket has, up to a bound.
func (q *qp) receive() {
	if q.stalled || q.leftover && !q.consume() {
		return
	}
	total := 0
	if q.metLong = q.metLong || q.current.size >= longFrame; q.wide {
		q.widen()
	}
	for calls := 0; calls < maxReceives && total < callBudget; calls++ {
		n, full := q.fill()
		if n == 0 {
			if q.tls != nil && q.tls.fetched { // part of a record
				q.activity, q.bulk = q.activity|provider.Moved|provider.Heard, q.bulk+1
			}
			break
		}
		q.activity |= provider.Moved | provider.Heard
		more := q.consume()
		if total += n; q.to > q.from || q.current.size > 0 {
			q.bulk++
		}
		// After a short read the socket is empty, and asking again would only add latency.
		if !more || !full {
			break
		} else if q.current.size == 0 && !q.metLong {
			q.widen()
		}
	}
	if total > 0 {
		q.wide, q.metLong = total >= stagingSize && !q.metLong, q.metLong && q.midTagged // a long write's short end is no sign
	}
	if q.large != nil && q.from == q.to {
		q.staging, q.from, q.to = q.small, 0, 0
		giveBack(&q.large)
	}
}

// widen moves to the large staging buffer.
func (q *qp) widen() {
	if q.large == nil {
		q.large = borrow(largeStaging)
		q.staging, q.from, q.to = *q.large, 0, copy(*q.large, q.staging[q.from:q.to])
	}
}

// fill reads from the socket once. It returns the number of bytes, and whether
// that was all it had room for.
func (q *qp) fill() (n int, full bool) {
	if q.from > 0 && (q.large == nil || q.from == q.to || len(q.staging)-q.to < largeStaging/2) {
		q.from, q.to = 0, copy(q.staging, q.staging[q.from:q.to])
	}
	var direct []byte
	s := &q.current
	if s.left > 0 { // then staging is empty
		if direct = q.destination(s); q.err != nil {
			return 0, false
		} else if q.guards(s) {
			direct = nil
			q.widen()
		}
	}
	ahead := q.staging[q.to:]
	first, second := ahead, []byte(nil)
	if direct != nil {
		if s.size >= bulkFrame {
			ahead = ahead[:wire.TrailerSize(s.size)+frameStart]
		}
		first, second = direct, ahead
	}
	n, err := q.sock.read(first, second)
	if n > 0 || err != nil {
		q.order.Acquire()
	}
	placed := min(n, len(direct))
	if q.to += n - placed; direct != nil {
		q.took(s, placed)
	}
	if err != nil || n == 0 && q.sendErr != nil {
		q.lost(err)
	}
	return n, n == len(direct)+len(ahead)
}

// lost fails the QP once everything received has been used. err is nil if only
// sending has failed.
func (q *qp) lost(err error) {
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		q.fail(lostError(err))
	case err == nil || q.sendErr != nil && !errors.Is(portable(q.sendErr), syscall.EPIPE):
		// A send that meets a reset takes the error, and leaves what looks like a clean end.
		q.fail(lostError(q.sendErr))
	case q.to > q.from || q.current.size > 0 || q.midSend || q.midTagged:
		q.fail(errCut)
	default:
		q.fail(errEOF)
	}
}

// consume acts on what is in staging, and reports whether Poll may go on.
func (q *qp) consume() bool {
	q.leftover = false
	for q.to > q.from {
		b := q.staging[q.from:q.to]
		var used int
		more := true
		switch {
		case q.current.size > 0:
			used, more = q.continueFrame(b)
		case len(b) < wire.LengthSize:
		case len(b) >= wire.FrameSize(b):
			used, more = q.wholeFrame(b[:wire.FrameSize(b)])
		case wire.FrameSize(b) <= smallFrame:
		case q.crc:
			q.widen()
		case len(b) >= frameStart:
			used = q.beginFrame(b)
		}
		if q.err != nil {
			return false
		}
		if used == 0 {
			return !q.stalled
		}
		q.from += used
		q.activity |= provider.Moved
		if !more {
			q.leftover = q.to > q.from
			return false
		}
	}
	return true
}

// wholeFrame acts on a frame that is all in staging. It returns the bytes used,
// and whether the sink wants more.
func (q *qp) wholeFrame(frame []byte) (used int, more bool) {
	if q.crc && !wire.Intact(frame) {
		q.terminate(wire.BadCRC, nil, "sent a frame that arrived damaged")
		return 0, false
	}
	var s segment
	h := &s.Header
	n, ok := q.parse(h, frame)
	if !ok || q.stalls(h) {
		return 0, false
	}
	start := h.Size()
	payload := frame[start : start+n : start+n]
	switch {
	case h.Op.IsSend() && h.Last && !q.midSend:
		return len(frame), q.checkSend(h, n, frame) && q.deliver(payload)
	case len(frame) > smallFrame && q.oversized(h, frame):
		return 0, false
	case h.Op == wire.OpReadRequest:
		q.takeRequest(h, frame, payload)
		return len(frame), true
	case h.Op == wire.OpTerminate:
		q.takeTerminate(payload)
		return 0, false
	}
	if s.size, s.left = n, n; !q.admit(&s, frame) {
		return 0, false
	}
	q.place(&s, payload)
	return len(frame), q.err == nil && q.finish(&s)
}

// beginFrame starts on a large frame without a CRC, of which b is only the first part,
// and returns the bytes used.
func (q *qp) beginFrame(b []byte) int {
	var h wire.Header
	n, ok := q.parse(&h, b)
	if !ok || q.oversized(&h, b) {
		return 0
	}
	s := &q.current
	*s = segment{Header: h, size: n, left: n}
	if !q.admit(s, b) {
		return 0
	}
	used := h.Size()
	if h.Op.IsSend() && !q.foreign {
		if s.placed = q.sink.Place(b[used:frameStart:frameStart], n-provider.HeadSize); s.placed != nil {
			s.left, used = n-provider.HeadSize, frameStart
		}
	}
	return used
}

// oversized refuses a large frame of a kind that is always small.
func (q *qp) oversized(h *wire.Header, frame []byte) bool {
	if h.Op.Tagged() || h.Op.IsSend() {
		return false
	}
	q.terminate(wire.TooLong, frame, "sent an oversized read request or Terminate")
	return true
}

// continueFrame uses b for the payload or else the trailer of the current frame.
func (q *qp) continueFrame(b []byte) (used int, more bool) {
	s := &q.current
	if s.left > 0 {
		used = min(len(b), s.left)
		q.place(s, b[:used])
		return used, true
	}
	used = wire.TrailerSize(s.size)
	if len(b) < used || q.stalls(&s.Header) {
		return 0, true
	}
	more = q.finish(s)
	*s = segment{}
	return used, more
}

func (q *qp) parse(h *wire.Header, frame []byte) (n int, ok bool) {
	n, fault := h.Parse(frame)
	if fault != wire.NoFault {
		q.terminate(fault, frame, "sent a malformed frame")
		return 0, false
	}
	if n >= longFrame {
		q.metLong = true
	}
	if !q.heard {
		q.heard, q.held = true, q.shut
		q.stopTimer()
		if q.rtr != wire.RTRSend || !h.Op.IsSend() || n > 0 || !h.Last {
			q.rtr = 0
		}
	}
	return n, true
}

// stalls reports whether a frame must wait because it would deliver a packet during a pause.
func (q *qp) stalls(h *wire.Header) bool {
	q.stalled = q.paused && h.Op.IsSend() && h.Last
	return q.stalled
}

func (q *qp) takeTerminate(payload []byte) {
	cause, ok := wire.ParseTerminate(payload)
	if !ok {
		cause = wire.NoFault
	}
	q.fail(terminated(cause))
}

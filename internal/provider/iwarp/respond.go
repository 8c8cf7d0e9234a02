package iwarp

import (
	"fmt"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/iwarp/wire"
)

// responder is the state of the peer's reads.
//
// A region may be closed and unmapped between two calls of the QP, so responses
// point into one only during a single write to the socket. Afterwards the rest of
// a half-sent frame is copied, and frames that did not begin to leave are taken
// back, to be made again.
type responder struct {
	requests  fifo[wire.ReadRequest]
	answered  uint32 // how much of the first request is in responses, or sent
	readsIn   uint32 // the MSN of the last request
	responses stream
	marks     []mark
}

// mark is a point between frames to which the responses can be taken back.
type mark struct {
	pos      uint64
	requests int32  // the requests answered wholly before it
	answered uint32 // and how much of the next
}

func (q *qp) midResponse() bool  { return q.answered > 0 || q.responses.queued() > 0 }
func (q *qp) owesResponse() bool { return q.requests.n > 0 || q.responses.queued() > 0 }

// takeRequest queues the read request in frame.
func (q *qp) takeRequest(h *wire.Header, frame, payload []byte) {
	r, ok := wire.ParseReadRequest(payload)
	switch {
	case h.MSN != q.readsIn+1:
		q.terminate(wire.BadMSN, frame, fmt.Sprintf("sent read request %d in place of %d", h.MSN, q.readsIn+1))
	case h.Offset != 0:
		q.terminate(wire.BadOffset, frame, "sent a read request in pieces")
	case !ok || !h.Last:
		q.terminate(wire.StreamBroken, frame, "sent a read request of the wrong size")
	case q.requests.n == maxReads:
		q.terminate(wire.StreamBroken, frame, fmt.Sprintf("had more than %d reads under way", maxReads))
	default:
		q.readsIn++
		kept := q.requests.add()
		kept.SinkOffset, kept.SourceOffset, kept.SinkSTag, kept.SourceSTag, kept.Size = r.SinkOffset, r.SourceOffset, r.SinkSTag, r.SourceSTag, r.Size
		q.activity |= provider.Served
		q.source(q.requests.n - 1) // a bad request must stop the frames that follow it
	}
}

// source returns the bytes that request i asks for. It returns none if the read
// is refused, which may fail the QP.
func (q *qp) source(i int) []byte {
	r := q.requests.at(i)
	if r.Size == 0 {
		return nil
	}
	b, v := q.access(r.SourceSTag, r.SourceOffset, r.Size, memory.Read)
	if v == memory.OK || q.forgivable(v) {
		return b
	}
	h := wire.Header{Op: wire.OpReadRequest, Last: true, MSN: q.readsIn - uint32(q.requests.n-1-i)}
	q.terminate(refusal(v, wire.BadSTag, wire.OutOfBounds), r.Append(h.Append(nil, wire.ReadRequestSize)),
		fmt.Sprintf("read %d bytes at %#x with key %#x", r.Size, r.SourceOffset, r.SourceSTag))
	return nil
}

// refusal returns the cause for a verdict. Reads and writes have their own for
// keys and ranges, because different layers check them.
func refusal(v memory.Verdict, badKey, badRange wire.Cause) wire.Cause {
	switch v {
	case memory.NoRight:
		return wire.NoRight
	case memory.OutOfBounds:
		return badRange
	default:
		return badKey
	}
}

// serve makes one write of responses, and returns its size. It begins to answer
// further requests only if more is set.
func (q *qp) serve(more bool) int {
	s := &q.responses
	at := q.frameResponses(more)
	if q.err != nil {
		return 0
	}
	n := q.write(s, s.queued())
	for _, m := range q.marks {
		if m.pos >= s.head {
			s.truncate(m.pos)
			at = m
			break
		}
	}
	for i := range s.refs.n {
		s.refs.at(i).keep()
	}
	for range at.requests {
		q.requests.pop()
	}
	q.answered = at.answered
	if n > 0 {
		q.served = true
		q.activity |= provider.Served
	}
	return n
}

// frameResponses queues a batch of responses, with a mark before each frame that
// points into a region, and returns how far it got.
func (q *qp) frameResponses(more bool) mark {
	s, at := &q.responses, mark{answered: q.answered}
	q.marks = q.marks[:0]
	room := func() bool { return s.queued() < batchSize && s.copied() < maxCopiedWork && s.refs.n < maxRefsLong }
	for int(at.requests) < q.requests.n && (more || at.answered > 0) && room() && q.err == nil {
		r := *q.requests.at(int(at.requests))
		rest := q.source(int(at.requests))
		if q.err != nil {
			break
		}
		// A refused read has nothing left, so its response ends early.
		rest = rest[min(int(at.answered), len(rest)):]
		if at.answered == 0 && s.queued() > batchSize/2 && s.queued()+len(rest) > batchSize {
			break // better whole in the next batch than with a scrap in this one
		}
		h := wire.Header{Op: wire.OpReadResponse, STag: r.SinkSTag}
		for !h.Last && room() {
			h.Offset = r.SinkOffset + uint64(at.answered)
			payload := q.cut(&h, &rest)
			switch {
			case len(payload) > 0 && q.region.Guarded():
				q.addGuarded(&h, payload)
			case q.crc || len(payload) <= copyLimit: // the owner may be changing the memory, so a CRC must be of a copy
				s.addCopy(&h, payload)
			default:
				at.pos = s.tail
				q.marks = append(q.marks, at)
				s.addRef(&h, 0, ref{b: payload})
			}
			at.answered += uint32(len(payload))
		}
		if h.Last {
			at.requests, at.answered = at.requests+1, 0
		}
	}
	return at
}

// addGuarded queues a copy of a response from a region that may fault. If it does, the response ends there.
func (q *qp) addGuarded(h *wire.Header, payload []byte) {
	v := q.region.Touch(func() { q.responses.addCopy(h, payload) })
	if v == memory.OK {
		return
	}
	if h.Last = true; q.forgivable(v) {
		q.responses.addCopy(h, nil)
	} else {
		q.terminate(wire.BadSTag, nil, "read a page that the system could not supply")
	}
}

//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"errors"
	"slices"
	"unsafe"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/work"
)

// defaultMinMulti is FI_OPT_MIN_MULTI_RECV at first. A message that does not fit the rest of a buffer goes to the next, so it can be small.
const defaultMinMulti = 1

// multiBuffer is a buffer for FI_MULTI_RECV. It claims a message, to learn its size, and then receives it into its next bytes.
type multiBuffer struct {
	details
	room    []byte
	min     int
	used    bool
	asking  *operation       // its claim, while that is outstanding
	claim   *work.Completion // and then the outcome
	pending int              // receives
	over    bool             // it takes no more messages
	err     error            // why not, unless it is full
}

func (e *endpoint) receiveMany(call *C.struct_weft_request, r *work.Request, from *link.Peer, flags uint64) C.int {
	if r.More != nil {
		return refuse(C.FI_EINVAL, "FI_MULTI_RECV takes one buffer")
	}
	e.receives++
	e.hold(&held{from: from, multi: &multiBuffer{room: r.Buf, min: max(e.minMulti, 1),
		details: details{role: receiving, context: uintptr(call.context), kind: uint64(call.kind), reports: e.rx.reports(flags)}}})
	return 0
}

// advance gives each of the held receives its turn, unless an earlier one could take the same messages.
func (e *endpoint) advance() {
	for i := 0; i < len(e.behind); {
		h := e.behind[i]
		switch ahead := slices.ContainsFunc(e.behind[:i], func(a *held) bool { return a.from == h.from || h.from == nil }); {
		case !ahead && (h.multi == nil || e.feed(h.multi, h.from)):
			if i == 0 {
				e.behind[0], e.behind = nil, e.behind[1:]
			} else {
				e.behind = slices.Delete(e.behind, i, i+1)
			}
			if h.multi == nil {
				e.post(h.o, h.from, &h.request, false)
			}
		case h.from == nil:
			return
		default:
			i++
		}
	}
}

// feed acts on a buffer's last claim and makes its next. It reports whether the buffer is over.
func (e *endpoint) feed(m *multiBuffer, from *link.Peer) bool {
	if m.asking != nil {
		return false
	}
	c := m.claim
	switch m.claim = nil; {
	case c == nil:
	case c.Err != nil:
		e.endMany(m, c.Err)
	case m.cancelled || m.used && c.N > len(m.room):
		e.giveBack(m, c)
	default:
		o, n := e.newOperation(filling), min(c.N, len(m.room))
		o.multi, o.context, o.kind, o.reports = m, m.context, m.kind, m.reports
		o.buf, o.size = uintptr(unsafe.Pointer(unsafe.SliceData(m.room))), n
		r := work.Request{Kind: work.Recv, Buf: m.room[:n], Ref: c.Ref}
		m.room, m.used, m.pending = m.room[n:], true, m.pending+1
		m.over = len(m.room) < m.min
		e.post(o, nil, &r, false)
	}
	if !m.over {
		m.asking = e.newOperation(seeking)
		m.asking.multi = m
		e.post(m.asking, from, &work.Request{Kind: work.Claim, Tag: untagged ^ e.tagMask}, false)
	}
	return m.over
}

// giveBack leaves a message that a buffer has claimed to the next receive.
func (e *endpoint) giveBack(m *multiBuffer, claim *work.Completion) {
	e.post(e.newOperation(ignored), nil, &work.Request{Kind: work.Discard, Extra: work.GivesBack, Ref: claim.Ref}, false)
	e.endMany(m, nil)
}

func (e *endpoint) endMany(m *multiBuffer, err error) {
	if m.over, m.err = true, err; m.cancelled {
		m.err = errCancelled
	}
	if m.pending == 0 {
		e.letGo(m)
	}
}

// letGo gives a buffer back with an entry of its own.
func (e *endpoint) letGo(m *multiBuffer) {
	if e.receives--; e.closed {
		return
	} else if m.err != nil {
		m.kind |= C.FI_MULTI_RECV
		e.received(&m.details, &work.Completion{Err: m.err})
		return
	}
	en := e.rx.cq.add(nil)
	en.context, en.flags = m.context, C.FI_MULTI_RECV
}

// filled follows one of a buffer's receives. The last to complete gives the buffer back.
func (e *endpoint) filled(o *operation, c *work.Completion) {
	m := o.multi
	m.pending--
	last := m.over && m.pending == 0
	if last && m.err == nil && (c.Err == nil || errors.Is(c.Err, errs.ErrTruncated)) {
		o.kind, o.reports, last = o.kind|C.FI_MULTI_RECV, true, false
		e.receives--
	}
	if e.received(&o.details, c); last {
		e.letGo(m)
	}
}

// cancelMany reports whether the buffer is over. If not, it will be at its next turn.
func (e *endpoint) cancelMany(m *multiBuffer) bool {
	if m.cancelled = true; m.asking != nil {
		e.domain.queue.Cancel(m.asking.id)
	} else if m.claim == nil {
		e.endMany(m, nil)
	}
	return m.over
}

//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"math"
	"slices"
	"unsafe"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/work"
)

// standingNotices is the number of waits for a peer's fi_writedata that are kept posted.
const standingNotices = 64

// receiver is an endpoint's receiving state.
type receiver struct {
	receives int // the program's, that are outstanding
	notices  int
	claims   map[uintptr]work.Ref // by context
	early    []held               // posted before the connection was made
	minMulti int
	cancelAt int // the operation that was last cancelled
}

// held is a receive that the engine does not have yet.
type held struct {
	o       *operation
	request work.Request
}

//export weftReceive
func weftReceive(fid *C.struct_fid_ep, call *C.struct_weft_request) C.ssize_t {
	e := own[endpoint](fid)
	e.domain.lock()
	n := C.ssize_t(-C.FI_EAGAIN)
	if e.receives < C.WEFT_RX_SIZE && !e.rx.cq.full() {
		n = e.receive(call)
	} else {
		e.domain.poll()
	}
	e.domain.unlock()
	return n
}

func (e *endpoint) receive(call *C.struct_weft_request) C.ssize_t {
	flags, tagged := e.rx.flagsOf(call.flags), call.kind&C.FI_TAGGED != 0
	r, role, size, err := work.Request{Kind: work.Recv, Tag: untagged ^ e.tagMask}, receiving, 0, C.int(0)
	var from *link.Peer
	switch {
	case e.ended || !e.enabled && !e.connected:
		err = refuse(C.FI_EOPBADSTATE, "the endpoint has not been enabled, or has been shut down")
	case flags&(C.FI_PEEK|C.FI_DISCARD) == 0:
		r.Buf, r.More, size, err = gather(call)
	}
	if err == 0 && e.caps&C.FI_DIRECTED_RECV != 0 && call.peer != noAddress && !e.connected && flags&(C.FI_PEEK|C.FI_CLAIM) != C.FI_CLAIM {
		from, err = e.peer(call.peer)
	}
	if tagged {
		if r.Tag, r.Ignore = uint64(call.tag)^e.tagMask, uint64(call.ignore); call.tag|call.ignore == math.MaxUint64 {
			r.Extra = work.OnlyTagged
		}
	}
	if err == 0 && flags&(C.FI_PEEK|C.FI_CLAIM|C.FI_DISCARD) != 0 {
		role, err = e.look(&r, call, flags)
		flags |= C.FI_COMPLETION * min(flags&C.FI_PEEK, 1) // an entry is all that a peek is for
	}
	many := flags&C.FI_MULTI_RECV != 0 && !tagged
	if err == 0 && many && (r.More != nil || size > work.MaxMany) {
		err = refuse(C.FI_EINVAL, "FI_MULTI_RECV takes one buffer, of at most %d bytes", work.MaxMany)
	}
	if err != 0 {
		return C.ssize_t(err)
	}
	o := e.operationFor(role, call, &e.rx, flags)
	o.buf, o.size = uintptr(unsafe.Pointer(unsafe.SliceData(r.Buf))), size
	if many {
		o.multi, r.Extra, r.Len = new(multiBuffer), work.Many, int64(max(e.minMulti, 1))
	}
	e.receives++
	if e.mindBacklog(); e.connected && e.conn == nil {
		e.early = append(e.early, held{o, r})
		return 0
	}
	return e.post(o, from, &r, false)
}

// look makes a request for FI_PEEK, FI_CLAIM and FI_DISCARD.
func (e *endpoint) look(r *work.Request, call *C.struct_weft_request, flags uint64) (role, C.int) {
	if flags&C.FI_DISCARD != 0 {
		r.Kind = work.Discard
	}
	switch r.NoWait = flags&C.FI_PEEK != 0; {
	case call.kind&C.FI_TAGGED == 0:
		return 0, refuse(C.FI_ENOSYS, "FI_PEEK, FI_CLAIM and FI_DISCARD are for fi_trecvmsg")
	case r.NoWait && flags&C.FI_DISCARD != 0:
		return peeking, 0
	case r.NoWait && flags&C.FI_CLAIM != 0:
		r.Kind = work.Claim
		return claiming, 0
	case r.NoWait:
		r.Kind = work.Peek
		return peeking, 0
	}
	ref, claimed := e.claims[uintptr(call.context)]
	if !claimed || flags&C.FI_CLAIM == 0 {
		return 0, refuse(C.FI_EINVAL, "without FI_PEEK, this needs FI_CLAIM and the context of a peek that has claimed a message")
	}
	delete(e.claims, uintptr(call.context))
	r.Ref = ref
	return receiving, 0
}

// beginEarly follows the making of the connection.
func (e *endpoint) beginEarly() {
	for _, h := range e.early {
		e.post(h.o, nil, &h.request, false)
	}
	e.early = nil
}

func (e *endpoint) needNotices() {
	if !e.needsNotices {
		e.needsNotices, e.domain.needy = true, append(e.domain.needy, e)
	}
}

// awaitNotices posts waits for notices, in place of those that have completed.
func (e *endpoint) awaitNotices() {
	for !e.ended && e.notices < standingNotices {
		if q := e.rx.cq; q.full() {
			if !slices.Contains(q.starved, e) {
				q.starved = append(q.starved, e)
			}
			break
		}
		e.notices++
		e.post(e.newOperation(noticing), nil, &work.Request{Kind: work.Notice}, false)
	}
}

// noticed is not followed by another wait if the connection has ended.
func (e *endpoint) noticed(c *work.Completion) {
	if c.Err != nil {
		return
	}
	e.notices--
	e.needNotices()
	en := e.rx.cq.add(nil)
	en.flags, en.n, en.data, en.from, en.av = C.FI_RMA|C.FI_REMOTE_WRITE|C.FI_REMOTE_CQ_DATA, c.N, c.Data, c.From, e.av
}

// weftCancel cancels a receive. What is being transmitted goes on, since the peer may have acted on it.
//
//export weftCancel
func weftCancel(fid *C.struct_fid, context C.uintptr_t) C.ssize_t {
	e, ok := selfOf(fid).(*endpoint)
	if !ok {
		return -C.FI_ENOSYS
	}
	d := e.domain
	d.lock()
	defer d.unlock()
	if i := slices.IndexFunc(e.early, func(h held) bool { return h.o.context == uintptr(context) }); i >= 0 {
		e.abandon(i, i+1)
	} else {
		for i := range d.all { // programs mostly cancel in the order that they posted
			if o := d.all[(e.cancelAt+i)%len(d.all)]; o.e == e && o.role == receiving && o.context == uintptr(context) && !o.cancelled && (o.multi == nil || !o.multi.over) {
				o.cancelled, e.cancelAt = true, int(o.id)
				d.queue.Cancel(o.id)
				break
			}
		}
	}
	d.collect()
	return 0
}

// abandon cancels a range of the early receives.
func (e *endpoint) abandon(from, to int) {
	for _, h := range e.early[from:to] {
		h.o.cancelled = true
		e.domain.complete(&work.Completion{ID: h.o.id, Err: errCancelled})
	}
	e.early = slices.Delete(e.early, from, to)
}

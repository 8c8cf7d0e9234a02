//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"errors"
	"io"
	"math"
	"unsafe"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/work"
)

// operation is something outstanding in the engine, or held back from it.
type operation struct {
	id   uint64
	next *operation // among the spare
	details
}

type details struct {
	e         *endpoint // nil while it is spare
	role      role
	reports   bool // its success makes an entry
	silent    bool // it is an inject, which the program takes for done
	cancelled bool
	copied    bool // it is among the injected of to
	to        *link.Peer
	context   uintptr
	kind      uint64 // its entry's flags
	buf       uintptr
	size      int
	multi     *multiBuffer
	atomic    *atomicCall
}

type role uint8

const (
	transmitting role = iota
	receiving
	peeking
	claiming  // a peek that also claims
	computing // one range of an atomic
	noticing  // a standing wait for a notice
)

// operations are a domain's, by id.
type operations struct {
	all   []*operation
	spare *operation
}

func (e *endpoint) newOperation(r role) *operation {
	d := e.domain
	o := d.spare
	if o == nil {
		o = &operation{id: uint64(len(d.all))}
		d.all = append(d.all, o)
	}
	d.spare, o.e, o.role = o.next, e, r
	return o
}

// operationFor returns the operation for a call with these flags.
func (e *endpoint) operationFor(r role, call *C.struct_weft_request, s *side, flags uint64) *operation {
	o := e.newOperation(r)
	o.context, o.kind, o.reports, o.silent = uintptr(call.context), uint64(call.kind), s.reports(flags), flags&C.WEFT_SILENT != 0
	return o
}

func (d *domain) release(o *operation) {
	if o.copied {
		if o.e.injected[o.to] -= o.size; o.e.injected[o.to] == 0 {
			delete(o.e.injected, o.to)
		}
	}
	o.details, o.next, d.spare = details{}, d.spare, o
}

// post gives the engine a request for a peer, or if that is nil for the endpoint. If it is refused,
// o completes with the reason, unless that is a full queue and the program can try again.
func (e *endpoint) post(o *operation, to *link.Peer, r *work.Request, again bool) C.ssize_t {
	d, rs := e.domain, unsafe.Slice(r, 1)
	for r.ID = o.id; ; d.take() {
		var err error
		switch {
		case to != nil:
			_, err = to.Endpoint.Post(to, d.queue, rs)
		case e.conn != nil:
			_, err = e.conn.Post(nil, d.queue, rs)
		default:
			_, err = e.rdm.Post(nil, d.queue, rs)
		}
		switch {
		case err == nil:
			return 0
		case err == work.ErrCQFull: //nolint:errorlint // this very value
			continue
		case again && errors.Is(err, errs.ErrFull):
			d.release(o)
			d.poll()
			return -C.FI_EAGAIN
		}
		d.complete(&work.Completion{ID: o.id, Err: err})
		return 0
	}
}

func (d *domain) complete(c *work.Completion) {
	id, offset := work.PieceOf(c.ID)
	o := d.all[id]
	switch e := o.e; {
	case o.multi != nil:
		if !e.filled(o, c, offset) {
			return
		}
	case e.closed:
	case o.role == transmitting:
		e.transmitted(&o.details, c.Err)
	case o.role == computing:
		e.computed(o, c.Err)
	case o.role == noticing:
		e.noticed(c)
	default:
		e.receives--
		e.received(&o.details, c)
	}
	d.release(o)
}

func (e *endpoint) transmitted(o *details, err error) {
	counter := e.tx.counter
	if o.kind&C.FI_READ != 0 {
		counter = e.reads
	} else if o.kind&C.FI_WRITE != 0 {
		counter = e.writes
	}
	if counter.count(err); err != nil && e.ended && o.cancelled {
		err = errs.New(errCancelled, "", "the endpoint was shut down: %w", err)
	}
	if o.reports || err != nil {
		en := e.tx.cq.add(err)
		en.context, en.flags, en.n = o.context, o.kind, o.size
	}
}

func (e *endpoint) received(o *details, c *work.Completion) {
	err := c.Err
	switch {
	case err == nil:
		e.domain.tookMessage(c.N, o.size)
	case errors.Is(err, errs.ErrTruncated):
	case o.cancelled:
		err = errCancelled
	case e.connected && (e.ended || errors.Is(err, io.EOF)): // as on an adapter, where the end of a connection flushes its receives
		err = errs.New(errCancelled, "", "weft: receive: the connection has been shut down")
	}
	if o.role == claiming && err == nil {
		e.claims[o.context] = c.Ref
	}
	if o.role != peeking && o.role != claiming {
		e.rx.counter.count(err)
	}
	if !o.reports && err == nil {
		return
	}
	en := e.rx.cq.add(err)
	en.context, en.flags, en.n, en.buf, en.from, en.av = o.context, o.kind, c.N, o.buf, c.From, e.av
	if o.kind&C.FI_TAGGED != 0 {
		en.tag = c.Tag ^ e.tagMask
	}
	if c.HasData {
		en.flags, en.data = en.flags|C.FI_REMOTE_CQ_DATA, c.Data
	}
	if err != nil {
		en.n, en.over = min(c.N, o.size), max(c.N-o.size, 0)
	}
}

// gather returns a call's buffers, and the bytes in them all.
func gather(call *C.struct_weft_request) (first []byte, more [][]byte, size int, err C.int) {
	if call.count > C.WEFT_IOV_LIMIT {
		return nil, nil, 0, refuse(C.FI_EINVAL, "a call has %d buffers, and iov_limit is %d", call.count, C.WEFT_IOV_LIMIT)
	}
	iov := unsafe.Slice(call.iov, call.count)
	for i := range iov {
		switch v := &iov[i]; {
		case v.iov_len == 0, call.kind&C.FI_RECV != 0 && v.iov_base == nil: // programs post such receives for empty messages
		case v.iov_len > math.MaxInt/(2*C.WEFT_IOV_LIMIT) || v.iov_base == nil:
			return nil, nil, 0, refuse(C.FI_EINVAL, "a call has a buffer of %d bytes at %p, which cannot be", v.iov_len, v.iov_base)
		case size == 0:
			first, size = bytesAt(v.iov_base, v.iov_len), int(v.iov_len)
		default:
			more, size = append(more, bytesAt(v.iov_base, v.iov_len)), size+int(v.iov_len)
		}
	}
	return first, more, size, 0
}

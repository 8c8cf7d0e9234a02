//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"errors"
	"slices"
	"unsafe"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wait"
	"github.com/weft/weft/internal/work"
)

const (
	// minCQLimit is the least number of unread entries at which a queue refuses operations.
	minCQLimit = 1 << 20
	// pollEvery is how many reads are served from what a queue holds before the engine is asked for more.
	pollEvery = 16
)

// cq is a completion queue. Errors keep their place among its entries, and it cannot overrun.
type cq struct {
	object
	domain    *domain
	words     int // of an entry, in the program's format
	limit     int
	entries   queue.Ring[entry]
	reads     uint
	signalled bool
	signals   uint        // so far, for the other threads that wait
	starved   []*endpoint // that take no notices until there is room
	bell      bell
	reasons   reasons
}

// entry begins as a struct fi_cq_tagged_entry, and each other format is the start of that.
type entry struct {
	context   uintptr
	flags     uint64
	n         int
	buf       uintptr
	data, tag uint64

	over int // bytes that did not fit
	err  error
	from *work.Peer
	av   *av
}

// errorEntry is struct fi_cq_err_entry, which has the source from version 1.20.
type errorEntry struct {
	context    uintptr
	flags      uint64
	n          int
	buf        uintptr
	data, tag  uint64
	over       int
	code, own  C.int
	text       uintptr
	textLength C.size_t
	source     C.fi_addr_t
}

//export weftCQOpen
func weftCQOpen(fid *C.struct_fid_domain, attr *C.struct_fi_cq_attr, out **C.struct_fid_cq) C.int {
	words := [...]int{C.FI_CQ_FORMAT_UNSPEC: 1, C.FI_CQ_FORMAT_CONTEXT: 1, C.FI_CQ_FORMAT_MSG: 3, C.FI_CQ_FORMAT_DATA: 5, C.FI_CQ_FORMAT_TAGGED: 6}
	if attr == nil || int(attr.format) >= len(words) || attr.flags&^C.FI_AFFINITY != 0 {
		return refuse(C.FI_ENOSYS, "fi_cq_open: the attributes are missing, or have a format or flags that weft does not know")
	}
	b, err := newBell(attr.wait_obj)
	if err != 0 {
		return err
	}
	q := &cq{domain: own[domain](fid), words: words[attr.format], limit: max(int(attr.size), minCQLimit), bell: b}
	q.publish(q, C.FI_CLASS_CQ, &q.domain.object, unsafe.Pointer(out))
	return 0
}

func (q *cq) close() {
	q.domain.dropBell(q, &q.bell)
	q.reasons.free()
}

func (q *cq) control(command C.int, arg unsafe.Pointer) C.int {
	return q.domain.controlBell(q, &q.bell, command, arg)
}

func (d *domain) controlBell(r ringer, b *bell, command C.int, arg unsafe.Pointer) C.int {
	d.lock()
	defer d.unlock()
	was := b.open
	err := b.control(command, arg)
	if b.open && !was {
		d.bells = append(d.bells, r)
	}
	return err
}

func (d *domain) dropBell(r ringer, b *bell) {
	d.lock()
	defer d.unlock()
	d.bells = slices.DeleteFunc(d.bells, func(other ringer) bool { return other == r })
	b.close()
}

func (q *cq) ready() bool { return q.entries.Len() > 0 || q.signalled }
func (q *cq) ring()       { q.bell.set(q.ready()) }
func (q *cq) full() bool  { return q != nil && q.entries.Len() >= q.limit }

func (q *cq) trywait() bool {
	return q.domain.watch(func() bool {
		defer func() { q.signalled = false }()
		return q.ready()
	})
}

// add returns a new entry to fill in, and logs its error. The queue may be nil.
func (q *cq) add(err error) *entry {
	switch {
	case err == nil, errors.Is(err, errs.ErrEmpty), errors.Is(err, errCancelled):
	case errors.Is(err, errs.ErrTruncated): // MPI takes it in its stride
		logText(C.FI_LOG_INFO, textOf(err))
	default:
		fail(err)
	}
	if q == nil {
		return new(entry)
	}
	en := q.entries.Push()
	*en, q.domain.news = entry{err: err}, true
	return en
}

//export weftCQRead
func weftCQRead(fid *C.struct_fid_cq, buf unsafe.Pointer, count C.size_t, from *C.fi_addr_t, timeout C.int) C.ssize_t {
	q := own[cq](fid)
	d := q.domain
	d.lock()
	switch q.reads++; {
	case q.entries.Len() > 0 && q.reads%pollEvery != 0 && count > 0:
		d.uncork()
	case timeout == 0:
		d.poll()
	default:
		signals := q.signals
		d.await(wait.Now(), timeout, func() bool { return q.ready() || q.signals != signals })
	}
	n := q.read(buf, count, from)
	if timeout != 0 && n == -C.FI_EAGAIN {
		q.signalled = false
	}
	d.unlock()
	return n
}

func (q *cq) read(buf unsafe.Pointer, count C.size_t, from *C.fi_addr_t) C.ssize_t {
	entries := q.entries.Items()
	if len(entries) == 0 {
		return -C.FI_EAGAIN
	} else if entries[0].err != nil {
		return -C.FI_EAVAIL
	}
	n := 0
	for ; n < len(entries) && C.size_t(n) < count && entries[n].err == nil; n++ {
		en := &entries[n]
		copy(unsafe.Slice((*uint64)(unsafe.Add(buf, 8*q.words*n)), q.words), (*[6]uint64)(unsafe.Pointer(en))[:])
		if from != nil {
			unsafe.Slice(from, n+1)[n] = en.av.sourceOf(en.from)
		}
	}
	q.drop(n)
	return C.ssize_t(n)
}

func (q *cq) drop(n int) {
	if q.entries.Drop(n); len(q.starved) > 0 && q.entries.Len() < q.limit/2 {
		for _, e := range q.starved {
			e.needNotices()
		}
		q.starved = nil
	}
}

//export weftCQReadError
func weftCQReadError(fid *C.struct_fid_cq, out *C.struct_fi_cq_err_entry, _ C.uint64_t) C.ssize_t {
	q := own[cq](fid)
	q.domain.lock()
	defer q.domain.unlock()
	entries := q.entries.Items()
	if len(entries) == 0 || entries[0].err == nil {
		return -C.FI_EAGAIN
	}
	en, to, version := &entries[0], (*errorEntry)(unsafe.Pointer(out)), q.domain.fabric.version
	to.context, to.flags, to.n, to.buf, to.data, to.tag, to.over = en.context, en.flags, en.n, en.buf, en.data, en.tag, en.over
	to.code = codeOf(en.err)
	text := "no message is waiting that fits" // which is too common to put together each time
	if to.code != C.FI_ENOMSG {
		text = textOf(en.err)
	}
	to.own = q.reasons.add(text)
	switch shown := q.reasons.show(text); {
	case version < 1<<16|5:
		to.text = uintptr(unsafe.Pointer(&shown[0]))
	case to.textLength == 0 || to.text == uintptr(unsafe.Pointer(&shown[0])): // as in an entry that is used again
		to.text, to.textLength = uintptr(unsafe.Pointer(&shown[0])), C.size_t(len(shown))
	default:
		to.textLength = 0
	}
	if version >= 1<<16|20 {
		to.source = en.av.sourceOf(en.from)
	}
	q.drop(1)
	return 1
}

//export weftCQText
func weftCQText(fid *C.struct_fid_cq, number C.int, _ C.weft_bytes, buf *C.char, n C.size_t) C.weft_text {
	q := own[cq](fid)
	q.domain.lock()
	defer q.domain.unlock()
	return q.reasons.explain(number, buf, n)
}

//export weftCQSignal
func weftCQSignal(fid *C.struct_fid_cq) C.int {
	q := own[cq](fid)
	q.domain.lock()
	defer q.domain.unlock()
	q.signalled, q.signals, q.domain.news = true, q.signals+1, true
	return 0
}

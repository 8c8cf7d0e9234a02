//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"bytes"
	"slices"
	"sync"
	"unsafe"

	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/wait"
)

// eq is an event queue.
type eq struct {
	object
	fabric *fabric

	mu sync.Mutex
	bed
	events  []event
	bell    bell
	reasons reasons
	data    unsafe.Pointer // of the last error
}

type event struct {
	about *object // nil for one that the program has written
	kind  C.uint32_t
	info  *C.struct_fi_info // of a request
	data  []byte
	err   error
}

// eventError is struct fi_eq_err_entry.
type eventError struct {
	fid, context uintptr
	word         uint64
	code, own    C.int
	data         uintptr
	dataLength   C.size_t
}

//export weftEQOpen
func weftEQOpen(fid *C.struct_fid_fabric, attr *C.struct_fi_eq_attr, out **C.struct_fid_eq) C.int {
	if attr == nil {
		return refuse(C.FI_EINVAL, "fi_eq_open needs attributes")
	}
	b, err := newBell(attr.wait_obj)
	if err != 0 {
		return err
	}
	q := &eq{fabric: own[fabric](fid), bell: b}
	q.publish(q, C.FI_CLASS_EQ, &q.fabric.object, unsafe.Pointer(out))
	return 0
}

func (q *eq) close() {
	q.bell.close()
	q.reasons.free()
	C.free(q.data)
}

func (q *eq) unlock() {
	q.bell.set(len(q.events) > 0)
	q.mu.Unlock()
}

func (q *eq) control(command C.int, arg unsafe.Pointer) C.int {
	q.mu.Lock()
	defer q.unlock()
	return q.bell.control(command, arg)
}

func (q *eq) trywait() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.events) == 0
}

func (q *eq) add(ev event) {
	q.mu.Lock()
	defer q.unlock()
	q.events = append(q.events, ev)
	q.wake()
}

// forget removes and returns the events about an object that is closing. The queue may be nil.
func (q *eq) forget(o *object) (unread []event) {
	if q == nil {
		return nil
	}
	q.mu.Lock()
	defer q.unlock()
	q.events = slices.DeleteFunc(q.events, func(ev event) bool {
		if ev.about == o {
			unread = append(unread, ev)
		}
		return ev.about == o
	})
	return unread
}

func (q *eq) pop(flags C.uint64_t) {
	if flags&C.FI_PEEK == 0 {
		q.events[0], q.events = event{}, q.events[1:]
	}
}

//export weftEQRead
func weftEQRead(fid *C.struct_fid_eq, kind *C.uint32_t, buf unsafe.Pointer, size C.size_t, timeout C.int, flags C.uint64_t) C.ssize_t {
	q := own[eq](fid)
	q.mu.Lock()
	defer q.unlock()
	if q.sleep(wait.Now(), timeout, q.mu.Lock, q.mu.Unlock, func() bool { return len(q.events) > 0 }); len(q.events) == 0 {
		return -C.FI_EAGAIN
	}
	ev, to, n := &q.events[0], bytesAt(buf, size), 0
	switch {
	case ev.err != nil:
		return -C.FI_EAVAIL
	case ev.about == nil && len(to) < len(ev.data), ev.about != nil && len(to) < C.sizeof_struct_fi_eq_cm_entry:
		return -C.FI_ETOOSMALL
	case ev.about != nil:
		*(*[2]uintptr)(buf), n = [2]uintptr{ev.about.fid(), uintptr(unsafe.Pointer(ev.info))}, C.sizeof_struct_fi_eq_cm_entry
	}
	if n += copy(to[n:], ev.data); kind != nil {
		*kind = ev.kind
	}
	q.pop(flags)
	return C.ssize_t(n)
}

// weftEQReadError gives the listener's private data with a rejection. fi_eq_strerror has the words.
//
//export weftEQReadError
func weftEQReadError(fid *C.struct_fid_eq, out *C.struct_fi_eq_err_entry, flags C.uint64_t) C.ssize_t {
	q := own[eq](fid)
	q.mu.Lock()
	defer q.unlock()
	if len(q.events) == 0 || q.events[0].err == nil {
		return -C.FI_EAGAIN
	}
	ev, to := &q.events[0], (*eventError)(unsafe.Pointer(out))
	to.fid, to.context = ev.about.fid(), *(*uintptr)(unsafe.Pointer(&(*C.struct_fid)(unsafe.Pointer(ev.about.c)).context))
	to.word, to.code = 0, codeOf(ev.err)
	to.own = q.reasons.add(textOf(ev.err))
	if q.data == nil {
		q.data = C.malloc(handshake.MaxData)
	}
	switch n := copy(bytesAt(q.data, handshake.MaxData), ev.data); {
	case q.fabric.version < 1<<16|5:
		to.data = uintptr(q.data)
	case n == 0:
		to.dataLength = 0
	case to.dataLength > 0 && to.data != 0 && to.data != uintptr(q.data):
		to.dataLength = C.size_t(copy(bytesAt(out.err_data, to.dataLength), ev.data))
	default:
		to.data, to.dataLength = uintptr(q.data), C.size_t(n)
	}
	q.pop(flags)
	return C.sizeof_struct_fi_eq_err_entry
}

//export weftEQWrite
func weftEQWrite(fid *C.struct_fid_eq, kind C.uint32_t, buf C.weft_bytes, size C.size_t, _ C.uint64_t) C.ssize_t {
	own[eq](fid).add(event{kind: kind, data: bytes.Clone(bytesAt(unsafe.Pointer(buf), size))})
	return C.ssize_t(size)
}

//export weftEQText
func weftEQText(fid *C.struct_fid_eq, number C.int, _ C.weft_bytes, buf *C.char, n C.size_t) C.weft_text {
	q := own[eq](fid)
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.reasons.explain(number, buf, n)
}

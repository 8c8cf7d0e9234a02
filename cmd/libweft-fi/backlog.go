//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/wait"
)

// lock also takes the receives that provider.h says may be waiting, which come before whatever the caller does.
func (d *domain) lock() {
	d.mu.Lock()
	d.catchUp()
}

func (d *domain) catchUp() {
	if atomic.LoadInt32((*int32)(&d.backlog.count)) != 0 {
		d.takeBacklog(false)
	}
}

// takeBacklog may also close it, which is for when the program may not call again soon.
func (d *domain) takeBacklog(closing bool) {
	b := d.backlog
	// Nothing preempts this loop, so the holder must never wait for Go. It is always C, which only adds a slot.
	for !atomic.CompareAndSwapInt32((*int32)(&b.locked), 0, 1) {
		wait.Yield()
	}
	for i := range b.count {
		call, e := &b.slots[i].request, own[endpoint](b.slots[i].ep)
		if code := e.receive(call); code != 0 {
			e.rx.counter.count(errRefusedReceive)
			en := e.rx.cq.add(errRefusedReceive)
			en.context, en.flags = uintptr(call.context), uint64(call.kind)
		}
	}
	if b.count = 0; closing {
		b.usual = 0
	}
	atomic.StoreInt32((*int32)(&b.locked), 0)
}

var errRefusedReceive = errs.New(errInvalid, "use what fi_av_insert gave, on an endpoint that has not been shut down",
	"weft: receive: its source is not in the address vector, or its buffer or endpoint cannot be used")

// tookMessage opens the backlog after a short message, unless nobody is polling.
func (d *domain) tookMessage(size, buffer int) {
	if size <= C.WEFT_SHORT && !d.parked {
		d.backlog.usual = C.size_t(max(buffer, 1))
	}
}

// mindBacklog keeps e out of the backlog while a receive may have to be refused, which cannot be done later.
func (e *endpoint) mindBacklog() {
	b := e.domain.backlog
	if e.receives >= C.WEFT_RX_SIZE-2*C.WEFT_BACKLOG || e.rx.cq.full() {
		b = nil
	}
	if e.enabled && e.c.backlog != b {
		atomic.StorePointer((*unsafe.Pointer)(unsafe.Pointer(&e.c.backlog)), unsafe.Pointer(b))
	}
}

//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/internal/wait"
)

// counter is changed with its domain's lock, except by peers' operations, which come under an engine's.
type counter struct {
	object
	domain        *domain
	value, errors atomic.Uint64
	seen          uint64 // their sum, when the program last looked
	bell          bell
}

//export weftCounterOpen
func weftCounterOpen(fid *C.struct_fid_domain, attr *C.struct_fi_cntr_attr, out **C.struct_fid_cntr) C.int {
	if attr == nil || attr.events != C.FI_CNTR_EVENTS_COMP || attr.flags != 0 {
		return refuse(C.FI_ENOSYS, "fi_cntr_open: weft counts FI_CNTR_EVENTS_COMP, and takes no flags")
	}
	b, err := newBell(attr.wait_obj)
	if err != 0 {
		return err
	}
	c := &counter{domain: own[domain](fid), bell: b}
	c.publish(c, C.FI_CLASS_CNTR, &c.domain.object, unsafe.Pointer(out))
	return 0
}

func (c *counter) close() { c.domain.dropBell(c, &c.bell) }

func (c *counter) control(command C.int, arg unsafe.Pointer) C.int {
	return c.domain.controlBell(c, &c.bell, command, arg)
}

func (c *counter) sum() uint64 { return c.value.Load() + c.errors.Load() }
func (c *counter) ring()       { c.bell.set(c.sum() != c.seen) }

func (c *counter) trywait() bool {
	return c.domain.watch(func() bool {
		was := c.seen
		c.seen = c.sum()
		return c.seen != was
	})
}

// count counts one of this side's operations. The counter may be nil.
func (c *counter) count(err error) {
	if c == nil {
		return
	} else if c.domain.news = true; err != nil {
		c.errors.Add(1)
	} else {
		c.value.Add(1)
	}
}

// countRemote counts one of a peer's, and needs no lock.
func (c *counter) countRemote() {
	if c == nil {
		return
	}
	if c.value.Add(1); c.domain.sleepers.Load() > 0 || c.bell.wanted {
		c.domain.queue.Rouse()
	}
}

func (c *counter) load(n *atomic.Uint64) C.uint64_t {
	c.domain.lock()
	defer c.domain.unlock()
	c.domain.poll()
	c.seen = c.sum()
	return C.uint64_t(n.Load())
}

//export weftCounterRead
func weftCounterRead(fid *C.struct_fid_cntr) C.uint64_t {
	c := own[counter](fid)
	return c.load(&c.value)
}

//export weftCounterErrors
func weftCounterErrors(fid *C.struct_fid_cntr) C.uint64_t {
	c := own[counter](fid)
	return c.load(&c.errors)
}

//export weftCounterChange
func weftCounterChange(fid *C.struct_fid_cntr, value C.uint64_t, errors, add C.bool) C.int {
	c := own[counter](fid)
	c.domain.lock()
	defer c.domain.unlock()
	n := &c.value
	if errors {
		n = &c.errors
	}
	if c.domain.news = true; add {
		n.Add(uint64(value))
	} else {
		n.Store(uint64(value))
	}
	return 0
}

//export weftCounterWait
func weftCounterWait(fid *C.struct_fid_cntr, threshold C.uint64_t, timeout C.int) C.int {
	c := own[counter](fid)
	c.domain.lock()
	defer c.domain.unlock()
	failed := c.errors.Load()
	for start, interrupted := wait.Now(), true; interrupted; { // this call has no way to tell of a signal
		interrupted = c.domain.await(start, timeout, func() bool { return c.value.Load() >= uint64(threshold) || c.errors.Load() != failed })
	}
	switch c.seen = c.sum(); {
	case c.value.Load() >= uint64(threshold):
		return 0
	case c.errors.Load() != failed:
		return -C.FI_EAVAIL
	}
	return -C.FI_ETIMEDOUT
}

//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"runtime"
	"sync/atomic"
	"unsafe"
)

// object is the start of everything that the program holds.
type object struct {
	c     *C.struct_weft_object
	self  closer
	pin   runtime.Pinner
	users atomic.Int32 // objects that must close first
	uses  []*object
}

// closer is an object's own type. Its close is called once, when it has no users.
type closer interface{ close() }

// publish makes the C half, and stores it where out points, unless that is nil.
func (o *object) publish(self closer, class C.size_t, parent *object, out unsafe.Pointer) {
	o.pin.Pin(o)
	if o.self, o.c = self, C.weft_new_object(class, C.uintptr_t(uintptr(unsafe.Pointer(o)))); o.c == nil {
		panic("out of memory")
	}
	if parent != nil {
		o.use(parent)
	}
	if out != nil {
		*(*uintptr)(out) = o.fid()
	}
}

// fid returns the C half. Pointers go to the program's memory as numbers, since Go's collector
// would otherwise look at whatever they replace.
func (o *object) fid() uintptr { return uintptr(unsafe.Pointer(o.c)) }

// use keeps another object open for as long as this one is.
func (o *object) use(other *object) {
	other.users.Add(1)
	o.uses = append(o.uses, other)
}

func (o *object) free() {
	for _, other := range o.uses {
		other.users.Add(-1)
	}
	C.free(unsafe.Pointer(o.c))
	o.pin.Unpin()
}

// own returns the Go half of an object whose table has led here, and so is of type T.
func own[T, F any](fid *F) *T { return (*T)((*C.struct_weft_object)(unsafe.Pointer(fid)).owner) }

// selfOf returns the Go half of any object, or nil if it is not weft's.
func selfOf[F any](fid *F) closer {
	if f := (*C.struct_fid)(unsafe.Pointer(fid)); f == nil || f.ops != &C.weft_object_ops {
		return nil
	}
	return own[object](fid).self
}

//export weftClose
func weftClose(fid *C.struct_fid) C.int {
	o := own[object](fid)
	if n := o.users.Load(); n > 0 {
		return refuse(C.FI_EBUSY, "fi_close: %d objects that belong or are bound to this one are open; close those first", n)
	}
	o.self.close()
	o.free()
	return 0
}

//export weftBind
func weftBind(fid, other *C.struct_fid, flags C.uint64_t) C.int {
	if b, ok := selfOf(fid).(interface{ bind(closer, uint64) C.int }); ok {
		return b.bind(selfOf(other), uint64(flags))
	}
	return -C.FI_ENOSYS
}

//export weftControl
func weftControl(fid *C.struct_fid, command C.int, arg unsafe.Pointer) C.int {
	if c, ok := selfOf(fid).(interface {
		control(C.int, unsafe.Pointer) C.int
	}); ok {
		return c.control(command, arg)
	}
	return -C.FI_ENOSYS
}

// bytesAt returns the program's memory as a slice.
func bytesAt(p unsafe.Pointer, n C.size_t) []byte {
	if p == nil {
		return nil
	}
	return unsafe.Slice((*byte)(p), n)
}

// give copies b to a buffer whose length is at n, and stores the length of b there.
func give(b []byte, to unsafe.Pointer, n *C.size_t) C.int {
	short := copy(bytesAt(to, min(*n, C.size_t(len(b)))), b) < len(b)
	if *n = C.size_t(len(b)); short {
		return -C.FI_ETOOSMALL
	}
	return 0
}

// giveText copies as much of text as fits, with its NUL.
func giveText(text string, to []byte) int {
	if len(to) == 0 {
		return 0
	}
	n := copy(to[:len(to)-1], text)
	to[n] = 0
	return n + 1
}

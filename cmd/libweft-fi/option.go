//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"math"
	"unsafe"

	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/memory"
)

//export weftGetOption
func weftGetOption(fid *C.struct_fid, level, name C.int, value unsafe.Pointer, n *C.size_t) C.int {
	size, ok := fixedOption(name)
	if e, active := selfOf(fid).(*endpoint); active && name == C.FI_OPT_MIN_MULTI_RECV {
		e.domain.lock()
		defer e.domain.unlock()
		size, ok = uint64(e.minMulti), true
	}
	if !ok || level != C.FI_OPT_ENDPOINT {
		return -C.FI_ENOPROTOOPT
	}
	return give(bytesAt(unsafe.Pointer(&size), 8), value, n)
}

// fixedOption returns a limit that the program may only lower, which changes nothing.
func fixedOption(name C.int) (limit uint64, ok bool) {
	switch {
	case name == C.FI_OPT_CM_DATA_SIZE:
		return handshake.MaxData, true
	case name == C.WEFT_OPT_MAX_ATOMIC_SIZE, name == C.WEFT_OPT_INJECT_ATOMIC_SIZE:
		return memory.MaxRow, true
	case name >= C.WEFT_OPT_MAX_MSG_SIZE && name < C.WEFT_OPT_MAX_ATOMIC_SIZE:
		return math.MaxUint64, true
	case name >= C.WEFT_OPT_INJECT_MSG_SIZE && name < C.WEFT_OPT_INJECT_ATOMIC_SIZE:
		return C.WEFT_INJECT_SIZE, true
	}
	return 0, false
}

//export weftSetOption
func weftSetOption(fid *C.struct_fid, level, name C.int, value C.weft_bytes, n C.size_t) C.int {
	limit, fixed := fixedOption(name)
	e, active := selfOf(fid).(*endpoint)
	switch {
	case level != C.FI_OPT_ENDPOINT || !active || name == C.FI_OPT_CM_DATA_SIZE || !fixed && name != C.FI_OPT_MIN_MULTI_RECV:
		return -C.FI_ENOPROTOOPT
	case value == nil || n != 8:
		return refuse(C.FI_EINVAL, "fi_setopt: option %d is a size_t", name)
	case !fixed:
		e.domain.lock()
		defer e.domain.unlock()
		e.minMulti = int(min(*(*uint64)(value), math.MaxInt))
	case *(*uint64)(value) > limit:
		return refuse(C.FI_EINVAL, "fi_setopt: option %d is at most %d", name, limit)
	}
	return 0
}

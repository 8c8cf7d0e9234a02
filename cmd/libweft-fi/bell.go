//go:build libfabric

package main

// #include "provider.h"
import "C"

import "unsafe"

// bell is an object's wait descriptor, which is made when the program asks for it.
type bell struct {
	wanted, open, ringing bool
	fd                    C.int
}

func newBell(kind C.enum_fi_wait_obj) (bell, C.int) {
	switch kind {
	case C.FI_WAIT_NONE, C.FI_WAIT_YIELD:
		return bell{}, 0
	case C.FI_WAIT_UNSPEC, C.FI_WAIT_FD:
		return bell{wanted: true}, 0
	}
	return bell{}, refuse(C.FI_ENOSYS, "weft has no wait object of kind %d: use FI_WAIT_FD or FI_WAIT_UNSPEC", kind)
}

func (b *bell) control(command C.int, arg unsafe.Pointer) C.int {
	switch {
	case command == C.FI_GETWAITOBJ && b.wanted:
		*(*C.enum_fi_wait_obj)(arg) = C.FI_WAIT_FD
	case command == C.FI_GETWAITOBJ:
		*(*C.enum_fi_wait_obj)(arg) = C.FI_WAIT_NONE
	case command != C.FI_GETWAIT:
		return -C.FI_ENOSYS
	case !b.wanted:
		return refuse(C.FI_ENODATA, "FI_GETWAIT: the object was opened with no wait object; use FI_WAIT_FD")
	default:
		if !b.open {
			b.fd = C.weft_bell_open()
		}
		if b.open = b.fd >= 0; !b.open {
			return refuse(C.FI_EMFILE, "FI_GETWAIT: no descriptor can be opened; raise the limit on open files")
		}
		*(*C.int)(arg) = b.fd
	}
	return 0
}

// set makes the descriptor readable, or not.
func (b *bell) set(ringing bool) {
	if !b.open || ringing == b.ringing {
		return
	}
	if b.ringing = ringing; ringing {
		C.weft_bell_ring(b.fd)
	} else {
		C.weft_bell_hush(b.fd)
	}
}

func (b *bell) close() {
	if b.open {
		C.weft_close_socket(b.fd)
	}
}

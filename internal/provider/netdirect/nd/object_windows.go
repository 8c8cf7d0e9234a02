//go:build amd64 || arm64

package nd

import (
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

var (
	iidClassFactory    = GUID{0x00000001, 0x0000, 0x0000, [8]byte{0xC0, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x46}}
	iidProvider        = GUID{0x49EAE6C1, 0x76C4, 0x46D0, [8]byte{0x80, 0x03, 0x5C, 0x2E, 0xAA, 0x2C, 0x9A, 0x8E}}
	iidAdapter         = GUID{0xD89C798C, 0x4823, 0x4D69, [8]byte{0x84, 0x6C, 0xDF, 0xDC, 0xCF, 0xF9, 0xE5, 0xF3}}
	iidCompletionQueue = GUID{0x20CC445E, 0x64A0, 0x4CBB, [8]byte{0xAA, 0x75, 0xF6, 0xA7, 0x25, 0x1F, 0xDA, 0x9E}}
	iidMemoryRegion    = GUID{0x55DFEA2F, 0xBC56, 0x4982, [8]byte{0x8A, 0x45, 0x03, 0x01, 0xBE, 0x46, 0xC4, 0x13}}
	iidMemoryWindow    = GUID{0x070FE1F5, 0x0AB5, 0x4361, [8]byte{0x88, 0xDB, 0x97, 0x4B, 0xA7, 0x04, 0xD4, 0xB9}}
	iidQueuePair       = GUID{0xEEF2F332, 0xB75D, 0x4063, [8]byte{0xBC, 0xE3, 0x3A, 0x0B, 0xAD, 0x2D, 0x02, 0xCE}}
	iidConnector       = GUID{0x7DD615C4, 0x6B4C, 0x4866, [8]byte{0x95, 0x0C, 0xF3, 0xB1, 0xD2, 0x5A, 0x53, 0x02}}
	iidListener        = GUID{0x65D23D83, 0x3A57, 0x4E02, [8]byte{0x86, 0xA4, 0x35, 0x01, 0x65, 0xC2, 0xD1, 0x30}}
)

// object is how every interface starts: with its table of functions, which are
// numbered in the order that the header declares them.
//
// A Go pointer stays valid only if it becomes a uintptr among SyscallN's own
// arguments, so the calls cannot share a wrapper. That way they allocate nothing.
type object struct{ slots *[16]uintptr }

// this is the first argument of every call. The object is not in Go's memory.
func (o *object) this() uintptr { return uintptr(unsafe.Pointer(o)) }

// status takes what SyscallN returns. The register's upper half is undefined.
func status(r, _ uintptr, _ syscall.Errno) Status { return Status(r) }

// start returns nil for an empty slice.
func start(b []byte) unsafe.Pointer {
	if len(b) == 0 {
		return nil
	}
	return unsafe.Pointer(&b[0])
}

// Release gives the object up.
func (o *object) Release() {
	_ = status(syscall.SyscallN(o.slots[2], o.this()))
}

func (o *object) bind(slot int, at netip.AddrPort) Status {
	b := encodeAddr(at)
	return status(syscall.SyscallN(o.slots[slot], o.this(), uintptr(start(b)), uintptr(len(b))))
}

// fill makes a call that takes a buffer and its size, with a larger buffer for as
// long as it asks for one.
func (o *object) fill(slot int, size uint32) ([]byte, Status) {
	const most = 1 << 20
	for {
		b := onHeap(size)
		s := status(syscall.SyscallN(o.slots[slot], o.this(), uintptr(start(b)), uintptr(unsafe.Pointer(&size))))
		switch {
		case s == Success:
			return b[:min(int(size), len(b))], s
		case s != BufferOverflow || int(size) <= len(b) || size > most:
			return nil, s
		}
	}
}

// onHeap returns bytes that do not move, since a list may point into itself.
//
//go:noinline
func onHeap(n uint32) []byte { return make([]byte, n) }

func (o *object) address(slot int) (netip.AddrPort, Status) {
	b, s := o.fill(slot, sizeIPv6)
	return decodeAddr(b), s
}

func (o *object) addresses(slot int) ([]netip.Addr, Status) {
	b, s := o.fill(slot, 0)
	return decodeAddrList(b[:cap(b)], uint64(uintptr(start(b[:cap(b)])))), s
}

// Async is IND2Overlapped, the part of an object that makes overlapped calls.
type Async struct{ object }

// Cancel ends all the object's pending calls. Their packets still come.
func (a *Async) Cancel() {
	_ = status(syscall.SyscallN(a.slots[3], a.this()))
}

// Result returns the outcome of a call whose packet has come. After Pending
// another packet follows.
func (a *Async) Result(ov *windows.Overlapped) Status {
	return status(syscall.SyscallN(a.slots[4], a.this(), uintptr(unsafe.Pointer(ov)), 0))
}

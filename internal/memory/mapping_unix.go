//go:build unix

package memory

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	hugePage = 2 << 20
	// minHuge is the size from which a mapping is worth huge pages.
	minHuge = 2 * hugePage
)

// Alloc maps size bytes, which must be more than none.
func Alloc(size int) (*Mapping, error) {
	var spare uintptr
	if size >= minHuge {
		spare = hugePage
	}
	page := uintptr(os.Getpagesize())
	whole := (uintptr(size) + page - 1) &^ (page - 1)
	p, err := unix.MmapPtr(-1, 0, nil, whole+spare, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	if spare > 0 { // it is to start at a huge page
		lead := -uintptr(p) & (hugePage - 1)
		_ = unix.MunmapPtr(p, lead) // fails only for none
		p = unsafe.Add(p, lead)
		_ = unix.MunmapPtr(unsafe.Add(p, whole), spare-lead)
	}
	return &Mapping{Bytes: unsafe.Slice((*byte)(p), size)}, nil
}

// discard drops the memory and keeps the addresses.
func (m *Mapping) discard() error {
	_, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&m.Bytes[0]), uintptr(len(m.Bytes)),
		unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_FIXED)
	return os.NewSyscallError("mmap", err)
}

// Unmap gives a whole mapping back, with its addresses.
func Unmap(b []byte) {
	_ = unix.MunmapPtr(unsafe.Pointer(&b[0]), uintptr(len(b))) // fails only for a range that is not ours
}

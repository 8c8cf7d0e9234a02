package pmem

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

type identity struct{ device, inode uint64 }

func (a identity) same(b identity) bool { return a == b }

// A sysPath ends in a zero byte, so that using it allocates nothing.
type sysPath []byte

func newSysPath(path string) sysPath { return append([]byte(path), 0) }

func (p sysPath) identify() (id identity, size int64, err error) {
	return p.identifyAt(unix.AT_FDCWD, 0)
}

func identify(h *os.File) (id identity, size int64, err error) {
	return sysPath{0}.identifyAt(int(h.Fd()), unix.AT_EMPTY_PATH)
}

func (p sysPath) identifyAt(fd, flags int) (id identity, size int64, err error) {
	// Not stat: once a file's times have been asked for, the next write to it updates its inode.
	const mask = unix.STATX_INO | unix.STATX_SIZE | unix.STATX_NLINK
	var x unix.Statx_t
	err = uninterrupted(func() error {
		if _, _, errno := unix.Syscall6(unix.SYS_STATX, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(flags), mask, uintptr(unsafe.Pointer(&x)), 0); errno != 0 {
			return errno
		}
		return nil
	})
	id, size, removed := identity{unix.Mkdev(x.Dev_major, x.Dev_minor), x.Ino}, int64(x.Size), x.Nlink == 0
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) { // an old kernel, or an old filter of system calls
		var st unix.Stat_t
		err = uninterrupted(func() error { return unix.Fstatat(fd, string(p[:len(p)-1]), &st, flags) })
		id, size, removed = identity{uint64(st.Dev), st.Ino}, st.Size, st.Nlink == 0 //nolint:unconvert // 32 bits on some processors
	}
	if err == nil && removed {
		err = fs.ErrNotExist
	}
	return id, size, err
}

// A canary shows that a file was cut, even if it has its length again, as after cp onto it.
// It is a private copy of the last page, which the system throws away with that page.
type canary struct {
	page []byte
	word uint64
}

func newCanary(h *os.File, size int64) (c canary, err error) {
	c.page, err = unix.Mmap(int(h.Fd()), (size-1)&^int64(os.Getpagesize()-1), 8, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE)
	if c.word = rand.Uint64(); err == nil && faults(func() { binary.NativeEndian.PutUint64(c.page, c.word) }) {
		return c, errors.Join(errFault, c.close())
	}
	return c, os.NewSyscallError("mmap", err)
}

func (c canary) alive() (ok bool) {
	return c.page == nil || !faults(func() { ok = binary.NativeEndian.Uint64(c.page) == c.word }) && ok
}

func (c canary) close() error {
	if c.page == nil {
		return nil
	}
	return unix.Munmap(c.page)
}

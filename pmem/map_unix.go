//go:build unix

package pmem

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// uninterrupted repeats a system call that a signal cut short.
func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func lockFile(h *os.File) error {
	err := uninterrupted(func() error { return unix.Flock(int(h.Fd()), unix.LOCK_EX|unix.LOCK_NB) })
	if errors.Is(err, unix.EWOULDBLOCK) {
		return errHeld
	}
	if err != nil {
		return os.NewSyscallError("flock", err)
	}
	// A Map that fails removes the file that it made, perhaps after this one opened it.
	var st unix.Stat_t
	if err = unix.Fstat(int(h.Fd()), &st); err == nil && st.Nlink == 0 {
		err = fs.ErrNotExist
	}
	return err
}

// discard removes a file while it is still locked, and closes it.
func discard(h *os.File) error { return errors.Join(os.Remove(h.Name()), h.Close()) }

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	// Some network and user-space file systems have no such call, and need none.
	if err := dir.Sync(); !errors.Is(err, unix.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// allocated is how many bytes of the disk a file has.
func allocated(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }

// allocateByWriting is allocate for file systems with no call for it.
func allocateByWriting(h *os.File, info fs.FileInfo, size int64) error {
	from := info.Size()
	if allocated(info) < from {
		from = 0
	}
	return rewrite(h, from, size, info.Size())
}

func mmap(fd, size int, writable bool, flags int) (mapping, error) {
	prot := unix.PROT_READ
	if writable {
		prot |= unix.PROT_WRITE
	}
	b, err := unix.Mmap(fd, 0, size, prot, flags)
	return mapping{data: b, unmap: func() error { return unix.Munmap(b) }}, os.NewSyscallError("mmap", err)
}

func mapMemory(size int) (mapping, error) {
	m, err := mmap(-1, size, true, unix.MAP_PRIVATE|unix.MAP_ANON)
	m.kind = Volatile
	return m, err
}

// msync writes back the pages that hold a range. On Linux it is fdatasync for
// that range alone.
func msync(data []byte, off, n int64) error {
	pages := data[off&^int64(os.Getpagesize()-1) : off+n]
	return os.NewSyscallError("msync", uninterrupted(func() error { return unix.Msync(pages, unix.MS_SYNC) }))
}

// readerSync is the sync of a file that is open for reading, where msync does nothing.
func readerSync(h *os.File) func(off, n int64) error {
	return func(int64, int64) error {
		// A file system that cannot be written has nothing to sync.
		if err := h.Sync(); !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.EROFS) {
			return withoutPath(err)
		}
		return nil
	}
}

// logAttribute is an extended attribute that outlasts the content of a log that is cut to nothing.
const logAttribute = "user.weft.log"

func tagAsLog(h *os.File) { _ = unix.Fsetxattr(int(h.Fd()), logAttribute, []byte{'1'}, 0) } // not every file system has them

func taggedAsLog(h *os.File) bool {
	_, err := unix.Fgetxattr(int(h.Fd()), logAttribute, nil)
	return err == nil
}

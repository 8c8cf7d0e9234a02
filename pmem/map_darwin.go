package pmem

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

func allocate(h *os.File, info fs.FileInfo, size int64) error {
	var disk unix.Statfs_t
	if err := unix.Fstatfs(int(h.Fd()), &disk); err != nil {
		return err
	}
	if need := size - allocated(info); disk.Blocks > 0 && need > 0 && uint64(need)/uint64(disk.Bsize) > disk.Bfree {
		return unix.ENOSPC // without filling the disk first
	}
	return allocateByWriting(h, info, size)
}

func mapFile(h *os.File, size int, writable bool) (mapping, error) {
	fd := h.Fd()
	m, err := mmap(int(fd), size, writable, unix.MAP_SHARED)
	m.kind = Ordinary
	if err != nil || !writable {
		m.sync = readerSync(h)
		return m, err
	}
	// Neither msync nor fsync empties the drive's cache, and os.File.Sync settles
	// for fsync where this is not supported.
	fullSync := func() error {
		return os.NewSyscallError("F_FULLFSYNC", uninterrupted(func() error {
			_, err := unix.FcntlInt(fd, unix.F_FULLFSYNC, 0)
			return err
		}))
	}
	if err := fullSync(); err != nil {
		return m, errors.Join(notDurable(fmt.Errorf("its file system cannot flush the drive (%w); use a local disk", err)), m.unmap())
	}
	m.sync = func(off, n int64) error {
		if err := msync(m.data, off, n); err != nil {
			return err
		}
		return fullSync()
	}
	return m, nil
}

func statPath(path string) (fs.FileInfo, error) { return os.Stat(path) }

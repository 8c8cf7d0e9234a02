package pmem

import (
	"errors"
	"io/fs"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// allocateStep is the most that one fallocate covers. XFS wants that much free, even of blocks that the file has.
const allocateStep = 16 << 20

// A span is the bytes of a file from one offset to before another.
type span struct{ from, to int64 }

func total(spans []span) (n int64) {
	for _, s := range spans {
		n += s.to - s.from
	}
	return n
}

// allocate gives a file size bytes of blocks that are its own.
func allocate(h *os.File, info fs.FileInfo, size int64) error {
	fd := int(h.Fd())
	var disk unix.Statfs_t
	if err := unix.Fstatfs(fd, &disk); err != nil {
		return err
	}
	holes, shared, err := lacking(fd, size)
	need := total(holes)
	if err != nil { // the file system does not tell
		holes, shared, need = []span{{0, size}}, nil, size-allocated(info)
	}
	// One that cannot unshare copies at every write anyway.
	if len(shared) > 0 && errors.Is(fallocate(fd, unix.FALLOC_FL_UNSHARE_RANGE, span{shared[0].from, shared[0].from + 1}), unix.EOPNOTSUPP) {
		shared = nil
	}
	// An fallocate that is bound to fail fills the disk first, which hurts others.
	if need += total(shared); disk.Blocks > 0 && need > 0 && uint64(need/int64(disk.Bsize)) > disk.Bfree { //nolint:unconvert // 32 bits on some processors
		return unix.ENOSPC
	}
	if err := fallocate(fd, unix.FALLOC_FL_UNSHARE_RANGE, shared...); err != nil {
		return err
	}
	// The last block may be there already, and the length not.
	if size > info.Size() {
		holes = append(holes, span{size - 1, size})
	}
	if err = fallocate(fd, 0, holes...); errors.Is(err, unix.EOPNOTSUPP) {
		return allocateByWriting(h, info, size)
	}
	if magic := uint32(disk.Type); err != nil || magic != unix.EXT4_SUPER_MAGIC && magic != unix.XFS_SUPER_MAGIC || isDAX(fd) {
		return err
	}
	return writeUnwritten(h, min(size, prepared), info.Size())
}

func fallocate(fd int, mode uint32, spans ...span) error {
	for _, s := range spans {
		for at := s.from; at < s.to; at += allocateStep {
			if err := uninterrupted(func() error { return unix.Fallocate(fd, mode, at, min(s.to-at, allocateStep)) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// fiemap is the argument of FS_IOC_FIEMAP, from linux/fiemap.h.
type fiemap struct {
	start, length           uint64
	flags, mapped, count, _ uint32
	extents                 [128]struct {
		logical, physical, length uint64
		_                         [2]uint64
		flags                     uint32
		_                         [3]uint32
	}
}

const (
	fiemapRequest      = 0xc020660b
	fiemapSync         = 0x1
	fiemapExtentShared = 0x2000
)

// lacking returns the parts of a file's first size bytes that have no blocks, and those that share theirs.
func lacking(fd int, size int64) (holes, shared []span, err error) {
	m := new(fiemap)
	for at := int64(0); at < size; {
		m.start, m.length, m.flags, m.count = uint64(at), uint64(size-at), fiemapSync, uint32(len(m.extents))
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), fiemapRequest, uintptr(unsafe.Pointer(m))); errno != 0 {
			return nil, nil, errno
		}
		if m.mapped == 0 {
			return append(holes, span{at, size}), shared, nil
		}
		for _, e := range m.extents[:m.mapped] {
			s := span{max(at, int64(e.logical)), min(size, int64(e.logical+e.length))}
			if s.from > at {
				holes = append(holes, span{at, s.from})
			}
			if at = s.to; e.flags&fiemapExtentShared != 0 {
				shared = append(shared, s)
			}
		}
	}
	return holes, shared, nil
}

// writeUnwritten writes the blocks that fallocate has only reserved. Otherwise the
// first sync of each would have to commit the file system's journal as well.
func writeUnwritten(h *os.File, end, oldSize int64) error {
	// Reserved blocks count as holes only while they are not cached, so all are
	// found before any is read.
	_ = unix.Fadvise(int(h.Fd()), 0, end, unix.FADV_DONTNEED) // only advice
	var holes [][2]int64
	for to := int64(0); to < end; {
		from, err := h.Seek(to, unix.SEEK_HOLE)
		if err != nil {
			return err
		}
		if to, err = h.Seek(from, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			to = end
		} else if err != nil {
			return err
		}
		holes = append(holes, [2]int64{from, min(to, end)})
	}
	for _, hole := range holes {
		if err := rewrite(h, hole[0], hole[1], oldSize); err != nil {
			return err
		}
	}
	return nil
}

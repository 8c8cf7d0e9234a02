package pmem

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/pmem/internal/cacheline"
)

// prepared is how much of an ordinary file Map readies for small syncs. It takes
// up to a write and a read of that much.
const prepared = 1 << 30

func isDAX(fd int) bool {
	var st unix.Statx_t
	return unix.Statx(fd, "", unix.AT_EMPTY_PATH, 0, &st) == nil && st.Attributes&unix.STATX_ATTR_DAX != 0
}

func mapFile(h *os.File, size int, writable bool) (mapping, error) {
	fd := int(h.Fd())
	// With MAP_SYNC the kernel makes a page's place in the file durable before it
	// lets a store through, so only the processor's caches are left to flush.
	if cacheline.Supported {
		if m, err := mmap(fd, size, writable, unix.MAP_SHARED_VALIDATE|unix.MAP_SYNC); err == nil {
			m.kind, m.sync = DAXFile, flushCaches(m.data)
			return m, nil
		}
	}
	m, err := mmap(fd, size, writable, unix.MAP_SHARED)
	if err != nil {
		return m, err
	}
	if volatile, err := isVolatile(fd, m.data, writable); err != nil {
		return m, errors.Join(err, m.unmap())
	} else if volatile {
		m.kind = Volatile
		return m, nil
	}
	if m.kind, m.sync = Ordinary, readerSync(h); writable {
		m.sync = func(off, n int64) error {
			unmapFirst(m.data, off, n)
			return msync(m.data, off, n)
		}
		cacheByPage(fd, m.data[:min(size, prepared)])
	}
	return m, nil
}

// unmapFirst takes a run of pages out of the page tables, at the cost of one flush of the TLB. A sync would
// flush it for each. The pages keep their bytes. A long range may be mostly clean, so it is left alone.
func unmapFirst(data []byte, off, n int64) {
	if n > 16<<10 && n <= 1<<20 {
		_ = unix.Madvise(data[off&^int64(os.Getpagesize()-1):off+n], unix.MADV_DONTNEED) // advice
	}
}

func flushCaches(data []byte) func(off, n int64) error {
	return func(off, n int64) error {
		cacheline.Flush(data[off : off+n])
		return nil
	}
}

// cacheByPage has the start of a clean file cached in single pages. A store through
// a mapping dirties the whole of its folio, and large writes and the usual read-ahead
// make folios of up to 2 MiB, each of which a small sync would write in full.
// FADV_WILLNEED reads without them. All of this is advice, and may fail.
func cacheByPage(fd int, data []byte) {
	const step = 128 << 10 // a call reads no more than the device's read-ahead
	_ = unix.Madvise(data, unix.MADV_RANDOM)
	_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED)
	for off := 0; off < len(data); off += step {
		_ = unix.Fadvise(fd, int64(off), step, unix.FADV_WILLNEED)
	}
}

package pmem

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft/weft"
)

func TestMapAllocatesEveryBlock(t *testing.T) {
	const size = 4 << 20
	for name, allocate := range map[string]func(path string){
		"Map": func(path string) { mapped(t, path, size) },
		"without fallocate": func(path string) {
			h, err := os.OpenFile(path, os.O_RDWR, 0)
			check(t, err)
			info, err := h.Stat()
			check(t, err)
			check(t, errors.Join(allocateByWriting(h, info, size), h.Close()))
		},
	} {
		path := tempFile(t)
		check(t, errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, size/2)))
		allocate(path)
		var fsys unix.Statfs_t
		check(t, unix.Statfs(path, &fsys))
		info, err := os.Stat(path)
		// Others may store zeros in no blocks at all.
		if check(t, err); info.Size() != size || fsys.Type == unix.EXT4_SUPER_MAGIC && allocated(info) < size {
			t.Errorf("%s: %d bytes of %d have blocks", name, allocated(info), info.Size())
		}
	}
}

func TestMapNamesAFullDisk(t *testing.T) {
	_, err := Map(tempFile(t), 1<<60)
	refused(t, err, unix.ENOSPC, "free some space")
}

// dirtied is how many bytes of the page cache this process has made dirty.
func dirtied(t *testing.T) (n int64) {
	b, err := os.ReadFile("/proc/self/io")
	if err != nil {
		t.Skip("the kernel does not count I/O:", err)
	}
	_, rest, _ := strings.Cut(string(b), "\nwrite_bytes:")
	_, err = fmt.Sscan(rest, &n)
	check(t, err)
	return n
}

func TestSmallSyncWritesOnePage(t *testing.T) {
	const size, syncs = 8 << 20, 32
	path := tempFile(t)
	check(t, os.WriteFile(path, make([]byte, size/2), 0o600)) // cached in large folios, where there are any
	var fsys unix.Statfs_t
	if check(t, unix.Statfs(path, &fsys)); fsys.Type != unix.EXT4_SUPER_MAGIC && fsys.Type != unix.XFS_SUPER_MAGIC {
		t.Skip("only ext4 and XFS write in place")
	}
	f := mapped(t, path, size)
	before := dirtied(t)
	for off := int64(0); off < size; off += size / syncs {
		copy(f.Bytes()[off:], pattern(1024, 1))
		check(t, f.Persist(off, 1024))
	}
	// Without a journal the inode's page counts too.
	if each := (dirtied(t) - before) / syncs; each > 3*int64(os.Getpagesize()) {
		t.Errorf("a sync of 1 KiB writes %d bytes", each)
	}
}

func TestPersistLeavesNoDirtyPage(t *testing.T) {
	path, page := tempFile(t), int64(os.Getpagesize())
	f := mapped(t, path, 16*page)
	h, err := os.Open(path)
	check(t, err)
	defer h.Close()
	dirty := func() uint64 {
		var pages unix.Cachestat_t
		if err := unix.Cachestat(uint(h.Fd()), &unix.CachestatRange{}, &pages, 0); err != nil {
			t.Skip("this needs cachestat, from Linux 6.5:", err)
		}
		return pages.Dirty + pages.Writeback
	}
	copy(f.Bytes()[3*page-1:], pattern(int(page)+2, 1))
	if dirty() == 0 {
		t.Skip("the system has already written the pages, or does not count them")
	}
	if check(t, f.Persist(3*page-1, page+2)); dirty() != 0 {
		t.Errorf("%d of the range's three pages are not on the disk", dirty())
	}
}

func TestFileInMemoryIsVolatile(t *testing.T) {
	fd, err := unix.MemfdCreate("pmem", unix.MFD_CLOEXEC)
	check(t, err)
	h := os.NewFile(uintptr(fd), "memfd")
	check(t, h.Truncate(100))
	m, err := mapFile(h, 100, true)
	check(t, err)
	f := m.file("memfd", h, nil)
	defer f.Close()
	refused(t, f.Persist(0, 1), errors.ErrUnsupported, "volatile")
}

func TestMapRefusesSpecialFiles(t *testing.T) {
	fifo := tempFile(t)
	check(t, unix.Mkfifo(fifo, 0o600))
	for _, path := range []string{fifo, os.DevNull} {
		_, err := Map(path, 10)
		refused(t, err, errors.ErrUnsupported, "DAX device")
		_, err = MapReadOnly(path)
		refused(t, err, errors.ErrUnsupported, "DAX device")
	}
}

func TestReadDevice(t *testing.T) {
	const dev = "region0/dax0.1/dax0.0/"
	for name, c := range map[string]struct {
		files map[string]string
		want  device // zero: an error
	}{
		"persistent": {map[string]string{dev + "size": "8388608", dev + "align": "2097152", "region0/align": "0x1000000", "region0/devtype": "nd_pmem"}, device{8 << 20, 2 << 20, true}},
		"old kernel": {map[string]string{dev + "size": "8192", "region0/dax0.1/align": "4096", "region0/devtype": "nd_pmem"}, device{8192, 4096, true}},
		"plain RAM":  {map[string]string{dev + "size": "8192", dev + "align": "4096"}, device{8192, 4096, false}},
		"disabled":   {files: map[string]string{dev + "size": "0", dev + "align": "4096"}},
		"unaligned":  {files: map[string]string{dev + "size": "5000", dev + "align": "4096"}},
	} {
		root := t.TempDir()
		check(t, os.MkdirAll(filepath.Join(root, dev), 0o700))
		check(t, os.Symlink("../../bus/dax", filepath.Join(root, dev, "subsystem")))
		for file, text := range c.files {
			check(t, os.WriteFile(filepath.Join(root, file), []byte(text+"\n"), 0o600))
		}
		got, err := readDevice(filepath.Join(root, dev))
		if (err != nil) != (c.want == device{}) || err == nil && *got != c.want {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	_, err := (&device{size: 8192, align: 4096}).mmap(nil, 8193, true)
	refused(t, err, weft.ErrRange, "8192")
}

package memory

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestWrittenBack(t *testing.T) {
	const size = 8192
	mapped := func(dir string, flags int) []byte {
		f, err := os.CreateTemp(dir, "mapped")
		if err != nil {
			t.Skipf("this needs a file in %s: %v", dir, err)
		}
		defer f.Close()
		defer os.Remove(f.Name())
		b, err := unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, flags)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = unix.Munmap(b) })
		return b
	}
	var fs unix.Statfs_t
	onDisk := unix.Statfs(".", &fs) == nil && fs.Type != unix.TMPFS_MAGIC
	sealed, err := AllocSealed(size, Write)
	if err != nil {
		t.Fatal(err)
	}
	defer sealed.Unmap()
	shared, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Munmap(shared) //nolint:errcheck // it is ours
	for name, c := range map[string]struct {
		b    []byte
		want bool
	}{
		"the heap": {make([]byte, size), false}, "a memfd": {sealed.Bytes, false}, "shared with no file": {shared, false},
		"tmpfs": {mapped("/dev/shm", unix.MAP_SHARED), false}, "a private copy": {mapped(".", unix.MAP_PRIVATE), false},
		"a file": {mapped(".", unix.MAP_SHARED)[size-1:], onDisk},
	} {
		if got := WrittenBack(c.b); got != c.want {
			t.Errorf("%s: %t", name, got)
		}
	}
}

func TestLargeMappingsAskForHugePages(t *testing.T) {
	if _, err := os.Stat("/sys/kernel/mm/transparent_hugepage"); err != nil || os.Getenv("QEMU_LD_PREFIX") != "" {
		t.Skip("this system has no transparent huge pages")
	}
	for size, want := range map[int]bool{minHuge - 1: false, minHuge + 1: true} {
		m, err := Alloc(size)
		if err != nil {
			t.Fatal(err)
		}
		defer m.Unmap()
		m.WantHugePages(false)
		m.Bytes[size-1] = 1
		start := SpanOf(m.Bytes).Start
		smaps, err := os.ReadFile("/proc/self/smaps")
		if err != nil {
			t.Fatal(err)
		}
		_, entry, _ := strings.Cut(string(smaps), "\n"+strconv.FormatUint(uint64(start), 16)+"-")
		_, flags, _ := strings.Cut(entry, "VmFlags:")
		if flags, _, _ = strings.Cut(flags, "\n"); strings.Contains(flags, " hg") != want || want && start%hugePage != 0 {
			t.Errorf("%d bytes at %#x have the flags %q", size, start, flags)
		}
	}
}

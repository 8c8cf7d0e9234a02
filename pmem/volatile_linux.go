package pmem

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// isVolatile reports whether no sync can make a mapped file outlast its machine's power.
func isVolatile(fd int, data []byte, writable bool) (bool, error) {
	var disk unix.Statfs_t
	if err := unix.Fstatfs(fd, &disk); err != nil {
		return false, err
	}
	switch uint32(disk.Type) {
	case unix.TMPFS_MAGIC, unix.RAMFS_MAGIC, unix.HUGETLBFS_MAGIC:
		return true, nil
	case unix.OVERLAYFS_SUPER_MAGIC:
		volatile, err := mountedVolatile(fd)
		if err == nil && !volatile && writable {
			volatile, err = staysDirty(data)
		}
		if err != nil && writable {
			return false, fmt.Errorf("cannot tell whether its overlay is durable: %v; mount /proc, or put the file on a volume", err) //nolint:errorlint // the path to map does exist
		}
		return volatile, nil
	}
	return false, nil
}

// find returns what the pattern's one group matches in a file of /proc.
func find(path, pattern string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	m := regexp.MustCompile(pattern).FindSubmatch(text)
	if m == nil {
		return "", errors.New(path + " does not list the file")
	}
	return string(m[1]), nil
}

// mountedVolatile reports whether a file's overlay ignores syncs. After a crash it cannot be mounted again.
func mountedVolatile(fd int) (bool, error) {
	id, err := find(fmt.Sprint("/proc/self/fdinfo/", fd), `(?m)^mnt_id:\s*(\d+)`)
	if err != nil {
		return false, err
	}
	options, err := find("/proc/thread-self/mountinfo", `(?m)^`+id+` .* (\S+)$`)
	return regexp.MustCompile(`,(fsync=)?volatile(,|$)`).MatchString(options), err
}

// staysDirty reports whether a sync leaves a page unwritten. That gives away an overlay on
// tmpfs, whose upper directory cannot be looked at from inside a container.
func staysDirty(data []byte) (bool, error) {
	word := (*atomic.Uint32)(unsafe.Pointer(&data[0]))
	if faults(func() { word.Add(0) }) {
		return false, errFault
	}
	if err := msync(data, 0, 1); err != nil {
		return false, err
	}
	dirty, err := find("/proc/self/smaps", fmt.Sprintf(`(?ms)^0*%x-.*?^(Shared_Dirty:.*?Private_Dirty:[^\n]*)`, uintptr(unsafe.Pointer(word))))
	return regexp.MustCompile(`Dirty:\s*[1-9]`).MatchString(dirty), err
}

package memory

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strings"
)

// WrittenBack reports whether some of b is a shared mapping of a file that the system writes back to storage.
// If that cannot be told it reports true.
func WrittenBack(b []byte) bool {
	maps, err := os.Open("/proc/self/maps")
	if err != nil {
		return true
	}
	defer maps.Close()
	want, lines := SpanOf(b), bufio.NewScanner(maps)
	for lines.Scan() {
		var s Span
		var rights, skip string
		var major, minor int
		if _, err := fmt.Sscanf(lines.Text(), "%x-%x %s %s %x:%x", &s.Start, &s.End, &rights, &skip, &major, &minor); err != nil {
			return true
		} else if s.Start >= want.End {
			break
		} else if s.Overlaps(want) && strings.HasSuffix(rights, "s") && !inMemory(fmt.Sprintf("%d:%d", major, minor), lines.Text()) {
			return true
		}
	}
	return lines.Err() != nil
}

// inMemory reports whether a mapping is of a file system that has no storage, or of a device.
func inMemory(device, mapping string) bool {
	mounts, _ := os.ReadFile("/proc/self/mountinfo") // unreadable: none
	for line := range strings.Lines(string(mounts)) {
		if f := strings.Fields(line); len(f) > 2 && f[2] == device {
			kind := slices.Index(f, "-") + 1
			return kind < len(f) && slices.Contains([]string{"tmpfs", "devtmpfs", "hugetlbfs", "ramfs"}, f[kind])
		}
	}
	// The kernel's own mounts are not listed.
	f := strings.Fields(mapping)
	return len(f) > 5 && slices.ContainsFunc([]string{"/memfd:", "/dev/zero", "/SYSV", "/anon_hugepage", "[anon_shmem:"},
		func(name string) bool { return strings.HasPrefix(f[5], name) })
}

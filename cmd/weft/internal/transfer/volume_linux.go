package transfer

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// startWriteback is only a hint: the final sync reports any error.
func startWriteback(f *os.File, off, n int64) {
	_ = unix.SyncFileRange(int(f.Fd()), off, n, unix.SYNC_FILE_RANGE_WRITE)
}

// syncsAsAWhole reports whether syncfs is as good as an fsync of each file. Before Linux 5.8 it hid
// failures, and a network or FUSE file system may not pass it on.
func syncsAsAWhole(f *os.File) bool {
	var system unix.Utsname
	var volume unix.Statfs_t
	var major, minor int
	if unix.Uname(&system) != nil || unix.Fstatfs(int(f.Fd()), &volume) != nil {
		return false
	}
	_, _ = fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &major, &minor) // what is unreadable counts as old
	return (major > 5 || major == 5 && minor >= 8) && slices.Contains([]uint32{
		unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, unix.TMPFS_MAGIC,
	}, uint32(volume.Type))
}

func syncVolume(dir *os.File) error {
	if err := unix.Syncfs(int(dir.Fd())); err != nil {
		return err
	}
	return dir.Sync() // before Linux 5.17, only this tells of a journal that has failed
}

// announce tells other copies that dir has temporary files, until it is closed. The lock is in nobody's way.
func announce(dir *os.File) {
	_ = unix.FcntlFlock(dir.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}) // where it fails, so does sweep's look
}

// sweep removes the temporary files that a copy left when it was killed.
func sweep(root *os.Root, dir *os.File) {
	var stale []string
	for more := true; more; {
		names, err := dir.Readdirnames(1024)
		more = err == nil
		stale = append(stale, slices.DeleteFunc(names, func(name string) bool { return !isScratch(name) || !strings.HasSuffix(name, ".tmp") })...)
	}
	// Whoever has made one of those and lives has the lock.
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if len(stale) == 0 || unix.FcntlFlock(dir.Fd(), unix.F_OFD_GETLK, &lock) != nil || lock.Type != unix.F_UNLCK {
		return
	}
	for _, name := range stale {
		_ = root.RemoveAll(name) // the next copy tries again
	}
}

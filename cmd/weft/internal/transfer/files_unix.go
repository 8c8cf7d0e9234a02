//go:build unix

package transfer

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Expand returns sources, whose wildcards the shell has expanded.
func Expand(sources []string) []string { return sources }

func replace(root *os.Root, from, to string) error { return root.Rename(from, to) }

func factsOf(info fs.FileInfo) facts {
	st := info.Sys().(*syscall.Stat_t)
	//nolint:unconvert // the widths differ between systems
	return facts{owned: true, owner: st.Uid, group: st.Gid, device: uint64(st.Dev), links: uint64(st.Nlink), sparse: st.Blocks*512 < st.Size}
}

func identityOf(f *os.File) string {
	var st unix.Stat_t
	if unix.Fstat(int(f.Fd()), &st) != nil {
		return ""
	}
	return fmt.Sprint(st.Dev, st.Ino, st.Ctim)
}

func descriptorLimit() uint64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // zero is the careful answer
	return limit.Cur
}

func allowHoles(*os.File) {}

func tryLock(f *os.File) bool { return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil }

func setLinkTime(dir *os.File, name string, t time.Time) error {
	spec, err := unix.TimeToTimespec(t)
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(int(dir.Fd()), name, []unix.Timespec{spec, spec}, unix.AT_SYMLINK_NOFOLLOW)
}

// inherit gives a new file the owner, group and extended attributes of the one that it replaces.
func (f *incoming) inherit() (lost uint16) {
	was := factsOf(f.old)
	if info, err := f.temp.Stat(); err == nil && (factsOf(info).owner != was.owner || factsOf(info).group != was.group) {
		if f.temp.Chown(int(was.owner), int(was.group)) != nil {
			_ = f.temp.Chown(-1, int(was.group)) // any member may, and the loss is reported either way
			lost = lostOwner
		}
	}
	old, _, err := openRegular(f.dir.root, f.entry.name)
	if err == nil {
		defer old.Close()
		err = copyAttributes(old, f.temp)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		lost |= lostAttributes
	}
	return lost
}

var descriptorPath = regexp.MustCompile(`^(?:/dev|/proc/` + strconv.Itoa(os.Getpid()) + `(?:/task/\d+)?)/fd/(\d+)$`)

// inherited returns the descriptor that path leads to, as /dev/stdout does, if this process was given it.
// To open it again would start at the beginning of a file.
func inherited(path string) *os.File {
	for range 40 {
		path, _ = filepath.Abs(path) // without a working directory, nothing matches
		dir, err := filepath.EvalSymlinks(filepath.Dir(path))
		if err != nil {
			return nil
		}
		if m := descriptorPath.FindStringSubmatch(filepath.Join(dir, filepath.Base(path))); m != nil {
			fd, _ := strconv.Atoi(m[1]) // one too large is no descriptor
			if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC != 0 {
				return nil
			} else if fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err != nil {
				return nil
			}
			return os.NewFile(uintptr(fd), path)
		}
		if path, err = os.Readlink(path); err != nil {
			return nil
		} else if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
	}
	return nil
}

package transfer

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// Expand replaces each local source that has * or ? in its last element by its
// matches, since Windows' shells leave that to the program. No file name can hold
// either. A source that matches nothing stays, to be reported as missing.
func Expand(sources []string) (expanded []string) {
	for _, source := range sources {
		found := matches(source)
		if found == nil {
			found = []string{source}
		}
		expanded = append(expanded, found...)
	}
	return expanded
}

func matches(source string) (found []string) {
	dir, pattern := filepath.Split(source)
	if l, err := ParseLocation(source); err != nil || l.Remote() || !strings.ContainsAny(pattern, "*?") {
		return nil
	}
	pattern = strings.ToUpper(strings.ReplaceAll(pattern, "[", "[[]"))
	entries, err := os.ReadDir(cmp.Or(dir, "."))
	if err != nil {
		return nil
	}
	for _, e := range entries {
		if ok, _ := filepath.Match(pattern, strings.ToUpper(e.Name())); ok { // with [ quoted, no pattern is malformed
			found = append(found, dir+e.Name())
		}
	}
	return found
}

// replace renames a file, even over a read-only one, as other systems do.
func replace(root *os.Root, from, to string) error {
	err := root.Rename(from, to)
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	old, statErr := root.Lstat(to)
	if statErr != nil || !old.Mode().IsRegular() || old.Mode()&0o200 != 0 || root.Chmod(to, 0o666) != nil {
		return err
	}
	if err = root.Rename(from, to); err != nil {
		_ = root.Chmod(to, old.Mode()) // the rename's error is the one to report
	}
	return err
}

// factsOf has little to say here: Windows has no numbers for owners, and counts links only by handle.
func factsOf(info fs.FileInfo) facts {
	attributes := info.Sys().(*syscall.Win32FileAttributeData).FileAttributes
	return facts{links: 1, sparse: attributes&windows.FILE_ATTRIBUTE_SPARSE_FILE != 0}
}

func identityOf(f *os.File) string {
	var basic [5]int64 // FILE_BASIC_INFO, whose fourth is the time of the last change of any kind
	var info windows.ByHandleFileInformation
	h := windows.Handle(f.Fd())
	if windows.GetFileInformationByHandle(h, &info) != nil ||
		windows.GetFileInformationByHandleEx(h, windows.FileBasicInfo, (*byte)(unsafe.Pointer(&basic)), uint32(unsafe.Sizeof(basic))) != nil || basic[3] == 0 {
		return ""
	}
	return fmt.Sprint(info.VolumeSerialNumber, info.FileIndexHigh, info.FileIndexLow, basic[3])
}

// A copy remembers no version here, so it is compared whole.
func copiedVersion(*os.File) int64     { return 0 }
func setCopiedVersion(*os.File, int64) {}

func descriptorLimit() uint64 { return 1 << 20 }

// nextData returns the first stretch of f from off that is no hole.
func nextData(f *os.File, off, size int64) (start, end int64) {
	asked, found := [2]int64{off, size - off}, [2]int64{}
	var n uint32
	err := windows.DeviceIoControl(windows.Handle(f.Fd()), windows.FSCTL_QUERY_ALLOCATED_RANGES,
		(*byte)(unsafe.Pointer(&asked)), 16, (*byte)(unsafe.Pointer(&found)), 16, &n, nil)
	switch {
	case err == nil && n == 0:
		return size, size
	case (err == nil || errors.Is(err, windows.ERROR_MORE_DATA)) && found[0]+found[1] > off:
		return min(max(found[0], off), size), min(found[0]+found[1], size)
	}
	return off, size
}

// allowHoles is only a wish: where there are none, zeros take their place.
func allowHoles(f *os.File) {
	var n uint32
	_ = windows.DeviceIoControl(windows.Handle(f.Fd()), windows.FSCTL_SET_SPARSE, nil, 0, nil, 0, &n, nil)
}

// tryLock takes a byte far beyond the end, since a lock here also bars reading.
func tryLock(f *os.File) bool {
	at := &windows.Overlapped{OffsetHigh: 1<<31 - 1}
	return windows.LockFileEx(windows.Handle(f.Fd()), windows.LOCKFILE_EXCLUSIVE_LOCK|windows.LOCKFILE_FAIL_IMMEDIATELY, 0, 1, 0, at) == nil
}

func setLinkTime(*os.File, string, time.Time) error { return nil }

// inherit gives a new file the access rules of the one that it replaces.
func (f *incoming) inherit() (lost uint16) {
	dir := f.dir.root.Name()
	old, err := windows.GetNamedSecurityInfo(filepath.Join(dir, f.entry.name), windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION)
	if err != nil {
		return lostAttributes
	}
	rules, _, err := old.DACL()
	if err != nil || rules == nil { // as on FAT
		return 0
	}
	what := windows.SECURITY_INFORMATION(windows.DACL_SECURITY_INFORMATION | windows.UNPROTECTED_DACL_SECURITY_INFORMATION)
	if control, _, err := old.Control(); err == nil && control&windows.SE_DACL_PROTECTED != 0 {
		what = windows.DACL_SECURITY_INFORMATION | windows.PROTECTED_DACL_SECURITY_INFORMATION
	}
	if windows.SetNamedSecurityInfo(filepath.Join(dir, f.tempName), windows.SE_FILE_OBJECT, what, nil, nil, rules, nil) != nil {
		return lostAttributes
	}
	return 0
}

// inherited is for names such as /dev/stdout, which Windows lacks.
func inherited(string) *os.File { return nil }

func hasAttributes(*os.File) bool { return false }

package pmem

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// lockFile locks one byte far past the end, since a lock on Windows also stops reads.
func lockFile(h *os.File) error {
	const flags = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	err := windows.LockFileEx(windows.Handle(h.Fd()), flags, 0, 1, 0, &windows.Overlapped{OffsetHigh: math.MaxInt32})
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return errHeld
	}
	return os.NewSyscallError("LockFileEx", err)
}

// statPath is os.Stat that reads the file's identity at once. That one leaves it to os.SameFile, which shares nothing and hides its errors.
func statPath(path string) (fs.FileInfo, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	handle, err := windows.CreateFile(name, windows.FILE_READ_ATTRIBUTES, share, nil, windows.OPEN_EXISTING, 0, 0)
	if err != nil {
		return nil, err
	}
	h := os.NewFile(uintptr(handle), path)
	defer h.Close()
	return h.Stat()
}

// discard closes and removes a file. Windows removes none that is open.
func discard(h *os.File) error { return errors.Join(h.Close(), os.Remove(h.Name())) }

// syncDir flushes a directory if the file system and the user's rights allow it.
// On NTFS flushing the file has already committed its name.
func syncDir(path string) error {
	dir, err := os.OpenFile(path, os.O_WRONLY|windows.O_FILE_FLAG_BACKUP_SEMANTICS, 0)
	if err == nil {
		defer dir.Close()
		err = dir.Sync()
	}
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, windows.ERROR_INVALID_FUNCTION) {
		return nil
	}
	return err
}

// allocate writes the new bytes: NTFS would otherwise zero all that lies before a
// page when that page is first flushed.
func allocate(h *os.File, info fs.FileInfo, size int64) error {
	var free uint64
	dir, err := windows.UTF16PtrFromString(filepath.Dir(h.Name()) + `\`)
	if err == nil && windows.GetDiskFreeSpaceEx(dir, &free, nil, nil) == nil && uint64(size-info.Size()) > free {
		return windows.ERROR_DISK_FULL // without filling the disk first
	}
	from := info.Size()
	if info.Sys().(*syscall.Win32FileAttributeData).FileAttributes&windows.FILE_ATTRIBUTE_SPARSE_FILE != 0 {
		from = 0
	}
	return rewrite(h, from, size, info.Size())
}

func mapView(file windows.Handle, size int, writable bool) (m mapping, addr uintptr, err error) {
	protect, access := uint32(windows.PAGE_READONLY), uint32(windows.FILE_MAP_READ)
	if writable {
		protect, access = windows.PAGE_READWRITE, windows.FILE_MAP_WRITE
	}
	section, err := windows.CreateFileMapping(file, nil, protect, uint32(uint64(size)>>32), uint32(size), nil)
	if err != nil {
		return m, 0, os.NewSyscallError("CreateFileMapping", err)
	}
	defer windows.CloseHandle(section) //nolint:errcheck // the view keeps it alive
	if addr, err = windows.MapViewOfFile(section, access, 0, 0, uintptr(size)); err != nil {
		return m, 0, os.NewSyscallError("MapViewOfFile", err)
	}
	m.data = unsafe.Slice(*(**byte)(unsafe.Pointer(&addr)), size)
	m.unmap = func() error { return windows.UnmapViewOfFile(addr) }
	return m, addr, nil
}

func mapMemory(size int) (mapping, error) {
	m, _, err := mapView(windows.InvalidHandle, size, true)
	m.kind = Volatile
	return m, err
}

func mapFile(h *os.File, size int, writable bool) (mapping, error) {
	file := windows.Handle(h.Fd())
	m, addr, err := mapView(file, size, writable)
	m.kind = Ordinary
	m.sync = func(off, n int64) error {
		// The first only starts the writes. The second waits, and empties the drive's cache.
		if err := despiteLocks(func() error { return windows.FlushViewOfFile(addr+uintptr(off), uintptr(n)) }); err != nil {
			return os.NewSyscallError("FlushViewOfFile", err)
		} else if !writable {
			return withWriteRight(h.Name(), (*os.File).Sync)
		}
		return os.NewSyscallError("FlushFileBuffers", windows.FlushFileBuffers(file))
	}
	if !writable && errors.Is(withWriteRight(h.Name(), func(*os.File) error { return nil }), fs.ErrPermission) {
		m.sync = nil
	}
	return m, err
}

// lockPatience is how long a flush is tried again while NTFS is itself writing the pages.
const lockPatience = 30 * time.Second

// despiteLocks repeats a flush that gives ERROR_LOCK_VIOLATION, which passes and loses nothing.
func despiteLocks(flush func() error) error {
	for began, pause := time.Now(), 100*time.Microsecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if err := flush(); !errors.Is(err, windows.ERROR_LOCK_VIOLATION) || time.Since(began) > lockPatience {
			return err
		}
		time.Sleep(pause)
	}
}

// withWriteRight opens a file for writing, which a flush needs even if it is a reader's.
func withWriteRight(path string, f func(*os.File) error) error {
	h, err := os.OpenFile(path, os.O_WRONLY, 0)
	if errors.Is(err, windows.ERROR_WRITE_PROTECT) { // such a disk has nothing to flush
		return nil
	} else if err != nil {
		return withoutPath(err)
	}
	return errors.Join(withoutPath(f(h)), h.Close())
}

// Windows has no attribute that outlasts a file's being overwritten.
func tagAsLog(*os.File)         {}
func taggedAsLog(*os.File) bool { return false }

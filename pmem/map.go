package pmem

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"github.com/weft/weft"
	"github.com/weft/weft/pmem/internal/logfile"
)

// mapping is what the system's part of Map returns.
type mapping struct {
	kind  Kind
	data  []byte
	sync  func(off, n int64) error // nil if this reader may not
	unmap func() error
}

// file takes over the mapping, and the handle and the anchor if there are any.
func (m mapping) file(name string, h *os.File, a *anchor) *File {
	f := &File{name: name, kind: m.kind, data: m.data[:len(m.data):len(m.data)], sync: m.sync, release: m.unmap, anchor: a, servers: map[*Server]struct{}{}}
	f.synced.L = &f.mu
	if h != nil {
		f.release = func() error { return errors.Join(m.unmap(), a.close(), h.Close()) }
	}
	return f
}

// anchored is file for a mapping of all of a regular file.
func (m mapping) anchored(path string, h *os.File, writable bool) (*File, error) {
	a, err := newAnchor(h, int64(len(m.data)), writable)
	if err != nil {
		return nil, errors.Join(err, m.unmap(), h.Close())
	}
	return m.file(path, h, a), nil
}

// Map maps an ordinary file, a file on a DAX file system or a DAX device.
//
// A file is created if it is missing, and extended with zeros if it is shorter than
// size. It is mapped whole, is never shortened, and keeps its content; size 0 takes
// it as it is. A log that has been cut short is not extended, but refused with [ErrCorrupt].
// Of a device the first size bytes are mapped, or all for size 0.
//
// On return the file's blocks are allocated, its name and length are durable, and
// any other Map of it fails with [ErrLocked] until Close or the end of the process.
func Map(path string, size int64) (*File, error) {
	f, err := mapWritable(path, size)
	if err != nil {
		return nil, fmt.Errorf("pmem: map %s: %w", path, err)
	}
	return f, nil
}

// MapReadOnly maps all of a file or DAX device for reading. It changes nothing and
// takes no lock, so a server may be writing meanwhile.
func MapReadOnly(path string) (*File, error) {
	f, err := mapReadable(path)
	if err != nil {
		return nil, fmt.Errorf("pmem: map %s: %w", path, err)
	}
	return f, nil
}

// Alloc returns size zeroed bytes of volatile memory. It is served like any other
// File, except that Persist and persistent flushes are refused.
func Alloc(size int64) (*File, error) {
	if size <= 0 || size > math.MaxInt {
		return nil, failure(weft.ErrRange, "pmem: alloc: the size is %d; ask for at least one byte", size)
	}
	m, err := mapMemory(int(size))
	if err != nil {
		return nil, fmt.Errorf("pmem: alloc %d bytes: %w; ask for less, or free some memory", size, err)
	}
	return m.file("memory", nil, nil), nil
}

var errNotMappable = failure(errors.ErrUnsupported, "it is neither a regular file nor a DAX device")

// openMappable opens a regular file, or else returns the DAX device as well.
// Nothing else is opened at all, since that may block or have effects.
func openMappable(path string, flag int) (h *os.File, dev *device, err error) {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		dev, err = findDevice(info)
	}
	if err == nil {
		h, err = os.OpenFile(path, flag, 0)
	}
	return h, dev, withoutPath(err)
}

// withoutPath strips a path that the caller's message has already.
func withoutPath(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Err
	}
	return err
}

func mapReadable(path string) (*File, error) {
	h, dev, err := openMappable(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	m := mapping{kind: Ordinary, data: []byte{}, unmap: func() error { return nil }}
	info, err := h.Stat()
	switch {
	case err != nil:
	case dev != nil:
		m, err = dev.mmap(h, 0, false)
	case info.Size() > math.MaxInt:
		err = errTooLarge
	case info.Size() > 0:
		m, err = mapFile(h, int(info.Size()), false)
	}
	if err != nil {
		return nil, errors.Join(err, h.Close())
	}
	f := m.file(path, h, nil)
	if dev == nil {
		if f, err = m.anchored(path, h, false); err != nil {
			return nil, err
		}
	}
	f.readOnly = true
	return f, nil
}

var errTooLarge = failure(weft.ErrRange, "it is too large for this system's address space")

func mapWritable(path string, size int64) (*File, error) {
	if size < 0 {
		return nil, failure(weft.ErrRange, "the size %d is negative", size)
	}
	h, dev, err := openMappable(path, os.O_RDWR)
	created := false
	if errors.Is(err, fs.ErrNotExist) {
		if size == 0 {
			return nil, fmt.Errorf("%w; give a size to create it", err)
		}
		h, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
		if created = err == nil; errors.Is(err, fs.ErrExist) { // another Map was quicker
			h, dev, err = openMappable(path, os.O_RDWR)
		}
	}
	if err != nil {
		return nil, withoutPath(err)
	}
	if err := lockFile(h); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	var m mapping
	if dev != nil {
		m, err = dev.mmap(h, size, true)
	} else {
		m, err = growAndMap(h, size)
	}
	if err != nil {
		if info, e := h.Stat(); created && e == nil && info.Size() == 0 {
			return nil, errors.Join(err, discard(h))
		}
		return nil, errors.Join(err, h.Close())
	}
	if dev != nil {
		return m.file(path, h, nil), nil
	}
	return m.anchored(path, h, true)
}

var errHeld = failure(ErrLocked, "the file is in use by another server; stop that one, or use MapReadOnly")

// growAndMap maps a locked file. If it fails, the file has its old length again.
func growAndMap(h *os.File, size int64) (m mapping, err error) {
	info, err := h.Stat()
	if err != nil {
		return m, err
	}
	switch size = max(size, info.Size()); {
	case size == 0:
		return m, failure(weft.ErrRange, "the file is empty; give a size")
	case size > math.MaxInt:
		return m, errTooLarge
	case size > info.Size():
		if err := refuseCutLog(h, info.Size()); err != nil {
			return m, err
		}
	}
	// A store to a hole, or to a block that is shared with a copy, would fail on a full disk.
	if err = allocate(h, info, size); err != nil {
		err = fmt.Errorf("cannot allocate %d bytes: %w; free some space, or ask for less", size, withoutPath(err))
	} else if err = syncName(h); err == nil {
		m, err = mapFile(h, int(size), true)
	}
	if err != nil && size > info.Size() {
		err = errors.Join(err, h.Truncate(info.Size()))
	}
	return m, err
}

// refuseCutLog keeps zeros from taking the place of records.
func refuseCutLog(h *os.File, size int64) error {
	if size < MinLogSize && taggedAsLog(h) {
		return logfile.CutError(MinLogSize, size)
	}
	if _, err := logfile.PeekHeader(context.Background(), handleSource{h, size}); errors.Is(err, logfile.ErrCut) {
		return err
	}
	return nil
}

type handleSource struct {
	h    *os.File
	size int64
}

func (s handleSource) Size() int64 { return s.size }

func (s handleSource) Read(_ context.Context, p []byte, off int64) error {
	_, err := s.h.ReadAt(p, off)
	return err
}

// syncName makes a file and its directory entry durable.
func syncName(h *os.File) error {
	if err := h.Sync(); err != nil {
		return err
	}
	path, err := filepath.EvalSymlinks(h.Name())
	if err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

// rewrite writes a range of a file that was oldSize long with what it holds
// already, or zeros beyond its end, so that the file system gives it blocks.
func rewrite(h *os.File, from, to, oldSize int64) error {
	buf := make([]byte, max(0, min(to-from, 1<<20)))
	for ; from < to; from += int64(len(buf)) {
		buf = buf[:min(int64(len(buf)), to-from)]
		old := max(0, min(int64(len(buf)), oldSize-from))
		if _, err := h.ReadAt(buf[:old], from); err != nil {
			return err
		}
		clear(buf[old:])
		if _, err := h.WriteAt(buf, from); err != nil {
			return err
		}
	}
	return nil
}

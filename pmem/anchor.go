package pmem

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
)

// An anchor ties a mapping to the path that it was made by, which is what the next start will open.
// A nil one is for memory that has no such path.
type anchor struct {
	h      *os.File
	path   sysPath // absolute, with its symbolic links left in
	id     identity
	size   int64
	canary canary
	tagged sync.Once
}

func newAnchor(h *os.File, size int64, writable bool) (a *anchor, err error) {
	path := h.Name()
	if runtime.GOOS == "windows" {
		path, err = filepath.Abs(path)
	} else if !filepath.IsAbs(path) { // Abs would resolve ".." without regard to links
		path, err = os.Getwd()
		path += "/" + h.Name()
	}
	if a = (&anchor{h: h, path: newSysPath(path), size: size}); err == nil {
		a.id, _, err = identify(h)
	}
	if err != nil || size == 0 {
		return a, err
	}
	c, err := newCanary(h, size)
	if err == nil {
		a.canary = c
	} else if !writable { // a reader can still rescue the pages before it
		err = nil
	}
	return a, err
}

var (
	errRemoved   = errors.New("the file has been removed, renamed or replaced, so the next start would not find these bytes; map it again")
	errShortened = errors.New("the file has been shortened or overwritten by another program; check its content, and map it again")
)

// check makes sure that the path still leads to the whole of the file.
func (a *anchor) check() error {
	if a == nil {
		return nil
	}
	id, size, err := a.path.identify()
	if errors.Is(err, fs.ErrPermission) { // the process has given up its rights since
		id, size, err = identify(a.h)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && !id.same(a.id):
		return errRemoved
	case err != nil:
		return fmt.Errorf("cannot tell whether the file is still in its place: %w", withoutPath(err))
	case size < a.size || !a.canary.alive():
		return errShortened
	}
	return nil
}

// grown reports whether the file is longer than its mapping.
func (a *anchor) grown() bool {
	if a == nil {
		return false
	}
	_, size, err := identify(a.h)
	return err == nil && size > a.size
}

// tag notes outside the file's content that it holds a log.
func (a *anchor) tag() {
	if a != nil {
		a.tagged.Do(func() { tagAsLog(a.h) })
	}
}

func (a *anchor) close() error {
	if a == nil {
		return nil
	}
	return a.canary.close()
}

package pmem

import (
	"errors"
	"fmt"
	"net"

	"github.com/weft/weft"
)

var (
	// ErrLocked means that the file is already mapped for writing, by this process
	// or another.
	ErrLocked = errors.New("the file is in use")
	// ErrFenced means that a later writer has taken the file over. Unless that one
	// uses the same Remote, the server has ended this connection.
	ErrFenced = errors.New("fenced by a later writer")
)

var (
	errFileClosed = failure(net.ErrClosed, "the file is closed")
	errReadOnly   = failure(weft.ErrAccess, "the file is mapped read-only; use Map")
	errFault      = errors.New("the file has been shortened, or its disk is full or broken; mend that, and map it again")
	errCannotSync = errors.New("its last records may not be durable, and syncing them takes the right to write the file; read them from its server")
	errVolatile   = failure(errors.ErrUnsupported, "the memory is volatile; use a file on a disk or on persistent memory")
)

// kinded adds a kind for errors.Is to an error, and nothing to its text.
type kinded struct{ kind, err error }

func (e *kinded) Error() string   { return e.err.Error() }
func (e *kinded) Unwrap() []error { return []error{e.kind, e.err} }

// failure returns an error that matches kind, and whatever format wraps.
func failure(kind error, format string, args ...any) error {
	return &kinded{kind, fmt.Errorf(format, args...)}
}

// notDurable marks the cause for which a flush was refused or its sync failed.
func notDurable(cause error) error { return failure(weft.ErrNotDurable, "not durable: %w", cause) }

// checkRange checks that n bytes at off lie within size.
func checkRange(off, n, size int64) error {
	if off < 0 || n < 0 || off > size || n > size-off {
		return failure(weft.ErrRange, "%d bytes at offset %d are outside the %d that there are", n, off, size)
	}
	return nil
}

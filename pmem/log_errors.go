package pmem

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/weft/weft"
	"github.com/weft/weft/pmem/internal/logfile"
)

// The errors of a log, to test for with [errors.Is].
var (
	// ErrNoSpace means that the records do not fit beside those that the log keeps.
	ErrNoSpace = errors.New("no space in the log")
	// ErrCorrupt means that a log has lost something that was durable. If that is a
	// record, the error is a [*CorruptError].
	ErrCorrupt = logfile.ErrCorrupt
	// ErrNotLog means that a file is neither zeroed nor a log that this release can
	// read. For a log of a newer format the error matches [errors.ErrUnsupported] too.
	ErrNotLog = logfile.ErrNotLog
	// ErrMismatch means that replicas hold different logs, or that each has records
	// from a writer that did not know of the other.
	ErrMismatch = errors.New("the replicas do not belong together")
	// ErrMissing means that too few of the replicas that the log last had were given
	// to rule out that the others have later records. The error is a [*MissingError].
	ErrMissing = errors.New("replicas are missing")
	// ErrTrimmed means that the records asked for are no longer kept.
	ErrTrimmed = errors.New("records trimmed")
)

var errLogClosed = failure(net.ErrClosed, "the log is closed")

// A CorruptError says where records are damaged or missing. It matches [ErrCorrupt].
type CorruptError struct {
	Pos  int64 // the first such record
	Next int64 // where reading can go on: the next intact record, or the end
}

func (e *CorruptError) Error() string {
	return fmt.Sprintf("log corrupt: records are damaged from position %d to %d; opening it together with an intact replica repairs it", e.Pos, e.Next)
}

func (e *CorruptError) Unwrap() error { return ErrCorrupt }

// A MissingError names the replicas that a log last had and that were not given. It matches [ErrMissing].
type MissingError struct {
	Addrs []string // as they were when the log was last opened with them
}

func (e *MissingError) Error() string {
	return fmt.Sprintf("more than half of the log's replicas are needed, and these are missing or have new files: %s; they may hold later records. "+
		"Include them, or give them up with OpenLogWithout", strings.Join(e.Addrs, ", "))
}

func (e *MissingError) Unwrap() error { return ErrMissing }

// A ReplicaError says which of a log's replicas an error came from.
type ReplicaError struct {
	Index int    // among those given to OpenLog
	Addr  string // its server's
	Err   error
}

func (e *ReplicaError) Error() string { return fmt.Sprintf("replica %s: %v", e.Addr, e.Err) }

func (e *ReplicaError) Unwrap() error { return e.Err }

func trimmedError(pos, head int64) error {
	return failure(ErrTrimmed, "position %d has been trimmed; the oldest record kept is at %d", pos, head)
}

func positionError(pos, end int64) error {
	if pos > end {
		return failure(weft.ErrRange, "position %d is past the end of the log, at %d", pos, end)
	}
	return failure(weft.ErrRange, "no record begins at position %d; use one that Append or Records gave", pos)
}

// logError places an error, if there is one, in an operation.
func logError(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("pmem: %s: %w", op, err)
}

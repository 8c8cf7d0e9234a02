package weft

import "github.com/weft/weft/internal/errs"

// An error from weft names the operation, the peer, the provider, the cause and
// the remedy. Test for the cause with [errors.Is], against these, [net.ErrClosed],
// [io.EOF], [errors.ErrUnsupported], a context's errors or the system's errno.
var (
	// ErrAccess: the region does not grant the access, is closed, or belongs to
	// another domain.
	ErrAccess = errs.ErrAccess
	// ErrRange: an offset or length is out of bounds or misaligned.
	ErrRange = errs.ErrRange
	// ErrTruncated: a message was longer than its buffer, which holds its start.
	ErrTruncated = errs.ErrTruncated
	// ErrPeerLost: the peer died, froze, aborted or was cut off.
	ErrPeerLost = errs.ErrPeerLost
	// ErrWire: the peer speaks another protocol, or broke this one.
	ErrWire = errs.ErrWire
	// ErrMemlock: an adapter needs more locked memory than the process may have.
	ErrMemlock = errs.ErrMemlock
	// ErrFull: a queue has no room now.
	ErrFull = errs.ErrFull
	// ErrEmpty: an Op with NoWait has found no message or notice.
	ErrEmpty = errs.ErrEmpty
	// ErrRejected: the listener's program turned the connection down.
	ErrRejected = errs.ErrRejected
	// ErrAuth: one side lacks the other's secret or TLS, or a certificate is not trusted.
	ErrAuth = errs.ErrAuth
	// ErrNotDurable: a Persistent flush was refused, or the target's storage failed.
	ErrNotDurable = errs.ErrNotDurable
)

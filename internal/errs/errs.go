// Package errs holds the error kinds that every layer shares, and the two
// shapes of weft's errors: a cause with its remedy, and that cause placed in an
// operation.
package errs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
)

// The kinds. Package weft exports and documents them.
var (
	ErrAccess    = errors.New("access refused")
	ErrRange     = errors.New("out of range")
	ErrTruncated = errors.New("message truncated")
	ErrPeerLost  = errors.New("peer lost")
	ErrWire      = errors.New("wire protocol error")
	ErrMemlock   = errors.New("locked-memory limit reached")
	ErrAuth      = errors.New("authentication failed")
	ErrFull      = errors.New("queue full")
	ErrRejected  = errors.New("connection rejected")

	ErrNotDurable = errors.New("not durable")
	ErrEmpty      = errors.New("nothing is waiting")
)

// The two orderly ends of a connection.
var (
	ErrClosed     = New(net.ErrClosed, "", "the connection is closed")
	ErrPeerClosed = New(io.EOF, "", "the peer has closed the connection")
)

// Context is ctx's error, with its cause if that says more.
func Context(ctx context.Context) error {
	err := ctx.Err()
	if cause := context.Cause(ctx); !errors.Is(cause, err) {
		return New(nil, "", "%w: %w", err, cause)
	}
	return err
}

type cause struct {
	kind   error
	detail error
	remedy string
}

// New returns an error that reads "detail; remedy" and matches kind as well as
// whatever format wraps with %w. Kind and remedy may be empty.
func New(kind error, remedy, format string, args ...any) error {
	return &cause{kind: kind, detail: fmt.Errorf(format, args...), remedy: remedy}
}

func (c *cause) Error() string {
	if c.remedy == "" {
		return c.detail.Error()
	}
	return c.detail.Error() + "; " + c.remedy
}

func (c *cause) Unwrap() []error {
	if c.kind == nil {
		return []error{c.detail}
	}
	return []error{c.kind, c.detail}
}

// OpError places a cause in an operation. Peer and Provider may be empty.
type OpError struct {
	Op, Peer, Provider string
	Err                error
}

func (e *OpError) Error() string {
	var b strings.Builder
	b.WriteString("weft: " + e.Op)
	if e.Peer != "" {
		b.WriteString(" (peer " + e.Peer)
		if e.Provider != "" {
			b.WriteString(", over " + e.Provider)
		}
		b.WriteString(")")
	}
	b.WriteString(": " + e.Err.Error())
	return b.String()
}

func (e *OpError) Unwrap() error { return e.Err }

// Timeout lets an OpError answer as a net.Error does.
func (e *OpError) Timeout() bool {
	var t interface{ Timeout() bool }
	return errors.As(e.Err, &t) && t.Timeout()
}

//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"errors"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/work"
)

// defaultMinMulti is FI_OPT_MIN_MULTI_RECV at first. A message that does not fit the rest of a buffer goes to the next, so it can be small.
const defaultMinMulti = 1

// multiBuffer is a buffer for FI_MULTI_RECV, whose messages may complete after it has.
type multiBuffer struct {
	pending int   // the messages that it was given, which is known once it is over, less those that have completed
	over    bool  // it takes no more
	err     error // why not, unless it is full
}

// filled follows a completion of a buffer or of one of its messages. It reports whether that has given the buffer back.
func (e *endpoint) filled(o *operation, c *work.Completion, offset int) bool {
	m, told := o.multi, false
	if offset < 0 {
		m.pending, m.over, m.err = m.pending+c.N, true, c.Err
	} else if m.pending--; !e.closed {
		piece := o.details
		piece.buf, piece.size = o.buf+uintptr(offset), o.size-offset
		if told = m.over && m.pending == 0 && m.err == nil && (c.Err == nil || errors.Is(c.Err, errs.ErrTruncated)); told {
			piece.kind, piece.reports = piece.kind|C.FI_MULTI_RECV, true
		}
		e.received(&piece, c)
	}
	if !m.over || m.pending > 0 {
		return false
	}
	switch e.receives--; {
	case told || e.closed:
	case m.err != nil:
		o.kind, o.size = o.kind|C.FI_MULTI_RECV, 0
		e.received(&o.details, &work.Completion{Err: m.err})
	default:
		en := e.rx.cq.add(nil)
		en.context, en.flags = o.context, C.FI_MULTI_RECV
	}
	return true
}

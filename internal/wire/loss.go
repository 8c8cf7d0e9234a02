package wire

import (
	"context"
	"errors"
	"slices"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/work"
)

// Loss is data that has not arrived, or may not have, while the program does not know that.
// Until it does, whatever would vouch for the data fails. The zero value is no loss.
type Loss struct {
	cause error
	// What completed at Sent is known to be lost once an operation born after it has failed.
	sent, untold bool
	lastWrite    uint64
	// A posted operation's failure is known once its completion has been taken.
	failing  int
	receipts []work.Receipt
}

// Pending reports whether there is a loss that the program does not know of.
func (l *Loss) Pending() bool {
	if l.cause == nil {
		return false
	}
	if l.receipts = slices.DeleteFunc(l.receipts, work.Receipt.Taken); !l.untold && l.failing == 0 && len(l.receipts) == 0 {
		*l = Loss{}
	}
	return l.cause != nil
}

// Take returns the error with which to tell the program, and forgets the loss.
func (l *Loss) Take() error {
	defer func() { *l = Loss{} }()
	return l.cause
}

// Expected says that the program knows of the connection's end, and so that messages may be lost.
func (l *Loss) Expected() { l.untold = l.untold && l.lastWrite != 0 }

// announces reports whether o tells the peer, or the program, that earlier writes are there.
func (o *Op) announces() bool {
	return o.Kind == work.WriteNotify || o.Kind == work.Store64 || o.Kind == work.Flush || o.Kind == work.Send && o.Level == work.Delivered
}

// doom fails o if it would vouch for the loss, and the peer has not heard of it yet.
func (l *Loss) doom(o *Op) {
	switch {
	case o.Err != nil || o.Ghost || o.Stage == Finished:
	case o.Kind == work.Flush, o.Kind == work.Write && o.Level == work.Delivered && l.sent,
		o.Kind == work.WriteNotify && o.Stage != AwaitAck, o.announces() && o.Stage == Queued:
		o.Err, o.doomed = l.cause, true
	}
}

// lose fails what vouches for the operations from the one born first.
func (p *Port) lose(first uint64, cause error) {
	if p.Wary = true; p.Cause != nil {
		return // all fail anyway
	}
	p.Loss.cause = cause
	for o := range p.All() {
		if o.Born > first {
			p.Loss.doom(o)
		}
	}
	p.Wake()
}

// LoseSent says that writes which completed at Sent, born from first to last, were refused.
func (p *Port) LoseSent(first, last uint64, cause error) {
	l := &p.Loss
	if l.Pending(); p.Dropped == nil {
		p.Dropped = cause
	}
	l.sent, l.untold, l.lastWrite = true, true, max(l.lastWrite, last)
	p.lose(first, errs.New(nil, "", "an earlier write, which completed at Sent, was dropped: %w", cause))
}

// fails notes that o is going to complete with an error. A program does not wait for a write at
// Sent before it announces it, nor for any write before it uses the next connection.
func (p *Port) fails(o *Op) {
	if o.whole != nil {
		p.partFails(o)
	} else if errors.Is(o.Err, context.Canceled) {
		return // the program knows, and a cancel costs only its own operation
	} else if o.Posted() && o.Kind.Writes() && (o.Level == work.Sent || p.Cause != nil) && !o.doomed && !o.failing {
		if p.Cause == nil {
			p.Loss.Pending()
		}
		o.failing = true
		p.Loss.failing++
		p.lose(o.Born, errs.New(nil, "", "a write that was posted before it has failed: %w", o.Err))
	}
}

// failed follows o's completion with an error.
func (l *Loss) failed(o *Op) {
	tells := (o.doomed || o.port.Cause != nil) && o.Born > l.lastWrite
	if o.failing {
		l.failing--
	}
	switch {
	case !o.Posted() && o.doomed && tells:
		l.untold, l.receipts = false, nil
	case !o.Posted():
		l.untold = l.untold && !tells
	case o.failing || tells && l.untold:
		r := o.Member().Receipt()
		l.untold = l.untold && !tells
		l.receipts = append(slices.DeleteFunc(l.receipts, func(old work.Receipt) bool { return old.CQ == r.CQ }), r)
	}
}

// loseUnconfirmed precedes the failing of every operation, at the connection's end.
func (p *Port) loseUnconfirmed() {
	l := &p.Loss
	if !l.Pending() {
		l.cause = errs.New(nil, "", "an earlier operation is not known to have arrived, since its connection ended: %w", p.Cause)
	}
	if last, cause := p.wire.Unconfirmed(); cause != nil {
		l.untold, l.lastWrite = true, max(l.lastWrite, last)
	}
}

// Lost returns, once the connection has ended or the peer has closed, why something that was sent is not known to
// have arrived, or nil.
func (p *Port) Lost() error {
	if p.Dropped != nil {
		return p.Dropped
	}
	_, cause := p.wire.Unconfirmed()
	return cause
}

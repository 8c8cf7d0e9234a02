package plain

import (
	"context"
	"errors"
	"io"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// The wire has no word for closing, and no acknowledgements. Over TCP there are TCP's. A socket
// that is closed while bytes are on their way is reset by whatever the peer sends next, so
// closing ends one direction, and waits for the peer to end the other.
type closing struct {
	// HungUp says that this side has ended its direction.
	HungUp bool

	relied, acked    uint64 // bytes of the stream: that hold all that completed at Sent, and that have arrived
	known            bool   // the system can tell the second
	bulk             uint64 // the stream's, when last looked at
	lastWrite        uint64 // the birth of the latest write that completed at Sent
	writeRelied      uint64 // and relied, then
	failed, timedOut bool   // it ends by itself, and because closing took too long
}

func (w *Wire) Done(id uint32, err error) {
	if id == wire.NoOp {
		w.Own--
		w.NoRoom = false
		w.Wake()
	} else if o := w.Op(id); o != nil && o.Level == work.Sent && o.Err == nil && (o.Kind == work.Send || o.Kind.Writes()) {
		if w.Rely(); o.Kind != work.Send {
			w.lastWrite, w.writeRelied = o.Born, w.relied
		}
	}
	w.Port.Done(id, err)
}

// Rely says that the program takes all that has been queued for sent.
func (w *Wire) Rely() {
	if w.Stream != nil {
		w.relied = w.Stream.Queued()
	}
}

// look asks the system how much has arrived, and reports whether that is more than before.
func (w *Wire) look() (more bool) {
	if w.Stream == nil || w.Cause != nil {
		return false
	}
	var acked uint64
	if acked, w.known = w.Stream.Acked(); acked > w.acked {
		w.acked, more = acked, true
		w.Steps++
	}
	return more
}

func (w *Wire) Strides() uint64 {
	if w.look(); w.Stream != nil && w.Stream.Bulk() != w.bulk {
		if w.bulk = w.Stream.Bulk(); w.Expects() {
			w.Steps++
		}
	}
	return w.Steps
}

// Beat takes it for a sign of life that the peer's system is taking what it has to answer.
func (w *Wire) Beat() {
	if w.Port.Beat(); w.Busy() && w.look() {
		w.Source.Note(provider.Heard)
	}
	w.probe()
}

func (w *Wire) Finished() bool { return w.Quiet() && w.HangUp() }

// Quiet reports whether every operation has left.
func (w *Wire) Quiet() bool { return !w.Busy() && w.Flushed() }

// HangUp reports whether the connection can end now. If not, the peer will end it.
func (w *Wire) HangUp() bool {
	if w.Stream != nil && !w.HungUp {
		w.HungUp = true
		w.Stream.CloseWrite()
		w.Wake()
	}
	return w.Stream == nil
}

// Explain takes a disconnect for the peer's Close, since the wire has no other.
func (w *Wire) Explain(cause error) error {
	w.failed = true
	if w.timedOut = errors.Is(cause, context.DeadlineExceeded); w.timedOut && !w.Flushed() && !w.HungUp {
		w.Dropped = cause
	} else if errors.Is(cause, io.EOF) {
		return errs.ErrPeerClosed
	}
	return cause
}

// Hangup resets the connection only for an abort, or if there is something to throw away.
func (w *Wire) Hangup(orderly bool) {
	w.look()
	w.Port.Hangup(orderly || w.failed && w.Stream != nil && w.acked == w.Stream.Queued())
}

func (w *Wire) Unconfirmed() (lastWrite uint64, cause error) {
	arrived := w.acked
	if !w.known && w.timedOut {
		arrived = 0
	}
	if arrived < w.writeRelied {
		return w.lastWrite, w.Cause
	} else if arrived < w.relied {
		return 0, w.Cause
	}
	return 0, nil
}

package adapter

import (
	"errors"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
)

// maxInFlight is where Post stops taking work, so that a packet or a small operation never
// waits behind more. At 400 Gbit/s it lasts 20 µs, which is several round trips.
const (
	maxInFlight = 1 << 20
	slack       = 4 << 10 // for what is small, beside two whole transfers
)

// slot is what must be remembered of a request until it completes.
type slot struct {
	size    int
	staged  int    // to give back to the staging buffer
	id      uint32 // for Sink.Done
	done    bool   // it is the last piece of a Work
	read    bool
	awaited bool   // a read with no completion yet: siw lets later requests overtake it
	from    []byte // where a staged read lands
	user    []byte // the caller's memory, which this keeps from the collector
	loan    loan
}

// sender is the send queue. Requests are numbered, and go queued, finished, reaped.
type sender struct {
	slots                    []slot
	queued, finished, reaped uint64
	chain                    []Request // queued, and not yet posted
	staging                  staging

	inFlight        int
	reads, maxReads int
	unproven        bool // no read has followed the last write
	unanswered      bool // nor has a packet, in either direction, to give the peer a reason to leave

	// Since the last signalled request:
	silent, silentStaged, silentBytes int
	owed                              bool // somebody waits for one of them

	// rest is what remains of work that goes through the staging buffer in pieces.
	// Nothing else is queued until it is empty.
	rest provider.Work

	reserved []byte
	cost     int    // of reserved, in the staging buffer
	spill    []byte // for a packet too long for that
	spilled  uint64 // the number of the request after the last to use it

	refused, freed bool // there was no room; some has come since
}

func (s *sender) slot(n uint64) *slot { return &s.slots[n%uint64(len(s.slots))] }

// fetches reports whether the peer answers a kind of request as it does a read.
// Atomics and flushes share the limits of reads.
func fetches(k provider.Kind) bool { return k >= provider.Read && k <= provider.Persist }

// room reports whether the send queue can take a request of a kind.
func (q *QP) room(kind provider.Kind) bool {
	return q.queued-q.reaped < uint64(len(q.slots)) && (!fetches(kind) || q.reads < q.maxReads) && !q.stopped()
}

func (q *QP) refuse() bool {
	q.refused, q.freed = true, false
	return false
}

// enqueue adds a request for which there is room. Only one in many is signalled,
// since a completion vouches for the requests before it.
func (q *QP) enqueue(r Request, s slot) {
	r.ID, s.size = q.queued, len(r.Buf)
	r.Inline = !fetches(r.Kind) && len(r.Buf) <= q.cfg.Inline && len(r.Buf) > 0
	if fetches(r.Kind) {
		s.read, s.awaited, q.unproven = true, true, false
		q.reads++
	} else if r.Kind != provider.Send && len(r.Buf) > 0 {
		q.unproven = true
	}
	q.unanswered = q.unproven && r.Kind == provider.Write && (q.unanswered || len(r.Buf) > 0)
	*q.slot(q.queued) = s
	q.queued++
	q.inFlight += s.size
	q.silent++
	q.silentStaged += s.staged
	q.silentBytes += s.size
	q.owed = q.owed || s.done || s.user != nil
	q.chain = append(q.chain, r)
	long := q.cfg.SignalFrom > 0 && s.size >= q.cfg.SignalFrom
	if s.read || long || 4*q.silent >= len(q.slots) || 4*q.silentStaged >= len(q.staging.buf) || 4*q.silentBytes >= maxInFlight {
		q.signalLast()
	}
}

func (q *QP) signalLast() {
	q.chain[len(q.chain)-1].Signal = true
	q.silent, q.silentStaged, q.silentBytes, q.owed = 0, 0, 0, false
}

func (q *QP) Reserve(n int) []byte {
	q.reserved = nil
	switch {
	case len(q.rest.Buf) > 0 || !q.room(provider.Send):
	case n <= q.staging.most():
		if q.staging.fits(n) {
			q.reserved, q.cost = q.staging.take(n)
		}
	case q.reaped >= q.spilled:
		if q.spill == nil {
			q.spill = make([]byte, q.limits.MaxPacket)
		}
		q.reserved = q.spill[:n:n]
	}
	if q.reserved == nil {
		q.refuse()
	}
	return q.reserved
}

func (q *QP) Commit() {
	if len(q.reserved) <= q.staging.most() {
		q.enqueue(Request{Kind: provider.Send, Key: q.bufs.out.keys.Local, Buf: q.reserved}, slot{staged: q.cost})
	} else if err := q.sendWhole(Request{Kind: provider.Send, Buf: q.reserved}, slot{}); err != nil {
		q.cause = err
	} else {
		q.spilled = q.queued
	}
}

func (q *QP) Post(w provider.Work) bool {
	n := len(w.Buf)
	// A read of nothing serves only to prove earlier writes to a foreign peer, and
	// siw may end the connection over one. Otherwise a write of nothing will do.
	if w.Kind == provider.Read && n == 0 && (!q.bufs.foreign || !q.unproven) {
		w.Kind = provider.Write
	}
	if err := q.check(w); err != nil && !q.stopped() {
		q.sink.Done(w.ID, err)
		return true
	}
	if len(q.rest.Buf) > 0 || n > 0 && q.inFlight > 0 && q.inFlight+n > maxInFlight+slack || !q.room(w.Kind) {
		return q.refuse()
	}
	r, s := Request{Kind: w.Kind, Buf: w.Buf, Target: w.Target, Operand: w.Operand}, slot{id: w.ID, done: true, user: w.Buf}
	atomic := w.Kind == provider.FetchAdd || w.Kind == provider.CompareSwap // staged, where it is aligned
	switch {
	case n == 0:
		r.Buf, r.Key = q.staging.buf[:0], q.bufs.out.keys.Local
		q.enqueue(r, s)
	case n <= q.cfg.Inline && !fetches(w.Kind), !atomic && q.reach(&r, &s):
		q.enqueue(r, s)
	case (w.Kind == provider.Send || w.Kind == provider.WriteNotify) && n > q.staging.most():
		if err := q.sendWhole(r, s); err != nil {
			q.sink.Done(w.ID, err)
		}
	case !q.staging.fits(min(n, q.staging.most())):
		return q.refuse()
	default:
		q.rest = w
		q.stage()
	}
	return true
}

// check refuses the work that would make the adapter end the connection.
func (q *QP) check(w provider.Work) error {
	switch {
	case len(w.Buf) > q.cfg.MaxTransfer:
		return errs.New(errs.ErrRange, "send it in parts", "a message of %d bytes, where the adapter's limit is %d", len(w.Buf), q.cfg.MaxTransfer)
	case fetches(w.Kind) && q.maxReads == 0:
		return errNoReads
	}
	return nil
}

var errNoReads = errs.New(errs.ErrAccess, "have it connect or accept with responder_resources of 1 or more",
	"access refused: the peer serves no reads on this connection: %w", errors.ErrUnsupported)

func (q *QP) canStage() bool {
	return len(q.rest.Buf) > 0 && q.room(q.rest.Kind) && q.staging.fits(min(len(q.rest.Buf), q.staging.most()))
}

// stage queues as many pieces of q.rest as there is room for.
func (q *QP) stage() {
	for w := &q.rest; q.canStage(); {
		piece, cost := q.staging.take(min(len(w.Buf), q.staging.most()))
		s := slot{staged: cost, id: w.ID, done: len(piece) == len(w.Buf)}
		if fetches(w.Kind) {
			s.from, s.user = piece, w.Buf[:len(piece)]
		} else {
			copy(piece, w.Buf)
		}
		q.enqueue(Request{Kind: w.Kind, Key: q.bufs.out.keys.Local, Buf: piece, Target: w.Target, Operand: w.Operand, Compare: w.Compare}, s)
		w.Target.Addr += uint64(len(piece))
		if w.Buf = w.Buf[len(piece):]; s.done {
			w.Buf = nil
			q.freed = true
		}
	}
}

func (q *QP) Flush() bool {
	if q.stopped() {
		return true
	}
	q.stage()
	if !q.maySpeak() {
		return len(q.chain) == 0
	}
	if len(q.chain) > 0 {
		if q.owed {
			q.signalLast()
		}
		q.order.Release()
		if err := q.queue.Send(q.chain); err != nil {
			q.suspect(err)
		}
		clear(q.chain)
		q.chain = q.chain[:0]
	}
	return len(q.rest.Buf) == 0
}

// sendable reports whether Flush has something to do, or there is new room.
func (q *QP) sendable() bool {
	if q.refused && q.freed {
		q.refused = false
		return true
	}
	return len(q.chain) > 0 && !q.held || q.canStage()
}

// working reports whether the adapter has a Work that it has not completed.
func (q *QP) working() bool {
	for n := q.reaped; n < q.queued-uint64(len(q.chain)); n++ {
		if q.slot(n).done {
			return true
		}
	}
	return false
}

func (q *QP) reapable() bool { return q.reaped < q.finished && !q.slot(q.reaped).awaited }

// reap completes the requests that have finished, and reports whether there were any.
func (q *QP) reap() (some bool) {
	for ; q.reapable(); q.reaped++ {
		s := q.slot(q.reaped)
		copy(s.user, s.from)
		id, done := s.id, s.done
		if q.release(s); done {
			q.sink.Done(id, nil)
		}
		some, q.freed = true, true
	}
	return some
}

func (q *QP) release(s *slot) {
	if s.read {
		q.reads--
	}
	q.inFlight -= s.size
	q.staging.giveBack(s.staged)
	q.repay(&s.loan)
	*s = slot{}
}

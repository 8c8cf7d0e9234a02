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
	// maxCopied is the longest write that WriteNow takes.
	maxCopied = 256
)

// slot is what must be remembered of a request until it completes.
type slot struct {
	size    int
	chunk   *chunk // that holds its bytes, if they are staged
	id      uint32 // for Sink.Done
	done    bool   // it is the last piece of a Work
	read    bool
	atomic  bool
	awaited bool   // a read with no completion yet: siw lets later requests overtake it
	from    []byte // where a staged read lands
	user    []byte // the caller's memory, which this keeps from the collector
	loan    *loan  // that ends with it
}

// sender is the send queue. Requests are numbered, and go queued, finished, reaped.
type sender struct {
	slots                    []slot // a power of two, and at least depth
	depth                    uint64
	queued, finished, reaped uint64
	chain                    []Request // queued, and not yet posted
	inlined                  []byte    // the bytes of its inline writes, which need no registered memory
	staging                  staging

	inFlight        int
	reads, maxReads int
	atomics         int  // among those
	unproven        bool // no read has followed the last write
	unanswered      bool // nor has a packet, in either direction, to give the peer a reason to leave
	// fenced holds all else back until the reads are done. An adapter lets anything pass a read or an atomic.
	fenced bool
	// draining holds all back until the queue is empty.
	draining bool

	// Since the last signalled request:
	silent, silentBytes int
	owed                bool // somebody waits for one of them, or for its chunk

	// rest is what remains of work that goes through the staging buffer in pieces, or that
	// waits for restLoan. Nothing else is queued until it is empty.
	rest     provider.Work
	restLoan *loan
	quiet    bool // it is a packet, and so completes nothing

	reserved []byte
	spill    []byte // for a packet too long to stage
	spilled  uint64 // the number of the request after the last to use it

	refused, freed bool // there was no room; some has come since
}

func (s *sender) slot(n uint64) *slot { return &s.slots[n&uint64(len(s.slots)-1)] }

// fetches reports whether the peer answers a kind of request as it does a read.
// Atomics and flushes share the limits of reads.
func fetches(k provider.Kind) bool { return k >= provider.Read && k <= provider.Persist }

// room reports whether the send queue can take a request of a kind.
func (q *QP) room(kind provider.Kind) bool {
	return q.queued-q.reaped < q.depth && (!fetches(kind) || q.reads < q.maxReads) && !q.stopped()
}

// takes is room for a request that is not part of q.rest.
func (q *QP) takes(kind provider.Kind) bool {
	if q.draining = q.draining && q.reaped < q.queued; q.draining || len(q.rest.Buf) > 0 {
		return false
	} else if q.fenced || kind == provider.Send && q.atomics > 0 {
		q.fenced = q.reads > 0
	}
	return !q.fenced && q.room(kind)
}

// drained reports whether the queue is empty, and otherwise sees that it will be. There is room.
func (q *QP) drained() bool {
	if q.draining = q.reaped < q.queued; q.draining && q.silent > 0 {
		if len(q.chain) == 0 {
			q.nudge()
		}
		q.signalLast()
	}
	return !q.draining
}

// nudge queues a write of nothing.
func (q *QP) nudge() {
	r, _ := q.enqueue(provider.Write, q.staging.current.bytes[:0])
	r.Target.Key = provider.NoKey
}

func (q *QP) refuse() bool {
	q.refused, q.freed = true, false
	return false
}

// enqueue adds a request for which there is room, for the caller to fill in. Only one in many is
// signalled, since a completion vouches for the requests before it.
func (q *QP) enqueue(kind provider.Kind, buf []byte) (*Request, *slot) {
	q.chain = append(q.chain, Request{})
	r, s, n := &q.chain[len(q.chain)-1], q.slot(q.queued), len(buf)
	if kind >= Bind {
		n = 0
	}
	r.ID, r.Kind, r.Buf, s.size = q.queued, kind, buf, n
	if fetches(kind) {
		s.read, s.awaited, q.unproven = true, true, false
		q.reads++
	} else if kind != provider.Send && n > 0 {
		q.unproven = true
	}
	q.unanswered = q.unproven && kind == provider.Write && (q.unanswered || n > 0)
	if q.count(n) || s.read {
		q.signalLast()
	}
	return r, s
}

// count notes a request of n bytes, and reports whether a signal is due.
func (s *sender) count(n int) bool {
	s.queued++
	s.inFlight += n
	s.silent++
	s.silentBytes += n
	return 4*uint64(s.silent) >= s.depth || 4*s.silentBytes >= maxInFlight
}

// enqueueWork is enqueue for the last request of a Work.
func (q *QP) enqueueWork(w *provider.Work, buf []byte, key uint32) *slot {
	r, s := q.enqueue(w.Kind, buf)
	r.Key, r.Target, r.Operand, r.Compare = key, w.Target, w.Operand, w.Compare
	s.id, s.done, q.owed = w.ID, true, true
	return s
}

// enqueueStaged is enqueue for the piece that has just been taken.
func (q *QP) enqueueStaged(kind provider.Kind, piece []byte) (*Request, *slot) {
	r, s := q.enqueue(kind, piece)
	s.chunk, r.Key = q.staging.current, q.staging.current.key
	q.counts.Copied += uint64(len(piece))
	return r, s
}

func (q *QP) signalLast() {
	q.chain[len(q.chain)-1].Signal = true
	q.silent, q.silentBytes, q.owed = 0, 0, false
}

func (q *QP) Reserve(n int) []byte {
	q.reserved = nil
	switch {
	case !q.takes(provider.Send):
	case n <= q.staging.most:
		if q.staging.fits(n) {
			q.reserved = q.staging.take(n)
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
	if len(q.reserved) <= q.staging.most {
		q.enqueueStaged(provider.Send, q.reserved)
	} else {
		q.await(provider.Work{Kind: provider.Send, Buf: q.reserved}, false)
		q.quiet = true
	}
}

func (q *QP) Extend(n int) []byte {
	if len(q.chain) == 0 || len(q.rest.Buf) > 0 || q.fenced {
		return nil
	}
	r := &q.chain[len(q.chain)-1]
	s := q.slot(r.ID)
	if r.Kind != provider.Send || s.chunk != q.staging.current || s.done || len(r.Buf)+n > provider.MinPacket {
		return nil
	}
	whole := q.staging.extend(len(r.Buf), n)
	if whole != nil {
		r.Buf, s.size, q.inFlight = whole, len(whole), q.inFlight+n
		q.counts.Copied += uint64(n)
	}
	return whole
}

func (q *QP) WriteNow(b []byte, t provider.Target) bool {
	inline := len(b) <= q.cfg.Inline
	if len(b) > maxCopied || !q.takes(provider.Write) || !inline && !q.staging.fits(len(b)) {
		return false
	}
	q.chain = append(q.chain, Request{}) // and filled in place: to copy one there stalls the processor
	r, s := &q.chain[len(q.chain)-1], q.slot(q.queued)
	if at := len(q.inlined); inline {
		q.inlined = append(q.inlined, b...)
		r.Buf = q.inlined[at:]
	} else {
		r.Buf = q.staging.take(len(b))
		r.Key, s.chunk = q.staging.current.key, q.staging.current
		copy(r.Buf, b)
	}
	r.ID, r.Kind, r.Target = q.queued, provider.Write, t
	s.size, q.unproven, q.unanswered = len(b), true, true
	q.counts.Copied += uint64(len(b))
	if q.count(len(b)) {
		q.signalLast()
	}
	return true
}

func (q *QP) Post(w provider.Work) bool {
	switch w.Kind {
	case provider.Recall:
		return q.recall(w.ID)
	case provider.Prove: // only a read of memory is sure to push writes through the peer's PCIe bus
		w.Kind, w.Buf, w.Target = provider.Read, q.proof[:], q.beacon
	}
	n := len(w.Buf)
	// A read of nothing serves only to prove earlier writes to a foreign peer, and
	// siw may end the connection over one. Otherwise a write of nothing will do.
	if w.Kind == provider.Read && n == 0 && (!q.foreign || !q.unproven) {
		w.Kind = provider.Write
	}
	if err := q.check(&w); err != nil && !q.stopped() {
		q.sink.Done(w.ID, err)
		return true
	}
	// Silent requests hold nothing back by themselves, since no completion would tell of their end.
	if n > 0 && q.inFlight > 0 && q.inFlight+n > maxInFlight+slack && q.reaped+uint64(q.silent) < q.queued || !q.takes(w.Kind) {
		return q.refuse()
	}
	if c := q.staging.current; n == 0 {
		q.enqueueWork(&w, c.bytes[:0], c.key)
		return true
	} else if n <= q.cfg.Inline && !fetches(w.Kind) {
		q.enqueueWork(&w, w.Buf, 0).user = w.Buf
		return true
	}
	var p *pin
	hosted, whole := true, (w.Kind == provider.Send || w.Kind == provider.WriteNotify) && n > q.staging.most
	if !fetches(w.Kind) || n > 8 { // an atomic is staged, where it is aligned
		p, hosted = q.pinOf(w.Buf)
	}
	switch {
	case p != nil && (p.sink || w.Kind != provider.Read):
		q.enqueueWork(&w, w.Buf, p.keys.Local).user = w.Buf
	case whole || !hosted && q.worthRegistering(n):
		q.await(w, hosted)
	case !q.staging.fits(min(n, q.staging.most)):
		return q.refuse()
	default:
		q.rest = w
		q.stage()
	}
	return true
}

// check refuses the work that would make the adapter end the connection.
func (q *QP) check(w *provider.Work) error {
	switch {
	case len(w.Buf) > q.cfg.MaxTransfer:
		return errs.New(errs.ErrRange, "send it in parts", "a message of %d bytes, where the adapter's limit is %d", len(w.Buf), q.cfg.MaxTransfer)
	case (w.Kind == provider.FetchAdd || w.Kind == provider.CompareSwap) && w.Target.Addr%8 != 0:
		return errs.New(errs.ErrRange, "use an address that is a multiple of 8", "the word at %#x is not aligned", w.Target.Addr)
	case fetches(w.Kind) && q.maxReads == 0:
		return errNoReads
	}
	return nil
}

var errNoReads = errs.New(errs.ErrAccess, "have it connect or accept with responder_resources of 1 or more",
	"access refused: the peer serves no reads on this connection: %w", errors.ErrUnsupported)

// await makes w the rest, until its buffer has been registered, or else a copy of it if it cannot be cut.
func (q *QP) await(w provider.Work, hosted bool) {
	n := q.newLoan(w.Buf)
	if n.hosted, n.whole = hosted, w.Kind != provider.Write && w.Kind != provider.Read; w.Kind == provider.Read {
		n.rights = LocalWrite | ReadSink
	}
	q.rest, q.restLoan = w, n
	q.start(n, registering)
}

// proceed follows the end of the rest's errand.
func (q *QP) proceed() {
	w, n, quiet := q.rest, q.restLoan, q.quiet
	if q.restLoan, q.quiet, q.freed = nil, false, true; n.err != nil && !n.whole {
		q.pause = registerPause
		q.retire(n)
		return // it is staged
	}
	switch err := n.err; {
	case err == nil:
		s := q.enqueueWork(&w, n.registered(), n.keys.Local)
		if s.user, s.loan, s.done = w.Buf, n, !quiet; quiet {
			q.spilled = q.queued
		}
		q.rest.Buf = nil
	case quiet:
		q.retire(n)
		q.rest.Buf, q.cause = nil, err
	default:
		q.retire(n)
		q.rest.Buf = nil
		q.sink.Done(w.ID, err)
	}
}

func (q *QP) canStage() bool {
	return len(q.rest.Buf) > 0 && q.restLoan == nil && q.room(q.rest.Kind) && q.staging.fits(min(len(q.rest.Buf), q.staging.most))
}

// stage queues as many pieces of q.rest as there is room for.
func (q *QP) stage() {
	for w := &q.rest; q.canStage(); {
		piece := q.staging.take(min(len(w.Buf), q.staging.most))
		r, s := q.enqueueStaged(w.Kind, piece)
		r.Target, r.Operand, r.Compare = w.Target, w.Operand, w.Compare
		if s.id, s.done, q.owed = w.ID, len(piece) == len(w.Buf), true; !fetches(w.Kind) {
			copy(piece, w.Buf)
		} else if s.from, s.user = piece, w.Buf[:len(piece)]; w.Kind != provider.Read {
			s.atomic = true
			q.atomics++
		}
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
	if len(q.rest.Buf) > 0 {
		q.stage()
	}
	if q.timer != nil && !q.maySpeak() {
		return len(q.chain) == 0
	}
	if len(q.chain) > 0 {
		q.ring()
	}
	return len(q.rest.Buf) == 0
}

// ring posts the chain.
func (q *QP) ring() {
	for i := range q.chain {
		r := &q.chain[i]
		s := q.slot(r.ID)
		r.Inline = !s.read && s.size <= q.cfg.Inline && s.size > 0
		r.Signal = r.Signal || q.cfg.SignalFrom > 0 && s.size >= q.cfg.SignalFrom
		q.owed = q.owed || q.own != nil && s.chunk != nil && !r.Inline && s.size > 0 // a member has no chunk to spare
	}
	if q.owed || q.staging.moved {
		q.staging.moved = false
		q.signalLast()
	}
	q.order.Release()
	if err := q.queue.Send(q.chain); err != nil {
		q.suspect(err)
	}
	q.counts.Requests += uint64(len(q.chain))
	q.counts.Doorbells++
	for i := range q.chain {
		r := &q.chain[i]
		if r.Inline || len(r.Buf) == 0 {
			q.unstage(q.slot(r.ID))
		}
		r.Buf = nil
	}
	q.chain, q.inlined = q.chain[:0], q.inlined[:0]
}

func (q *QP) unstage(s *slot) {
	if s.chunk != nil {
		q.staging.giveBack(s.chunk)
		s.chunk, q.freed = nil, true
	}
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
		if some, q.freed = true, true; !s.done && s.chunk == nil && s.user == nil && s.loan == nil { // most are so
			q.inFlight -= s.size
			continue
		} else if s.from != nil {
			copy(s.user, s.from)
		}
		if s.loan != nil {
			s.loan.bound = false
		}
		id, done := s.id, s.done
		if q.release(s); done {
			q.sink.Done(id, nil)
		}
	}
	return some
}

func (q *QP) release(s *slot) {
	if s.read {
		q.reads--
	}
	if s.atomic {
		q.atomics--
	}
	q.inFlight -= s.size
	if q.unstage(s); s.loan != nil {
		q.retire(s.loan)
	}
	*s = slot{}
}

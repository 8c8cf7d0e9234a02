package simulated

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"slices"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/adapter"
)

var errCut = errs.New(errs.ErrPeerLost, "check the network", "the simulated connection was cut")

// lateWrite is a write to relaxed memory that has arrived, and has not been placed.
type lateWrite struct {
	to   provider.Target
	data []byte
}

// run is the adapter's engine for q's send queue. It touches memory only with
// the fabric's lock held, and only while the connection works.
func (q *queue) run() {
	if q.path != nil {
		defer q.path.Close()
	}
	var wire []byte
	q.f.mu.Lock()
	defer q.f.mu.Unlock()
	for passed := false; q.await(time.Time{}, func() bool { return q.next() != nil || q.reading.Len() > 0 && !q.f.slowReading }); {
		s := q.next()
		if q.reading.Len() > 0 && !q.f.slowReading && (passed || s == nil || s.Kind != provider.Send || time.Until(s.due) > 0) {
			q.answer(q.reading.Pop())
			passed = passed && q.reading.Len() > 0
			continue
		}
		r, due := s.Request, s.due
		switch passed = q.reading.Len() > 0; r.Kind {
		case adapter.Bind, adapter.Unbind:
			if w := r.Window.(*opening); r.Kind == adapter.Bind {
				w.bind(q, &r, s.key)
			} else {
				require(w.only == q, "an Unbind on another queue than the Bind's")
				w.unbind()
			}
			q.finish(&r)
			continue
		case provider.Write: // done as soon as it has left
			q.dev.own(&r, 0)
			wire = append(wire[:0], r.Buf...)
			r.Buf = wire
			q.finish(&r)
			q.f.mu.Unlock()
			runtime.Gosched()
			q.f.mu.Lock()
		}
		through, cut := q.cross(len(r.Buf))
		if !q.await(due, func() bool { return q.passes(&r) }) {
			return
		}
		if !cut {
			through, cut = q.f.spend(through)
		}
		var err error
		if r.Kind == provider.Read && !cut {
			*q.reading.Push() = s
			q.begun++
			require(q.reading.Len() <= reads, "more reads than the peer serves")
			continue
		} else if err = q.carry(&r, through, cut); cut {
			err = errCut
		}
		if err != nil {
			q.fail(err)
		} else if r.Kind != provider.Write {
			q.finish(&r)
		}
	}
}

// next returns the request to begin, or nil. Only an atomic waits for the reads before it.
func (q *queue) next() *entry {
	s := q.slot(q.begun)
	if q.begun == q.posted || q.reading.Len() > 0 && (s.Kind == provider.FetchAdd || s.Kind == provider.CompareSwap) {
		return nil
	}
	return s
}

func (q *queue) finish(r *adapter.Request) {
	if q.slot(q.begun).Request, q.begun = (adapter.Request{}), q.begun+1; r.Signal {
		q.complete(adapter.Completion{ID: r.ID})
	}
}

// answer does a read, which the packet behind it may have passed.
func (q *queue) answer(s *entry) {
	if err := q.carry(&s.Request, len(s.Buf), false); err != nil {
		q.fail(err)
	} else {
		q.complete(adapter.Completion{ID: s.ID})
	}
	s.Buf = nil
}

// await lets go of the lock until due has come and ready holds. It returns false
// if the connection failed first.
func (q *queue) await(due time.Time, ready func() bool) bool {
	for q.err == nil {
		var timer <-chan time.Time
		if left := time.Until(due); left > 0 {
			timer = time.After(left)
		} else if ready() {
			return true
		}
		q.f.mu.Unlock()
		select {
		case <-timer:
		case <-q.doorbell:
		case <-q.failed:
		}
		q.f.mu.Lock()
	}
	return false
}

// passes reports whether the network would carry r now. As on RoCE a packet is retried until there
// is a receive, but only where weft relies on that.
func (q *queue) passes(r *adapter.Request) bool {
	in := q.peer.in
	switch {
	case q.f.stalled || q.f.dropAbove > 0 && len(r.Buf) > q.f.dropAbove:
		return false
	case r.Kind != provider.Send && r.Kind != provider.WriteNotify || !q.peer.patient || in.posted.Len() > 0:
		return true
	case !q.waits:
		q.waits, in.waiting = true, append(in.waiting, q)
		q.f.stats.NotReady++
	}
	return false
}

// carry does r, of which the path has let n bytes through.
func (q *queue) carry(r *adapter.Request, n int, cut bool) error {
	switch far := q.peer; r.Kind {
	case provider.Write, provider.WriteNotify:
		if q.f.stats.Writes++; r.Kind == provider.WriteNotify {
			q.dev.own(r, 0)
		}
		b, o, err := far.dev.resolve(far, r.Target, len(r.Buf), adapter.RemoteWrite)
		if o != nil && o.rights&adapter.Relaxed != 0 && r.Kind == provider.Write {
			*far.late.Push() = lateWrite{r.Target, bytes.Clone(r.Buf[:n])}
			return nil
		} else if o != nil && o.rights&adapter.Relaxed == 0 {
			far.place()
		}
		if copy(b, r.Buf[:n]); r.Kind == provider.WriteNotify && err == nil && !cut {
			return far.receive(nil, adapter.Completion{Notice: true, Data: uint32(r.Operand), Len: n})
		}
		return err
	case provider.Read:
		q.f.stats.Reads++
		q.dev.own(r, adapter.LocalWrite|adapter.ReadSink)
		b, _, err := far.dev.resolve(far, r.Target, len(r.Buf), adapter.RemoteRead)
		copy(r.Buf[:n], b)
		return err
	case provider.FetchAdd, provider.CompareSwap:
		return q.atomic(r)
	}
	if cut {
		return nil
	}
	q.f.stats.Packets++
	q.dev.own(r, 0)
	return q.peer.receive(r.Buf, adapter.Completion{Len: len(r.Buf)})
}

// place places the late writes, last first. Only a completion, an atomic or a write that is not relaxed waits for them.
func (q *queue) place() {
	for _, w := range slices.Backward(q.late.Items()) {
		b, _, _ := q.dev.resolve(q, w.to, len(w.data), adapter.RemoteWrite) // none, if its region has closed
		copy(b, w.data)
	}
	q.late.Drop(q.late.Len())
}

func (q *queue) atomic(r *adapter.Request) error {
	q.f.stats.Atomics++
	q.dev.own(r, adapter.LocalWrite)
	q.peer.place()
	far, _, err := q.peer.dev.resolve(q.peer, r.Target, 8, adapter.RemoteAtomic)
	switch {
	case err != nil:
	case r.Target.Addr%8 != 0:
		err = errs.New(errs.ErrRange, "align it", "the adapter refused an atomic at %#x", r.Target.Addr)
	case r.Kind == provider.FetchAdd:
		binary.NativeEndian.PutUint64(r.Buf, memory.Word(far).Add(r.Operand)-r.Operand)
	default:
		binary.NativeEndian.PutUint64(r.Buf, memory.CompareSwap(far, r.Compare, r.Operand))
	}
	return err
}

func (q *queue) receive(p []byte, c adapter.Completion) error {
	if q.in.posted.Len() == 0 {
		return errs.New(errs.ErrWire, "", "a packet arrived with all %d receives in use", q.in.size)
	}
	if q.f.loseReceives > 0 {
		q.f.loseReceives--
		q.in.posted.Pop()
		return errCut
	}
	to := q.in.posted.Pop()
	if q.dev.own(&to, adapter.LocalWrite); len(p) > len(to.Buf) {
		err := errs.New(errs.ErrWire, "post larger receives", "a packet of %d bytes met a receive of %d", len(p), len(to.Buf))
		q.complete(adapter.Completion{ID: to.ID, Err: err})
		return err
	}
	q.place()
	copy(to.Buf, p)
	c.ID = to.ID
	q.complete(c)
	return nil
}

package simulated

import (
	"encoding/binary"
	"runtime"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

var errCut = errs.New(errs.ErrPeerLost, "check the network", "the simulated connection was cut")

// run is the adapter's engine for q's send queue. It touches memory only with
// the fabric's lock held, and only while the connection works.
func (q *qp) run() {
	if q.path != nil {
		defer q.path.Close()
	}
	wire := make([]byte, maxTransfer)
	q.f.mu.Lock()
	defer q.f.mu.Unlock()
	for q.await(time.Time{}, func() bool { return q.finished < q.flushed }) {
		s := &q.slots[q.finished%sendQueue]
		w, due := s.Work, s.due
		if w.Kind == provider.Write { // done as soon as it has left
			w.Buf = wire[:copy(wire, w.Buf)]
			q.finish()
			q.f.mu.Unlock()
			runtime.Gosched()
			q.f.mu.Lock()
		}
		through, cut := q.cross(len(w.Buf))
		if !q.await(due, func() bool { return q.passes(w) }) {
			return
		}
		if err := q.carry(w, through, cut); err != nil {
			q.fail(err)
		} else if w.Kind != provider.Write {
			q.finish()
		}
	}
}

func (q *qp) finish() {
	q.finished++
	q.notify()
}

// await lets go of the lock until due has come and ready holds. It returns false
// if the connection failed first.
func (q *qp) await(due time.Time, ready func() bool) bool {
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

// passes reports whether the network would carry w now. A foreign peer has no
// credits to go by, so as on RoCE its packets are retried until there is a receive.
func (q *qp) passes(w provider.Work) bool {
	if q.f.stalled || q.f.dropAbove > 0 && len(w.Buf) > q.f.dropAbove {
		return false
	}
	return w.Kind > provider.Send && w.Kind != provider.WriteNotify || !q.peer.foreign || q.peer.hasReceive()
}

func (q *qp) hasReceive() bool { return q.filled-q.reposted < len(q.inbox) }

// carry does w, of which the path has let n bytes through.
func (q *qp) carry(w provider.Work, n int, cut bool) error {
	if !cut {
		n, cut = q.f.spend(n)
	}
	var far []byte
	var err error
	switch {
	case w.Kind == provider.Write, w.Kind == provider.WriteNotify:
		q.f.stats.Writes++
		far, err = q.peer.adapter.resolve(q.peer, w.Target, len(w.Buf), memory.Write)
		if copy(far, w.Buf[:n]); w.Kind == provider.WriteNotify && err == nil && !cut {
			err = q.peer.receive(nil, notice{true, uint32(w.Operand), n})
		}
	case w.Kind == provider.FetchAdd, w.Kind == provider.CompareSwap:
		err = q.atomic(w)
	case w.Kind == provider.Read:
		q.f.stats.Reads++
		far, err = q.peer.adapter.resolve(q.peer, w.Target, len(w.Buf), memory.Read)
		copy(w.Buf[:n], far)
	case !cut:
		q.f.stats.Packets++
		err = q.peer.receive(w.Buf, notice{})
	}
	if cut {
		return errCut
	}
	return err
}

func (q *qp) atomic(w provider.Work) error {
	far, err := q.peer.adapter.resolve(q.peer, w.Target, 8, memory.Atomic)
	switch {
	case err != nil:
	case w.Target.Addr%8 != 0:
		err = errs.New(errs.ErrRange, "align it", "the adapter refused an atomic at %#x", w.Target.Addr)
	case w.Kind == provider.FetchAdd:
		binary.NativeEndian.PutUint64(w.Buf, memory.Word(far).Add(w.Operand)-w.Operand)
	default:
		binary.NativeEndian.PutUint64(w.Buf, memory.CompareSwap(far, w.Compare, w.Operand))
	}
	return err
}

func (q *qp) receive(p []byte, n notice) error {
	if !q.hasReceive() {
		return errs.New(errs.ErrWire, "", "a packet arrived with all %d receives in use", len(q.inbox))
	}
	if len(p) > q.limits.MaxPacket {
		return errs.New(errs.ErrWire, "post larger receives", "a packet of %d bytes met a receive of %d", len(p), q.limits.MaxPacket)
	}
	buf := &q.inbox[q.filled%len(q.inbox)]
	*buf = append((*buf)[:0], p...)
	q.notices[q.filled%len(q.inbox)] = n
	q.filled++
	q.notify()
	return nil
}

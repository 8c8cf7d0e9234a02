package adapter

import (
	"slices"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

const (
	// minRegister is the shortest slice that is registered for one operation. That
	// takes two system calls and commands to the adapter, so less is copied.
	minRegister = 256 << 10
	// After a registration has failed, so many slices are copied without trying.
	registerPause = 16
)

// userMemory is how a QP gets its owner's slices to the adapter.
type userMemory struct {
	last    *pin // the next slice is likely to be in the same region
	windows []window
	pause   int
}

// window is a lent buffer.
type window struct {
	keys Keys
	buf  []byte
}

// loan is a registration for the length of one request.
type loan struct {
	block // with a Mapping if it is of a copy
	made  bool
}

func (q *QP) repay(l *loan) {
	if l.Mapping != nil {
		q.bufs.mem.freeBlock(&l.block)
	} else if l.made {
		q.bufs.mem.registrar.Deregister(l.keys)
	}
}

// reach finds or makes a key for r.Buf where it lies, if that beats copying it.
func (q *QP) reach(r *Request, s *slot) bool {
	p, hosted := q.pinOf(r.Buf)
	if p != nil && (p.sink || r.Kind != provider.Read) {
		r.Key = p.keys.Local
		return true
	}
	var rights Rights
	if r.Kind == provider.Read {
		rights = LocalWrite | ReadSink
	}
	if !hosted {
		s.loan.keys, s.loan.made = q.borrow(r.Buf, rights)
		r.Key = s.loan.keys.Local
	}
	return s.loan.made
}

// pinOf returns the registration of a region that holds b, or whether b must be
// kept from the adapter.
func (q *QP) pinOf(b []byte) (p *pin, hosted bool) {
	if p = q.last; p != nil && p.span.Contains(memory.SpanOf(b)) && p.live.Load() && !p.region.Closed() {
		return p, false
	}
	r := q.bufs.mem.regions.Find(b)
	if r == nil {
		return nil, false
	}
	p, err := q.bufs.mem.pin(r, false)
	if err != nil {
		return nil, r.Hosted
	}
	q.last = p
	return p, false
}

// borrow registers b if it is long enough for that to pay.
func (q *QP) borrow(b []byte, rights Rights) (Keys, bool) {
	if len(b) < minRegister {
		return Keys{}, false
	}
	if q.pause > 0 {
		q.pause--
		return Keys{}, false
	}
	keys, err := q.bufs.mem.registrar.Register(b, rights)
	if err != nil {
		q.pause = registerPause
	}
	return keys, err == nil
}

// sendWhole queues a request that is too long to stage, and cannot be cut.
func (q *QP) sendWhole(r Request, s slot) (err error) {
	mem, b := q.bufs.mem, r.Buf
	if _, hosted := q.pinOf(b); !hosted {
		s.loan.keys, err = mem.registrar.Register(b, 0)
		s.loan.made = err == nil
	}
	if s.user = b; !s.loan.made {
		if s.loan.block, err = mem.newBlock(len(b), 0); err != nil {
			return errs.New(nil, "", "a message of %d bytes must be pinned whole: %w", len(b), err)
		}
		b = s.loan.Bytes
		copy(b, s.user)
	}
	r.Key, r.Buf = s.loan.keys.Local, b
	q.enqueue(r, s)
	return nil
}

func (q *QP) Grant(r *memory.Region) (provider.Target, bool) {
	p, err := q.bufs.mem.pin(r, false)
	if err != nil || r.Closed() {
		return provider.Target{}, false
	}
	return p.target(), true
}

func (q *QP) Persists(r *memory.Region) bool {
	p, err := q.bufs.mem.pin(r, false)
	return err == nil && p.keys.Persists
}

// Revoke does nothing: an adapter's key works until Unpin.
func (*QP) Revoke(*memory.Region) {}

func (*QP) Attach(provider.Target, int64) bool { return true }
func (*QP) Detach(provider.Target)             {}

// Lend registers buf even if it lies in a pinned region, whose key could not be taken
// back, and would open more than buf.
func (q *QP) Lend(buf []byte, access memory.Access) (provider.Target, error) {
	if r := q.bufs.mem.regions.Find(buf); r != nil && r.Hosted {
		return provider.Target{}, errNotForAdapter
	}
	rights := RemoteRead
	if access == memory.Write {
		rights = LocalWrite | RemoteWrite
	}
	keys, err := q.bufs.mem.registrar.Register(buf, rights)
	if err != nil {
		return provider.Target{}, err
	}
	q.windows = append(q.windows, window{keys, buf})
	return provider.Target{Addr: uint64(memory.SpanOf(buf).Start), Key: keys.Remote}, nil
}

func (q *QP) Hide(t provider.Target) {
	if i := slices.IndexFunc(q.windows, func(w window) bool { return w.keys.Remote == t.Key }); i >= 0 {
		q.bufs.mem.registrar.Deregister(q.windows[i].keys)
		q.windows = slices.Delete(q.windows, i, i+1)
	}
}

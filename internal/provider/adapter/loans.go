package adapter

import (
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wait"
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
	last      *pin // the next slice is likely to be in the same region
	pause     int
	noWindows bool // the adapter has had none to give

	lent    map[uint32]*loan
	away    []*loan // on an errand
	spare   []*loan
	errands sync.WaitGroup
	news    atomic.Bool // one has ended, or a region is no longer being pinned
}

// loan is a buffer that the adapter may use for one operation: by a registration of its own, or
// through a window on its region's. What takes long is an errand, done by another goroutine.
type loan struct {
	buf    []byte
	rights Rights
	whole  bool // if it cannot be registered, a copy is to be
	hosted bool // only a copy may be

	block         // with a Mapping if it is of a copy
	made     bool // the keys are those of a registration
	binding  *Binding
	bound    bool
	err      error
	id       uint32
	unwanted bool // it ends with its errand

	errand errand
	ended  atomic.Bool
	run    func()
}

type errand uint8

const (
	none errand = iota
	registering
	makingWindow
	recalling
)

func (n *loan) registered() []byte {
	if n.Mapping != nil {
		return n.Bytes
	}
	return n.buf
}

func (q *QP) newLoan(buf []byte) *loan {
	if len(q.spare) == 0 {
		n := new(loan)
		q.spare, n.run = append(q.spare, n), func() {
			defer q.errands.Done()
			q.dev.run(n)
			n.ended.Store(true)
			q.tell()
		}
	}
	n := q.spare[len(q.spare)-1]
	q.spare, n.buf = q.spare[:len(q.spare)-1], buf
	return n
}

// retire ends a loan that is on no errand.
func (q *QP) retire(n *loan) {
	q.dev.undo(n)
	*n = loan{run: n.run}
	q.spare = append(q.spare, n)
}

func (q *QP) start(n *loan, e errand) {
	if n.errand, q.away = e, append(q.away, n); e == registering {
		q.counts.Registrations++
	}
	n.ended.Store(false)
	q.errands.Add(1)
	go n.run()
}

// tell has Poll look at what has been waiting. Any goroutine may call it.
func (q *QP) tell() {
	q.news.Store(true)
	wait.Signal(q.wake)
}

func (d *Device) run(n *loan) {
	switch n.errand {
	case registering:
		if !n.hosted {
			n.keys, n.err = d.driver.Register(n.buf, n.rights)
			n.made = n.err == nil
		}
		if n.made || !n.whole {
			return
		}
		if n.block, n.err = d.newBlock(len(n.buf), 0); n.err != nil {
			n.err = errs.New(nil, "", "a message of %d bytes must be pinned whole: %w", len(n.buf), n.err)
		} else {
			copy(n.Bytes, n.buf)
		}
	case makingWindow:
		var w Window
		if w, n.err = d.driver.(Windower).NewWindow(); n.err == nil {
			n.binding = &Binding{Window: w}
		}
	default:
		d.undo(n)
	}
}

func (d *Device) undo(n *loan) {
	switch {
	case n.Mapping != nil:
		d.freeBlock(&n.block)
	case n.made:
		d.driver.Deregister(n.keys)
	case n.bound:
		n.binding.Window.Close()
	case n.binding != nil:
		d.keepWindow(n.binding)
	}
	n.made, n.bound, n.binding = false, false, nil
}

// followErrands acts on those that have ended.
func (q *QP) followErrands() {
	q.news.Store(false)
	q.freed = true
	for i := 0; i < len(q.away); i++ {
		n := q.away[i]
		if !n.ended.Load() {
			continue
		}
		q.away, i = append(q.away[:i], q.away[i+1:]...), i-1
		was, id := n.errand, n.id
		switch n.errand = none; {
		case n == q.restLoan:
			q.proceed()
		case n.unwanted:
			if q.retire(n); was == recalling {
				q.sink.Done(id, nil)
			}
		}
	}
}

// closeWindows precedes the queue's closing.
func (q *QP) closeWindows() {
	for _, n := range q.lent {
		if n.bound {
			q.dev.undo(n)
		}
	}
	for i := q.reaped; i < q.queued; i++ {
		if n := q.slot(i).loan; n != nil && n.bound {
			q.dev.undo(n)
		}
	}
}

// endLoans follows the queue's closing, and the end of all errands.
func (q *QP) endLoans() {
	for _, n := range q.away {
		q.dev.undo(n)
	}
	for _, n := range q.lent {
		q.dev.undo(n)
	}
	q.last, q.lent, q.away, q.spare = nil, nil, nil, nil
}

// holdsUserMemory reports whether the adapter or an errand may yet touch a buffer of the owner's.
func (q *QP) holdsUserMemory() bool {
	for n := q.reaped; n < q.queued; n++ {
		if s := q.slot(n); s.loan != nil || s.user != nil && s.from == nil && (s.read || s.size > q.cfg.Inline) {
			return true
		}
	}
	return len(q.lent)+len(q.away) > 0
}

// pinOf returns the registration of a region that holds b, or whether b must be
// kept from the adapter.
func (q *QP) pinOf(b []byte) (p *pin, hosted bool) {
	if p = q.last; p != nil && p.span.Contains(memory.SpanOf(b)) && p.live.Load() && !p.region.Closed() {
		return p, false
	}
	r := q.dev.set.regions.Find(b)
	if r == nil {
		return nil, false
	}
	if p, _ = q.dev.pinFor(q, r); p != nil {
		q.last = p
	}
	return p, r.Hosted
}

func (q *QP) worthRegistering(n int) bool {
	if n < q.cfg.RegisterFrom {
		return false
	}
	q.pause = max(q.pause-1, 0)
	return q.pause == 0
}

// windowOn returns the registration within which a window can open b to writes, or nil.
func (q *QP) windowOn(b []byte) *pin {
	switch p, _ := q.pinOf(b); {
	case p == nil || p.keys.Granted&Windows == 0 || q.foreign || q.noWindows || len(b) > MaxWindow:
	case !q.cfg.RoughWindows || len(b) == len(p.region.Buf) || p.region.Access&memory.Write != 0:
		return p
	}
	return nil
}

func (q *QP) Pays(buf []byte) bool { return q.windowOn(buf) != nil || q.worthRegistering(len(buf)) }

// Lend never gives out the key of a region that holds buf. That could not be taken back, and would open more than buf.
func (q *QP) Lend(id uint32, buf []byte, access memory.Access) (provider.Target, error) {
	n := q.lent[id]
	if n == nil {
		if _, hosted := q.pinOf(buf); hosted {
			return provider.Target{}, errNotForAdapter
		}
		n = q.newLoan(buf)
		if n.id, n.rights = id, RemoteRead; access == memory.Write {
			n.rights = LocalWrite | RemoteWrite
		}
		queue.Put(&q.lent, id, n)
	}
	if n.errand == none && !n.made && !n.bound {
		if err := q.advance(n); err != nil {
			q.Hide(id)
			return provider.Target{}, err
		}
	}
	t := provider.Target{Addr: uint64(memory.SpanOf(buf).Start)}
	switch {
	case n.errand != none, !n.bound && (!n.made || !q.foreign && !q.tells(0)):
		q.refuse()
		return t, provider.ErrLater
	case n.made:
		t.Key = n.keys.Remote
	default:
		t.Key = n.binding.Remote
	}
	return t, nil
}

// advance takes a loan that is not yet open one step further.
func (q *QP) advance(n *loan) error {
	var p *pin
	if n.rights&RemoteWrite != 0 {
		p = q.windowOn(n.buf)
	}
	if n.err != nil && p == nil {
		q.pause = registerPause
		return n.err
	} else if n.err != nil {
		q.noWindows, n.err, p = true, nil, nil
	}
	if p != nil && n.binding == nil {
		n.binding = q.dev.takeWindow()
	}
	switch {
	case p == nil:
		q.dev.undo(n)
		q.start(n, registering)
	case n.binding == nil:
		q.start(n, makingWindow)
	case !q.held && q.tells(1) && (!q.cfg.RoughWindows || q.drained()):
		r, _ := q.enqueue(Bind, n.buf)
		r.Binding, n.binding.Within, n.bound = n.binding, p.keys, true
		if n.binding.Remote = n.binding.Window.NextKey(); n.binding.Remote == 0 {
			q.ring()
		}
	}
	return nil
}

// tells reports whether there is room for a short packet after so many other requests.
func (q *QP) tells(after uint64) bool {
	return q.takes(provider.Send) && q.queued+after-q.reaped < q.depth && q.staging.fits(cacheLine)
}

func (q *QP) recall(id uint32) bool {
	n := q.lent[id]
	switch {
	case n == nil:
		q.sink.Done(id, nil)
		return true
	case !n.bound:
		n.unwanted = true
		q.start(n, recalling)
	case !q.takes(Unbind):
		return q.refuse()
	default:
		r, s := q.enqueue(Unbind, nil)
		r.Binding, s.loan, s.id, s.done, q.owed = n.binding, n, id, true, true
	}
	delete(q.lent, id)
	return true
}

func (q *QP) Hide(id uint32) {
	if q.stopping {
		return
	}
	n := q.lent[id]
	switch delete(q.lent, id); {
	case n == nil:
	case n.errand != none: // nobody has been told its key
		n.unwanted = true
	default:
		if n.bound && len(q.chain) > 0 && !q.stopped() {
			q.ring() // its Bind may be there
		}
		q.retire(n)
	}
}

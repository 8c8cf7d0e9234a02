package simulated

import (
	"cmp"
	"io"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wait"
)

const (
	sendQueue   = 12
	receives    = 8
	maxTransfer = 20011 // a prime, so that no piece is aligned
	eager       = 16 << 10
)

// slot is an entry of the send queue: work, or a packet if Kind is zero.
type slot struct {
	provider.Work
	space [provider.MinPacket]byte
	due   time.Time
}

// notice is what a WriteNotify leaves in a receive.
type notice struct {
	set  bool
	data uint32
	n    int
}

type qp struct {
	f       *Fabric
	adapter *adapter
	peer    *qp
	path    Path // or nil
	info    provider.Info
	limits  provider.Limits
	foreign bool

	wake, doorbell, failed chan struct{}
	news                   atomic.Bool // Poll may have something to do

	// The owner's, with no lock of ours.
	sink                     provider.Sink
	calls                    int
	queued, reaped           int
	reserved, wanted, paused bool
	closed                   bool

	// The counts only grow, and hand the rings' entries from side to side. Slots go
	// queued, flushed, finished, reaped; receives go filled, reposted.
	slots             [sendQueue]slot
	inbox             [][]byte
	notices           []notice // one for each receive
	flushed, finished int
	filled, reposted  int
	armed             bool
	err               error
}

// newQP is called with the fabric's lock held.
func newQP(a *adapter, info provider.Info, o provider.Options) *qp {
	q := &qp{f: a.f, adapter: a, info: info, foreign: o.Foreign,
		limits: provider.Limits{MaxPacket: provider.MinPacket, Receives: receives, MaxTransfer: maxTransfer, Eager: eager},
		wake:   make(chan struct{}, 1), doorbell: make(chan struct{}, 1), failed: make(chan struct{})}
	if o.Foreign {
		q.limits.MaxPacket = cmp.Or(o.MaxPacket, provider.MinPacket)
		q.limits.Receives = cmp.Or(o.Receives, receives)
		q.limits.Immediate, q.limits.Atomics = true, true
	}
	q.inbox, q.notices = make([][]byte, q.limits.Receives), make([]notice, q.limits.Receives)
	for i := range q.inbox {
		q.inbox[i] = make([]byte, q.limits.MaxPacket)
	}
	a.f.qps[q] = struct{}{}
	return q
}

func (q *qp) Info() provider.Info     { return q.info }
func (q *qp) Limits() provider.Limits { return q.limits }
func (q *qp) Bind(s provider.Sink)    { q.sink = s }
func (q *qp) Wake() <-chan struct{}   { return q.wake }

// enter checks the rules that hold for every call.
func (q *qp) enter() {
	q.calls++ // shows the race detector an owner that does not hold its lock
	require(q.sink != nil, "a call before Bind")
	require(!q.closed, "a call after Close")
	require(!q.reserved, "a call between Reserve and Commit")
}

// next returns the next free slot, or nil.
func (q *qp) next() *slot {
	if q.wanted = q.queued-q.reaped == sendQueue; q.wanted {
		return nil
	}
	return &q.slots[q.queued%sendQueue]
}

func (q *qp) Reserve(n int) []byte {
	q.enter()
	require(n <= q.limits.MaxPacket, "Reserve of more than MaxPacket")
	s := q.next()
	if s == nil {
		return nil
	}
	if n <= len(s.space) {
		s.Work = provider.Work{Buf: s.space[:n:n]}
	} else { // only a foreign connection allows so much
		s.Work = provider.Work{Buf: make([]byte, n)}
	}
	q.reserved = true
	return s.Buf
}

func (q *qp) Commit() {
	require(q.reserved, "Commit without Reserve")
	q.reserved = false
	q.queued++
}

func (q *qp) Post(w provider.Work) bool {
	q.enter()
	switch w.Kind {
	case provider.Send, provider.WriteNotify, provider.FetchAdd, provider.CompareSwap:
		require(q.foreign, "work for foreign peers, with a weft peer")
	case provider.Write, provider.Read:
		require(len(w.Buf) <= maxTransfer, "work of more than MaxTransfer")
	default:
		require(false, "work of no known kind")
	}
	s := q.next()
	if s == nil {
		return false
	}
	s.Work = w
	q.queued++
	return true
}

func (q *qp) Flush() bool {
	q.enter()
	if q.flushed == q.queued {
		return true
	}
	q.f.mu.Lock()
	defer q.f.mu.Unlock()
	for due := time.Now().Add(q.f.delay); q.flushed < q.queued; q.flushed++ {
		q.slots[q.flushed%sendQueue].due = due
	}
	wait.Signal(q.doorbell)
	return true
}

func (q *qp) Poll() (provider.Activity, error) {
	did, err := q.poll()
	if in := q.peer.path; in != nil {
		in.Polled(did)
	}
	return did, err
}

func (q *qp) poll() (provider.Activity, error) {
	q.enter()
	if !q.news.Load() {
		return 0, nil
	}
	q.f.mu.Lock()
	finished, filled, delivered, err := q.finished, q.filled, q.reposted, q.err
	q.f.mu.Unlock()

	var did provider.Activity
	for ; q.reaped < finished; q.reaped++ {
		did |= provider.Moved
		s := &q.slots[q.reaped%sendQueue]
		if s.Buf = nil; s.Kind != 0 {
			q.sink.Done(s.ID, nil)
		}
	}
	more := true
	for ; more && !q.paused && delivered < filled; delivered++ {
		did |= provider.Moved | provider.Heard
		p := q.inbox[delivered%len(q.inbox)]
		n := &q.notices[delivered%len(q.inbox)]
		if sink, ok := q.sink.(provider.NoticeSink); ok && n.set {
			more = sink.Notified(n.data, n.n)
		} else {
			more = q.sink.Packet(p)
		}
		clear(p) // a sink that kept it finds out
	}

	q.f.mu.Lock()
	defer q.f.mu.Unlock()
	if q.foreign && delivered > q.reposted {
		wait.Signal(q.peer.doorbell)
	}
	q.reposted = delivered
	q.news.Store(q.err != nil || q.reaped < q.finished || delivered < q.filled)
	if delivered < filled {
		return did, nil
	}
	return did, err
}

func (q *qp) Pause(on bool) {
	q.enter()
	require(q.foreign, "Pause with a weft peer")
	q.paused = on
}

func (q *qp) Arm() bool {
	q.enter()
	if q.wanted && q.queued-q.reaped < sendQueue {
		q.wanted = false
		return false
	}
	q.f.mu.Lock()
	defer q.f.mu.Unlock()
	incoming := q.err != nil
	if q.reposted < q.filled { // a failure waits behind the packets
		incoming = !q.paused
	}
	q.armed = !incoming && q.reaped == q.finished && q.flushed == q.queued
	return q.armed
}

func (q *qp) Disarm() {
	q.enter()
	q.f.mu.Lock()
	defer q.f.mu.Unlock()
	q.armed = false
}

func (q *qp) Close() {
	q.calls++
	q.closed = true
	q.f.mu.Lock()
	defer q.f.mu.Unlock()
	delete(q.f.qps, q)
	for _, w := range q.adapter.windows {
		if w.only == q {
			q.adapter.shut(w)
		}
	}
	q.fail(errs.New(errs.ErrPeerLost, "", "the peer disconnected: %w", io.EOF))
}

// notify is called with the fabric's lock held.
func (q *qp) notify() {
	q.news.Store(true)
	if q.armed {
		q.armed = false
		wait.Signal(q.wake)
	}
}

// fail ends the connection at both ends, with the fabric's lock held.
func (q *qp) fail(err error) {
	for _, end := range []*qp{q, q.peer} {
		if end.err == nil {
			end.err = err
			close(end.failed)
			end.notify()
		}
	}
}

package simulated

import (
	"io"
	"math"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/adapter"
	fifo "github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wait"
)

const (
	sendQueue   = 12
	fullQueue   = 128
	receives    = 8
	reads       = 4
	inline      = 60
	maxTransfer = 20011 // a prime, so that no piece is aligned
	eager       = 16 << 10
)

// completions is an adapter.CQ. Like the other queues it is guarded by the fabric's lock.
type completions struct {
	f     *Fabric
	size  int
	held  fifo.Ring[completion]
	some  atomic.Bool
	armed bool
	wake  chan struct{}
}

type completion struct {
	adapter.Completion
	of *queue
}

func (d *device) NewCQ(entries int, wake chan struct{}) (adapter.CQ, error) {
	return &completions{f: d.f, size: entries, wake: wake}, nil
}

func (q *queue) complete(c adapter.Completion) {
	cq := q.cq
	require(cq.held.Len() < cq.size, "a completion queue overran")
	c.Queue = q.number
	*cq.held.Push() = completion{c, q}
	if cq.some.Store(true); cq.armed {
		cq.armed = false
		wait.Signal(cq.wake)
	}
}

func (c *completions) Poll(into []adapter.Completion) (n int, _ error) {
	if !c.some.Load() {
		return 0, nil
	}
	c.f.mu.Lock()
	defer c.f.mu.Unlock()
	for ; n < len(into) && c.held.Len() > 0; n++ {
		next := c.held.Pop()
		if into[n] = next.Completion; !adapter.IsReceive(next.ID) {
			next.of.freed = max(next.of.freed, next.ID+1)
		}
	}
	c.some.Store(c.held.Len() > 0)
	return n, nil
}

func (c *completions) Arm() error {
	c.f.locked(func() { c.armed = true })
	return nil
}

func (c *completions) Disarm() { c.f.locked(func() { c.armed = false }) }

func (c *completions) Resize(entries int) error {
	c.f.locked(func() { c.size = entries })
	return nil
}

func (*completions) Close() {}

// receiveQueue is a queue's own, or an adapter.SRQ.
type receiveQueue struct {
	f       *Fabric
	size    int
	posted  fifo.Ring[adapter.Request]
	waiting []*queue // whose next packet has found none
}

func (d *device) NewSRQ(most int) (adapter.SRQ, int, error) {
	return &receiveQueue{f: d.f, size: most}, most, nil
}

func (r *receiveQueue) Receive(chain []adapter.Request) error {
	r.f.mu.Lock()
	defer r.f.mu.Unlock()
	require(len(chain) > 0 && r.posted.Len()+len(chain) <= r.size, "an empty chain, or a receive queue overran")
	for _, req := range chain {
		*r.posted.Push() = req
	}
	for _, q := range r.waiting {
		q.waits = false
		wait.Signal(q.doorbell)
	}
	r.waiting = r.waiting[:0]
	return nil
}

func (*receiveQueue) Close() {}

// entry is an entry of the send queue.
type entry struct {
	adapter.Request
	space [inline]byte
	key   uint32 // of a Bind
	due   time.Time
}

// queue is an adapter.Queue.
type queue struct {
	f      *Fabric
	dev    *device
	conn   *adapter.QP
	number uint32
	peer   *queue
	path   Path // or nil
	cq     *completions

	in      *receiveQueue
	patient bool // a packet that finds none is sent again
	waits   bool // it is among those of its peer's that are

	doorbell, failed chan struct{}
	// Requests go posted, begun, and freed once a completion at or after them has been polled.
	slots                []entry
	posted, begun, freed uint64
	reading              fifo.Ring[*entry] // reads that have begun
	late                 fifo.Ring[lateWrite]
	err                  error
}

// qp tells a path of its polls.
type qp struct {
	*adapter.QP
	in Path
}

func (q qp) Poll() (provider.Activity, error) {
	did, err := q.QP.Poll()
	q.in.Polled(did)
	return did, err
}

func (d *device) newQueue(o provider.Options) (q *queue, _ error) {
	cfg := adapter.Config{SendDepth: sendQueue, MaxReceives: receives, MaxEntries: 1 << 22, Inline: inline, MaxTransfer: math.MaxInt32,
		Patient: true, DisconnectFlushes: true, Immediate: true, Atomics: true, Piece: maxTransfer, Eager: eager, RegisterFrom: eager}
	if o.Foreign {
		cfg.MaxReceives = max(o.Receives, receives)
	}
	d.f.locked(func() {
		if cfg.RoughWindows = d.f.roughWindows; d.f.fullSize {
			cfg.SendDepth, cfg.MaxReceives, cfg.Piece, cfg.Eager, cfg.RegisterFrom = fullQueue, max(cfg.MaxReceives, fullQueue), 0, 0, 0
		}
	})
	conn, err := d.shared.Open(o, cfg, func(plan adapter.Plan) (adapter.Queue, error) {
		q = &queue{f: d.f, dev: d, cq: plan.CQ.(*completions), patient: o.Foreign || plan.SRQ != nil,
			slots: make([]entry, plan.SendDepth), doorbell: make(chan struct{}, 1), failed: make(chan struct{})}
		if q.in, _ = plan.SRQ.(*receiveQueue); q.in == nil {
			q.in = &receiveQueue{f: d.f, size: plan.Receives}
		}
		d.f.locked(func() {
			d.f.lastQueue++
			q.number, q.patient, d.f.queues[q] = d.f.lastQueue, q.patient || d.f.tcp, struct{}{}
		})
		return q, nil
	})
	if err != nil {
		return nil, err
	}
	d.f.locked(func() { q.conn = conn })
	return q, nil
}

// start follows the connecting of q.
func (q *queue) start(info provider.Info, dialer bool) provider.QP {
	if q.conn.Start(info, reads, reads, dialer); q.peer.path != nil {
		return qp{q.conn, q.peer.path}
	}
	return q.conn
}

func (q *queue) Number() uint32 { return q.number }

func (q *queue) Receive(chain []adapter.Request) error { return q.in.Receive(chain) }

func (q *queue) Send(chain []adapter.Request) error {
	q.f.mu.Lock()
	defer q.f.mu.Unlock()
	require(len(chain) > 0 && q.posted+uint64(len(chain))-q.freed <= uint64(len(q.slots)), "an empty chain, or the send queue overran")
	due := time.Now().Add(q.f.delay)
	for i := range chain {
		s := q.slot(q.posted)
		if s.Request, s.due = chain[i], due; s.Inline {
			require(s.Kind != provider.Read && len(s.Buf) <= inline, "a request that cannot be inline")
			s.Buf = s.space[:copy(s.space[:], s.Buf)]
		} else if s.Kind == adapter.Bind {
			require(!q.f.roughWindows || q.freed == q.posted, "a Bind behind a request that may be sent again")
			s.key = s.Remote
		}
		q.posted++
	}
	if q.err != nil {
		q.flush()
	}
	wait.Signal(q.doorbell)
	return nil
}

func (q *queue) Disconnect(orderly bool) {
	q.f.mu.Lock()
	defer q.f.mu.Unlock()
	if q.fail(errs.New(errs.ErrPeerLost, "", "the peer disconnected: %w", io.EOF)); !orderly {
		q.f.stats.Resets++
	}
}

func (q *queue) Close() {
	q.f.mu.Lock()
	defer q.f.mu.Unlock()
	q.f.waitWhile(&q.f.slowClosing)
	delete(q.f.queues, q)
}

// fail ends the connection at both ends.
func (q *queue) fail(err error) {
	for _, end := range []*queue{q, q.peer} {
		if end == nil || end.err != nil {
			continue
		}
		end.err = err
		if close(end.failed); end.conn != nil {
			end.conn.Fail(err)
		}
		end.flush()
	}
}

// flush completes the last request in error, if it has not been done.
func (q *queue) flush() {
	if q.begun < q.posted || q.reading.Len() > 0 {
		q.complete(adapter.Completion{ID: q.posted - 1, Err: q.err, Flushed: true})
	}
	q.begun, q.reading = q.posted, fifo.Ring[*entry]{}
}

func (q *queue) slot(n uint64) *entry { return &q.slots[n%uint64(len(q.slots))] }

package adapter

import (
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/race"
	"github.com/weft/weft/internal/wait"
)

const (
	maxTransfer = maxInFlight / 2
	eager       = 64 << 10
	// causeDelay is how long a queue pair that has stopped waits to be told why.
	causeDelay = time.Second
	// ackDelay is how long a disconnect waits for the acknowledgements that it may have overtaken.
	ackDelay = time.Second
)

// QP is a provider.QP, Granter, Persister and Lender on a Queue.
type QP struct {
	queue  Queue
	cfg    Config
	bufs   *Buffers
	info   provider.Info
	limits provider.Limits
	sink   provider.Sink
	order  race.End

	sender
	userMemory
	opening

	// Receives complete in the order they were posted, so counts say which is which.
	arrivals           []arrival
	arrived, delivered uint64
	reposts            []Request
	paused             bool

	completions [PollBatch]Completion

	told       atomic.Pointer[error] // by Fail
	cause      error                 // what a completion said
	symptom    error                 // a sign of failure that does not say why
	causeTimer *time.Timer
	ackTimer   *time.Timer
	acksLost   atomic.Bool // ackDelay is over
	err        error       // what Poll has returned
	closed     bool
}

// arrival is what a receive was used for.
type arrival struct {
	n      int
	notice bool
	data   uint32
}

// New takes over a queue that is not yet connected, and its buffers, and posts
// the receives. After an error it has closed both.
func New(queue Queue, bufs *Buffers, cfg Config) (*QP, error) {
	q := &QP{queue: queue, cfg: cfg, bufs: bufs, order: race.Begin("adapter"), arrivals: make([]arrival, bufs.receives)}
	q.limits = provider.Limits{MaxPacket: bufs.packetSize, Receives: bufs.receives,
		MaxTransfer: min(maxTransfer, cfg.MaxTransfer), Eager: eager, LendFrom: minRegister, Persists: cfg.Persists,
		Immediate: cfg.Immediate && bufs.foreign, Atomics: cfg.Atomics && bufs.foreign}
	q.slots, q.chain = make([]slot, cfg.SendDepth), make([]Request, 0, cfg.SendDepth)
	q.staging.buf = bufs.out.Bytes
	for i := range bufs.receives {
		q.reposts = append(q.reposts, q.receive(i))
	}
	if err := queue.Receive(q.reposts); err != nil {
		q.Close()
		return nil, err
	}
	return q, nil
}

// Start says that the queue is connected, and how many reads the peer serves at once.
func (q *QP) Start(info provider.Info, reads int, dialer bool) {
	q.info, q.maxReads = info, reads
	q.order.Connected(info.Local, info.Remote, dialer)
	if q.cfg.Stream {
		q.open(dialer)
	}
}

// Fail ends the connection for a reason that no completion gives. Any goroutine
// may call it at any time; the first call counts.
func (q *QP) Fail(cause error) {
	if q.told.CompareAndSwap(nil, &cause) {
		wait.Signal(q.cfg.Wake)
	}
}

func (q *QP) Info() provider.Info     { return q.info }
func (q *QP) Limits() provider.Limits { return q.limits }
func (q *QP) Bind(s provider.Sink)    { q.sink = s }
func (q *QP) Wake() <-chan struct{}   { return q.cfg.Wake }
func (q *QP) Pause(on bool)           { q.paused = on }

func (q *QP) receive(i int) Request {
	size := q.bufs.packetSize
	return Request{ID: receiveID | uint64(i), Key: q.bufs.in.keys.Local, Buf: q.bufs.in.Bytes[i*size:][:size:size]}
}

// stopped reports whether the adapter will take no more requests.
func (q *QP) stopped() bool { return q.cause != nil || q.symptom != nil || q.err != nil }

// suspect notes a failure whose cause should follow in a completion or a call of Fail.
func (q *QP) suspect(symptom error) {
	if q.symptom == nil {
		q.symptom = symptom
		q.causeTimer = time.AfterFunc(causeDelay, func() { q.Fail(symptom) })
	}
}

// harvest notes what has completed, without calling the sink, and returns how much it was.
func (q *QP) harvest() int {
	n, err := q.queue.Poll(q.completions[:])
	if err != nil {
		q.suspect(err)
		return 0
	}
	for i := range n {
		switch c := &q.completions[i]; {
		case c.Flushed:
			q.suspect(c.Err)
		case c.Err != nil:
			if q.cause == nil {
				q.cause = c.Err
			}
		case IsReceive(c.ID):
			q.arrivals[q.arrived%uint64(len(q.arrivals))] = arrival{c.Len, c.Notice, c.Data}
			q.arrived++
		default:
			q.slot(c.ID).awaited = false
			q.finished = max(q.finished, c.ID+1)
		}
	}
	return n
}

func (q *QP) Poll() (did provider.Activity, err error) {
	if q.err != nil {
		return 0, q.err
	}
	told := q.ending() // first, so that all that came before it is harvested
	n := q.harvest()
	if q.reap() || n > 0 || q.openingDue() {
		did = provider.Moved
	}
	more := true
	if q.deliverable() {
		did, more = provider.Moved|provider.Heard, q.deliver()
	}
	if (told != nil || q.cause != nil) && n == 0 && more && q.delivered == q.arrived {
		q.order.Acquire()
		q.err = q.firstCause(told)
	}
	return did, q.err
}

// ending returns what Fail was told, or nil. A foreign peer may disconnect as soon as it has
// a message, and that news can come before the message's completion, so it waits a moment.
func (q *QP) ending() *error {
	told := q.told.Load()
	if told == nil || !q.bufs.foreign || q.cfg.Stream || q.stopped() || q.acksLost.Load() || !errors.Is(*told, io.EOF) || !q.working() {
		return told
	}
	if q.ackTimer == nil {
		q.ackTimer = time.AfterFunc(ackDelay, func() {
			q.acksLost.Store(true)
			wait.Signal(q.cfg.Wake)
		})
	}
	return nil
}

// failing reports whether Poll has a failure to report after the last packet.
func (q *QP) failing() bool { return q.cause != nil || q.ending() != nil }

// deliverable lets a failure end a pause. There is no peer left to hold back, and
// work under way would otherwise wait until the program received something.
func (q *QP) deliverable() bool { return q.delivered < q.arrived && (!q.paused || q.failing()) }

func (q *QP) deliver() (more bool) {
	q.order.Acquire()
	q.opened()
	q.unanswered = false
	q.reposts, more = q.reposts[:0], true
	for more && q.deliverable() {
		i := int(q.delivered % uint64(len(q.arrivals)))
		r := q.receive(i)
		q.reposts = append(q.reposts, r)
		q.delivered++
		if a := &q.arrivals[i]; !a.notice {
			n := min(a.n, len(r.Buf))
			more = q.sink.Packet(r.Buf[:n:n])
		} else if sink, ok := q.sink.(provider.NoticeSink); ok {
			more = sink.Notified(a.data, a.n)
		} else {
			more = q.sink.Packet(r.Buf[:0:0])
		}
	}
	if !q.stopped() {
		if err := q.queue.Receive(q.reposts); err != nil {
			q.suspect(err)
		}
	}
	return more
}

func (q *QP) firstCause(told *error) error {
	switch {
	case q.ackTimer != nil && (q.cause == nil || errors.Is(q.cause, errs.ErrPeerLost)):
		// The disconnect came first, and work that then found nobody there adds nothing to it.
	case q.cause != nil:
		return q.cause
	case !errors.Is(*told, io.EOF):
	case !q.cfg.Stream && !q.cfg.DisconnectFlushes && q.symptom != nil:
		return q.symptom // a disconnect flushes nothing here, so the failure came first
	case q.cfg.Stream && q.reads > 0:
		return errs.New(errs.ErrPeerLost, "check the key, range and rights, and the peer's log",
			"peer lost: it hung up without answering a read, which is also how iWARP refuses an access")
	case q.cfg.Stream && q.bufs.foreign && q.unanswered:
		return errs.New(errs.ErrPeerLost, "check the key, range and rights, and the peer's log",
			"peer lost: it hung up straight after a write, which is also how iWARP refuses an access")
	}
	return *told
}

// ready reports whether Poll or Flush has something to do.
func (q *QP) ready() bool {
	return q.reapable() || q.deliverable() || q.failing() || !q.stopped() && (q.openingDue() || q.sendable())
}

func (q *QP) Arm() bool {
	if q.err != nil || q.ready() {
		return false
	}
	if err := q.queue.Arm(); err != nil {
		q.suspect(err)
	}
	// What was added before the request raises no signal.
	return q.harvest() == 0
}

func (q *QP) Disarm() { q.queue.Disarm() }

func (q *QP) Close() {
	if q.closed {
		return
	}
	q.closed = true
	q.opened()
	for _, t := range []*time.Timer{q.causeTimer, q.ackTimer} {
		if t != nil {
			t.Stop()
		}
	}
	q.order.Abandon()
	q.order.Release()
	q.queue.Close()
	for ; q.reaped < q.queued; q.reaped++ {
		q.release(q.slot(q.reaped))
	}
	for _, w := range q.windows {
		q.bufs.mem.registrar.Deregister(w.keys)
	}
	q.sender, q.userMemory = sender{}, userMemory{}
	q.bufs.Close()
	if q.cfg.Closed != nil {
		q.cfg.Closed()
	}
}

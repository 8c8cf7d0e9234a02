package adapter

import (
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/queue"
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

// QP is a provider.QP and a provider.Adapter on a Queue.
type QP struct {
	dev     *Device
	queue   Queue
	cfg     Config
	foreign bool
	info    provider.Info
	limits  provider.Limits
	mine    provider.Introduction
	beacon  provider.Target // the peer's
	proof   [1]byte
	sink    provider.Sink
	order   race.End
	wake    chan struct{}
	counts  provider.Counts

	// It has a CQ of its own, or else a group.
	cq          CQ
	completions []Completion
	group       *group
	letters     []letter
	member

	// It has buffers of its own, or else one of the group's chunks.
	wanted  int // receives
	bufs    buffers
	buffers []*buffer
	own     *chunk

	sender
	userMemory
	opening

	arrivals arrivals
	reposts  []Request
	slack    int // receives that the peer is not told of, so that posting one again can wait until its answer has gone
	paused   bool
	asleep   bool // it has been armed, and has found nothing since

	told       atomic.Pointer[error] // by Fail
	cause      error                 // what a completion said
	symptom    error                 // a sign of failure that does not say why
	causeTimer *time.Timer
	ackTimer   *time.Timer
	acksLost   atomic.Bool // ackDelay is over
	err        error       // what Poll has returned

	stopping, orderly, closed bool
}

// arrivals are the receives that have completed, and are yet to be delivered.
type arrivals = queue.Ring[arrival]

type arrival struct {
	*buffer
	n      int
	notice bool
	data   uint32
}

// Fail ends the connection for a reason that no completion gives. Any goroutine
// may call it at any time; the first call counts.
func (q *QP) Fail(cause error) {
	if q.told.CompareAndSwap(nil, &cause) {
		wait.Signal(q.wake)
	}
}

func (q *QP) Info() provider.Info     { return q.info }
func (q *QP) Limits() provider.Limits { return q.limits }
func (q *QP) Bind(s provider.Sink)    { q.sink = s }
func (q *QP) Wake() <-chan struct{}   { return q.wake }
func (q *QP) Pause(on bool)           { q.paused = on }

func (q *QP) Introduce() provider.Introduction { return q.mine }
func (q *QP) Proves() bool                     { return q.beacon.Addr != 0 && q.maxReads > 0 }

func (q *QP) Meet(peer provider.Introduction) {
	if q.beacon = (provider.Target{Addr: peer.Addr, Key: peer.Key}); peer.Reads > 0 {
		q.maxReads = min(q.maxReads, peer.Reads)
	}
}

func (q *QP) Counts() (c provider.Counts) {
	c, q.counts = q.counts, c
	return c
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
// If asked it arms the QP first, since what was added before that raises no signal.
func (q *QP) harvest(arm bool) int {
	if q.group != nil {
		q.letters = q.group.take(q, q.letters[:0], arm)
		for i := range q.letters {
			q.note(&q.letters[i].Completion, q.letters[i].buffer)
		}
		return len(q.letters)
	}
	if arm {
		if err := q.cq.Arm(); err != nil {
			q.suspect(err)
		}
	}
	n, err := q.cq.Poll(q.completions)
	if err != nil {
		q.Fail(err)
		return 0
	}
	for i := range n {
		q.note(&q.completions[i], nil)
	}
	return n
}

func (q *QP) note(c *Completion, shared *buffer) {
	switch {
	case c.Flushed:
		q.suspect(c.Err)
	case c.Err != nil:
		if q.cause == nil {
			q.cause = c.Err
		}
	case IsReceive(c.ID):
		if shared == nil {
			shared = q.buffers[c.ID&^receiveID]
		}
		*q.arrivals.Push() = arrival{shared, c.Len, c.Notice, c.Data}
	default:
		q.slot(c.ID).awaited = false
		q.finished = max(q.finished, c.ID+1)
	}
}

func (q *QP) Poll() (did provider.Activity, err error) {
	if q.err != nil {
		return 0, q.err
	}
	if len(q.reposts) > 0 {
		q.repost()
	}
	told := q.ending() // first, so that all that came before it is harvested
	n := q.harvest(false)
	if n > 0 && q.asleep {
		q.counts.Wakeups++
	}
	q.asleep = false
	if q.reapable() && q.reap() || n > 0 || q.openingDue() {
		did = provider.Moved
	}
	if q.news.Load() {
		did = provider.Moved
		q.followErrands()
	}
	more := true
	if q.deliverable() {
		did, more = provider.Moved|provider.Heard, q.deliver()
	}
	if (told != nil || q.cause != nil) && n == 0 && more && q.arrivals.Len() == 0 {
		q.order.Acquire()
		q.err = q.firstCause(told)
	}
	return did, q.err
}

// ending returns what Fail was told, or nil. A foreign peer may disconnect as soon as it has
// a message, and that news can come before the message's completion, so it waits a moment.
func (q *QP) ending() *error {
	if q.told.Load() == nil {
		return nil
	}
	return q.awaitAcks(q.told.Load())
}

func (q *QP) awaitAcks(told *error) *error {
	if !q.foreign || q.cfg.Stream || q.stopped() || q.acksLost.Load() || !errors.Is(*told, io.EOF) || !q.working() {
		return told
	}
	if q.ackTimer == nil {
		q.ackTimer = time.AfterFunc(ackDelay, func() {
			q.acksLost.Store(true)
			wait.Signal(q.wake)
		})
	}
	return nil
}

// failing reports whether Poll has a failure to report after the last packet.
func (q *QP) failing() bool { return q.cause != nil || q.ending() != nil }

// deliverable lets a failure end a pause. There is no peer left to hold back, and
// work under way would otherwise wait until the program received something.
func (q *QP) deliverable() bool { return q.arrivals.Len() > 0 && (!q.paused || q.failing()) }

func (q *QP) deliver() (more bool) {
	q.order.Acquire()
	q.opened()
	q.unanswered = false
	for more = true; more && q.deliverable(); {
		a := q.arrivals.Items()[0]
		q.arrivals.Drop(1)
		if q.reposts = append(q.reposts, a.request()); !a.notice {
			n := min(a.n, len(a.bytes))
			q.counts.Copied += uint64(n)
			more = q.sink.Packet(a.bytes[:n:n])
		} else if sink, ok := q.sink.(provider.NoticeSink); ok {
			more = sink.Notified(a.data, a.n)
		} else {
			more = q.sink.Packet(a.bytes[:0:0])
		}
	}
	if len(q.reposts) > q.slack {
		q.repost()
	}
	return more
}

func (q *QP) repost() {
	if q.own != nil {
		q.group.giveBack(q, q.reposts)
	} else if !q.stopped() {
		if err := q.queue.Receive(q.reposts); err != nil {
			q.suspect(err)
		}
	}
	q.reposts = q.reposts[:0]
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
	case q.cfg.Stream && q.foreign && q.unanswered:
		return errs.New(errs.ErrPeerLost, "check the key, range and rights, and the peer's log",
			"peer lost: it hung up straight after a write, which is also how iWARP refuses an access")
	}
	return *told
}

// ready reports whether Poll or Flush has something to do.
func (q *QP) ready() bool {
	return q.reapable() || q.news.Load() || q.deliverable() || q.failing() || !q.stopped() && (q.openingDue() || q.sendable())
}

func (q *QP) Arm() bool {
	if q.err != nil || q.ready() {
		return false
	}
	if len(q.reposts) > 0 {
		q.repost()
	}
	q.asleep = q.harvest(true) == 0
	return q.asleep
}

func (q *QP) Disarm() {
	if q.asleep = false; q.group != nil {
		q.group.setPolled(q, true)
	} else {
		q.cq.Disarm()
	}
}

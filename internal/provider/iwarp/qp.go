package iwarp

import (
	"net"
	"time"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/iwarp/wire"
	"github.com/weft/weft/internal/wait"
)

const (
	// maxFrame is the longest frame sent, less its CRC. It needs no padding, and
	// keeps the payloads of a long write 16 bytes aligned.
	maxFrame = wire.MaxSegment
	// maxTransfer is about 256 KiB in whole frames. Nothing can be sent in the middle of one.
	maxTransfer       = 4 * (maxFrame - wire.TaggedSize)
	eager             = 256 << 10
	defaultMaxMessage = 16 << 20
	// localSTag names the buffer of a read, and goes in empty writes. No region has it.
	localSTag = 1
	trimAfter = 16
)

// qp is a queue pair. Its parts are in the files that work on them.
type qp struct {
	terms
	sock    socket
	tls     *tlsSocket // sock, if it is one
	sink    provider.Sink
	wake    chan struct{}
	regions *memory.Table
	crc     bool

	sender
	responder
	receiver
	opening

	region   *memory.Region // the last one that the peer used
	activity provider.Activity
	armed    bool
	err      error
	farewell []byte // what is still to be sent of a Terminate
	shut     bool   // nothing more will be sent
	reset    bool
	closed   bool

	lastUse uint64
	metRefs bool // something has been sent from where it was, since the last Arm
	quiet   uint // calls of Arm in a row that found no use
}

var (
	_ provider.Gatherer = (*qp)(nil)
	_ provider.Stream   = (*qp)(nil)
)

func newQP(sock socket, wake chan struct{}, t terms, regions *memory.Table) *qp {
	q := &qp{terms: t, sock: sock, wake: wake, regions: regions, crc: t.info.CRC}
	q.own.crc, q.responses.crc = q.crc, q.crc
	q.tls, _ = sock.(*tlsSocket)
	q.frameSize = maxFrame
	q.small = make([]byte, stagingSize)
	q.staging = q.small
	if q.crc && q.foreign {
		// siw finds a false CRC error if a TCP segment ends inside a trailer.
		q.frameBySegment = true
		q.frameSize = min(max(sock.segmentSize(), 128)&^3-wire.CRCSize, maxFrame)
	}
	switch {
	case !q.foreign:
		q.maxMessage = q.Limits().MaxPacket
	case q.maxMessage <= 0:
		q.maxMessage = defaultMaxMessage
	}
	q.open()
	return q
}

func (q *qp) Info() provider.Info   { return q.info }
func (q *qp) Wake() <-chan struct{} { return q.wake }
func (q *qp) Bind(s provider.Sink)  { q.sink, q.region = s, nil }

func (q *qp) Limits() provider.Limits {
	return provider.Limits{
		MaxPacket: q.frameSize - wire.UntaggedSize, MaxTransfer: maxTransfer, Eager: eager,
		MaxMessage: q.maxMessage, FlushCost: provider.SystemCall, Refuses: !q.foreign,
	}
}

func (q *qp) Poll() (provider.Activity, error) {
	if q.err != nil {
		return 0, q.err
	}
	q.activity = 0
	q.receive()
	if q.timer != nil {
		q.tick()
	}
	// TLS answers some records by itself, and the owner has no cause to flush for those.
	if q.owesResponse() || q.tls != nil && len(q.tls.unsent) > 0 && !q.blocked {
		q.transmit()
	}
	return q.activity, q.err
}

func (q *qp) Pause(on bool) {
	q.paused = on
	if !on && q.stalled {
		q.stalled, q.leftover = false, true
		wait.Signal(q.wake)
	}
}

func (q *qp) Arm() bool {
	roomy := q.roomy
	q.roomy = false
	unsent := q.unsent() && !q.held && q.sendErr == nil
	if q.tls != nil && q.tls.holds && !q.stalled {
		return false
	}
	if roomy || q.err != nil || q.leftover || q.due.Load() || unsent && !q.blocked || q.sendErr != nil && !q.stalled {
		return false
	}
	q.region = nil // an idle connection must not keep a closed region's memory alive
	q.armed = true
	q.trim()
	q.sock.arm(!q.stalled, unsent)
	return true
}

// trim frees the queues that a burst has grown, once only heartbeats have come and gone for a while.
func (q *qp) trim() {
	use := q.bulk + uint64(q.readsIn+q.readsOut)
	if use != q.lastUse || q.reads.n+q.requests.n+q.own.refs.n+q.responses.refs.n > 0 || q.metRefs {
		q.lastUse, q.quiet, q.metRefs = use, 0, false
	} else if q.quiet++; q.quiet == trimAfter {
		q.reads, q.requests, q.vector, q.marks = fifo[read]{}, fifo[wire.ReadRequest]{}, nil, nil
		q.own.refs, q.responses.refs = fifo[ref]{}, fifo[ref]{}
	}
}

func (q *qp) Disarm() {
	if q.armed {
		q.armed = false
		q.sock.arm(false, false)
	}
}

func (q *qp) Queued() uint64 { return q.own.tail }
func (q *qp) Bulk() uint64   { return q.bulk }
func (q *qp) Retries() int   { return q.sock.retries() }
func (q *qp) Reading() int   { return q.reading }
func (q *qp) Reset()         { q.reset = true }

func (q *qp) RetryEvery(d time.Duration) bool { return q.sock.retryEvery(d) }

// Acked counts unacknowledged responses against the QP's own traffic, and so errs low.
func (q *qp) Acked() (uint64, bool) {
	n, known := q.sock.unacked()
	if q.shut {
		n = max(n-1, 0) // TCP counts the end as a byte
	}
	return q.sent - min(uint64(n), q.sent), known
}

func (q *qp) CloseWrite() {
	q.shut, q.held = true, true
	q.stopTimer()
	q.sock.closeWrite()
}

func (q *qp) Close() {
	if q.closed {
		return
	}
	q.fail(net.ErrClosed)
	q.closed, q.armed = true, false
	q.order.Release()
	if q.reset && !q.shut && q.farewell == nil {
		q.sock.reset()
	} else {
		q.sendFarewell()
		q.dropUnread()
	}
	q.sock.close()
	giveBack(&q.large)
	// An unreceived message keeps its connection, which need not keep its buffers.
	q.staging, q.small, q.from, q.to, q.vector, q.marks = nil, nil, 0, 0, nil, nil
	q.own.free()
	q.responses.free()
}

// dropUnread keeps closing from resetting the connection, which would lose what is still
// on its way to the peer.
func (q *qp) dropUnread() {
	scratch := borrow(64 << 10)
	defer giveBack(&scratch)
	for range 128 {
		if n, _ := q.sock.read(*scratch, nil); n == 0 {
			return
		}
	}
}

// fail records the first cause, and lets go of all work and memory.
func (q *qp) fail(err error) {
	if q.err != nil {
		return
	}
	q.err = err
	q.stopTimer()
	q.own.discard()
	q.responses.discard()
	giveBack(&q.assembly)
	q.long, q.reads, q.requests, q.answered = longWork{}, fifo[read]{}, fifo[wire.ReadRequest]{}, 0
	q.current, q.region = segment{}, nil
	wait.Signal(q.wake)
}

// terminate fails the QP because of what the peer did, and tells the peer.
// frame is the start of the frame at fault, or nil.
func (q *qp) terminate(c wire.Cause, frame []byte, did string) {
	// A Terminate can only follow a whole frame.
	for _, s := range []*stream{&q.own, &q.responses} {
		rest, _ := s.gather(nil, int(s.edge-s.head))
		for _, b := range rest {
			q.farewell = append(q.farewell, b...)
		}
	}
	h := wire.Header{Op: wire.OpTerminate, Last: true, MSN: 1}
	q.farewell = wire.AppendFrame(q.farewell, &h, wire.AppendTerminate(nil, c, frame), q.crc)
	q.fail(violation(c, did))
	q.sendFarewell()
}

// sendFarewell sends what the socket will take of a Terminate.
func (q *qp) sendFarewell() {
	if len(q.farewell) == 0 {
		return
	}
	q.order.Release()
	n, _ := q.sock.write([][]byte{q.farewell}, false) // the QP has failed already
	if q.farewell = q.farewell[n:]; len(q.farewell) == 0 {
		q.sock.closeWrite()
	}
}

// access checks a peer's use of n bytes at addr. They may be touched until the
// current call of the QP returns; q.region holds them.
func (q *qp) access(key uint32, addr uint64, n uint32, need memory.Access) ([]byte, memory.Verdict) {
	if q.region == nil || q.region.Key != key || q.region.Closed() {
		var v memory.Verdict
		if q.region, v = q.sink.Region(key); v != memory.OK {
			q.region = nil
			return nil, v
		}
	}
	return q.region.Slice(addr, uint64(n), need)
}

// forgivable reports whether a verdict fails one operation and not the connection.
func (q *qp) forgivable(v memory.Verdict) bool {
	return (v == memory.Closed || v == memory.Faulted) && !q.foreign
}

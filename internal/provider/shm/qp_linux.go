package shm

import (
	"io"
	"net"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/race"
	"github.com/weft/weft/internal/wait"
)

var (
	errScribbled = errs.New(errs.ErrWire, "look for a stray write in the peer's program",
		"the peer's half of the shared memory is damaged")
	errGone = errs.New(errs.ErrPeerLost, "it has exited or closed the connection", "peer lost: %w", io.EOF)
)

// A sleep word is a count of parkings, shifted, so that each gets one doorbell.
const (
	wantRoom  = 1
	sleepUnit = 2
	// lookEvery is the number of empty polls between looks at the socket, for an
	// owner that never parks.
	lookEvery = 1 << 16
)

type qp struct {
	mine, theirs *segment
	sink         provider.Sink
	out          writer
	in           reader
	news         bool // records have been published since the last Flush
	err          error
	empty        uint32

	refused  uint64 // the size of the record that last found no room, or 0
	asleep   uint64 // what mine.sleep holds
	parkings uint64
	rung     uint64 // the peer's sleep word that was last answered
	gone     bool   // the socket has ended

	provider *shm
	info     provider.Info
	order    race.End
	sock     *socket
	watch    *wait.Watch
	wake     chan struct{}
	grants
}

var _ provider.Granter = (*qp)(nil)

func (q *qp) Info() provider.Info   { return q.info }
func (q *qp) Bind(s provider.Sink)  { q.sink = s }
func (q *qp) Wake() <-chan struct{} { return q.wake }
func (q *qp) Pause(bool)            {} // for foreign peers only, of which there are none

func (q *qp) Limits() provider.Limits {
	return provider.Limits{MaxPacket: maxPacket, MaxTransfer: 1 << 20, Eager: 256 << 10,
		WriteDelivers: true, Refuses: true, Atomics: true}
}

func (q *qp) Reserve(n int) []byte {
	b := q.reserve(n)
	if b == nil {
		q.refused = recordSize(n)
	}
	return b
}

func (q *qp) Commit() {
	q.publish(uint64(q.out.reserved), q.out.pos+recordSize(q.out.reserved))
}

func (q *qp) Flush() bool {
	if q.news {
		q.news = false
		if s := q.theirs.sleep.Load(); s != 0 {
			q.ringBell(s)
		}
	}
	return true
}

func (q *qp) ringBell(sleep uint64) {
	if sleep != q.rung {
		q.rung = sleep
		q.sock.ring()
	}
}

func (q *qp) Poll() (provider.Activity, error) {
	if q.err != nil {
		return 0, q.err
	}
	if q.ready() {
		q.receive()
		return provider.Moved | provider.Heard, q.err
	}
	if q.empty++; q.empty%lookEvery == 0 {
		q.look()
	}
	if q.peerGone() && !q.ready() {
		q.order.Acquire()
		q.fail(errGone)
	}
	return 0, q.err
}

func (q *qp) peerGone() bool { return q.gone || q.theirs.closed.Load() != 0 }

func (q *qp) Arm() bool {
	if q.err != nil || q.news || q.ready() {
		return false
	}
	fired := !q.watch.Armed()
	if fired {
		q.drain()
	}
	if fired || q.asleep == 0 || q.refused != 0 && q.asleep&wantRoom == 0 {
		q.parkings += sleepUnit
		q.asleep = q.parkings | min(q.refused, wantRoom)
		q.mine.sleep.Store(q.asleep)
	}
	if q.refused != 0 && q.makeRoom(q.refused) {
		q.refused = 0
		return false
	}
	if q.Flush(); q.err != nil || q.ready() || q.peerGone() { // making room may have published a wrap
		return false
	}
	q.watch.Arm(true, false)
	return true
}

func (q *qp) Disarm() {
	if q.asleep != 0 && q.err == nil {
		q.asleep = 0
		q.mine.sleep.Store(0)
	}
}

// look is drain for a caller that will not arm afterwards. It may take the message
// that the watch was to report, so it wakes a parked owner itself.
func (q *qp) look() {
	parked := q.asleep != 0
	if q.drain(); parked && q.asleep == 0 {
		wait.Signal(q.wake)
	}
}

// drain takes the doorbells and descriptors that are waiting on the socket.
func (q *qp) drain() {
	for range 64 {
		m, state := q.sock.next()
		if state != gotMessage {
			q.gone = q.gone || state == ended
			return
		}
		if m.fd >= 0 {
			q.offered(m)
		}
		// The bell for this parking may be among these, so the next needs a new one.
		q.Disarm()
	}
}

func (q *qp) fail(err error) {
	if q.err == nil {
		q.err, q.out.limit, q.news = err, 0, false
		wait.Signal(q.wake)
	}
}

func (q *qp) Close() {
	if q.mine == nil {
		return
	}
	q.fail(net.ErrClosed)
	q.order.Release()
	q.mine.closed.Store(1)
	q.shutOut()
	q.closeGrants()
	q.watch.Close()
	q.sock.close()
	unmapSegment(q.mine)
	unmapSegment(q.theirs)
	q.mine, q.theirs = nil, nil
}

package shm

import (
	"io"
	"net"
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/ring"
	"github.com/weft/weft/internal/race"
	"github.com/weft/weft/internal/wait"
)

var (
	errScribbled = errs.New(errs.ErrWire, "look for a stray write in the peer's program",
		"the peer's half of the shared memory is damaged")
	errGone = errs.New(errs.ErrPeerLost, "it has exited or closed the connection", "peer lost: %w", io.EOF)
)

// A segment is one side's shared memory.
type segment struct {
	state atomic.Uint64 // closed, and holed
	_     [120]byte
	busy  atomic.Uint64 // the chunk that the maker is writing to
	_     [120]byte
	ring.Half
	grants [maxGrants]atomic.Uint32 // the key of each open grant
	holes  [maxHoles]atomic.Uint64  // the chunks of those that are hosted
}

// The bits of a segment's state.
const (
	closed = 1 << iota
	holed  // there are holes
)

const (
	segmentSize = int(unsafe.Sizeof(segment{}))
	// lookEvery is the number of empty polls between looks at the socket, for an owner that
	// never parks.
	lookEvery = 1 << 16
)

type qp struct {
	ring         ring.Ring
	mine, theirs *segment
	sink         provider.Sink
	err          error
	empty        uint32
	gone         bool // the socket has ended

	provider *shm
	info     provider.Info
	order    race.End
	sock     *socket
	watch    *wait.Watch
	wake     chan struct{}
	grants
}

var _ provider.Shared = (*qp)(nil)

func (q *qp) Info() provider.Info   { return q.info }
func (q *qp) Bind(s provider.Sink)  { q.sink = s }
func (q *qp) Wake() <-chan struct{} { return q.wake }
func (q *qp) Pause(bool)            {} // it is for foreign peers and adapters

func (q *qp) Limits() provider.Limits {
	return provider.Limits{MaxPacket: ring.MaxRecord, MaxTransfer: 512 << 10, Eager: 256 << 10,
		WriteDelivers: true, Refuses: true, Atomics: true}
}

func (q *qp) Ring() *ring.Ring     { return &q.ring }
func (q *qp) Reserve(n int) []byte { return q.ring.Reserve(n) }
func (q *qp) Commit()              { q.ring.Commit() }

func (q *qp) Flush() bool {
	q.ring.Flush()
	return true
}

// Poll delivers up to about one ring's worth.
func (q *qp) Poll() (did provider.Activity, err error) {
	for more, budget := q.err == nil, ring.Size; more && budget > 0; {
		b, _, kind := q.ring.Peek()
		if kind == ring.None {
			break
		}
		did, more, budget = provider.Moved|provider.Heard, q.sink.Packet(b), budget-len(b)-64
		q.ring.Skip()
	}
	if did == 0 {
		err = q.Check()
	}
	return did, err
}

func (q *qp) Check() error {
	if q.err != nil {
		return q.err
	}
	q.ring.Flush() // for a Put that has left its fence to the next poll
	if q.empty++; q.empty%lookEvery == 0 {
		q.look()
	}
	if q.ring.Damaged() {
		q.fail(errScribbled)
	} else if q.peerGone() && !q.ring.Ready() {
		q.order.Acquire()
		q.fail(errGone)
	}
	return q.err
}

func (q *qp) peerGone() bool { return q.gone || q.theirs.state.Load()&closed != 0 }

func (q *qp) Arm() bool {
	if q.err != nil || q.ring.Flush() || q.ring.Ready() {
		return false
	}
	fired := !q.watch.Armed()
	if fired {
		q.drain()
	}
	if !q.ring.Sleep(fired) || q.peerGone() {
		return false
	}
	q.watch.Arm(true, false)
	return true
}

func (q *qp) Disarm() {
	if q.err == nil {
		q.ring.Wake()
	}
}

// look is drain for a caller that will not arm afterwards. It may take the message
// that the watch was to report, so it wakes a parked owner itself.
func (q *qp) look() {
	parked := q.ring.Asleep()
	if q.drain(); parked && !q.ring.Asleep() {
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
		q.err = err
		q.ring.Stop()
		wait.Signal(q.wake)
	}
}

func (q *qp) Close() {
	if q.mine == nil {
		return
	}
	q.fail(net.ErrClosed)
	q.order.Release()
	q.mine.state.Or(closed)
	q.shutOut()
	q.closeGrants()
	q.watch.Close()
	q.sock.close()
	unmapSegment(q.mine)
	unmapSegment(q.theirs)
	q.mine, q.theirs = nil, nil
}

package link

import (
	"encoding/binary"
	"time"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wait"
)

const (
	// maxSmall is the longest message that goes as one packet.
	maxSmall = provider.MinPacket - headerSize - 8
	// minGather is the shortest payload that is not worth copying.
	minGather = 4 << 10
	// turnBytes bounds what one call of transmit queues, and so how long the lock is held.
	turnBytes = 4 << 20
	// ackBytes is how much written data may share one acknowledgement.
	ackBytes = 256 << 10
)

// transmitter is the sending half of a link.
//
// Operations enter fresh in the order they were posted. A write leaves it only
// when all its data is queued, so whatever was posted later follows the data.
// What may have to wait for the peer's program waits in another list, where it
// holds up nothing but its own kind.
type transmitter struct {
	fresh    opList
	messages opList // sends that wait for credit, or whose head is going out
	notices  opList // writes whose notice waits for credit
	bodies   opList // long sends that have found their receive
	unacked  opList
	control  ring[packet]
	serving  ring[hostedRead]

	small        int
	credit       int // bytes of messages that the peer will still buffer
	noticeCredit int
	slots        int // packets that the peer has receives for
	blockedAt    int // one more than credit, if pktBlocked has been said since that changed
	countSlots   bool
	requests     int    // reads, atomics, stores and flushes under way
	words        int    // the atomics and stores among them that the peer's weft does
	syncing      int    // the peer's, at a Syncer
	ordered      uint64 // stores and flushes so far

	ackSeq, acked uint32 // the last pktAckRequest sent, and the last answered
	wantAck       bool
	unackedBytes  int

	dirty   bool // transmit may have something to do
	noRoom  bool // it stopped because the provider was full
	flushed bool // the provider has nothing left to flush
	queued  int  // bytes since the last flush

	cork
}

// reserve returns room for a packet, or nil if the provider or the peer has
// none. The peer's last receive is kept for returning credit.
func (l *Link) reserve(n, keep int) []byte {
	if l.countSlots && l.slots <= keep {
		return nil
	}
	b := l.qp.Reserve(n)
	if b == nil {
		l.noRoom = true
		return nil
	}
	l.slots--
	l.sent++
	l.queued += n
	return b
}

// returnReceives hands over the credit for the packets delivered lately.
func (l *Link) returnReceives() uint16 {
	n := min(l.owedReceives, 0xffff)
	l.owedReceives -= n
	return uint16(n)
}

// emit queues a packet with a copy of payload.
func (l *Link) emit(p *packet, payload []byte) bool {
	b := l.reserve(p.size()+len(payload), 1)
	if b == nil {
		return false
	}
	p.receives = l.returnReceives()
	copy(p.put(b), payload)
	l.qp.Commit()
	return true
}

// emitPiece queues the next piece of o's data, up to end, as p's payload.
func (l *Link) emitPiece(p *packet, o *op, end int) bool {
	piece := o.buf[o.off:min(end, o.off+l.limits.MaxPacket-pieceHeader)]
	if l.gatherer == nil || len(piece) < minGather {
		if !l.emit(p, piece) {
			return false
		}
	} else {
		b := l.reserve(pieceHeader, 1)
		if b == nil {
			return false
		}
		p.receives = l.returnReceives()
		p.put(b)
		o.pending++
		l.queued += len(piece)
		l.gatherer.CommitWith(piece, o.id)
	}
	o.off += len(piece)
	return true
}

// post queues work on o's behalf.
func (l *Link) post(o *op, w provider.Work) bool {
	o.pending++
	if w.ID = o.id; !l.qp.Post(w) {
		o.pending--
		l.noRoom = true
		return false
	}
	if o.Err == provider.ErrHosted { //nolint:errorlint // this very value
		o.Err, l.lastRoute.state, l.dirty = nil, routeHosted, true
		return false
	}
	l.queued += len(w.Buf) + headerSize
	return true
}

// postPiece queues the next piece of o's data as work; t names o's first byte.
func (l *Link) postPiece(o *op, kind provider.Kind, t provider.Target) bool {
	piece := o.buf[o.off:min(o.end, o.off+l.limits.MaxTransfer)]
	t.Addr += uint64(o.off)
	if !l.post(o, provider.Work{Kind: kind, Buf: piece, Target: t}) {
		return false
	}
	o.off += len(piece)
	return true
}

// sendNow sends a small message if nothing stands in its way.
func (l *Link) sendNow(tag uint64, b []byte) bool {
	cost := len(b) + messageCost
	if len(b) > l.small || cost > l.credit || l.dirty || l.fresh.head != nil || l.messages.head != nil ||
		l.refusal != nil || l.peerClosing || memory.Stale(b) {
		return false
	}
	typ, start := pktMessage, headerSize
	if tag != 0 {
		typ, start = pktTagged, headerSize+8
	}
	p := l.reserve(start+len(b), 1)
	if p == nil {
		return false
	}
	putHeader(p, typ, 0, l.returnReceives(), 0)
	if tag != 0 {
		binary.LittleEndian.PutUint64(p[headerSize:], tag)
	}
	copy(p[start:], b)
	l.qp.Commit()
	l.credit -= cost
	l.relied = l.sent
	l.recent.Done[Send].add(len(b))
	return true
}

// transmit queues what can go now: control packets first, then a piece from each
// list in turn.
func (l *Link) transmit() {
	if !l.attached {
		l.noRoom = true
		return
	}
	if l.info.Foreign {
		l.transmitForeign()
		return
	}
	l.noRoom = false
	if l.sweep {
		l.sweepSends()
	}
	limit := l.queued + turnBytes
	for moved := true; moved; {
		l.dirty = false
		if !l.sendControl() {
			break
		}
		moved = l.stepOneSided()
		// Bulk data must not take the room that those are waiting for.
		if !l.noRoom {
			moved = l.stepBulk() || moved
		}
		if l.queued >= limit {
			l.dirty, l.noRoom = true, false
			return
		}
	}
	if l.refusal != nil {
		l.sayBye()
	}
	l.dirty = l.dirty || l.noRoom
}

// backlog reports whether transmit has something to do that no event will announce.
func (l *Link) backlog() bool { return l.dirty && !l.noRoom }

func (l *Link) stepOneSided() (moved bool) {
	if o := l.fresh.head; o != nil {
		moved = l.issue(o)
	}
	if o := l.notices.head; o != nil {
		moved = l.issueNotice(o) || moved
	}
	last := l.fresh.head == nil && l.notices.head == nil
	if l.wantAck && (last || !moved || l.unackedBytes >= ackBytes) && l.emit(&packet{typ: pktAckRequest, id: l.ackSeq + 1}, nil) {
		l.ackSeq++
		l.wantAck, l.unackedBytes = false, 0
	}
	return moved
}

func (l *Link) stepBulk() (moved bool) {
	if o := l.bodies.head; o != nil {
		moved = l.issueBody(o)
	}
	if o := l.messages.head; o != nil {
		moved = l.issueMessage(o) || moved
	}
	if l.serving.Len() > 0 {
		moved = l.serveRead() || moved
	}
	return moved
}

// flush transmits and sets it all going. It reports whether there was anything.
func (l *Link) flush() (moved bool) {
	if l.dirty {
		l.transmit()
	}
	l.flushed = l.qp.Flush()
	moved, l.queued, l.corked = l.queued > 0, 0, false
	return moved
}

// Coalescing. Where a flush is a system call, a sender that comes back with its
// next small operation sooner than that call would take is in a burst, and its
// packets are held to share one. The first few of a burst, and so every lone
// message, go at once. Held packets go when the caller waits or polls, when
// there are enough of them, or when a timer finds them.
const (
	burstStart = 3
	burstGap   = 3 * time.Microsecond
	corkBytes  = 256 << 10
	corkTime   = 50 * time.Microsecond
	pollEvery  = 256 // operations, so that a caller who never waits still sees its credit
)

type cork struct {
	burst    int // calls in a row that only queued
	corked   bool
	timed    bool // the pump will look soon
	steady   bool // when it last looked, nothing had been left behind
	lastPush time.Duration
	corkedAt time.Duration
}

// push ends a call that has queued something and will not wait for it.
func (l *Link) push() {
	if l.err != nil || l.front {
		return
	}
	l.burst++
	switch {
	case l.burst%pollEvery == 0 && !l.limits.Coalesce:
		l.drive(nil)
	case !l.limits.Coalesce || l.burst < burstStart:
		l.flush()
	default:
		l.pushBurst()
	}
}

func (l *Link) pushBurst() {
	if l.dirty {
		l.transmit()
	}
	now := wait.Now()
	if !l.corked {
		l.corkedAt = now
	}
	switch {
	case now-l.lastPush > burstGap:
		l.flush()
		l.burst, now = burstStart-1, wait.Now()
	case l.queued >= corkBytes || now-l.corkedAt > corkTime || l.dirty:
		l.drive(nil)
		now = wait.Now()
	case l.queued > 0:
		l.corked = true
		if !l.timed && (!l.steady || !l.standby) {
			l.timed = true
			wait.Soon(l.kick)
		}
	}
	l.lastPush = now
}

// checkCork notes, for the pump, whether the sender flushes by itself. If so the
// pump's ordinary round is backstop enough, and costs the sender less.
func (l *Link) checkCork() {
	l.steady = l.timed || l.steady
	if l.corked && wait.Now()-l.lastPush > corkTime/2 {
		l.steady = false
	}
	l.timed = false
}

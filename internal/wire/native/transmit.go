package native

import (
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/wire"
)

const (
	// minGather is the shortest payload that is not worth copying.
	minGather = 4 << 10
	// maxControl bounds the answers that a peer asks for and does not read, besides one for each message that its window holds.
	maxControl = 1 << 16
	// unprepared, in a queued control packet's Receives, marks one that still needs a call
	// to the queue pair, which a sink may not make.
	unprepared = 0xffff
)

// reserve returns room for a packet, or nil if the provider or the peer has none. The
// peer's last keep receives are not to be used.
func (w *Wire) reserve(n, keep int) []byte {
	if w.bundles {
		if b := w.bundle(n); b != nil {
			return b
		}
	}
	if w.countSlots && w.slots <= keep {
		return nil
	}
	b := w.QP.Reserve(n)
	if b == nil {
		w.NoRoom = true
		return nil
	}
	w.slots, w.Queued, w.bundled, w.sealed = w.slots-1, w.Queued+n, 0, false
	return b
}

// commit follows reserve.
func (w *Wire) commit() {
	if w.bundled == 0 {
		w.QP.Commit()
	}
}

// returnReceives hands over the credit for the packets delivered lately.
func (w *Wire) returnReceives() uint16 {
	n := min(w.owedReceives, packet.Bundled-1)
	w.owedReceives -= n
	return uint16(n)
}

// begin starts a packet with room for n bytes of payload, which it returns; commit follows.
// The peer's last receive is kept for a Credit that returns enough for the peer to answer.
func (w *Wire) begin(p *packet.Packet, n int) ([]byte, bool) {
	keep := 1
	if p.Type == packet.Credit && w.receivesDue() {
		keep = 0
	}
	b := w.reserve(p.Size()+n, keep)
	if b == nil {
		return nil, false
	}
	w.Sent++
	p.Receives = w.returnReceives()
	return p.Put(b), true
}

// emit queues a packet with a copy of payload.
func (w *Wire) emit(p *packet.Packet, payload []byte) bool {
	b, ok := w.begin(p, len(payload))
	if !ok {
		return false
	}
	if w.Ring != nil {
		w.Ring.Copy(b, payload)
	} else {
		copy(b, payload)
	}
	w.commit()
	return true
}

// emitPiece queues the next piece of o's data, up to end, as p's payload.
func (w *Wire) emitPiece(p *packet.Packet, o *wire.Op, end int) bool {
	end = min(end, o.Off+w.Limits.MaxPacket-packet.PieceHeader)
	switch piece := o.Run(o.Off, end); {
	case len(piece) < min(minGather, end-o.Off): // short slices share a packet
		end = min(end, o.Off+minGather)
		b, ok := w.begin(p, end-o.Off)
		if !ok {
			return false
		}
		o.Gather(b, o.Off)
		w.commit()
		o.Off = end
	case w.Gatherer == nil || len(piece) < minGather:
		if !w.emit(p, piece) {
			return false
		}
		o.Off += len(piece)
	case w.Gatherer.Full():
		w.NoRoom = true
		return false
	default:
		if _, ok := w.begin(p, 0); !ok {
			return false
		}
		o.Pending, o.Off, w.Queued = o.Pending+1, o.Off+len(piece), w.Queued+len(piece)
		w.Gatherer.CommitWith(piece, o.ID)
	}
	return true
}

// reply queues a control packet. These go before all else, in order.
func (w *Wire) reply(p packet.Packet) {
	if n := w.control.Len(); n >= maxControl && n >= maxControl+w.Inbox.Window()/inbox.MessageCost {
		w.abuse("it asks for answers and does not read them")
		return
	}
	*w.control.Push() = p
	w.Wake()
}

// sendControl queues the control packets that are due, and reports whether all went.
func (w *Wire) sendControl() bool {
	if w.creditDue && !w.sendCredit() {
		return false
	}
	for w.control.Len() > 0 {
		p := &w.control.Items()[0]
		if w.prepare(p); !w.emit(p, nil) {
			return false
		}
		w.control.Pop()
	}
	if w.ackDue && w.emit(&packet.Packet{Type: packet.Ack, ID: w.peerAckSeq, W: [4]uint64{w.arrivals()}}, nil) {
		w.ackDue = false
	}
	return !w.ackDue
}

func (w *Wire) prepare(p *packet.Packet) {
	if p.Receives != unprepared {
		return
	}
	switch p.Receives = 0; p.Type {
	case packet.Grant:
		w.grant(p)
	case packet.Named:
		w.describe(p)
	case packet.Revoked:
		w.dropRoute(p.ID)
	}
}

func (w *Wire) Freed() {
	w.creditDue = true
	w.Wake()
}

// sendCredit returns every kind of credit.
func (w *Wire) sendCredit() bool {
	bytes, notices := w.Inbox.Owed()
	p, in := packet.Packet{Type: packet.Credit, W: [4]uint64{uint64(bytes), uint64(notices), w.arrivals()}}, w.inbound()
	if in != w.told {
		p.Flags = packet.FlagArriving
	}
	if w.Inbox.Crowded() {
		p.Flags |= packet.FlagCrowded
	}
	if !w.emit(&p, nil) {
		return false
	}
	w.Inbox.Return()
	w.creditDue, w.told = false, in
	w.widen()
	return true
}

func (w *Wire) receivesDue() bool { return w.owedReceives > 0 && w.owedReceives >= w.Limits.Receives/2 }

func (w *Wire) gotCredit(p *packet.Packet) {
	if p.W[0] > uint64(inbox.MaxWindow-w.Credit) || p.W[1] > uint64(inbox.MaxWindow-w.noticeCredit) {
		w.abuse("it returned credit that it never gave")
		return
	}
	if p.W[0] > 0 {
		w.Credit, w.blockedAt = w.Credit+int(p.W[0]), 0
	}
	w.crowded = w.crowded || p.Flags&packet.FlagCrowded != 0
	w.noticeCredit += int(p.W[1])
	w.peerArrived = p.W[2]
	w.gotBeat(p)
	w.WakeIf(!w.Messages.Empty() || !w.notices.Empty() || p.W[1] > 0 && !w.Fresh.Empty())
}

package native

import (
	"encoding/binary"

	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// A small message, of up to maxSmall bytes with its envelope's words, is one packet; in a ring, up to
// a whole record. A longer one is a Start and then its head, which the receiver buffers if it must.
// The rest waits for the receiver's Want; sending the head hides that round trip.
const maxSmall = provider.MinPacket - packet.HeaderSize - 8

func (w *Wire) Put(tag uint64, b []byte) bool {
	if w.join(tag, b) {
		return true
	}
	typ, start := packet.Message, packet.HeaderSize
	if tag != 0 {
		typ, start = packet.Tagged, packet.HeaderSize+8
	}
	p := w.reserve(start+len(b), 1)
	if p == nil {
		return false
	}
	if packet.PutHeader(p, typ, 0, w.returnReceives(), 0); tag != 0 {
		binary.LittleEndian.PutUint64(p[packet.HeaderSize:], tag)
	}
	copy(p[start:], b)
	if w.commit(); w.Stream != nil && w.revision > 0 {
		w.last.sent, w.last.tag, w.last.size = w.Sent+1, tag, len(p) // Charge follows
	}
	return true
}

func (w *Wire) PutWhole(e work.Envelope, first []byte, more [][]byte) bool {
	n := len(first)
	for _, b := range more {
		n += len(b)
	}
	if !w.Open(n+envelopeSize(&e)) || w.revision == 0 && !e.Bare() {
		return false
	}
	b, ok := w.beginMessage(&packet.Packet{Type: packet.Tagged, W: [4]uint64{e.Tag}}, &e, n)
	if !ok {
		return false
	}
	b = b[copy(b, first):]
	for _, next := range more {
		b = b[copy(b, next):]
	}
	w.commit()
	w.Spend(n)
	return true
}

// issueHead queues the next packet of the send at the front of Messages or of heads.
func (w *Wire) issueHead(o *wire.Op) bool {
	if o.Err != nil && o.Stage == wire.Queued {
		w.Finish(o, nil)
		return true
	} else if o.Stage == wire.Queued && (o.Seq > w.acked || !w.announce(o)) {
		return false
	} else if o.Head > w.Info.Eager && !o.Node.In(&w.heads) {
		o.MoveTo(&w.heads, wire.Moving)
		w.waiting |= 1 << headQueue
		return true
	} else if o.Off < o.Head && !w.emitPiece(&packet.Packet{Type: packet.Head, ID: o.ID, W: [4]uint64{uint64(o.Off)}}, o, o.Head) {
		return false
	}
	switch {
	case o.Off < o.Head:
	case o.Head == o.Len():
		w.sentAll(o)
	case o.Wanted:
		w.aside(o, outQueues, wire.Moving)
	default:
		o.MoveTo(nil, wire.AwaitWant)
	}
	return true
}

// announce queues a message's first packet.
func (w *Wire) announce(o *wire.Op) bool {
	head, needs := w.head(o.Len())
	if o.Head, o.Region = head, w.mappable(o); o.Region != nil {
		o.Head = o.Len() - len(o.Last())
		needs = o.Head + inbox.MessageCost
	} else if w.bundles && o.Len() > w.Info.Eager {
		o.Head, needs = 0, inbox.MessageCost
	} else if w.Reserve > 0 && !o.Whole && head > shortHead && w.Credit-needs < w.Reserve {
		o.Head, needs = shortHead, shortHead+inbox.MessageCost
	}
	if o.Head > w.Info.Eager && !w.heads.Empty() {
		return false
	} else if needs > w.Credit {
		w.Stall(o)
		if !w.Inbox.Ordered() && w.blockedAt != w.Credit+1 && w.emit(&packet.Packet{Type: packet.Blocked}, nil) {
			w.blockedAt = w.Credit + 1
		}
		return false
	}
	e := &o.Envelope
	p, n := packet.Packet{Type: packet.Start, ID: o.ID, W: [4]uint64{uint64(o.Len()), uint64(o.Head), e.Tag}}, 0
	if o.Level == work.Delivered {
		p.Flags = packet.FlagConfirm
	}
	if o.Len()+envelopeSize(e) <= w.Small && o.Head == o.Len() {
		p.Type, p.W[0], n = packet.Tagged, e.Tag, o.Len()
	}
	if w.Ring != nil && p.Type != packet.Start && p.Flags == 0 && e.Bare() && n == len(o.Buf) { // so that it too can be taken with no record
		if !w.Ring.Put(e.Tag, o.Buf) {
			w.NoRoom = true
			return false
		}
		w.Sent, w.Queued = w.Sent+1, w.Queued+p.Size()+n
	} else if b, ok := w.beginMessage(&p, e, n); !ok {
		return false
	} else {
		o.Gather(b, 0)
		w.commit()
	}
	w.Credit -= o.Head + inbox.MessageCost
	o.Stage, o.Off = wire.Moving, n
	return true
}

func (w *Wire) sentAll(o *wire.Op) {
	if o.Level == work.Delivered {
		o.MoveTo(nil, wire.AwaitTaken)
		return
	}
	if o.Stage != wire.AwaitFetched { // that has arrived
		if w.Relied = max(w.Relied, w.Sent); o.Arrives {
			o.MoveTo(&w.unacked, wire.AwaitAck)
			o.Seq, o.Data, w.wantAck = w.ackSeq+1, w.Sent, true
			return
		}
	}
	w.Finish(o, nil)
}

func (w *Wire) gotWant(p *packet.Packet) {
	o := w.Op(p.ID)
	if o == nil || o.Kind != work.Send || o.Stage == wire.Finished {
		return // withdrawn meanwhile
	}
	if o.Wanted || o.Stage == wire.Queued || o.Len() == o.Head || p.W[1] > uint64(o.Len()) {
		w.abuse("it asked for data that was not offered")
		return
	}
	o.Wanted, o.Direct = true, p.Flags&packet.FlagDirect != 0
	o.PeerOp, o.End = uint32(p.W[0]), int(p.W[1])
	o.Target = provider.Target{Addr: p.W[2] - uint64(o.Head), Key: uint32(p.W[3])}
	if o.Stage == wire.AwaitWant {
		w.aside(o, outQueues, wire.Moving)
	}
}

// issueBody queues the next piece of a send that has found its receive.
func (w *Wire) issueBody(o *wire.Op) bool {
	switch {
	case o.Off < o.End && o.Region != nil:
		return w.issueSource(o)
	case o.Off < o.End && o.Direct:
		return w.PostPiece(o, provider.Write, o.Target)
	case o.Off < o.End:
		if !w.emitPiece(&packet.Packet{Type: packet.Fill, ID: o.PeerOp, W: [4]uint64{uint64(o.Off)}}, o, o.End) {
			return false
		}
		if o.Off < o.End {
			return true
		}
	case (o.Direct || o.End <= o.Head) && !w.emit(&packet.Packet{Type: packet.Filled, ID: o.PeerOp}, nil):
		return false
	}
	w.sentAll(o)
	return true
}

// abandonSend takes back a send that its receiver has matched, unless all of it has gone.
func (w *Wire) abandonSend(o *wire.Op, cause error) {
	if o.Stage == wire.AwaitFetched {
		w.hide(o)
	}
	if o.Stage == wire.AwaitTaken || o.Stage == wire.AwaitAck {
		w.stray(o)
	} else {
		w.reply(packet.Packet{Type: packet.Withdraw, ID: o.ID})
	}
	if o.Stage != wire.Moving {
		cause = wire.Unknown(cause)
	}
	w.Finish(o, cause)
}

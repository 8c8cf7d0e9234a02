package native

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

const (
	// maxSmall is the longest message that goes as one packet.
	maxSmall = provider.MinPacket - packet.HeaderSize - 8
	// After a buffer could not be lent, so many long messages come as packets without a try.
	lendPause = 16
)

// A small message is one packet. A longer one is a Start and then its head, up to
// Info.Eager bytes, which the receiver buffers if it must. The rest waits for the
// receiver's Want; sending the head hides that round trip.
type messages struct {
	current *inbox.Message // whose head is arriving
	placing *wire.Op       // what the provider is putting a piece of in place; nil for a head
	room    []byte         // that place
	pause   int
}

func (w *Wire) Put(tag uint64, b []byte) bool {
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
	w.QP.Commit()
	return true
}

// issueHead queues the next packet of the send at the front of Messages.
func (w *Wire) issueHead(o *wire.Op) bool {
	if o.Err != nil && o.Stage == wire.Queued {
		w.Finish(o, nil)
		return true
	} else if o.Stage == wire.Queued && (o.Seq > w.acked || !w.announce(o)) {
		return false
	} else if o.Off < o.Head && !w.emitPiece(&packet.Packet{Type: packet.Head, W: [4]uint64{uint64(o.Off)}}, o, o.Head) {
		return false
	}
	switch {
	case o.Off < o.Head:
	case o.Head == len(o.Buf):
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
	if o.Head, o.Region = min(len(o.Buf), w.Info.Eager), w.mappable(o.Buf); o.Region != nil {
		o.Head = 0
	}
	if o.Head+inbox.MessageCost > w.Credit {
		w.Stall(o)
		if !w.Inbox.Ordered() && w.blockedAt != w.Credit+1 && w.emit(&packet.Packet{Type: packet.Blocked}, nil) {
			w.blockedAt = w.Credit + 1
		}
		return false
	}
	p, payload := packet.Packet{Type: packet.Start, ID: o.ID, W: [4]uint64{uint64(len(o.Buf)), uint64(o.Head), o.Tag}}, []byte(nil)
	if o.Level == work.Delivered {
		p.Flags = packet.FlagConfirm
	}
	if len(o.Buf) <= w.Small {
		p.Type, p.W[0], payload = packet.Tagged, o.Tag, o.Buf
		if o.Tag == 0 {
			p.Type = packet.Message
		}
	}
	if w.Ring != nil && p.Type != packet.Start && p.Flags == 0 { // bare, so that it too can be taken with no record
		if !w.Ring.Put(o.Tag, o.Buf) {
			w.NoRoom = true
			return false
		}
		w.Sent, w.Queued = w.Sent+1, w.Queued+p.Size()+len(payload)
	} else if !w.emit(&p, payload) {
		return false
	}
	w.Credit -= o.Head + inbox.MessageCost
	o.Stage, o.Off = wire.Moving, len(payload)
	return true
}

func (w *Wire) sentAll(o *wire.Op) {
	if o.Level == work.Delivered {
		o.MoveTo(nil, wire.AwaitTaken)
		return
	}
	if o.Stage != wire.AwaitFetched { // that has arrived
		w.Relied = max(w.Relied, w.Sent)
	}
	w.Finish(o, nil)
}

func (w *Wire) gotWant(p *packet.Packet) {
	o := w.Op(p.ID)
	if o == nil || o.Kind != work.Send || o.Stage == wire.Finished {
		return // withdrawn meanwhile
	}
	if o.Wanted || o.Stage == wire.Queued || len(o.Buf) == o.Head || p.W[1] > uint64(len(o.Buf)) {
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
	if o.Stage == wire.AwaitTaken {
		w.stray(o)
	} else {
		w.reply(packet.Packet{Type: packet.Withdraw, ID: o.ID})
	}
	if o.Stage != wire.Moving {
		cause = wire.Unknown(cause)
	}
	w.Finish(o, cause)
}

// What follows is the receiver's side.

// admit checks a message against the peer's credit.
func (w *Wire) admit(head int) bool {
	if !w.Inbox.Allows(head) {
		w.abuse("it sent messages beyond its credit")
		return false
	}
	w.Inbox.Unblock()
	return true
}

func (w *Wire) gotMessage(tag uint64, b []byte, id uint32, confirm bool) {
	if w.admit(len(b)) {
		if w.Inbox.Shut && !confirm {
			w.discarded()
		}
		w.Inbox.Deliver(tag, b, id, confirm)
	}
}

func (w *Wire) Taken(id uint32) { w.reply(packet.Packet{Type: packet.Taken, ID: id}) }

func (w *Wire) gotStart(p *packet.Packet) {
	size, head := p.W[0], p.W[1]
	if w.current != nil || w.Inbox.Partial(p.ID) != nil || size > math.MaxInt || head > size || size == 0 || head == 0 && w.shared == nil {
		w.abuse("it began a message wrongly")
		return
	}
	if !w.admit(int(head)) {
		return
	}
	if w.Inbox.Whole() {
		w.beforeHole = w.acted()
	}
	if m := w.Inbox.Start(p.W[2], int(size), int(head), p.ID, p.Flags&packet.FlagConfirm != 0); head > 0 {
		w.current = m
	}
}

// headRoom returns where the next n bytes of the current head belong. It is shorter than n
// if the receive's buffer is.
func (w *Wire) headRoom(off uint64, n int) (b []byte, ok bool) {
	if m := w.current; m != nil {
		if got, head := m.Head(); off == uint64(got) && n <= head-got {
			return m.Room(n), true
		}
	}
	w.abuse("it sent data that belongs to no message")
	return nil, false
}

func (w *Wire) gotHead(n int) {
	m := w.current
	if got, head := m.Head(); got+n == head {
		if w.current = nil; head == m.Size() && w.unreceivable(m) {
			w.discarded()
		}
	}
	m.Got(n)
}

func (w *Wire) Fetch(m *inbox.Message) {
	o := w.Transfer(m)
	w.reply(packet.Packet{Type: packet.Want, Receives: unprepared, ID: m.ID, W: [4]uint64{uint64(o.ID), uint64(o.End)}})
}

func (w *Wire) Forget(m *inbox.Message) {
	o := w.Op(m.Transfer)
	if o.Direct {
		w.lender.Hide(o.Target)
	}
	w.Drop(o)
	w.WakeIf(w.InTheWay&wire.Ending != 0) // closing may have been waiting for it
}

func (w *Wire) Movable(m *inbox.Message) bool { return !w.Op(m.Transfer).Direct }

func (w *Wire) Moved(m *inbox.Message) {
	o := w.Op(m.Transfer)
	if o != nil {
		o.Buf = m.Buf()
	}
	switch {
	case w.room == nil:
	case w.placing == nil && w.current == m:
		w.divert(m.Room(len(w.room)))
	case w.placing == o && o != nil:
		w.divert(o.Buf[o.Off:][:len(w.room)])
	}
}

// divert has the piece that is being put in place go elsewhere.
func (w *Wire) divert(room []byte) {
	copy(room, w.room)
	w.room = room
	w.Gatherer.Divert(room)
}

// lend lets the sender write the rest of a long message straight to its receive, if that
// beats packets.
func (w *Wire) lend(want *packet.Packet) {
	o := w.Op(uint32(want.W[0]))
	if w.lender == nil || o == nil || o.Off != o.Head || o.End-o.Off < max(w.Limits.LendFrom, 1) {
		return
	}
	if w.pause > 0 {
		w.pause--
		return
	}
	t, err := w.lender.Lend(o.Buf[o.Off:], memory.Write)
	if o.Direct, o.Target = err == nil, t; o.Direct {
		want.Flags, want.W[2], want.W[3] = packet.FlagDirect, t.Addr, uint64(t.Key)
	} else if errors.Is(err, errs.ErrMemlock) {
		w.pause = lendPause
	}
}

// fillRoom returns the transfer or hosted read that the next n bytes belong to.
func (w *Wire) fillRoom(id uint32, off uint64, n int) *wire.Op {
	o := w.Op(id)
	if o != nil && o.Message == nil {
		off += uint64(o.Head)
	}
	if o == nil || o.Message == nil && (o.Kind != work.Read || o.Stage != wire.AwaitResult) || off != uint64(o.Off) || n > o.End-o.Off {
		w.abuse("it sent data that nothing asked for")
		return nil
	}
	return o
}

func (w *Wire) gotFill(o *wire.Op, n int) {
	if o.Message == nil {
		o.Off += n
	} else if o.Advance(n); o.Off >= o.End {
		if w.unreceivable(o.Message) {
			w.discarded()
		}
		o.Message.Filled()
	}
}

// unreceivable reports whether m will be thrown away, though its sender takes it for sent.
func (w *Wire) unreceivable(m *inbox.Message) bool {
	return w.Inbox.Shut && !m.Matched() && !m.Confirmed()
}

func (w *Wire) gotFilled(id uint32) {
	o := w.Op(id)
	if o == nil || o.Message == nil || !o.Direct && o.Off < o.End {
		w.abuse("it filled a buffer that was not offered")
		return
	}
	w.gotFill(o, o.End-o.Off)
}

func (w *Wire) gotWithdraw(id uint32) {
	if m := w.Inbox.Partial(id); m != nil {
		if w.current == m {
			w.current = nil
		}
		w.Inbox.Withdraw(m)
	}
}

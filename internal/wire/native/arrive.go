package native

import (
	"math"

	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// arriving is the receiver's side of messages.
type arriving struct {
	current *inbox.Message // whose head was last begun or added to, until it is whole
	placing *wire.Op       // what the provider is putting a piece of in place; nil for a head
	room    []byte         // that place
}

// admit checks a message against the peer's credit.
func (w *Wire) admit(head int) bool {
	if !w.Inbox.Allows(head) {
		w.abuse("it sent messages beyond its credit")
		return false
	}
	w.Inbox.Unblock()
	return true
}

func (w *Wire) gotMessage(h *inbox.Header, b []byte) {
	if w.admit(len(b)) {
		if w.Inbox.Shut && !h.Confirm && !h.Answers() {
			w.discarded()
		}
		w.Inbox.Deliver(h, b)
	}
}

func (w *Wire) Taken(id uint32) { w.reply(packet.Packet{Type: packet.Taken, ID: id}) }

func (w *Wire) gotStart(p *packet.Packet, payload []byte) {
	size, head := p.W[0], p.W[1]
	if w.current != nil && w.revision == 0 || w.Inbox.Partial(p.ID) != nil || size > math.MaxInt || head > size || size == 0 || head == 0 && w.shared == nil && !w.bundles {
		w.abuse("it began a message wrongly")
		return
	}
	var h inbox.Header
	if _, ok := w.open(&h, p, p.W[2], payload); !ok || !w.admit(int(head)) {
		return
	}
	if w.Inbox.Whole() {
		w.beforeHole = w.acted()
	}
	if m := w.Inbox.Start(&h, int(size), int(head)); head > 0 {
		w.current = m
	}
}

// headOf returns the message whose head a packet adds n bytes to, and makes it the current one.
func (w *Wire) headOf(p *packet.Packet, n int) *inbox.Message {
	if p.ID != 0 && (w.current == nil || w.current.ID != p.ID) {
		w.current = w.Inbox.Partial(p.ID)
	}
	if m := w.current; m != nil {
		if got, head := m.Head(); p.W[0] == uint64(got) && n <= head-got && got < head {
			return m
		}
	}
	w.abuse("it sent data that belongs to no message")
	return nil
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
	if w.Adapter != nil {
		o.MoveTo(&w.loans, wire.AwaitLoan)
		w.Wake()
	} else {
		w.reply(want(o))
	}
}

func want(o *wire.Op) packet.Packet {
	return packet.Packet{Type: packet.Want, ID: o.Message.ID, W: [4]uint64{uint64(o.ID), uint64(o.End)}}
}

func (w *Wire) Forget(m *inbox.Message) {
	o := w.Op(m.Transfer)
	if w.Adapter != nil {
		if w.Adapter.Hide(o.ID); w.asking == o {
			w.asking = nil
		} else if w.halt == o {
			w.haltFor(nil)
		}
	}
	w.Drop(o)
	w.WakeIf(w.InTheWay&wire.Ending != 0) // closing may have been waiting for it
}

func (w *Wire) Movable(m *inbox.Message) bool { return !w.Op(m.Transfer).Direct }

func (w *Wire) Moved(m *inbox.Message) {
	o := w.Op(m.Transfer)
	if o != nil {
		if m.Aim(&o.Vector); w.asking == o {
			w.Adapter.Hide(o.ID)
			w.asking = nil
		}
	}
	switch {
	case w.room == nil:
	case w.placing == nil && w.current == m:
		w.divert(m.Room(len(w.room)))
	case w.placing == o && o != nil:
		w.divert(o.Run(o.Off, o.Off+len(w.room)))
	}
}

// divert has the piece that is being put in place go elsewhere.
// If room is too short, it is dropped.
func (w *Wire) divert(room []byte) {
	if len(room) < len(w.room) {
		room = make([]byte, len(w.room))
	}
	copy(room, w.room)
	w.room = room
	w.Gatherer.Divert(room)
}

// fillRoom returns the transfer or hosted read that the next n bytes belong to.
func (w *Wire) fillRoom(id uint32, off uint64, n int) *wire.Op {
	o := w.Op(id)
	if o != nil && o.Message == nil {
		off += uint64(o.Head)
	}
	if o == nil || o.Message != nil && (o.Direct || o.Stage == wire.AwaitLoan) || o.Message == nil && (o.Kind != work.Read && o.Kind != work.Compute || o.Stage != wire.AwaitResult) || off != uint64(o.Off) || n > o.End-o.Off {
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
	return w.Inbox.Shut && !m.Matched() && !m.Confirm
}

func (w *Wire) gotFilled(id uint32) {
	o := w.Op(id)
	switch {
	case o == nil || o.Message == nil || o.Stage == wire.AwaitLoan || o.Stage == wire.AwaitRecall || !o.Direct && o.Off < o.End:
		w.abuse("it filled a buffer that was not offered")
	case !o.Direct:
		w.gotFill(o, 0)
	default:
		if w.unreceivable(o.Message) {
			w.discarded()
		}
		w.recall(o)
	}
}

func (w *Wire) gotWithdraw(id uint32) {
	if m := w.Inbox.Partial(id); m != nil {
		if w.current == m {
			w.current = nil
		}
		if o := w.Op(m.Transfer); o == nil || o.Message != m || !o.Direct {
			w.Inbox.Withdraw(m)
		} else if o.Stage != wire.AwaitRecall {
			o.Withdrawn = true
			w.recall(o)
			w.haltFor(o)
		}
	}
}

package native

import (
	"errors"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
)

// On an adapter a long message has no head. Its receiver lends the receive's buffer, the sender
// writes to it and says Filled, and the message is complete once the buffer has been recalled.
// If the loan would not pay, or fails, the message comes as packets.
type lending struct {
	loans, recalls queue.List[wire.Op]
	asking         *wire.Op // the first of the loans, if it has begun
	// halt is a withdrawn transfer that is being recalled. Packets wait for that, since the next message is its receive's.
	halt *wire.Op
}

func (w *Wire) haltFor(o *wire.Op) {
	w.halt = o
	w.QP.Pause(o != nil)
}

// stepLoans takes the first of each kind one step further.
func (w *Wire) stepLoans() (moved bool) {
	if o := w.recalls.First(); o != nil {
		// Its end may come before Post returns.
		if o.Node.Remove(); w.QP.Post(provider.Work{Kind: provider.Recall, ID: o.ID}) {
			moved = true
		} else {
			w.recalls.Push(&o.Node)
			w.NoRoom = true
		}
	}
	o := w.loans.First()
	if o == nil || w.countSlots && w.slots <= 1 {
		return moved
	}
	p := want(o)
	if rest := o.Run(o.Off, o.End); len(rest) > 0 && len(rest) == o.End-o.Off && (w.asking == o || w.Adapter.Pays(rest)) {
		switch t, err := w.Adapter.Lend(o.ID, rest, memory.Write); {
		case errors.Is(err, provider.ErrLater):
			w.asking, w.NoRoom = o, true
			return moved
		case err == nil:
			p.Flags, p.W[2], p.W[3] = packet.FlagDirect, t.Addr, uint64(t.Key)
		}
	}
	if w.asking = nil; !w.emit(&p, nil) {
		return moved
	}
	o.Direct = p.Flags != 0
	o.MoveTo(nil, wire.Moving)
	return true
}

func (w *Wire) recall(o *wire.Op) {
	o.MoveTo(&w.recalls, wire.AwaitRecall)
	w.Wake()
}

// recalled ends a transfer whose buffer the peer can no longer reach.
func (w *Wire) recalled(o *wire.Op) {
	if w.Steps++; o.Withdrawn {
		w.Inbox.Withdraw(o.Message) // which calls Forget
		return
	}
	o.Advance(o.End - o.Off)
	o.Message.Filled()
}

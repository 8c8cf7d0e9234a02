package native

import (
	"math/bits"

	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// What nothing has to follow leaves Fresh for a queue of its own class of size, and the queues
// take turns, a piece at a time. So an operation waits only behind others of about its size.
type turns struct {
	out    [classes]queue.List[wire.Op] // blocking writes, and the rest of long sends
	in     [classes]queue.List[wire.Op] // reads, and transfers that have their Source
	served [classes]queue.Ring[hostedRead]

	waiting uint16 // the queues among these that may not be empty
	first   int    // the one after the last that took much room
}

const classes = 4

// The queues.
const (
	freshQueue = iota
	messageQueue
	headQueue
	outQueues
	inQueues     = outQueues + classes
	servedQueues = inQueues + classes
)

// class sorts sizes: up to 1 KiB, 32 KiB, 1 MiB and more.
func class(n uint64) int { return min(max(bits.Len64(max(n, 1)-1)-6, 0)/5, classes-1) }

// aside moves o to its queue among those from first.
func (w *Wire) aside(o *wire.Op, first int, stage wire.Stage) {
	c, lists := class(uint64(o.Len())), &w.out
	if first == inQueues {
		lists = &w.in
	}
	o.MoveTo(&lists[c], stage)
	w.waiting |= 1 << (first + c)
	w.Wake()
}

// Step queues the control packets first, and then a piece from each queue.
func (w *Wire) Step() (moved bool) {
	if w.sweep {
		w.sweepSends()
	}
	if w.Adapter != nil {
		moved = w.stepLoans()
		moved = w.stepLookups() || moved
	}
	// What needs no packet goes on while the peer has no receives, since its weft may not be running.
	if !w.sendControl() {
		if w.sealed = true; w.Adapter == nil || !w.countSlots || w.slots > 1 {
			return false
		}
	}
	first := w.first
	for todo := bits.RotateLeft16(w.waiting|1<<freshQueue|1<<messageQueue, -first); todo != 0; todo &= todo - 1 {
		q, before := (bits.TrailingZeros16(todo)+first)%16, w.Queued
		if !w.step(q) {
			continue
		}
		if moved = true; q < servedQueues {
			w.Steps++
		}
		if w.Queued-before > minGather {
			w.first = q + 1
		}
	}
	if !moved && w.InTheWay&wire.Ending != 0 {
		w.sayBye()
	}
	return moved
}

func (w *Wire) step(q int) bool {
	var o *wire.Op
	switch {
	case q == freshQueue:
		return w.stepFresh()
	case q == messageQueue:
		o = w.Messages.First()
		return o != nil && w.issueHead(o)
	case q == headQueue:
		if o = w.heads.First(); o != nil {
			return w.issueHead(o)
		}
	case q < inQueues:
		o = w.out[q-outQueues].First()
	case q < servedQueues:
		o = w.in[q-inQueues].First()
	case w.served[q-servedQueues].Len() > 0:
		return w.serveRead(&w.served[q-servedQueues])
	}
	switch {
	case o == nil:
		w.waiting &^= 1 << q
		return false
	case o.Kind == work.Send:
		return w.issueBody(o)
	case o.Kind == work.Recv:
		return w.fetch(o)
	}
	return w.move(o)
}

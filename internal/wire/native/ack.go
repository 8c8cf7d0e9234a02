package native

import (
	"maps"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// ackBytes is how much written data may share one acknowledgement.
const ackBytes = 256 << 10

// acks say that all before an AckRequest is visible, or has been refused. They are numbered
// from 1, and the wire carries the low half.
type acks struct {
	unacked       queue.List[wire.Op] // Delivered writes, and sends that are to arrive
	unackedBytes  int
	ackSeq, acked uint64 // the last AckRequest sent, and the last answered
	wantAck       bool

	// hosted covers the writes that the peer's weft has yet to do, and that the queue pair's
	// own operations must follow.
	hosted uint64
	loose  looseWrites
	// The latest write that completed at Sent: its birth, and the packets that must arrive for it.
	lastWrite, writeRelied uint64
}

// need has an acknowledgement asked for soon, if it has not been, and returns its number.
func (w *Wire) need(seq uint64) uint64 {
	if seq > w.ackSeq {
		w.wantAck, w.unackedBytes = true, ackBytes
	}
	return seq
}

// follow keeps the queue pair's own operations behind the packets queued so far.
func (w *Wire) follow() {
	if w.granter != nil {
		w.hosted, w.Wary = w.ackSeq+1, true
	}
}

func (w *Wire) askForAck() bool {
	if !w.emit(&packet.Packet{Type: packet.AckRequest, ID: uint32(w.ackSeq + 1)}, nil) {
		return false
	}
	w.ackSeq++
	w.wantAck, w.unackedBytes = false, 0
	return true
}

// written follows the last packet of a write.
func (w *Wire) written(o *wire.Op) {
	if o.Level != work.Delivered {
		// An adapter's own write is never refused: its region stays until this side has let go.
		if w.Limits.Refuses || o.Packets || o.Kind == work.WriteNotify || o.Remote.Counted {
			w.loose.add(o.Target.Key, w.ackSeq+1, w.acked)
			w.loose.sent(o.Born)
		}
		if w.Relied = w.Sent; o.Kind == work.Write {
			w.Relied++ // the next packet vouches for it
		}
		w.lastWrite, w.writeRelied = o.Born, w.Relied
		w.Finish(o, nil)
		return
	}
	if w.provable(o) {
		w.awaitProof(o)
		return
	} else if o.Loose() {
		w.loose.add(o.Target.Key, w.ackSeq+1, w.acked)
	}
	o.MoveTo(&w.unacked, wire.AwaitAck)
	o.Seq, w.wantAck = w.ackSeq+1, true
	w.unackedBytes += min(len(o.Buf), ackBytes)
}

func (w *Wire) gotAck(p *packet.Packet) {
	news := uint64(p.ID - uint32(w.acked))
	if news > w.ackSeq-w.acked {
		w.abuse("it acknowledged what was never sent")
		return
	}
	w.acked, w.peerArrived = w.acked+news, p.W[0]
	w.WakeIf(w.askedCount || w.late.Len() > 0 || w.Unfolding > 0 || !w.Fresh.Empty() || !w.Messages.Empty() || !w.notices.Empty())
	for o := w.unacked.First(); o != nil && o.Seq <= w.acked; o = w.unacked.First() {
		if o.Kind == work.WriteNotify && o.Err == nil {
			w.Relied = max(w.Relied, o.Data) // the number of its notice, which a closing peer throws away
		} else if o.Kind == work.Send && o.Data > w.peerArrived && w.InTheWay&wire.Unwanted != 0 {
			o.Err = errs.ErrPeerClosed
		}
		w.Finish(o, nil)
	}
	w.settle()
}

// gotRefuse fails the writes under way to a region that would not take them. Those that have
// completed at Sent are a loss.
func (w *Wire) gotRefuse(key uint32, v memory.Verdict) {
	err := refused(v)
	if l := w.loose.take(key); l.seq > w.acked && l.last != 0 {
		w.LoseSent(l.first, l.last, err)
	}
	for o := range w.All() {
		if !o.Kind.Writes() || o.Target.Key != key || o.Stage == wire.Queued || o.Stage == wire.Finished {
			continue
		} else if o.Stage == wire.AwaitAck || o.Stage == wire.AwaitNotice {
			w.Finish(o, err)
		} else if o.Err == nil {
			o.Err = err
		}
	}
	w.Wake()
}

// looseWrites are the writes at Sent that the peer may yet refuse, by
// region. What announces them waits until it has not.
type looseWrites struct {
	key uint32 // the region last written, which needs no map
	loose
	others   map[uint32]loose
	otherSeq uint64 // the highest among them
}

type loose struct {
	seq         uint64 // the acknowledgement that covers them
	first, last uint64 // the births of those that have completed, or 0
}

func (w *looseWrites) add(key uint32, seq, acked uint64) {
	if key != w.key {
		if w.seq > acked {
			queue.Put(&w.others, w.key, w.loose)
			w.otherSeq = w.seq
		}
		w.key, w.loose = key, w.others[key]
	}
	if w.seq <= acked {
		w.loose = loose{}
	}
	w.seq = seq
}

// sent follows add, for a write that completes now.
func (w *looseWrites) sent(born uint64) {
	if w.last = max(w.last, born); w.first == 0 || born < w.first {
		w.first = born
	}
}

// besides returns the acknowledgement that covers the writes to all regions but one. What is
// for that one fails by itself if they were refused.
func (w *looseWrites) besides(key uint32) uint64 {
	if key == w.key {
		return w.otherSeq
	}
	return max(w.seq, w.otherSeq)
}

// take returns a region's writes, and forgets them.
func (w *looseWrites) take(key uint32) loose {
	l := w.others[key]
	if delete(w.others, key); key == w.key {
		l, w.loose = w.loose, loose{}
	}
	return l
}

// forget drops what has been confirmed.
func (w *looseWrites) forget(acked uint64) {
	if maps.DeleteFunc(w.others, func(_ uint32, l loose) bool { return l.seq <= acked }); len(w.others) == 0 {
		w.others = nil
	}
}

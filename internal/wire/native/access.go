package native

import (
	"encoding/binary"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// ackBytes is how much written data may share one acknowledgement.
const ackBytes = 256 << 10

// access is the side that asks for writes, reads, atomics, stores and flushes.
type access struct {
	notices      queue.List[wire.Op] // writes whose notice waits for credit
	noticeCredit int
	words        int // atomics and stores under way that the peer's weft does

	unacked       queue.List[wire.Op]
	unackedBytes  int
	ackSeq, acked uint32 // the last AckRequest sent, and the last answered
	wantAck       bool
}

// AccessNow does a write or read of a region that is mapped already.
func (w *Wire) AccessNow(k work.Kind, buf []byte, key uint32, base, off uint64) bool {
	kind := provider.Read
	if k == work.Write {
		kind = provider.Write
	}
	if w.InTheWay&(wire.Due|wire.Issuing|wire.Ending) != 0 || len(buf) == 0 || len(buf) > w.Limits.MaxTransfer {
		return false
	}
	r := w.findRoute(key)
	if r == nil || r.state != routeDirect || r.base != base || !w.shared.Copy(kind, buf, provider.Target{Addr: r.target.Addr + off, Key: r.target.Key}) {
		return false // the long way says why
	}
	w.Account.Done[k].Add(len(buf))
	return true
}

func (w *Wire) stepAccess() (moved bool) {
	if o := w.Fresh.First(); o != nil {
		if moved = w.issue(o); !moved && o.Err == provider.ErrHosted { //nolint:errorlint // this very value
			o.Err, w.lastRoute.state, moved = nil, routeHosted, true
		}
	}
	if o := w.notices.First(); o != nil {
		moved = w.issueNotice(o) || moved
	}
	if last := w.Fresh.Empty() && w.notices.Empty(); w.wantAck && (last || !moved || w.unackedBytes >= ackBytes) {
		w.askForAck()
	}
	return moved
}

func (w *Wire) askForAck() bool {
	if !w.emit(&packet.Packet{Type: packet.AckRequest, ID: w.ackSeq + 1}, nil) {
		return false
	}
	w.ackSeq++
	w.wantAck, w.unackedBytes = false, 0
	return true
}

// issue takes the operation at the front of Fresh one step further.
func (w *Wire) issue(o *wire.Op) bool {
	switch {
	case o.Err != nil:
		w.Finish(o, nil)
		return true
	case o.Stage == wire.AwaitTally:
		return w.issueTally(o)
	case w.Fenced(o):
		return false
	case o.Kind == work.Send && w.InTheWay&wire.Unwanted != 0:
		w.Finish(o, errs.ErrPeerClosed)
		return true
	case o.Kind == work.Send:
		o.MoveTo(&w.Messages, wire.Queued)
		return true
	case o.Stage == wire.Queued && !o.Kind.Writes() && w.Requests >= wire.MaxRequests:
		return false
	case o.Kind == work.Flush:
		return w.issueFlush(o)
	case o.Kind == work.Store64, o.Kind.Atomic() && (!w.Limits.Atomics || o.Remote.Access&memory.Write == 0):
		return w.request(o)
	}
	// A queue pair checks no key for an empty transfer, so the peer's weft is asked to.
	t, how := provider.Target{}, routeHosted
	if len(o.Buf) > 0 || o.Kind.Atomic() {
		t, how = w.route(o)
	}
	switch {
	case how == routeUnknown:
		return o.Err != nil
	case how == routeDirect && o.Kind.Atomic():
		return w.PostAtomic(o, t)
	case how == routeDirect:
		if !w.PostAccess(o, t) {
			return false
		}
	case !o.Kind.Writes():
		return w.request(o)
	case !w.emitPiece(&packet.Packet{Type: packet.Write, W: [4]uint64{o.Target.Addr + uint64(o.Off), uint64(o.Target.Key)}}, o, o.End):
		return false
	}
	switch o.Stage = wire.Moving; {
	case o.Off < o.End:
	case o.Kind == work.Read || o.Err != nil:
		w.Finish(o, nil)
	case o.Kind == work.WriteNotify:
		o.MoveTo(&w.notices, wire.AwaitNotice)
	case o.Remote.Counted:
		o.Stage = wire.AwaitTally
	case how == routeDirect && w.Limits.WriteDelivers:
		w.Finish(o, nil)
	default:
		w.written(o)
	}
	return true
}

func (w *Wire) issueTally(o *wire.Op) bool {
	if !w.emit(&packet.Packet{Type: packet.Wrote, ID: o.Target.Key, W: [4]uint64{o.Target.Addr, uint64(len(o.Buf))}}, nil) {
		return false
	}
	w.written(o)
	return true
}

// issueNotice queues the notice of the write at the front of notices.
func (w *Wire) issueNotice(o *wire.Op) bool {
	switch {
	case o.Err != nil:
		w.Finish(o, nil)
	case w.InTheWay&wire.Unwanted != 0:
		w.Finish(o, errs.ErrPeerClosed)
	case w.noticeCredit == 0:
		w.Stall(o)
		return false
	case !w.emit(&packet.Packet{Type: packet.Notice, ID: o.Target.Key, W: [4]uint64{o.Data, o.Target.Addr, uint64(len(o.Buf))}}, nil):
		return false
	default:
		w.noticeCredit--
		w.Relied = w.Sent
		w.written(o)
	}
	return true
}

// written follows the last packet of a write.
func (w *Wire) written(o *wire.Op) {
	if o.Level != work.Delivered {
		if o.Kind == work.Write {
			w.Relied = w.Sent + 1 // the next packet vouches for it
		}
		w.loose.add(o.Target.Key, w.Relied, w.peerArrived)
		w.Finish(o, nil)
		return
	}
	o.MoveTo(&w.unacked, wire.AwaitAck)
	o.Seq, w.wantAck = uint64(w.ackSeq+1), true
	w.unackedBytes += min(len(o.Buf), ackBytes)
}

func (w *Wire) gotAck(p *packet.Packet) {
	if p.ID-w.acked > w.ackSeq-w.acked {
		w.abuse("it acknowledged what was never sent")
		return
	}
	w.acked, w.peerArrived = p.ID, p.W[0]
	w.WakeIf(w.askedCount)
	for o := w.unacked.First(); o != nil && int32(p.ID-uint32(o.Seq)) >= 0; o = w.unacked.First() {
		w.Finish(o, nil)
	}
}

// gotRefuse fails the writes under way to a region that would not take them.
func (w *Wire) gotRefuse(key uint32, v memory.Verdict) {
	err, told := refused(v), false
	for o := range w.All() {
		if o.Kind.Writes() && o.Target.Key == key && o.Stage != wire.Queued {
			if told = true; o.Err == nil {
				o.Err = err
			}
		}
	}
	// A write that has completed at Sent can be reported only by Close.
	if (!told || w.loose.unconfirmed(key, w.peerArrived)) && w.Dropped == nil {
		w.Dropped = err
	}
	w.Wake()
}

// issueFlush starts a flush. That is a packet, which follows the writes before it, and which
// the target answers once its Syncer has done. Only where the target's grant says that its
// adapter's writes are durable on arrival does the adapter's flush, or else a read, take the
// packet's place.
func (w *Wire) issueFlush(o *wire.Op) bool {
	method := work.ByCPU
	var t provider.Target
	if o.Level == work.Persistent && w.granter != nil {
		var how routeState
		if t, how = w.route(o); how == routeUnknown {
			o.TurnedDown = o.Err != nil
			return o.Err != nil
		} else if how == routeDirect {
			method = w.lastRoute.flush
		}
	}
	switch o.Method = method; {
	case o.Data == 0 || w.words > 0: // an adapter would not wait for a store that the peer's weft has yet to do
	case method == work.ByReadAfterWrite:
		t.Addr += o.Data - 1
		return w.PostRequest(o, provider.Work{Kind: provider.Read, Buf: o.Scratch[:1], Target: t})
	case method == work.ByAdapter && o.Data <= uint64(w.Limits.MaxTransfer): // a longer one could outlast the adapter's retries
		return w.PostRequest(o, provider.Work{Kind: provider.Persist, Operand: o.Data, Target: t})
	}
	return w.request(o)
}

// request asks the peer's weft for a read, an atomic, a store or a flush.
func (w *Wire) request(o *wire.Op) bool {
	p := packet.Packet{Type: packet.FetchAdd, ID: o.ID, W: [4]uint64{o.Target.Addr, uint64(o.Target.Key), o.Data}}
	switch o.Kind {
	case work.Read:
		p.Type, p.W[2] = packet.Read, uint64(len(o.Buf))
	case work.CompareSwap:
		p.Type, p.W[3] = packet.CompareSwap, o.Cmp
	case work.Store64:
		p.Type = packet.Store
	case work.Flush:
		if p.Type = packet.Flush; o.Level == work.Persistent {
			p.Flags = packet.FlagPersistent
		}
	}
	if !w.emit(&p, nil) {
		return false
	}
	if w.Count(o); o.Kind.Word() {
		w.words++
	}
	o.Off = 0
	o.MoveTo(nil, wire.AwaitResult)
	return true
}

func (w *Wire) gotResult(p *packet.Packet) {
	o, v := w.Op(p.ID), memory.Verdict(p.W[0])
	if o == nil || o.Stage != wire.AwaitResult || v == memory.OK && o.Off < o.End {
		w.abuse("it sent a result that nothing was waiting for")
		return
	}
	if o.Kind.Word() {
		w.words--
		binary.NativeEndian.PutUint64(o.Scratch[:], p.W[1])
	}
	if o.TurnedDown = v != memory.OK; o.TurnedDown {
		w.Finish(o, refused(v))
	} else {
		w.Finish(o, nil)
	}
}

// refused explains the peer's verdict on an access.
func refused(v memory.Verdict) error {
	const renew = "get a new RemoteRegion from the peer"
	switch v {
	case memory.Closed:
		return errs.New(errs.ErrAccess, renew, "access refused: the peer has closed the region")
	case memory.NoRight:
		return errs.New(errs.ErrAccess, renew, "access refused: the peer's region does not grant it")
	case memory.OutOfBounds:
		return errs.New(errs.ErrRange, renew, "out of range: the peer's region does not hold these bytes")
	case memory.Misaligned:
		return errs.New(errs.ErrRange, "have its owner use memory that starts at a multiple of 8", "the word is not aligned in the peer's memory")
	case memory.Volatile:
		return work.ErrVolatile
	case memory.SyncFailed:
		return errs.New(errs.ErrNotDurable, "see the peer's log, mend its storage and restart it",
			"the peer's storage has failed, and no flush of this region can succeed any more")
	}
	return errs.New(errs.ErrAccess, renew, "access refused: the peer has no region with this key")
}

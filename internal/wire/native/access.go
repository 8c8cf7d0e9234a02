package native

import (
	"encoding/binary"
	"errors"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

const (
	// maxAtOnce is the longest access that is made in its call, and holds the lock all the while.
	maxAtOnce = 1 << 20
	// maxReadAhead is how much of longer reads one waits for.
	maxReadAhead = 512 << 10
)

// access is the side that asks for writes, reads, atomics, stores and flushes.
type access struct {
	notices      queue.List[wire.Op] // writes whose notice waits for credit, or for earlier writes
	noticeCredit int
	longestRead  int // since none was under way
	asked        int // requests that the peer's weft has yet to answer
	words        int // the atomics and stores among them
}

// AccessNow does a write or read of a region that is mapped already.
func (w *Wire) AccessNow(k work.Kind, buf []byte, key uint32, base, off uint64) bool {
	kind := provider.Read
	if k == work.Write {
		kind = provider.Write
	}
	if uint32(w.InTheWay&(wire.Due|wire.Issuing|wire.Ending))|w.Strays.Held.Load() != 0 || w.Wary || len(buf) == 0 || len(buf) > maxAtOnce {
		return false
	}
	r := w.findRoute(key)
	if r == nil || r.state != routeDirect || r.base != base || !w.shared.Copy(kind, buf, provider.Target{Addr: r.target.Addr + off, Key: r.target.Key}) {
		return false // the long way says why
	}
	w.Account.Done[k].Add(len(buf))
	return true
}

// writeWeight is what a write counts for among the bytes that are held to share a doorbell.
const writeWeight = 512

func (w *Wire) WriteNow(buf []byte, key uint32, base, off uint64) bool {
	if uint32(w.InTheWay&(wire.Due|wire.Issuing|wire.Ending))|w.Strays.Held.Load() != 0 || w.Wary || len(buf) == 0 {
		return false
	}
	r := w.findRoute(key)
	if r == nil || r.state != routeDirect || r.base != base || r.relaxed || r.access&memory.Write == 0 || off+uint64(len(buf)) > uint64(r.size) ||
		!w.Adapter.WriteNow(buf, provider.Target{Addr: r.target.Addr + off, Key: r.target.Key}) {
		return false
	}
	w.Queued, w.Steps, w.Relied = w.Queued+writeWeight, w.Steps+1, w.Sent+1
	w.lastWrite, w.writeRelied = w.Birth(), w.Relied
	w.Account.Done[work.Write].Add(len(buf))
	return true
}

func (w *Wire) Passes(n int) bool {
	return w.waiting>>inQueues&(1<<classes-1) == 0 && !w.behindLongReads(n)
}

func (w *Wire) Issued(o *wire.Op) {
	if o.Kind == work.Read {
		w.Count(o)
		w.Finish(o, nil)
	} else {
		w.written(o)
		w.WakeIf(w.wantAck)
	}
}

func (w *Wire) stepFresh() (moved bool) {
	moved = w.StepFresh(w.issue)
	if o := w.notices.First(); o != nil {
		moved = w.issueNotice(o) || moved
	}
	if (w.wantAck || w.wantProof) && (w.Fresh.Empty() && w.notices.Empty() && w.Unfolding == 0 || !moved || w.unackedBytes >= ackBytes) {
		if w.wantProof {
			w.askForProof()
		}
		if w.wantAck {
			w.askForAck()
		}
	}
	return moved
}

// issue takes the operation at the front of Fresh one step further.
func (w *Wire) issue(o *wire.Op) bool {
	if w.Wary {
		w.Wary = w.hosted > w.acked || w.Loss.Pending()
	}
	switch {
	case o.Err != nil || o.Stage != wire.Queued:
		return w.move(o)
	case w.Fenced(o) || w.Strays.Held.Load() != 0 && w.held():
		return false
	case o.Kind == work.Send && w.InTheWay&wire.Unwanted != 0:
		w.Finish(o, errs.ErrPeerClosed)
		return true
	case o.Kind == work.Send:
		if o.MoveTo(&w.Messages, wire.Queued); o.Level == work.Delivered {
			o.Seq = w.need(w.loose.besides(0))
		}
		return true
	case o.Remote.Adapter == packet.ByKey:
		return (!w.Profile.AfterSends || w.Messages.Empty()) && w.resolve(o)
	case o.Tallied && o.Accompanied(): // its count stands for the whole list
		return false
	case o.Kind == work.Compute:
		return w.requestCompute(o)
	case o.Kind == work.Flush:
		return w.issueFlush(o)
	case o.Kind == work.Store64:
		return w.need(w.loose.besides(o.Target.Key)) <= w.acked && w.request(o)
	}
	t, how := w.way(o)
	switch {
	case how == routeUnknown:
		return o.Err != nil
	case how == routeDirect && w.need(w.hosted) > w.acked:
		return false
	case o.Kind.Atomic() && how == routeDirect:
		return w.PostAtomic(o, t) || w.rehost(o, t)
	case o.Kind.Atomic():
		return w.request(o)
	case o.Kind == work.Read:
		w.Count(o)
		w.aside(o, inQueues, wire.Queued)
		return true
	case o.Kind == work.WriteNotify:
		o.Seq = w.need(w.loose.besides(o.Target.Key))
	}
	if !o.Posted() && class(uint64(len(o.Buf))) > 0 {
		w.aside(o, outQueues, wire.Queued)
		return true
	}
	return w.movePiece(o, t, how)
}

// way is route, unless the peer's weft has to do o whatever its region.
func (w *Wire) way(o *wire.Op) (provider.Target, routeState) {
	switch {
	case o.Hosted, o.Tallied, o.Kind.Atomic() && (!w.Limits.Atomics || w.Adapter == nil && o.Remote.Access&memory.Write == 0):
	case len(o.Buf) == 0 && !o.Kind.Atomic(): // a queue pair checks no key for an empty transfer
	case o.Kind == work.Read && o.Off == 0 && w.behindLongReads(len(o.Buf)) && o.Pending == 0:
	default:
		return w.route(o)
	}
	return provider.Target{}, routeHosted
}

// behindLongReads reports whether a stream, which answers reads in turn, has much still to come
// of some that are far longer than n bytes.
func (w *Wire) behindLongReads(n int) bool {
	if w.Stream == nil {
		return false
	}
	ahead := w.Stream.Reading()
	if ahead == 0 {
		w.longestRead = 0
	}
	w.longestRead = max(w.longestRead, n)
	return ahead > maxReadAhead && n < w.longestRead/4
}

// move takes a write or read that may begin one step further, or ends an operation that has failed.
func (w *Wire) move(o *wire.Op) bool {
	if o.Err != nil {
		w.fail(o, nil)
		return true
	} else if o.Stage == wire.AwaitTally {
		return w.issueTally(o)
	}
	t, how := w.way(o)
	if how == routeUnknown {
		return o.Err != nil
	}
	return w.movePiece(o, t, how)
}

func (w *Wire) movePiece(o *wire.Op, t provider.Target, how routeState) bool {
	before := o.Off
	switch {
	case how == routeDirect && w.Adapter != nil && w.lastRoute.relaxed:
		if !w.moveRelaxed(o, t) {
			return false
		}
	case how == routeDirect:
		if !w.PostAccess(o, t) {
			return w.rehost(o, t)
		}
	case o.Kind == work.Read:
		return w.request(o)
	case !w.emitPiece(&packet.Packet{Type: packet.Write, W: [4]uint64{o.Target.Addr + uint64(o.Off), uint64(o.Target.Key)}}, o, o.End):
		return false
	default:
		if o.Packets = true; o.Posted() || o.Part() {
			w.follow()
		}
	}
	if w.wantAck || w.wantProof {
		w.unackedBytes += o.Off - before
	}
	switch o.Stage = wire.Moving; {
	case o.Off < o.End:
	case o.End < len(o.Buf):
		o.End, o.Hosted = len(o.Buf), false
	case o.Kind == work.Read || o.Err != nil:
		w.Finish(o, nil)
	case o.Kind == work.WriteNotify:
		if o.MoveTo(&w.notices, wire.AwaitNotice); o.Loose() {
			w.loose.add(o.Target.Key, w.ackSeq+1, w.acked)
		}
	case o.Remote.Counted:
		o.Stage = wire.AwaitTally
	case !o.Packets && w.Limits.WriteDelivers:
		w.Finish(o, nil)
	default:
		w.written(o)
	}
	return true
}

// rehost follows a post that did not go. If that is because part of a mapped region is hosted,
// it has o go on up to there, or through it as packets, and reports true.
func (w *Wire) rehost(o *wire.Op, t provider.Target) bool {
	if o.Err != provider.ErrHosted { //nolint:errorlint // this very value
		return false
	}
	if o.Err, o.Hosted = nil, true; !o.Kind.Atomic() {
		t.Addr += uint64(o.Off)
		n, hosted := w.shared.Stretch(o.Kind.Writes(), t, len(o.Buf)-o.Off)
		o.End, o.Hosted = o.Off+n, hosted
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
		w.fail(o, nil)
	case w.InTheWay&wire.Unwanted != 0:
		w.fail(o, errs.ErrPeerClosed)
	case o.Seq > w.acked:
		return false
	case w.noticeCredit == 0:
		w.Stall(o)
		return false
	case !w.emitNotice(o):
		return false
	default:
		w.noticeCredit--
		o.Data = w.Sent
		w.written(o)
	}
	return true
}

func (w *Wire) emitNotice(o *wire.Op) bool {
	p := packet.Packet{Type: packet.Notice, ID: o.Target.Key, W: [4]uint64{o.Data, o.Target.Addr, uint64(len(o.Buf))}}
	if !o.Part() {
		return w.emit(&p, nil)
	}
	p.Flags = packet.FlagList
	return w.emit(&p, binary.LittleEndian.AppendUint64(o.Scratch[:0], o.Cmp))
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
	case method != work.ByCPU && w.need(max(w.hosted, w.loose.besides(0))) > w.acked: // nor for writes, which it may refuse
		return false
	case method == work.ByReadAfterWrite:
		t.Addr += o.Data - 1
		return w.PostRequest(o, provider.Work{Kind: provider.Read, Buf: o.Scratch[:1], Target: t})
	case method == work.ByAdapter && o.Data <= provider.MaxPersist:
		return w.PostRequest(o, provider.Work{Kind: provider.Persist, Operand: o.Data, Target: t})
	}
	return w.request(o)
}

// request asks the peer's weft for a read, an atomic, a store or a flush.
func (w *Wire) request(o *wire.Op) bool {
	if limit := wire.MaxRequests; w.asked >= limit || w.asked >= limit*3/4 && class(uint64(len(o.Buf))) > 0 {
		return false
	}
	p := packet.Packet{Type: packet.FetchAdd, ID: o.ID, W: [4]uint64{o.Target.Addr, uint64(o.Target.Key), o.Data}}
	if o.Tallied {
		p.Flags = packet.FlagTallied
	}
	switch o.Kind {
	case work.Read:
		p.Type, p.W[0], p.W[2] = packet.Read, o.Target.Addr+uint64(o.Off), uint64(o.End-o.Off)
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
	w.asked++
	o.Head = o.Off
	o.MoveTo(nil, wire.AwaitResult)
	return true
}

func (w *Wire) gotResult(p *packet.Packet) {
	o, v := w.Op(p.ID), memory.Verdict(p.W[0])
	if o == nil || o.Stage != wire.AwaitResult || v == memory.OK && o.Off < o.End {
		w.abuse("it sent a result that nothing was waiting for")
		return
	}
	w.WakeIf(w.asked >= wire.MaxRequests*3/4)
	if w.asked--; o.Kind.Word() {
		w.words--
		binary.NativeEndian.PutUint64(o.Scratch[:], p.W[1])
	}
	if o.TurnedDown = v != memory.OK; o.TurnedDown {
		w.Finish(o, refused(v))
	} else if o.Kind == work.Compute {
		w.computed(o, p.W[1])
	} else if o.End < len(o.Buf) {
		o.End, o.Hosted = len(o.Buf), false
		w.aside(o, inQueues, wire.Moving)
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
	case memory.NotAdapter:
		return errs.New(errors.ErrUnsupported, "connect over that adapter, or have its owner leave the option out",
			"the region was made with AdapterAtomics, and this connection does not reach the adapter that does them")
	case memory.Unpinned:
		return errs.New(errs.ErrMemlock, "see the peer's log",
			"the region was made with RequireAdapter, and the peer's adapter on this connection will not take it")
	case memory.Faulted:
		return errs.New(errs.ErrAccess, "see the peer's log",
			"access refused: the file behind the peer's region has been shortened, or its disk is full or broken")
	case memory.Volatile:
		return work.ErrVolatile
	case memory.SyncFailed:
		return errs.New(errs.ErrNotDurable, "see the peer's log, mend its storage and restart it",
			"the peer's storage has failed, and no flush of this region can succeed any more")
	}
	return errs.New(errs.ErrAccess, renew, "access refused: the peer has no region with this key")
}

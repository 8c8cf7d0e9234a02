package wire

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/work"
)

// MaxRequests bounds the reads, atomics, stores and flushes that the peer's program is asked for at once.
const MaxRequests = 256

// Stage is where an operation stands.
type Stage uint8

// The stages.
const (
	Queued       Stage = iota // nothing of it has gone to the peer
	Moving                    // its data is being issued, or is arriving
	AwaitWant                 // a long send whose receive has not come yet
	AwaitFetched              // a long send that its receiver is copying
	AwaitLoan                 // a transfer whose buffer is being lent
	AwaitRecall               // and is being taken back
	AwaitTaken                // a Delivered send
	AwaitTally                // a write that has yet to say so to a counted region
	AwaitNotice               // a write whose notice has no credit yet
	AwaitAck                  // a Delivered write, or a send that Arrives
	AwaitResult               // a hosted read, an atomic, a store or a flush
	Finished                  // waiting only for the provider to let go of its buffer
)

// Op is a send or one-sided operation that has had to wait, or the transfer of the rest of
// a long message to its receive.
type Op struct {
	work.Ticket
	Node      queue.Node[Op]
	port      *Port
	next      *Op // among the spare
	spareList *list
	state
}

type state struct {
	ID         uint32
	Stage      Stage
	Level      work.Level
	Fence      bool
	TurnedDown bool // the target has said that it will not do it
	Wanted     bool // a send can no longer be withdrawn
	Shows      bool // it is the first to be copied from its region
	Method     work.FlushMethod
	Direct     bool // the rest of a long message goes by the queue pair's writes, to Target
	Withdrawn  bool // a transfer's message has come to nothing
	Relaxed    bool // a write may be placed late, until a packet follows it
	stalled    bool // it has waited for credit
	counted    bool // it is in Requests
	Ghost      bool // it has been abandoned, and stands here only for its answer
	Hosted     bool // the data up to End goes as packets, though its region is mapped
	Packets    bool // some of a write has gone as packets
	Arrives    bool // a send at Sent waits for an acknowledgement
	Whole      bool // as in package work
	Tallied    bool // a read, atomic or store is to be counted, and so goes to the peer's weft
	doomed     bool // it fails because of a Loss
	failing    bool // it is the cause of one
	Pending    int  // pieces that the provider has not completed
	Off, End   int  // how far its data has come, and has to go

	// A long message:
	Head    int    // for a hosted read, where its request began
	PeerOp  uint32 // its receive
	Message *inbox.Message
	Region  *memory.Region // that holds Buf, if the receiver may copy from there

	Call  *inbox.Receive // if it is the request of one
	list  *list          // if it has blocks
	whole *Op            // if it is one of them
	index int            // and which, or the first that leads it
	led   work.Count

	Envelope  work.Envelope
	Remote    packet.Remote
	Target    provider.Target // the operation's first byte at the peer
	Data, Cmp uint64          // for a flush, Data is its length; for a list and its notice, Cmp is that of all its blocks
	Born      uint64          // orders a connection's operations, from 1
	Seq       uint64          // the acknowledgement that it waits for
	Scratch   [8]byte
}

// Submit queues a request that has been checked. It completes on m, or if that is nil it is
// for Await and then Free.
func (p *Port) Submit(r *work.Request, m *work.Member) *Op {
	o, kind, buf := p.newOp(), r.Kind, r.Buf
	if kind.Word() || kind == work.Flush {
		buf = nil
	} else if kind == work.Call {
		kind = work.Send
	}
	if o.Issue(kind, buf, m, r.ID); m != nil {
		p.posted[class(kind)]++
	}
	if kind == work.Send {
		o.Append(r.More...)
		o.Envelope, o.Arrives, o.Whole = r.Envelope(), r.Extra == work.Arrives, r.Extra == work.Whole
	} else if o.Aim(&r.Remote, r.Offset); kind == work.Flush {
		o.Data = uint64(r.Len)
	} else if o.Data = r.Data; kind == work.CompareSwap || kind == work.Compute {
		o.Cmp = r.Compare
	}
	o.Level, o.Fence, o.End = r.Level, r.Fence || kind == work.Store64, o.Len()
	if o.Born = p.made; p.Wary && p.Loss.Pending() {
		p.Loss.doom(o)
	}
	p.Fresh.Push(&o.Node)
	p.Wake()
	return o
}

// Aim says where in a region o begins.
func (o *Op) Aim(far *packet.Remote, off int64) {
	o.Remote, o.Target = *far, provider.Target{Addr: far.Base + uint64(off), Key: far.Key}
}

// Short returns a posted write or read that is in no queue, and has its data queued on a stream. If
// there is no room it returns nil. The port is Unhindered, and the request usual.
func (p *Port) Short(r *work.Request, m *work.Member) *Op {
	o := p.newOp()
	o.Kind, o.Stage, o.Level, o.Born, o.Off, o.End = r.Kind, Moving, r.Level, p.made, len(r.Buf), len(r.Buf)
	w := provider.Work{Kind: provider.Write, Buf: r.Buf}
	w.Target.Addr, w.Target.Key, o.Target.Key = r.Remote.Base+uint64(r.Offset), r.Remote.Key, r.Remote.Key
	if r.Kind == work.Read {
		w.Kind = provider.Read
	}
	if !p.Post(o, &w) {
		p.remove(o)
		p.Free(o)
		return nil
	}
	o.Issue(r.Kind, r.Buf, m, r.ID)
	p.posted[class(r.Kind)]++
	return o
}

// Posted reports whether o completes on a queue, or is a part of one that does.
func (o *Op) Posted() bool { return o.Ticket.Posted() || o.whole != nil && o.whole.Ticket.Posted() }

// Transfer returns an operation for the rest of a message that has its receive. It ends in Drop.
func (p *Port) Transfer(m *inbox.Message) *Op {
	o := p.newOp()
	_, head := m.Head()
	o.Kind, o.Message, o.Stage, m.Transfer = work.Recv, m, Moving, o.ID
	o.Off, o.End, o.Head = head, m.Aim(&o.Vector), head
	return o
}

// Advance counts n more bytes of a transfer.
func (o *Op) Advance(n int) {
	o.Off += n
	o.Message.Fetched = o.Off
}

// Drop ends a transfer.
func (p *Port) Drop(o *Op) {
	o.Node.Remove()
	p.remove(o)
	o.Retire()
	p.Free(o)
}

// MoveTo puts o at the back of another list, or of none.
func (o *Op) MoveTo(list *queue.List[Op], stage Stage) {
	if o.Node.Remove(); list != nil {
		list.Push(&o.Node)
	}
	if o.Stage = stage; o.whole != nil && stage > Moving && o.whole.list.current == o {
		o.port.issued(o)
	}
}

// Fenced reports whether o has to wait for earlier requests.
func (p *Port) Fenced(o *Op) bool { return o.Stage == Queued && o.Fence && p.Requests > 0 }

// Count makes o one of the Requests, until it completes. A blocking read is before nothing.
func (p *Port) Count(o *Op) {
	if !o.counted && (o.Posted() || o.Kind != work.Read) {
		o.counted = true
		p.Requests++
	}
}

// Stall notes that o waits for the peer's credit.
func (p *Port) Stall(o *Op) {
	if !o.stalled {
		o.stalled = true
		p.Account.Stalls++
	}
}

// Post queues work on o's behalf, or reports that there is no room.
func (p *Port) Post(o *Op, w *provider.Work) bool {
	o.Pending++
	if w.ID = o.ID; !p.QP.Post(*w) {
		o.Pending--
		p.NoRoom = true
		return false
	}
	p.posts.Add(len(w.Buf))
	if p.Queued += packet.HeaderSize; w.Kind != provider.Read || p.Stream == nil {
		p.Queued += len(w.Buf)
	}
	return true
}

// PostPiece queues the next piece of o's data as work; t names o's first byte.
func (p *Port) PostPiece(o *Op, kind provider.Kind, t provider.Target) bool {
	most := p.Limits.MaxTransfer
	if p.n == 1 && o.Off == 0 && o.End <= p.Limits.MaxAlone {
		most = o.End
	}
	piece := o.Run(o.Off, min(o.End, o.Off+most))
	t.Addr += uint64(o.Off)
	if !p.Post(o, &provider.Work{Kind: kind, Buf: piece, Target: t}) || o.Err == provider.ErrHosted { //nolint:errorlint // this very value
		return false
	}
	o.Off += len(piece)
	return true
}

// PostAccess is PostPiece for a write or a read.
func (p *Port) PostAccess(o *Op, t provider.Target) bool {
	kind := provider.Write
	if o.Kind == work.Read {
		kind = provider.Read
	}
	if !p.PostPiece(o, kind, t) {
		return false
	}
	if o.Stage = Moving; o.Kind == work.Read {
		p.Count(o)
	}
	return true
}

// PostAtomic has the queue pair do an atomic.
func (p *Port) PostAtomic(o *Op, t provider.Target) bool {
	w := provider.Work{Kind: provider.FetchAdd, Buf: o.Scratch[:], Target: t, Operand: o.Data, Compare: o.Cmp}
	if o.Kind == work.CompareSwap {
		w.Kind = provider.CompareSwap
	}
	return p.PostRequest(o, w)
}

// PostRequest posts an operation's only work, for which fences then wait.
func (p *Port) PostRequest(o *Op, w provider.Work) bool {
	if !p.Post(o, &w) || o.Err == provider.ErrHosted { //nolint:errorlint // this very value
		return false
	}
	p.Count(o)
	p.Finish(o, nil)
	return true
}

// Done completes a piece of work.
func (p *Port) Done(id uint32, err error) {
	o := p.Op(id)
	if o == nil {
		return
	}
	if o.Err == nil {
		o.Err = err
	}
	p.Steps++
	if o.Pending--; o.Pending == 0 && o.Stage == Finished {
		p.complete(o)
	}
}

// Finish ends an operation's part in the protocol. It completes as soon as the provider
// has let go of its buffer. The first error given is kept.
func (p *Port) Finish(o *Op, err error) {
	if o.Err == nil {
		o.Err = err
	}
	if o.MoveTo(nil, Finished); o.Pending == 0 {
		p.complete(o)
	} else if o.Err != nil {
		p.fails(o)
	}
}

func (p *Port) complete(o *Op) {
	if o.Ghost {
		p.ghosts--
		p.Drop(o)
		return
	} else if p.remove(o); o.counted {
		p.Requests--
		p.WakeIf(!p.Fresh.Empty())
	}
	if p.InTheWay&Ending != 0 {
		p.Wake() // closing may have been waiting for this one
		defer p.Account.Fold()
	}
	n, data, err := o.Len(), uint64(0), o.Err
	switch {
	case o.whole != nil || o.Call != nil:
		p.completeInner(o)
		return
	case o.list != nil && err == nil:
		n = int(o.Cmp)
	case err != nil:
		p.fails(o)
		n, err = 0, p.explain(o)
	case o.Kind.Atomic():
		n, data = 8, binary.NativeEndian.Uint64(o.Scratch[:])
	case o.Kind == work.Store64:
		n = 8
	case o.Kind == work.Flush && !o.Posted():
		data = uint64(o.Method)
	}
	if o.list != nil {
		o.list.release()
	} else if err == nil && o.Kind == work.Compute {
		p.Account.Done[work.FetchAdd].Add(n)
	} else if err == nil {
		p.Account.Done[o.Kind].Add(n)
	}
	if o.Complete(p.Source.Engine(), &work.Completion{N: n, Data: data, Err: err}); err != nil {
		p.Loss.failed(o)
	}
	if o.Posted() {
		p.posted[class(o.Kind)]--
		p.Free(o)
	}
}

// completeInner completes a part of a list, or the request of a call.
func (p *Port) completeInner(o *Op) {
	whole, call, err := o.whole, o.Call, o.Err
	if err == nil {
		done := &p.Account.Done[o.Kind]
		done.Ops, done.Bytes = done.Ops+o.led.Ops+1, done.Bytes+o.led.Bytes+uint64(o.Len())
	} else {
		p.fails(o)
	}
	if o.Retire(); whole != nil && whole.list.noticing == o {
		whole.list.noticing = nil
	}
	if p.Free(o); whole != nil {
		p.partDone(whole)
	} else {
		call.Requested(err)
	}
}

// explain turns a failed operation's cause into the error that its caller sees.
func (p *Port) explain(o *Op) error {
	err := o.Err
	if (o.Kind == work.Send || o.Kind.Writes()) && p.Inbox.Shut && o.Posted() && !errors.Is(err, context.Canceled) {
		p.Dropped = err
	}
	switch {
	case o.Level != work.Persistent || errors.Is(err, errs.ErrNotDurable):
	case o.TurnedDown:
		err = work.NotDurable(err)
	default:
		err = errs.New(nil, "", "whether the data is durable is unknown: %w", err)
	}
	// A store usually announces what the flush before it was to make safe.
	for s := p.Fresh.First(); s != nil && o.Kind == work.Flush; s = s.Node.Next() {
		if s.Kind == work.Store64 && s.Err == nil && s.Born > o.Born {
			s.Err = errs.New(nil, "", "it was not done, because a flush before it failed: %w", err)
		}
	}
	return p.Account.Failure(o.Kind, err)
}

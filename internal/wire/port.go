package wire

import (
	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/progress"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/strays"
	"github.com/weft/weft/internal/work"
)

// turnBytes bounds what one Transmit queues, and so how long the lock is held. A call may wait for
// one turn and then make another. A stream gets twice as much, for its system calls, and has its own limit.
const turnBytes = 512 << 10

// Obstacles are what may stand in the way of an operation that would end in its call.
type Obstacles uint8

// The obstacles.
const (
	Due      Obstacles = 1 << iota // Step may have something to do
	Issuing                        // Fresh is not empty
	Sending                        // Messages is not
	Unwanted                       // the peer takes no more messages or notices
	Ending                         // one side has closed, or the connection has failed
)

// Port is what every wire has.
//
// Operations enter Fresh in the order they were posted. A posted write leaves it only when all
// its data is queued, so whatever was posted later follows the data. What may have to wait
// for the peer's program waits in another list, where it holds up nothing but its own kind.
type Port struct {
	InTheWay Obstacles
	NoRoom   bool       // the last Transmit stopped because the provider was full
	flushed  bool       // the provider has nothing left to flush
	resumed  bool       // delivery was unpaused
	Wary     bool       // there may be a Loss, or another reason not to access a region at once
	Confirms bool       // a list of writes completes only once the peer has it, so that a refusal can name its block
	Queued   int        // bytes since the last flush
	posts    work.Count // likewise
	broken   error
	Lane
	Strays strays.Member
	PeerID uint64 // its domain

	Source  progress.Source
	Inbox   inbox.Sender
	Account work.Account

	*Env
	Profile  *Profile
	Link     Link
	wire     Wire
	QP       provider.QP       // nil until Attach
	Gatherer provider.Gatherer // QP, or nil
	Stream   provider.Stream   // likewise
	Adapter  provider.Adapter  // likewise
	lifeline provider.QP
	Limits   provider.Limits
	Info     handshake.Info

	Fresh    queue.List[Op]
	Messages queue.List[Op] // sends that wait for credit, or whose head is going out
	Requests int            // reads, atomics, stores and flushes that a fence waits for
	Steps    uint64         // counts what shows that the operations are getting on
	ops
	lists
	lastRegion *memory.Region

	Cause   error // why the connection has ended
	Loss    Loss
	Dropped error // why something that was accepted did not go, for Close to report
}

// Init readies the port of w. Its Inbox is yet to Join.
func Init(w Wire, l Link, e *progress.Engine, env *Env, profile *Profile) *Port {
	p := w.Base()
	p.Env, p.Profile, p.Link, p.wire, p.flushed = env, profile, l, w, true
	p.Source.Init(e, w, l)
	return p
}

func (p *Port) Base() *Port { return p }

// Bind is the part of Attach that every wire has.
func (p *Port) Bind(t *handshake.Terms, sink provider.Sink) {
	p.QP, p.lifeline, p.Limits, p.Info = t.QP, t.Lifeline, t.QP.Limits(), t.Info
	p.Gatherer, _ = t.QP.(provider.Gatherer)
	p.Stream, _ = t.QP.(provider.Stream)
	p.Adapter, _ = t.QP.(provider.Adapter)
	p.QP.Bind(sink)
	p.Wake()
}

// Wake says that Step may have something to do.
func (p *Port) Wake() { p.InTheWay |= Due }

// WakeIf is Wake with a condition.
func (p *Port) WakeIf(due bool) {
	if due {
		p.Wake()
	}
}

// Break ends the connection once the queue pair has returned.
func (p *Port) Break(cause error) {
	if p.broken == nil {
		p.broken = cause
	}
}

// Broken reports whether Break has been called.
func (p *Port) Broken() bool { return p.broken != nil }

// More follows a packet, and reports whether to deliver another.
func (p *Port) More() bool { return p.broken == nil && p.Source.More() }

// Proceed is the rest of a wire's Progress, after a poll.
func (p *Port) Proceed(did provider.Activity, err error) (provider.Activity, error) {
	if p.broken != nil {
		return did, p.broken
	} else if err != nil || did == 0 && p.InTheWay&(Due|Ending) == 0 && p.flushed && p.Queued == 0 {
		return did, err
	}
	if queued, _ := p.Transmit(); p.Source.Holding() {
		return did, p.broken
	} else if queued > 0 {
		did |= provider.Moved
	}
	if p.flush(); p.broken == nil && p.InTheWay&Ending != 0 && p.wire.Finished() {
		return did, errs.ErrClosed
	}
	return did, p.broken
}

// Transmit is the loop that queues what can go now.
func (p *Port) Transmit() (queued int, more bool) {
	if p.InTheWay&Due == 0 {
		return p.Queued, false
	}
	p.NoRoom = false
	limit := p.Queued + turnBytes
	if p.Stream != nil {
		limit += turnBytes
	}
	for moved, posts := true, p.posts.Ops; moved && p.broken == nil; {
		if p.Queued >= limit || p.posts.Ops > posts && p.Ripe() {
			p.NoRoom = false
			p.Wake()
			break
		}
		p.InTheWay &^= Due
		moved = p.wire.Step()
	}
	p.WakeIf(p.NoRoom)
	if p.InTheWay &^= Issuing | Sending; !p.Fresh.Empty() {
		p.InTheWay |= Issuing
	}
	if !p.Messages.Empty() {
		p.InTheWay |= Sending
	}
	return p.Queued, p.InTheWay&Due != 0
}

func (p *Port) Flush() {
	p.Transmit()
	p.flush()
}

func (p *Port) flush() { p.flushed, p.Queued, p.posts = p.QP.Flush(), 0, work.Count{} }

// Ripe reports whether a stream has so many short writes or reads that the peer had better start
// on them. Writes that are long enough to go from where they are do better in one system call.
func (p *Port) Ripe() bool {
	return p.posts.Ops >= 64 && p.posts.Bytes >= 64<<10 && p.Stream != nil && p.Queued < 2<<10*int(p.posts.Ops)
}

// Unhindered reports whether weft's wire may give a stream a write or read with no more ado.
func (p *Port) Unhindered() bool {
	return p.Stream != nil && p.Limits.Refuses && !p.Wary && p.Strays.Held.Load() == 0
}

// Flushed reports whether the provider has nothing left to flush.
func (p *Port) Flushed() bool { return p.flushed }

func (p *Port) Hurry() {
	p.Source.Heat()
	if p.Source.Polled(1); p.InTheWay&Due != 0 {
		p.Source.Flush()
		p.Source.Settle()
	}
}

func (p *Port) Pending() bool {
	return p.InTheWay&Due != 0 || !p.flushed || p.resumed || p.broken != nil
}

// Arm fails if Step has something to do that no event will announce.
func (p *Port) Arm() bool {
	p.resumed = false
	return (p.InTheWay&Due == 0 || p.NoRoom) && p.broken == nil && p.QP.Arm()
}

func (p *Port) Disarm() { p.QP.Disarm() }

// Pause holds the peer back, or lets it go on.
func (p *Port) Pause(on bool) {
	p.resumed = p.resumed || !on
	p.QP.Pause(on)
}

// Region resolves a key that the peer sent.
func (p *Port) Region(key uint32) (*memory.Region, memory.Verdict) {
	if r := p.lastRegion; r != nil && r.Key == key && !r.Closed() {
		return r, memory.OK
	}
	r, v := p.Regions.Lookup(key)
	p.lastRegion = r
	return r, v
}

// Slice checks an access that the peer asked for.
func (p *Port) Slice(key, addr, n uint64, need memory.Access) ([]byte, *memory.Region, memory.Verdict) {
	r, v := p.Region(uint32(key))
	if v != memory.OK {
		return nil, nil, v
	}
	b, v := r.Slice(addr, n, need)
	return b, r, v
}

func (p *Port) Release(r *memory.Region) {
	if p.lastRegion == r {
		p.lastRegion = nil
	}
}

func (p *Port) Shut() {
	p.Inbox.Shut = true
	for o := range p.All() {
		if !o.Posted() && (o.Kind == work.Send || o.Stage == AwaitNotice) {
			p.wire.Withdraw(o, errs.ErrClosed)
		}
	}
	p.Wake()
}

// Hangup ends all use of the queue pair. Unless the end is orderly, what has not left never will.
func (p *Port) Hangup(orderly bool) {
	if p.InTheWay |= Ending; p.Stream != nil && !orderly {
		p.Stream.Reset()
	} else if p.Adapter != nil {
		p.Tally()
		p.Adapter.Stop(orderly)
	}
}

// Tally folds the account, with what an adapter has counted.
func (p *Port) Tally() {
	if p.Adapter != nil {
		p.Account.Adapter.Add(p.Adapter.Counts())
	}
	p.Account.Fold()
}

// Close follows Hangup. After it the provider and the peer touch no memory. On an Adapter it is called without the lock.
func (p *Port) Close() {
	for _, qp := range []provider.QP{p.QP, p.lifeline} {
		if qp != nil {
			qp.Close()
		}
	}
}

func (p *Port) End(cause error) {
	p.Cause, p.Ring, p.lastRegion = cause, nil, nil
	p.Inbox.End(cause)
	p.loseUnconfirmed()
	for o := range p.All() {
		if o.list != nil {
			p.dropParts(o, cause, cause)
		}
	}
	for o := range p.All() {
		if o.Pending = 0; o.Message != nil {
			p.Drop(o)
		} else {
			p.Finish(o, cause)
		}
	}
	p.trim()
}

// What a wire need not have:

func (*Port) Put(uint64, []byte) bool                                  { return false }
func (*Port) PutWhole(work.Envelope, []byte, [][]byte) bool            { return false }
func (*Port) AccessNow(work.Kind, []byte, uint32, uint64, uint64) bool { return false }
func (*Port) WriteNow([]byte, uint32, uint64, uint64) bool             { return false }
func (*Port) Passes(int) bool                                          { return false }
func (*Port) Issued(*Op)                                               {}
func (*Port) Released(*memory.Region, bool) bool                       { return true }
func (*Port) Probe()                                                   {}
func (*Port) Fetch(*inbox.Message)                                     {}
func (*Port) Forget(*inbox.Message)                                    {}
func (*Port) Movable(*inbox.Message) bool                              { return false }
func (*Port) Moved(*inbox.Message)                                     {}
func (*Port) Taken(uint32)                                             {}
func (*Port) Place([]byte, int) []byte                                 { return nil }
func (*Port) Placed() bool                                             { return true }
func (*Port) Refused(uint32)                                           {}

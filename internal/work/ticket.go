package work

import (
	"context"
	"net"
	"slices"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/progress"
	"github.com/weft/weft/internal/queue"
)

const (
	// cancelGrace is how long an adapter or a foreign peer may hold the buffer of a cancelled
	// operation before the connection is ended to get it back.
	cancelGrace = 250 * time.Millisecond
	// RegionGrace is how long closing a region waits for the peer's program.
	RegionGrace = time.Second
)

// Holder is the record of an operation that has a ticket.
type Holder interface {
	// Withdraw ends the operation with cause if the peer's program can be kept from
	// seeing it, and takes its buffer back from the provider as far as it can.
	Withdraw(cause error)
	// Abandon is Withdraw, or else ends the operation wherever it stands if its buffer can
	// be had back. It may leave one to finish, and then reports true.
	Abandon(cause error) (finishing bool)
	// Source returns the connection whose end would end an operation that Abandon has not.
	Source() *progress.Source
	// Use says what the operation is doing with its buffer, and gives a number that
	// changes as it gets on, or as what is ahead of it does.
	Use() (u Use, progress int)
}

// Use is what an operation does with its buffer.
type Use uint8

// The uses.
const (
	Unused  Use = iota // it has done with it
	Moving             // it waits its turn, or is under way
	Waiting            // it waits for the peer's program
)

// Ticket ties an outstanding operation to its caller. It is used again and again.
type Ticket struct {
	Vector
	id     uint64  // the caller's
	member *Member // nil for a blocking call
	life   uint32  // counts completions
	Kind   Kind
	waiter progress.Waiter

	node   queue.Node[Ticket]
	filed  *queue.Entry[uint64, Ticket]
	Err    error // the first thing to go wrong
	Doom   error // why it was cancelled, too late to end at once
	holder Holder
	result Completion
}

// Init readies a new ticket.
func (t *Ticket) Init(h Holder) { t.holder, t.node.Item = h, t }

// Issue begins an operation, which completes on m, or if that is nil is for Await.
func (t *Ticket) Issue(k Kind, buf []byte, m *Member, id uint64) {
	t.Kind, t.Buf, t.member, t.id, t.waiter.Done = k, buf, m, id, false
	if m != nil {
		m.tickets.Push(&t.node)
	}
}

// Posted reports whether the operation completes on a queue.
func (t *Ticket) Posted() bool { return t.member != nil }

// PostedAs returns the ID that a posted operation completes with.
func (t *Ticket) PostedAs() uint64 { return t.id }

// Member returns where a posted operation completes.
func (t *Ticket) Member() *Member { return t.member }

// Complete ends the operation. The ticket of a posted one is then free, and any other once
// its Result has been taken.
func (t *Ticket) Complete(e *progress.Engine, outcome *Completion) {
	c, m := &t.result, t.member
	if m != nil {
		c = m.Add()
	}
	// Field by field, since a wide load of what has just been stored in parts would stall.
	c.ID, c.Kind, c.HasData, c.Ref = t.id, t.Kind, outcome.HasData, outcome.Ref
	c.N, c.Data, c.Tag, c.From, c.Err = outcome.N, outcome.Data, outcome.Tag, outcome.From, outcome.Err
	if t.Retire(); m == nil {
		e.Finish(&t.waiter)
		return
	}
	if t.node.Remove(); t.filed != nil {
		m.byID.Remove(&t.filed)
	}
	e.Woke()
	m.Settle()
}

// Retire ends an operation for which no caller waits, and frees its ticket.
func (t *Ticket) Retire() {
	t.Reset(nil)
	t.Err, t.Doom, t.waiter.Done = nil, nil, true
	t.life++
}

// Result takes the outcome of a blocking call.
func (t *Ticket) Result() (c Completion) {
	c, t.result.From, t.result.Err = t.result, nil, nil
	return c
}

// Length is Result for a caller that wants no more.
func (t *Ticket) Length() (n int, err error) {
	err, t.result.From, t.result.Err = t.result.Err, nil, nil
	return t.result.N, err
}

// Await drives s, or the engine's hot sources, until the operation is done. It cancels it when ctx ends.
func (t *Ticket) Await(ctx context.Context, e *progress.Engine, s *progress.Source) {
	if !t.waiter.Done {
		t.await(ctx, e, s, true)
	}
}

// Park is Await for a caller whose spin has run out already.
func (t *Ticket) Park(ctx context.Context, e *progress.Engine) { t.await(ctx, e, nil, false) }

func (t *Ticket) await(ctx context.Context, e *progress.Engine, s *progress.Source, poll bool) {
	if e.Await(ctx, s, &t.waiter, poll); !t.waiter.Done {
		t.Cancel(errs.Context(ctx))
		e.Await(context.WithoutCancel(ctx), s, &t.waiter, false)
	}
}

// Cancel ends the operation, or else gives it some time before it ends its connection.
func (t *Ticket) Cancel(cause error) {
	if t.waiter.Done || t.Doom != nil {
		return
	}
	h := t.Hold()
	finishing := t.holder.Abandon(cause)
	if h.Over() {
		return
	}
	t.Doom = cause
	s, grace := t.holder.Source(), cancelGrace
	if finishing {
		grace = s.Timeout()
	}
	_, last := t.holder.Use()
	var expire func()
	expire = func() {
		s.Engine().Lock()
		defer s.Engine().Leave(s)
		if s.Round(); !h.Over() {
			t.holder.Abandon(cause)
		}
		if h.Over() {
			return
		}
		if _, now := t.holder.Use(); finishing && now != last {
			last = now
			time.AfterFunc(grace, expire)
			return
		}
		t.Err = errs.New(nil, "dial again, and check before repeating it",
			"%w while it was under way: its outcome is unknown, and the connection was ended to stop it", cause)
		s.Owner().Fail(errs.New(net.ErrClosed, "dial again",
			"the connection was ended to stop a cancelled %v, whose outcome is unknown", t.Kind))
	}
	time.AfterFunc(grace, expire)
}

// Hold names one operation, and not those that have its ticket later.
type Hold struct {
	ticket *Ticket
	life   uint32
}

// Hold returns a hold on the ticket's present operation.
func (t *Ticket) Hold() Hold { return Hold{t, t.life} }

// Over reports whether the operation has completed.
func (h Hold) Over() bool { return h.ticket.life != h.life }

var errRegionClosed = errs.New(net.ErrClosed, "", "the region that holds the buffer was closed")

// Outlast waits, without the lock, until the users of a region that began to close at start
// have done with it, and also holds. Those that stand still for timeout are cancelled.
// If the region is borrowed, those that wait for the peer's program are left to go on.
func Outlast(e *progress.Engine, users []Hold, borrowed bool, start time.Time, timeout time.Duration, also func(late bool) bool) {
	last, lastMoved := 0, time.Now()
	e.Until(func() bool {
		late, stuck := time.Since(start) > RegionGrace, time.Since(lastMoved) > RegionGrace+timeout
		state := 0
		users = slices.DeleteFunc(users, func(h Hold) bool {
			if h.Over() {
				return true
			}
			use, progress := h.ticket.holder.Use()
			if borrowed && use == Waiting {
				return true
			} else if use != Unused && stuck {
				h.ticket.Cancel(errRegionClosed)
			} else if use == Waiting && late {
				h.ticket.holder.Withdraw(errRegionClosed)
			}
			state += 1 + progress
			return use == Unused || h.Over()
		})
		if state != last {
			last, lastMoved = state, time.Now()
		}
		return also(late) && len(users) == 0
	})
}

// Package inbox pairs receives with the messages and notices that arrive, and holds what
// comes early, within a cap for each sender and one for all.
//
// Methods expect the engine's lock to be held.
package inbox

import (
	"cmp"
	"context"
	"io"
	"iter"
	"math"
	"slices"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/progress"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/work"
)

// ErrWithdrawn completes a receive whose message came to nothing, if it cannot wait for another.
var ErrWithdrawn = errs.New(context.Canceled, "post the receive again",
	"the sender withdrew the message that this receive had matched, and later receives have matched since")

// Inbox is the receiving side of a Conn, which has one sender, or of an Endpoint.
type Inbox struct {
	engine *progress.Engine
	briefs
	matcher
	BadTags uint64 // the bits that no tag may have
	posted  int
	spare   *Receive
	refusal error // why receives that find nothing fail

	Account       *work.Account // for what concerns no sender
	noticeWaits   queue.List[Receive]
	unread        queue.Ring[notice]
	spareMessages spareMessages
	claims        map[uint64]*Message // by Ref
	calls
	budget
	slowSenders
}

// Receive is an outstanding receive, or wait for a notice.
type Receive struct {
	node  queue.Node[Receive]
	filed *queue.Entry[key, Receive]
	want  Match
	seq   uint64
	match uint64 // counts among its sender's
	pacing
	call
	dealer
	role role
	msg  *Message // what it has matched
	next *Receive // among the spare
	in   *Inbox
	work.Ticket
}

// Init readies an inbox. If limit is 0 it has one sender, whose messages are received in
// order. Otherwise it has many, and all together get limit bytes of credit.
func (in *Inbox) Init(e *progress.Engine, limit int) {
	if in.engine, in.limit = e, limit; limit == 0 {
		in.BadTags = math.MaxUint64
	}
}

// Posted returns the number of posted receives and waits for notices that are outstanding.
func (in *Inbox) Posted() int { return in.posted + in.brief.Len() }

// Idle reports whether no receive and no message is waiting.
func (in *Inbox) Idle() bool { return in.brief.Len() == 0 && in.receives.Empty() && in.waiting.Empty() }

// New returns a receive, or a wait for a notice, to give to Begin. It completes on m, or if
// that is nil it is for Await and then Free.
func (in *Inbox) New(k work.Kind, buf []byte, want Match, m *work.Member, id uint64) *Receive {
	r := in.spare
	if r == nil {
		r = &Receive{in: in}
		r.node.Item = r
		r.Init(r)
	}
	if in.spare, r.want = r.next, want; k >= work.Peek {
		r.role = looking
	}
	if r.Issue(k, buf, m, id); m != nil {
		in.posted++
	}
	return r
}

// Free takes back a receive that has completed.
func (in *Inbox) Free(r *Receive) {
	r.want.From, r.want.Alias, r.asked, r.role = nil, nil, nil, taking
	r.next, in.spare = in.spare, r
}

// Begin matches a new receive or lets it wait, and reports whether it waits.
func (in *Inbox) Begin(r *Receive) bool {
	if r.Kind == work.Notice {
		in.beginNotice(r)
		return false
	}
	if in.Spell(); r.role == dealing {
		if in.number(r); !in.fill(r, false) {
			return false
		}
	}
	if m := in.messageFor(&r.want); m != nil && r.Kind == work.Peek {
		c := m.glimpse()
		r.complete(&c)
	} else if m != nil {
		in.unwait(m)
		in.number(r) // for its place in line, should the message come to nothing
		from := m.from
		from.offer(m, r)
		from.wire.Hurry()
	} else if in.refusal != nil {
		r.fail(in.Account, in.refusal)
	} else {
		if in.enqueue(r); len(in.blocked) > 0 {
			in.feed(r.want.From)
		}
		return true
	}
	return false
}

// Waiting reports whether r has begun, and found nothing.
func (r *Receive) Waiting() bool { return r.node.In(&r.in.receives) || r.node.In(&r.in.noticeWaits) }

// errEmpty has each kind's, since they are too common to allocate each time.
var errEmpty = func() (all [work.Discard + 1]error) {
	for k := range all {
		all[k] = &errs.OpError{Op: work.Kind(k).String(), Err: errs.ErrEmpty}
	}
	return all
}()

// GiveUp ends a receive that is Waiting, and was not to.
func (r *Receive) GiveUp() { r.complete(&work.Completion{Err: errEmpty[r.Kind]}) }

// complete hands a record its outcome, good or bad.
func (r *Receive) complete(c *work.Completion) {
	in := r.in
	if in.unlist(r); r.want.Alias != nil {
		c.From = r.want.Alias
	}
	if r.role == dealing {
		c.N = r.pieces
	}
	switch {
	case r.role == dropping:
		r.Retire()
		in.Free(r)
	case r.Kind == work.Call && !r.endCall(c):
	case r.Posted():
		r.Complete(in.engine, c)
		in.posted--
		in.Free(r)
	default:
		r.Complete(in.engine, c)
	}
}

// Fail ends a receive that is waiting.
func (r *Receive) Fail(cause error) { r.fail(r.in.Account, cause) }

func (r *Receive) fail(a *work.Account, cause error) {
	var tag uint64
	from := r.want.From
	if r.msg != nil {
		tag, from, r.msg = r.msg.Tag, r.msg.from.peer, nil
	}
	if r.Err != nil {
		cause = r.Err
	}
	switch {
	case cause == errs.ErrPeerClosed && r.Kind != work.Call: //nolint:errorlint // this very value
		cause = io.EOF
	case r.role == dropping:
	case r.role == claimed && cause == ErrWithdrawn: //nolint:errorlint // this very value, which its caller explains or tries again after
	default:
		cause = a.Failure(r.Kind, cause)
	}
	r.complete(&work.Completion{Tag: tag, From: from, Err: cause})
}

// Withdraw, Abandon, Source and Use make a receive a work.Holder.
func (r *Receive) Withdraw(cause error) {
	if r.msg == nil {
		r.Abandon(cause)
	}
}

func (r *Receive) Abandon(cause error) (finishing bool) {
	if r.Kind == work.Call && r.abandonCall(cause) {
		return false
	} else if r.msg != nil {
		return r.msg.from.giveBack(r.msg, cause)
	}
	r.Fail(cause)
	return false
}

func (r *Receive) Source() *progress.Source {
	if r.request != nil {
		return r.asked.source
	}
	return r.msg.from.source
}

func (r *Receive) Use() (work.Use, int) {
	if r.outcome != nil {
		return work.Unused, 0
	} else if m := r.msg; m != nil {
		return work.Moving, m.got + m.Fetched + int(m.from.wire.Strides())
	}
	return work.Waiting, 0
}

// Asker returns the peer that a receive names, as the program did, or nil.
func (r *Receive) Asker() *work.Peer { return cmp.Or(r.want.Alias, r.want.From) }

// Near reports whether a message is waiting that r would take if it came from the right peer.
func (in *Inbox) Near(r *Receive) bool {
	return in.messageFor(&Match{Tag: r.want.Tag, Ignore: r.want.Ignore}) != nil
}

// Rename has the waiting receives that name a peer take the messages of another.
func (in *Inbox) Rename(asker, from *work.Peer) {
	for _, r := range slices.Collect(in.Receives()) {
		if r.Asker() == asker && r.want.From != from {
			in.unlist(r)
			r.want.From, r.want.Alias = from, asker
			in.retry(r)
		}
	}
}

// Refuse fails the receives and waits for notices, and the later ones that find nothing.
func (in *Inbox) Refuse(cause error) {
	in.Spell()
	in.refusal = cause
	for _, waiting := range []*queue.List[Receive]{&in.receives, &in.noticeWaits} {
		for r := range waiting.All() {
			r.Fail(cause)
		}
	}
}

// Receives yields the receives that have not matched.
func (in *Inbox) Receives() iter.Seq[*Receive] {
	in.Spell()
	return in.receives.All()
}

// retry gives a receive whose message has come to nothing its place back.
func (in *Inbox) retry(r *Receive) {
	r.msg = nil
	if r.node.Remove(); r.role == dealing && !in.fill(r, true) {
		return
	}
	switch m := in.messageFor(&r.want); {
	case r.Doom != nil:
		r.Fail(r.Doom)
	case m != nil && (in.refusal == nil || !m.from.Shut):
		in.unwait(m)
		from := m.from
		from.offer(m, r)
		from.source.Kick() // this may be inside a sink
	case in.refusal != nil:
		r.Fail(in.refusal)
	default:
		in.requeue(r)
	}
}

// Drop frees what will never be received.
func (in *Inbox) Drop() {
	in.waiting, in.byTag, in.unread = queue.List[Message]{}, queue.Index[key, Message]{}, queue.Ring[notice]{}
	in.spareMessages, in.claims = spareMessages{}, nil
	if in.starveTimer != nil {
		in.starveTimer.Stop()
	}
	if in.slowTimer != nil {
		in.slowTimer.Stop()
	}
	in.blocked = nil
}

package inbox

import (
	"slices"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/work"
)

// A message that is arriving can be taken from its receive, and nothing is lost: it goes on to
// memory of its own, and waits for another. That is done when the receive is cancelled, and
// when a slow sender holds a receive from anyone for which others' messages are waiting. Receives
// from anyone then pass that sender over until the message is whole.
const (
	slowTick = 50 * time.Millisecond
	// A message is slow if it will take slowTicks more, at less than fastBytes a tick. Above that
	// rate, copying it would take about as long.
	slowTicks = 4
	fastBytes = 25 << 20
)

// slowSenders is the inbox's part in this.
type slowSenders struct {
	arriving  queue.List[Sender] // those that may have matched a receive from anyone
	slowTimer *time.Timer
	slowTimed bool
}

// pacing is a matched receive's.
type pacing struct {
	looks, still  int // in all, and since its connection last got on
	seen, strides int // as of the last look
}

// giveBack ends the receive of a message that is arriving. It reports true if it leaves the
// receive to finish.
func (s *Sender) giveBack(m *Message, cause error) (finishing bool) {
	if !s.movable(m) {
		return false
	} else if m.Answers() {
		s.dropRest(m).Fail(cause)
		return false
	} else if s.tied(m) {
		return true
	}
	if !s.Ordered() && m.receive.want.From == nil { // or a loop with a short deadline would match nothing else
		s.aside = append(s.aside, m)
	}
	r := s.detach(m)
	role, ref := r.role, r.ref
	if r.Fail(cause); role == redeeming {
		s.claim(m, ref)
	} else {
		s.route(m, true)
	}
	return false
}

// dropRest has what is still to come of an answer go nowhere, and returns the call that it had.
func (s *Sender) dropRest(m *Message) *Receive {
	call, r := m.receive, s.dropper()
	m.receive, r.msg, call.msg = r, m, nil
	s.matched.Push(&r.node)
	s.wire.Moved(m)
	m.paid, s.owed = false, s.owed-s.cost(m)-MessageCost
	return call
}

func (s *Sender) movable(m *Message) bool { return !m.fetching || s.wire.Movable(m) }

// tied reports whether m would be out of order with another receive, or does not fit this one.
func (s *Sender) tied(m *Message) bool {
	return s.overtaken(m) || !m.spilled && m.receive.Len() < m.size
}

// detach moves m to its own memory, and returns the receive that it had.
func (s *Sender) detach(m *Message) *Receive {
	r := m.receive
	m.receive, r.msg = nil, nil
	if !m.spilled {
		head, old := m.buffered, m.pooled
		m.spilled, m.pooled = true, getBuffer(m.size)
		m.buffered = (*m.pooled)[:m.size]
		r.Gather(m.buffered[:max(m.got, m.Fetched)], 0)
		copy(m.buffered[:m.got], head)
		if s.wire.Moved(m); old != nil {
			putBuffer(old)
		}
		s.account.Copies.Add(m.size)
	}
	if r.match == s.matches {
		s.matches--
	}
	m.paid, s.owed = false, s.owed-s.cost(m)-MessageCost
	return r
}

// watch follows the match of a partial message with a receive from anyone.
func (s *Sender) watch() {
	in := s.in
	if s.node.Item = s; !s.node.In(&in.arriving) {
		in.arriving.Push(&s.node)
	}
	if in.slowTimer == nil {
		in.slowTimer = time.AfterFunc(slowTick, in.checkSlow)
	} else if !in.slowTimed {
		in.slowTimer.Reset(slowTick)
	}
	in.slowTimed = true
}

func (in *Inbox) checkSlow() {
	in.engine.Lock()
	defer in.engine.Leave(nil)
	for s := range in.arriving.All() {
		for r := range s.matched.All() {
			if r.node.In(&s.matched) && r.want.From == nil && r.Doom == nil { // a look may have ended the next
				s.look(r)
			}
		}
		if s.matched.Empty() {
			s.node.Remove()
		}
	}
	if in.slowTimed = !in.arriving.Empty(); in.slowTimed {
		in.slowTimer.Reset(slowTick)
	}
}

func (s *Sender) look(r *Receive) {
	m := r.msg
	at, strides := max(m.got, m.Fetched), int(s.wire.Strides())
	moved := at - r.seen
	if r.still++; moved > 0 || strides != r.strides {
		r.still = 0
	}
	r.looks, r.seen, r.strides = r.looks+1, at, strides
	switch limit := 2 * s.source.Timeout(); {
	case r.looks == 1 || !s.movable(m):
	case time.Duration(r.still)*slowTick >= limit:
		s.source.Owner().Fail(errs.New(errs.ErrPeerLost, "check that the peer is a weft program",
			"peer lost: it has left a message unfinished for %v", limit))
	case moved < fastBytes && moved*slowTicks < m.size-at && !s.tied(m):
		s.passOver(m)
	}
}

// passOver gives m's receive to another sender's message, if one is waiting and there is memory.
func (s *Sender) passOver(m *Message) {
	in := s.in
	if !m.reserved && m.size > in.limit/2-in.reserved {
		return
	}
	if s.aside = append(s.aside, m); in.messageFor(&m.receive.want) == nil {
		s.aside = slices.Delete(s.aside, len(s.aside)-1, len(s.aside))
		return
	}
	if !m.reserved {
		in.reserved, m.reserved = in.reserved+m.size, true
	}
	if r := s.detach(m); r.role != taking {
		r.fail(s.account, ErrWithdrawn)
	} else {
		in.retry(r)
	}
	s.route(m, true)
	s.source.Kick()
}

// passedOver reports whether a receive has to leave s's messages alone for now, since it would
// take one that is still arriving.
func (s *Sender) passedOver(w *Match) bool {
	return len(s.aside) > 0 && w.From == nil && slices.ContainsFunc(s.aside, func(m *Message) bool { return w.takes(s.peer, m.Tag) })
}

// receiveFor returns the receive that a message of s's would match, or nil.
func (s *Sender) receiveFor(e *work.Envelope) *Receive {
	tag := e.Tag
	if e.Answers() {
		return s.callFor(e.Ref)
	} else if len(s.aside) == 0 {
		return s.in.receiveFor(s.peer, tag)
	}
	r := s.in.receives.First()
	for r != nil && (!r.want.takes(s.peer, tag) || s.passedOver(&r.want)) {
		r = r.node.Next()
	}
	return r
}

// unhold says that m is no longer a reason to pass s over, and reports whether it was one.
// Then rematch is to follow.
func (s *Sender) unhold(m *Message) bool {
	i := slices.Index(s.aside, m)
	if i >= 0 {
		s.aside = slices.Delete(s.aside, i, i+1)
	}
	return i >= 0
}

// rematch gives s's waiting messages to the receives that have passed them over.
func (s *Sender) rematch() {
	for _, m := range slices.Collect(s.in.waiting.All()) {
		if m.from != s || !m.node.In(&s.in.waiting) {
			continue
		} else if r := s.receiveFor(&m.Envelope); r != nil {
			s.in.unwait(m)
			s.in.unlist(r)
			s.offer(m, r)
		}
	}
	s.source.Kick()
}

package inbox

import (
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/work"
)

// Header is what a wire knows of a message besides its bytes.
type Header struct {
	work.Envelope
	ID      uint32
	Confirm bool // its sender waits for Taken
}

// Message is an incoming message that is not yet all in its receive's buffer. Its head
// comes unasked, and is buffered if need be. The rest is for its wire to Fetch.
type Message struct {
	Header
	// Transfer is the wire's own, to find what it has made for Fetch.
	Transfer uint32
	// Fetched is how far that has come.
	Fetched int

	fetching bool // its wire has been told to Fetch, and not to Forget
	filled   bool // what follows the head has come
	spilled  bool // it has been taken from a receive
	reserved bool // and its size from the budget
	paid     bool // the credit that it costs has been refunded
	claimed  bool
	gone     bool // it was withdrawn or lost while claimed

	node       queue.Node[Message] // while it is spare, its Item is the next
	filed      *queue.Entry[key, Message]
	from       *Sender
	size, head int
	got        int // how much of the head has come
	receive    *Receive
	arrival    uint64
	pooled     *[]byte
	buffered   []byte // the head, while no receive has taken it; or all, once it has spilled
	inline     [48]byte
}

// Size returns the message's length.
func (m *Message) Size() int { return m.size }

// Head returns how much of the head has come, and its length.
func (m *Message) Head() (got, head int) { return m.got, m.head }

// Aim gives v the memory that a message which has found a receive goes to, and returns how
// much of the message fits.
func (m *Message) Aim(v *work.Vector) int {
	if m.spilled {
		v.Reset(m.buffered)
	} else {
		v.Set(&m.receive.Vector)
	}
	return min(m.size, v.Len())
}

// Matched reports whether the message has a receive.
func (m *Message) Matched() bool { return m.receive != nil }

// Blame has the message's receive fail with err when its sender ends, even if it takes anyone's.
func (m *Message) Blame(err error) { m.receive.Err = err }

// spareMessages are records for messages. Each is allocated alone, so that one which waits keeps no other alive.
type spareMessages struct{ first *Message }

func (s *spareMessages) put(m *Message) {
	*m = Message{}
	m.node.Item, s.first = s.first, m
}

func (s *spareMessages) take() *Message {
	m := s.first
	if m == nil {
		return new(Message)
	}
	s.first = m.node.Item
	return m
}

func (s *Sender) newMessage(h *Header, size, head int) *Message {
	m := s.in.spareMessages.take()
	m.node.Item, m.from, m.Header, m.size, m.head = m, s, *h, size, head
	s.in.arrivals++
	m.arrival = s.in.arrivals
	return m
}

// Start begins a message of which more is to come, under an id that no Partial one has.
func (s *Sender) Start(h *Header, size, head int) *Message {
	s.charge(head)
	m := s.newMessage(h, size, head)
	queue.Put(&s.partial, h.ID, m)
	s.route(m, false)
	return m
}

// Partial returns the message with an id that has not all come, or nil.
func (s *Sender) Partial(id uint32) *Message { return s.partial[id] }

// Whole reports whether no message is partial.
func (s *Sender) Whole() bool { return len(s.partial) == 0 }

// Ordered reports whether the end of the connection drops the messages behind a partial one.
func (s *Sender) Ordered() bool { return s.in.limit == 0 }

// route gives a message to a receive, or lets it wait: in front if it has before.
func (s *Sender) route(m *Message, again bool) {
	s.in.Spell()
	switch r := s.receiveFor(&m.Envelope); {
	case r != nil:
		s.in.unlist(r)
		s.offer(m, r)
	case m.Answers():
		s.drop(m)
	case again:
		s.in.rewait(m)
	default:
		s.in.waiting.Push(&m.node)
	}
}

// offer gives a message its receive, or sets it aside for one that only claims.
func (s *Sender) offer(m *Message, r *Receive) {
	if r.role == dealing {
		if r = s.deal(m, r); r == nil {
			return
		}
	}
	if len(s.aside) > 0 && s.unhold(m) {
		defer s.rematch()
	}
	if r.Kind != work.Peek && !m.Answers() {
		s.matches++
	}
	if r.role == claiming || r.role == looking {
		s.show(m, r)
		return
	}
	m.receive, r.match, r.msg, r.pacing = r, s.matches, m, pacing{}
	if s.matched.Push(&r.node); m.got < m.size && r.want.From == nil && !s.Ordered() && !s.ended {
		s.watch()
	}
	if r.role != dropping {
		s.repay(m)
	}
	if m.size > m.head && !m.spilled {
		m.fetching = true
		s.wire.Fetch(m)
	}
	s.advance(m)
}

// Room returns where the next n bytes of the head belong, which has that many to come.
// It is shorter than n if the receive's buffer is, or one of its slices ends there.
func (m *Message) Room(n int) []byte {
	if m.spilled {
		return m.buffered[m.got : m.got+n]
	} else if r := m.receive; r != nil {
		m.unbuffer()
		return r.Run(m.got, m.got+n)
	}
	if m.got+n > len(m.buffered) {
		size := m.head
		if m.from.Space() < 0 { // beyond the window that is only the peer's word, so memory follows what has come
			size = min(size, 2*(m.got+n))
		}
		m.buffer(size)
	}
	return m.buffered[m.got : m.got+n]
}

// Put copies the next bytes of the head to where they belong.
func (m *Message) Put(b []byte) {
	if n := copy(m.Room(len(b)), b); n < len(b) {
		m.receive.Scatter(m.got+n, b[n:])
	}
}

// Got follows Room or Put, once the bytes are there.
func (m *Message) Got(n int) {
	if m.got += n; m.got == m.size {
		delete(m.from.partial, m.ID)
	}
	m.from.advance(m)
}

// Filled says that all after the head is in the receive's buffer, as far as that goes.
func (m *Message) Filled() {
	m.filled = true
	m.from.advance(m)
}

// advance completes m's receive if all has come.
func (s *Sender) advance(m *Message) {
	r := m.receive
	if r == nil && !m.spilled || m.got < m.head {
		return
	} else if !m.spilled {
		m.unbuffer()
	}
	if m.size > m.head && !m.filled {
		return // even if the buffer is full, since the sender may yet withdraw
	}
	if r == nil {
		s.unmatch(m) // it was given back, and is whole now
		if delete(s.partial, m.ID); s.unhold(m) {
			s.rematch()
		}
		return
	}
	r.Scatter(0, m.buffered)
	size, h := m.size, m.Header
	r.msg = nil
	s.unmatch(m)
	s.free(m)
	s.finish(r, size, &h)
}

// Withdraw forgets a partial message that its sender has taken back.
func (s *Sender) Withdraw(m *Message) {
	r := m.receive
	if r == nil {
		held := s.unhold(m)
		if s.discard(m); held {
			s.rematch()
		}
		return
	}
	overtaken := s.overtaken(m) && s.Ordered() // with tags, messages may change places
	switch s.unmatch(m); {
	case r.role == redeeming: // even if it was cancelled, which would say that the claim stands
		r.fail(s.account, ErrGone)
	case r.Doom != nil:
		r.fail(s.account, r.Doom)
	case m.Answers():
		r.fail(s.account, ErrAnswerWithdrawn)
	case r.role != taking || overtaken:
		r.fail(s.account, ErrWithdrawn)
	default:
		s.in.retry(r)
	}
	s.free(m)
}

// overtaken reports whether m's receive is posted, and later messages have matched since.
func (s *Sender) overtaken(m *Message) bool {
	return m.receive.match != s.matches && m.receive.Posted() && !m.Answers()
}

// discard forgets a message that has no receive.
func (s *Sender) discard(m *Message) {
	s.in.unwait(m)
	s.unmatch(m)
	s.free(m)
}

// unmatch takes a message's receive from it, and from its wire.
func (s *Sender) unmatch(m *Message) {
	if m.receive = nil; m.fetching && !s.ended {
		s.wire.Forget(m)
	}
	m.fetching = false
}

func (s *Sender) free(m *Message) {
	if s.repay(m); len(s.partial) > 0 && s.partial[m.ID] == m {
		delete(s.partial, m.ID)
	}
	if m.reserved {
		s.in.reserved, m.reserved = s.in.reserved-m.size, false
	}
	if m.unbuffer(); m.claimed {
		*m = Message{gone: true} // until its claimant has heard
		return
	}
	s.in.spareMessages.put(m)
}

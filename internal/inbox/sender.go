package inbox

import (
	"cmp"
	"iter"

	"github.com/weft/weft/internal/progress"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/work"
)

// Limits of what one sender may have waiting.
const (
	MinWindow = 64 << 10
	MaxWindow = 1 << 30
	// MessageCost is what a waiting message costs beyond its bytes.
	MessageCost = 224
	// Notices is how many may wait unread.
	Notices    = 4096
	noticeCost = 32
	// endedCost is what is left of a connection that has ended, for as long as anything from it waits.
	endedCost = 16 << 10
)

// Wire is a sender's connection. All but Hurry may be called inside a sink, and only take note.
type Wire interface {
	// Freed says that there is credit to Return.
	Freed()
	// Fetch says that a message with more than a head has found its receive.
	Fetch(m *Message)
	// Forget says that a message given to Fetch is complete, or has come to nothing.
	Forget(m *Message)
	// Movable reports whether the rest of a message given to Fetch can still go elsewhere.
	// Moved says that Room and Aim now give other memory, which has all that has come.
	Movable(m *Message) bool
	Moved(m *Message)
	// Strides returns a number that changes as the connection's work gets on.
	Strides() uint64
	// Taken says that a message that was to be confirmed is in its receive's buffer.
	Taken(id uint32)
	// Hurry sends what those have left to send.
	Hurry()
}

// Sender is one connection's part of an inbox. What it has delivered outlives it.
type Sender struct {
	in      *Inbox
	peer    *work.Peer // nil on a Conn
	account *work.Account
	source  *progress.Source

	room    int    // the peer's credit
	owed    int    // what has been received, and not returned; negative after a giveBack
	tellAt  int    // how much of that is worth returning
	looks   int    // nonzero while the peer says that it lacks credit
	matches uint64 // of its messages with receives
	// Shut says that this side is closing, and so throws away what arrives.
	Shut  bool
	ended bool
	kept  bool // endedCost is reserved

	wire   Wire
	window int
	widening
	noticeRoom, owedNotices int
	partial                 map[uint32]*Message
	matched                 queue.List[Receive] // to partial messages
	calls                   queue.List[Receive] // to the peer, that have no answer yet
	aside                   []*Message          // those for which receives from anyone pass it over
	node                    queue.Node[Sender]
	counted, lastActive     uint64
}

// Join readies a sender with up to window bytes of credit. It fails if the inbox has too many.
func (s *Sender) Join(in *Inbox, peer *work.Peer, a *work.Account, src *progress.Source, w Wire, window int) (err error) {
	if window, err = in.reserve(window); err != nil {
		return err
	} else if peer != nil {
		peer.Connections++
	}
	*s = Sender{in: in, peer: peer, account: a, source: src, wire: w, window: window, room: window, tellAt: worthTelling(window), noticeRoom: Notices}
	return nil
}

// worthTelling returns how much credit is worth a packet. What is held back is not on its way, which a long path needs.
func worthTelling(window int) int { return min(window/4, 512<<10) }

// Become says whose the messages are.
func (s *Sender) Become(peer *work.Peer) {
	if s.Used() {
		s.in.unfile()
		defer s.rematch()
	}
	s.peer.Connections--
	s.peer = peer
	peer.Connections++
}

// Used reports whether a message has come.
func (s *Sender) Used() bool { return s.matches > 0 || s.Space() < s.window }

// Window returns the credit that the peer has when nothing is waiting.
func (s *Sender) Window() int { return s.window }

// Space returns how much of the window is not taken by waiting messages. A peer that knows
// nothing of credit can make it negative.
func (s *Sender) Space() int { return s.room + s.owed }

// Allows reports whether the peer has credit for a message with a head of n bytes.
func (s *Sender) Allows(n int) bool { return n <= s.room-MessageCost }

// Owed returns the credit that can be given back.
func (s *Sender) Owed() (bytes, notices int) { return max(s.owed, 0), s.owedNotices }

// Return gives all that is owed back to the peer.
func (s *Sender) Return() {
	s.returned, s.crowded = min(s.returned+max(s.owed, 0), s.window), false
	s.room, s.noticeRoom = s.room+max(s.owed, 0), s.noticeRoom+s.owedNotices
	s.owed, s.owedNotices = min(s.owed, 0), 0
}

// Holding says whether the wire is holding the peer back, and so wants to hear of any credit.
func (s *Sender) Holding(on bool) {
	if s.tellAt = worthTelling(s.window); on || s.ended {
		s.tellAt = 0
	}
}

func (s *Sender) charge(n int) {
	s.room -= n + MessageCost
	s.source.Heat()
}

func (s *Sender) refund(n int) {
	if s.owed += n + MessageCost; s.owed >= s.tellAt {
		s.tell()
	}
}

// repay refunds what a message costs while it waits.
func (s *Sender) repay(m *Message) {
	if !m.paid {
		m.paid = true
		s.refund(s.cost(m))
	}
}

// cost returns the bytes that a waiting message counts for. One that has spilled counts for as
// much as any can, so that the window bounds their number.
func (s *Sender) cost(m *Message) int {
	if m.spilled {
		return min(m.size, cmp.Or(s.base, s.window)/4)
	}
	return m.head
}

func (s *Sender) tell() {
	if !s.ended {
		s.wire.Freed()
		return
	}
	s.in.reserved -= max(s.owed, 0) + s.owedNotices*noticeCost
	s.Return()
	if waits := s.Space() < s.window || s.noticeRoom < Notices; waits && !s.kept {
		s.in.reserved, s.kept = s.in.reserved+endedCost, true
	} else if !waits && s.kept {
		s.in.reserved, s.kept = s.in.reserved-endedCost, false
	}
	s.account.Fold()
}

// Matched yields the receives whose messages are arriving.
func (s *Sender) Matched() iter.Seq[*Receive] { return s.matched.All() }

// Calls yields the calls that have no answer yet.
func (s *Sender) Calls() iter.Seq[*Receive] { return s.calls.All() }

// Busy reports whether a message is arriving for a receive.
func (s *Sender) Busy() bool { return !s.matched.Empty() }

// Refuse fails the receives that wait for a peer alone, under any of its names, or else under
// this one. It reports whether there were any.
func (s *Sender) Refuse(peer *work.Peer, anyName bool, cause error) (some bool) {
	for r := range s.in.Receives() {
		if r.Asker() == peer || anyName && r.want.From == peer {
			r.fail(s.account, cause)
			some = true
		}
	}
	return some
}

// End forgets the messages whose rest will not come. If the inbox has one sender those
// behind them go too, so that what is received is a prefix of what was sent. Whole messages
// and notices can still be received, and stay reserved until then.
func (s *Sender) End(cause error) {
	in := s.in
	s.Unblock()
	if s.node.Remove(); s.aside != nil {
		s.aside = nil
		defer s.rematch()
	}
	s.ended, s.tellAt = true, 0
	if in.senders--; s.peer != nil {
		s.peer.Connections--
	}
	in.reserved += (Notices-s.noticeRoom)*noticeCost - s.room
	s.tell()
	if in.limit == 0 && len(s.partial) > 0 {
		hole := in.arrivals + 1
		for _, m := range s.partial {
			if !m.Answers() {
				hole = min(hole, m.arrival)
			}
		}
		for m := range in.waiting.All() {
			if m.arrival >= hole {
				s.discard(m)
			}
		}
	}
	for _, m := range s.partial {
		if m.receive == nil {
			s.discard(m)
		}
	}
	for r := range s.matched.All() {
		m := r.msg
		switch s.unmatch(m); {
		case in.limit == 0 || r.want.From != nil || r.Err != nil || m.Answers():
			r.fail(s.account, cause)
		case r.role != taking && r.Doom == nil:
			r.fail(s.account, ErrWithdrawn)
		default:
			in.retry(r) // one peer's end is no concern of a receive that takes anyone's
		}
		s.free(m)
	}
}

// Trim frees what a burst left behind, if the inbox has been quiet since the last call. Other
// senders' matches are seen by their own calls, which come as often.
func (s *Sender) Trim() {
	in := s.in
	in.matches, s.counted = in.matches+s.matches-s.counted, s.matches
	if active := in.posts + in.matches; active != s.lastActive {
		s.lastActive = active
		return
	}
	in.spare, in.spareMessages = nil, spareMessages{}
	in.brief.Trim()
	in.byWant.Trim()
	in.byTag.Trim()
	in.unread.Trim()
	if len(in.byRef)+len(in.claims) == 0 {
		in.byRef, in.claims = nil, nil
	}
}

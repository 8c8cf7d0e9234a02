package inbox

import (
	"slices"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/work"
)

// starveTick is how often blocked senders are looked at. A receive fails at the second
// look at which nothing but a blocked sender could serve it.
const starveTick = time.Second

// budget is the memory that many senders share. Credit is reserved when a sender joins, and
// released when it has ended and its messages have been received, so none waits for another's.
type budget struct {
	limit, reserved int
	senders         int

	blocked     []*Sender
	starveTimer *time.Timer
	starveMark  uint64 // the last receive that the timer has seen
	// Starved, if set, is told in place of the receives, which go on waiting.
	Starved func(error)
}

// reserve returns the credit for one more sender. A sixteenth of the budget goes to the
// first in full windows, and the rest in the smallest there are.
func (b *budget) reserve(window int) (int, error) {
	if b.limit > 0 && b.reserved+window > b.limit/16 {
		window = MinWindow
	}
	if b.limit > 0 && b.reserved+window > b.limit {
		return 0, errs.New(errs.ErrFull, "receive what is waiting, or raise EndpointConfig.MaxBuffered",
			"the endpoint has no buffer space left for another peer, with %d connected", b.senders)
	}
	b.reserved += window
	b.senders++
	return window, nil
}

// Reserved returns the bytes that senders, live and ended, may be using.
func (b *budget) Reserved() int { return b.reserved }

// Block notes that the peer is out of credit. With tags, the message that a receive is
// waiting for may be the one that it cannot send.
func (s *Sender) Block() {
	in := s.in
	if in.limit == 0 {
		return
	}
	if in.Spell(); s.looks == 0 {
		in.blocked = append(in.blocked, s)
	}
	if s.looks = 1; !in.receives.Empty() || !s.calls.Empty() {
		s.nudge()
	}
	if in.starveTimer == nil {
		in.starveTimer = time.AfterFunc(starveTick, in.checkStarved)
	}
}

// Blocked reports whether Block holds.
func (s *Sender) Blocked() bool { return s.looks > 0 }

// Unblock undoes Block.
func (s *Sender) Unblock() {
	if s.looks > 0 {
		s.unblock()
	}
}

func (s *Sender) unblock() {
	s.looks = 0
	s.in.blocked = slices.DeleteFunc(s.in.blocked, func(b *Sender) bool { return b == s })
}

// feed gives blocked senders whatever credit there is, for a receive that has found no message.
func (in *Inbox) feed(from *work.Peer) {
	for _, s := range in.blocked {
		if (from == nil || from == s.peer) && s.nudge() {
			s.source.Kick()
		}
	}
}

var errStarved = errs.New(errs.ErrFull, "receive or discard the other messages, or raise Config.MaxBuffered",
	"queue full: the sender is held up by messages that no receive matches, so this one cannot come")

func (in *Inbox) checkStarved() {
	in.engine.Lock()
	defer in.engine.Leave(nil)
	in.feed(nil)
	stuck, all := map[*work.Peer]bool{}, 0
	for _, s := range slices.Clone(in.blocked) {
		if s.Allows(s.window/4) && (s.widest == 0 || s.Allows(s.window/2)) {
			s.Unblock() // any message would fit, so the one that did not was withdrawn
		} else if s.looks++; s.looks > 2 && s.owed <= 0 && !s.Allows(s.window/4) && len(s.aside) == 0 && !stuck[s.peer] {
			stuck[s.peer] = true
			all += s.peer.Connections
			for r := s.calls.First(); r != nil && r.seq <= in.starveMark; r = s.calls.First() {
				r.Fail(errStarved)
			}
		}
	}
	for r := in.receives.First(); r != nil && r.seq <= in.starveMark && all > 0; {
		next := r.node.Next()
		if starved := stuck[r.want.From] || r.want.From == nil && all >= in.senders; starved && in.Starved != nil {
			in.Starved(errStarved)
			break
		} else if starved {
			r.Fail(errStarved)
		}
		r = next
	}
	if in.starveMark = in.posts; len(in.blocked) > 0 {
		in.starveTimer.Reset(starveTick)
	} else {
		in.starveTimer = nil
	}
}

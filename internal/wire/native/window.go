package native

import (
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
)

// idleBeats is how long a sender keeps a wide window that it does not use.
const idleBeats = 5

// shortHead is all that goes unasked of a message that would take from Port.Reserve.
const shortHead = 32

// A long path needs more on its way than a short one. So a receiver that keeps up widens its
// sender's window, and the sender makes its heads a quarter of that: the Want then comes back
// before the head has all left. A sender that falls idle gives the difference back.
type windowing struct {
	far          bool
	window, base int                 // the peer's: now, and at first
	crowded      bool                // it wants short heads, since it holds many that it has no receive for
	idle         int                 // beats with all credit home
	heads        queue.List[wire.Op] // the send whose wide head is going out, which others pass
}

// head returns how much of a message of n bytes goes unasked, and how much credit that needs.
// Between endpoints a wide head needs a widened window, and leaves a quarter of it to others,
// so that as many messages can still wait out of turn.
func (w *Wire) head(n int) (head, needs int) {
	if head = min(n, w.window/4); !w.far || head <= w.Info.Eager || !w.Inbox.Ordered() && w.window/4 < w.base {
		head = min(n, w.Info.Eager)
		return head, head + inbox.MessageCost
	}
	if needs = head + inbox.MessageCost; !w.Inbox.Ordered() {
		needs += w.window / 4
	}
	if w.crowded = w.crowded && w.Credit < w.window*3/4; w.crowded && w.Credit < needs {
		return w.Info.Eager, w.Info.Eager + inbox.MessageCost
	}
	return head, needs
}

// widen follows a Credit that has returned some bytes.
func (w *Wire) widen() {
	if more := w.Inbox.Widen(); more > 0 {
		w.reply(packet.Packet{Type: packet.Widen, W: [4]uint64{uint64(more)}})
	}
}

func (w *Wire) gotWiden(more uint64) {
	if more > uint64(inbox.MaxWindow-max(w.window, w.Credit)) {
		w.abuse("it gave more credit than there can be")
		return
	}
	w.window, w.Credit, w.blockedAt = w.window+int(more), w.Credit+int(more), 0
	w.Wake()
}

// narrow is called at each beat.
func (w *Wire) narrow() {
	if w.idle++; w.Credit < w.window || w.window == w.base || w.Busy() {
		w.idle = 0
	} else if less := w.window - w.base; w.idle >= idleBeats {
		w.window, w.Credit = w.base, w.Credit-less
		w.reply(packet.Packet{Type: packet.Narrow, W: [4]uint64{uint64(less)}})
	}
}

func (w *Wire) gotNarrow(less uint64) {
	if !w.Inbox.Narrow(less) {
		w.abuse("it gave back credit that it does not have")
	}
}

package plain

import (
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wire"
)

// quietBeats is how long a peer may be silent, while something waits for it, before it is probed.
const quietBeats = 2

// A foreign peer sends no heartbeats, and its program may take any time to send or receive. But its
// system answers a write of nothing, which the program never sees. So a wait ends when that system has gone.
type probing struct {
	// Own counts the work of no operation's that has not completed.
	Own int
	// Unpaced says that the peer may have no receive for packets that are ahead of a probe.
	Unpaced bool

	quiet  int // beats since anything moved
	probed bool
}

// PostOwn posts work that belongs to no operation.
func (w *Wire) PostOwn(job provider.Work) bool {
	w.Own++
	if job.ID = wire.NoOp; !w.QP.Post(job) {
		w.Own--
		w.NoRoom = true
		w.Wake()
		return false
	}
	return true
}

// Nudge queues a write of nothing, which needs no credit and no memory, and reports whether it could.
// It completes once all before it has left, and ends a connection that the far end has forgotten.
func (w *Wire) Nudge() bool {
	return w.Own == 0 && !w.HungUp && w.PostOwn(provider.Work{Kind: provider.Write, Target: provider.Target{Key: provider.NoKey}})
}

// probe is called at each beat. Work that is under way is a probe already.
func (w *Wire) probe() {
	waits := w.Protocol.libfabric || w.Busy() || !w.Inbox.Idle() // with libfabric, perhaps for a notice
	if w.quiet++; w.quiet < quietBeats || w.Holding || !waits || w.unanswered() {
		return
	}
	for o := range w.All() {
		if o.Pending > 0 {
			return
		}
	}
	w.quiet, w.probed = 0, w.Nudge() && !w.Unpaced
	w.Source.Flush()
}

// unanswered reports whether the peer's system owes an acknowledgement that is overdue, or that of a probe.
func (w *Wire) unanswered() bool {
	if w.Stream != nil {
		return w.Stream.Retries() != 0
	}
	w.probed = w.probed && w.Own > 0
	return w.probed
}

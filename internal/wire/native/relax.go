package native

import (
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
)

// maxLate bounds the ranges that are remembered. At half of that an acknowledgement is asked for.
const maxLate = 64

// An adapter may place the writes to a relaxed region in any order, and a read may pass them. Only the
// completion of a packet is sure to follow them. So whatever touches their bytes waits for an acknowledgement.
type relaxing struct{ late queue.Ring[lateRange] }

type lateRange struct{ start, end, seq uint64 }

// moveRelaxed is PostAccess for such a region.
func (w *Wire) moveRelaxed(o *wire.Op, t provider.Target) bool {
	for w.late.Len() > 0 && w.late.Items()[0].seq <= w.acked {
		w.late.Drop(1)
	}
	start, end, late := t.Addr+uint64(o.Off), t.Addr+uint64(o.End), w.late.Items()
	for i := len(late) - 1; i >= 0; i-- {
		if r := &late[i]; r.start < end && start < r.end || i == 0 && len(late) == maxLate {
			if r.seq > w.ackSeq {
				w.askForAck()
			}
			return false
		}
	}
	if !w.PostAccess(o, t) {
		return false
	} else if !o.Kind.Writes() {
		return true
	}
	o.Relaxed, end = true, t.Addr+uint64(o.Off)
	if n := len(late); n > 0 && late[n-1].end == start && late[n-1].seq > w.ackSeq {
		late[n-1].end = end
	} else if *w.late.Push() = (lateRange{start, end, w.ackSeq + 1}); n >= maxLate/2 && w.acked == w.ackSeq {
		w.need(w.ackSeq + 1)
	}
	return true
}

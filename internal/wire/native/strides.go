package native

import (
	"time"

	"github.com/weft/weft/internal/packet"
)

// Time limits count from the last stride: a piece that has been queued or has left, data that
// has come for an operation, or the peer's word that data is still reaching it. Behind a long
// queue that word is all there is. It counts until an acknowledgement, asked for behind this
// side's data, shows that none of that is left on the way.
type striding struct {
	beats         uint64 // Credits that have arrived
	told, counted uint64 // inbound, at the last Credit sent and the last Strides
	news          uint64 // strides that are the peer's doing
	marked        uint64
	telling       bool // tell is running
	tell          *time.Timer
}

// tellEvery is how soon a stream's peer hears that its data is arriving.
const tellEvery = 100 * time.Millisecond

// tellSoon follows a poll that has heard something.
func (w *Wire) tellSoon() {
	if w.telling = w.inbound() != w.told; !w.telling {
		return
	} else if w.tell != nil {
		w.tell.Reset(tellEvery)
		return
	}
	w.tell = time.AfterFunc(tellEvery, func() {
		w.locked(func() {
			if w.telling = false; w.inbound() != w.told {
				w.Freed()
			}
		})
	})
}

// inbound returns a number that grows as anything but heartbeats arrives.
func (w *Wire) inbound() uint64 {
	if w.Stream != nil {
		return w.Arrived - w.beats + w.Stream.Bulk()
	}
	return w.Arrived - w.beats
}

// expecting reports whether this side waits for the peer's weft, and not only for its program.
func (w *Wire) expecting() bool {
	return w.acked != w.ackSeq || w.asked > 0 || w.Inbox.Busy() || w.mine != silent || w.Stream != nil && w.Stream.Reading() > 0
}

func (w *Wire) Strides() uint64 {
	if in := w.inbound(); in != w.counted {
		if w.counted = in; w.expecting() {
			w.news++
		}
	}
	if w.acked == w.ackSeq && w.Source.Running() {
		w.mark()
	}
	return w.Steps + w.Relied + w.news
}

func (w *Wire) gotBeat(p *packet.Packet) {
	if w.beats++; p.Flags&packet.FlagArriving != 0 && w.expecting() {
		w.news++
	}
}

// mark asks for an acknowledgement behind what has been sent since the last call.
func (w *Wire) mark() {
	if at := w.Steps + w.Relied; at != w.marked {
		if w.marked = at; (w.Relied > w.peerArrived || w.loose.seq > w.acked || w.Busy()) && w.mine == silent {
			w.need(w.ackSeq + 1)
			w.Wake()
		}
	}
}

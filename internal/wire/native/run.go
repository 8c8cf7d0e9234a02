package native

import (
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/work"
)

// On a stream, small messages that would share a flush share a packet, a run. That saves each
// a frame's 30 bytes, and its checksum. They still count as packets of their own.
type runs struct {
	last struct { // packet that Put began
		sent, tag uint64
		size      int
	}
	unread  packet.Run // of the peer's last, if the poll ended before it did
	spare   []byte     // the room for that
	pollEnd uint64     // Arrived, at which this poll leaves a run
}

// join adds a message to the last packet, if that is Put's and has not been flushed.
func (w *Wire) join(tag uint64, b []byte) bool {
	last := &w.last
	n := packet.RunRoom(len(b), tag != last.tag)
	if last.sent != w.Sent || last.size == 0 || last.size+n > packet.MaxRun {
		return false
	}
	p := w.Stream.Extend(n)
	if p == nil {
		return false
	}
	packet.AddToRun(p, tag, tag != last.tag, b)
	last.sent, last.tag, last.size, w.Queued = last.sent+1, tag, len(p), w.Queued+n
	return true
}

func (w *Wire) gotRun(p *packet.Packet, payload []byte) {
	if p.Flags != packet.FlagRun || w.Stream == nil || len(payload) > packet.MaxRun || uint64(p.ID) > uint64(len(payload)) {
		w.abuse("it sent a run of messages that makes no sense")
		return
	}
	w.gotBare(p.W[0], payload[:p.ID])
	w.unread = packet.Run{Rest: payload[p.ID:], Tag: p.W[0]}
	if w.goOn() {
		w.readRun()
	}
	w.spare = append(w.spare[:0], w.unread.Rest...)
	w.unread.Rest = w.spare
}

// readRun delivers at least one of the unread messages, if there are any, and reports whether the poll may go on.
func (w *Wire) readRun() (more bool) {
	for more = true; more && len(w.unread.Rest) > 0; more = w.goOn() {
		if b, ok := w.unread.Next(); ok {
			w.gotBare(w.unread.Tag, b)
		} else {
			w.unread.Rest = nil
			w.abuse("it sent a run of messages whose last is cut short")
		}
	}
	return more
}

// gotBare takes a whole message that has nothing but a tag.
func (w *Wire) gotBare(tag uint64, b []byte) {
	if !w.Take(tag, b) {
		w.gotMessage(&inbox.Header{Envelope: work.Envelope{Tag: tag}}, b)
	}
	w.Arrived++
}

// goOn is More for a poll that has a limit.
func (w *Wire) goOn() bool { return w.More() && w.Arrived < w.pollEnd }

func (w *Wire) Pending() bool { return len(w.unread.Rest) > 0 || w.Port.Pending() }

func (w *Wire) Arm() bool { return len(w.unread.Rest) == 0 && w.Port.Arm() }

func (r *runs) trim() {
	if len(r.unread.Rest) == 0 {
		r.unread.Rest, r.spare = nil, nil
	}
}

package native

import (
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/work"
)

// pollRuns is the number of messages after which a poll leaves a run. A progress goroutine that
// has woken a receiver would otherwise copy thousands aside while that waits for the lock.
const pollRuns = 512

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
	behind  bool       // one has, and the provider has not been polled since: no event tells of what it holds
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
	if p.Flags != packet.FlagRun || w.Stream == nil || p.Size()+len(payload) > packet.MaxRun || uint64(p.ID) > uint64(len(payload)) {
		w.abuse("it sent a run of messages that makes no sense")
		return
	}
	w.gotBare(p.W[0], payload[:p.ID])
	w.readOn(packet.Run{Rest: payload[p.ID:], Tag: p.W[0]})
}

// readOn delivers as much of the rest of a run or a bundle as the poll allows, and keeps what is left.
func (w *Wire) readOn(rest packet.Run) {
	if w.unread = rest; w.goOn() {
		w.readRun()
	}
	w.spare = append(w.spare[:0], w.unread.Rest...)
	w.unread.Rest, w.behind = w.spare, len(w.spare) > 0
}

// readRun delivers at least one of the unread messages, if there are any, and reports whether the poll may go on.
func (w *Wire) readRun() (more bool) {
	for more = true; more && len(w.unread.Rest) > 0; more = w.goOn() {
		switch b, ok := w.unread.Next(); {
		case !ok:
			w.unread.Rest = nil
			w.abuse("it sent a run of messages whose last is cut short")
		case w.bundles:
			w.unbundling = true
			w.gotPacket(b)
			w.unbundling = false
		default:
			w.gotBare(w.unread.Tag, b)
		}
	}
	return more
}

// gotBare takes a whole message that has nothing but a tag.
func (w *Wire) gotBare(tag uint64, b []byte) {
	w.gotMessage(&inbox.Header{Envelope: work.Envelope{Tag: tag}}, b)
	w.Arrived++
}

// poll is the queue pair's Poll, after what is left of a run.
func (w *Wire) poll() (did provider.Activity, err error) {
	if w.pollEnd = w.Arrived + pollRuns; w.behind && w.halt == nil {
		if did = provider.Moved; !w.readRun() {
			return did, nil
		}
		w.behind = false
	}
	more, err := w.QP.Poll()
	for err != nil && len(w.unread.Rest) > 0 && !w.Broken() {
		w.readRun()
	}
	return did | more, err
}

// goOn is More for a poll that has a limit.
func (w *Wire) goOn() bool { return w.More() && w.Arrived < w.pollEnd && w.halt == nil }

func (w *Wire) Pending() bool { return w.behind && w.halt == nil || w.Port.Pending() }

func (w *Wire) Arm() bool { return (!w.behind || w.halt != nil) && w.Port.Arm() }

func (r *runs) trimRuns() {
	if len(r.unread.Rest) == 0 {
		r.unread.Rest, r.spare = nil, nil
	}
}

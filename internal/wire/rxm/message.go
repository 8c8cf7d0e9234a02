package rxm

import (
	"errors"
	"math"

	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/libfabric"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// A message of up to the eager limit is one packet. One of up to segmentsMost times
// that goes in segments, and a longer one by rendezvous, as libfabric does by default.
// These are the sender's choice, and a receiver takes any.
const (
	segmentsMost = 8
	// maxSegmented is the longest message that is taken in segments.
	maxSegmented = inbox.MaxWindow
	// untagged is the tag that stands for a message with none.
	untagged = math.MaxUint64
)

func headerOf(h *libfabric.Header, id uint32) inbox.Header {
	e := work.Envelope{Tag: untagged, Data: h.Data, HasData: h.HasData}
	if h.Op == libfabric.OpTagged {
		e.Tag = h.Tag
	}
	return inbox.Header{Envelope: e, ID: id}
}

// stepMessage queues the next packet of the send at the front of Messages.
func (w *Wire) stepMessage() bool {
	o := w.Messages.First()
	if o == nil {
		return false
	} else if !w.hasCredit() {
		w.Stall(o)
		return false
	}
	h := libfabric.Header{Type: libfabric.Eager, ID: uint64(o.ID), Size: uint64(o.Len()), Data: o.Envelope.Data, HasData: o.Envelope.HasData}
	if o.Envelope.Tag != untagged {
		h.Op, h.Tag = libfabric.OpTagged, o.Envelope.Tag
	}
	if o.Stage == wire.Queued && o.Len() > w.eager && (o.Len() > segmentsMost*w.eager || w.eager > libfabric.MaxSegment) {
		// What cannot be lent, for lack of locked memory or by its owner's wish, goes in segments.
		o.Flatten()
		if _, err := w.lend(o, o.Buf, memory.Read); err == nil {
			o.Stage, o.Wanted = wire.Moving, true
		} else if later(err) {
			return false
		} else if o.Len() > maxSegmented {
			w.Finish(o, err)
			return true
		}
	}
	if n, lent := w.loans[o.ID]; lent {
		return w.sendOffer(o, &h, n.buffer)
	}
	n := o.Len()
	if o.Len() > w.eager {
		size := min(w.eager, libfabric.MaxSegment)
		n = min(size, n-o.Off)
		h.Type, h.SegmentLen, h.SegmentNo, h.Control = libfabric.Segment, uint16(n), uint32(o.Off/size), libfabric.Middle
		if o.Off == 0 {
			h.Control = libfabric.First
		} else if o.Off+n == o.Len() {
			h.Control = libfabric.Last
		}
	}
	b := w.start(&h, n)
	if b == nil {
		return false
	} else if o.Gather(b[len(b):len(b)+n], o.Off); !w.commit(b[:len(b)+n]) {
		return false
	}
	w.Steps++
	o.Stage, o.Wanted = wire.Moving, true // the wire has no way to take it back
	if o.Off += n; o.Off == o.Len() {
		w.Rely()
		w.Finish(o, nil)
	}
	return true
}

// begin starts a message of which more is to come.
func (w *Wire) begin(h *libfabric.Header, head int) *inbox.Message {
	for w.lastMessage++; w.Inbox.Partial(w.lastMessage) != nil; {
		w.lastMessage++
	}
	return w.Inbox.Start(new(headerOf(h, w.lastMessage)), int(h.Size), head)
}

func (w *Wire) gotSegment(h *libfabric.Header, b []byte) error {
	m, place := w.segmented[h.ID], h.Control&libfabric.PlaceMask
	switch {
	case place == 0 || (m == nil) != (place == libfabric.First):
		return errors.New("it is a segment out of turn")
	case m != nil:
	case h.Size > maxSegmented:
		return errors.New("it begins a message of more than 1 GiB in segments, so FI_OFI_RXM_SAR_LIMIT is too high")
	case h.Size == 0:
		return errors.New("it is a segment of nothing")
	default:
		m = w.begin(h, int(h.Size))
		queue.Put(&w.segmented, h.ID, m)
	}
	if got, size := m.Head(); len(b) > size-got || (len(b) == size-got) != (place == libfabric.Last) {
		return errors.New("its message's segments do not add up")
	}
	if m.Put(b); place == libfabric.Last {
		delete(w.segmented, h.ID)
	}
	m.Got(len(b))
	return nil
}

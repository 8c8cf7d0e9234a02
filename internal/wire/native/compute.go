package native

import (
	"encoding/binary"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wire"
)

// A computation is done by the target's weft, in its turn among the packets. The earlier values
// come back in the Result if they fit its word, and else as a hosted read's data would.

func (w *Wire) requestCompute(o *wire.Op) bool {
	c := memory.ComputationOf(o.Cmp)
	p := packet.Packet{Type: packet.Compute, ID: o.ID, W: [4]uint64{o.Target.Addr, uint64(o.Target.Key), o.Cmp, o.Data}}
	if o.Tallied {
		p.Flags = packet.FlagTallied
	}
	if c.Notifies && w.noticeCredit == 0 {
		w.Stall(o)
		return false
	} else if w.asked >= wire.MaxRequests || !w.emit(&p, o.Buf[:c.Values()]) {
		return false
	}
	if o.End = 0; c.Fetches && c.Len > len(o.Scratch) {
		o.End = c.Len
	}
	if c.Notifies {
		w.noticeCredit--
	}
	w.follow()
	w.Count(o)
	w.asked++
	o.MoveTo(nil, wire.AwaitResult)
	return true
}

// computed ends a computation that has been done.
func (w *Wire) computed(o *wire.Op, value uint64) {
	if o.End == 0 {
		copy(o.Buf, binary.LittleEndian.AppendUint64(o.Scratch[:0], value))
	}
	w.Finish(o, nil)
}

func (w *Wire) serveCompute(p *packet.Packet, values []byte) {
	c := memory.ComputationOf(p.W[2])
	if !c.Valid() || len(values) != c.Values() || w.reads >= wire.MaxRequests || c.Notifies && w.Inbox.NoticeRoom() == 0 {
		w.abuse("it asked for an atomic that makes no sense, or for too many")
		return
	}
	w.Source.Note(provider.Served)
	var row []byte
	r, v := w.Region(uint32(p.W[1]))
	if v == memory.OK {
		row, v = r.Slice(p.W[0], uint64(c.Len), c.Needs(r.Access))
	}
	if v == memory.OK && r.DirectWrite { // a flush by the adapter would miss what the processor stores
		v = memory.NoRight
	}
	var word [8]byte
	var long []byte // takes the earlier values, unless they fit in the word
	if v == memory.OK {
		var earlier []byte
		if c.Fetches && c.Len > len(word) {
			long = make([]byte, c.Len)
			earlier = long
		} else if c.Fetches {
			earlier = word[:]
		}
		v = r.Touch(func() { c.Apply(row, values, values[min(c.Len, len(values)):], earlier) })
	}
	switch {
	case v != memory.OK:
		if w.answer(p.ID, v, 0); c.Notifies {
			w.Inbox.SkipNotice()
		}
		return
	case long == nil:
		w.answer(p.ID, v, binary.LittleEndian.Uint64(word[:]))
	default:
		w.queueRead(hostedRead{id: p.ID, n: uint64(c.Len), earlier: long})
	}
	if p.Flags&packet.FlagTallied != 0 {
		w.report(r, c.Op != memory.Load)
	}
	if c.Notifies {
		w.Inbox.Notify(p.W[3], c.Len)
	}
}

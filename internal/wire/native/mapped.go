package native

import (
	"math"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
)

// maxNew bounds the regions that have been shown and not yet used, since their descriptors
// wait in a short queue.
const maxNew = 4

// A long message that lies in shared memory is copied once, by its receiver. Its head is
// only the slices in front of the last.
// The sender answers the Want with a Source, and the receiver says
// Fetched. If that falls short, for any reason, the rest goes as packets.
type mapped struct {
	shown   map[*memory.Region]shown
	showing int                 // sends that are the first from their region
	sources map[uint32]struct{} // the peer's keys that are attached
}

type shown struct {
	key     uint32
	offered bool // the peer has the descriptor, as far as is known
}

// mappable returns the region from which the peer may copy a message's last slice, or nil.
func (w *Wire) mappable(o *wire.Op) *memory.Region {
	if b := o.Last(); w.shared != nil && len(b) > w.Info.Eager && o.Len()-len(b) <= w.Info.Eager {
		if r := w.Regions.Find(b); r != nil && r.Map != nil && r.Map.Sealed && !r.Hosted {
			if _, granted := w.granted[r]; granted || r.Access&memory.Write == 0 {
				return r
			}
		}
	}
	return nil
}

func (w *Wire) issueSource(o *wire.Op) bool {
	s := w.shown[o.Region]
	if !s.offered {
		if w.showing == maxNew {
			return false
		}
		if s.key, s.offered = w.shared.Show(o.Region); !s.offered {
			o.Region = nil
			return true
		}
		queue.Put(&w.shown, o.Region, s)
		o.Shows = true
	}
	off := uint64(memory.SpanOf(o.Last()).Start-memory.SpanOf(o.Region.Buf).Start) - uint64(o.Head)
	if !w.emit(&packet.Packet{Type: packet.Source, ID: o.PeerOp, W: [4]uint64{off, uint64(len(o.Region.Buf)), uint64(s.key)}}, nil) {
		return false
	}
	if o.Shows {
		w.showing++
	}
	o.MoveTo(nil, wire.AwaitFetched)
	return true
}

func (w *Wire) gotFetched(p *packet.Packet) {
	o := w.Op(p.ID)
	if o == nil {
		return // abandoned meanwhile
	} else if o.Message != nil || o.Stage != wire.AwaitFetched || p.W[0] > uint64(o.End) {
		w.abuse("it copied a message that was not offered")
		return
	}
	if o.Shows {
		w.showing--
		w.Wake()
	}
	if o.Off = int(p.W[0]); o.Off == o.End {
		w.sentAll(o)
		return
	}
	if s, ok := w.shown[o.Region]; ok {
		w.shown[o.Region] = shown{key: s.key}
	}
	o.Region = nil
	w.aside(o, outQueues, wire.Moving)
}

func (w *Wire) gotSource(p *packet.Packet) {
	o := w.Op(p.ID)
	if w.shared == nil || o == nil || o.Message == nil || o.Stage != wire.Moving || o.Off >= o.End || p.W[1] > math.MaxInt64 {
		w.abuse("it named the source of a message that nothing asked for")
		return
	}
	o.Target, o.Remote.Len = provider.Target{Addr: p.W[0], Key: uint32(p.W[2])}, int64(p.W[1])
	w.aside(o, inQueues, wire.AwaitFetched)
}

// fetch copies the next piece of a transfer that has its Source.
func (w *Wire) fetch(o *wire.Op) bool {
	_, ok := w.sources[o.Target.Key]
	if !ok && len(w.sources) < maxRoutes && w.shared.Attach(provider.Target{Key: o.Target.Key}, o.Remote.Len) {
		queue.Put(&w.sources, o.Target.Key, struct{}{})
		ok = true
	}
	piece := o.Run(o.Off, min(o.End, o.Off+w.Limits.MaxTransfer))
	// Fetched would confirm what is to be thrown away.
	if ok = ok && !w.unreceivable(o.Message); ok && len(piece) == 0 { // its call has ended
		o.Advance(o.End - o.Off)
	} else if ok = ok && w.shared.Copy(provider.Read, piece, provider.Target{Addr: o.Target.Addr + uint64(o.Off), Key: o.Target.Key}); ok {
		w.Queued += len(piece)
		if o.Advance(len(piece)); o.Off < o.End {
			return true
		}
	}
	w.reply(packet.Packet{Type: packet.Fetched, ID: o.Message.ID, W: [4]uint64{uint64(o.Off)}})
	w.sendControl() // before the program can have the message, and perhaps exit
	if o.Node.Remove(); ok {
		o.Message.Filled()
	} else {
		w.dropSource(o.Target.Key) // its Revoke may have come before it was attached
	}
	return true
}

// hide makes sure that the peer delivers nothing that it copies from o's buffer from now on. Other
// messages that it is copying from that region go on as packets.
func (w *Wire) hide(o *wire.Op) {
	if o.Shows {
		w.showing--
	}
	if w.unshow(o.Region) {
		w.shared.Unshow(o.Region)
	}
}

// unshow tells the peer that it can no longer copy from r, and reports whether it could.
func (w *Wire) unshow(r *memory.Region) bool {
	s, ok := w.shown[r]
	if ok {
		delete(w.shown, r)
		w.reply(packet.Packet{Type: packet.Revoke, Flags: packet.FlagSource, ID: s.key})
	}
	return ok
}

func (w *Wire) dropSource(key uint32) {
	if _, ok := w.sources[key]; ok {
		delete(w.sources, key)
		w.shared.Detach(provider.Target{Key: key})
	}
}

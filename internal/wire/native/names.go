package native

import (
	"cmp"
	"math"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// The first use of a 64-bit key on a connection asks the peer for the handle that it stands for.
// A random key never stands for another region, so nobody need hear that it has closed. A chosen
// one is taken back before it can be chosen again.
type naming struct {
	names  map[uint64]*name
	chosen map[*memory.Region]uint64 // this side's, that the peer has asked for
}

type name struct {
	answered bool
	verdict  memory.Verdict
	asker    uint64 // the birth of the operation, for which alone a refusal holds
	origin   uint64
	remote   packet.Remote
}

// resolve gives o the handle for its key, or an error. It reports false if o has to wait.
func (w *Wire) resolve(o *wire.Op) bool {
	key := o.Remote.AdapterBase
	switch n := w.names[key]; {
	case w.revision == 0:
		o.Err = errOldPeer
	case n != nil && !n.answered:
		return false
	case n == nil || n.verdict != memory.OK && n.asker != o.Born:
		w.askName(key, o.Born)
		return false
	case n.verdict != memory.OK:
		delete(w.names, key)
		o.Err = errs.New(errs.ErrAccess, "use a key that this peer has given out, while its region is open",
			"access refused: the peer has no region with this key: it is wrong, or the region has been closed")
	default:
		o.Err = n.aim(o)
	}
	o.TurnedDown = o.Err != nil
	return true
}

func (n *name) aim(o *wire.Op) error {
	far, need, size, addr := n.remote, o.Kind.Needs(), int64(len(o.Buf)), o.Target.Addr
	switch c := memory.ComputationOf(o.Cmp); {
	case o.Kind == work.Compute:
		need, size = c.Needs(far.Access), int64(c.Len)
	case o.Kind == work.Flush:
		size = int64(o.Data)
	case o.Kind.Word():
		size = 8
	}
	switch off := int64(addr - n.origin); {
	case far.Access&need != need:
		return errs.New(errs.ErrAccess, "its owner must register it with "+need.String(), "access refused: the region grants %v", far.Access)
	case !far.Holds(off, size):
		return errs.New(errs.ErrRange, "keep the address and length within the region",
			"out of range: %d bytes at address %#x, in a region of %d bytes that starts at %#x", size, addr, far.Len, n.origin)
	case o.Kind.Word() && off%8 != 0:
		return refused(memory.Misaligned)
	default:
		far.Counted = far.Counted && o.Remote.Counted
		o.Aim(&far, off)
		o.Tallied = far.Counted && !o.Kind.Writes() && o.Kind != work.Flush
	}
	return nil
}

func (w *Wire) askName(key, born uint64) {
	if !w.emit(&packet.Packet{Type: packet.Name, W: [4]uint64{key}}, nil) {
		return
	}
	for other, n := range w.names {
		if len(w.names) < maxRoutes {
			break
		} else if n.answered {
			delete(w.names, other)
		}
	}
	queue.Put(&w.names, key, &name{asker: born})
}

// describe fills in the answer to a Name.
func (w *Wire) describe(p *packet.Packet) {
	key, names := p.W[0], cmp.Or(w.Profile.Names, &w.Regions.Names)
	n, v := names.Find(key)
	if p.Flags = uint8(v) << packet.VerdictShift; v != memory.OK {
		return
	}
	r := n.Region
	if p.Flags |= uint8(r.Access); r.Counter != nil || names.Counted.Load() {
		p.Flags |= packet.FlagCounted
	}
	if p.ID, p.W = r.Key, [4]uint64{key, r.Base, uint64(len(r.Buf)), n.Origin}; n.Chosen {
		queue.Put(&w.chosen, r, key)
	}
}

func (w *Wire) gotNamed(p *packet.Packet) {
	n := w.names[p.W[0]]
	if n == nil || n.answered || p.W[2] > math.MaxInt64 {
		w.abuse("it described a key that was not asked about")
		return
	}
	n.answered, n.verdict, n.origin = true, memory.Verdict(p.Flags>>packet.VerdictShift), p.W[3]
	n.remote = packet.Remote{Known: true, Domain: w.PeerID, Key: p.ID, Base: p.W[1], Len: int64(p.W[2]),
		Access: memory.Access(p.Flags) & memory.AllAccess, Counted: p.Flags&packet.FlagCounted != 0}
	w.Wake()
}

// unname takes back a chosen key, if the peer knows one for r.
func (w *Wire) unname(r *memory.Region) {
	if key, ok := w.chosen[r]; ok {
		delete(w.chosen, r)
		w.reply(packet.Packet{Type: packet.Unname, ID: r.Key, W: [4]uint64{key}})
		w.awaitRevoked(r.Key)
		w.Hurry()
	}
}

func (w *Wire) gotUnname(p *packet.Packet) {
	if n := w.names[p.W[0]]; n != nil && n.answered {
		delete(w.names, p.W[0])
	}
	w.reply(packet.Packet{Type: packet.Revoked, Receives: unprepared, ID: p.ID})
}

// report tells of a peer's access, if somebody counts them.
func (w *Wire) report(r *memory.Region, changed bool) {
	if served := w.Profile.Served; served != nil {
		served(r, changed)
	}
}

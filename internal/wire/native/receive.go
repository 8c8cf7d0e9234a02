package native

import (
	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/ring"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// Progress pulls packets from the ring, if there is one. Any other queue pair delivers them.
func (w *Wire) Progress() (provider.Activity, error) {
	if w.Ring == nil {
		did, err := w.poll()
		if did&provider.Heard != 0 && !w.telling && w.Stream != nil {
			w.tellSoon()
		}
		return w.Proceed(did, err)
	}
	did := provider.Activity(0)
	for budget := ring.Size; budget > 0 && (did == 0 || w.More()); did = provider.Moved | provider.Heard {
		if n, empty := w.Inbox.Pull(w.Ring); n > 0 {
			w.Arrived += uint64(n)
			if w.Source.Polled(n - 1); empty {
				budget = 0
			}
			continue
		} else if empty {
			break
		}
		b, tag, kind := w.Ring.Peek()
		if kind == ring.None {
			break
		} else if kind == ring.Packet {
			w.gotRecord(b)
		} else {
			w.gotBare(tag, b)
		}
		w.Ring.Skip()
		budget -= len(b) + 64
	}
	if did == 0 {
		return w.Proceed(0, w.shared.Check())
	}
	return w.Proceed(did, nil)
}

// gotRecord is Packet for a ring, which may have its own way to copy a long piece.
func (w *Wire) gotRecord(b []byte) {
	if memory.Crosses(len(b)) {
		if room := w.Place(b[:packet.PieceHeader], len(b)-packet.PieceHeader); room != nil {
			memory.Cross(room, b[packet.PieceHeader:])
			w.Placed()
			return
		}
	}
	w.Packet(b)
}

// count does the accounting for any packet. One that follows another in a bundle has taken no receive.
func (w *Wire) count(p *packet.Packet) {
	if w.Limits.Receives > 0 && !w.unbundling {
		if w.owedReceives++; w.receivesDue() {
			w.Freed()
		}
	}
	if p.Receives > 0 {
		w.WakeIf(w.slots <= 1)
		w.slots = min(w.slots+int(p.Receives&^packet.Bundled), handshake.MaxReceives)
	}
}

func (w *Wire) Packet(b []byte) bool {
	for len(w.unread.Rest) > 0 && !w.Broken() { // a halt has ended within this poll, or the connection is failing
		w.readRun()
	}
	if w.bundles && packet.IsBundle(b) {
		w.gotBundle(b)
	} else {
		w.gotPacket(b)
	}
	return !w.behind && w.More()
}

func (w *Wire) gotPacket(b []byte) {
	var p packet.Packet
	payload, ok := p.Parse(b)
	if !ok {
		w.abuse("it sent a packet that is too short")
		return
	}
	switch w.count(&p); {
	case p.Type != packet.Message && p.Type != packet.Tagged:
		w.dispatch(&p, payload)
		w.Arrived++
	case p.Flags == 0:
		w.gotBare(p.W[0], payload)
	case p.Flags&packet.FlagRun != 0:
		w.gotRun(&p, payload)
	default:
		var h inbox.Header
		if payload, ok = w.open(&h, &p, p.W[0], payload); ok {
			w.gotMessage(&h, payload)
		}
		w.Arrived++
	}
}

func (w *Wire) dispatch(p *packet.Packet, payload []byte) {
	switch p.Type {
	case packet.Start:
		w.gotStart(p, payload)
	case packet.Head:
		if m := w.headOf(p, len(payload)); m != nil {
			m.Put(payload)
			w.gotHead(len(payload))
		}
	case packet.Want:
		w.gotWant(p)
	case packet.Fill:
		if o := w.fillRoom(p.ID, p.W[0], len(payload)); o != nil {
			o.Scatter(o.Off, payload)
			w.gotFill(o, len(payload))
		}
	case packet.Filled:
		w.gotFilled(p.ID)
	case packet.Source:
		w.gotSource(p)
	case packet.Fetched:
		w.gotFetched(p)
	case packet.Withdraw:
		w.gotWithdraw(p.ID)
	case packet.Taken:
		if o := w.Op(p.ID); o != nil && o.Stage == wire.AwaitTaken {
			w.Finish(o, nil)
		}
	case packet.Blocked:
		w.Inbox.Block()
	case packet.Credit:
		w.gotCredit(p)
	case packet.Notice:
		w.gotNotice(p, payload)
	case packet.Wrote:
		w.Source.Note(provider.Served)
		w.landed(p.ID, p.W[0], p.W[1])
	case packet.AckRequest:
		w.peerAckSeq, w.ackDue = p.ID, true
		w.Source.Note(provider.Served)
		w.Wake()
	case packet.Ack:
		w.gotAck(p)
	case packet.Refuse:
		w.gotRefuse(p.ID, memory.Verdict(p.W[0]))
	case packet.Write:
		w.serveWrite(p, payload)
	case packet.Read:
		w.gotRead(p)
	case packet.FetchAdd, packet.CompareSwap, packet.Store:
		w.serveWord(p)
	case packet.Compute:
		w.serveCompute(p, payload)
	case packet.Flush:
		w.serveFlush(p)
	case packet.Result:
		w.gotResult(p)
	case packet.Lookup:
		w.gotLookup(p)
	case packet.Grant:
		w.gotGrant(p)
	case packet.Revoke:
		w.gotRevoke(p)
	case packet.Revoked:
		w.gotRevoked(p.ID)
	case packet.Name:
		w.reply(packet.Packet{Type: packet.Named, Receives: unprepared, W: p.W})
	case packet.Named:
		w.gotNamed(p)
	case packet.Unname:
		w.gotUnname(p)
	case packet.Shut:
		w.gotShut(p.W[0])
	case packet.WasShut:
		w.gotWasShut(p.W[0])
	case packet.Widen:
		w.gotWiden(p.W[0])
	case packet.Narrow:
		w.gotNarrow(p.W[0])
	case packet.Closing:
		w.gotClosing()
	case packet.Bye:
		w.gotBye(p)
	default:
		if p.Type < packet.Optional {
			w.abuse("it sent a packet of an unknown type")
		}
	}
}

func (w *Wire) Place(head []byte, rest int) []byte {
	var p packet.Packet
	if payload, ok := p.Parse(head); !ok || len(payload) > 0 || w.Broken() {
		return nil
	}
	var room []byte
	var o *wire.Op
	switch p.Type {
	case packet.Head:
		if m := w.headOf(&p, rest); m != nil {
			room = m.Room(rest)
		}
	case packet.Fill:
		if o = w.fillRoom(p.ID, p.W[0], rest); o != nil {
			room = o.Run(o.Off, o.Off+rest)
		}
	}
	if len(room) != rest || rest == 0 {
		return nil
	}
	w.count(&p)
	w.placing, w.room = o, room
	return room
}

func (w *Wire) Placed() bool {
	o, n := w.placing, len(w.room)
	if w.placing, w.room = nil, nil; o != nil {
		w.gotFill(o, n)
	} else {
		w.gotHead(n)
	}
	w.Arrived++
	return w.More()
}

func (w *Wire) Done(id uint32, err error) {
	switch o := w.Op(id); {
	case id == wire.NoOp:
		w.proved()
	case o == nil:
	case o.Stage == wire.AwaitRecall:
		w.recalled(o)
		return
	case err != nil && o.Kind == work.Send:
		w.Break(err) // its receiver would take a message with a hole in it
	}
	w.Port.Done(id, err)
}

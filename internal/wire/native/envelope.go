package native

import (
	"encoding/binary"

	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/work"
)

// envelopeSize returns the bytes that e adds to a message's first packet.
func envelopeSize(e *work.Envelope) (n int) {
	if e.HasData {
		n += 8
	}
	if e.Ref != (work.Ref{}) {
		n += 8
	}
	return n
}

// beginMessage is begin for a message's first packet, a Start or a Tagged.
func (w *Wire) beginMessage(p *packet.Packet, e *work.Envelope, n int) ([]byte, bool) {
	if p.Type == packet.Tagged && e.Tag == 0 {
		p.Type = packet.Message
	}
	if e.HasData {
		p.Flags |= packet.FlagData
	}
	if e.Asks {
		p.Flags |= packet.FlagRequest
	} else if e.Answers() {
		p.Flags |= packet.FlagAnswer
	}
	words := envelopeSize(e)
	b, ok := w.begin(p, words+n)
	if !ok {
		return nil, false
	}
	if e.HasData {
		binary.LittleEndian.PutUint64(b, e.Data)
	}
	if ref := e.Ref.Number(); ref != 0 {
		binary.LittleEndian.PutUint64(b[words-8:], ref)
	}
	return b[words:], true
}

// open fills h in from a message's first packet, and returns the rest of the payload.
func (w *Wire) open(h *inbox.Header, p *packet.Packet, tag uint64, b []byte) (rest []byte, ok bool) {
	h.Tag, h.ID, h.Confirm = tag, p.ID, p.Flags&packet.FlagConfirm != 0
	if h.HasData = p.Flags&packet.FlagData != 0; h.HasData {
		if len(b) < 8 {
			w.abuse("it sent a message without its word of data")
			return nil, false
		}
		h.Data, b = binary.LittleEndian.Uint64(b), b[8:]
	}
	if p.Flags&(packet.FlagRequest|packet.FlagAnswer) == 0 {
		return b, true
	}
	var ref uint64
	if len(b) >= 8 {
		ref = binary.LittleEndian.Uint64(b)
	}
	if h.Ref, h.Asks = work.RefOf(ref), p.Flags&packet.FlagRequest != 0; ref == 0 || ref >= work.ClaimBit || h.Confirm && !h.Asks {
		w.abuse("it sent a request or an answer that makes no sense")
		return nil, false
	}
	return b[8:], true
}

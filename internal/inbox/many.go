package inbox

import "github.com/weft/weft/internal/work"

// A receive for many messages keeps its place among the others, and gives each message a piece
// of its buffer, which is a receive of its own. See work.Many.

// minPieces is how many messages any buffer may take. Empty ones would otherwise never fill it.
const minPieces = 1024

// dealer is what such a receive knows.
type dealer struct {
	dealt, pieces int
	least         int // with less left, it is full
}

// Deal makes r, which is posted and has not begun, a receive for many messages.
func (r *Receive) Deal(least int) { r.role, r.dealer = dealing, dealer{least: least} }

// deal returns the piece of r that m goes to. If m does not fit, it goes elsewhere and r is full.
func (s *Sender) deal(m *Message, r *Receive) *Receive {
	in, rest := s.in, r.Buf[r.dealt:]
	if r.pieces > 0 && m.size > len(rest) {
		r.complete(&work.Completion{})
		s.route(m, true)
		return nil
	}
	n := min(m.size, len(rest))
	piece := in.New(work.Recv, rest[:n], Match{From: s.peer, Alias: r.want.Alias}, r.Member(), work.PieceID(r.PostedAs(), r.dealt))
	piece.role = claimed
	r.dealt, r.pieces = r.dealt+n, r.pieces+1
	if in.unlist(r); len(rest)-n < r.least || r.pieces >= max(len(r.Buf), minPieces) {
		r.complete(&work.Completion{})
	} else {
		in.requeue(r)
	}
	return piece
}

// fill deals r the messages that are waiting, and reports whether it has room for more. It is then in no list.
func (in *Inbox) fill(r *Receive, inSink bool) bool {
	for h := r.Hold(); !h.Over(); {
		m := in.messageFor(&r.want)
		if m == nil {
			in.unlist(r)
			return true
		}
		in.unwait(m)
		from := m.from
		if from.offer(m, r); inSink {
			from.source.Kick()
		} else {
			from.wire.Hurry()
		}
	}
	return false
}

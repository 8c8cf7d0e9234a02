package inbox

import (
	"math/bits"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/race"
	"github.com/weft/weft/internal/work"
)

// giveBack ends the receive of a message that is arriving, and loses nothing: the message moves to
// memory of its own, and waits for another. A receive that has been overtaken is left to finish,
// since its message would then be out of order; giveBack reports that.
func (s *Sender) giveBack(m *Message, cause error) (finishing bool) {
	r := m.receive
	if m.fetching && !s.wire.Movable(m) {
		return false
	} else if s.overtaken(m) {
		return true
	}
	if m.spill == nil {
		buf := m.Buf()
		m.spill, m.wanted = make([]byte, max(len(buf), m.head, 1)), len(buf)
		if m.buffered != nil {
			buf = m.buffered
		}
		copy(m.spill, buf[:min(len(buf), max(m.got, m.Fetched))])
		s.wire.Moved(m)
		s.account.Copies.Add(m.size)
	}
	m.receive, r.msg = nil, nil
	if m.unbuffer(); m.wanted < m.size { // only its start has been asked for, so no receive can have it whole
		m.dropped = true
		r.complete(m.size, 0, m.tag, s.peer, s.account.Failure(work.Recv, errs.New(errs.ErrTruncated, "use a larger buffer, or RecvFunc",
			"%w while a message of %d bytes was being truncated to %d", cause, m.size, m.wanted)))
		return false
	}
	if m.match == s.matches {
		s.matches--
	}
	m.cost = min(m.size, s.window/4) + MessageCost // so that the window bounds their number
	s.owed -= m.cost
	r.Fail(cause)
	s.route(m, true)
	return false
}

// spilled follows the last byte of a message that was given back, and has no receive.
func (s *Sender) spilled(m *Message) {
	s.unmatch(m)
	if delete(s.partial, m.ID); m.dropped {
		if m.confirm {
			s.wire.Taken(m.ID)
		}
		s.free(m)
	}
}

// buffer makes room for the first n bytes of the head, and keeps what has come.
func (m *Message) buffer(n int) {
	if m.buffered == nil {
		m.from.account.Copies.Add(m.head)
	}
	if n <= len(m.inline) {
		m.buffered = m.inline[:n]
		return
	}
	larger := getBuffer(n)
	if copy(*larger, m.buffered[:m.got]); m.pooled != nil {
		putBuffer(m.pooled)
	}
	m.pooled, m.buffered = larger, (*larger)[:n]
}

// unbuffer moves what has been buffered to the receive, if there is one.
func (m *Message) unbuffer() {
	if m.receive != nil && m.buffered != nil {
		copy(m.receive.Buf, m.buffered[:m.got])
	}
	if m.pooled != nil {
		putBuffer(m.pooled)
	}
	m.buffered, m.pooled = nil, nil
}

// Buffers for messages that nobody is waiting for are pooled in sizes that go up
// by a quarter or less, so that a peer's credit bounds the memory behind it.
const maxPooled = 1 << 20

var buffers [4 * 21]race.Pool

func bufferClass(n int) (class, size int) {
	shift := max(bits.Len(uint(n-1)), 3) - 3
	steps := (n-1)>>shift + 1
	return 4*shift + steps, steps << shift
}

func getBuffer(n int) *[]byte {
	size := n
	if n <= maxPooled {
		var class int
		class, size = bufferClass(n)
		if b, _ := buffers[class].Get().(*[]byte); b != nil {
			return b
		}
	}
	b := make([]byte, size)
	return &b
}

func putBuffer(b *[]byte) {
	if len(*b) <= maxPooled {
		class, _ := bufferClass(len(*b))
		buffers[class].Put(b)
	}
}

package inbox

import (
	"math/bits"

	"github.com/weft/weft/internal/race"
)

// giveBack ends the receive of a message that is arriving, and loses nothing: the message moves to
// memory of its own, and waits for another. It reports true and leaves the receive to finish if the
// message would then be out of order, or if it does not fit.
func (s *Sender) giveBack(m *Message, cause error) (finishing bool) {
	r := m.receive
	if m.fetching && !s.wire.Movable(m) {
		return false
	} else if s.overtaken(m) || len(m.Buf()) < m.size {
		return true
	}
	if m.spill == nil {
		from := r.Buf
		if m.buffered != nil {
			from = m.buffered
		}
		m.spill = make([]byte, m.size)
		copy(m.spill, from[:max(m.got, m.Fetched)])
		s.wire.Moved(m)
		s.account.Copies.Add(m.size)
	}
	m.receive, r.msg = nil, nil
	if m.unbuffer(); m.match == s.matches {
		s.matches--
	}
	m.cost = min(m.size, s.window/4) + MessageCost // so that the window bounds their number
	s.owed -= m.cost
	r.Fail(cause)
	s.route(m, true)
	return false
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

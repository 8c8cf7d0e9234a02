package inbox

import (
	"math/bits"

	"github.com/weft/weft/internal/race"
)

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
		m.receive.Scatter(0, m.buffered[:m.got])
	}
	if m.pooled != nil {
		putBuffer(m.pooled)
	}
	m.buffered, m.pooled = nil, nil
}

// Buffers for messages that nobody is waiting for are pooled in sizes that go up
// by a quarter or less, so that a peer's credit bounds the memory behind it.
const maxPooled = 4 << 20

var buffers [4 * 23]race.Pool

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

package packet

import "encoding/binary"

// A Message or Tagged with FlagRun holds several messages. Its id is the length of the first.
// Each of the others follows 16 bits, which are its length and newTag; with that, a word
// comes between, the tag from there on.
const (
	newTag = 1 << 15
	// MaxRun is the longest packet that is a run.
	MaxRun = 8 << 10
)

// RunRoom returns what a message of n bytes adds to a run whose last tag may be another.
func RunRoom(n int, tagged bool) int {
	if tagged {
		return 10 + n
	}
	return 2 + n
}

// AddToRun puts a message in the last RunRoom bytes of p, which has so far been a run or one message with no flags.
func AddToRun(p []byte, tag uint64, tagged bool, b []byte) {
	at := len(p) - RunRoom(len(b), tagged)
	if p[1] == 0 {
		p[1] = FlagRun
		binary.LittleEndian.PutUint32(p[4:], uint32(at-HeaderSize-8*int(words[p[0]])))
	}
	length := uint16(len(b))
	if tagged {
		length |= newTag
		binary.LittleEndian.PutUint64(p[at+2:], tag)
	}
	binary.LittleEndian.PutUint16(p[at:], length)
	copy(p[len(p)-len(b):], b)
}

// Run is what follows a message in a run, and that message's tag.
type Run struct {
	Rest []byte
	Tag  uint64
}

// Next returns the next message, and leaves its tag in r. It reports false if Rest holds no whole one.
func (r *Run) Next() ([]byte, bool) {
	b := r.Rest
	if len(b) < 2 {
		return nil, false
	}
	n := int(binary.LittleEndian.Uint16(b))
	if b = b[2:]; n&newTag != 0 {
		if len(b) < 8 {
			return nil, false
		}
		r.Tag, b, n = binary.LittleEndian.Uint64(b), b[8:], n&^newTag
	}
	if n > len(b) {
		return nil, false
	}
	r.Rest = b[n:]
	return b[:n:n], true
}

package work

import (
	"slices"

	"github.com/weft/weft/internal/memory"
)

// Vector is an operation's buffer: Buf, and any slices that follow it. An offset counts
// through them all. Finding one is quick if it is near the last.
type Vector struct {
	Buf       []byte
	more      [][]byte // none is empty
	rest      int      // their bytes
	at, start int      // one of them, and the bytes of those before it
}

// Append adds slices at the end. It does not keep their list.
func (v *Vector) Append(more ...[]byte) {
	for _, b := range more {
		if len(b) > 0 {
			v.more, v.rest = append(v.more, b), v.rest+len(b)
		}
	}
}

// Reset leaves only buf.
func (v *Vector) Reset(buf []byte) {
	if v.Buf = buf; v.rest > 0 {
		clear(v.more)
		v.more, v.rest, v.at, v.start = v.more[:0], 0, 0, 0
	}
}

// Set gives v the slices of another.
func (v *Vector) Set(other *Vector) {
	v.Reset(other.Buf)
	v.Append(other.more...)
}

// Len returns the number of bytes.
func (v *Vector) Len() int { return len(v.Buf) + v.rest }

// Last returns the last slice.
func (v *Vector) Last() []byte {
	if v.rest > 0 {
		return v.more[len(v.more)-1]
	}
	return v.Buf
}

// Run returns the bytes from off up to end, or up to the end of their slice if that comes first.
func (v *Vector) Run(off, end int) []byte {
	if off < len(v.Buf) {
		return v.Buf[off:min(end, len(v.Buf))]
	}
	return v.later(off-len(v.Buf), end-off)
}

func (v *Vector) later(off, n int) []byte {
	if off >= v.rest {
		return nil
	}
	for off < v.start {
		v.at--
		v.start -= len(v.more[v.at])
	}
	for off >= v.start+len(v.more[v.at]) {
		v.start += len(v.more[v.at])
		v.at++
	}
	b := v.more[v.at][off-v.start:]
	return b[:min(n, len(b))]
}

// Scatter copies b to off, as far as it fits.
func (v *Vector) Scatter(off int, b []byte) {
	for n := 1; len(b) > 0 && n > 0; off, b = off+n, b[n:] {
		n = copy(v.Run(off, off+len(b)), b)
	}
}

// Gather fills b from off, as far as there are bytes.
func (v *Vector) Gather(b []byte, off int) {
	for n := 1; len(b) > 0 && n > 0; off, b = off+n, b[n:] {
		n = copy(b, v.Run(off, off+len(b)))
	}
}

// Flatten replaces several slices by one copy of them.
func (v *Vector) Flatten() {
	if v.rest > 0 {
		flat := make([]byte, v.Len())
		v.Gather(flat, 0)
		v.Reset(flat)
	}
}

// Overlaps reports whether any of the bytes lie in span.
func (v *Vector) Overlaps(span memory.Span) bool {
	in := func(b []byte) bool { return span.Overlaps(memory.SpanOf(b)) }
	return in(v.Buf) || slices.ContainsFunc(v.more, in)
}

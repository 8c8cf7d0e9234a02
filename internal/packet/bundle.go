package packet

import "encoding/binary"

// Bundled is set in the Receives of the first of several packets in one, a bundle. Each of the others follows its
// length, as in a Run, and the bundle ends with the length of the first. Lengths have 16 bits.
const Bundled = 1 << 15

// BundleRoom returns what a packet of n bytes adds to a bundle, or to a packet that is not yet one.
func BundleRoom(n int, first bool) int {
	if first {
		return n + 4
	}
	return n + 2
}

// AddToBundle returns the place of a packet of n bytes in b, which has just grown by BundleRoom.
func AddToBundle(b []byte, n int, first bool) []byte {
	at := len(b) - n - 4
	length := uint16(at)
	if first {
		b[3] |= Bundled >> 8
	} else {
		length = binary.LittleEndian.Uint16(b[at:])
	}
	binary.LittleEndian.PutUint16(b[at:], uint16(n))
	binary.LittleEndian.PutUint16(b[len(b)-2:], length)
	return b[at+2 : len(b)-2]
}

// IsBundle reports whether b is one.
func IsBundle(b []byte) bool { return len(b) >= HeaderSize && b[3]&(Bundled>>8) != 0 }

// SplitBundle returns a bundle's first packet and the others, or false if it has no room for its first.
func SplitBundle(b []byte) (first []byte, rest Run, ok bool) {
	end := len(b) - 2
	n := int(binary.LittleEndian.Uint16(b[end:]))
	if n > end {
		return nil, rest, false
	}
	return b[:n:n], Run{Rest: b[n:end]}, true
}

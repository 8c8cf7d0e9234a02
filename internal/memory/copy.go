package memory

// copyPiece is the most that is given to the built-in copy. From 1 MiB on that bypasses the
// cache on some processors, which takes three times as long if the bytes would have fitted.
const copyPiece = 256 << 10

// Copy copies all of src, which may be long, to dst. They do not overlap.
func Copy(dst, src []byte) { CopyPart(dst, src, len(src)) }

// CopyPart is Copy for one part of so many bytes in all.
func CopyPart(dst, src []byte, all int) {
	if all > copyPiece {
		copyLong(dst[:len(src)], src)
	} else {
		copy(dst, src)
	}
}

// Crosses reports whether this processor has a better way to copy n bytes to or from a ring.
func Crosses(n int) bool { return n >= 16<<10 && stringsCross }

// Cross is Copy for the bytes of one record, which takes that way if there is one.
func Cross(dst, src []byte) {
	if Crosses(len(src)) {
		moveString(dst[:len(src)], src)
	} else {
		copy(dst, src)
	}
}

func copyInPieces(dst, src []byte) {
	for at := 0; at < len(src); at += copyPiece {
		copy(dst[at:], src[at:min(at+copyPiece, len(src))])
	}
}

package memory

// copyPiece is the most that is given to one copy. From 1 MiB on, Go's bypasses the cache on
// some processors, which takes up to three times as long if the bytes would have fitted.
const copyPiece = 256 << 10

// Copy is the built-in copy, for slices that do not overlap and may be long.
func Copy(dst, src []byte) {
	for len(dst) > copyPiece && len(src) > copyPiece {
		copy(dst, src[:copyPiece])
		dst, src = dst[copyPiece:], src[copyPiece:]
	}
	copy(dst, src)
}

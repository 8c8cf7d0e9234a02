//go:build !amd64

package memory

var stringsCross = false

func copyLong(dst, src []byte)   { copyInPieces(dst, src) }
func moveString(dst, src []byte) { copy(dst, src) }

//go:build !amd64

package memory

func copyLong(dst, src []byte) { copyInPieces(dst, src) }

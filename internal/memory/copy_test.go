package memory

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestCopyMovesExactlyItsSource(t *testing.T) {
	src := make([]byte, 3*copyPiece+9)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src) // never fails
	defer func(was bool) { stringsCross = was }(stringsCross)
	stringsCross = true
	for name, move := range map[string]func(dst, src []byte){"Copy": Copy, "Cross": Cross, "in pieces": copyInPieces} {
		for _, n := range []int{0, 1, copyPiece, copyPiece + 1, 2 * copyPiece, len(src) - 1} {
			dst := make([]byte, n+6)
			if move(dst[3:], src[1:][:n]); !bytes.Equal(dst, append(append([]byte{0, 0, 0}, src[1:][:n]...), 0, 0, 0)) {
				t.Errorf("%s of %d bytes is wrong", name, n)
			}
		}
	}
}

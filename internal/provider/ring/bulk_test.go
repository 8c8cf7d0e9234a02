package ring

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"
)

func TestLongCopiesAreExactEitherWay(t *testing.T) {
	var r Ring
	rng, noise, all := rand.New(rand.NewPCG(1, 2)), make([]byte, MaxRecord+line), make([]byte, MaxRecord+2*line)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // never fails
	for i := range 6 * trial {
		if i >= 2*trial { // after the trials, each way wins in turn
			r.best = [2]time.Duration{time.Duration(20 * (i % 2)), 5}
		}
		b, at := noise[rng.IntN(line):][:minBulk+rng.IntN(MaxRecord-minBulk+1)], rng.IntN(line)
		want := make([]byte, len(all))
		copy(want[at:], b)
		clear(all)
		if r.copyBulk(all[at:][:len(b)], b); !bytes.Equal(all, want) {
			t.Fatalf("copy %d, of %d bytes to offset %d, is wrong", i, len(b), at)
		}
	}
}

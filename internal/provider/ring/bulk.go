package ring

import (
	"time"
	"unsafe"

	"github.com/weft/weft/internal/wait"
)

// Between processors that share a cache, long records cross fastest through it. Between
// others each line has to be taken back from the reader, and going round the cache is several
// times faster. Which holds can change at any moment, so the writer tries both now and then.
const (
	minBulk = MaxRecord / 2
	// A trial is a lap, to flush out the effect of the other way, and half a lap that is timed.
	lap, trial = Size / MaxRecord, 3 * Size / MaxRecord / 2
	trialEvery = 4096
)

type bulk struct {
	copies uint
	best   [2]time.Duration // for a MaxRecord: through the cache, and round it
}

// Copy fills reserved room.
func (r *Ring) Copy(room, b []byte) {
	if len(b) < minBulk {
		copy(room, b)
		return
	}
	turn := r.copies % trialEvery
	if r.copies++; turn >= 2*trial {
		fill(room, b, r.best[1] < r.best[0]*4/5) // the reader pays for going round too
		return
	}
	way, start := turn/trial, wait.Now()
	fill(room, b, way == 1)
	if took := (wait.Now() - start) * MaxRecord / time.Duration(len(b)); turn%trial <= lap || took < r.best[way] {
		r.best[way] = took
	}
}

func fill(room, b []byte, streaming bool) {
	if streaming {
		from := int(-uintptr(unsafe.Pointer(&room[0])) % line)
		to := from + (len(b)-from)&^(line-1)
		copy(room[:from], b)
		stream(room[from:to], b[from:to])
		room, b = room[to:], b[to:]
	}
	copy(room, b)
}

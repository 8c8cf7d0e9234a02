package ring

import (
	"time"
	"unsafe"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/wait"
)

// Between processors that share a cache, long records cross fastest through it. Between
// others each line has to be taken back from the reader, and going round the cache is several
// times faster. Which holds can change at any moment, so the writer tries both now and then.
// A processor that has memory.Cross does better than either.
const (
	minBulk = 16 << 10
	// A trial is a lap of the longest records, to flush out the effect of the other way, and a few copies that are timed.
	lap, trial = Size / MaxRecord, Size/MaxRecord + 8
	// Copies between trials. A writer that streams tries less often, since the other way is then very slow.
	cachedRun, streamedRun = 2 << 10, 8 << 10
)

type bulk struct {
	copies uint             // since the last trials began
	best   [2]time.Duration // for a MaxRecord: through the cache, and round it
}

// Copy fills reserved room.
func (r *Ring) Copy(room, b []byte) {
	if len(b) < minBulk || memory.Crosses(len(b)) {
		memory.Cross(room, b)
	} else {
		r.copyBulk(room, b)
	}
}

func (r *Ring) copyBulk(room, b []byte) {
	turn := r.copies
	if r.copies++; turn >= 2*trial {
		streaming := r.best[1] < r.best[0]/2 // the reader pays more for going round than the writer
		if fill(room, b, streaming); turn >= streamedRun || turn >= cachedRun && !streaming {
			r.copies = 0
		}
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

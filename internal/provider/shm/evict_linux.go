package shm

import (
	"slices"
	"time"

	"github.com/weft/weft/internal/memory"
)

// Once Close returns, none of the peer's writes may land, though the peer makes them itself.
// So a writer goes a chunk at a time. It names each in its busy word and then looks at the
// owner's state, while Close stores the state and then waits for the busy word to clear.
//
// A peer that is suspended in mid-copy never clears it. Then that chunk is taken from under
// it: the owner's mapping of it becomes a private copy. For the region's other peers it is a
// hole, which they reach by packets from then on. One that has too many finds the whole grant
// marked as moved.
const (
	chunkSize = 64 << 10 // a multiple of every size of page
	maxHoles  = 64
	moved     = 1 // in segment.grants; no key is this small

	// A peer that is only slow costs a hole, so Close is not held up for long. The others get
	// more time, since an atomic that is overtaken fails.
	closePatience = 10 * time.Millisecond
	holePatience  = 200 * time.Millisecond
)

// chunkAt names the chunk of a grant that holds an offset.
func chunkAt(key uint32, off uint64) uint64 { return off/chunkSize<<32 | uint64(key) }

// outwait waits until the peer has left a chunk, or any if that is 0. It returns the one that
// the peer is stuck in, or 0.
func (q *qp) outwait(chunk uint64, deadline time.Time) uint64 {
	for pause := time.Microsecond; ; pause = min(2*pause, time.Millisecond) {
		busy := q.theirs.busy.Load()
		if busy == 0 || chunk != 0 && busy != chunk || q.sock.ended() {
			return 0
		}
		if time.Now().After(deadline) {
			return busy
		}
		time.Sleep(pause)
	}
}

// shutOut makes sure that the peer of a closed queue pair writes no more.
func (q *qp) shutOut() {
	var stuck uint64
	if len(q.given) > 0 {
		stuck = q.outwait(0, time.Now().Add(closePatience))
	}
	p := q.provider
	p.mu.Lock()
	defer p.mu.Unlock()
	p.qps = slices.DeleteFunc(p.qps, func(other *qp) bool { return other == q })
	for g, key := range q.given {
		r, off := g.region, (stuck>>32)*chunkSize
		if key == uint32(stuck) && !g.shown && r.Access&memory.Write != 0 && !p.regions.Pinned && r.Map.FD() >= 0 &&
			off < uint64(len(r.Buf)) && !slices.Contains(r.Map.Private, int(off)) {
			p.unshare(r, int(off))
		}
	}
}

// unshare takes the chunk at off from all peers. It is called with p.mu held.
func (p *shm) unshare(r *memory.Region, off int) {
	writers := map[*qp]uint64{}
	for _, q := range p.qps {
		for _, g := range [...]grant{{r, false}, {r, true}} {
			if key, ok := q.given[g]; ok {
				if q.punch(key, off); !g.shown {
					writers[q] = chunkAt(key, uint64(off))
				}
			}
		}
	}
	deadline := time.Now().Add(holePatience)
	for q, chunk := range writers {
		q.outwait(chunk, deadline) // so that what it has begun is in the copy
	}
	if err := r.Map.Unshare(off, chunkSize); err != nil {
		p.logger.Warn("weft: a suspended peer may still finish a write to a region", "err", err)
	}
}

// punch tells the peer of a hole in a grant, and fill that it has none any more. They are
// called with the provider's lock held.
func (q *qp) punch(key uint32, off int) {
	for i := range q.mine.holes {
		if q.mine.holes[i].CompareAndSwap(0, chunkAt(key, uint64(off))) {
			q.mine.state.Or(holed)
			return
		}
	}
	q.mine.grants[key%maxGrants].Store(moved)
}

func (q *qp) fill(key uint32) {
	if q.mine.state.Load()&holed == 0 {
		return
	}
	left := false
	for i := range q.mine.holes {
		if hole := q.mine.holes[i].Load(); uint32(hole) == key {
			q.mine.holes[i].Store(0)
		} else if hole != 0 {
			left = true
		}
	}
	if !left {
		q.mine.state.And(^uint64(holed))
	}
}

package shm

import (
	"slices"
	"time"

	"github.com/weft/weft/internal/memory"
)

// Once Close returns, none of the peer's writes may land, though the peer makes
// them itself. So a writer stores the grant's key in its busy word and then looks
// at closed, while Close stores closed and then waits for the busy word to clear.
//
// A peer that is suspended in mid-copy never clears it. Then the region is taken
// from under it: the owner's mapping becomes a private copy, and the region's other
// peers find its grants marked as moved and use packets from then on. That is not
// done beside an adapter, which would go on reading and writing the old pages.
const (
	copyPatience = 200 * time.Millisecond
	moved        = 1 // in segment.grants; no key is this small

	lateWrite = "weft: a suspended peer may still finish a write to a region"
)

// outwait waits until the peer is in the middle of no copy, and returns 0; or the
// key that it is stuck on.
func (q *qp) outwait(deadline time.Time) uint32 {
	for pause := time.Microsecond; ; pause = min(2*pause, time.Millisecond) {
		key := q.theirs.busy.Load()
		if key == 0 || q.sock.ended() {
			return 0
		}
		if time.Now().After(deadline) {
			return key
		}
		time.Sleep(pause)
	}
}

// shutOut makes sure that the peer of a closed queue pair writes no more.
func (q *qp) shutOut() {
	var key uint32
	if len(q.given) > 0 {
		key = q.outwait(time.Now().Add(copyPatience))
	}
	p := q.provider
	p.mu.Lock()
	defer p.mu.Unlock()
	p.qps = slices.DeleteFunc(p.qps, func(other *qp) bool { return other == q })
	for g, k := range q.given {
		if r := g.region; k == key && !g.shown && r.Access&memory.Write != 0 && r.Map.FD() >= 0 {
			p.unshare(r)
		}
	}
}

// unshare is called with p.mu held.
func (p *shm) unshare(r *memory.Region) {
	if p.regions.Pinned {
		p.logger.Warn(lateWrite, "err", "an adapter holds its pages")
		return
	}
	var holders []*qp
	for _, q := range p.qps {
		for _, g := range [...]grant{{r, false}, {r, true}} {
			if key, ok := q.given[g]; ok {
				q.mine.grants[key%maxGrants].Store(moved)
				holders = append(holders, q)
			}
		}
	}
	deadline := time.Now().Add(copyPatience)
	for _, q := range holders {
		q.outwait(deadline) // so that what it has begun is in the copy
	}
	if err := r.Map.Unshare(); err != nil {
		p.logger.Warn(lateWrite, "err", err)
	}
}

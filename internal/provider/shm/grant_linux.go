package shm

import (
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/queue"
)

// A grant hands the peer a region's memfd. Its key is a slot of segment.grants
// and a count of that table's uses; the slot holds the key while the region is
// open. A peer that misses the closing, because it was suspended in mid-copy,
// writes only to a memfd that the owner has unmapped and never uses again.
const (
	maxGrants = 4096
	// maxOffers bounds the descriptors that wait for their Attach.
	maxOffers = 16
	// hostedWrites, among the rights in an offer, says that the owner serves whatever writes.
	hostedWrites memory.Access = 0x80
)

type grants struct {
	given     map[grant]uint32
	freeSlots []uint32
	uses      uint32

	offers   []message
	attached map[uint32]*attachment
	last     *attachment
}

// A region may be granted once with its own rights, and once for reading messages from.
type grant struct {
	region *memory.Region
	shown  bool
}

type attachment struct {
	key    uint32
	access memory.Access
	mem    []byte
}

func (q *qp) Grant(r *memory.Region) (provider.Target, bool) {
	key, ok := q.give(grant{r, false})
	return provider.Target{Key: key}, ok
}

func (q *qp) Show(r *memory.Region) (uint32, bool) { return q.give(grant{r, true}) }

func (q *qp) give(g grant) (key uint32, ok bool) {
	q.provider.mu.Lock()
	defer q.provider.mu.Unlock()
	r := g.region
	key, again := q.given[g]
	if q.err != nil || r.Hosted || r.Closed() || r.Map == nil || r.Map.FD() < 0 || !again && len(q.given) == maxGrants {
		return 0, false
	}
	if !again {
		if len(q.freeSlots) == 0 {
			q.freeSlots = append(q.freeSlots, uint32(len(q.given)))
		}
		q.uses = q.uses%(math.MaxUint32/maxGrants) + 1
		key = q.uses*maxGrants + q.freeSlots[len(q.freeSlots)-1]
	}
	access := r.Access
	if g.shown {
		// A descriptor that may be written can be opened again for writing, however it was passed.
		if _, granted := q.given[grant{r, false}]; access&memory.Write != 0 && !granted {
			return 0, false
		}
		access = memory.Read
	} else if q.provider.regions.Pinned && access&memory.Write != 0 {
		// Its pages could not be taken from under a suspended writer, since an adapter holds them.
		access = access&memory.Read | hostedWrites
	}
	if !q.sock.offer(key, access, r.Map.FD()) {
		return 0, false
	}
	if !again {
		queue.Put(&q.given, g, key)
		q.freeSlots = q.freeSlots[:len(q.freeSlots)-1]
		q.mine.grants[key%maxGrants].Store(key)
		for _, chunk := range r.Map.Private {
			q.punch(key, chunk)
		}
	}
	return key, true
}

func (q *qp) Revoke(r *memory.Region) {
	q.revoke(grant{r, false})
	q.Unshow(r)
}

func (q *qp) Unshow(r *memory.Region) { q.revoke(grant{r, true}) }

func (q *qp) revoke(g grant) {
	q.provider.mu.Lock()
	defer q.provider.mu.Unlock()
	if key, ok := q.given[g]; ok {
		delete(q.given, g)
		q.mine.grants[key%maxGrants].Store(0)
		q.freeSlots = append(q.freeSlots, key%maxGrants)
		q.fill(key)
	}
}

func (q *qp) offered(m message) {
	if q.offers = append(q.offers, m); len(q.offers) > maxOffers {
		_ = unix.Close(q.offers[0].fd)
		q.offers = slices.Delete(q.offers, 0, 1)
	}
}

func (q *qp) Attach(t provider.Target, size int64) bool {
	if q.err != nil {
		return false
	}
	q.look()
	i := slices.IndexFunc(q.offers, func(m message) bool { return m.key == t.Key })
	if i < 0 {
		return false
	}
	m := q.offers[i]
	q.offers = slices.Delete(q.offers, i, i+1)
	defer unix.Close(m.fd)
	mem, err := memory.MapSealed(m.fd, size, m.access&memory.Write != 0)
	if err != nil {
		return false
	}
	q.Detach(t)
	queue.Put(&q.attached, t.Key, &attachment{key: t.Key, access: m.access, mem: mem})
	return true
}

func (q *qp) Detach(t provider.Target) {
	if a := q.attached[t.Key]; a != nil {
		delete(q.attached, t.Key)
		q.last = nil
		memory.Unmap(a.mem)
	}
}

func (q *qp) closeGrants() {
	for key := range q.attached {
		q.Detach(provider.Target{Key: key})
	}
	for _, m := range q.offers {
		_ = unix.Close(m.fd)
	}
	q.grants = grants{}
}

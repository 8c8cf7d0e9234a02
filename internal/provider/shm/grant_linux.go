package shm

import (
	"encoding/binary"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/errs"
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
)

var (
	errRevoked   = errs.New(errs.ErrAccess, "get a new RemoteRegion from the peer", "access refused: the peer has closed the region")
	errNoRight   = errs.New(errs.ErrAccess, "get a new RemoteRegion from the peer", "access refused: the peer's region does not grant it")
	errOvertaken = errs.New(errs.ErrAccess, "read the word to see whether it was done",
		"the peer moved the region away from a suspended process during the atomic, whose outcome is unknown")
	errOutside = errs.New(errs.ErrRange, "get a new RemoteRegion from the peer", "out of range: the peer's region does not hold these bytes")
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
	}
	if !q.sock.offer(key, access, r.Map.FD()) {
		return 0, false
	}
	if !again {
		queue.Put(&q.given, g, key)
		q.freeSlots = q.freeSlots[:len(q.freeSlots)-1]
		q.mine.grants[key%maxGrants].Store(key)
	}
	return key, true
}

func (q *qp) Revoke(r *memory.Region) {
	q.provider.mu.Lock()
	defer q.provider.mu.Unlock()
	for _, g := range [...]grant{{r, false}, {r, true}} {
		if key, ok := q.given[g]; ok {
			delete(q.given, g)
			q.mine.grants[key%maxGrants].Store(0)
			q.freeSlots = append(q.freeSlots, key%maxGrants)
		}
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

func (q *qp) Post(w provider.Work) bool {
	if q.err != nil {
		return false
	}
	// If the peer has gone, Poll says so once it has delivered what came before.
	if err := q.do(w.Kind, w.Buf, w.Target, &w); err != errGone { //nolint:errorlint // this very value
		q.sink.Done(w.ID, err)
	}
	return true
}

func (q *qp) Copy(k provider.Kind, buf []byte, t provider.Target) bool {
	return q.err == nil && q.do(k, buf, t, nil) == nil
}

// do carries out a work at once. Only an atomic needs all of w.
func (q *qp) do(kind provider.Kind, buf []byte, t provider.Target, w *provider.Work) error {
	a := q.last
	if a == nil || a.key != t.Key {
		if a = q.attached[t.Key]; a == nil {
			return errRevoked
		}
		q.last = a
	}
	need := memory.Write | memory.Atomic
	switch kind {
	case provider.Write:
		need = memory.Write
	case provider.Read:
		need = memory.Read
	}
	off, size := t.Addr, uint64(len(a.mem))
	switch {
	case a.access&need != need:
		return errNoRight
	case off > size || uint64(len(buf)) > size-off || need&memory.Atomic != 0 && off%8 != 0:
		return errOutside
	}
	if kind != provider.Read {
		q.mine.busy.Store(a.key)
	}
	if !q.open(a) {
		q.mine.busy.Store(0)
		return q.whyNot(a)
	}
	switch there := a.mem[off:]; kind {
	case provider.Write:
		memory.Copy(there, buf)
	case provider.Read:
		memory.Copy(buf, there[:len(buf)])
	case provider.FetchAdd:
		binary.NativeEndian.PutUint64(buf, memory.Word(there).Add(w.Operand)-w.Operand)
	case provider.CompareSwap:
		binary.NativeEndian.PutUint64(buf, memory.CompareSwap(there, w.Compare, w.Operand))
	}
	// The copy comes before this store, and the store before the loads that follow: if they
	// find the region open, the copy was done and visible while it was.
	if q.mine.busy.Store(0); q.open(a) {
		return nil
	}
	if q.theirs.grants[a.key%maxGrants].Load() == moved && need&memory.Atomic != 0 {
		return errOvertaken // unlike a copy, it cannot be made again
	}
	return q.whyNot(a)
}

func (q *qp) open(a *attachment) bool {
	return q.theirs.grants[a.key%maxGrants].Load() == a.key && !q.peerGone()
}

// whyNot says why an attachment is not open.
func (q *qp) whyNot(a *attachment) error {
	if q.peerGone() {
		return errGone
	} else if q.theirs.grants[a.key%maxGrants].Load() == moved {
		return provider.ErrHosted
	}
	return errRevoked
}

package memory

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
)

// Mapping is zeroed, page-aligned memory outside Go's heap.
type Mapping struct {
	Bytes  []byte
	Sealed bool // it was made of a memfd
	// Private has the offsets given to Unshare. Whoever calls that guards it.
	Private []int

	fd   int
	open bool
}

// FD returns the memfd behind the mapping, or -1.
func (m *Mapping) FD() int {
	if !m.open {
		return -1
	}
	return m.fd
}

// Unmap frees a mapping that no user has seen.
func (m *Mapping) Unmap() {
	m.CloseFD()
	Unmap(m.Bytes)
}

// The addresses of the most recently freed mappings stay reserved, without
// memory behind them, so that a stale slice is refused instead of crashing the
// program or naming someone else's memory.
const (
	maxGraves     = 64
	maxGraveBytes = 1 << 30 << (^uint(0) >> 63 * 10) // 1 GiB, or 1 TiB with 64-bit addresses
)

type graveyard struct {
	bounds Span
	spans  []Span
}

var (
	graves   atomic.Pointer[graveyard]
	gravesMu sync.Mutex
	dying    []*Mapping // condemned, and still mapped
	buried   []*Mapping // freed, oldest first
)

// Stale reports whether b lies in a mapping that was condemned or lately freed.
func Stale(b []byte) bool {
	g := graves.Load()
	return g != nil && g.holds(b)
}

func (g *graveyard) holds(b []byte) bool {
	s := SpanOf(b)
	if !g.bounds.Overlaps(s) {
		return false
	}
	lo, hi := 0, len(g.spans)
	for lo < hi {
		if mid := (lo + hi) / 2; g.spans[mid].End <= s.Start {
			lo = mid + 1
		} else {
			hi = mid
		}
	}
	return lo < len(g.spans) && g.spans[lo].Overlaps(s)
}

// Condemn makes Stale true for the mapping, which stays usable until Free.
func (m *Mapping) Condemn() {
	gravesMu.Lock()
	defer gravesMu.Unlock()
	dying = append(dying, m)
	publishGraves()
}

// Free gives the memory back. Nothing may touch it any more.
func (m *Mapping) Free() error {
	m.CloseFD()
	err := m.discard()
	gravesMu.Lock()
	defer gravesMu.Unlock()
	dying = slices.DeleteFunc(dying, func(d *Mapping) bool { return d == m })
	buried = append(buried, m)
	keep, size := 0, 0
	for ; keep < min(len(buried), maxGraves); keep++ {
		if size += len(buried[len(buried)-1-keep].Bytes); size > maxGraveBytes {
			break
		}
	}
	old := slices.Clone(buried[:len(buried)-keep])
	buried = slices.Delete(buried, 0, len(old))
	publishGraves() // before the addresses can be handed out again
	for _, o := range old {
		Unmap(o.Bytes)
	}
	return err
}

func publishGraves() {
	var g graveyard
	for _, m := range slices.Concat(dying, buried) {
		g.spans = append(g.spans, SpanOf(m.Bytes))
	}
	if len(g.spans) == 0 {
		graves.Store(nil)
		return
	}
	slices.SortFunc(g.spans, func(a, b Span) int { return cmp.Compare(a.Start, b.Start) })
	g.bounds = Span{g.spans[0].Start, g.spans[len(g.spans)-1].End}
	graves.Store(&g)
}

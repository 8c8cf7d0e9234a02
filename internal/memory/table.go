package memory

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"slices"
	"sync"
)

// Table holds the open regions of one domain. It is safe for concurrent use.
type Table struct {
	// Pinned says that an adapter may hold the regions' pages, which must then stay
	// behind their addresses. It is set before the first Add.
	Pinned bool
	// Names has the 64-bit keys that a Go program has asked for.
	Names Names

	block cipher.Block

	mu      sync.RWMutex
	last    uint64
	byKey   map[uint32]*Region
	byAlias map[aliasKey]alias
	byStart *spanTree // also those that are closing
}

type aliasKey struct {
	provider string
	key      uint32
}

type alias struct {
	region *Region
	base   uint64
}

// NewTable returns an empty table with its own sequence of keys.
func NewTable() *Table {
	var secret [16]byte
	_, _ = rand.Read(secret[:])          // never fails
	block, _ := aes.NewCipher(secret[:]) // fails only for a wrong key size
	return &Table{block: block, byKey: map[uint32]*Region{}, byAlias: map[aliasKey]alias{}}
}

// Random returns 64 unpredictable bits.
func Random() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // never fails
	return binary.LittleEndian.Uint64(b[:])
}

// Add gives r its id, key and base, and opens it to peers.
func (t *Table) Add(r *Region) {
	r.Base = Random() >> 2 &^ 0xfff // leaves room to add any length
	t.mu.Lock()
	defer t.mu.Unlock()
	// Keys 0 and 1 are what iWARP stacks put in operations of no length.
	for r.Key <= 1 || t.byKey[r.Key] != nil {
		t.last++
		r.ID, r.Key = t.last, t.shuffle(uint32(t.last), 0, 1)
	}
	t.byKey[r.Key] = r
	t.byStart = t.byStart.with(r)
}

// Retire closes r to peers. Accesses under way end when their connection's lock
// is next released.
func (t *Table) Retire(r *Region) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.closed.Swap(true) {
		return
	}
	delete(t.byKey, r.Key)
	for _, k := range r.aliases {
		if t.byAlias[k].region == r {
			delete(t.byAlias, k)
		}
	}
}

// Remove retires r, if that is yet to be done, and forgets it. It may be called once.
func (t *Table) Remove(r *Region) {
	t.Retire(r)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byStart = t.byStart.without(r)
}

// Alias records the address and key that a provider's adapter has given r, until r is retired.
func (t *Table) Alias(r *Region, provider string, base uint64, key uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	k := aliasKey{provider, key}
	t.byAlias[k], r.aliases = alias{r, base}, append(r.aliases, k)
}

// ByAlias returns the region with an adapter's key, or nil, and the adapter's address of it.
func (t *Table) ByAlias(provider string, key uint32) (r *Region, base uint64) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	found := t.byAlias[aliasKey{provider, key}]
	return found.region, found.base
}

// Overlapping returns the regions, open or closing, that share a byte with b.
func (t *Table) Overlapping(b []byte) []*Region {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byStart.overlapping(SpanOf(b), nil)
}

// Lookup finds the open region with a key. The verdict is OK, Closed or BadKey.
func (t *Table) Lookup(key uint32) (*Region, Verdict) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if r := t.byKey[key]; r != nil {
		return r, OK
	}
	if id := uint64(t.shuffle(key, feistelRounds-1, -1)); id != 0 && id <= t.last {
		return nil, Closed
	}
	return nil, BadKey
}

// Find returns an open region that holds all of b, or nil.
func (t *Table) Find(b []byte) *Region {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byStart.find(SpanOf(b))
}

// Writable reports whether peers may change some byte of b.
func (t *Table) Writable(b []byte) bool {
	var found [4]*Region
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.ContainsFunc(t.byStart.overlapping(SpanOf(b), found[:0]), func(r *Region) bool { return r.Access&(Write|Atomic) != 0 })
}

const feistelRounds = 8

// shuffle is a secret permutation of 32 bits; running the rounds backwards
// undoes it. Keys are shuffled ids, so they cannot be guessed from one another,
// and a closed region's key can be told from a wrong one with nothing stored.
func (t *Table) shuffle(v uint32, round, step int) uint32 {
	l, r := uint16(v>>16), uint16(v)
	var b [aes.BlockSize]byte
	for range feistelRounds {
		b = [aes.BlockSize]byte{byte(round), byte(r), byte(r >> 8)}
		t.block.Encrypt(b[:], b[:])
		l, r = r, l^binary.LittleEndian.Uint16(b[:])
		round += step
	}
	return uint32(r)<<16 | uint32(l)
}

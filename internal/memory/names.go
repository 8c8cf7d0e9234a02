package memory

import (
	"sync"
	"sync/atomic"
)

// Names finds regions by keys of 64 bits, which is all that a libfabric program can pass to its
// peer. It is safe for concurrent use, and the zero value is empty.
type Names struct {
	// Counted has peers say when they have used a region. It is set before they ask for its key.
	Counted atomic.Bool

	mu  sync.RWMutex
	all map[uint64]Named
}

// Named is what such a key stands for.
type Named struct {
	Region *Region
	Origin uint64 // the address by which peers know its first byte
	// Chosen says that the program chose the key, and so may give it to another region later.
	Chosen bool
}

// Add gives n a random key, or if it is Chosen this one. It reports false if that is taken.
func (t *Names) Add(n Named, key uint64) (uint64, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for again := !n.Chosen; again; again = key+1 <= 1 || t.all[key].Region != nil { // libfabric has a meaning for all ones
		key = Random()
	}
	if t.all[key].Region != nil {
		return 0, false
	} else if t.all == nil {
		t.all = map[uint64]Named{}
	}
	t.all[key] = n
	return key, true
}

// Remove forgets a key.
func (t *Names) Remove(key uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.all, key)
}

// Find returns what a key stands for. The verdict is OK, Closed or BadKey.
func (t *Names) Find(key uint64) (Named, Verdict) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	switch n := t.all[key]; {
	case n.Region == nil:
		return n, BadKey
	case n.Region.Closed():
		return n, Closed
	default:
		return n, OK
	}
}

// Package memory keeps a domain's regions: their keys, the bounds and access
// checks made for peers, and the mappings behind allocated ones.
//
// Regions carry no reference count. Whoever touches one for a peer does so under
// a connection's lock and checks it again each time it has let go of that lock;
// closing marks the region and then passes through every connection's lock.
package memory

import (
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/internal/race"
)

// Access is a set of rights that peers have to a region.
type Access uint8

// The rights, as they are numbered on the wire.
const (
	Read Access = 1 << iota
	Write
	Atomic
	Flush

	AllAccess = Read | Write | Atomic | Flush
)

func (a Access) String() string {
	var names []string
	for i, name := range []string{"RemoteRead", "RemoteWrite", "RemoteAtomic", "RemoteFlush"} {
		if a&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	if names == nil {
		return "Local"
	}
	return strings.Join(names, "|")
}

// Verdict is the outcome of checking a peer's access.
type Verdict uint8

// The verdicts, as they are numbered on the wire.
const (
	OK          Verdict = iota
	Closed              // the key named a region that has been closed
	BadKey              // the key never named a region
	NoRight             // the region does not grant this access
	OutOfBounds         // the range is not inside the region
	Volatile            // the region cannot be persisted
	SyncFailed          // its storage has failed
	Misaligned          // the word is not at a multiple of 8
	NotAdapter          // only an adapter does the region's atomics, and this one did not come by it
	Unpinned            // the region must not be hosted, and the connection's adapter will not take it
	Faulted             // the system could not supply a page of the region
)

// Region is a piece of memory that peers can name. Its fields never change once it has a handle.
type Region struct {
	ID      uint64 // never reused within its table
	Key     uint32 // the software key
	Base    uint64 // the software address of Buf[0]; random, and a multiple of 8
	Buf     []byte
	Access  Access
	Hosted  bool     // never hand it to an adapter or map it into a peer
	Counter *Counter // nil unless its writes are counted
	Syncer  *Syncer  // nil unless it is durable
	OnFault func()   // nil unless Buf may fault
	Map     *Mapping // nil unless weft allocated Buf

	DirectWrite bool // an adapter may flush it without the Syncer
	Required    bool // an adapter that will not take it is an error
	Relaxed     bool // an adapter may place writes to it in any order
	// AdapterAtomics says that one adapter is to do all its atomics, if it has been pinned on one that can.
	AdapterAtomics bool
	// Borrowed says that local operations may go on using Buf once it has closed. It is set before any uses it.
	Borrowed bool

	Declined atomic.Bool // an adapter would not take it

	atomics atomic.Value // the adapter that does them
	closed  atomic.Bool
	faulted atomic.Bool
	aliases []aliasKey // guarded by its table
}

// Closed reports whether the region has been retired.
func (r *Region) Closed() bool { return r.closed.Load() }

// ClaimAtomics reports whether adapter is the first to have asked.
func (r *Region) ClaimAtomics(adapter any) bool {
	return r.atomics.CompareAndSwap(nil, adapter) || r.atomics.Load() == adapter
}

// Slice returns the n bytes at software address addr if a peer that needs the
// given rights may touch them. None of the arguments is trusted.
func (r *Region) Slice(addr, n uint64, need Access) ([]byte, Verdict) {
	off, size := addr-r.Base, uint64(len(r.Buf))
	switch {
	case r.closed.Load():
		return nil, Closed
	case r.Access&need != need:
		return nil, NoRight
	case off > size || n > size-off:
		return nil, OutOfBounds
	case need&Atomic != 0 && r.AdapterAtomics:
		return nil, NotAdapter
	case need != Read && r.faulted.Load():
		return nil, Faulted
	}
	return r.Buf[off : off+n : off+n], OK
}

// Span is a range of this process's addresses, from Start up to End.
type Span struct{ Start, End uintptr }

// SpanOf returns the addresses that b covers.
func SpanOf(b []byte) Span {
	p := uintptr(unsafe.Pointer(unsafe.SliceData(b)))
	return Span{p, p + uintptr(len(b))}
}

// Overlaps reports whether s and t share an address.
func (s Span) Overlaps(t Span) bool { return max(s.Start, t.Start) < min(s.End, t.End) }

// Contains reports whether all of t lies in s.
func (s Span) Contains(t Span) bool { return s.Start <= t.Start && t.End <= s.End }

// Word returns the first 8 bytes of b, which must be aligned, as an atomic.
func Word(b []byte) *race.Word { return (*race.Word)(unsafe.Pointer(&b[:8][0])) }

// CompareSwap stores next in Word(b) if it holds want, and returns what it held.
func CompareSwap(b []byte, want, next uint64) uint64 {
	for w := Word(b); ; {
		if old := w.Load(); old != want || w.CompareAndSwap(want, next) {
			return old
		}
	}
}

package packet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/weft/weft/internal/memory"
)

// Remote is what a peer needs to know of a region.
type Remote struct {
	Domain, ID uint64 // both zero for a foreign peer's region
	Len        int64
	Base       uint64
	Key        uint32
	Access     memory.Access
	Counted    bool
	Durable    bool
	Known      bool // false only in the zero value

	// How foreign peers of the owner's adapter name the region, if it is pinned.
	Adapter     Adapter
	AdapterKey  uint32
	AdapterBase uint64
}

// Adapter says whose address and key an entry of a marshalled Remote holds.
type Adapter uint32

// The adapters, as they are numbered in a marshalled Remote.
const (
	Software Adapter = iota
	Verbs
	NetDirect
	// ByKey says that all that is known of the region is its 64-bit key, which is in AdapterBase.
	ByKey        Adapter = 0xfffe
	OtherAdapter Adapter = 0xffff
)

// standard reports whether a is an RDMA adapter, whose keys mean the same on every system.
func (a Adapter) standard() bool { return a == Verbs || a == NetDirect }

// Keyed returns the handle for a 64-bit key. Offsets are then addresses from the region's origin, and
// Counted says only that an operation counts if the region does.
func Keyed(key uint64) Remote {
	return Remote{Known: true, Counted: true, Adapter: ByKey, AdapterBase: key}
}

// Same reports whether two handles name one region.
func (r *Remote) Same(other *Remote) bool {
	return r.Key == other.Key && r.Base == other.Base && r.Domain == other.Domain && r.AdapterBase == other.AdapterBase
}

// Holds reports whether the n bytes at off lie in the region.
func (r *Remote) Holds(off, n int64) bool {
	return off >= 0 && off <= r.Len && n >= 0 && n <= r.Len-off
}

// Allows reports whether the region is a domain's, grants a right and holds the n bytes at off.
func (r *Remote) Allows(domain uint64, need memory.Access, off int64, n int) bool {
	return r.Domain == domain && r.Access&need != 0 && r.Holds(off, int64(n))
}

// Raw returns the address and key by which a foreign peer of an adapter names r.
func (r *Remote) Raw(a Adapter) (addr uint64, key uint32, ok bool) {
	switch {
	case r.Adapter == ByKey:
	case a == Software || r.Domain == 0:
		return r.Base, r.Key, r.Known
	case a == r.Adapter, a.standard() && r.Adapter.standard():
		return r.AdapterBase, r.AdapterKey, true
	}
	return 0, 0, false
}

// A marshalled Remote, with little-endian numbers:
//
//	0         1        2         4        12          20       28
//	| version | rights | entries | domain | region id | length | entry ... |
//
//	0         4     8         16
//	| adapter | key | address |
//
// The first entry is the software one. Unknown rights and entries after the
// second are ignored.
const (
	remoteVersion = 1
	remoteCounted = 0x80 // among the rights
	remoteDurable = 0x40
	remoteHeader  = 28
	remoteEntry   = 16
)

// Append appends r's binary form to b. The zero Remote has no entries.
func (r *Remote) Append(b []byte) []byte {
	le := binary.LittleEndian
	var entries uint16
	if r.Known {
		entries++
	}
	if r.Adapter != Software {
		entries++
	}
	rights := byte(r.Access)
	if r.Counted {
		rights |= remoteCounted
	}
	if r.Durable {
		rights |= remoteDurable
	}
	b = le.AppendUint16(append(b, remoteVersion, rights), entries)
	b = le.AppendUint64(le.AppendUint64(le.AppendUint64(b, r.Domain), r.ID), uint64(r.Len))
	if entries > 0 {
		b = le.AppendUint64(le.AppendUint32(le.AppendUint32(b, uint32(Software)), r.Key), r.Base)
	}
	if entries > 1 {
		b = le.AppendUint64(le.AppendUint32(le.AppendUint32(b, uint32(r.Adapter)), r.AdapterKey), r.AdapterBase)
	}
	return b
}

// ParseRemote decodes what Append made.
func ParseRemote(b []byte) (Remote, error) {
	le := binary.LittleEndian
	if len(b) > 0 && b[0] != remoteVersion {
		return Remote{}, fmt.Errorf("it has version %d, and this weft reads version %d", b[0], remoteVersion)
	}
	if len(b) < remoteHeader {
		return Remote{}, fmt.Errorf("it is cut short at %d bytes", len(b))
	}
	entries := int(le.Uint16(b[2:]))
	if want := remoteHeader + entries*remoteEntry; len(b) != want {
		return Remote{}, fmt.Errorf("it has %d bytes where its header promises %d", len(b), want)
	}
	if entries == 0 {
		return Remote{}, nil
	}
	e := b[remoteHeader:]
	if le.Uint64(b[20:]) > math.MaxInt64 || Adapter(le.Uint32(e)) != Software {
		return Remote{}, errors.New("its length or first entry is impossible")
	}
	r := Remote{Known: true, Counted: b[1]&remoteCounted != 0, Durable: b[1]&remoteDurable != 0,
		Access: memory.Access(b[1]) & memory.AllAccess,
		Domain: le.Uint64(b[4:]), ID: le.Uint64(b[12:]), Len: int64(le.Uint64(b[20:])),
		Key: le.Uint32(e[4:]), Base: le.Uint64(e[8:])}
	if e = e[remoteEntry:]; entries > 1 && Adapter(le.Uint32(e)) != Software {
		r.Adapter, r.AdapterKey, r.AdapterBase = Adapter(le.Uint32(e)), le.Uint32(e[4:]), le.Uint64(e[8:])
	}
	return r, nil
}

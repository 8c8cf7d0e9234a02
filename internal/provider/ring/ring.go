// Package ring carries records both ways between two processes that share memory. Each side
// writes only its own Half, and trusts nothing in the other. It is a concrete type outside any
// provider so that a wire can put and take a message in one direct call.
//
// Positions count bytes from the ring's first use. A record is a header and its bytes:
//
//	63           32 31        30   29 28      0
//	| position / 8 | present | kind  | length |
//
// Short records are packed, up to four to a cache line, since a stream of them costs what its
// lines cost. After a longer one the next starts on a line. The reader polls the header where
// the next record will be, so a record costs it only the lines that hold it. A wrap record
// sends it to the ring's start. Old headers carry another position; old payload could look
// like anything, so the writer checks the place of the next header and clears it if it would
// be mistaken for one.
//
// Memory order. Go's atomics are sequentially consistent: a store is a release (STLR on
// arm64), a load an acquire (LDAR), and neither passes another atomic. On amd64 Put gets the same
// from a plain store of the header and a fence, which is an atomic store to another word.
//   - The writer fills the record and clears the next header before it stores the header. The
//     reader loads the header before it reads the record or the next header. So it sees both
//     as they were left.
//   - The reader is done with a record before it stores Read, and the writer loads Read before
//     it reuses the space. So no record changes while it is being read.
//   - A side that parks stores Sleep and then looks at the ring (or at Read) again; the other
//     stores a header (or Read) and then loads Sleep. No load passes the store before it, so
//     at least one sees the other, and no wake-up is lost.
//   - The fence can be a fifth of what a short message costs. So once neither side has slept for
//     a while, Put leaves it to the next Flush or Sleep. A side that is not asleep has to poll its
//     queue pair, and so makes one of those soon.
//   - A copy into a granted region comes before the next header's store, so it is visible to
//     whoever sees that record.
package ring

import (
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/internal/race"
)

const (
	// Size is the number of bytes each way. Long records cross twice as fast if a lap outlasts the
	// reader's second-level cache, so that the writer need not take its lines back from there.
	Size = 1 << 20
	// MaxRecord is the most that a record holds.
	MaxRecord = 64 << 10

	line = 64
	// maxPacked is the longest record, with its header, that shares a line with the next.
	maxPacked = 32
	// A ring whose reader keeps up starts over after this much, so that a connection with
	// only small records touches few pages.
	shortLap = 16 << 10
	// tellEvery is how far a reader goes before it says so.
	tellEvery = 4 << 10

	headerSize = 8
	present    = 1 << 31
	kindShift  = 29
	lengthMask = 1<<kindShift - 1
)

// Kind is what a record holds.
type Kind uint8

// The kinds.
const (
	None    Kind = iota // from Peek, no record; in a header, a wrap
	Packet              // a queue pair's packet
	Message             // a message with the tag of the last, which at first is 0
	Tagged              // a tag, and then a message
)

// Half is one side's memory. Words that change at different times are 128 bytes apart, for
// processors that fetch lines in pairs.
type Half struct {
	Sleep atomic.Uint64 // nonzero while this side wants a doorbell
	_     [120]byte
	Read  atomic.Uint64 // how far this side has read the other's records
	_     [120]byte
	Bytes [Size]byte
	_     [line]byte // so that the words up to one line after any header can be read
}

func (h *Half) at(pos uint64) unsafe.Pointer {
	return unsafe.Add(unsafe.Pointer(h), unsafe.Offsetof(h.Bytes)+uintptr(pos%Size)) // an index would load from h, to see that it is not nil
}

func (h *Half) header(pos uint64) *atomic.Uint64 { return (*atomic.Uint64)(h.at(pos)) }

// stamp is the top of the header at pos, which is a multiple of 8.
func stamp(pos uint64) uint64 { return pos<<29 | present }

// fresh reports whether h is the header of the record at pos.
func fresh(h, pos uint64) bool { return h^stamp(pos) < present }

// after returns the position that follows a record of n bytes.
func after(pos uint64, n int) uint64 {
	last := pos + headerSize + uint64(n) - 1
	if n > maxPacked-headerSize {
		last |= line - 1
	}
	return last | 7 + 1
}

// short reports whether moveShort can copy n bytes, which saves a call. Its words are not aligned.
func short(n int) bool {
	return uint(n-8) <= 8 && (runtime.GOARCH == "amd64" || runtime.GOARCH == "arm64")
}

func moveShort(to, from unsafe.Pointer, n int) {
	*(*uint64)(to), *(*uint64)(unsafe.Add(to, n-8)) = *(*uint64)(from), *(*uint64)(unsafe.Add(from, n-8))
}

// Ring is one side's state. It is not safe for concurrent use.
type Ring struct {
	mine, theirs *Half
	writer
	reader
	bulk
	order   race.End
	damaged bool

	// A sleep word is a count of parkings, shifted, so that each gets one doorbell.
	asleep   uint64 // what mine.Sleep holds
	parkings uint64
	rung     uint64 // the peer's sleep word that was last answered
	bell     func()
}

const (
	wantRoom  = 1
	sleepUnit = 2
)

// Init readies a ring on zeroed memory. Bell wakes the peer.
func (r *Ring) Init(mine, theirs *Half, order race.End, bell func()) {
	*r = Ring{mine: mine, theirs: theirs, order: order, bell: bell, writer: writer{wary: waryFor}}
}

// Damaged reports whether the peer's half has been found to make no sense, or Stop has been
// called. The ring then takes no more records.
func (r *Ring) Damaged() bool { return r.damaged }

// Stop makes the ring Damaged.
func (r *Ring) Stop() { r.damaged, r.limit, r.news, r.unfenced = true, 0, false, false }

// ring rings the bell if the peer is asleep for one of the reasons, and has not been rung.
func (r *Ring) ring(reasons uint64) {
	s := r.theirs.Sleep.Load()
	if s != 0 {
		r.wary = waryFor
	}
	if s&reasons != 0 && s != r.rung {
		r.rung = s
		r.bell()
	}
}

// Sleep asks for a doorbell when there is a record, or room after a refusal; anew if the last
// may have been used up. It returns false if there is no need to wait.
func (r *Ring) Sleep(anew bool) bool {
	wanted := uint64(0)
	if r.refused > 0 {
		wanted = wantRoom
	}
	if anew || r.asleep == 0 || wanted > r.asleep&wantRoom {
		r.parkings += sleepUnit
		r.asleep, r.wary = r.parkings|wanted, waryFor
		r.mine.Sleep.Store(r.asleep)
	}
	if r.refused > 0 && r.makeRoom(r.refused-1) {
		r.refused = 0
		return false
	}
	r.Flush() // making room may have published a wrap
	return !r.Ready()
}

// Asleep reports whether a doorbell has been asked for.
func (r *Ring) Asleep() bool { return r.asleep != 0 }

// Wake says that no doorbell is wanted.
func (r *Ring) Wake() {
	if r.asleep != 0 {
		r.asleep = 0
		r.mine.Sleep.Store(0)
	}
}

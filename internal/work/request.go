// Package work has what every operation has in common: its request, the ticket that it
// holds while it is outstanding, the completion queues and the counters.
//
// Methods expect the engine's lock to be held, unless they say otherwise.
package work

import (
	"encoding/binary"
	"math"
	"unsafe"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
)

// Kind is what an operation does.
type Kind uint8

// The kinds. Package weft's are numbered alike.
const (
	Send Kind = iota + 1
	Recv
	Write
	Read
	WriteNotify
	Notice
	FetchAdd
	CompareSwap
	Store64
	Flush
	Call
	Peek
	Claim
	Discard
	// Compute does the memory.Computation in Compare, with the values in Buf, which then has the
	// earlier ones. Data is its notice. It needs a keyed region, and Computes.
	Compute

	kinds
)

var kindTable = [kinds]struct {
	name  string
	needs memory.Access
}{
	Send:        {"send", 0},
	Recv:        {"receive", 0},
	Write:       {"write", memory.Write},
	Read:        {"read", memory.Read},
	WriteNotify: {"write with notice", memory.Write},
	Notice:      {"wait for notice", 0},
	FetchAdd:    {"fetch-add", memory.Atomic},
	CompareSwap: {"compare-swap", memory.Atomic},
	Store64:     {"store", memory.Write},
	Flush:       {"flush", memory.Flush},
	Call:        {"call", 0},
	Peek:        {"peek", 0},
	Claim:       {"claim", 0},
	Discard:     {"discard", 0},
	Compute:     {"atomic", memory.Atomic},
}

// Valid reports whether k is one of package weft's kinds.
func (k Kind) Valid() bool { return k > 0 && k <= Discard }

func (k Kind) String() string {
	if k == 0 || k >= kinds {
		return "post"
	}
	return kindTable[k].name
}

// Needs returns the right that a valid kind needs of a peer's region, if it uses one.
func (k Kind) Needs() memory.Access { return kindTable[k].needs }

func (k Kind) Receives() bool { return k == Recv || k == Notice || k >= Peek && k <= Discard }
func (k Kind) Atomic() bool   { return k == FetchAdd || k == CompareSwap }
func (k Kind) Word() bool     { return k.Atomic() || k == Store64 }
func (k Kind) Writes() bool   { return k == Write || k == WriteNotify }

// Level is what the completion of a send, write or flush proves.
type Level uint8

// The levels. Package weft's are numbered alike.
const (
	Sent Level = iota
	Delivered
	Persistent
)

// FlushMethod is how a flush makes data persistent.
type FlushMethod uint8

// The methods. A blocking flush has one as its Completion.Data.
const (
	ByCPU FlushMethod = iota
	ByReadAfterWrite
	ByAdapter
)

func (m FlushMethod) String() string { return [...]string{"cpu", "read-after-write", "native"}[m] }

// Request asks for an operation. Package weft's Op is laid out alike.
type Request struct {
	Kind        Kind
	Level       Level
	Fence       bool
	NoWait      bool
	HasData     bool
	Extra       Extra
	Ref         Ref
	Buf         []byte
	More        [][]byte
	Answer      []byte
	Blocks      []Block
	Remote      packet.Remote
	Offset      int64
	Len         int64
	Data        uint64
	Compare     uint64
	Tag, Ignore uint64
	ID          uint64
}

// Extra is what only the libfabric provider asks for. A request that has any is taken to be sound.
type Extra uint8

// The extras.
const (
	Arrives    Extra = iota + 1 // a send at Sent completes only once the peer's weft has all of it
	Whole                       // a send never has a short head, since nobody would hear that its rest was left behind
	OnlyTagged                  // a receive passes over the tag that stands for none: 0 on a Conn, and else all ones
	// Many has a posted receive take messages, end to end, until one does not fit or less than Len is left.
	// Each completes with a PieceID, and the receive itself, perhaps before them, with their number as N.
	Many
	Computes
)

// The ID of a receive for Many has pieceBits, which leaves room for an offset of up to MaxMany.
const (
	pieceBits = 28
	MaxMany   = min(1<<(63-pieceBits), math.MaxInt)
)

// PieceID returns the ID of the message at an offset in a receive for Many.
func PieceID(id uint64, offset int) uint64 { return id | uint64(offset+1)<<pieceBits }

// PieceOf undoes PieceID. The offset is -1 for the ID of a request.
func PieceOf(piece uint64) (id uint64, offset int) {
	return piece & (1<<pieceBits - 1), int(piece>>pieceBits) - 1
}

// Block is one of a list of writes or reads. Package weft's is laid out alike.
type Block struct {
	Buf    []byte
	Remote packet.Remote
	Offset int64
}

// settings reads the fields from Kind to Ref at once. From the low end its bytes are Kind, Level and Fence,
// and the rest are zero if the other fields are.
func (r *Request) settings() uint64 {
	b := (*[12]byte)(unsafe.Pointer(r))
	return binary.LittleEndian.Uint64(b[:]) | uint64(binary.LittleEndian.Uint32(b[8:]))<<32
}

// Simple reports whether a request has one slice, and no setting but its Level and Fence.
func (r *Request) Simple() bool {
	return r.settings()>>24|uint64(len(r.More)|len(r.Answer)|len(r.Blocks)) == 0
}

// Plain reports whether a request is Simple, of kind k, and has neither of those.
func (r *Request) Plain(k Kind) bool {
	return r.settings()^uint64(k)|uint64(len(r.More)|len(r.Answer)|len(r.Blocks)) == 0
}

// Size returns the bytes of a message or a list.
func (r *Request) Size() int {
	n := len(r.Buf)
	for _, b := range r.More {
		n += len(b)
	}
	for i := range r.Blocks {
		n += len(r.Blocks[i].Buf)
	}
	return n
}

// Envelope returns that of a send.
func (r *Request) Envelope() Envelope {
	return Envelope{Tag: r.Tag, Data: r.Data, HasData: r.HasData || r.Data != 0, Ref: r.Ref, Asks: r.Kind == Call}
}

// Completion reports the end of an operation. Package weft's is laid out alike.
type Completion struct {
	ID      uint64
	Kind    Kind
	HasData bool
	Ref     Ref
	N       int
	Data    uint64
	Tag     uint64
	From    *Peer
	Err     error
}

// Received makes a new completion that of a receive.
func (c *Completion) Received(id uint64, n int, tag uint64, from *Peer) {
	c.ID, c.Kind, c.N, c.Tag, c.From = id, Recv, n, tag, from
}

// Peer is who a message is from, on an endpoint. It is the start of package link's.
type Peer struct {
	Stats       Stats // of all its connections
	Connections int   // that have not ended
}

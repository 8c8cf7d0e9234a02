// Package work has what every operation has in common: its request, the ticket that it
// holds while it is outstanding, the completion queues and the counters.
//
// Methods expect the engine's lock to be held, unless they say otherwise.
package work

import (
	"errors"
	"net"

	"github.com/weft/weft/internal/errs"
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
}

// Valid reports whether k is one of the kinds.
func (k Kind) Valid() bool { return k > 0 && k < kinds }

func (k Kind) String() string {
	if !k.Valid() {
		return "post"
	}
	return kindTable[k].name
}

// Needs returns the right that a valid kind needs of a peer's region, if it uses one.
func (k Kind) Needs() memory.Access { return kindTable[k].needs }

func (k Kind) Receives() bool { return k == Recv || k == Notice }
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

// The methods. A blocking flush has one as its Result.Data.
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
	Buf         []byte
	Remote      packet.Remote
	Offset      int64
	Len         int64
	Data        uint64
	Compare     uint64
	Tag, Ignore uint64
	ID          uint64
}

// Completion reports the end of an operation. Package weft's is laid out alike.
type Completion struct {
	ID   uint64
	Kind Kind
	N    int
	Data uint64
	Tag  uint64
	From *Peer
	Err  error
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

// Causes that every wire has.
var (
	ErrStale = errs.New(net.ErrClosed, "use a region's Bytes only until its Close",
		"the buffer belongs to a region that has been closed")
	ErrVolatile = errs.New(errors.ErrUnsupported, "flush at Delivered, or have its owner make it with the Durable option",
		"the region is volatile memory, which no flush can make persistent")
)

// Check refuses a request that is wrong on any connection.
func (r *Request) Check() error {
	switch {
	case !r.Kind.Valid():
		return errs.New(nil, "set Op.Kind", "unknown kind of operation %d", r.Kind)
	case r.Level > Persistent:
		return errs.New(nil, "use Sent, Delivered or Persistent", "unknown level %d", r.Level)
	case r.Level == Persistent && r.Kind != Flush:
		return errs.New(errors.ErrUnsupported, "follow it with a flush", "only a flush can be Persistent")
	case r.Level == Sent && r.Kind == Flush:
		return errs.New(nil, "use Delivered or Persistent", "a flush at Sent would prove nothing")
	}
	return nil
}

// CheckRemote checks a one-sided request against its region's handle.
func (r *Request) CheckRemote() error {
	far, need, n := &r.Remote, r.Kind.Needs(), int64(len(r.Buf))
	if r.Kind.Word() {
		n = 8
	} else if r.Kind == Flush {
		n = r.Len
	}
	switch {
	case need == 0:
	case !far.Known:
		return errs.New(errs.ErrAccess, "use the result of the peer's Region.Remote", "access refused: the RemoteRegion is empty")
	case far.Access&need == 0:
		return errs.New(errs.ErrAccess, "its owner must allocate or register it with "+need.String(),
			"access refused: the region grants %v", far.Access)
	case !far.Holds(r.Offset, n):
		return errs.New(errs.ErrRange, "keep the offset and length within RemoteRegion.Len",
			"out of range: %d bytes at offset %d of a region of %d bytes", n, r.Offset, far.Len)
	case r.Level == Persistent && !far.Durable:
		return ErrVolatile
	case r.Kind.Word() && r.Offset%8 != 0:
		return errs.New(errs.ErrRange, "use an offset that is a multiple of 8", "offset %d is not aligned for a %v", r.Offset, r.Kind)
	}
	return nil
}

// NotDurable marks the cause of a persistent flush that was refused or has failed.
func NotDurable(cause error) error {
	return errs.New(errs.ErrNotDurable, "", "the data has not been made durable: %w", cause)
}

package weft

import (
	"fmt"
	"unsafe"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/work"
)

// Kind is what an Op does.
type Kind uint8

// Each kind means the same as the Conn method of its name; OpNotice is WaitNotice.
const (
	OpSend Kind = iota + 1
	OpRecv
	OpWrite
	OpRead
	OpWriteNotify
	OpNotice
	OpFetchAdd
	OpCompareSwap
	OpStore64
	OpFlush
)

func (k Kind) String() string {
	if !work.Kind(k).Valid() {
		return fmt.Sprintf("Kind(%d)", uint8(k))
	}
	return work.Kind(k).String()
}

// Level is what the completion of a send, write or flush proves.
type Level uint8

const (
	// Sent proves that the buffer is the caller's again. If the data is then lost,
	// the next notice, store, flush or Delivered operation fails.
	Sent Level = iota
	// Delivered also proves that the data is visible in the peer's region, or in
	// the buffer of the peer's receive.
	Delivered
	// Persistent proves that the data survives a power cut. It is for flushes only.
	Persistent
)

// Op is an operation for Conn.Post.
type Op struct {
	Kind Kind
	// Level is what the completion of a send or write must prove. A flush needs
	// Delivered or Persistent.
	Level Level
	// Fence starts the operation only when earlier reads, atomics and flushes are done.
	Fence bool
	// Buf is weft's from Post until the completion.
	Buf    []byte
	Remote RemoteRegion
	Offset int64
	// Len is the length of a flush.
	Len int64
	// Data is a notice's value, a fetch-add's delta, or the new value of a
	// compare-swap or a store.
	Data uint64
	// Compare is the value that a compare-swap expects.
	Compare uint64
	// Tag and Ignore are for an Endpoint's sends and receives, as in Match.
	Tag, Ignore uint64
	// ID is the caller's, and comes back in the completion.
	ID uint64
}

// Completion reports the end of an Op.
type Completion struct {
	ID   uint64
	Kind Kind
	// N is the number of bytes moved. With ErrTruncated it is the message's true
	// length, and for OpNotice the length of the write.
	N int
	// Data is a notice's value, or the earlier value of an atomic's word.
	Data uint64
	// Tag and From describe what an Endpoint has received.
	Tag  uint64
	From *Peer
	Err  error
}

var errNoCQ error = &errs.OpError{Op: "post", Err: errs.New(nil, "make one with Domain.NewCQ", "the CQ is nil")}

// Post starts operations, in order, without waiting for them. Each that it accepts
// completes exactly once on cq, in no particular order. It stops at the first
// that it refuses and says why: ErrFull if a queue has no room now, a mistake in
// the Op, or the end of the connection.
func (c *Conn) Post(cq *CQ, ops ...Op) (accepted int, err error) {
	if cq == nil {
		return 0, errNoCQ
	}
	return c.l.Post(cq.queue, requests(ops))
}

// requests lets the engine read the caller's operations. A test holds the two types alike.
func requests(ops []Op) []work.Request {
	return *(*[]work.Request)(unsafe.Pointer(&ops))
}

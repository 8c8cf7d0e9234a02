package weft

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/weft/weft/internal/work"
)

// Kind is what an Op does.
type Kind uint8

// A kind without a comment means the same as the Conn method of its name; OpNotice is WaitNotice.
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
	// OpCall sends a request as OpSend does, and completes with its answer's length and Data.
	OpCall
	// OpPeek waits for a message as a receive does, describes it, and leaves it.
	OpPeek
	// OpClaim is OpPeek that also sets the message aside. Only an OpRecv or OpDiscard
	// with the completion's Ref can then have it, and until then it counts as unreceived.
	OpClaim
	// OpDiscard is a receive that throws the message away, and fetches none of a long one's rest.
	// A request's caller still waits for an answer, for which the completion has the Ref.
	OpDiscard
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
	// the buffer of the peer's receive, unless that was a discard.
	Delivered
	// Persistent proves that the data survives a power cut. It is for flushes only.
	Persistent
)

// Op is an operation for Post or Do.
type Op struct {
	Kind Kind
	// Level is what the completion of a send or write must prove. A flush needs
	// Delivered or Persistent.
	Level Level
	// Fence starts the operation only when earlier reads, atomics and flushes are done.
	Fence bool
	// NoWait has a receive, peek, claim, discard or OpNotice complete with ErrEmpty if
	// nothing is waiting for it.
	NoWait bool
	// HasData sends Data with a message even if it is zero.
	HasData bool
	extra   uint8 // always 0
	// Ref makes a send the answer to a request, and gives a receive or discard a
	// claimed message. A send whose Ref is zero is an ordinary message.
	Ref Ref
	// Buf, like the other buffers, is weft's from Post until the completion.
	Buf []byte
	// More are the slices that follow Buf in a send, a receive or a call's request.
	// Post keeps them, and not their list.
	More [][]byte
	// Answer is where a call's answer goes.
	Answer []byte
	// Blocks takes the place of Buf, Remote and Offset in a write or read. There is
	// one completion for them all, on WireWeft once the peer has them, and a notice comes only if every one was written.
	// An error names the first block that failed or was not known to be done; others
	// may have been. An empty list is an error. Post keeps their buffers, and not their list.
	Blocks []Block
	Remote RemoteRegion
	Offset int64
	// Len is the length of a flush.
	Len int64
	// Data is a word that goes with a message, a notice's value, a fetch-add's delta,
	// or the new value of a compare-swap or a store.
	Data uint64
	// Compare is the value that a compare-swap expects.
	Compare uint64
	// Tag is for an Endpoint's sends and calls, and with Ignore for whatever takes or
	// looks at a message, as in Match.
	Tag, Ignore uint64
	// ID is the caller's, and comes back in the completion.
	ID uint64
}

// Block is one piece of a scattered write or read.
type Block struct {
	Buf    []byte
	Remote RemoteRegion
	Offset int64
}

// Ref names a request that is to be answered, or a message that has been claimed. It is
// comparable, and its zero value names nothing.
type Ref struct{ r work.Ref }

// Completion reports the end of an Op.
type Completion struct {
	ID   uint64
	Kind Kind
	// HasData says that a message came with Data.
	HasData bool
	// Ref names the message that OpClaim has set aside. After a receive or discard it
	// is set if the message is the request of a call, and is then for Answer.
	Ref Ref
	// N is the number of bytes moved, or the true length of a message that was not all
	// taken. For OpCall it is the answer's, and for OpNotice the write's.
	N int
	// Data is a message's word, a notice's value, or the earlier value of an atomic's word.
	Data uint64
	// Tag and From describe what an Endpoint has received.
	Tag  uint64
	From *Peer
	Err  error
}

// Post starts operations, in order, without waiting for them. Each that it accepts
// completes exactly once on cq, in no particular order. It stops at the first
// that it refuses and says why: ErrFull if a queue has no room now, a mistake in
// the Op, or the end of the connection.
func (c *Conn) Post(cq *CQ, ops ...Op) (accepted int, err error) {
	// Every Post is small enough to be inlined. A test holds an Op and a Request alike.
	return c.l.Post(nil, cq.inner(), *(*[]work.Request)(unsafe.Pointer(&ops)))
}

// Do runs one operation and waits for it. The error is the completion's Err. Unlike
// Write, a write here completes at op.Level, whose zero value is Sent.
func (c *Conn) Do(ctx context.Context, op Op) (Completion, error) {
	return outcome(&op, c.l.Do(ctx, op.request()))
}

func (op *Op) request() *work.Request { return (*work.Request)(unsafe.Pointer(op)) }

func outcome(op *Op, c work.Completion) (Completion, error) {
	c.ID, c.Kind = op.ID, work.Kind(op.Kind)
	return *(*Completion)(unsafe.Pointer(&c)), c.Err
}

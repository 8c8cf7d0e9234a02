package work

import (
	"errors"
	"net"
	"slices"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
)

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
	case r.Extra != 0:
		return nil
	case !r.Kind.Valid():
		return errs.New(nil, "set Op.Kind", "unknown kind of operation %d", r.Kind)
	case r.Level > Persistent:
		return errs.New(nil, "use Sent, Delivered or Persistent", "unknown level %d", r.Level)
	case r.Level == Persistent && r.Kind != Flush:
		return errs.New(errors.ErrUnsupported, "follow it with a flush", "only a flush can be Persistent")
	case r.Level == Sent && r.Kind == Flush:
		return errs.New(nil, "use Delivered or Persistent", "a flush at Sent would prove nothing")
	case r.Kind >= Peek && len(r.Buf) > 0:
		return errs.New(nil, "leave Op.Buf empty, and use OpRecv for the bytes", "a %v takes no bytes", r.Kind)
	case r.Simple() && r.Blocks == nil:
		return nil
	}
	return r.checkExtras()
}

// checkExtras refuses the fields that would otherwise be ignored.
func (r *Request) checkExtras() error {
	k, ref := r.Kind, r.Ref.Number()
	switch {
	case len(r.More) > 0 && k != Send && k != Recv && k != Call:
		return errs.New(nil, "for a write or read of several slices, use Op.Blocks", "Op.More is for sends, receives and calls")
	case len(r.Answer) > 0 && k != Call:
		return errs.New(nil, "use OpCall", "Op.Answer is for calls")
	case r.NoWait && !k.Receives():
		return errs.New(nil, "use a context or CQ.Cancel to limit a wait", "Op.NoWait is for what takes or looks at a message or a notice")
	case ref != 0 && k == Send && ref&ClaimBit != 0:
		return errs.New(nil, "receive or discard the message, and answer the Ref that this gives", "the Ref is a claim's, and not a request's")
	case ref != 0 && k == Send && r.Level != Sent:
		return errs.New(errors.ErrUnsupported, "leave Op.Level zero", "an answer cannot be Delivered, since its caller may have stopped waiting")
	case ref != 0 && k != Send && k != Recv && k != Discard:
		return errs.New(nil, "leave it zero", "Op.Ref is for answering a request, and for receiving or discarding a claimed message")
	case r.Blocks == nil:
	case k != Read && !k.Writes():
		return errs.New(nil, "for a message of several slices, use Op.More", "Op.Blocks is for writes and reads")
	case len(r.Blocks) == 0:
		return errs.New(errs.ErrRange, "give at least one", "the list of blocks is empty")
	case len(r.Buf) > 0 || r.Remote.Known || r.Offset != 0:
		return errs.New(nil, "make them one more block", "Op.Buf, Op.Remote and Op.Offset are not used with Op.Blocks")
	}
	return nil
}

// CheckBuffers refuses a request of which a slice lies in a region that has been closed.
func (r *Request) CheckBuffers() error {
	if memory.Stale(r.Buf) || memory.Stale(r.Answer) || slices.ContainsFunc(r.More, memory.Stale) {
		return ErrStale
	}
	for i := range r.Blocks {
		if memory.Stale(r.Blocks[i].Buf) {
			return InBlock(i, len(r.Blocks), ErrStale)
		}
	}
	return nil
}

// CheckRemote checks a one-sided request against its regions' handles, whose domain must
// also pass the wire's own check, if it has one.
func (r *Request) CheckRemote(own func(domain uint64) error) error {
	for i := range r.Blocks {
		b := &r.Blocks[i]
		if err := r.checkRange(&b.Remote, b.Offset, int64(len(b.Buf)), own); err != nil {
			return InBlock(i, len(r.Blocks), err)
		}
	}
	switch {
	case r.Kind.Needs() == 0 || r.Blocks != nil:
		return nil
	case r.Kind.Word():
		return r.checkRange(&r.Remote, r.Offset, 8, own)
	case r.Kind == Flush:
		return r.checkRange(&r.Remote, r.Offset, r.Len, own)
	case r.Buf == nil && !r.Remote.Known:
		return errs.New(errs.ErrRange, "give at least one block, or the result of the peer's Region.Remote",
			"the list of blocks is empty, and so is the RemoteRegion: %w", errs.ErrAccess)
	}
	return r.checkRange(&r.Remote, r.Offset, int64(len(r.Buf)), own)
}

func (r *Request) checkRange(far *packet.Remote, off, n int64, own func(domain uint64) error) error {
	if !far.Known {
		return errs.New(errs.ErrAccess, "use the result of the peer's Region.Remote", "access refused: the RemoteRegion is empty")
	} else if far.Adapter == packet.ByKey {
		return r.checkKeyed(own != nil)
	} else if own != nil {
		if err := own(far.Domain); err != nil {
			return err
		}
	}
	switch need := r.Kind.Needs(); {
	case far.Access&need == 0:
		return errs.New(errs.ErrAccess, "its owner must allocate or register it with "+need.String(),
			"access refused: the region grants %v", far.Access)
	case !far.Holds(off, n):
		return errs.New(errs.ErrRange, "keep the offset and length within RemoteRegion.Len",
			"out of range: %d bytes at offset %d of a region of %d bytes", n, off, far.Len)
	case r.Level == Persistent && !far.Durable:
		return ErrVolatile
	case r.Kind.Word() && off%8 != 0:
		return errs.New(errs.ErrRange, "use an offset that is a multiple of 8", "offset %d is not aligned for a %v", off, r.Kind)
	}
	return nil
}

// checkKeyed leaves the rest to the wire, which will know the region.
func (r *Request) checkKeyed(weft bool) error {
	if !weft || r.Level == Persistent {
		return errs.New(errors.ErrUnsupported, "pass the result of Region.Remote, or for a foreign wire use NewRemoteRegion",
			"a KeyedRegion needs WireWeft, and cannot be flushed to persistence")
	}
	return nil
}

// InBlock places a cause in block i of a list of n.
func InBlock(i, n int, cause error) error {
	return errs.New(nil, "", "Blocks[%d] of %d: %w", i, n, cause)
}

// NotDurable marks the cause of a persistent flush that was refused or has failed.
func NotDurable(cause error) error {
	return errs.New(errs.ErrNotDurable, "", "the data has not been made durable: %w", cause)
}

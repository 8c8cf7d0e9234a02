package iwarp

import (
	"errors"
	"io"
	"net"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider/iwarp/wire"
)

const checkPeer = "see the peer's log for why, and connect again"

var (
	errEOF     = errs.New(errs.ErrPeerLost, checkPeer, "the peer hung up: %w", io.EOF)
	errCut     = errs.New(errs.ErrPeerLost, checkPeer, "the peer hung up in the middle of a message: %w", io.ErrUnexpectedEOF)
	errMarkers = errs.New(errs.ErrWire, "turn markers off in the peer's iWARP stack", "the peer requires MPA markers, which weft does not send")
	errClosed  = errs.New(errs.ErrAccess, "ask the peer for a region that is open", "the peer has closed the region, or cannot read the file behind it")
	errNoReads = errs.New(errors.ErrUnsupported, "have the peer connect with responder resources of at least 1", "the peer serves no reads on this connection")
)

// bare strips the operation and addresses from an error of package net, since
// the caller adds its own.
func bare(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return portable(op.Err)
	}
	return err
}

func lostError(err error) error {
	return errs.New(errs.ErrPeerLost, "check the network and the peer's log, and connect again", "the TCP connection broke: %w", portable(bare(err)))
}

// terminated explains a Terminate from the peer.
func terminated(c wire.Cause) error {
	remedy, kind := classify(c)
	return errs.New(kind, remedy, "the peer terminated the connection: %v", c)
}

// violation explains a Terminate sent to the peer because of what it did.
func violation(c wire.Cause, did string) error {
	remedy, kind := classify(c)
	return errs.New(kind, remedy, "terminated the connection because the peer %s: %v", did, c)
}

func classify(c wire.Cause) (remedy string, kind error) {
	switch c {
	case wire.BadSTag, wire.ForeignSTag, wire.TaggedBadSTag, wire.TaggedForeignSTag, wire.CannotInvalidate:
		return "use the key of a region that is still open and grants this access", errs.ErrAccess
	case wire.NoRight:
		return "register the region with the rights that its users need", errs.ErrAccess
	case wire.OutOfBounds, wire.OffsetWrap, wire.TaggedOutOfBounds, wire.TaggedOffsetWrap:
		return "keep the address and length inside the region", errs.ErrRange
	case wire.NoBuffer, wire.TooLong:
		return "the receiver must have a large enough receive posted before each send", errs.ErrWire
	case wire.BadCRC:
		return "check the network for corruption, and that nothing changes a buffer while it is in use", errs.ErrWire
	case wire.RDMAPLocal, wire.DDPLocal, wire.MPALocal, wire.AllBroken, wire.ConnectionLost:
		return checkPeer, errs.ErrPeerLost
	default:
		return "check that both ends speak standard iWARP, and report it with a packet capture if they do", errs.ErrWire
	}
}

//go:build linux

package verbs

import (
	"bytes"
	"errors"
	"io"
	"net/netip"
	"syscall"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/adapter"
	"github.com/weft/weft/internal/provider/verbs/ibv"
)

const (
	seeLog            = "see the kernel's log, and run weft doctor"
	seePeer           = "see the peer's log and its kernel's"
	portRemedy        = "check the cable, that the interface is up and, on InfiniBand, that a subnet manager runs"
	useAdapterAddress = "use the address of an adapter's interface (rdma link shows which they are)"
	raiseMaxMessage   = "raise ConnConfig.MaxMessage, or have the peer send less at once"
	sameMTU           = "set the same MTU on both adapters"
	checkRegion       = "check that the region is open, grants the right and holds the range"
)

// explanation is a kind, a cause and a remedy.
type explanation struct {
	kind          error
	cause, remedy string
}

var (
	tooLong = explanation{errs.ErrWire, "the peer sent a message longer than the receives posted for it", raiseMaxMessage}
	// adapterFault is for statuses that no request of weft's can cause.
	adapterFault = explanation{errs.ErrPeerLost, "peer lost: the adapter or its driver failed", seeLog}
)

var statuses = map[ibv.WCStatus]explanation{
	ibv.WCLocLenErr:  {errs.ErrRange, "a transfer is longer than the adapter allows", "send it in parts"},
	ibv.WCLocQPOpErr: {errs.ErrPeerLost, "peer lost: the adapter found a request inconsistent", seeLog},
	ibv.WCLocProtErr: {errs.ErrAccess, "the adapter could not use a local buffer",
		"keep a buffer mapped, and writable for a read, until its operation completes"},
	ibv.WCWRFlushErr: {errs.ErrPeerLost, "peer lost: the queue pair stopped, as it does when the peer makes an access that is refused",
		seePeer},
	ibv.WCMWBindErr:    {errs.ErrPeerLost, "peer lost: the adapter would not bind a memory window", seeLog},
	ibv.WCBadRespErr:   {errs.ErrWire, "the peer's adapter sent an answer that fits no request", seePeer},
	ibv.WCLocAccessErr: {errs.ErrAccess, "the peer made an access that the adapter refused", checkRegion},
	ibv.WCRemInvReqErr: {errs.ErrWire, "the peer's adapter found a request invalid: a message longer than its receive, or a read that it does not serve",
		"have the peer post longer receives, and allow reads"},
	ibv.WCRemAccessErr: {errs.ErrAccess, "access refused by the peer's adapter", checkRegion},
	ibv.WCRemOpErr:     {errs.ErrPeerLost, "peer lost: its adapter could not carry out a request", seePeer},
	ibv.WCRetryExcErr: {errs.ErrPeerLost, "peer lost: its adapter does not answer",
		"it has exited, or is down or cut off; if only large transfers fail, check that the MTU is the same along the path"},
	ibv.WCRNRRetryExcErr: {errs.ErrWire, "the peer had no receive posted for a message",
		"have it post receives earlier, or connect with an rnr_retry_count of 7"},
	ibv.WCRemInvRdReqErr: {errs.ErrWire, "the peer's adapter found a read invalid", seePeer},
	ibv.WCRemAbortErr:    {errs.ErrPeerLost, "peer lost: it aborted an operation", seePeer},
	ibv.WCRespTimeoutErr: {errs.ErrPeerLost, "peer lost: its answer did not come in time", "check that it is up and can be reached"},
}

func completionError(wc *ibv.WC, device string) error {
	e, ok := statuses[wc.Status]
	switch {
	// For a message that does not fit, rxe gives either of the last two.
	case adapter.IsReceive(wc.ID) && (wc.Status == ibv.WCLocLenErr || wc.Status == ibv.WCRemInvReqErr || wc.Status == ibv.WCLocQPOpErr):
		e = tooLong
	case !ok:
		e = adapterFault
	}
	return errs.New(e.kind, e.remedy, "%s (%s: %v, vendor code %#x)", e.cause, device, wc.Status, wc.VendorErr)
}

var asyncEvents = map[ibv.EventType]explanation{
	ibv.EventSRQErr:      adapterFault,
	ibv.EventCQErr:       adapterFault,
	ibv.EventQPFatal:     {errs.ErrPeerLost, "peer lost: the queue pair failed", seeLog},
	ibv.EventQPReqErr:    {errs.ErrWire, "the peer made a request that the adapter found invalid, such as a read with a wrong key", seePeer},
	ibv.EventQPAccessErr: {errs.ErrAccess, "the adapter refused an access to a region", checkRegion},
	ibv.EventPathMigErr:  {errs.ErrPeerLost, "peer lost: the connection could not move to its other path", seeLog},
}

// unsentAnswer is what siw means by EventQPReqErr. It checks a read's key only as
// it answers, and reports a bad key and a closed socket alike.
var unsentAnswer = explanation{errs.ErrPeerLost,
	"peer lost: a read of its could not be answered, because it had hung up or had the wrong key, range or rights", seePeer}

// asyncError returns nil for an event that ends no connection.
func asyncError(t ibv.EventType, device string, siw bool) error {
	if e, ok := asyncEvents[t]; ok {
		if siw && t == ibv.EventQPReqErr {
			e = unsentAnswer
		}
		return errs.New(e.kind, e.remedy, "%s (%s: %v)", e.cause, device, t)
	}
	return nil
}

func portDown(device string, port uint8) error {
	return errs.New(errs.ErrPeerLost, portRemedy, "port %d of adapter %s is down", port, device)
}

// The reasons in an InfiniBand or RoCE rejection.
const (
	rejectNoQP      = 1
	rejectNoRoom    = 3
	rejectTimeout   = 4
	rejectNoService = 8
	rejectStale     = 10
	rejectMTU       = 26
	rejectByProgram = 28
)

var rejections = map[int32]explanation{
	rejectNoQP:    {errs.ErrFull, "the peer has no queue pair to spare", "try again later"},
	rejectNoRoom:  {errs.ErrFull, "the peer's adapter is out of resources", "try again later"},
	rejectTimeout: {errs.ErrPeerLost, "the peer gave up waiting", "dial again"},
	rejectStale:   {errs.ErrPeerLost, "the peer still had a connection from before this side restarted", "dial again"},
	rejectMTU:     {errs.ErrWire, "the peer cannot use this side's MTU", sameMTU},
}

// rejectLongPackets is the private data with which a listener says so itself. Linux never compares the two.
const rejectLongPackets = "the listener's MTU is smaller than the dialer's"

var errLongPackets = errs.New(errs.ErrWire, sameMTU, rejectLongPackets)

// reason is the event's status as an error.
func (ev event) reason() error {
	if ev.status < 0 {
		return syscall.Errno(-ev.status)
	}
	return errs.New(nil, "", "%v, status %d", ev.kind, ev.status)
}

// dialError explains an event that ends a dial.
func (ev event) dialError(to netip.AddrPort, iwarp, foreign bool) error {
	switch ev.kind {
	case ibv.CMAddrError, ibv.CMRouteError:
		return noRoute(to.Addr(), ev.reason())
	case ibv.CMDeviceRemoval:
		return removed("on the route to " + to.Addr().String())
	case ibv.CMUnreachable:
		return errs.New(errs.ErrPeerLost, stageAsking.remedy, "%s: %w", stageAsking.what, ev.reason())
	case ibv.CMRejected:
		return ev.rejection(to, iwarp, foreign)
	}
	return connectError(to, ev.reason())
}

func (ev event) rejection(to netip.AddrPort, iwarp, foreign bool) error {
	switch {
	case !foreign && bytes.HasPrefix(ev.data, []byte(adapter.RejectMemlock)):
		return errs.New(errs.ErrMemlock, "on the peer, "+memlockRemedy, adapter.RejectMemlock)
	case !foreign && bytes.HasPrefix(ev.data, []byte(rejectLongPackets)):
		return errLongPackets
	// iWARP has no reason to give: a refusal with no data is taken for TCP's own.
	case iwarp && (len(ev.data) > 0 || ev.status != -int32(syscall.ECONNREFUSED)), ev.status == rejectByProgram:
		return &provider.Rejected{Data: ev.data}
	case iwarp, ev.status == rejectNoService:
		return connectError(to, syscall.ECONNREFUSED)
	}
	if e, ok := rejections[ev.status]; ok {
		return errs.New(e.kind, e.remedy, "%s", e.cause)
	}
	return errs.New(errs.ErrWire, "check that both adapters are on the same fabric, partition and RoCE version",
		"the peer's connection manager rejected the request, with reason %d", ev.status)
}

func connectError(to netip.AddrPort, err error) error {
	if errors.Is(err, syscall.ECONNREFUSED) {
		return errs.New(nil, "check the port, and that the peer listens on its adapter", "nothing listens for RDMA at %v: %w", to, err)
	}
	return errs.New(errs.ErrPeerLost, stageAsking.remedy, "cannot connect to %v: %w", to, err)
}

func noRoute(to netip.Addr, err error) error {
	if errors.Is(err, syscall.ENODEV) || errors.Is(err, syscall.EADDRNOTAVAIL) {
		return errs.New(nil, useAdapterAddress, "the route to %v goes through no adapter: %w", to, err)
	}
	return errs.New(nil, stageResolving.remedy+" and, on InfiniBand, that a subnet manager runs", "no RDMA route to %v: %w", to, err)
}

func listenError(at netip.AddrPort, err error) error {
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return errs.New(nil, "choose another port", "%v is taken: %w", at, err)
	case errors.Is(err, syscall.EACCES):
		return errs.New(nil, "choose a port above 1023", "no permission to listen on %v: %w", at, err)
	}
	return errs.New(nil, useAdapterAddress, "no adapter listens on %v: %w", at.Addr(), err)
}

// acceptError explains an event that comes in place of a client's confirmation.
func (ev event) acceptError(device string) error {
	if ev.kind == ibv.CMDeviceRemoval {
		return removed(device)
	}
	return errs.New(errs.ErrPeerLost, "call Accept more promptly, and check that packets reach the client",
		"the client left before the connection was made: %w", ev.reason())
}

// connectionError returns nil for an event that leaves a connection working.
func (ev event) connectionError(device string) error {
	switch {
	case ev.kind == ibv.CMAddrChange, ev.kind == ibv.CMEstablished:
		return nil
	case ev.kind == ibv.CMDisconnected && ev.status == 0, ev.kind == ibv.CMTimewaitExit:
		return errs.New(errs.ErrPeerLost, "", "the peer disconnected: %w", io.EOF)
	}
	return errs.New(errs.ErrPeerLost, seePeer, "peer lost: the connection on %s was broken off: %w", device, ev.reason())
}

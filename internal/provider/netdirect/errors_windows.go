//go:build amd64 || arm64

package netdirect

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"syscall"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider/adapter"
	"github.com/weft/weft/internal/provider/netdirect/nd"
)

const (
	seeLog            = "see the System event log, and run weft doctor"
	seePeer           = "see the peer's log"
	reportIt          = "update the adapter's driver, and report this with the output of weft info if it persists"
	checkDLL          = "check that Config.NetDirect.DLL (--netdirect-dll) names a NetworkDirect provider built for this processor"
	adapterRemedy     = "check that the adapter is up and has an address, and that Get-NetAdapterRdma shows it enabled"
	useAdapterAddress = "use the address of an RDMA adapter (weft info lists them)"
	checkPath         = "check that the peer has an adapter of the same kind, that it accepts, and that firewalls pass UDP port 4791 (RoCE) or the TCP port (iWARP)"
	freeSome          = "close connections or regions that are not in use, or use smaller ones"
	checkRegion       = "check that the region is open, grants the right and holds the range; " +
		"if every access between Windows and Linux is refused, change Config.NetDirect.HostOrderTokens"
)

// explanation is a kind, a cause and a remedy.
type explanation struct {
	kind          error
	cause, remedy string
}

var (
	badArgument = explanation{nil, "the driver found an argument invalid", reportIt}
	unknown     = explanation{nil, "the driver gave a status that NetworkDirect does not define", seeLog}
)

// statuses says what each means unless the call or the request gives it another sense.
var statuses = map[nd.Status]explanation{
	nd.Timeout:               {errs.ErrPeerLost, "the peer did not answer in time", checkPath},
	nd.Pending:               {nil, "the driver put off a call that cannot wait", reportIt},
	nd.BufferOverflow:        {nil, "a queue or buffer of the adapter overflowed", reportIt},
	nd.DeviceBusy:            {nil, "the adapter is busy", "try again later"},
	nd.NoMoreEntries:         {errs.ErrFull, "a queue of the adapter is full before the depth that it granted", reportIt},
	nd.Unsuccessful:          {nil, "the driver failed without saying why", seeLog},
	nd.AccessViolation:       {errs.ErrAccess, "the adapter could not use a buffer", "keep a buffer mapped, and writable for a read, until its operation completes"},
	nd.InvalidHandle:         {nil, "the driver no longer knows one of its objects", seeLog},
	nd.InvalidParameter:      badArgument,
	nd.InvalidParameterMix:   badArgument,
	nd.InvalidDeviceRequest:  {nil, "the adapter found a request malformed", reportIt},
	nd.NoMemory:              {errs.ErrMemlock, "Windows has no memory left to lock for the adapter", freeSome},
	nd.InsufficientResources: {errs.ErrMemlock, "the adapter is out of resources, or Windows of memory to lock for it", freeSome},
	nd.DataOverrun:           {errs.ErrRange, "a transfer is longer than the adapter allows", "send it in parts"},
	nd.DataError:             {errs.ErrWire, "the peer's adapter found a request invalid", seePeer},
	nd.SharingViolation:      {syscall.EADDRINUSE, "the port is in use", "choose another"},
	nd.DeviceNotReady:        {errs.ErrPeerLost, "the adapter is not ready", adapterRemedy},
	nd.IOTimeout:             {errs.ErrPeerLost, "the peer did not answer in time", checkPath},
	nd.NotSupported:          {errors.ErrUnsupported, "the adapter does not support it", reportIt},
	nd.InternalError:         {errs.ErrPeerLost, "the adapter or its driver failed", seeLog},
	nd.Canceled:              {errs.ErrPeerLost, "the connection stopped, as it does when the peer leaves or makes an access that is refused", seePeer},
	nd.RemoteError:           {errs.ErrAccess, "access refused by the peer's adapter", checkRegion},
	nd.InvalidAddress:        {nil, "the address is not the adapter's", useAdapterAddress},
	nd.InvalidDeviceState:    {nil, "the adapter is in no state to do it", adapterRemedy},
	nd.InvalidBufferSize:     {errs.ErrRange, "the private data is longer than the adapter allows", "send it as a message"},
	nd.TooManyAddresses:      {errs.ErrFull, "the adapter has no free port", "close connections that are not in use"},
	nd.AddressAlreadyExists:  {syscall.EADDRINUSE, "there is a connection between these ports already", "dial again"},
	nd.Disconnected:          {errs.ErrPeerLost, "the connection has ended", seePeer},
	nd.ConnectionRefused: {syscall.ECONNREFUSED, "connection refused: nothing listens for RDMA there, or it gave no reason",
		"check the port, and that the peer listens on its adapter"},
	nd.ConnectionInvalid:  {errs.ErrPeerLost, "the connection has ended, or was never made", seePeer},
	nd.ConnectionActive:   {nil, "the queue pair is connected already", reportIt},
	nd.NetworkUnreachable: {syscall.ENETUNREACH, "the adapter has no route to the peer's network", "check the addresses, the cable and the routes"},
	nd.HostUnreachable:    {syscall.EHOSTUNREACH, "the peer cannot be reached", "check that it is up, and on this adapter's network"},
	nd.ConnectionAborted:  {errs.ErrPeerLost, "the peer broke the connection off", seePeer},
	nd.DeviceRemoved: {errs.ErrPeerLost, "the adapter was removed, disabled or reset",
		"see the System event log, and dial again once it is back or to use another provider"},
}

func meaning(s nd.Status) explanation {
	if e, ok := statuses[s]; ok {
		return e
	}
	if s >= nd.InvalidParameter1 && s <= nd.InvalidParameter10 {
		return badArgument
	}
	return unknown
}

func (e explanation) of(s nd.Status, what string) error {
	return errs.New(e.kind, e.remedy, "%s: %s (%w)", what, e.cause, s)
}

// explain returns the error for a status, after saying what failed.
func explain(s nd.Status, format string, args ...any) error {
	return meaning(s).of(s, fmt.Sprintf(format, args...))
}

// note passes on a status of the adapter's, having seen whether it has gone.
func (d *device) note(s nd.Status) nd.Status {
	if s == nd.DeviceRemoved {
		d.gone.Store(true)
	}
	return s
}

// failure explains a call to the adapter; verb may end in a preposition.
func (d *device) failure(s nd.Status, verb string) error {
	return explain(d.note(s), "cannot %s adapter %s", verb, d.name)
}

func (d *device) connectError(s nd.Status, to netip.AddrPort) error {
	return explain(d.note(s), "cannot connect to %v from adapter %s", to, d.name)
}

func (d *device) registerError(s nd.Status, n int) error {
	e := meaning(d.note(s))
	if s == nd.AccessViolation {
		e = explanation{adapter.ErrUnpinnable, "Windows will not lock them with these rights, as with a read-only mapping", "use Alloc or heap memory"}
	}
	return e.of(s, fmt.Sprintf("cannot register %d bytes with adapter %s", n, d.name))
}

// lost explains a status that ends a connection, whatever its cause.
func (d *device) lost(s nd.Status) error {
	e := meaning(d.note(s))
	e.kind = errs.ErrPeerLost
	return e.of(s, "peer lost on adapter "+d.name)
}

var errDisconnected = errs.New(errs.ErrPeerLost, "", "the peer disconnected: %w", io.EOF)

// resultError explains a request that failed.
func (d *device) resultError(r *nd.Result) error {
	var e explanation
	receive := adapter.IsReceive(uint64(r.RequestContext))
	oneSided := !receive && (r.Type == nd.TypeRead || r.Type == nd.TypeWrite)
	switch s := r.Status; {
	case receive && (s == nd.BufferOverflow || s == nd.DataOverrun):
		e = explanation{errs.ErrWire, "the peer sent a message longer than the receives posted for it", "raise ConnConfig.MaxMessage, or have the peer send less at once"}
	case oneSided && (s == nd.AccessViolation || s == nd.DataError): // drivers give these for RemoteError too
		e = statuses[nd.RemoteError]
	case !receive && (r.Type == nd.TypeBind || r.Type == nd.TypeInvalidate) && (s == nd.AccessViolation || s == nd.InvalidDeviceRequest):
		e = explanation{errs.ErrPeerLost, "peer lost: the adapter could not open or shut a memory window", reportIt}
	case !receive && !oneSided && (s == nd.RemoteError || s == nd.DataError):
		e = explanation{errs.ErrWire, "the peer's adapter refused a message", "have the peer post longer receives, and earlier"}
	case s == nd.IOTimeout:
		e = explanation{errs.ErrPeerLost, "peer lost: its adapter does not answer, or had no receive posted for a message",
			"check that it is up and posts enough receives; if only large transfers fail, check that the MTU is the same along the path"}
	case s == nd.RemoteError, s == nd.AccessViolation, s == nd.DataOverrun, s == nd.DataError:
		e = statuses[s]
	default:
		return d.lost(s)
	}
	return e.of(r.Status, "adapter "+d.name)
}

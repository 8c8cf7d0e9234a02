//go:build amd64 || arm64

package netdirect

import (
	"context"
	"errors"
	"math/bits"
	"net/netip"
	"sync/atomic"

	"golang.org/x/sys/windows"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/adapter"
	"github.com/weft/weft/internal/provider/netdirect/nd"
)

// device is an open adapter. It is an adapter.Driver and an adapter.Windower.
type device struct {
	*adapter.Device
	owner  *netdirect
	driver driver
	id     uint64
	name   string // one of its addresses
	nd     *nd.Adapter
	file   windows.Handle
	info   nd.AdapterInfo
	queues atomic.Uint32 // that have been made
	gone   atomic.Bool   // it was removed; one in its place is opened afresh

	noWindows atomic.Bool // the driver has refused one
}

func openDevice(p *netdirect, dr driver, id uint64, name netip.Addr) (*device, error) {
	d := &device{owner: p, driver: dr, id: id, name: name.String()}
	var s nd.Status
	if d.nd, s = dr.Open(id); s != nd.Success {
		return nil, d.failure(s, "open")
	}
	if err := d.setUp(); err != nil {
		d.nd.Release()
		return nil, err
	}
	d.Device = p.set.NewDevice(d, d.mayBeIWARP())
	return d, nil
}

func (d *device) setUp() error {
	var s nd.Status
	if d.info, s = d.nd.Query(); s != nd.Success {
		return d.failure(s, "query")
	}
	if err := checkLimits(&d.info, d.name); err != nil {
		return err
	}
	if d.file, s = d.nd.CreateFile(); s != nd.Success {
		return d.failure(s, "open a file on")
	}
	if err := d.owner.port.attach(d.file); err != nil {
		_ = windows.CloseHandle(d.file) // it has had no use
		return errs.New(nil, seeLog, "cannot wait for adapter %s: %w", d.name, err)
	}
	return nil
}

// checkLimits refuses an adapter on which no connection could work.
func checkLimits(info *nd.AdapterInfo, name string) error {
	for _, l := range []struct {
		what       string
		has, needs uint32
	}{
		{"receive queue depth", info.MaxReceiveQueueDepth, provider.MinReceives},
		{"send queue depth", info.MaxInitiatorQueueDepth, minSendDepth},
		{"completion queue depth", info.MaxCompletionQueueDepth, provider.MinReceives + minSendDepth + 1},
		{"transfer length", info.MaxTransferLength, provider.MinPacket},
		{"private data length", min(info.MaxCallerData, info.MaxCalleeData), minData + 1},
	} {
		if l.has < l.needs {
			return errs.New(errors.ErrUnsupported, "update its driver and firmware", "adapter %s has a %s of %d, and weft needs %d", name, l.what, l.has, l.needs)
		}
	}
	return nil
}

func (d *device) close() {
	d.Close()
	_ = windows.CloseHandle(d.file) // nothing more can be done
	d.nd.Release()
}

// mayBeIWARP reports whether iWARP's rules must be kept. NetworkDirect does not say
// what the wire is, so they are unless the maker has never built an iWARP adapter.
func (d *device) mayBeIWARP() bool {
	const mellanoxPCI, mellanoxOUI = 0x15b3, 0x02c9
	return d.info.VendorID != mellanoxPCI && d.info.VendorID != mellanoxOUI
}

// readLimits returns how many reads a queue pair can serve and issue at once.
// They are powers of two, because Linux siw rounds up what it is granted.
func (d *device) readLimits() nd.ReadLimits {
	const most = 64 // more than any fabric needs
	floor := func(n uint32) uint32 { return 1 << bits.Len32(min(n, most)) / 2 }
	return nd.ReadLimits{Serve: floor(d.info.MaxInboundReadLimit), Issue: floor(d.info.MaxOutboundReadLimit)}
}

// swap turns a remote token into a key, or back. Keys are in host order, as on
// Linux, so that they mean the same to every peer; tokens are in network order.
func (d *device) swap(token uint32) uint32 {
	if d.owner.env.NetDirect.HostOrderTokens {
		return token
	}
	return bits.ReverseBytes32(token)
}

// Register relies on package adapter to keep b alive; the collector does not move the heap.
func (d *device) Register(b []byte, rights adapter.Rights) (adapter.Keys, error) {
	if uintptr(len(b)) > d.info.MaxRegistrationSize {
		return adapter.Keys{}, errs.New(errs.ErrRange, "use several smaller regions",
			"%d bytes are more than the %d that adapter %s registers at once", len(b), d.info.MaxRegistrationSize, d.name)
	}
	// A flush of the view would miss what the adapter has written. RemoteFlush declares persistent memory.
	if rights&(adapter.LocalWrite|adapter.Anonymous|adapter.RemoteFlush) == adapter.LocalWrite && memory.WrittenBack(b) {
		return adapter.Keys{}, errs.New(adapter.ErrUnpinnable, "use Alloc or the heap",
			"these %d bytes are a view of a file, which would lose what adapter %s writes to it", len(b), d.name)
	}
	r, s := d.nd.CreateMemoryRegion(d.file)
	if s != nd.Success {
		return adapter.Keys{}, d.registerError(s, len(b))
	}
	c := d.owner.port.newCall(&r.Async, nil)
	defer c.free()
	if s = c.wait(context.Background(), r.Register(b, regionFlags(rights), c.begin())); s != nd.Success {
		r.Release()
		return adapter.Keys{}, d.registerError(s, len(b))
	}
	local, remote := r.Tokens()
	k := adapter.Keys{Local: local, Remote: d.swap(remote), Handle: r}
	if d.hasWindows(len(b)) {
		k.Granted = rights & adapter.Windows
	}
	return k, nil
}

func (d *device) Deregister(k adapter.Keys) {
	r := k.Handle.(*nd.MemoryRegion)
	c := d.owner.port.newCall(&r.Async, nil)
	defer c.free()
	if s := c.wait(context.Background(), r.Deregister(c.begin())); s != nd.Success && s != nd.DeviceRemoved {
		d.owner.env.Logger.Warn("weft: memory may stay locked", "err", d.failure(s, "take memory back from"))
	}
	r.Release()
}

func regionFlags(rights adapter.Rights) (flags nd.RegionFlags) {
	if rights&adapter.LocalWrite != 0 {
		flags |= nd.LocalWrite
	}
	if rights&adapter.RemoteRead != 0 {
		flags |= nd.RemoteRead
	}
	if rights&adapter.RemoteWrite != 0 {
		flags |= nd.RemoteWrite
	}
	if rights&adapter.ReadSink != 0 {
		flags |= nd.ReadSink | nd.LocalWrite
	}
	return flags
}

package simulated

import (
	"errors"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/adapter"
)

const (
	deviceName = "sim0"
	maxData    = 56 // what an InfiniBand connection request leaves to its user
)

// device is one domain's provider, and an adapter.Driver. The fabric's lock guards it.
type device struct {
	f               *Fabric
	host            Host // or nil
	networks        []provider.Network
	set             *adapter.Set
	shared          *adapter.Device
	keys            map[uint32]*opening
	spare           []*opening
	number          int
	pinned, buffers int64 // the program's memory, and weft's own
}

// opening is a registration, or a window.
type opening struct {
	dev    *device
	key    uint32
	buf    []byte
	rights adapter.Rights
	only   *queue // for a window that is bound: whose peer may use it
	within *opening
	bound  int // windows
}

func newDevice(f *Fabric, env provider.Env) *device {
	if env.Regions == nil {
		env.Regions = memory.NewTable()
	}
	d := &device{f: f, set: adapter.NewSet(env), keys: map[uint32]*opening{}}
	f.locked(func() { d.number, f.devices = f.devices, f.devices+1 })
	d.shared = d.set.NewDevice(d, false)
	return d
}

func (*device) Describe() provider.Description {
	return provider.Description{Foreign: true, Immediate: true, MaxData: maxData, Devices: []provider.Device{
		{Name: deviceName, Details: map[string]string{"state": "simulated"}},
	}}
}

func (d *device) Networks() []provider.Network { return d.networks }

func (d *device) Close() error {
	d.shared.Close()
	return nil
}

func (d *device) Pin(r *memory.Region) (provider.Target, error) {
	require(!r.Hosted, "Pin of a hosted region")
	return d.set.Pin(r, func() (*adapter.Device, error) { return d.shared, nil })
}

func (d *device) Unpin(r *memory.Region) { d.shared.Unpin(r) }

func (d *device) newKey() uint32 {
	d.f.lastKey++
	return d.f.lastKey * 0x9e3779b1 // odd, so keys are scattered and do not repeat
}

func (d *device) Register(b []byte, rights adapter.Rights) (adapter.Keys, error) {
	f := d.f
	f.mu.Lock()
	defer f.mu.Unlock()
	require(len(b) > 0, "an empty registration")
	require(rights&(adapter.RemoteWrite|adapter.ReadSink) == 0 || rights&adapter.LocalWrite != 0, "remote write without local write")
	if rights&adapter.Own == 0 {
		if f.waitWhile(&f.slowRegistering); int64(len(b)) > f.pinLimit-d.pinned {
			return adapter.Keys{}, errs.New(errs.ErrMemlock, "raise the fabric's PinLimit",
				"pinning %d bytes with %d pinned already would pass the limit of %d", len(b), d.pinned, f.pinLimit)
		}
		f.stats.Registrations++
	}
	if len(d.spare) == 0 {
		d.spare = append(d.spare, new(opening))
	}
	o := d.spare[len(d.spare)-1]
	d.spare, *o = d.spare[:len(d.spare)-1], opening{dev: d, key: d.newKey(), buf: b, rights: rights}
	d.keys[o.key] = o
	o.count(1)
	return adapter.Keys{Local: o.key, Remote: o.key, Granted: rights & (adapter.RemoteAtomic | adapter.Windows), Handle: o}, nil
}

func (o *opening) count(sign int) {
	s, n := &o.dev.f.stats, int64(sign*len(o.buf))
	switch {
	case o.rights&adapter.Own != 0:
		s.BufferBytes, o.dev.buffers = s.BufferBytes+n, o.dev.buffers+n
		return
	case o.rights&(adapter.Lasting|adapter.Windows) == 0 && o.rights&(adapter.RemoteRead|adapter.RemoteWrite) != 0:
		s.Exposed += sign
	}
	s.PinnedBytes, o.dev.pinned = s.PinnedBytes+n, o.dev.pinned+n
}

func (d *device) Deregister(k adapter.Keys) {
	d.f.mu.Lock()
	defer d.f.mu.Unlock()
	o := d.keys[k.Local]
	require(o != nil && o.bound == 0, "a key is deregistered twice, or under a window")
	delete(d.keys, o.key)
	o.count(-1)
	o.buf, d.spare = nil, append(d.spare, o)
}

func (d *device) NewWindow() (adapter.Window, error) {
	d.f.mu.Lock()
	defer d.f.mu.Unlock()
	if d.f.noWindows {
		return nil, errors.ErrUnsupported
	}
	return &opening{dev: d, rights: adapter.RemoteWrite}, nil
}

func (o *opening) NextKey() uint32 {
	o.dev.f.mu.Lock()
	defer o.dev.f.mu.Unlock()
	return o.dev.newKey()
}

func (o *opening) bind(q *queue, r *adapter.Request, key uint32) {
	within := o.dev.keys[r.Within.Local]
	require(o.only == nil && o.rights != 0, "a window is bound twice, or after its Close")
	require(within != nil && within.rights&adapter.Windows != 0 && memory.SpanOf(within.buf).Contains(memory.SpanOf(r.Buf)),
		"a window on memory that allows none")
	o.key, o.buf, o.only, o.within = key, r.Buf, q, within
	o.dev.keys[key] = o
	within.bound++
	o.dev.f.stats.Exposed++
}

func (o *opening) unbind() {
	delete(o.dev.keys, o.key)
	o.within.bound--
	o.dev.f.stats.Exposed--
	o.buf, o.only, o.within = nil, nil, nil
}

func (o *opening) Close() {
	o.dev.f.mu.Lock()
	defer o.dev.f.mu.Unlock()
	if o.rights = 0; o.only != nil {
		o.unbind()
	}
}

// own checks the local side of a request.
func (d *device) own(r *adapter.Request, need adapter.Rights) {
	o := d.keys[r.Key]
	require(len(r.Buf) == 0 || r.Inline || o != nil && o.rights&need == need && memory.SpanOf(o.buf).Contains(memory.SpanOf(r.Buf)),
		"a buffer that its key does not cover")
}

// resolve checks an access that arrived through q. As on the wire, one of no
// length is not checked.
func (d *device) resolve(q *queue, t provider.Target, n int, need adapter.Rights) ([]byte, *opening, error) {
	if n == 0 {
		return nil, nil, nil
	}
	o := d.keys[t.Key]
	if o == nil || o.only != nil && o.only != q || o.rights&need == 0 {
		return nil, nil, errs.New(errs.ErrAccess, "check that the region is open and grants the right",
			"the adapter refused an access with key %#x", t.Key)
	}
	off, size := t.Addr-uint64(memory.SpanOf(o.buf).Start), uint64(len(o.buf))
	if off > size || uint64(n) > size-off {
		return nil, nil, errs.New(errs.ErrRange, "check the offset and length",
			"the adapter refused %d bytes at %#x with key %#x", n, t.Addr, t.Key)
	}
	return o.buf[off:][:n], o, nil
}

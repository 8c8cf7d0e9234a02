package adapter

import (
	"os"
	"sync"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

// spareWindows is how many that are not bound a device keeps.
const spareWindows = 256

// Device is what one domain has on one adapter. It is safe for concurrent use.
type Device struct {
	driver    Driver
	set       *Set
	openSinks bool
	pins

	joining sync.Mutex // held while a group is made or grows
	groups  map[uint64][]*group
	beacon  block

	spareMu sync.Mutex
	spare   []*Binding
}

// NewDevice returns a device with nothing pinned. openSinks says that the adapter
// lets peers write wherever it lets reads land, so that only regions that are
// open to writes anyway may be registered for that.
func (s *Set) NewDevice(driver Driver, openSinks bool) *Device {
	return &Device{driver: driver, set: s, openSinks: openSinks, pins: pins{byRegion: map[*memory.Region]*pin{}}}
}

// Close undoes every registration. It follows the closing of the queue pairs.
func (d *Device) Close() {
	d.set.Forget(d)
	for _, b := range d.spare {
		b.Window.Close()
	}
	d.spare = nil
	d.unpinAll(true)
	d.freeBlock(&d.beacon)
}

// block is a registered mapping.
type block struct {
	*memory.Mapping
	keys Keys
}

func (d *Device) newBlock(size int, rights Rights) (block, error) {
	mapping, err := memory.Alloc(size)
	if err != nil {
		return block{}, errs.New(nil, "free some memory", "cannot map %d bytes for the adapter: %w", size, err)
	}
	keys, err := d.driver.Register(mapping.Bytes, rights|Own|Anonymous)
	if err != nil {
		mapping.Unmap()
		return block{}, err
	}
	return block{mapping, keys}, nil
}

func (d *Device) freeBlock(b *block) {
	if b.Mapping != nil {
		d.driver.Deregister(b.keys)
		b.Unmap()
		*b = block{}
	}
}

// lightBeacon returns the byte that peers read to prove their writes. It is zero if there is no memory for it.
func (d *Device) lightBeacon() provider.Target {
	d.joining.Lock()
	defer d.joining.Unlock()
	if d.beacon.Mapping == nil {
		var err error
		if d.beacon, err = d.newBlock(os.Getpagesize(), RemoteRead); err != nil {
			return provider.Target{}
		}
	}
	return provider.Target{Addr: uint64(memory.SpanOf(d.beacon.Bytes).Start), Key: d.beacon.keys.Remote}
}

// takeWindow returns one that is not bound, or nil.
func (d *Device) takeWindow() (b *Binding) {
	d.spareMu.Lock()
	defer d.spareMu.Unlock()
	if n := len(d.spare); n > 0 {
		b, d.spare = d.spare[n-1], d.spare[:n-1]
	}
	return b
}

// keepWindow takes back one that is not bound.
func (d *Device) keepWindow(b *Binding) {
	d.spareMu.Lock()
	defer d.spareMu.Unlock()
	if b.Within = (Keys{}); len(d.spare) < spareWindows {
		d.spare = append(d.spare, b)
	} else {
		b.Window.Close()
	}
}

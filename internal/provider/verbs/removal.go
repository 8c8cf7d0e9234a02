//go:build linux

package verbs

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider/verbs/ibv"
)

// The removal of an rxe or siw device waits until every program has closed it,
// and no event need come before that: the kernel may tell the connection manager
// last. So a domain has to look for itself.
const removalCheck = 2 * time.Second

// watchNode has the device lost when its entry in sysfs goes.
func (d *device) watchNode(node string) {
	missing := func() bool {
		_, err := os.Stat("/sys/class/infiniband_verbs/" + node)
		return errors.Is(err, fs.ErrNotExist)
	}
	if missing() {
		return // a container may hide it
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.check = time.AfterFunc(removalCheck, func() {
		gone := missing()
		if gone {
			d.owner.announceRemoval(node)
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		switch {
		case d.check == nil:
		case gone:
			d.loseLocked()
		default:
			d.check.Reset(removalCheck)
		}
	})
}

// announceRemoval tells the listeners and dials on a device, whose ids keep it open.
func (p *verbs) announceRemoval(node string) {
	p.mu.Lock()
	m := p.cm
	p.mu.Unlock()
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.endpoints {
		if e.id.Verbs != nil && e.id.Verbs.Device.DevName() == node && !e.removed {
			e.deliver(event{end: e, kind: ibv.CMDeviceRemoval})
		}
	}
}

// unwatchNode undoes watchNode, and reports whether the device has gone.
func (d *device) unwatchNode() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.check != nil {
		d.check.Stop()
		d.check = nil
	}
	return d.gone != nil
}

// lose fails the connections of a device that has gone, and lets go of it once
// their owners have closed them. One of the same name may be opened later.
func (d *device) lose() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.loseLocked()
}

func (d *device) loseLocked() {
	d.gone = removed(d.name)
	for _, q := range d.queues {
		q.conn.Fail(d.gone)
	}
	d.owner.retire(d)
}

func removed(name string) error {
	return errs.New(errs.ErrPeerLost, "see the kernel's log, and dial again once it is back or to use another provider",
		"adapter %s was removed, or has failed", name)
}

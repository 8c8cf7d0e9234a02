//go:build linux

package verbs

import (
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/weft/weft/internal/provider/adapter"
	"github.com/weft/weft/internal/provider/verbs/ibv"
	"github.com/weft/weft/internal/wait"
)

// device is an open adapter, with the domain's protection domain on it. It is an adapter.Driver.
type device struct {
	*adapter.Device
	owner   *verbs
	name    string
	iwarp   bool
	context *ibv.Context
	attr    ibv.DeviceAttrEx
	pd      *ibv.PD
	filler  *ibv.CQ // see siwFiller
	quirks
	events *follower
	vector atomic.Uint32 // spreads completion interrupts over the adapter's vectors

	// Guarded by owner.mu.
	users   int
	retired bool

	mu     sync.Mutex // also held while events are read
	queues map[*ibv.QP]*queue
	gone   error
	check  *time.Timer // see watchNode
}

func openDevice(p *verbs, name string) (_ *device, err error) {
	list, free, err := ibv.GetDeviceList()
	if err != nil {
		return nil, nodeError(name, "uverbs*", err)
	}
	defer free()
	i := slices.IndexFunc(list, func(d *ibv.Device) bool { return d.Name() == name })
	if i < 0 {
		return nil, removed(name)
	}
	d := &device{owner: p, name: name, iwarp: list[i].Transport == ibv.TransportIWARP, queues: map[*ibv.QP]*queue{}}
	d.Device = p.set.NewDevice(d, d.iwarp)
	if d.context, err = list[i].Open(); err != nil {
		return nil, nodeError(name, list[i].DevName(), err)
	}
	if d.attr, err = d.context.QueryDeviceEx(); err == nil {
		d.quirks = quirksOf(d.attr.VendorID, d.iwarp)
		d.pd, err = d.context.AllocPD()
	}
	if err == nil && d.siw {
		d.filler, err = d.context.CreateCQ(siwFiller, 0, nil, 0)
	}
	if err == nil {
		// First, since it takes d.mu under the owner's lock, and an event takes them the other way round.
		d.watchNode(list[i].DevName())
		d.events, err = follow(d.context.AsyncFD, d.readEvents)
	}
	if err != nil {
		d.close()
		return nil, d.resourceError("set up", err)
	}
	return d, nil
}

func (d *device) close() {
	if d.events != nil {
		d.events.stop()
	}
	d.Close()
	if d.filler != nil {
		d.tidy(d.filler.Destroy())
	}
	if d.pd != nil {
		d.tidy(d.pd.Dealloc())
	}
	d.tidy(d.context.Close())
	if d.unwatchNode() {
		forgetRemoved()
	}
}

// tidy takes the result of destroying something. That fails once the device has
// gone, and then the kernel has done it already.
func (d *device) tidy(err error) {
	if err != nil {
		d.owner.env.Logger.Debug("weft: an adapter's resource was not released", "device", d.name, "err", err)
	}
}

type port struct {
	ibv.PortAttr
	number uint8
}

// ports returns the ports that answer a query.
func (d *device) ports() (ports []port) {
	for i := range d.attr.PhysPortCnt {
		if attr, err := d.context.QueryPort(i + 1); err == nil {
			ports = append(ports, port{attr, i + 1})
		}
	}
	return ports
}

// watch has the device's events fail conn, which is q's, until unwatch.
func (d *device) watch(q *queue, conn *adapter.QP) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.queues[q.qp], q.conn = q, conn
	return d.gone
}

func (d *device) unwatch(q *queue) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.queues, q.qp)
}

// readEvents acts on the asynchronous events so far, and reports whether more can come.
func (d *device) readEvents() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.gone == nil {
		e, err := d.context.GetEvent()
		switch {
		case errors.Is(err, syscall.EAGAIN):
			return true
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			d.loseLocked()
		default:
			d.dispatch(&e)
			e.Ack()
		}
	}
	return false
}

func (d *device) dispatch(e *ibv.AsyncEvent) {
	d.owner.env.Logger.Debug("weft: an adapter's event", "device", d.name, "event", e.Type)
	if e.Type == ibv.EventDeviceFatal {
		d.loseLocked()
		return
	}
	if port := e.Port(); e.Type == ibv.EventPortErr {
		time.AfterFunc(flapTime, func() { d.checkPort(port) })
	} else if q := d.queues[e.QP()]; q != nil && e.Type == ibv.EventQPLastWQEReached {
		wait.Signal(q.emptied)
	} else if cause := asyncError(e.Type, d.name, d.siw); cause != nil {
		for qp, q := range d.queues {
			if qp == e.QP() || q.cq.cq == e.CQ() || q.srq != nil && q.srq.srq == e.SRQ() {
				q.conn.Fail(cause)
			}
		}
	}
}

// flapTime is how long a port may be down before its connections are given up. An adapter retries for longer.
const flapTime = 2 * time.Second

// checkPort fails the connections of a port that is still down.
func (d *device) checkPort(number uint8) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.queues) == 0 { // otherwise the device is open
		return
	} else if port, err := d.context.QueryPort(number); err == nil && port.State == ibv.PortActive {
		return
	}
	for _, q := range d.queues {
		if q.port == number {
			q.conn.Fail(portDown(d.name, number))
		}
	}
}

// maxReads is more reads under way than any fabric needs.
const maxReads = 64

// readDepths returns how many reads a queue pair can serve and issue at once.
// They are powers of two, because siw rounds up what it is granted.
func (d *device) readDepths() (serve, issue uint8) {
	floor := func(n int32) uint8 {
		// librdmacm refuses more than the low byte of the limit. If that is 0, let it:
		// staying on TCP is better than a connection without reads.
		if n > 0 && uint8(n) != 0 {
			n = int32(uint8(n))
		}
		depth := uint8(maxReads)
		for int32(depth) > max(n, 0) {
			depth /= 2
		}
		return depth
	}
	return floor(d.attr.MaxQPRdAtom), floor(d.attr.MaxQPInitRdAtom)
}

// readsServed returns how many reads at once an iWARP listener has agreed to serve. siw and irdma
// swap the two depths in that event, so for other drivers than siw the lower counts. erdma gives
// neither. Then a weft peer will say, and a foreign one is asked for one at a time.
func (d *device) readsServed(ev event, foreign bool) uint8 {
	switch {
	case d.siw, ev.serve != 0 && (ev.issue == 0 || ev.serve < ev.issue):
		return ev.serve
	case ev.issue != 0:
		return ev.issue
	case foreign:
		return 1
	}
	return maxReads
}

func tcpAddr(id *ibv.ID) (local, remote net.Addr) {
	return net.TCPAddrFromAddrPort(id.LocalAddr()), net.TCPAddrFromAddrPort(id.PeerAddr())
}

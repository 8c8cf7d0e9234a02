//go:build linux

package verbs

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider/adapter"
	"github.com/weft/weft/internal/provider/verbs/ibv"
	"github.com/weft/weft/internal/wait"
)

// manager reads a domain's connection manager events, and passes them to their endpoints.
type manager struct {
	channel *ibv.EventChannel
	events  *follower
	ids     sync.WaitGroup

	mu        sync.Mutex // held while an event is handled
	endpoints map[*ibv.ID]*endpoint
	closed    bool
	filter    func(*event) // lets a test play another driver
}

// endpoint is a connection manager id. Its events go to a mailbox until redirect.
type endpoint struct {
	m       *manager
	id      *ibv.ID
	box     *mailbox
	handle  func(event) // must not wait, or call the manager
	removed bool
}

// event is a copy of an ibv.CMEvent, which is acknowledged at once so that
// destroying an id never has to wait.
type event struct {
	end          *endpoint // for a connection request, a new one
	kind         ibv.CMEventType
	status       int32
	data         []byte
	serve, issue uint8 // the reads at once that the peer's terms mean for this side
}

type mailbox struct {
	events []event // guarded by the manager's lock
	wake   chan struct{}
}

func newMailbox() *mailbox { return &mailbox{wake: make(chan struct{}, 1)} }

func newManager() (m *manager, err error) {
	m = &manager{endpoints: map[*ibv.ID]*endpoint{}}
	if m.channel, err = ibv.CreateEventChannel(); err != nil {
		return nil, nodeError("the RDMA connection manager", "rdma_cm", err)
	}
	if m.events, err = follow(m.channel.FD, m.readEvents); err != nil {
		m.channel.Destroy()
		return nil, err
	}
	return m, nil
}

// close refuses new endpoints, and waits for the others to be closed.
func (m *manager) close() {
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	m.ids.Wait()
	m.events.stop()
	m.channel.Destroy()
}

func (m *manager) readEvents() bool {
	for {
		raw, err := m.channel.GetEvent()
		if err != nil {
			if !errors.Is(err, syscall.EAGAIN) {
				time.Sleep(10 * time.Millisecond) // the descriptor stays readable, so this would spin
			}
			return true
		}
		ev := event{kind: raw.Type, status: raw.Status, data: raw.PrivateData(),
			serve: raw.Conn.ResponderResources, issue: raw.Conn.InitiatorDepth}
		id, listenID := raw.ID, raw.ListenID
		m.mu.Lock()
		if m.filter != nil {
			m.filter(&ev)
		}
		to := m.endpoints[id]
		if ev.end = to; ev.kind == ibv.CMConnectRequest {
			to = m.endpoints[listenID]
		}
		_ = raw.Ack() // fails only for nil
		switch {
		case to != nil && ev.kind == ibv.CMConnectRequest:
			ev.end = &endpoint{m: m, id: id, box: newMailbox()}
			m.endpoints[id] = ev.end
			m.ids.Add(1)
			to.handle(ev)
		case to != nil:
			to.deliver(ev)
		}
		m.mu.Unlock()
		if to == nil && ev.kind == ibv.CMConnectRequest { // its listener is being closed
			_ = id.Reject(nil) // destroying it turns the client away too
			_ = id.Destroy()
		}
	}
}

func (e *endpoint) deliver(ev event) {
	e.removed = e.removed || ev.kind == ibv.CMDeviceRemoval
	if e.handle != nil {
		e.handle(ev)
		return
	}
	e.box.events = append(e.box.events, ev)
	wait.Signal(e.box.wake)
}

func (m *manager) newEndpoint(box *mailbox) (*endpoint, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil, net.ErrClosed
	}
	id, err := m.channel.CreateID(0, ibv.PortSpaceTCP)
	if err != nil {
		return nil, errs.New(nil, seeLog, "the RDMA connection manager refused a new id: %w", err)
	}
	e := &endpoint{m: m, id: id, box: box}
	m.endpoints[id] = e
	m.ids.Add(1)
	return e, nil
}

// take returns the mailbox's oldest event, if it has one.
func (m *manager) take(box *mailbox) (ev event, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if ok = len(box.events) > 0; ok {
		ev, box.events = box.events[0], box.events[1:]
	}
	return ev, ok
}

// next waits for an event in e's mailbox.
func (e *endpoint) next(ctx context.Context) (event, error) {
	for {
		if ev, ok := e.m.take(e.box); ok {
			return ev, nil
		}
		select {
		case <-e.box.wake:
		case <-ctx.Done():
			return event{}, ctx.Err()
		}
	}
}

// redirect gives e's events to handle, starting with those in its mailbox.
func (e *endpoint) redirect(handle func(event)) {
	e.m.mu.Lock()
	defer e.m.mu.Unlock()
	e.handle = handle
	for _, ev := range e.box.events {
		if ev.end == e {
			handle(ev)
		}
	}
}

func (e *endpoint) device() string { return e.id.Verbs.Device.Name() }

func (e *endpoint) iwarp() bool { return e.id.Verbs.Device.Transport == ibv.TransportIWARP }

// close destroys the id. On return its handler is not running.
func (e *endpoint) close() {
	defer e.m.ids.Done()
	e.m.mu.Lock()
	delete(e.m.endpoints, e.id)
	e.m.mu.Unlock()
	noteShared(e.id.Verbs)
	_ = e.id.Destroy() // nothing more can be done
	if e.removed {
		forgetRemoved()
	}
}

// lookup resolves "host:port" to addresses that may belong to an adapter.
func lookup(ctx context.Context, addr string) ([]netip.AddrPort, error) {
	all, err := adapter.Lookup(ctx, addr)
	if err != nil {
		return nil, err
	}
	// The kernel takes loopback for a wildcard, and would listen to the whole fabric.
	if all = slices.DeleteFunc(all, func(a netip.AddrPort) bool { return a.Addr().IsLoopback() }); len(all) == 0 {
		host, _, _ := net.SplitHostPort(addr)
		return nil, errs.New(nil, useAdapterAddress, "%s is a loopback address, which no adapter has", host)
	}
	return all, nil
}

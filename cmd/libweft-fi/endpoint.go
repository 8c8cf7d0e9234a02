//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"math"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/wire/native"
	"github.com/weft/weft/internal/work"
)

const (
	// closeGrace is how long closing lets the program's own operations go on. Injects get all of the close timeout.
	closeGrace = time.Second
	// patience is for a server and a client that a script has started together.
	patience = 3 * time.Second
)

// endpoint is weft's Endpoint for FI_EP_RDM, and its Conn for FI_EP_MSG.
type endpoint struct {
	object
	domain    *domain
	connected bool // it is FI_EP_MSG
	caps      uint64
	order     uint64
	// tagMask turns a tag into the engine's and back. All ones stands for no tag, which a Go program's Conn knows as 0.
	tagMask uint64
	address netip.AddrPort

	tx, rx        side
	reads, writes *counter
	remote        [2]atomic.Pointer[counter] // of peers' reads, and their writes
	av            *av
	eq            *eq

	rdm      *link.Endpoint
	peers    []*link.Peer       // by name in av, once used
	injected map[*link.Peer]int // bytes in the copies of injects that wait
	connection
	receiver

	enabled, corked, needsNotices bool
	ended                         bool // it is shutting down
	closed                        bool // its completions are dropped
	finishing                     sync.Once
}

// side is the transmit or the receive half of an endpoint.
type side struct {
	flags     uint64
	cq        *cq
	selective bool
	counter   *counter
}

func (s *side) flagsOf(flags C.uint64_t) uint64 {
	if flags&C.WEFT_DEFAULTS != 0 {
		return uint64(flags)&^C.WEFT_DEFAULTS | s.flags
	}
	return uint64(flags)
}

func (s *side) reports(flags uint64) bool {
	return s.cq != nil && flags&C.WEFT_SILENT == 0 && (!s.selective || flags&C.FI_COMPLETION != 0)
}

//export weftEndpoint
func weftEndpoint(fid *C.struct_fid_domain, info *C.struct_fi_info, out **C.struct_fid_ep) C.int {
	if info == nil || info.ep_attr == nil {
		return refuse(C.FI_EINVAL, "fi_endpoint needs an fi_info from fi_getinfo")
	} else if t := info.ep_attr._type; t != C.FI_EP_MSG && t != C.FI_EP_RDM || info.ep_attr.rx_ctx_cnt > 1 {
		return refuse(C.FI_ENOSYS, "fi_endpoint: weft has FI_EP_RDM and FI_EP_MSG, each with one receive context of its own")
	} else if info.ep_attr.auth_key_size != 0 {
		return refuse(C.FI_ENOSYS, noAuthKeys)
	}
	e := &endpoint{domain: own[domain](fid), connected: info.ep_attr._type == C.FI_EP_MSG, caps: uint64(info.caps), address: sourceOf(info)}
	e.domain.settleMode(info)
	e.minMulti, e.claims, e.injected = defaultMinMulti, map[uintptr]work.Ref{}, map[*link.Peer]int{}
	if info.tx_attr != nil {
		e.tx.flags, e.order = uint64(info.tx_attr.op_flags), uint64(info.tx_attr.msg_order)
	}
	if info.rx_attr != nil {
		e.rx.flags = uint64(info.rx_attr.op_flags)
	}
	if e.connected {
		e.tagMask = math.MaxUint64
		e.destination = addressAt(info.dest_addr, info.dest_addrlen)
		if p, ok := passives.Load(uintptr(unsafe.Pointer(info.handle))); ok {
			e.address = p.(*passive).surrender()
		}
		e.request = requestAt(info.handle)
	}
	e.publish(e, C.FI_CLASS_EP, &e.domain.object, unsafe.Pointer(out))
	process.Lock()
	defer process.Unlock()
	process.endpoints[e] = struct{}{}
	return 0
}

func (e *endpoint) bind(other closer, flags uint64) C.int {
	d := e.domain
	d.lock()
	defer d.unlock()
	if e.enabled {
		return refuse(C.FI_EOPBADSTATE, "fi_ep_bind comes before fi_enable")
	}
	switch o := other.(type) {
	case *cq:
		tx, rx := flags&C.FI_TRANSMIT != 0, flags&C.FI_RECV != 0
		if o.domain != d || !tx && !rx || tx && e.tx.cq != nil || rx && e.rx.cq != nil {
			return refuse(C.FI_EINVAL, "fi_ep_bind takes one completion queue of its domain for FI_TRANSMIT, and one for FI_RECV")
		}
		for s, bound := range map[*side]bool{&e.tx: tx, &e.rx: rx} {
			if bound {
				s.cq, s.selective = o, flags&C.FI_SELECTIVE_COMPLETION != 0
			}
		}
		e.use(&o.object)
	case *counter:
		if o.domain != d {
			return refuse(C.FI_EINVAL, "fi_ep_bind: the counter is another domain's")
		}
		e.bindCounter(o, flags)
	case *av:
		if o.domain != d || e.av != nil {
			return refuse(C.FI_EINVAL, "fi_ep_bind takes one address vector of its domain")
		}
		e.av, o.endpoints = o, append(o.endpoints, e)
		e.use(&o.object)
	case *eq:
		e.eq = o
		e.use(&o.object)
	case *sharedContext:
		e.use(&o.object)
	default:
		return refuse(C.FI_EINVAL, "fi_ep_bind: an endpoint has no use for that object")
	}
	return 0
}

func (e *endpoint) bindCounter(c *counter, flags uint64) {
	for flag, place := range map[uint64]**counter{C.FI_SEND: &e.tx.counter, C.FI_RECV: &e.rx.counter, C.FI_READ: &e.reads, C.FI_WRITE: &e.writes} {
		if flags&flag != 0 {
			*place = c
		}
	}
	for i, flag := range []uint64{C.FI_REMOTE_READ, C.FI_REMOTE_WRITE} {
		if flags&flag != 0 {
			e.remote[i].Store(c)
			e.domain.names.Counted.Store(true)
		}
	}
	e.use(&c.object)
}

// protocol returns how the engine is to serve e.
func (e *endpoint) protocol() native.Protocol {
	var warned sync.Once
	return native.Protocol{Profile: wire.Profile{
		Names: &e.domain.names, Served: e.served, Standby: standby, AfterSends: e.order&C.WEFT_AFTER_SENDS != 0,
		Depth: C.WEFT_TX_SIZE, Sends: maxSends, Receives: 2 * C.WEFT_RX_SIZE, ShortHeads: true, Patience: patience,
		Starved: func(err error) { warned.Do(func() { logText(C.FI_LOG_WARN, "receives are waiting: "+textOf(err)) }) },
	}}
}

// served runs under the engine's lock, and perhaps the domain's.
func (e *endpoint) served(r *memory.Region, changed bool) {
	if !changed {
		e.remote[0].Load().countRemote()
		return
	}
	if c, ok := e.domain.counted.Load(r); ok {
		c.(*counter).countRemote()
	}
	e.remote[1].Load().countRemote()
}

// listen gives an FI_EP_RDM its address. Each peer may have a full window, which takes memory only while messages wait.
func (e *endpoint) listen() C.int {
	if e.rdm != nil {
		return 0
	}
	n := e.domain.fabric.node
	rdm, err := n.host.NewEndpoint(e.address.String(), e.protocol(), n.options, n.connectTimeout, math.MaxInt/4)
	if err != nil {
		return fail(err)
	}
	e.rdm, e.address = rdm, netip.AddrPortFrom(e.address.Addr(), handshake.AddrPort(rdm.Addr()).Port())
	return 0
}

func (e *endpoint) enable() C.int {
	if e.eq == nil {
		e.eq = e.domain.eq
	}
	switch {
	case e.enabled:
		return 0
	case e.connected && e.eq == nil:
		return refuse(C.FI_ENOEQ, "fi_enable: bind an event queue first")
	case !e.connected && e.av == nil:
		return refuse(C.FI_ENOAV, "fi_enable: bind an address vector first")
	case e.tx.cq == nil && e.tx.counter == nil && e.caps&C.FI_SEND != 0, e.rx.cq == nil && e.rx.counter == nil && e.caps&C.FI_RECV != 0:
		return refuse(C.FI_ENOCQ, "fi_enable: bind a completion queue or a counter first, for FI_TRANSMIT and for FI_RECV")
	case !e.connected:
		if err := e.listen(); err != 0 {
			return err
		}
		e.awaitNotices()
	}
	C.weft_mind_signals()
	e.enabled, e.c.backlog = true, e.domain.backlog
	return 0
}

func (e *endpoint) control(command C.int, arg unsafe.Pointer) C.int {
	e.domain.lock()
	defer e.domain.unlock()
	if command == C.FI_ENABLE {
		return e.enable()
	} else if command != C.FI_GETOPSFLAG && command != C.FI_SETOPSFLAG {
		return -C.FI_ENOSYS
	}
	flags, s := (*uint64)(arg), &e.tx
	if way := *flags & (C.FI_TRANSMIT | C.FI_RECV); way == C.FI_RECV {
		s = &e.rx
	} else if way != C.FI_TRANSMIT {
		return refuse(C.FI_EINVAL, "FI_GETOPSFLAG and FI_SETOPSFLAG take one of FI_TRANSMIT and FI_RECV")
	}
	if command == C.FI_GETOPSFLAG {
		*flags = s.flags
	} else {
		s.flags = *flags &^ (C.FI_TRANSMIT | C.FI_RECV)
	}
	return 0
}

func (e *endpoint) setName(a netip.AddrPort) C.int {
	e.domain.lock()
	defer e.domain.unlock()
	if e.rdm != nil || e.begun {
		return refuse(C.FI_EOPBADSTATE, "fi_setname: the endpoint has its address already")
	}
	e.address = a
	return 0
}

func (e *endpoint) name() (netip.AddrPort, C.int) {
	e.domain.lock()
	defer e.domain.unlock()
	if e.connected {
		return e.address, 0
	}
	err := e.listen()
	return e.address, err
}

// peer returns the peer with a name, or nil on FI_EP_MSG.
func (e *endpoint) peer(name C.fi_addr_t) (*link.Peer, C.int) {
	if name < C.fi_addr_t(len(e.peers)) && e.peers[name] != nil && !e.ended {
		return e.peers[name], 0
	}
	switch {
	case e.ended || !e.enabled:
		return nil, refuse(C.FI_EOPBADSTATE, "the endpoint has not been enabled, or has been shut down")
	case e.conn != nil:
		return nil, 0
	case e.connected:
		return nil, refuse(C.FI_ENOTCONN, "the endpoint is not connected: wait for FI_CONNECTED")
	case !e.av.at(name).IsValid():
		return nil, refuse(C.FI_EINVAL, "%#x is not in the address vector: use what fi_av_insert gave", name)
	}
	p, err := e.rdm.Peer(e.av.at(name).String())
	if err != nil {
		return nil, fail(err)
	}
	e.peers = append(e.peers, make([]*link.Peer, max(int(name)+1-len(e.peers), 0))...)
	e.peers[name] = p
	return p, 0
}

// finish delivers what was sent and ends the connections, after which none of the program's buffers is in use.
func (e *endpoint) finish() {
	e.finishing.Do(func() {
		d := e.domain
		d.lock()
		e.ended = true
		e.abandon(0, len(e.early))
		conn, rdm := e.conn, e.rdm
		d.unlock()
		e.abandonConnecting()
		defer time.AfterFunc(closeGrace, e.cancelAll).Stop()
		var err error
		if conn != nil {
			err = conn.Close()
		} else if rdm != nil {
			err = rdm.Close()
		}
		if err != nil {
			fail(err)
		}
	})
}

func (e *endpoint) cancelAll() {
	d := e.domain
	d.lock()
	defer d.unlock()
	for _, o := range slices.Backward(d.all) {
		if o.e == e && !o.silent {
			o.cancelled = true
			d.queue.Cancel(o.id)
		}
	}
}

func (e *endpoint) close() {
	d := e.domain
	d.lock()
	if e.closed = true; e.av != nil {
		e.av.endpoints = slices.DeleteFunc(e.av.endpoints, func(other *endpoint) bool { return other == e })
	}
	d.unlock()
	e.finish()
	e.request.take().reject("the listener's program has closed the endpoint without fi_accept", nil)
	e.eq.forget(&e.object)
	process.Lock()
	defer process.Unlock()
	delete(process.endpoints, e)
}

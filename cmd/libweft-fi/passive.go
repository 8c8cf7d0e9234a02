//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"context"
	"net/netip"
	"sync"
	"unsafe"

	"github.com/weft/weft/internal/handshake"
)

// maxRequests bounds the clients that the program has been told of and has not answered. Others wait in the listener.
const maxRequests = 1024

// passive listens for FI_EP_MSG.
type passive struct {
	object
	fabric *fabric
	info   *C.struct_fi_info

	mu       sync.Mutex
	address  netip.AddrPort
	eq       *eq
	listener *handshake.Listener
	stop     context.CancelFunc // set by fi_listen
	serving  sync.WaitGroup
}

// request is a client that waits for fi_accept or fi_reject.
type request struct {
	object
	handle uintptr
	client *handshake.Candidate
	places chan struct{} // it holds one of them
}

// These have their objects by handle. A program may accept on another fabric than it listens on.
var requests, passives sync.Map

//export weftPassive
func weftPassive(fid *C.struct_fid_fabric, info *C.struct_fi_info, out **C.struct_fid_pep) C.int {
	if info == nil || info.ep_attr == nil || info.ep_attr._type != C.FI_EP_MSG {
		return refuse(C.FI_EINVAL, "fi_passive_ep needs an fi_info for FI_EP_MSG")
	}
	f := own[fabric](fid)
	p := &passive{fabric: f, info: C.weft_copy_info(info, f.version), address: sourceOf(info)}
	if p.info == nil {
		return -C.FI_ENOMEM
	}
	p.publish(p, C.FI_CLASS_PEP, &f.object, unsafe.Pointer(out))
	passives.Store(p.fid(), p)
	return 0
}

// surrender gives p's address to an active endpoint.
func (p *passive) surrender() netip.AddrPort {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil && p.stop == nil {
		_ = p.listener.Close() // nothing is lost
		p.listener = nil
	}
	return p.address
}

func (p *passive) close() {
	passives.Delete(p.fid())
	if p.stop != nil {
		p.stop()
		p.serving.Wait()
	}
	if p.listener != nil {
		_ = p.listener.Close() // nothing is lost
	}
	for _, ev := range p.eq.forget(&p.object) {
		requestAt(ev.info.handle).take().reject("the listener was closed", nil)
		C.fi_freeinfo(ev.info)
	}
	C.fi_freeinfo(p.info)
}

func (p *passive) bind(other closer, _ uint64) C.int {
	p.mu.Lock()
	defer p.mu.Unlock()
	q, ok := other.(*eq)
	if !ok || p.eq != nil {
		return refuse(C.FI_EINVAL, "fi_pep_bind takes one event queue")
	}
	p.eq = q
	p.use(&q.object)
	return 0
}

func (*passive) control(command C.int, _ unsafe.Pointer) C.int {
	if command == C.FI_BACKLOG { // it is always as long as it can be
		return 0
	}
	return -C.FI_ENOSYS
}

func (p *passive) setName(a netip.AddrPort) C.int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		return refuse(C.FI_EOPBADSTATE, "fi_setname: the endpoint has its address already")
	}
	p.address = a
	return 0
}

func (p *passive) name() (netip.AddrPort, C.int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	err := p.open()
	return p.address, err
}

func (p *passive) open() C.int {
	if p.listener != nil {
		return 0
	}
	ln, err := p.fabric.host.Listen(p.address.String(), p.fabric.options)
	if err != nil {
		return fail(err)
	}
	p.listener, p.address = ln, netip.AddrPortFrom(p.address.Addr(), handshake.AddrPort(ln.Addr()).Port())
	return 0
}

//export weftListen
func weftListen(fid *C.struct_fid_pep) C.int {
	p, ok := selfOf(fid).(*passive)
	if !ok {
		return -C.FI_ENOSYS
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.eq == nil {
		return refuse(C.FI_ENOEQ, "fi_listen: bind an event queue first")
	} else if err := p.open(); err != 0 || p.stop != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	p.stop = stop
	p.serving.Go(func() { p.serve(ctx) })
	return 0
}

func (p *passive) serve(ctx context.Context) {
	for places := make(chan struct{}, maxRequests); ; {
		select {
		case places <- struct{}{}:
		case <-ctx.Done():
			return
		}
		client, err := p.listener.Next(ctx)
		if err != nil {
			return
		}
		p.announce(&request{client: client, places: places})
	}
}

func (p *passive) announce(r *request) {
	info := C.weft_copy_info(p.info, p.fabric.version)
	local, remote := socketAddress(handshake.AddrPort(r.client.Local)), socketAddress(handshake.AddrPort(r.client.Remote))
	if info == nil || !C.weft_set_address(&info.src_addr, &info.src_addrlen, unsafe.Pointer(&local[0]), C.size_t(len(local))) ||
		!C.weft_set_address(&info.dest_addr, &info.dest_addrlen, unsafe.Pointer(&remote[0]), C.size_t(len(remote))) {
		C.fi_freeinfo(info)
		r.reject("the listener is out of memory", nil)
		return
	}
	if info.addr_format = C.FI_SOCKADDR_IN; len(local) == v6Size {
		info.addr_format = C.FI_SOCKADDR_IN6
	}
	r.publish(r, C.FI_CLASS_CONNREQ, nil, unsafe.Pointer(&info.handle))
	r.handle = r.fid()
	requests.Store(r.handle, r)
	p.eq.add(event{about: &p.object, kind: C.FI_CONNREQ, info: info, data: r.client.Data})
}

// requestAt returns the request with a handle, or nil. The handle is not followed, since
// programs keep it in an fi_info for longer than it is good.
func requestAt(handle *C.struct_fid) *request {
	found, _ := requests.Load(uintptr(unsafe.Pointer(handle)))
	r, _ := found.(*request)
	return r
}

// take returns r, whose handle is then spent, or nil if it is nil or has been answered.
func (r *request) take() *request {
	if r == nil || !requests.CompareAndDelete(r.handle, r) {
		return nil
	}
	r.free()
	return r
}

// reject does nothing if r is nil.
func (r *request) reject(reason string, data []byte) {
	if r == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), handshake.Timeout)
	defer cancel()
	r.client.RejectData = data
	r.client.Reject(ctx, reason)
	<-r.places
}

func (r *request) accept(data []byte) (*handshake.Terms, error) {
	ctx, cancel := context.WithTimeout(context.Background(), handshake.Timeout)
	defer cancel()
	<-r.places
	return r.client.Accept(ctx, data, nil)
}

func (r *request) close() {
	requests.Delete(r.handle)
	r.reject("the listener's program has closed the request", nil)
}

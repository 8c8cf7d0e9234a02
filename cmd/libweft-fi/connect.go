//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/netip"
	"sync"
	"unsafe"

	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/link"
)

// connection is the part of an endpoint that is for FI_EP_MSG.
type connection struct {
	conn        *link.Conn
	destination netip.AddrPort
	request     *request // that it is to accept
	begun       bool     // to connect or accept
	stopDial    context.CancelFunc
	dialling    sync.WaitGroup
}

// privateData returns a copy of what goes with a connection, cut to the limit as libfabric has it.
func privateData(data C.weft_bytes, n C.size_t) []byte {
	return bytes.Clone(bytesAt(unsafe.Pointer(data), min(n, handshake.MaxData)))
}

// begin takes the lock, and keeps it if the endpoint may connect or accept.
func begin(fid *C.struct_fid_ep) (*endpoint, C.int) {
	e, ok := selfOf(fid).(*endpoint)
	if !ok || !e.connected {
		return nil, refuse(C.FI_ENOSYS, "only an active FI_EP_MSG connects or accepts")
	}
	e.domain.lock()
	err := e.enable()
	if err == 0 && (e.begun || e.ended) {
		err = refuse(C.FI_EOPBADSTATE, "an endpoint connects or accepts once: open another")
	}
	if err != 0 {
		e.domain.unlock()
	}
	return e, err
}

//export weftConnect
func weftConnect(fid *C.struct_fid_ep, addr, data C.weft_bytes, n C.size_t) C.int {
	e, code := begin(fid)
	if code != 0 {
		return code
	}
	defer e.domain.unlock()
	if addr != nil {
		e.destination = addressAt(unsafe.Pointer(addr), v6Size)
	}
	if !e.destination.IsValid() {
		return refuse(C.FI_EINVAL, "fi_connect takes an IPv4 or IPv6 socket address")
	}
	node, to := e.domain.fabric.node, e.destination
	o := node.options
	// With no port, the address from fi_getinfo may be no more than a guess.
	if from := e.address.Addr(); e.address.Port() != 0 {
		o.Local, o.LocalPort, o.Retry = from, e.address.Port(), 0
	} else if !from.IsUnspecified() && from.Is4() == to.Addr().Is4() && from.IsLoopback() == to.Addr().IsLoopback() {
		o.Local = from
	}
	ctx, stop := context.WithTimeout(context.Background(), node.connectTimeout)
	o.Data, e.begun, e.stopDial = privateData(data, n), true, stop
	e.dialling.Go(func() {
		defer stop()
		conn, err := node.host.Dial(ctx, to.String(), e.protocol(), o)
		e.domain.lock()
		defer e.domain.unlock()
		e.joined(conn, err, true)
	})
	return 0
}

//export weftAccept
func weftAccept(fid *C.struct_fid_ep, data C.weft_bytes, n C.size_t) C.int {
	e, code := begin(fid)
	if code != 0 {
		return code
	}
	defer e.domain.unlock()
	r := e.request.take()
	if r == nil {
		return refuse(C.FI_EINVAL, "fi_accept needs an endpoint that was opened with the fi_info of an FI_CONNREQ which has had no answer")
	}
	var conn *link.Conn
	terms, err := r.accept(privateData(data, n))
	if e.begun = true; err == nil {
		conn, err = e.domain.fabric.host.Connect(e.protocol(), terms)
	}
	e.joined(conn, err, false)
	return 0
}

// joined follows connecting or accepting.
func (e *endpoint) joined(conn *link.Conn, err error, dialled bool) {
	ev := event{about: &e.object, kind: C.FI_CONNECTED, err: err}
	switch r, rejected := errors.AsType[*handshake.Rejection](err); {
	case e.ended && conn != nil:
		conn.Abort()
		return
	case e.ended:
		return
	case err != nil:
		if fail(err); rejected {
			ev.data = r.Data
		}
		e.eq.add(ev)
		return
	case dialled:
		ev.data = conn.Info().Data
	}
	e.conn, e.address, e.destination = conn, handshake.AddrPort(conn.Info().Local), handshake.AddrPort(conn.Info().Remote)
	e.eq.add(ev)
	e.beginEarly()
	e.awaitNotices()
	context.AfterFunc(conn.Context(), func() { e.disconnected(context.Cause(conn.Context())) })
}

func (e *endpoint) disconnected(cause error) {
	e.domain.lock()
	defer e.domain.unlock()
	if e.closed {
		return
	} else if !e.ended && !errors.Is(cause, io.EOF) {
		fail(cause)
	}
	e.domain.collect() // what came before is in its queue by the time of the event
	e.eq.add(event{about: &e.object, kind: C.FI_SHUTDOWN})
}

// abandonConnecting runs without the lock, once the endpoint has ended.
func (e *endpoint) abandonConnecting() {
	if e.stopDial != nil {
		e.stopDial()
		e.dialling.Wait()
	}
}

//export weftReject
func weftReject(_ *C.struct_fid_pep, handle *C.struct_fid, data C.weft_bytes, n C.size_t) C.int {
	r := requestAt(handle).take()
	if r == nil {
		return refuse(C.FI_EINVAL, "fi_reject needs the handle of an FI_CONNREQ which has had no answer")
	}
	r.reject("the listener's program has called fi_reject", privateData(data, n))
	return 0
}

//export weftShutdown
func weftShutdown(fid *C.struct_fid_ep, _ C.uint64_t) C.int {
	e, ok := selfOf(fid).(*endpoint)
	if !ok || !e.connected {
		return -C.FI_ENOSYS
	}
	e.finish()
	e.domain.lock()
	defer e.domain.unlock()
	e.domain.collect()
	return 0
}

//export weftGetPeer
func weftGetPeer(fid *C.struct_fid_ep, addr unsafe.Pointer, n *C.size_t) C.int {
	e, ok := selfOf(fid).(*endpoint)
	if !ok || !e.connected {
		return -C.FI_ENOSYS
	}
	e.domain.lock()
	defer e.domain.unlock()
	if !e.destination.IsValid() {
		return -C.FI_ENOTCONN
	}
	return give(socketAddress(e.destination), addr, n)
}

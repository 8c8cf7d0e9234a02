//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"unsafe"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/work"
)

const noAddress = C.fi_addr_t(math.MaxUint64)

// av is an address vector. Of either type, it is a table. Inserting connects to nobody.
type av struct {
	object
	domain    *domain
	addresses []netip.AddrPort // the zero value where one has been removed
	holes     []int            // those places, in order
	index     map[netip.AddrPort][]C.fi_addr_t
	endpoints []*endpoint
}

//export weftAVOpen
func weftAVOpen(fid *C.struct_fid_domain, attr *C.struct_fi_av_attr, out **C.struct_fid_av) C.int {
	if attr == nil || attr.name != nil || attr.flags&^C.FI_SYMMETRIC != 0 || attr.rx_ctx_bits != 0 || attr._type > C.FI_AV_TABLE {
		return refuse(C.FI_ENOSYS, "fi_av_open: weft has no named, asynchronous or scalable address vectors, and takes only the flag FI_SYMMETRIC")
	}
	if attr._type == C.FI_AV_UNSPEC {
		attr._type = C.FI_AV_TABLE
	}
	v := &av{domain: own[domain](fid), index: map[netip.AddrPort][]C.fi_addr_t{}}
	v.publish(v, C.FI_CLASS_AV, &v.domain.object, unsafe.Pointer(out))
	return 0
}

func (*av) close() {}

func (v *av) at(i C.fi_addr_t) netip.AddrPort {
	if i >= C.fi_addr_t(len(v.addresses)) {
		return netip.AddrPort{}
	}
	return v.addresses[i]
}

// sourceOf returns the name of a message's sender. The vector may be nil.
func (v *av) sourceOf(p *work.Peer) C.fi_addr_t {
	if v != nil && p != nil {
		if names := v.index[link.PeerOf(p).AddrPort()]; len(names) > 0 {
			return names[0]
		}
	}
	return noAddress
}

// insert returns how many of the addresses are good.
func (v *av) insert(all []netip.AddrPort, names *C.fi_addr_t, flags C.uint64_t, verdicts *C.int) (good C.int) {
	if flags&^(C.FI_MORE|C.FI_SYNC_ERR) != 0 {
		return refuse(C.FI_ENOSYS, "fi_av_insert takes only the flags FI_MORE and FI_SYNC_ERR, and has %#x", flags)
	}
	v.domain.lock()
	defer v.domain.unlock()
	for i, a := range all {
		name, verdict := noAddress, C.int(0)
		switch a = netip.AddrPortFrom(a.Addr().Unmap(), a.Port()); {
		case !a.IsValid() || a.Port() == 0 || a.Addr().IsUnspecified():
			verdict = -refuse(C.FI_EINVAL, "fi_av_insert: address %d of %d is no IP address and port; use what the peer's fi_getname gave", i+1, len(all))
		case len(v.holes) > 0:
			name, v.addresses[v.holes[0]], v.holes = C.fi_addr_t(v.holes[0]), a, v.holes[1:]
		default:
			name, v.addresses = C.fi_addr_t(len(v.addresses)), append(v.addresses, a)
		}
		if verdict == 0 {
			v.index[a], good = append(v.index[a], name), good+1
		}
		if names != nil {
			unsafe.Slice(names, len(all))[i] = name
		}
		if verdicts != nil {
			unsafe.Slice(verdicts, len(all))[i] = verdict
		}
	}
	return good
}

//export weftAVInsert
func weftAVInsert(fid *C.struct_fid_av, addr C.weft_bytes, count C.size_t, names *C.fi_addr_t, flags C.uint64_t, verdicts *C.int) C.int {
	v := own[av](fid)
	if count > math.MaxInt32 || addr == nil && count > 0 {
		return refuse(C.FI_EINVAL, "fi_av_insert: %d addresses at %p cannot be", count, addr)
	}
	all, size := make([]netip.AddrPort, count), v.addressSize()
	for i := range all {
		all[i] = addressAt(unsafe.Add(unsafe.Pointer(addr), i*size), C.size_t(size))
	}
	return v.insert(all, names, flags, verdicts)
}

func (v *av) addressSize() int {
	if v.domain.format == C.FI_SOCKADDR_IN6 {
		return v6Size
	}
	return v4Size
}

// weftAVInsertRange counts on from the node's address, and from the service's port.
//
//export weftAVInsertRange
func weftAVInsertRange(fid *C.struct_fid_av, node C.weft_text, nodes C.size_t, service C.weft_text, services C.size_t,
	names *C.fi_addr_t, flags C.uint64_t, verdicts *C.int) C.int {
	v, family := own[av](fid), C.int(C.AF_INET)
	if v.addressSize() == v6Size {
		family = C.AF_INET6
	}
	if node == nil || nodes > math.MaxInt16 || services > math.MaxUint16 {
		return refuse(C.FI_EINVAL, "fi_av_insertsvc or fi_av_insertsym: the node is missing, or there are too many")
	}
	var found C.union_weft_address
	if C.weft_resolve(node, service, family, false, nodes > 1, &found) != 0 {
		return refuse(C.FI_EADDRNOTAVAIL, "the node %q and service %q give no address; a range of nodes must be numeric", C.GoString(node), C.GoString(service))
	}
	var all []netip.AddrPort
	first := addressOf(&found)
	for ip := first.Addr(); nodes > 0; ip, nodes = ip.Next(), nodes-1 {
		for i := range uint16(services) {
			all = append(all, netip.AddrPortFrom(ip, first.Port()+i))
		}
	}
	return v.insert(all, names, flags, verdicts)
}

//export weftAVRemove
func weftAVRemove(fid *C.struct_fid_av, names *C.fi_addr_t, count C.size_t, _ C.uint64_t) (err C.int) {
	v := own[av](fid)
	v.domain.lock()
	defer v.domain.unlock()
	for _, name := range unsafe.Slice(names, count) {
		a := v.at(name)
		if !a.IsValid() {
			err = refuse(C.FI_EINVAL, "fi_av_remove: %#x is not in the address vector", name)
			continue
		}
		if v.index[a] = slices.DeleteFunc(v.index[a], func(n C.fi_addr_t) bool { return n == name }); len(v.index[a]) == 0 {
			delete(v.index, a)
		}
		v.addresses[name], v.holes = netip.AddrPort{}, append(v.holes, int(name))
		for _, e := range v.endpoints {
			if int(name) < len(e.peers) {
				e.peers[name] = nil
			}
		}
	}
	slices.Sort(v.holes)
	return err
}

//export weftAVLookup
func weftAVLookup(fid *C.struct_fid_av, name C.fi_addr_t, addr unsafe.Pointer, n *C.size_t) C.int {
	v := own[av](fid)
	v.domain.lock()
	defer v.domain.unlock()
	a := v.at(name)
	if !a.IsValid() {
		return refuse(C.FI_EINVAL, "fi_av_lookup: %#x is not in the address vector", name)
	}
	give(socketAddress(a), addr, n) // it may be cut short
	return 0
}

//export weftAVText
func weftAVText(fid *C.struct_fid_av, addr C.weft_bytes, buf *C.char, n *C.size_t) C.weft_text {
	a, scheme := addressAt(unsafe.Pointer(addr), C.size_t(own[av](fid).addressSize())), "fi_sockaddr_in"
	if a.Addr().Is6() {
		scheme += "6"
	}
	text := fmt.Sprintf("%s://%v", scheme, a)
	giveText(text, bytesAt(unsafe.Pointer(buf), *n))
	*n = C.size_t(len(text) + 1)
	return buf
}

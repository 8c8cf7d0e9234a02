//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"encoding/binary"
	"net"
	"net/netip"
	"strconv"
	"unsafe"
)

// The lengths of a sockaddr_in and a sockaddr_in6.
const v4Size, v6Size = 16, 28

// addressAt reads a socket address of at most n bytes. It returns the zero value if that is of no family that weft has.
func addressAt(p unsafe.Pointer, n C.size_t) netip.AddrPort {
	var a C.union_weft_address
	if p == nil || !C.weft_address_read(&a, p, n) {
		return netip.AddrPort{}
	}
	return addressOf(&a)
}

func addressOf(a *C.union_weft_address) netip.AddrPort {
	ip := netip.AddrFrom4([4]byte(a[4:]))
	if binary.NativeEndian.Uint16(a[:]) == C.AF_INET6 {
		ip = netip.AddrFrom16([16]byte(a[8:]))
		if scope := int(binary.NativeEndian.Uint32(a[24:])); scope != 0 && ip.IsLinkLocalUnicast() {
			ip = ip.WithZone(strconv.Itoa(scope))
			if i, err := net.InterfaceByIndex(scope); err == nil {
				ip = ip.WithZone(i.Name) // as the system names a peer that dials
			}
		}
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(a[2:]))
}

// socketAddress undoes addressAt.
func socketAddress(a netip.AddrPort) []byte {
	b := make([]byte, v6Size)
	if binary.BigEndian.PutUint16(b[2:], a.Port()); a.Addr().Is4() {
		binary.NativeEndian.PutUint16(b, C.AF_INET)
		copy(b[4:], a.Addr().AsSlice())
		return b[:v4Size]
	}
	binary.NativeEndian.PutUint16(b, C.AF_INET6)
	copy(b[8:], a.Addr().AsSlice())
	if zone := a.Addr().Zone(); zone != "" {
		scope, _ := strconv.Atoi(zone) // if it is no name
		if i, err := net.InterfaceByName(zone); err == nil {
			scope = i.Index
		}
		binary.NativeEndian.PutUint32(b[24:], uint32(scope))
	}
	return b
}

// sourceOf returns where an endpoint is to listen, until fi_setname says otherwise.
func sourceOf(info *C.struct_fi_info) netip.AddrPort {
	if a := addressAt(info.src_addr, info.src_addrlen); a.IsValid() {
		return a
	} else if info.addr_format == C.FI_SOCKADDR_IN6 {
		return netip.AddrPortFrom(netip.IPv6Unspecified(), 0)
	}
	return netip.AddrPortFrom(netip.IPv4Unspecified(), 0)
}

// reachable returns an address that peers can use, in place of one that stands for every interface.
func reachable(a netip.AddrPort) netip.AddrPort {
	var found C.union_weft_address
	family := C.int(C.AF_INET6)
	if a.Addr().Is4() {
		family = C.AF_INET
	}
	if a.Addr().IsUnspecified() && bool(C.weft_own_address(family, &found)) {
		return netip.AddrPortFrom(addressOf(&found).Addr(), a.Port())
	}
	return a
}

// named is an endpoint of either kind.
type named interface {
	setName(netip.AddrPort) C.int
	name() (netip.AddrPort, C.int)
}

//export weftSetName
func weftSetName(fid *C.struct_fid, addr unsafe.Pointer, n C.size_t) C.int {
	a := addressAt(addr, n)
	if !a.IsValid() {
		return refuse(C.FI_EINVAL, "fi_setname takes an IPv4 or IPv6 socket address")
	}
	return selfOf(fid).(named).setName(a)
}

//export weftGetName
func weftGetName(fid *C.struct_fid, addr unsafe.Pointer, n *C.size_t) C.int {
	a, err := selfOf(fid).(named).name()
	if err != 0 {
		return err
	}
	return give(socketAddress(reachable(a)), addr, n)
}

//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"math"
	"unsafe"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/memory"
)

type region struct {
	object
	domain *domain
	weft   *weft.Region
	named  memory.Named
	key    uint64
}

//export weftRegister
func weftRegister(fid *C.struct_fid, attr C.weft_mr_attr, flags C.uint64_t, out **C.struct_fid_mr) C.int {
	d := own[domain](fid)
	if attr == nil || attr.iov_count != 1 || attr.offset != 0 {
		return refuse(C.FI_EINVAL, "fi_mr_reg takes one buffer, and the offset 0")
	} else if flags&^C.FI_RMA_EVENT != 0 || d.fabric.version >= 1<<16|5 && attr.auth_key_size != 0 {
		return refuse(C.FI_ENOSYS, "fi_mr_reg takes no authorization key, and only the flag FI_RMA_EVENT")
	}
	iov := *(**C.struct_iovec)(unsafe.Pointer(attr)) // newer headers have it in a union
	if iov == nil || iov.iov_len > 0 && (iov.iov_base == nil || iov.iov_len > math.MaxInt/2) {
		return refuse(C.FI_EINVAL, "fi_mr_reg: weft registers only memory that is there, and not the whole address space")
	}
	if flags&C.FI_RMA_EVENT != 0 {
		d.names.Counted.Store(true)
	}
	buf, access := bytesAt(iov.iov_base, iov.iov_len), weft.Local
	if attr.access&C.FI_REMOTE_READ != 0 {
		access |= weft.RemoteRead
	}
	if attr.access&C.FI_REMOTE_WRITE != 0 {
		access |= weft.RemoteWrite
	}
	if access == weft.RemoteRead|weft.RemoteWrite && uintptr(iov.iov_base)%8 == 0 {
		access |= weft.RemoteAtomic // for a Go peer
	}
	registered, err := d.fabric.weft.Register(buf, access)
	if err != nil {
		return fail(err)
	}
	_, ownKey, _ := registered.Remote().Raw("iwarp")
	inner, _ := d.fabric.host.Regions.Lookup(ownKey)
	r := &region{domain: d, weft: registered, named: memory.Named{Region: inner, Chosen: !d.has(C.FI_MR_PROV_KEY)}}
	if r.named.Region.Borrowed = true; d.has(C.FI_MR_VIRT_ADDR) {
		r.named.Origin = uint64(uintptr(iov.iov_base))
	}
	if r.key = uint64(attr.requested_key); !r.named.Chosen || access != weft.Local { // a key that grants nothing may be any
		var free bool
		if r.key, free = d.names.Add(r.named, r.key); !free {
			_ = registered.Close() // only freeing weft's own memory can fail
			return refuse(C.FI_ENOKEY, "fi_mr_reg: the requested key is in use; choose another, or allow FI_MR_PROV_KEY")
		}
	}
	r.publish(r, C.FI_CLASS_MR, &d.object, unsafe.Pointer(out))
	mr := (*C.struct_fid_mr)(unsafe.Pointer(r.c))
	mr.mem_desc, mr.key = unsafe.Pointer(r.c), C.uint64_t(r.key)
	return 0
}

func (r *region) close() {
	if n, _ := r.domain.names.Find(r.key); n.Region == r.named.Region {
		r.domain.names.Remove(r.key)
	}
	_ = r.weft.Close() // only freeing weft's own memory can fail
	r.domain.counted.Delete(r.named.Region)
}

func (r *region) bind(other closer, flags uint64) C.int {
	switch other := other.(type) {
	case *endpoint: // all of the domain's can reach it
		return 0
	case *counter:
		if flags == C.FI_REMOTE_WRITE && other.domain == r.domain {
			r.domain.names.Counted.Store(true)
			r.domain.counted.Store(r.named.Region, other)
			r.use(&other.object)
			return 0
		}
	}
	return refuse(C.FI_EINVAL, "fi_mr_bind takes an endpoint, or a counter of its domain with FI_REMOTE_WRITE")
}

func (r *region) control(command C.int, arg unsafe.Pointer) C.int {
	switch command {
	case C.FI_ENABLE:
		return 0
	case C.FI_GET_RAW_MR:
		raw := (*C.struct_fi_mr_raw_attr)(arg)
		if raw.base_addr != nil {
			*raw.base_addr = C.uint64_t(r.named.Origin)
		}
		return give(bytesAt(unsafe.Pointer(&r.key), 8), unsafe.Pointer(raw.raw_key), raw.key_size)
	}
	return -C.FI_ENOSYS
}

//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"context"
	"runtime"
	"sync"
	"unsafe"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/work"
)

// domain has one lock for itself and all that is made from it. It comes before an engine's, and an event queue's.
type domain struct {
	object
	fabric *fabric
	format C.uint32_t // of addresses
	names  memory.Names
	// counted has the counter of each *memory.Region that has one.
	counted sync.Map

	mu      sync.Mutex
	queue   *work.CQ // for all its endpoints
	eq      *eq      // for those that have none
	backlog *C.struct_weft_backlog
	operations
	pump
}

const noAuthKeys = "weft has no authorization keys: use FI_WEFT_SECRET"

//export weftDomain
func weftDomain(fid *C.struct_fid_fabric, info *C.struct_fi_info, out **C.struct_fid_domain) C.int {
	if info == nil || info.domain_attr == nil {
		return refuse(C.FI_EINVAL, "fi_domain needs an fi_info from fi_getinfo")
	} else if info.domain_attr.auth_key_size != 0 {
		return refuse(C.FI_ENOSYS, noAuthKeys)
	}
	f := own[fabric](fid)
	d := &domain{fabric: f, format: info.addr_format, queue: work.NewCQ(f.host.Spin)}
	d.backlog = (*C.struct_weft_backlog)(C.malloc(C.sizeof_struct_weft_backlog))
	d.backlog.locked, d.backlog.count, d.backlog.usual = 0, 0, 0
	runtime.AddCleanup(d, func(b unsafe.Pointer) { C.free(b) }, unsafe.Pointer(d.backlog)) // timers may lock d once it is closed
	ctx, stop := context.WithCancel(context.Background())
	d.stop, d.kick, d.stopped = stop, make(chan struct{}, 1), make(chan struct{})
	go d.run(ctx)
	d.publish(d, C.FI_CLASS_DOMAIN, &f.object, unsafe.Pointer(out))
	d.c.mr_mode = info.domain_attr.mr_mode
	d.settleMode(info)
	return 0
}

func (d *domain) settleMode(info *C.struct_fi_info) {
	d.lock()
	defer d.unlock()
	if info.caps&C.FI_RMA_EVENT != 0 { // a peer is told once, when it first uses a key, and a counter may be bound after that
		d.names.Counted.Store(true)
	}
	if !d.c.mr_settled && info.caps&(C.FI_RMA|C.FI_ATOMIC) != 0 && info.domain_attr != nil {
		d.c.mr_mode, d.c.mr_settled = info.domain_attr.mr_mode, true
	}
}

// has reports whether regions have a mode.
func (d *domain) has(mode C.int) bool {
	d.lock()
	defer d.unlock()
	return d.c.mr_mode&(mode|C.WEFT_MR_BASIC) != 0
}

func (d *domain) close() {
	d.stop()
	<-d.stopped
	d.queue.Close()
}

func (d *domain) bind(other closer, flags uint64) C.int {
	q, ok := other.(*eq)
	d.lock()
	defer d.unlock()
	switch {
	case flags != 0:
		return refuse(C.FI_ENOSYS, "fi_domain_bind: weft registers memory at once, and takes no flags")
	case !ok || d.eq != nil:
		return refuse(C.FI_EINVAL, "fi_domain_bind takes one event queue")
	}
	d.eq = q
	d.use(&q.object)
	return 0
}

func (d *domain) control(command C.int, arg unsafe.Pointer) C.int {
	switch command {
	case C.FI_MAP_RAW_MR:
		m := (*C.struct_fi_mr_map_raw)(arg)
		if m.key_size != 8 {
			return refuse(C.FI_EINVAL, "fi_mr_map_raw: a key has 8 bytes, and this %d", m.key_size)
		}
		copy(bytesAt(unsafe.Pointer(m.key), 8), bytesAt(unsafe.Pointer(m.raw_key), 8))
	case C.FI_UNMAP_KEY:
	default:
		return -C.FI_ENOSYS
	}
	return 0
}

// sharedContext needs no state: transmit queues take memory only as they are used, so there is nothing to share.
type sharedContext struct{ object }

//export weftSharedContext
func weftSharedContext(fid *C.struct_fid_domain, _ *C.struct_fi_tx_attr, out **C.struct_fid_stx) C.int {
	s := new(sharedContext)
	s.publish(s, C.FI_CLASS_STX_CTX, &own[domain](fid).object, unsafe.Pointer(out))
	return 0
}

func (*sharedContext) close() {}

package ibv

import (
	"runtime"
	"structs"
	"syscall"
	"unsafe"
)

// RDMA FLUSH. Its names are newer than rdma-core 44, so the tests compare this file
// with a later release's headers.

// The rights to flush.
const (
	AccessFlushGlobal     Access = 1 << 8 // IBV_ACCESS_FLUSH_GLOBAL
	AccessFlushPersistent Access = 1 << 9 // IBV_ACCESS_FLUSH_PERSISTENT
)

const (
	initWithPD      = 1 << 0  // IBV_QP_INIT_ATTR_PD
	initWithSendOps = 1 << 6  // IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
	sendOpUnbind    = 1 << 7  // IBV_QP_EX_WITH_LOCAL_INV
	sendOpBind      = 1 << 8  // IBV_QP_EX_WITH_BIND_MW
	sendOpFlush     = 1 << 11 // IBV_QP_EX_WITH_FLUSH
	flushPersistent = 1 << 1  // IBV_FLUSH_PERSISTENT
	flushRange      = 0       // IBV_FLUSH_RANGE
)

type qpInitAttrEx struct {
	_       structs.HostLayout `c:"struct ibv_qp_init_attr_ex"`
	tag     uintptr            `c:"qp_context"`
	sendCQ  *CQ                `c:"send_cq"`
	recvCQ  *CQ                `c:"recv_cq"`
	srq     *SRQ               `c:"srq"`
	cap     QPCap              `c:"cap"`
	typ     QPType             `c:"qp_type"`
	sigAll  int32              `c:"sq_sig_all"`
	mask    uint32             `c:"comp_mask"`
	pd      *PD                `c:"pd"`
	_       [7]uint64
	sendOps uint64 `c:"send_ops_flags"`
}

// Flusher is the side of a queue pair that posts flushes. It goes with the QP.
type Flusher struct {
	_        structs.HostLayout `c:"struct ibv_qp_ex,prefix"`
	_        [16 + mutexWords]uint64
	id       uint64    `c:"wr_id"`
	flags    SendFlags `c:"wr_flags"`
	_        [17]uintptr
	start    uintptr `c:"wr_start"`
	complete uintptr `c:"wr_complete"`
	_        [2]uintptr
	flush    uintptr `c:"wr_flush"`
}

// Flushes reports whether the device and the kernel do both kinds of flush.
func (a *DeviceAttrEx) Flushes() bool {
	const global, persistent = 1 << 38, 1 << 39 // the kernel's IB_UVERBS_DEVICE_FLUSH_*, which libibverbs does not name
	return a.CapFlagsEx&(global|persistent) == global|persistent
}

// CreateFlushingQP is CreateQP for a queue pair that can also flush, and if asked bind windows. It fails if the
// driver's library cannot.
func (pd *PD) CreateFlushingQP(attr *QPInitAttr, windows bool) (*QP, *Flusher, error) {
	const name = "ibv_create_qp_ex"
	fn := pd.Context.extension(unsafe.Offsetof(extendedContext{}.createQPEx))
	if fn == 0 || qpToQPEx.addr == 0 {
		return nil, nil, failure(name, syscall.EOPNOTSUPP)
	}
	ex := qpInitAttrEx{tag: attr.Tag, sendCQ: attr.SendCQ, recvCQ: attr.RecvCQ, srq: attr.SRQ, cap: attr.Cap, typ: attr.Type, sigAll: attr.SQSigAll,
		mask: initWithPD | initWithSendOps, pd: pd, sendOps: sendOpFlush}
	if windows {
		ex.sendOps |= sendOpUnbind | sendOpBind
	}
	result, errno := invoke(fn, ptr(pd.Context), ptr(&ex))
	if result == 0 {
		return nil, nil, failure(name, errnoOf(-1, errno))
	}
	qp := foreign[QP](result)
	f, err := create[Flusher](qpToQPEx, ptr(qp))
	if err != nil || f.flush == 0 {
		_ = qp.Destroy() // nothing uses it yet
		return nil, nil, failure(name, syscall.EOPNOTSUPP)
	}
	attr.Cap = ex.cap
	return qp, f, nil
}

// Persist posts a signalled flush to persistence of the n bytes at addr, in its turn
// among the queue pair's other requests.
func (f *Flusher) Persist(id uint64, key uint32, addr, n uint64) error {
	runtime.LockOSThread() // the driver holds a lock from the first call to the last
	defer runtime.UnlockOSThread()
	_, _ = invoke(f.start, ptr(f))
	f.id, f.flags = id, SendSignaled
	_, _ = invoke(f.flush, ptr(f), num(key), num(uintptr(addr)), num(uintptr(n)), num(flushPersistent), num(flushRange))
	return status("ibv_wr_complete", f.complete, ptr(f))
}

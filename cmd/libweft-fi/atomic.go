//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"cmp"
	"slices"
	"unsafe"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/work"
)

// atomicCall is an atomic, which the engine does as one computation for each remote range.
type atomicCall struct {
	details
	rows    [][]byte // where each has its values, and then leaves the earlier ones
	results work.Vector
	pending int
	err     error
}

// computation returns an operation on no elements, and whether there is one in this form of call.
func computation(datatype C.enum_fi_datatype, op C.enum_fi_op, form C.uint64_t) (c memory.Computation, ok bool) {
	c = memory.Computation{Type: memory.Datatype(min(datatype, 255)), Op: memory.Operation(min(op, 255)), Fetches: form != 0}
	return c, c.Valid() && (form == C.FI_COMPARE_ATOMIC) == (c.Op >= memory.Swap) && (c.Fetches || c.Op != memory.Load)
}

//export weftQueryAtomic
func weftQueryAtomic(_ *C.struct_fid_domain, datatype C.enum_fi_datatype, op C.enum_fi_op, attr *C.struct_fi_atomic_attr, form C.uint64_t) C.int {
	c, ok := computation(datatype, op, form)
	switch {
	case form&C.FI_TAGGED != 0:
		return -C.FI_ENOSYS
	case form != 0 && form != C.FI_FETCH_ATOMIC && form != C.FI_COMPARE_ATOMIC:
		return -C.FI_EBADFLAGS
	case !ok:
		return -C.FI_EOPNOTSUPP
	case attr != nil:
		attr.size, attr.count = C.size_t(c.Type.Size()), C.size_t(memory.MaxRow/c.Type.Size())
	}
	return 0
}

// elements returns the memory of a list, and how many bytes it has, or -1 if that is beyond the limits. Only if
// present is set need the memory be there.
func elements(list C.weft_iocs, count C.size_t, size int, present bool) (v work.Vector, n int) {
	if count > C.WEFT_IOV_LIMIT {
		return v, -1
	}
	iocs := unsafe.Slice(list, count)
	for i := range iocs {
		switch ioc := &iocs[i]; {
		case ioc.count > memory.MaxRow, present && ioc.count > 0 && ioc.addr == nil:
			return v, -1
		case present && ioc.count > 0:
			v.Append(bytesAt(ioc.addr, ioc.count*C.size_t(size)))
		}
		n += int(iocs[i].count) * size
	}
	return v, n
}

//export weftAtomic
func weftAtomic(fid *C.struct_fid_ep, form, callFlags C.uint64_t, m C.weft_msg_atomic, compareList C.weft_iocs, compareCount C.size_t,
	resultList C.weft_iocs, resultCount C.size_t) C.ssize_t {
	e := own[endpoint](fid)
	e.domain.lock()
	defer e.domain.unlock()
	flags := e.tx.flagsOf(callFlags)
	c, ok := computation(m.datatype, m.op, form)
	if !ok || flags&C.FI_TAGGED != 0 {
		return C.ssize_t(refuse(C.FI_EOPNOTSUPP, "weft has no atomic %d on datatype %d in this form: ask fi_query_atomic", m.op, m.datatype))
	}
	size := c.Type.Size()
	operands, n := elements(m.msg_iov, m.iov_count, size, c.Op != memory.Load)
	compares, compared := elements(compareList, compareCount, size, true)
	results, room := elements(resultList, resultCount, size, true)
	if c.Op == memory.Load {
		n = room
	}
	lengths := rowLengths(m, size, n)
	if n < 0 || n > memory.MaxRow || c.Fetches && room < n || c.Op >= memory.Swap && compared < n || lengths == nil {
		return C.ssize_t(refuse(C.FI_EINVAL, "an atomic has at most %d bytes, in at most %d pieces, and its other buffers and remote ranges must have as many",
			memory.MaxRow, C.WEFT_IOV_LIMIT))
	}
	if len(lengths) > 1 && flags&C.FI_REMOTE_CQ_DATA != 0 { // its notice would come even if an earlier range was refused
		return C.ssize_t(refuse(C.FI_ENOSYS, "an atomic with FI_REMOTE_CQ_DATA has one remote range"))
	}
	to, err := e.transmit(m.addr, flags, n)
	if err != 0 {
		return C.ssize_t(err)
	}
	call := &atomicCall{results: results, pending: len(lengths), details: details{
		context: *(*uintptr)(unsafe.Pointer(&m.context)), kind: C.FI_ATOMIC | C.FI_WRITE, size: n, reports: e.tx.reports(flags)}}
	if c.Fetches {
		call.kind = C.FI_ATOMIC | C.FI_READ
	}
	at := 0
	for i, target := range unsafe.Slice(m.rma_iov, len(lengths)) {
		c.Len, c.Notifies = lengths[i], flags&C.FI_REMOTE_CQ_DATA != 0
		row := make([]byte, max(c.Len, c.Values()))
		operands.Gather(row[:c.Len], at)
		compares.Gather(row[c.Len:], at)
		call.rows, at = append(call.rows, row[:c.Len]), at+c.Len
		r := work.Request{Kind: work.Compute, Extra: work.Computes, Fence: e.fenced(), Buf: row, Compare: c.Word(), Data: uint64(m.data),
			Remote: packet.Keyed(uint64(target.key)), Offset: int64(target.addr)}
		o := e.newOperation(computing)
		o.atomic, o.silent, r.Remote.Counted = call, flags&C.WEFT_SILENT != 0, i == len(lengths)-1
		if full := e.post(o, to, &r, i == 0); full != 0 {
			return full
		}
	}
	return 0
}

// rowLengths deals n bytes out to the remote ranges, or returns nil if they do not fit.
func rowLengths(m C.weft_msg_atomic, size, n int) (lengths []int) {
	if m.rma_iov_count > C.WEFT_IOV_LIMIT {
		return nil
	}
	for _, target := range unsafe.Slice(m.rma_iov, m.rma_iov_count) {
		length := min(n, int(min(target.count, memory.MaxRow))*size)
		if lengths, n = append(lengths, length), n-length; n == 0 {
			return lengths
		}
	}
	return nil
}

func (e *endpoint) computed(o *operation, err error) {
	call := o.atomic
	call.err, call.cancelled = cmp.Or(call.err, err), call.cancelled || o.cancelled
	if call.pending--; call.pending > 0 {
		return
	}
	if call.err == nil && call.results.Len() > 0 {
		call.results.Scatter(0, slices.Concat(call.rows...))
	}
	e.transmitted(&call.details, call.err)
}

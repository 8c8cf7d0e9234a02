//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"math"
	"unsafe"

	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/work"
)

// A write completes only once the peer has it, whatever was asked, so that each that is refused says so itself.
//
//export weftAccess
func weftAccess(fid *C.struct_fid_ep, call *C.struct_weft_request) C.ssize_t {
	e := own[endpoint](fid)
	e.domain.lock()
	defer e.domain.unlock()
	flags := e.tx.flagsOf(call.flags)
	r := work.Request{Kind: work.Write, Level: work.Delivered, Fence: e.fenced()}
	if call.kind&C.FI_READ != 0 {
		r.Kind, flags = work.Read, flags&^C.FI_INJECT
	} else if flags&C.FI_REMOTE_CQ_DATA != 0 {
		r.Kind, r.Data = work.WriteNotify, uint64(call.data)
	}
	buf, more, size, err := gather(call)
	if err != 0 {
		return C.ssize_t(err)
	}
	to, err := e.transmit(call.peer, flags, size)
	if err != 0 {
		return C.ssize_t(err)
	}
	if flags&C.FI_INJECT != 0 {
		buf, more = joinedCopy(buf, more), nil
	}
	if call.remote_count == 0 || call.remote_count > C.WEFT_IOV_LIMIT {
		return C.ssize_t(refuse(C.FI_EINVAL, "a write or read has %d remote ranges: give from 1 to %d", call.remote_count, C.WEFT_IOV_LIMIT))
	}
	ranges := unsafe.Slice(call.remote, call.remote_count)
	if first := &ranges[0]; more == nil && first.len >= C.size_t(size) {
		r.Buf, r.Remote, r.Offset = buf, packet.Keyed(uint64(first.key)), int64(first.addr)
	} else if r.Blocks = pair(append([][]byte{buf}, more...), ranges); r.Blocks == nil {
		return C.ssize_t(refuse(C.FI_EINVAL, "a write or read has %d bytes, which is more than its remote ranges", size))
	}
	o := e.operationFor(transmitting, call, &e.tx, flags)
	o.size = size
	return e.post(o, to, &r, true)
}

// pair cuts buffers and remote ranges into blocks, of which the last counts for all. It returns nil if the ranges are too short.
func pair(buffers [][]byte, ranges []C.struct_fi_rma_iov) (blocks []work.Block) {
	used := 0 // of the first range
	for _, b := range buffers {
		for len(b) > 0 {
			if len(ranges) == 0 {
				return nil
			}
			far := packet.Keyed(uint64(ranges[0].key))
			n := min(len(b), int(min(ranges[0].len, math.MaxInt))-used)
			if far.Counted = false; n == 0 {
				ranges, used = ranges[1:], 0
				continue
			}
			blocks = append(blocks, work.Block{Buf: b[:n], Remote: far, Offset: int64(ranges[0].addr) + int64(used)})
			b, used = b[n:], used+n
		}
	}
	blocks[len(blocks)-1].Remote.Counted = true
	return blocks
}

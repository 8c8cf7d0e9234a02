//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"math"
	"slices"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/work"
)

const (
	// untagged is the tag, as the program would know it, of a message that has none.
	untagged = math.MaxUint64

	// What may wait to be sent to one peer. An MPI that meets -FI_EAGAIN tries again for ever, so these are wide.
	maxSends    = 1 << 18
	maxInjected = 256 << 20

	confirmed = C.FI_TRANSMIT_COMPLETE | C.FI_DELIVERY_COMPLETE | C.FI_MATCH_COMPLETE
	// What a transmit cannot be given. Other flags are hints, or mean nothing for it.
	unsupportedFlags = C.FI_FENCE | C.FI_TRIGGER | C.FI_COMMIT_COMPLETE | C.FI_MULTICAST
)

// transmit checks what every call that transmits has, and returns its peer.
func (e *endpoint) transmit(name C.fi_addr_t, flags uint64, size int) (*link.Peer, C.int) {
	switch {
	case flags&unsupportedFlags != 0:
		return nil, refuse(C.FI_ENOSYS, "weft does not support FI_FENCE, FI_TRIGGER, FI_COMMIT_COMPLETE or FI_MULTICAST")
	case flags&C.FI_INJECT != 0 && size > C.WEFT_INJECT_SIZE:
		return nil, refuse(C.FI_EMSGSIZE, "an inject has %d bytes, and inject_size is %d", size, C.WEFT_INJECT_SIZE)
	case e.tx.cq.full():
		return nil, -C.FI_EAGAIN
	}
	to, err := e.peer(name)
	if e.domain.lingers = maxLingers; err == 0 && !e.corked {
		e.corked, e.domain.corked = true, append(e.domain.corked, e)
	}
	return to, err
}

func (e *endpoint) fenced() bool { return e.order&C.WEFT_AFTER_READS != 0 }

// joinedCopy returns the bytes of an inject, whose buffers are the program's again when it returns.
func joinedCopy(first []byte, more [][]byte) []byte {
	return slices.Concat(append([][]byte{first}, more...)...)
}

//export weftSend
func weftSend(fid *C.struct_fid_ep, call *C.struct_weft_request) C.ssize_t {
	e := own[endpoint](fid)
	e.domain.mu.Lock()
	n := e.send(call)
	e.domain.catchUp() // while the message is on its way
	e.domain.unlock()
	return n
}

func (e *endpoint) send(call *C.struct_weft_request) C.ssize_t {
	flags, envelope := e.tx.flagsOf(call.flags), work.Envelope{Tag: untagged ^ e.tagMask}
	buf, more, size, err := gather(call)
	if err != 0 {
		return C.ssize_t(err)
	}
	to, err := e.transmit(call.peer, flags, size)
	if err != 0 {
		return C.ssize_t(err)
	}
	if call.kind&C.FI_TAGGED != 0 {
		if envelope.Tag = uint64(call.tag) ^ e.tagMask; call.tag == untagged {
			return C.ssize_t(refuse(C.FI_EINVAL, "a tag of all ones stands for no tag: keep to the 63 bits of mem_tag_format"))
		}
	}
	if flags&C.FI_REMOTE_CQ_DATA != 0 {
		envelope.Data, envelope.HasData = uint64(call.data), true
	}
	if flags&confirmed == 0 && more == nil && !e.fenced() && (to != nil && to.SendNow(envelope, buf) || to == nil && e.conn.SendNow(envelope, buf)) {
		if e.tx.counter.count(nil); e.tx.reports(flags) {
			en := e.tx.cq.add(nil)
			en.context, en.flags, en.n = uintptr(call.context), uint64(call.kind), size
		}
		return 0
	}
	r := work.Request{Kind: work.Send, Buf: buf, More: more, Tag: envelope.Tag, Data: envelope.Data, HasData: envelope.HasData, Fence: e.fenced()}
	if flags&C.FI_INJECT != 0 && e.injected[to] >= maxInjected {
		e.domain.poll()
		return -C.FI_EAGAIN
	}
	if flags&C.FI_MATCH_COMPLETE != 0 {
		r.Level = work.Delivered
	} else if flags&confirmed != 0 {
		r.Extra = work.Arrives
	}
	o := e.operationFor(transmitting, call, &e.tx, flags)
	if o.size = size; flags&C.FI_INJECT != 0 {
		r.Buf, r.More, o.copied, o.to = joinedCopy(buf, more), nil, true, to
		e.injected[to] += size
		if !o.reports && r.Extra == 0 {
			r.Extra = work.Whole
		}
	}
	return e.post(o, to, &r, true)
}

package ibv

import (
	"fmt"
	"math"
	"syscall"
	"unsafe"
)

// A Crossing is a way to call the driver's fast path.
type Crossing bool

const (
	// Announced tells Go's scheduler, as cgo does, so the call may block.
	Announced Crossing = false
	// Quick does not. That takes a fraction of the time, and leaves the runtime's monitor thread
	// asleep, but the collector has to wait for the call.
	Quick Crossing = true
)

func (c Crossing) do(f *fastFrame) {
	if c == Quick {
		quickcall(fastTrampoline, unsafe.Pointer(f))
	} else {
		cross(fastTrampoline, unsafe.Pointer(f))
	}
}

// A fastFrame is one crossing into the driver: post(qp, wr, &bad) or poll(cq, n, wc), whichever is not 0.
type fastFrame struct {
	post       uintptr
	qp, wr     unsafe.Pointer
	bad        unsafe.Pointer
	poll       uintptr
	cq, wc     unsafe.Pointer
	n          uintptr
	postResult int32
	pollResult int32
}

// PostSend posts the chain that starts at wr, in one crossing and without
// allocating. See the package comment for where the chain must live.
//
// On failure bad is the first request that was not queued, and ENOMEM means that
// the queue is full. An error with a nil bad means that the driver did not say,
// as when it queued them all and could not tell the kernel: give up the queue pair.
func (qp *QP) PostSend(how Crossing, wr *SendWR) (bad *SendWR, err error) {
	if wr == nil {
		return nil, nil
	}
	f := fastFrame{post: qp.Context.ops.postSend, qp: unsafe.Pointer(qp), wr: unsafe.Pointer(wr)}
	how.do(&f)
	if f.postResult == 0 {
		return nil, nil
	}
	// Walking there lets the compiler see that the result points into the chain.
	for wr != nil && unsafe.Pointer(wr) != f.bad {
		wr = wr.Next
	}
	return wr, errnoOf(f.postResult, 0)
}

// PostRecv is PostSend for receives.
func (qp *QP) PostRecv(how Crossing, wr *RecvWR) (bad *RecvWR, err error) {
	if wr == nil {
		return nil, nil
	}
	f := fastFrame{post: qp.Context.ops.postRecv, qp: unsafe.Pointer(qp), wr: unsafe.Pointer(wr)}
	how.do(&f)
	return f.received(wr)
}

// Poll moves up to len(wc) completions into wc, in one crossing and without
// allocating, and returns how many.
func (cq *CQ) Poll(how Crossing, wc []WC) (int, error) {
	f := fastFrame{poll: cq.Context.ops.pollCQ, cq: unsafe.Pointer(cq), wc: unsafe.Pointer(unsafe.SliceData(wc)), n: room(wc)}
	how.do(&f)
	return f.polled()
}

// PostRecv is QP.PostRecv.
func (srq *SRQ) PostRecv(how Crossing, wr *RecvWR) (bad *RecvWR, err error) {
	f := fastFrame{post: srq.Context.ops.postSRQRecv, qp: unsafe.Pointer(srq), wr: unsafe.Pointer(wr)}
	how.do(&f)
	return f.received(wr)
}

// ReqNotify asks for one event on the queue's channel when the next completion
// is added. Completions already there raise none, so poll again before waiting.
func (cq *CQ) ReqNotify(solicitedOnly bool) error {
	f := fastFrame{poll: cq.Context.ops.reqNotifyCQ, cq: unsafe.Pointer(cq)}
	if solicitedOnly {
		f.n = 1
	}
	Announced.do(&f)
	if f.pollResult != 0 {
		return failure("ibv_req_notify_cq", errnoOf(f.pollResult, 0))
	}
	return nil
}

func room(wc []WC) uintptr { return uintptr(min(len(wc), math.MaxInt32)) }

func (f *fastFrame) received(wr *RecvWR) (bad *RecvWR, err error) {
	if f.postResult == 0 {
		return nil, nil
	}
	for wr != nil && unsafe.Pointer(wr) != f.bad {
		wr = wr.Next
	}
	return wr, errnoOf(f.postResult, 0)
}

func (f *fastFrame) polled() (int, error) {
	if f.pollResult < 0 {
		return 0, pollFailure(f.pollResult)
	}
	return int(f.pollResult), nil
}

// pollFailure does not take result for an errno: mlx5, for one, has codes of its own.
func pollFailure(result int32) error {
	return fmt.Errorf("ibv_poll_cq returned %d: %w", result, syscall.EIO)
}

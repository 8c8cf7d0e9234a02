//go:build amd64 || arm64

package nd

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// CompletionQueue is IND2CompletionQueue.
type CompletionQueue struct{ Async }

// Notify completes when any result is added.
func (cq *CompletionQueue) Notify(ov *windows.Overlapped) Status {
	const notifyAny = 1
	return status(syscall.SyscallN(cq.slots[7], cq.this(), notifyAny, uintptr(unsafe.Pointer(ov))))
}

// Results takes results into a slice that is not empty, and returns those taken.
func (cq *CompletionQueue) Results(into []Result) []Result {
	n, _, _ := syscall.SyscallN(cq.slots[8], cq.this(), uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)))
	return into[:uint32(n)]
}

// QueuePair is IND2QueuePair. In its calls a nil SGE is a request of no length.
type QueuePair struct{ object }

func count(sge *SGE) uintptr {
	if sge == nil {
		return 0
	}
	return 1
}

// Flush cancels all its requests, whose results may come later.
func (qp *QueuePair) Flush() {
	_ = status(syscall.SyscallN(qp.slots[3], qp.this()))
}

func (qp *QueuePair) Send(id uint64, sge *SGE, flags RequestFlags) Status {
	return status(syscall.SyscallN(qp.slots[4], qp.this(), uintptr(id), uintptr(unsafe.Pointer(sge)), count(sge), uintptr(flags)))
}

func (qp *QueuePair) Receive(id uint64, sge *SGE) Status {
	return status(syscall.SyscallN(qp.slots[5], qp.this(), uintptr(id), uintptr(unsafe.Pointer(sge)), count(sge)))
}

// Bind opens b, which lies in r, to the peer through w.
func (qp *QueuePair) Bind(id uint64, r *MemoryRegion, w *MemoryWindow, b []byte, flags RequestFlags) Status {
	return status(syscall.SyscallN(qp.slots[6], qp.this(), uintptr(id), r.this(), w.this(), uintptr(start(b)), uintptr(len(b)), uintptr(flags)))
}

func (qp *QueuePair) Invalidate(id uint64, w *MemoryWindow, flags RequestFlags) Status {
	return status(syscall.SyscallN(qp.slots[7], qp.this(), uintptr(id), w.this(), uintptr(flags)))
}

func (qp *QueuePair) Read(id uint64, sge *SGE, addr uint64, token uint32, flags RequestFlags) Status {
	return status(syscall.SyscallN(qp.slots[8], qp.this(), uintptr(id), uintptr(unsafe.Pointer(sge)), count(sge), uintptr(addr), uintptr(token), uintptr(flags)))
}

func (qp *QueuePair) Write(id uint64, sge *SGE, addr uint64, token uint32, flags RequestFlags) Status {
	return status(syscall.SyscallN(qp.slots[9], qp.this(), uintptr(id), uintptr(unsafe.Pointer(sge)), count(sge), uintptr(addr), uintptr(token), uintptr(flags)))
}

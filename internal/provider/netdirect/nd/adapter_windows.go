//go:build amd64 || arm64

package nd

import (
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// Provider is IND2Provider.
type Provider struct{ object }

// Addresses lists the local addresses of all the provider's adapters.
func (p *Provider) Addresses() ([]netip.Addr, Status) { return p.addresses(3) }

// Resolve returns the id of the adapter that has a local address.
func (p *Provider) Resolve(local netip.Addr) (id uint64, s Status) {
	b := encodeAddr(netip.AddrPortFrom(local, 0))
	s = status(syscall.SyscallN(p.slots[4], p.this(), uintptr(start(b)), uintptr(len(b)), uintptr(unsafe.Pointer(&id))))
	return id, s
}

// Open opens an adapter, which is also a protection domain.
func (p *Provider) Open(id uint64) (a *Adapter, s Status) {
	s = status(syscall.SyscallN(p.slots[5], p.this(), uintptr(unsafe.Pointer(&iidAdapter)), uintptr(id), uintptr(unsafe.Pointer(&a))))
	return a, s
}

// Adapter is IND2Adapter.
type Adapter struct{ object }

// CreateFile returns the file on which the overlapped calls of objects that are
// created with it complete. The caller closes it.
func (a *Adapter) CreateFile() (file windows.Handle, s Status) {
	s = status(syscall.SyscallN(a.slots[3], a.this(), uintptr(unsafe.Pointer(&file))))
	return file, s
}

// Query returns the adapter's limits.
func (a *Adapter) Query() (info AdapterInfo, s Status) {
	info.Version = 0x20000 // the documents say 1, which drivers refuse
	size := uint32(unsafe.Sizeof(info))
	s = status(syscall.SyscallN(a.slots[4], a.this(), uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size))))
	return info, s
}

// Addresses lists the adapter's local addresses.
func (a *Adapter) Addresses() ([]netip.Addr, Status) { return a.addresses(5) }

// CreateCompletionQueue leaves the choice of processor to the provider.
func (a *Adapter) CreateCompletionQueue(file windows.Handle, depth int) (cq *CompletionQueue, s Status) {
	s = status(syscall.SyscallN(a.slots[6], a.this(), uintptr(unsafe.Pointer(&iidCompletionQueue)), uintptr(file), uintptr(depth), 0, 0, uintptr(unsafe.Pointer(&cq))))
	return cq, s
}

func (a *Adapter) CreateMemoryRegion(file windows.Handle) (r *MemoryRegion, s Status) {
	s = status(syscall.SyscallN(a.slots[7], a.this(), uintptr(unsafe.Pointer(&iidMemoryRegion)), uintptr(file), uintptr(unsafe.Pointer(&r))))
	return r, s
}

// CreateMemoryWindow makes one that is not bound.
func (a *Adapter) CreateMemoryWindow() (w *MemoryWindow, s Status) {
	s = status(syscall.SyscallN(a.slots[8], a.this(), uintptr(unsafe.Pointer(&iidMemoryWindow)), uintptr(unsafe.Pointer(&w))))
	return w, s
}

// CreateQueuePair makes one whose requests have one SGE, and all complete on cq with the context given.
func (a *Adapter) CreateQueuePair(cq *CompletionQueue, context uintptr, receives, sends, inline int) (qp *QueuePair, s Status) {
	s = status(syscall.SyscallN(a.slots[10], a.this(), uintptr(unsafe.Pointer(&iidQueuePair)), cq.this(), cq.this(), context,
		uintptr(receives), uintptr(sends), 1, 1, uintptr(inline), uintptr(unsafe.Pointer(&qp))))
	return qp, s
}

func (a *Adapter) CreateConnector(file windows.Handle) (c *Connector, s Status) {
	s = status(syscall.SyscallN(a.slots[12], a.this(), uintptr(unsafe.Pointer(&iidConnector)), uintptr(file), uintptr(unsafe.Pointer(&c))))
	return c, s
}

func (a *Adapter) CreateListener(file windows.Handle) (l *Listener, s Status) {
	s = status(syscall.SyscallN(a.slots[13], a.this(), uintptr(unsafe.Pointer(&iidListener)), uintptr(file), uintptr(unsafe.Pointer(&l))))
	return l, s
}

// MemoryRegion is IND2MemoryRegion.
type MemoryRegion struct{ Async }

// Register gives the adapter b, which must not move or be freed until Deregister.
func (r *MemoryRegion) Register(b []byte, flags RegionFlags, ov *windows.Overlapped) Status {
	return status(syscall.SyscallN(r.slots[5], r.this(), uintptr(start(b)), uintptr(len(b)), uintptr(flags), uintptr(unsafe.Pointer(ov))))
}

func (r *MemoryRegion) Deregister(ov *windows.Overlapped) Status {
	return status(syscall.SyscallN(r.slots[6], r.this(), uintptr(unsafe.Pointer(ov))))
}

// Tokens returns both as the provider has them: the remote one in network order.
func (r *MemoryRegion) Tokens() (local, remote uint32) {
	l, _, _ := syscall.SyscallN(r.slots[7], r.this())
	m, _, _ := syscall.SyscallN(r.slots[8], r.this())
	return uint32(l), uint32(m)
}

// MemoryWindow is IND2MemoryWindow.
type MemoryWindow struct{ object }

// Token returns the remote token, in network order. It is known as soon as Bind has returned.
func (w *MemoryWindow) Token() uint32 {
	t, _, _ := syscall.SyscallN(w.slots[3], w.this())
	return uint32(t)
}

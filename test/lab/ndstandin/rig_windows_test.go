package ndstandin

import (
	"slices"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

const (
	pending           = 0x103
	deviceBusy        = 0x80000011
	invalidRequest    = 0xC0000010
	notSupported      = 0xC00000BB
	bufferOverflow    = 0x80000005
	noMoreEntries     = 0x8000001A
	accessViolation   = 0xC0000005
	dataOverrun       = 0xC000003C
	ioTimeout         = 0xC00000B5
	canceled          = 0xC0000120
	remoteError       = 0xC000013D
	disconnected      = 0xC000020C
	connectionRefused = 0xC0000236
	deviceRemoved     = 0xC00002B6

	localWrite, remoteRead, remoteWrite, readSink, allRights = 1, 2, 5, 8, 15
	silent, fence, allowRead, allowWrite, inline             = 1, 2, 8, 0x10, 0x20

	patience = 30 * time.Second
)

// Slots, by interface.
const (
	release, cancelRequests, getOverlappedResult                                       = 2, 3, 4
	resolveAddress, openAdapter                                                        = 4, 5
	createFile, query, createCQ, createRegion, createQP, createConnector, makeListener = 3, 4, 6, 7, 10, 12, 13
	notify, getResults                                                                 = 7, 8
	register, deregister, localToken, remoteToken                                      = 5, 6, 7, 8
	send, receive, read, write                                                         = 4, 5, 8, 9
	bind, connect, completeConnect, accept, reject, privateData, watch, disconnect     = 5, 6, 7, 8, 9, 11, 14, 15
	createWindow, windowToken, bindWindow, invalidate                                  = 8, 3, 6, 7
	listen, listenerAddress, getRequest                                                = 6, 7, 8
)

func guid(s string) *windows.GUID {
	g, err := windows.GUIDFromString("{" + s + "}")
	if err != nil {
		panic(err)
	}
	return &g
}

var (
	iidFactory   = guid("00000001-0000-0000-C000-000000000046")
	iidProvider  = guid("49EAE6C1-76C4-46D0-8003-5C2EAA2C9A8E")
	iidAdapter   = guid("D89C798C-4823-4D69-846C-DFDCCFF9E5F3")
	iidCQ        = guid("20CC445E-64A0-4CBB-AA75-F6A7251FDA9E")
	iidRegion    = guid("55DFEA2F-BC56-4982-8A45-0301BE46C413")
	iidWindow    = guid("070FE1F5-0AB5-4361-88DB-974BA704D4B9")
	iidQP        = guid("EEF2F332-B75D-4063-BCE3-3A0BAD2D02CE")
	iidConnector = guid("7DD615C4-6B4C-4866-950C-F3B1D25A5302")
	iidListener  = guid("65D23D83-3A57-4E02-86A4-350165C2D130")
)

type object struct{ slots *[16]uintptr }

type sge struct {
	buffer        *byte
	length, token uint32
}

type result struct {
	status, bytes uint32
	qp, context   uintptr
	kind          uint32
}

// held keeps all that the DLL has been pointed to on the heap and alive.
var held []unsafe.Pointer

func ptr[T any](p *T) uintptr {
	held = append(held, unsafe.Pointer(p))
	return uintptr(unsafe.Pointer(p))
}

func (o *object) call(slot int, args ...uintptr) uint32 {
	r, _, _ := syscall.SyscallN(o.slots[slot], append([]uintptr{ptr(o)}, args...)...)
	return uint32(r)
}

// rig is an open adapter whose overlapped file is bound to a completion port.
type rig struct {
	*testing.T
	*DLL
	adapter    *object
	file, port windows.Handle
	packets    map[*windows.Overlapped]int // that have come and not been used
	released   map[*object]bool
}

func (d *DLL) classObject(iid *windows.GUID) (o *object, status uint32) {
	r, _, _ := d.dll.MustFindProc("DllGetClassObject").Call(ptr(new(windows.GUID)), ptr(iid), ptr(&o))
	return o, uint32(r)
}

func newRig(t *testing.T, settings string) *rig {
	r := &rig{T: t, DLL: Use(t, settings), packets: map[*windows.Overlapped]int{}, released: map[*object]bool{}}
	provider, status := r.classObject(iidProvider)
	r.ok(status)
	var id uintptr
	r.ok(provider.call(resolveAddress, ptr(loopback(0)), 16, ptr(&id)))
	r.adapter = r.create(provider, openAdapter, ptr(iidAdapter), id)
	r.ok(r.adapter.call(createFile, ptr(&r.file)))
	var err error
	if r.port, err = windows.CreateIoCompletionPort(r.file, 0, 0, 0); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = windows.CloseHandle(r.file)
		_ = windows.CloseHandle(r.port)
	})
	return r
}

func loopback(port int) *windows.RawSockaddrInet4 {
	return &windows.RawSockaddrInet4{Family: windows.AF_INET, Port: uint16(port>>8 | port<<8), Addr: [4]byte{127, 0, 0, 1}}
}

func (r *rig) ok(status uint32) { r.Helper(); r.is(status, 0) }

func (r *rig) is(status uint32, want ...uint32) {
	r.Helper()
	if !slices.Contains(want, status) {
		r.Fatalf("got %#x, want one of %#x", status, want)
	}
}

func (r *rig) refused(status uint32) {
	r.Helper()
	if status>>31 == 0 {
		r.Fatalf("got status %#x, want a failure", status)
	}
}

func (r *rig) create(parent *object, slot int, args ...uintptr) (o *object) {
	r.Helper()
	r.ok(parent.call(slot, append(args, ptr(&o))...))
	r.Cleanup(func() { r.release(o) })
	return o
}

func (r *rig) release(o *object) {
	if !r.released[o] {
		o.call(release)
	}
	r.released[o] = true
}

// packet waits for a packet, and notes whose it is.
func (r *rig) packet(limit time.Duration) bool {
	var n uint32
	var key uintptr
	var ov *windows.Overlapped
	_ = windows.GetQueuedCompletionStatus(r.port, &n, &key, &ov, uint32(limit.Milliseconds()))
	if ov != nil {
		r.packets[ov]++
	}
	return ov != nil
}

// begin makes an overlapped call, and returns a function that waits for its result.
func (r *rig) begin(o *object, slot int, args ...uintptr) func() uint32 {
	ov := new(windows.Overlapped)
	status := o.call(slot, append(args, ptr(ov))...)
	return func() uint32 { r.Helper(); return r.finish(o, ov, status) }
}

func (r *rig) finish(o *object, ov *windows.Overlapped, status uint32) uint32 {
	r.Helper()
	for status == pending {
		for r.packets[ov] == 0 {
			if !r.packet(patience) {
				r.Fatal("no packet came")
			}
		}
		r.packets[ov]--
		status = o.call(getOverlappedResult, ptr(ov), 0)
	}
	return status
}

func (r *rig) do(o *object, slot int, args ...uintptr) uint32 {
	r.Helper()
	return r.begin(o, slot, args...)()
}

type region struct {
	*object
	bytes         []byte
	local, remote uint32
}

func (r *rig) emptyRegion() *object {
	return r.create(r.adapter, createRegion, ptr(iidRegion), uintptr(r.file))
}

func (r *rig) region(size int, rights uintptr) *region {
	m := &region{object: r.emptyRegion(), bytes: make([]byte, size)}
	r.ok(r.do(m.object, register, m.address(), uintptr(size), rights))
	m.local, m.remote = m.call(localToken), m.call(remoteToken)
	r.Cleanup(func() { r.deregister(m) })
	return m
}

func (r *rig) deregister(m *region) {
	if !r.released[m.object] {
		r.ok(r.do(m.object, deregister))
		r.release(m.object)
	}
}

func (m *region) address() uintptr { return ptr(&m.bytes[0]) }

// sge describes n bytes from off.
func (m *region) sge(off, n int) uintptr { return ptr(&sge{&m.bytes[off], uint32(n), m.local}) }

// end is one side of a connection, with queues of depth 4 and two SGEs.
type end struct {
	r                 *rig
	cq, qp, connector *object
	reads             uintptr // that Accept asks to issue
}

func (r *rig) end(cqDepth uintptr) *end {
	var info [24]uint32
	info[0] = 0x20000
	size := uint32(unsafe.Sizeof(info))
	r.ok(r.adapter.call(query, ptr(&info), ptr(&size)))
	e := &end{r: r, reads: 9, cq: r.create(r.adapter, createCQ, ptr(iidCQ), uintptr(r.file), cqDepth, 0, 0)}
	e.qp = r.create(r.adapter, createQP, ptr(iidQP), ptr(e.cq), ptr(e.cq), 77, 4, 4, 2, 2, uintptr(info[48/4]))
	e.connector = r.create(r.adapter, createConnector, ptr(iidConnector), uintptr(r.file))
	return e
}

func (r *rig) listen() (*object, int) {
	l := r.create(r.adapter, makeListener, ptr(iidListener), uintptr(r.file))
	a, size := loopback(0), uint32(16)
	r.ok(l.call(bind, ptr(a), 16))
	r.ok(l.call(listen, 0))
	r.ok(l.call(listenerAddress, ptr(a), ptr(&size)))
	return l, int(a.Port>>8 | a.Port<<8)
}

func (e *end) dial(port int, data string) func() uint32 {
	e.r.ok(e.connector.call(bind, ptr(loopback(0)), 16))
	return e.r.begin(e.connector, connect, ptr(e.qp), ptr(loopback(port)), 16, 9, 9, ptr(unsafe.StringData(data)), uintptr(len(data)))
}

func (e *end) accept() func() uint32 {
	return e.r.begin(e.connector, accept, ptr(e.qp), 9, e.reads, 0, 0)
}

func (e *end) privateData() ([]byte, uint32) {
	data, n := make([]byte, 256), uint32(256)
	status := e.connector.call(privateData, ptr(&data[0]), ptr(&n))
	return data[:n], status
}

func (r *rig) join(a, b *end) {
	l, port := r.listen()
	dialled := a.dial(port, "")
	r.ok(r.do(l, getRequest, ptr(b.connector)))
	accepted := b.accept()
	r.ok(dialled())
	r.ok(r.do(a.connector, completeConnect))
	r.ok(accepted())
}

// pair returns the active and the passive end of a connection.
func (r *rig) pair() (a, b *end) {
	a, b = r.end(16), r.end(16)
	r.join(a, b)
	return a, b
}

func (e *end) poll() (res result, ok bool) {
	ok = e.cq.call(getResults, ptr(&res), 1) == 1
	return res, ok
}

func (e *end) next() result {
	e.r.Helper()
	for {
		if res, ok := e.poll(); ok {
			return res
		}
		e.r.ok(e.r.do(e.cq, notify, 1))
	}
}

// saw takes the violations, which must be one or more of this kind and no other.
func (r *rig) saw(kind string) {
	r.Helper()
	all := r.Violations()
	if len(all) == 0 || slices.ContainsFunc(all, func(v Violation) bool { return v.Kind != kind }) {
		r.Fatalf("violations %q, want the kind %q", all, kind)
	}
}

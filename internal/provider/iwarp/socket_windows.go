package iwarp

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/weft/weft/internal/race"
)

const (
	fionbio    = 0x8004667e
	pollWrNorm = 0x0010
	// pollSlice is how long, in milliseconds, a wait for room can delay Close.
	pollSlice = 10
)

var (
	winsock     = windows.NewLazySystemDLL("ws2_32.dll")
	wsaPoll     = winsock.NewProc("WSAPoll")
	ioctlsocket = winsock.NewProc("ioctlsocket")
	// Package windows has these two, but allocates for every "would block".
	wsaRecv = winsock.NewProc("WSARecv")
	wsaSend = winsock.NewProc("WSASend")
)

func adoptSocket(c *net.TCPConn, wake chan<- struct{}) (socket, error) {
	s, err := adoptPolled(c, wake)
	if err != nil {
		return nil, err
	}
	return &readAhead{socket: s, wake: wake}, nil
}

func deferPort(string, string, syscall.RawConn) error { return nil }

// transfers reads and writes a socket without overlapping, so that no buffer is
// in use once a call returns.
type transfers struct {
	fd       uintptr
	buffers  []windows.WSABuf
	n, flags uint32
}

func (t *transfers) prepare() error {
	if err := errors.Join(wsaPoll.Find(), ioctlsocket.Find()); err != nil {
		return err
	}
	on := uint32(1)
	if r, _, err := ioctlsocket.Call(t.fd, fionbio, uintptr(unsafe.Pointer(&on))); int32(r) != 0 {
		return os.NewSyscallError("ioctlsocket", err)
	}
	return nil
}

func (t *transfers) describe(v [][]byte) {
	t.buffers = t.buffers[:0]
	for _, b := range v {
		if len(b) > 0 {
			t.buffers = append(t.buffers, windows.WSABuf{Len: uint32(len(b)), Buf: &b[0]})
		}
	}
}

func (t *transfers) read(a, b []byte) (int, error) {
	t.describe([][]byte{a, b})
	t.flags = 0
	recv := wsaRecv.Addr()
	race.Hide() // the runtime orders all calls into a DLL
	r, _, errno := syscall.SyscallN(recv, t.fd, uintptr(unsafe.Pointer(&t.buffers[0])), uintptr(len(t.buffers)),
		uintptr(unsafe.Pointer(&t.n)), uintptr(unsafe.Pointer(&t.flags)), 0, 0)
	race.Show()
	n, err := t.result(r, errno)
	if int32(r) == 0 && n == 0 {
		return 0, io.EOF
	}
	return n, err
}

func (t *transfers) write(v [][]byte, _ bool) (int, error) {
	t.describe(v)
	send := wsaSend.Addr()
	race.Hide()
	r, _, errno := syscall.SyscallN(send, t.fd, uintptr(unsafe.Pointer(&t.buffers[0])), uintptr(len(t.buffers)),
		uintptr(unsafe.Pointer(&t.n)), 0, 0, 0)
	race.Show()
	return t.result(r, errno)
}

func (t *transfers) result(r uintptr, errno syscall.Errno) (int, error) {
	clear(t.buffers)
	switch {
	case int32(r) == 0:
		return int(t.n), nil
	case errno == windows.WSAEWOULDBLOCK, errno == windows.WSAENOBUFS:
		return 0, nil
	}
	return 0, errno
}

// pollFD is a WSAPOLLFD.
type pollFD struct {
	fd              uintptr
	events, revents int16
}

// ready waits until the socket is ready or has failed, or the time is up.
func (p *pollFD) ready(milliseconds uintptr) bool {
	poll := wsaPoll.Addr()
	race.Hide()
	n, _, _ := syscall.SyscallN(poll, uintptr(unsafe.Pointer(p)), 1, milliseconds)
	race.Show()
	return int32(n) != 0
}

// readiness returns functions that wait until the socket is readable and
// writable, or closed. Go waits for the first with an empty read, but cannot
// wait for the second, which therefore takes a thread while the socket is full.
func (s *polledSocket) readiness() (readable, writable func()) {
	// An empty read ends at once if there is data already, so nothing need look
	// before or after it.
	var waited bool
	once := func(uintptr) bool {
		waited = !waited
		return !waited
	}
	readable = func() {
		waited = false
		_ = s.raw.Read(once)
	}
	out := &pollFD{fd: s.fd, events: pollWrNorm}
	awaitRoom := func(uintptr) {
		for !s.closing.Load() && s.writer.wanted.Load() && !out.ready(pollSlice) {
		}
	}
	return readable, func() { _ = s.raw.Control(awaitRoom) }
}

func segmentSize(fd uintptr) int {
	if n, err := windows.GetsockoptInt(windows.Handle(fd), windows.IPPROTO_TCP, windows.TCP_MAXSEG); err == nil && n > 0 {
		return n
	}
	return safeSegmentSize
}

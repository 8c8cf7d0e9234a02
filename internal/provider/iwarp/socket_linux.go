package iwarp

import (
	"net"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wait"
)

// linuxSocket is a descriptor that Go's poller does not know: in it, every packet
// would wake a thread.
type linuxSocket struct {
	tcpState
	fd     int
	watch  *wait.Watch
	header unix.Msghdr
	iovecs []unix.Iovec
}

func adoptSocket(c *net.TCPConn, wake chan<- struct{}) (socket, error) {
	fd, err := descriptor(c)
	if err != nil {
		return nil, err
	}
	s := &linuxSocket{}
	if s.fd, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0); err != nil {
		return adoptPolled(c, wake) // slower, but it needs no further descriptor
	}
	if s.watch, err = wait.NewWatch(s.fd, wake); err != nil {
		_ = unix.Close(s.fd)
		return adoptPolled(c, wake)
	}
	if provider.OneMachine(c.LocalAddr(), c.RemoteAddr()) {
		// Loopback has no congestion, so a cleverer default such as BBR only costs
		// time. Every user may choose Reno; if not, the default stays.
		_ = unix.SetsockoptString(s.fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
	}
	s.tcpState = tcpState(s.fd)
	s.limitUnsent()
	_ = c.Close() // the duplicate keeps the connection open, and non-blocking
	return s, nil
}

func (s *linuxSocket) read(a, b []byte) (int, error) {
	var n int
	var errno unix.Errno
	if len(b) == 0 { // as call would; each return after a system call shows in the latency
		r, _, e := syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.fd), uintptr(unsafe.Pointer(&a[0])), uintptr(len(a)), 0, 0, 0)
		n, errno = int(r), e
	} else {
		n, errno = s.callVector(unix.SYS_RECVMSG, [][]byte{a, b}, 0)
	}
	switch {
	case errno == unix.EAGAIN:
		return 0, nil
	case errno != 0:
		return readResult(0, errno)
	}
	return readResult(n, nil)
}

func (s *linuxSocket) write(v [][]byte, alone bool) (int, error) {
	flags := uintptr(unix.MSG_NOSIGNAL)
	if alone {
		flags |= unix.MSG_EOR
	}
	var n int
	var errno unix.Errno
	if len(v) == 1 {
		n, errno = s.call(unix.SYS_SENDTO, unsafe.Pointer(&v[0][0]), uintptr(len(v[0])), flags)
	} else {
		n, errno = s.callVector(unix.SYS_SENDMSG, v, flags)
	}
	if errno != 0 {
		return writeResult(0, errno)
	}
	return n, nil
}

func (s *linuxSocket) callVector(trap uintptr, v [][]byte, flags uintptr) (int, unix.Errno) {
	s.iovecs = s.iovecs[:0]
	for _, b := range v {
		iov := unix.Iovec{Base: &b[0]}
		iov.SetLen(len(b))
		s.iovecs = append(s.iovecs, iov)
	}
	s.header.Iov = &s.iovecs[0]
	s.header.SetIovlen(len(v))
	n, errno := s.call(trap, unsafe.Pointer(&s.header), flags, 0)
	clear(s.iovecs)
	return n, errno
}

// call does not tell Go's scheduler, which would wake its monitor thread. The socket never
// blocks, so a call is a copy of about a megabyte at most, and holds a processor as any copy does.
func (s *linuxSocket) call(trap uintptr, p unsafe.Pointer, a, b uintptr) (int, unix.Errno) {
	n, _, errno := syscall.RawSyscall6(trap, uintptr(s.fd), uintptr(p), a, b, 0, 0)
	return int(n), errno
}

func (s *linuxSocket) arm(read, write bool) { s.watch.Arm(read, write) }
func (s *linuxSocket) segmentSize() int     { return segmentSize(uintptr(s.fd)) }
func (s *linuxSocket) closeWrite()          { _ = unix.Shutdown(s.fd, unix.SHUT_WR) }

func (s *linuxSocket) reset() {
	_ = unix.SetsockoptLinger(s.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) // fails only for a bad descriptor
}

func (s *linuxSocket) close() {
	s.watch.Close()
	_ = unix.Close(s.fd)
}

// deferPort leaves the choice of a local port to connect. Bind would need one that
// no other socket has, where connect needs only one that is free for this peer.
// A port that has been asked for may have had a connection lately.
func deferPort(_, _ string, c syscall.RawConn) error {
	return c.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)            // without it, bind says so
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1) // without it, ports only run out sooner
	})
}

package promises

import (
	"context"
	"net"
	"os"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft"
)

// socketOf returns the descriptor of c's TCP socket.
func (e *env) socketOf(c *weft.Conn) int {
	port := func(a unix.Sockaddr, _ error) int {
		if a, ok := a.(*unix.SockaddrInet4); ok {
			return a.Port
		}
		return 0
	}
	entries, err := os.ReadDir("/proc/self/fd")
	e.ok(err)
	info := c.Info()
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name()) // each is a number
		if port(unix.Getsockname(fd)) == info.LocalAddr.(*net.TCPAddr).Port && port(unix.Getpeername(fd)) == info.RemoteAddr.(*net.TCPAddr).Port {
			return fd
		}
	}
	e.Fatal("the connection has no socket")
	return -1
}

// Left alone, TCP would try again after 6.2 s and then after 12.6 s.
func TestAnOutageShorterThanTheTimeoutIsOutlived(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for 12 s")
	}
	e := overTCP(t)
	p := e.pair(peerTimeout(10 * time.Second))
	r, sockets := e.alloc(p.db, 8, allRights).Remote(), []int{e.socketOf(p.a), e.socketOf(p.b)}
	e.ok(p.a.Write(e.ctx, []byte{1}, r, 0))
	dropAll := &unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	for _, fd := range sockets {
		e.ok(unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, dropAll))
	}
	written := start(func() error { return p.a.Write(e.ctx, []byte{2}, r, 0) })
	time.Sleep(6500 * time.Millisecond)
	e.blocked("a write", written)
	for _, fd := range sockets {
		e.ok(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0))
	}
	e.ok(e.await(written))
	time.Sleep(4 * time.Second)
	e.ok(context.Cause(p.b.Context()))
	e.usable(p)
}

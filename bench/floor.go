//go:build linux

package main

import (
	"errors"
	"io"
	"net"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// overTCP gives a floor program its connection. Servers run until it ends.
func overTCP(f func(side, *net.TCPConn) (figures, error)) func(side) (figures, error) {
	return func(s side) (figures, error) {
		connect := func() (net.Conn, error) { return net.Dial("tcp", s.Addr) }
		if s.Server {
			l, err := net.Listen("tcp", s.Addr)
			if err != nil {
				return nil, err
			}
			defer l.Close()
			connect = l.Accept
		}
		c, err := connect()
		if err != nil {
			return nil, err
		}
		defer c.Close()
		return f(s, c.(*net.TCPConn))
	}
}

// pace returns the seconds that step takes, after a warm-up. Each of the two
// phases ends with finish, inside the timing.
func pace(length time.Duration, step, finish func() error) (seconds float64, err error) {
	const batch = 32 // between looks at the clock
	for _, d := range []time.Duration{length / 5, length} {
		n, start := 0, time.Now()
		for ; n == 0 || time.Since(start) < d; n += batch {
			for range batch {
				if err := step(); err != nil {
					return 0, err
				}
			}
		}
		if err := finish(); err != nil {
			return 0, err
		}
		seconds = time.Since(start).Seconds() / float64(n)
	}
	return seconds, nil
}

func pingPong(s side, send, recv func([]byte) error) (figures, error) {
	msg, first, second := make([]byte, 64), send, recv
	if s.Server {
		first, second = recv, send
	}
	trip := func() error {
		if err := first(msg); err != nil {
			return err
		}
		return second(msg)
	}
	for s.Server {
		if err := trip(); err != nil {
			return nil, err
		}
	}
	seconds, err := pace(s.Time, trip, atOnce)
	return figures{meanLatency.name: seconds * 1e6 / 2}, err
}

// parkedPingPong is what an ordinary Go program gets.
func parkedPingPong(s side, c *net.TCPConn) (figures, error) {
	return pingPong(s,
		func(p []byte) error { _, err := c.Write(p); return err },
		func(p []byte) error { _, err := io.ReadFull(c, p); return err })
}

// polledPingPong spins on a socket that Go's poller does not watch.
func polledPingPong(s side, c *net.TCPConn) (figures, error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	var dupErr error
	err = raw.Control(func(watched uintptr) { fd, dupErr = unix.Dup(int(watched)) })
	if err := errors.Join(err, dupErr, c.Close()); err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	spin := func(call uintptr) func([]byte) error {
		return func(p []byte) error {
			for len(p) > 0 {
				n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), unix.MSG_DONTWAIT, 0, 0)
				switch {
				case errno == unix.EAGAIN || errno == unix.EINTR:
				case errno != 0:
					return errno
				case n == 0:
					return io.EOF
				default:
					p = p[n:]
				}
			}
			return nil
		}
	}
	return pingPong(s, spin(unix.SYS_SENDTO), spin(unix.SYS_RECVFROM))
}

// plainStream writes 1 MiB at a time. The server answers a block that starts
// with 1, which shows that everything has arrived and stops the clock.
func plainStream(s side, c *net.TCPConn) (figures, error) {
	block := make([]byte, mib)
	for s.Server {
		_, err := io.ReadFull(c, block)
		if err == nil && block[0] == 1 {
			_, err = c.Write(block[:1])
		}
		if err != nil {
			return nil, err
		}
	}
	for i := range block {
		block[i] = 2 // untouched memory is one page of zeros, and flatters the cache
	}
	write := func() error { _, err := c.Write(block); return err }
	seconds, err := pace(s.Time, write, func() error {
		block[0] = 1
		if err := write(); err != nil {
			return err
		}
		_, err := io.ReadFull(c, block[:1])
		block[0] = 2
		return err
	})
	return figures{bandwidth.name: mib / 1e6 / seconds}, err
}

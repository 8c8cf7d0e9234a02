//go:build unix

package iwarp

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/race"
)

// transfers reads and writes a descriptor that package net has made non-blocking.
type transfers struct{ fd uintptr }

func (*transfers) prepare() error { return nil }

func (t *transfers) read(a, b []byte) (int, error) {
	race.Hide() // package unix orders every write of the process before every read
	defer race.Show()
	if len(b) == 0 {
		return readResult(unix.Read(int(t.fd), a))
	}
	return readResult(readv(int(t.fd), [][]byte{a, b}))
}

func (t *transfers) write(v [][]byte, _ bool) (sent int, err error) {
	race.Hide()
	defer race.Show()
	for len(v) > 0 {
		part, size := v[:min(len(v), maxWritev)], 0
		for _, b := range part {
			size += len(b)
		}
		n, err := writeResult(writev(int(t.fd), part))
		if sent += n; n < size {
			return sent, err
		}
		v = v[len(part):]
	}
	return sent, nil
}

func readResult(n int, err error) (int, error) {
	switch {
	case err != nil:
		return writeResult(0, err)
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

func writeResult(n int, err error) (int, error) {
	switch {
	case err == nil:
		return n, nil
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR), errors.Is(err, unix.ENOBUFS):
		return 0, nil
	}
	return 0, err
}

// readiness returns functions that wait until the socket is readable and
// writable, or closed. Go's poller reports only changes, so they look first.
func (s *polledSocket) readiness() (readable, writable func()) {
	ready := func(events int16) func(uintptr) bool {
		fds := []unix.PollFd{{Fd: int32(s.fd), Events: events}}
		return func(uintptr) bool {
			n, err := unix.Poll(fds, 0)
			return n > 0 || err != nil
		}
	}
	in, out := ready(unix.POLLIN), ready(unix.POLLOUT)
	return func() { _ = s.raw.Read(in) }, func() { _ = s.raw.Write(out) }
}

func segmentSize(fd uintptr) int {
	if n, err := unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG); err == nil && n > 0 {
		return n
	}
	return safeSegmentSize
}

// portable makes err match package syscall's errors, as it does already.
func portable(err error) error { return err }

package iwarp

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/windows"

	"github.com/weft/weft/internal/errs"
)

// fedSocket gives out data, up to limit bytes a call, and then io.EOF.
type fedSocket struct {
	socket
	data  []byte
	limit func() int
	reads int
	armed bool
}

func (s *fedSocket) read(a, b []byte) (int, error) {
	if s.reads++; len(s.data) == 0 {
		return 0, io.EOF
	}
	part := s.data[:min(len(s.data), s.limit())]
	n := copy(a, part)
	n += copy(b, part[n:])
	s.data = s.data[n:]
	return n, nil
}

func (s *fedSocket) arm(read, _ bool) { s.armed = read }

func TestReadAheadKeepsTheStream(t *testing.T) {
	for seed := range uint64(20) {
		rng := rand.New(rand.NewPCG(seed, 0))
		size := func(bits int) int { return rng.IntN(1 << rng.IntN(bits)) }
		want := make([]byte, 3<<20)
		_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(want) // never fails
		wake := make(chan struct{}, 1)
		under := &fedSocket{data: want, limit: func() int { return size(23) }}
		r := &readAhead{socket: under, wake: wake}
		var got []byte
		for {
			a, b := make([]byte, 1+size(17)), make([]byte, size(8))
			n, err := r.read(a, b)
			if got = append(got, append(a, b...)[:n]...); err != nil {
				break
			}
			held := len(want) - len(under.data) - len(got)
			under.armed = false
			r.arm(true, false)
			if signalled := len(wake) > 0; signalled != (held > 0) || under.armed == signalled || (r.buffer != nil) != (held > 0) {
				t.Fatalf("seed %d: with %d bytes held, signalled: %t, armed: %t, has a buffer: %t", seed, held, signalled, under.armed, r.buffer != nil)
			} else if signalled {
				<-wake
			}
		}
		if !bytes.Equal(got, want) {
			t.Fatalf("seed %d: the stream differs; got %d bytes of %d", seed, len(got), len(want))
		}
	}
}

func TestReadAheadTakesABatchInOneCall(t *testing.T) {
	const frames = 16
	under := &fedSocket{data: make([]byte, frames*maxFrame), limit: func() int { return batchSize }}
	r := &readAhead{socket: under}
	a, b := make([]byte, maxFrame-frameStart), make([]byte, frameStart)
	for range frames {
		if n, err := r.read(a, b); n != maxFrame || err != nil {
			t.Fatal(n, err)
		}
	}
	if under.reads != 1 {
		t.Errorf("%d calls for %d frames", under.reads, frames)
	}
}

func TestWinsockErrorsMatchOtherSystems(t *testing.T) {
	for _, c := range []struct {
		winsock, posix syscall.Errno
		timeout        bool
	}{
		{windows.WSAECONNRESET, syscall.ECONNRESET, false},
		{windows.ERROR_NETNAME_DELETED, syscall.ECONNRESET, false},
		{windows.WSAEHOSTUNREACH, syscall.EHOSTUNREACH, false},
		{windows.WSAETIMEDOUT, syscall.ETIMEDOUT, true},
	} {
		err := &errs.OpError{Err: lostError(&net.OpError{Op: "read", Err: os.NewSyscallError("wsarecv", c.winsock)})}
		if !errors.Is(err, c.winsock) || !errors.Is(err, c.posix) || !errors.Is(err, errs.ErrPeerLost) || err.Timeout() != c.timeout {
			t.Errorf("%v does not match %v, or has Timeout() = %t", err, c.posix, err.Timeout())
		}
	}
}

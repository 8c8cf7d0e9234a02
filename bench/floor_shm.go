//go:build linux

package main

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const ringSlots = 4096

// shared is the memory of the floors. Their servers spin until they are killed.
type shared struct {
	ping, pong, read paddedWord
	ring             [ringSlots]struct {
		turn    atomic.Uint64
		message uint64
		_       [48]byte
	}
	block [mib]byte
}

// A paddedWord has a pair of cache lines to itself.
type paddedWord struct {
	atomic.Uint64
	_ [120]byte
}

// overMemory gives a floor program a memfd that the server makes.
func overMemory(f func(side, *shared) (figures, error)) func(side) (figures, error) {
	return overTCP(func(s side, c *net.TCPConn) (figures, error) {
		open, size := openMemory, int(unsafe.Sizeof(shared{}))
		if s.Server {
			open = makeMemory
		}
		fd, err := open(c)
		if err != nil {
			return nil, err
		}
		defer unix.Close(fd)
		if err := unix.Ftruncate(fd, int64(size)); err != nil {
			return nil, err
		}
		mem, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err != nil {
			return nil, err
		}
		return f(s, (*shared)(unsafe.Pointer(&mem[0])))
	})
}

func makeMemory(c net.Conn) (int, error) {
	fd, err := unix.MemfdCreate("floor", unix.MFD_CLOEXEC)
	if err == nil {
		_, err = fmt.Fprintf(c, "/proc/%d/fd/%d\n", os.Getpid(), fd)
	}
	return fd, err
}

func openMemory(c net.Conn) (int, error) {
	path, err := bufio.NewReader(c).ReadString('\n')
	if err != nil {
		return 0, err
	}
	return unix.Open(strings.TrimSpace(path), unix.O_RDWR|unix.O_CLOEXEC, 0)
}

// burst is how many of the shortest operations make one step of pace, which hides
// its calls and its clock.
const burst = 256

func atOnce() error { return nil }

// linePingPong moves one cache line each way.
func linePingPong(s side, m *shared) (figures, error) {
	var n uint64
	for s.Server {
		for n++; m.ping.Load() != n; {
		}
		m.pong.Store(n)
	}
	seconds, err := pace(s.Time, func() error {
		for range burst {
			n++
			for m.ping.Store(n); m.pong.Load() != n; {
			}
		}
		return nil
	}, atOnce)
	return figures{meanLatency.name: seconds * 1e6 / 2 / burst}, err
}

// bareRing publishes 8 B messages one at a time, a cache line each.
func bareRing(s side, m *shared) (figures, error) {
	var n, read uint64
	for s.Server {
		slot := &m.ring[n%ringSlots]
		for slot.turn.Load() != n+1 {
		}
		if slot.message != n {
			return nil, fmt.Errorf("message %d arrived as %d", n, slot.message)
		}
		if n++; n%window == 0 {
			m.read.Store(n)
		}
	}
	seconds, err := pace(s.Time, func() error {
		for range burst {
			for n-read == ringSlots {
				read = m.read.Load()
			}
			slot := &m.ring[n%ringSlots]
			slot.message = n
			n++
			slot.turn.Store(n)
		}
		return nil
	}, func() error {
		for m.read.Load() != n {
		}
		return nil
	})
	return figures{rate.name: burst / 1e6 / seconds}, err
}

// plainCopy copies 1 MiB into the shared memory, with no part for the server.
func plainCopy(s side, m *shared) (figures, error) {
	for s.Server {
		time.Sleep(time.Hour)
	}
	src := bytes.Repeat([]byte{2}, mib)
	seconds, err := pace(s.Time, func() error { copy(m.block[:], src); return nil }, atOnce)
	return figures{bandwidth.name: mib / 1e6 / seconds}, err
}

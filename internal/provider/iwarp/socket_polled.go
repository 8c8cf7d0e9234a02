package iwarp

import (
	"net"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/weft/weft/internal/wait"
)

// polledSocket is a connection that stays in Go's poller. Transfers use its
// descriptor directly, and a goroutine for each direction waits for readiness.
type polledSocket struct {
	transfers
	tcpState
	conn            *net.TCPConn
	raw             syscall.RawConn
	reader, writer  waiter
	closing         atomic.Bool
	waitersFinished sync.WaitGroup
}

// waiter is the goroutine of one direction.
type waiter struct {
	start  chan struct{}
	busy   atomic.Bool // it has been started, and has not yet signalled
	wanted atomic.Bool
}

// descriptor returns c's descriptor, which is valid until c is closed.
func descriptor(c *net.TCPConn) (fd uintptr, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return 0, err
	}
	err = raw.Control(func(d uintptr) { fd = d })
	return fd, err
}

func adoptPolled(c *net.TCPConn, wake chan<- struct{}) (socket, error) {
	s := &polledSocket{conn: c}
	var err error
	if s.raw, err = c.SyscallConn(); err != nil {
		return nil, err
	}
	if s.fd, err = descriptor(c); err != nil {
		return nil, err
	}
	if err := s.prepare(); err != nil {
		return nil, err
	}
	s.tcpState = tcpState(s.fd)
	s.limitUnsent()
	readable, writable := s.readiness()
	s.run(&s.reader, readable, wake)
	s.run(&s.writer, writable, wake)
	return s, nil
}

func (s *polledSocket) run(w *waiter, await func(), wake chan<- struct{}) {
	w.start = make(chan struct{}, 1)
	s.waitersFinished.Go(func() {
		for range w.start {
			await()
			w.busy.Store(false)
			if w.wanted.Load() {
				wait.Signal(wake)
			}
		}
	})
}

func (w *waiter) arm(on bool) {
	w.wanted.Store(on)
	if on && !w.busy.Swap(true) {
		w.start <- struct{}{}
	}
}

func (s *polledSocket) arm(read, write bool) {
	s.reader.arm(read)
	s.writer.arm(write)
}

func (s *polledSocket) segmentSize() int { return segmentSize(s.fd) }
func (s *polledSocket) closeWrite()      { _ = s.conn.CloseWrite() }
func (s *polledSocket) reset()           { _ = s.conn.SetLinger(0) }

func (s *polledSocket) close() {
	s.closing.Store(true)
	close(s.reader.start)
	close(s.writer.start)
	_ = s.conn.Close() // ends the waits
	s.waitersFinished.Wait()
}

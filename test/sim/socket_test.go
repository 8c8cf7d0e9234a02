//go:build linux

package sim

import (
	"io"
	"net"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/weft/weft/internal/wait"
)

// socket is one end of a TCP connection, with what is on its way to that end. Its
// fields are guarded by the network's lock.
type socket struct {
	net          *network
	node         *node
	peer         *socket
	addr, remote *net.TCPAddr
	dice         dice
	luck         dice // for what depends on the number of polls
	index        int  // in the order made: even ones have dialled

	adapter bool // it is the end of a lane
	polls   polls

	inflow
	written, acked int  // of the stream from it
	unsentLimit    int  // 0: none
	resets         bool // at Close

	eof, shut, closed bool
	err               error

	changed     chan struct{} // for a blocking Read
	deadline    time.Time
	wake        chan<- struct{}
	read, write bool // what it is armed for
}

// room returns how many bytes s would take now.
func (s *socket) room() int {
	held := s.net.sendBuffer
	if s.unsentLimit > 0 {
		held = min(held, s.unsentLimit)
	}
	return s.peer.opening() + held - s.peer.unsent
}

func (s *socket) signal() {
	wait.Signal(s.changed)
	if s.read && (s.arrived > 0 || s.eof) || s.write && s.room() > 0 || (s.read || s.write) && s.err != nil {
		s.read, s.write = false, false
		wait.Signal(s.wake)
	}
}

// enter takes the lock. Sometimes it first lets others run, as if the caller were preempted.
func (s *socket) enter() {
	s.net.mu.Lock()
	if s.net.rough && s.luck.oneIn(4) {
		s.net.mu.Unlock()
		runtime.Gosched()
		s.net.mu.Lock()
	}
}

// shorten returns n, or sometimes less.
func (s *socket) shorten(n int) int {
	if n > 1 && s.net.rough && s.dice.oneIn(3) {
		return pick(s.dice, s.dice.scale(1, n), n-s.dice.scale(1, n-1), 1+s.dice.IntN(n))
	}
	return n
}

func (s *socket) ReadNow(a, b []byte) (int, error) {
	s.enter()
	defer s.net.mu.Unlock()
	s.hurry()
	s.polls.note(&s.net.w.tally, s.arrived > 0)
	switch {
	case s.closed:
		return 0, net.ErrClosed
	case s.arrived == 0 && s.eof:
		return 0, io.EOF
	case s.arrived == 0:
		return 0, s.err
	}
	got := s.inbox.Next(s.shorten(min(s.arrived, len(a)+len(b))))
	copy(b, got[copy(a, got):])
	s.arrived -= len(got)
	s.flow()
	return len(got), nil
}

func (s *socket) WriteNow(v [][]byte) (int, error) {
	s.enter()
	defer s.net.mu.Unlock()
	n := 0
	for _, b := range v {
		n += len(b)
	}
	return s.send(v, s.shorten(min(n, max(s.room(), 0))))
}

// send sends the first n bytes of v.
func (s *socket) send(v [][]byte, n int) (int, error) {
	switch {
	case s.closed:
		return 0, net.ErrClosed
	case s.err != nil:
		return 0, s.err
	case s.shut:
		return 0, syscall.EPIPE
	case n == 0:
		return 0, nil
	}
	to, left := s.peer, n
	for _, b := range v {
		b = b[:min(len(b), left)]
		to.inbox.Write(b)
		left -= len(b)
	}
	s.net.writes++
	s.written, to.unsent = s.written+n, to.unsent+n
	to.flow()
	return n, nil
}

// Unacked is SIOCOUTQ. An acknowledgement takes no time, but needs the way back to be open.
func (s *socket) Unacked() (n int) {
	s.net.locked(func() {
		if !s.severed && time.Until(s.blockedUntil()) <= 0 {
			s.acked = s.peer.landed
		}
		n = s.written - s.acked
	})
	return n
}

// LimitUnsent is TCP_NOTSENT_LOWAT.
func (s *socket) LimitUnsent(n int) {
	s.net.locked(func() {
		s.unsentLimit = n
		s.signal()
	})
}

// SetLinger with 0 makes Close drop what is unsent and reset the connection.
func (s *socket) SetLinger(seconds int) error {
	s.net.locked(func() { s.resets = seconds == 0 })
	return nil
}

func (s *socket) Arm(wake chan<- struct{}, read, write bool) {
	s.net.locked(func() {
		s.wake, s.read, s.write = wake, read, write
		s.signal()
	})
}

// Write never blocks: only handshakes use it, which any system has room for.
func (s *socket) Write(b []byte) (int, error) {
	s.enter()
	defer s.net.mu.Unlock()
	n, err := s.send([][]byte{b}, len(b))
	return n, opError("write", err)
}

func (s *socket) Read(b []byte) (int, error) {
	for {
		var deadline time.Time
		s.net.locked(func() { deadline = s.deadline })
		var late <-chan time.Time
		if !deadline.IsZero() {
			if time.Until(deadline) <= 0 {
				return 0, opError("read", os.ErrDeadlineExceeded)
			}
			late = time.After(time.Until(deadline))
		}
		if n, err := s.ReadNow(b, nil); n > 0 || err != nil {
			return n, opError("read", err)
		}
		select {
		case <-s.changed:
		case <-late:
		}
	}
}

// opError wraps err as package net does.
func opError(op string, err error) error {
	if err == nil || err == io.EOF { //nolint:errorlint // this very value
		return err
	}
	return &net.OpError{Op: op, Net: "tcp", Err: err}
}

func (s *socket) CloseWrite() error {
	s.net.locked(s.shutDown)
	return nil
}

func (s *socket) shutDown() {
	if !s.shut && s.err == nil {
		s.shut, s.peer.endUnsent = true, true
		s.peer.flow()
	}
}

func (s *socket) Close() error {
	s.net.locked(s.close)
	return nil
}

func (s *socket) close() {
	if s.closed {
		return
	}
	s.closed, s.read, s.write = true, false, false
	switch {
	case s.resets && s.err == nil:
		s.abort()
	case s.arrived > 0:
		s.refuse()
	}
	s.shutDown()
	s.signal()
}

func (s *socket) SetDeadline(t time.Time) error {
	s.net.locked(func() { s.deadline = t })
	wait.Signal(s.changed)
	return nil
}

func (s *socket) SetReadDeadline(t time.Time) error { return s.SetDeadline(t) }
func (s *socket) SetWriteDeadline(time.Time) error  { return nil }
func (s *socket) LocalAddr() net.Addr               { return s.addr }
func (s *socket) RemoteAddr() net.Addr              { return s.remote }

//go:build linux

package sim

import (
	"bytes"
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
	net   *network
	node  *node
	peer  *socket
	addr  *net.TCPAddr
	dice  dice
	luck  dice // for what depends on the number of polls
	index int  // in the order made: even ones have dialled

	adapter bool // it is the end of a lane
	polls   polls

	inbox    bytes.Buffer // what has not been read, whether it has arrived or not
	arrived  int
	flights  []flight
	timer    *time.Timer
	stalled  time.Time // nothing arrives before this
	severed  bool      // nothing more sets out for it
	total    int       // bytes sent to it
	lastNews time.Time

	eof, shut, closed bool
	err               error

	changed     chan struct{} // for a blocking Read
	deadline    time.Time
	wake        chan<- struct{}
	read, write bool // what it is armed for
}

// flight is some bytes, or the end of the stream, on the way.
type flight struct {
	at  time.Time
	n   int
	end error // io.EOF or a reset
}

// launch sends f on its way to s, behind all earlier flights.
func (s *socket) launch(f flight) {
	if s.severed {
		return
	}
	f.at = time.Now()
	if s.net.latency > 0 {
		f.at = f.at.Add(s.dice.upTo(s.net.latency))
	}
	s.flights = append(s.flights, f)
	s.land()
}

// land takes in the flights that are due, and sets the timer for the next.
func (s *socket) land() {
	for len(s.flights) > 0 {
		f := s.flights[0]
		if left := max(time.Until(f.at), time.Until(s.stalled)); left > 0 {
			if s.timer == nil {
				s.timer = time.AfterFunc(left, func() { s.net.locked(s.land) })
			} else {
				s.timer.Reset(left)
			}
			break
		}
		s.flights, s.lastNews = s.flights[1:], time.Now()
		switch {
		case s.closed && f.n > 0:
			s.refuse()
		case f.end == io.EOF: //nolint:errorlint // this very value
			s.eof = true
		case f.end != nil:
			s.reset()
		default:
			s.arrived += f.n
		}
	}
	s.signal()
}

// hurry sometimes lets the next flight arrive during a spin, for which the clock would
// not move. It reports whether a spin is under way and was chosen.
func (s *socket) hurry() bool {
	if !s.net.w.spin || s.polls.empty == 0 || !s.luck.oneIn(4*longSpin) {
		return false
	}
	if len(s.flights) > 0 {
		s.flights[0].at = time.Now()
		s.land()
	}
	return true
}

// refuse answers bytes that nobody will read. The reset overtakes what is still on its way.
func (s *socket) refuse() {
	s.flights = nil
	if !s.peer.severed {
		s.peer.flights = nil
		s.peer.launch(flight{end: syscall.ECONNRESET})
		s.peer.severed = true
	}
}

func (s *socket) reset() {
	s.err, s.flights, s.severed = syscall.ECONNRESET, nil, true
	if s.net.resetDiscards {
		s.arrived, s.eof = 0, false
	}
	s.signal()
}

func (s *socket) room() int { return s.net.capacity - s.peer.unread() }

// unread counts what was lost too, since nothing acknowledges it.
func (s *socket) unread() int { return s.inbox.Len() }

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
	s.peer.signal()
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
	before, strike := s.net.faultIn(to, n)
	for left = before; left > 0; {
		piece := to.shorten(left)
		to.launch(flight{n: piece})
		left -= piece
	}
	if strike != nil {
		strike()
	}
	if before < n {
		to.launch(flight{n: n - before})
	}
	to.total += n
	return n, nil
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
		s.shut = true
		s.peer.launch(flight{end: io.EOF})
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
	if s.arrived > 0 {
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
func (s *socket) RemoteAddr() net.Addr              { return s.peer.addr }

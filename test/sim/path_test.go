//go:build linux

package sim

import (
	"bytes"
	"fmt"
	"io"
	"syscall"
	"time"
)

// shape is what each direction of each TCP connection is like. The zero value of
// a field is a path that has no such limit or store.
type shape struct {
	latency    time.Duration // any bytes take up to this long, by chance
	distance   time.Duration // and this long besides
	rate       int           // bytes in a second, through the bottleneck
	queue      int           // bytes that the path holds, and that nobody can call back
	sendBuffer int           // bytes that wait at the sender for room in the path
	capacity   int           // unread bytes at the receiver
}

func (sh shape) String() string {
	return fmt.Sprintf("of %v plus up to %v, %d B/s, with %d bytes of send buffer, %d of queue and %d at the receiver",
		sh.distance, sh.latency, sh.rate, sh.sendBuffer, sh.queue, sh.capacity)
}

// takes returns the time that n bytes need at the bottleneck.
func (sh shape) takes(n int) time.Duration {
	if sh.rate == 0 {
		return 0
	}
	return time.Duration(n) * time.Second / time.Duration(sh.rate)
}

// segment is the most that arrives at once on a slow link.
func (sh shape) segment() int { return min(max(sh.rate/50, 256), 64<<10) }

// inflow is the stream towards one socket.
type inflow struct {
	// inbox holds what has not been read. In order, that has arrived, is in the path or
	// was lost there, or is unsent.
	inbox           bytes.Buffer
	arrived, unsent int
	endUnsent       bool // the end of the stream waits behind what is unsent
	flights         []flight
	total, landed   int // bytes that have entered the path, and that have come out of it

	timer    *time.Timer
	free     time.Time // when the bottleneck has passed all that it has
	stalled  time.Time // nothing arrives before this
	severed  bool      // nothing more sets out
	lastNews time.Time
}

// flight is some bytes, or the end of the stream, in the path.
type flight struct {
	left, at time.Time
	n        int
	end      error // io.EOF or a reset
}

// slow reports whether the way to s has a bottleneck. An adapter's has none.
func (s *socket) slow() bool { return s.net.rate > 0 && !s.adapter }

// opening returns how many more bytes for s the path takes now. Those that were lost
// keep their place, since nothing acknowledges them.
func (s *socket) opening() int {
	sent := s.inbox.Len() - s.unsent
	n := s.net.capacity + s.net.queue - sent
	if s.slow() {
		n = min(n, s.net.queue-(sent-s.arrived))
	}
	return max(n, 0)
}

// flow moves the stream to s along, as far as it can go now.
func (s *socket) flow() {
	s.land()
	for n := min(s.unsent, s.opening()); n > 0; n = min(s.unsent, s.opening()) {
		before, strike := s.net.faultIn(s, n)
		s.unsent, s.total = s.unsent-before, s.total+before
		for before > 0 {
			piece := before
			if s.slow() {
				piece = min(piece, s.net.segment())
			} else {
				piece = s.shorten(piece)
			}
			s.launch(flight{n: piece})
			before -= piece
		}
		if strike != nil {
			strike()
		}
	}
	if s.endUnsent && s.unsent == 0 {
		s.endUnsent = false
		s.launch(flight{end: io.EOF})
	}
	s.peer.signal()
}

// launch puts f in the path to s, behind all earlier flights.
func (s *socket) launch(f flight) {
	if s.severed {
		return
	}
	f.left, f.at = time.Now(), time.Now()
	if s.slow() {
		s.free = later(s.free, f.at).Add(s.net.takes(f.n))
		f.at = s.free
	}
	if f.at = f.at.Add(s.net.distance); s.net.latency > 0 {
		f.at = f.at.Add(s.dice.upTo(s.net.latency))
	}
	if s.flights = append(s.flights, f); len(s.flights) == 1 {
		s.land()
	}
}

// blockedUntil returns the time before which nothing reaches s.
func (s *socket) blockedUntil() time.Time { return later(s.stalled, s.net.darkUntil) }

// land takes in the flights that are due, and sets the timer for the next.
func (s *socket) land() {
	for len(s.flights) > 0 {
		f := s.flights[0]
		if left := time.Until(later(f.at, s.blockedUntil())); left > 0 {
			if s.timer == nil {
				s.timer = time.AfterFunc(left, func() { s.net.locked(s.flow) })
			} else {
				s.timer.Reset(left)
			}
			break
		}
		s.net.busy += time.Since(later(f.left, s.net.lastLanding))
		s.flights, s.lastNews, s.net.lastLanding = s.flights[1:], time.Now(), time.Now()
		switch {
		case s.closed && f.n > 0:
			s.refuse()
		case f.end == io.EOF: //nolint:errorlint // this very value
			s.eof = true
		case f.end != nil:
			s.reset()
		default:
			s.arrived, s.landed = s.arrived+f.n, s.landed+f.n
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
	if len(s.flights) > 0 && !s.slow() && s.net.distance == 0 {
		s.flights[0].at = time.Now()
		s.flow()
	}
	return true
}

// dropUnsent empties the buffer of the sender to s.
func (s *socket) dropUnsent() {
	s.inbox.Truncate(s.inbox.Len() - s.unsent)
	s.unsent, s.endUnsent = 0, false
}

// abort sends a reset from s, behind what is in the path and in place of what is not.
func (s *socket) abort() {
	s.peer.dropUnsent()
	s.peer.launch(flight{end: syscall.ECONNRESET})
	s.peer.severed = true
}

// refuse answers bytes that nobody will read. Unless the path has a queue, the reset
// overtakes what is still on its way.
func (s *socket) refuse() {
	s.flights = nil
	if !s.peer.severed && !s.slow() {
		s.peer.flights = nil
	}
	s.abort()
}

func (s *socket) reset() {
	s.err, s.flights, s.severed = syscall.ECONNRESET, nil, true
	s.peer.dropUnsent()
	if s.net.resetDiscards {
		s.arrived, s.eof = 0, false
	}
	s.signal()
}

// drain waits until no connection that still works has more than a heartbeat to deliver.
func (n *network) drain() {
	const heartbeat = 128
	for backlog := n.rate > 0; backlog; {
		time.Sleep(100 * time.Millisecond)
		backlog = false
		n.locked(func() {
			for _, s := range n.sockets {
				backlog = backlog || len(s.flights) > 0 && s.inbox.Len()-s.arrived > heartbeat && !s.closed
			}
		})
	}
}

// busyTime returns how long the network has had anything on its way.
func (n *network) busyTime() (d time.Duration) {
	n.locked(func() { d = n.busy })
	return d
}

package frames

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/weft/weft"
)

const (
	// firstWait is how long Dial waits for the first attempt, which may go on for longer.
	firstWait = 3 * time.Second
	// The pause between attempts doubles from minPause to maxPause.
	minPause = 10 * time.Millisecond
	maxPause = 250 * time.Millisecond
	// remindEvery is how often a sender that cannot connect says so again.
	remindEvery = 30 * time.Second
)

// run keeps the sender connected until it has failed or is closed. It calls tried
// once the first attempt has had its result.
func (s *Sender) run(tried func()) {
	defer close(s.stopped)
	defer tried()
	var warned time.Time
	pause, suspect := minPause, false
	for attempt := uint64(0); ; attempt++ {
		closing := s.isClosing()
		t, err := s.connect(attempt)
		if err == nil {
			tried()
			began := time.Now()
			if err = t.run(); time.Since(began) > maxPause {
				pause = minPause
			}
			warned, suspect = time.Time{}, false
		}
		s.mu.Lock()
		s.conn, s.stats.Connected = nil, false
		if s.ctx.Err() == nil {
			s.stats.Err = err
		}
		// With no frame owed, the end of the stream is worth one attempt, and none if
		// the receiver has left of its own accord.
		owed := s.cfg.Lossless && s.settled < s.sent
		done := s.ended || s.closed && !owed && (closing && t == nil || errors.Is(s.stats.Err, io.EOF))
		s.mu.Unlock()

		switch fatal := errors.As(err, new(violation)); {
		case done || s.ctx.Err() != nil:
			return
		case fatal || t == nil && permanent(err) && suspect:
			s.stop(fmt.Errorf("frames: cannot send to %s: %w", s.addr, err))
			return
		case t == nil && permanent(err):
			// A receiver that is just closing rejects its clients too, but only once.
			suspect = true
			continue
		}
		suspect = false
		if !errors.Is(err, io.EOF) && (warned.IsZero() || time.Since(warned) > remindEvery) {
			s.cfg.Logger.Warn("frames: no receiver; dialling again", "addr", s.addr, "err", err)
			warned = time.Now()
		}
		tried()
		if !s.sleep(pause, closing) {
			return
		}
		pause = min(2*pause, maxPause)
	}
}

func (s *Sender) isClosing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

// sleep reports whether to go on. The start of Close ends it early.
func (s *Sender) sleep(d time.Duration, closing bool) bool {
	early := s.closing
	if closing {
		early = nil
	}
	select {
	case <-time.After(d):
	case <-early:
	case <-s.ctx.Done():
	}
	return s.ctx.Err() == nil
}

// permanent reports whether a dial would only fail again as it just has.
func permanent(err error) bool {
	if errors.Is(err, weft.ErrRejected) {
		return !strings.Contains(err.Error(), busyText)
	}
	// A peer that hangs up or stays silent may speak another wire, or be a receiver in trouble.
	if errors.Is(err, weft.ErrPeerLost) || errors.Is(err, context.DeadlineExceeded) {
		return false
	}
	for _, kind := range []error{weft.ErrAuth, weft.ErrWire, weft.ErrRange, errors.ErrUnsupported, net.ErrClosed} {
		if errors.Is(err, kind) {
			return true
		}
	}
	// Two domains with no provider in common give an error of no kind.
	return errors.As(err, new(*net.AddrError)) || strings.Contains(err.Error(), "no provider can be used")
}

// connect makes one attempt.
func (s *Sender) connect(attempt uint64) (*transfer, error) {
	s.mu.Lock()
	h := hello{size: uint64(s.pool.size), stream: s.stream, attempt: attempt, position: s.position}
	s.mu.Unlock()
	if s.cfg.Lossless {
		h.flags |= flagLossless
	}
	if s.cfg.MaxSize == 0 {
		h.flags |= flagFlexible
	}
	conn, err := s.domain.Dial(s.ctx, s.addr, &weft.ConnConfig{Data: h.marshal()})
	if err != nil {
		return nil, err
	}
	info := conn.Info()
	w, err := parseWelcome(info.PeerData)
	if err == nil {
		err = s.resume(w, conn)
	}
	if err != nil {
		conn.Abort()
		return nil, err
	}
	s.cfg.Logger.Debug("frames: connected", "addr", s.addr, "provider", info.Provider, "from", w.next)
	return &transfer{s: s, channel: newChannel(s.ctx, s.domain, conn), welcome: w, next: w.next}, nil
}

// resume takes the stream up where a receiver says.
func (s *Sender) resume(w welcome, conn *weft.Conn) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	need := uint64(s.cfg.MaxSize)
	for _, b := range s.queue {
		need = max(need, b.length)
	}
	switch {
	case w.next > s.unwritten || w.settled < s.settled || w.delivered < s.delivered:
		return broken("it resumes at frame %d with %d settled, when %d were written and %d settled", w.next, w.settled, s.unwritten, s.settled)
	case need > w.size:
		return fmt.Errorf("%w: the receiver takes frames of up to %d bytes, not %d; raise its Config.MaxSize", weft.ErrRejected, w.size, need)
	}
	s.limit = min(s.pool.size, int(w.size))
	s.stats.Connects++
	s.conn, s.stats.Connected, s.stats.Provider, s.stats.Err = conn, true, conn.Info().Provider, nil
	s.advance(w.position)
	return nil
}

package frames

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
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

// run keeps the receiver connected until it has failed or the sender is closed.
func (o *outlet) run() {
	s, tried := o.s, sync.OnceFunc(func() { close(o.tried) })
	defer close(o.stopped)
	defer tried()
	var warned time.Time
	pause, suspect := minPause, false
	for attempt := uint64(0); ; attempt++ {
		closing := s.isClosing()
		t, err := o.connect(attempt)
		if err == nil {
			tried()
			began := time.Now()
			if err = t.run(); time.Since(began) > maxPause {
				pause = minPause
			}
			warned, suspect = time.Time{}, false
		}
		s.mu.Lock()
		o.conn, o.stats.Connected = nil, false
		if o.ctx.Err() == nil {
			o.stats.Err = err
		}
		// With no frame owed, the end of the stream is worth one attempt, and none if
		// the receiver has left of its own accord.
		owed, left := o.Lossless && o.settled < s.sent, errors.Is(err, io.EOF) || errors.Is(err, ErrPeerFailed)
		done := o.ended || s.closed && !owed && (closing && t == nil || left)
		s.mu.Unlock()

		refused := t == nil && permanent(err) && (o.vital() || errors.Is(err, net.ErrClosed))
		switch {
		case o.Lossless && errors.Is(err, ErrPeerFailed):
			o.fail(err)
			return
		case done || o.ctx.Err() != nil:
			return
		case o.vital() && errors.As(err, new(violation)), refused && suspect:
			o.fail(err)
			return
		case refused:
			// A receiver that is just closing rejects its clients too, but only once.
			suspect = true
			continue
		}
		suspect = false
		if !errors.Is(err, io.EOF) && (warned.IsZero() || time.Since(warned) > remindEvery) {
			s.cfg.Logger.Warn("frames: no receiver; dialling again", "addr", o.Addr, "err", err)
			warned = time.Now()
		}
		tried()
		if !o.sleep(pause, closing) {
			return
		}
		pause = min(2*pause, maxPause)
	}
}

// fail gives the receiver up, and fails the sender.
func (o *outlet) fail(err error) {
	err = fmt.Errorf("frames: cannot send to %s: %w", o.Addr, err)
	o.stop(err)
	o.s.stop(err)
}

func (s *Sender) isClosing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

// sleep reports whether to go on. The start of Close ends it early.
func (o *outlet) sleep(d time.Duration, closing bool) bool {
	early := o.s.closing
	if closing {
		early = nil
	}
	select {
	case <-time.After(d):
	case <-early:
	case <-o.ctx.Done():
	}
	return o.ctx.Err() == nil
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
func (o *outlet) connect(attempt uint64) (*transfer, error) {
	s := o.s
	s.mu.Lock()
	h := hello{size: uint64(s.pool.size), stream: s.stream, attempt: attempt, position: o.position, name: s.cfg.Name}
	s.mu.Unlock()
	if o.Lossless {
		h.flags |= flagLossless
	}
	if s.flexible() {
		h.flags |= flagFlexible
	}
	if s.cfg.VariableSize {
		h.flags |= flagVariable
	}
	conn, err := s.domain.Dial(o.ctx, o.Addr, &weft.ConnConfig{Data: h.marshal()})
	if err != nil {
		return nil, err
	}
	info := conn.Info()
	w, err := parseWelcome(info.PeerData)
	if err == nil {
		err = o.resume(w, conn)
	}
	if err != nil {
		conn.Abort()
		return nil, err
	}
	s.cfg.Logger.Debug("frames: connected", "addr", o.Addr, "provider", info.Provider, "from", w.next)
	return &transfer{o: o, channel: newChannel(o.ctx, s.domain, conn), welcome: w, next: w.next}, nil
}

// flexible reports whether the receiver may choose a smaller size. One of several may not.
func (s *Sender) flexible() bool { return s.cfg.MaxSize == 0 && len(s.outlets) == 1 }

// resume takes the stream up where a receiver says.
func (o *outlet) resume(w welcome, conn *weft.Conn) error {
	s := o.s
	s.mu.Lock()
	defer s.mu.Unlock()
	need := uint64(s.pool.size)
	if s.flexible() {
		need = 0
	}
	for _, b := range o.queue {
		need = max(need, b.length)
	}
	switch {
	case w.next > o.unwritten || w.settled < o.settled || w.delivered < o.delivered:
		return broken("it resumes at frame %d with %d settled, when %d were written and %d settled", w.next, w.settled, o.unwritten, o.settled)
	case need > w.size:
		return fmt.Errorf("%w: the receiver takes frames of up to %d bytes, not %d; raise its Config.MaxSize", weft.ErrRejected, w.size, need)
	}
	s.limit = min(s.pool.size, int(w.size))
	o.stats.Connects++
	o.conn, o.stats.Connected, o.stats.Provider, o.stats.Err = conn, true, conn.Info().Provider, nil
	o.advance(w.position)
	return nil
}

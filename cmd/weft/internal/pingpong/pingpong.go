// Package pingpong is either end of libfabric's fi_pingpong.
//
// The two ends meet on a TCP control socket and exchange fabric addresses. For
// each size they synchronize there, bounce messages over the fabric, and compare
// counts. Last, both send "fin" over the fabric. They never exchange their options,
// so each end watches the channel that should be quiet, to notice a mismatch.
package pingpong

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/clock"
)

const (
	// DefaultPort is the server's control port.
	DefaultPort = 47592
	// MaxSize is the longest message: an adapter keeps two receives of it posted.
	MaxSize = 512 << 20
)

// Test is what one end does. Both ends need the same first five fields.
type Test struct {
	RDM        bool // an Endpoint, not a Conn
	Tagged     bool // only with RDM
	Check      bool
	Sizes      []int
	Iterations int

	Wire weft.Wire
	// EagerLimit and RendezvousWrite are as in weft.EndpointConfig.
	EagerLimit      int
	RendezvousWrite bool
	// Source picks this end's fabric address, given the one that routes to the peer.
	Source func(routed netip.Addr) netip.Addr
	// Patience is how long the run may go without a step forward.
	Patience time.Duration
	Logger   *slog.Logger
}

// errMismatch marks the failures that different options would explain.
var errMismatch = errors.New("both ends need the same -e, -m, -I, -S and -c")

func mismatch(format string, args ...any) error {
	return fmt.Errorf("%w; %w", fmt.Errorf(format, args...), errMismatch)
}

// A session is one end of a run.
type session struct {
	*Test
	client  bool
	control *control
	named   bool // a fabric address has been sent or received
	fabric  fabric
	data    *payload
	steps   atomic.Uint64
}

// Run runs the test with the peer at the far end of a control socket, which it
// closes, and reports each size as it ends. What it opens in d is left for d.Close.
func (t *Test) Run(ctx context.Context, d *weft.Domain, socket net.Conn, client bool, report func(Result) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer socket.Close()
	context.AfterFunc(ctx, func() { _ = socket.Close() })
	s := &session{Test: t, client: client, control: newControl(socket)}
	go s.guard(ctx, cancel)
	err := s.run(ctx, d, report)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err = explain(err); errors.Is(err, errMismatch) && s.named && (s.fabric == nil || s.fabric.info().Provider == "") {
		if errors.Is(err, weft.ErrWire) && errors.Is(err, weft.ErrPeerLost) {
			err = mismatch("it hung up on an iWARP request") // the library guesses at TLS, which is ruled out here
		}
		return fmt.Errorf("the peer is there, but made no connection over the fabric, so it is probably on another provider. "+
			"weft speaks libfabric's verbs, and not its tcp, sockets or shm: give the peer -p verbs, or run weft pingpong there (%w)", err)
	}
	return err
}

// guard ends a run that has stalled. It counts steps so that they need not read the clock.
func (s *session) guard(ctx context.Context, cancel context.CancelCauseFunc) {
	const looks = 4
	tick := time.NewTicker(max(s.Patience/looks, 1))
	defer tick.Stop()
	var seen uint64
	for idle := 0; idle < looks; idle++ {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		if now := s.steps.Load(); now != seen {
			seen, idle = now, -1
		}
	}
	cancel(mismatch("nothing came from the peer for %v (--timeout)", s.Patience))
}

func (s *session) run(ctx context.Context, d *weft.Domain, report func(Result) error) (err error) {
	if s.data, err = newPayload(d, s.Sizes, s.Check); err != nil {
		return err
	}
	if s.RDM {
		err = s.openEndpoint(d)
	} else {
		err = s.openConn(ctx, d)
	}
	if err != nil {
		return err
	}
	for _, size := range s.Sizes {
		s.steps.Add(1)
		r, err := s.measure(ctx, size)
		if errors.Is(err, io.EOF) {
			err = hungUp(err)
		}
		if err != nil {
			return fmt.Errorf("at %d bytes: %w", size, err)
		}
		if err := report(r); err != nil {
			return err
		}
	}
	if err := s.finish(ctx); err != nil {
		return err
	}
	// The peer hangs up once it has seen its own "fin" complete. Linux's siw fails
	// a send that has arrived if the connection ends sooner than that.
	s.control.part()
	return nil
}

func (s *session) measure(ctx context.Context, size int) (Result, error) {
	r := Result{Size: size, Sent: s.Iterations, Acked: s.Iterations}
	err := s.sync(ctx)
	if err != nil {
		return r, err
	}
	err = s.onFabric(ctx, func(ctx context.Context) (err error) {
		start := clock.Now()
		err = s.bounce(ctx, size)
		r.Elapsed = clock.Now() - start
		return err
	})
	if err != nil {
		return r, err
	}
	if s.client {
		r.Provider = s.fabric.info().Provider
		if err := s.control.write(formatCount(r.Acked)); err != nil {
			return r, err
		}
		// The fabric is not watched here: the server's "fin" may overtake its answer.
		return r, s.control.expect(countOK)
	}
	// The client's count may overtake the end of this send, so it goes unwatched too.
	start := clock.Now()
	if err := s.fabric.send(ctx, s.data.next(size)); err != nil {
		return r, err
	}
	r.Elapsed += clock.Now() - start
	r.Provider = s.fabric.info().Provider
	err = s.onControl(ctx, func() (err error) {
		r.Acked, err = readCount(s.control.in)
		return err
	})
	if err != nil {
		return r, err
	}
	return r, s.control.write(countOK)
}

func (s *session) sync(ctx context.Context) error {
	if s.client {
		if err := s.control.write(syncQuestion); err != nil {
			return err
		}
		return s.onControl(ctx, func() error { return s.control.expect(syncAnswer) })
	}
	if err := s.onControl(ctx, func() error { return s.control.expect(syncQuestion) }); err != nil {
		return err
	}
	return s.control.write(syncAnswer)
}

// bounce makes the round trips, all but the server's last send.
func (s *session) bounce(ctx context.Context, size int) error {
	for i := range s.Iterations {
		if s.client || i > 0 {
			if err := s.fabric.send(ctx, s.data.next(size)); err != nil {
				return err
			}
		}
		msg, err := s.receive(ctx)
		if err != nil {
			return err
		}
		if len(msg) != size {
			return mismatch("the peer sent %d bytes", len(msg))
		}
		if err := s.data.verify(msg); err != nil {
			return err
		}
		s.steps.Add(1)
	}
	return nil
}

func (s *session) receive(ctx context.Context) ([]byte, error) {
	n, err := s.fabric.receive(ctx, s.data.in)
	switch {
	case errors.Is(err, weft.ErrTruncated):
		return nil, mismatch("the peer sent %d bytes", n)
	case err != nil:
		return nil, err
	}
	return s.data.in[:n], nil
}

func (s *session) finish(ctx context.Context) error {
	const fin = "fin\x00"
	// A peer that has our "fin" hangs up, while its own may still be on the way.
	s.control.mayHangUp = true
	return s.onFabric(ctx, func(ctx context.Context) error {
		if err := s.fabric.send(ctx, []byte(fin)); err != nil {
			return err
		}
		msg, err := s.receive(ctx)
		switch {
		case err == nil && string(msg) != fin:
			return mismatch("the peer sent %d more bytes after the last size", len(msg))
		case err != nil && !errors.Is(err, errMismatch):
			return mismatch("the peer did not finish: %w", err)
		}
		return err
	})
}

// onFabric runs f, and cuts it short if the control socket stirs.
func (s *session) onFabric(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stop := s.control.watch(cancel)
	err := f(ctx)
	stop()
	if errors.Is(err, context.Canceled) {
		return context.Cause(ctx)
	}
	return err
}

// onControl runs f, which waits on the control socket, and fails if a message
// comes over the fabric meanwhile.
func (s *session) onControl(ctx context.Context, f func() error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stray := make(chan error, 1)
	go func() {
		_, err := s.receive(ctx)
		if err == nil {
			err = mismatch("the peer sent a message out of turn")
		}
		if !errors.Is(err, errMismatch) { // any other failure shows in the next step
			stray <- nil
			return
		}
		s.control.interrupt()
		stray <- err
	}()
	err := f()
	cancel()
	if stray := <-stray; stray != nil {
		return stray
	}
	return err
}

package handshake

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
)

const (
	// probeSize is more than a jumbo frame, where packets may be that large.
	probeSize    = 9216
	probeTimeout = 2 * time.Second
)

// probe exchanges limits and then a large packet on qp, and moves to it if they
// cross in both directions. Otherwise it closes qp.
func (g *greeting) probe(ctx context.Context, qp provider.QP) (err error) {
	defer func() {
		if err != nil {
			qp.Close()
		}
	}()
	t, lim := newTalk(qp), qp.Limits()
	mine := step{Probe: &probe{Receives: lim.Receives, MaxPacket: lim.MaxPacket}}
	adapter, _ := qp.(provider.Adapter)
	if adapter != nil {
		mine.Probe.Introduction = adapter.Introduce()
	}
	if g.dialer {
		if err := t.send(ctx, mine); err != nil {
			return err
		}
	}
	theirs, err := expect(ctx, t, func(s *step) *probe { return s.Probe })
	if err == nil && !g.dialer {
		err = t.send(ctx, mine)
	}
	if err != nil {
		return fmt.Errorf("it connected, but no packet crossed: %w", err)
	}
	maxPacket := min(lim.MaxPacket, theirs.MaxPacket)
	size := min(maxPacket, probeSize)
	if err := g.echo(ctx, t, size); err != nil {
		return g.noEcho(ctx, qp, size, err)
	}
	if g.Lifeline, g.QP = g.QP, qp; adapter != nil {
		adapter.Meet(theirs.Introduction)
	}
	g.PeerReceives, g.MaxPacket = theirs.Receives, maxPacket
	info := qp.Info()
	g.Info.Device, g.Info.CRC, g.Info.TrafficClass, g.Info.RetransmitTimeout = info.Device, info.CRC, info.TrafficClass, info.RetransmitTimeout
	return nil
}

func (g *greeting) echo(ctx context.Context, t *talk, size int) error {
	want := make([]byte, size)
	for i := range want {
		want[i] = byte(i % 251)
	}
	if g.dialer {
		if err := t.write(ctx, want); err != nil {
			return err
		} else if err := awaitEcho(ctx, t); err != nil {
			return err
		}
	}
	got, err := t.read(ctx)
	switch {
	case err != nil:
		return err
	case !bytes.Equal(got, want):
		return errors.New("it arrived damaged")
	case !g.dialer:
		return t.write(ctx, want)
	}
	return nil
}

// awaitEcho gives a fabric probeTimeout. That is counted in several waits, so that a dialer which has
// been suspended does not blame it. Shared memory drops nothing, so there only the peer can be slow.
func awaitEcho(ctx context.Context, t *talk) (err error) {
	const waits = 4
	if _, shared := t.qp.(provider.Shared); shared {
		return nil
	}
	for range waits {
		part, cancel := context.WithTimeout(ctx, probeTimeout/waits)
		err = t.until(part, func() bool { return t.have })
		if cancel(); !errors.Is(err, context.DeadlineExceeded) {
			break
		}
	}
	return err
}

// noEcho explains why the large packet has not come back. It blames the MTU outright only if nothing else explains that.
func (g *greeting) noEcho(ctx context.Context, qp provider.QP, size int, err error) error {
	const everywhere = "on both adapters and on every switch between them"
	switch _, shared := qp.(provider.Shared); {
	case shared:
		return fmt.Errorf("it connected, but then the peer did not answer: %w", err)
	case errors.Is(err, context.Canceled), errors.Is(err, io.EOF) && !g.dialer: // the dialer will say why it has left
		return fmt.Errorf("it connected, but the test of it was called off: %w", err)
	case errors.Is(err, io.EOF):
		return errs.New(nil, "unless it was being closed, compare the MTU "+everywhere,
			"the peer hung up before a large packet of %d bytes had crossed", size)
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil:
		return errs.New(nil, "allow more time, and if that does not help, compare the MTU "+everywhere,
			"the time ran out before a large packet of %d bytes had crossed (%w)", size, err)
	}
	return errs.New(nil, "check that the MTU is the same "+everywhere, "small packets cross, but a large one of %d bytes does not (%v)", size, err)
}

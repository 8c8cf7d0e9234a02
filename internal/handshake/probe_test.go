package handshake

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weft/weft/internal/provider"
)

// mirror is a queue pair that returns one packet after a delay. Its dialer is suspended just before sending.
type mirror struct {
	provider.QP // for the calls that are not made
	provider.Shared
	frozen, delay time.Duration
	sink          provider.Sink
	packet        []byte
	back          chan struct{}
}

func (m *mirror) Bind(s provider.Sink)  { m.sink = s }
func (m *mirror) Commit()               { time.AfterFunc(m.delay, func() { close(m.back) }) }
func (m *mirror) Flush() bool           { return true }
func (m *mirror) Arm() bool             { return true }
func (m *mirror) Wake() <-chan struct{} { return m.back }

func (m *mirror) Reserve(n int) []byte {
	time.Sleep(m.frozen)
	m.packet = make([]byte, n)
	return m.packet
}

func (m *mirror) Poll() (provider.Activity, error) {
	select {
	case <-m.back:
		m.sink.Packet(m.packet)
	default:
	}
	return 0, nil
}

func TestOnlyAFabricIsBlamedForALargePacket(t *testing.T) {
	for name, c := range map[string]struct {
		frozen, delay time.Duration
		shared, lost  bool
	}{
		"a suspended dialer":            {frozen: 2 * probeTimeout, delay: time.Millisecond},
		"a suspended listener over shm": {delay: 2 * probeTimeout, shared: true},
		"a slow fabric":                 {delay: probeTimeout * 9 / 10},
		"a fabric that drops it":        {delay: probeTimeout * 11 / 10, lost: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			m := &mirror{frozen: c.frozen, delay: c.delay, back: make(chan struct{})}
			var qp provider.QP = m
			if !c.shared {
				qp = struct{ provider.QP }{m}
			}
			err := (&greeting{dialer: true}).echo(t.Context(), newTalk(qp), probeSize)
			if c.lost && !errors.Is(err, context.DeadlineExceeded) || !c.lost && err != nil {
				t.Errorf("%s: %v", name, err)
			}
		})
	}
}

func TestAMissingEchoIsExplained(t *testing.T) {
	over, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	fabric := struct{ provider.QP }{}
	for _, c := range []struct {
		ctx    context.Context
		qp     provider.QP
		dialer bool
		err    error
		says   string
	}{
		{t.Context(), fabric, true, context.DeadlineExceeded, "small packets cross"},
		{t.Context(), &mirror{}, true, context.DeadlineExceeded, "the peer did not answer"},
		{over, fabric, true, context.DeadlineExceeded, "allow more time"},
		{t.Context(), fabric, true, io.EOF, "unless it was being closed"},
		{t.Context(), fabric, false, io.EOF, "called off"},
		{t.Context(), fabric, false, context.Canceled, "called off"},
	} {
		if err := (&greeting{dialer: c.dialer}).noEcho(c.ctx, c.qp, probeSize, c.err); !strings.Contains(err.Error(), c.says) {
			t.Errorf("%v: want %q", err, c.says)
		}
	}
}

package link

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wire/native"
	"github.com/weft/weft/internal/work"
	"github.com/weft/weft/test/lab"
)

func TestMain(m *testing.M) {
	lab.CapMemory()
	m.Run()
}

// fullQP leads to a peer that reads nothing.
type fullQP struct{ *scriptQP }

func (fullQP) Reserve(int) []byte { return nil }

func TestUnreadRepliesAreBounded(t *testing.T) {
	b, qp := newBench(t, nil), newScriptQP()
	c, l := b.conn(native.Protocol{}, fullQP{qp}, qp)
	defer c.Abort()
	limit, asked := 65536+l.port.Inbox.Window()/inbox.MessageCost, 0
	for ; l.cause() == nil && asked < 2*limit; asked++ {
		l.feed(pk(packet.FetchAdd, uint32(asked)), 0)
	}
	if l.wantBroken(t); asked != limit+1 || !strings.Contains(l.cause().Error(), "does not read") {
		t.Errorf("after %d requests, with a limit of %d: %v", asked, limit, l.cause())
	}
}

func TestAStalledMessageEndsALivePeerAfterTwoTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout, beat = 10 * time.Second, time.Second
		b, qp := newBench(t, nil), newScriptQP()
		b.host.PeerTimeout = timeout
		h := b.hub(native.Protocol{})
		defer h.end()
		l := h.admit(101, qp, termsOf(qp))
		b.post(h, work.Request{Kind: work.Recv})
		l.feed(pk(packet.Start, 1, cell, 10), 0)
		start := time.Now()
		for l.cause() == nil && time.Since(start) < 3*timeout {
			l.with(func() { l.port.Source.Note(provider.Heard) })
			time.Sleep(beat)
		}
		if err, took := l.cause(), time.Since(start); !errors.Is(err, errs.ErrPeerLost) || !strings.Contains(err.Error(), "unfinished") ||
			took < 2*timeout || took > 2*timeout+beat {
			t.Errorf("after %v: %v", took, err)
		}
	})
}

package link

import (
	"context"
	"io"
	"testing"

	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/wire/native"
	"github.com/weft/weft/internal/work"
)

// runOf returns a packet of n messages, each of two bytes that are its number.
func runOf(n int) []byte {
	b := append(encode(pk(packet.Message, 0), 0), 0, 0)
	for i := 1; i < n; i++ {
		b = append(b, make([]byte, packet.RunRoom(2, false))...)
		packet.AddToRun(b, 0, false, []byte{byte(i), byte(i >> 8)})
	}
	return b
}

func TestOnlyALaterPeerIsSentRuns(t *testing.T) {
	for revision, want := range []int{3, 1} {
		b, qp := newBench(t, nil), newScriptQP()
		terms := termsOf(streamQP{qp})
		terms.PeerRevision = revision
		c, err := b.host.Connect(native.Protocol{}, terms)
		must(t, err)
		send := work.Request{Kind: work.Send, Buf: []byte("small")}
		line{&c.link, qp}.exchange()
		_, err = c.Post(nil, b.cq, []work.Request{send, send, send})
		must(t, err)
		if got := sent(line{&c.link, qp}.exchange()).all(packet.Message); len(got) != want {
			t.Errorf("revision %d was sent %+v", revision, got)
		}
		c.Abort()
	}
}

func TestARunOutlastsItsConnection(t *testing.T) {
	const n = 200
	c := newCaller(t)
	defer c.end()
	c.with(func() { c.qp.in, c.qp.err = append(c.qp.in, runOf(n)), io.EOF })
	b := make([]byte, 2)
	for i := range n {
		if _, err := c.c.Recv(context.Background(), b, nil, 0, 0); err != nil || int(b[0]) != i {
			t.Fatalf("message %d came as %x, %v", i, b, err)
		}
	}
	if got, err := c.c.Recv(context.Background(), b, nil, 0, 0); err == nil {
		t.Errorf("one more came: %+v", got)
	}
}

func TestSenselessRunsEndTheLink(t *testing.T) {
	run := func(id uint32, flags uint8, payload ...byte) []byte {
		return append(flagged(pk(packet.Message, id), packet.FlagRun|flags), payload...)
	}
	for name, b := range map[string][]byte{
		"a first that is too long":    run(2, 0, 1),
		"a first that is negative":    run(1<<31, 0, 1),
		"half a length":               run(1, 0, 1, 0),
		"a later one that is short":   run(1, 0, 1, 2, 0, 1),
		"half a tag":                  run(0, 0, 0, 0x80, 1, 2, 3, 4),
		"another flag":                run(0, packet.FlagConfirm),
		"more than a run holds":       run(0, 0, make([]byte, packet.MaxRun+2)...),
		"more than there is room for": runOf(inbox.MinWindow/inbox.MessageCost + 1),
	} {
		t.Run(name, func(t *testing.T) {
			c := newCaller(t)
			defer c.end()
			c.exchange(b)
			c.wantBroken(t)
		})
	}
}

// No event tells of what the provider has already read.
func TestWhatIsBehindARunIsNotForgotten(t *testing.T) {
	for _, n := range []int{513, 1023, 1024, 1025} {
		c := newCaller(t)
		c.widened()
		c.exchange()
		c.with(func() {
			c.qp.in = append(c.qp.in, runOf(n), runOf(1))
			_, _ = c.wire.Progress()
			for len(c.qp.in) > 0 {
				if !c.wire.Pending() {
					t.Errorf("after a run of %d, nothing is pending", n)
				}
				_, _ = c.wire.Progress()
			}
		})
		must(t, c.cause())
		c.end()
	}
}

package link

import (
	"context"
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/wire/native"
	"github.com/weft/weft/internal/work"
)

// crowd is an endpoint with two peers that a test speaks for, and a bystander.
// Its receives have IDs 1 and up, and each peer's operations follow.
type crowd struct {
	*hub
	peers [3]line
}

const bystanderTag = 1 << 40

func newCrowd(t testing.TB) *crowd {
	b := newBench(t, nil)
	c := &crowd{hub: b.hub(native.Protocol{})}
	for i := range c.peers {
		qp := newScriptQP()
		c.peers[i] = c.admit(uint16(101+i), qp, termsOf(qp))
	}
	b.post(c.peers[2].peer, work.Request{Kind: work.Recv, Tag: bystanderTag})
	b.post(c.peers[0].peer, work.Request{Kind: work.Recv, Tag: 1})
	for _, r := range []work.Request{{Kind: work.Recv}, {Kind: work.Recv, Tag: 1}, {Kind: work.Recv, Tag: 2, Ignore: 1}, {Kind: work.Notice}} {
		b.post(c, r)
	}
	for _, p := range c.peers {
		for _, k := range []work.Kind{work.Send, work.FetchAdd, work.Read, work.WriteNotify} {
			b.post(p.peer, work.Request{Kind: k, Level: work.Delivered, Remote: farRegion})
		}
	}
	return c
}

// end checks that the bystander has felt nothing, and that all is accounted for.
func (c *crowd) end() {
	b, last := c.b, len(c.b.bufs)
	for _, id := range []int{1, last - 3, last - 2, last - 1, last} {
		if b.completions(id) > 0 {
			b.Errorf("another peer completed the bystander's operation %d", id)
		}
	}
	c.peers[2].feed(pk(packet.Tagged, 0, bystanderTag), 8)
	if b.completions(1) != 1 || c.peers[2].cause() != nil {
		b.Errorf("the bystander's message did not arrive: %v", c.peers[2].cause())
	}
	c.hub.end()
}

// FuzzEndpoint is FuzzLink for two peers of one endpoint. The top bit of a
// packet's flags says which sends it.
func FuzzEndpoint(f *testing.F) {
	const other, transfer, fetchAdd = 0x80, 5, 2
	f.Add([]byte{byte(packet.Start), 0, 1, 200, 10, 2, 0, 0, byte(packet.Fill), other, transfer, 10, 0, 0, 0, 118, byte(packet.Withdraw), 0, 1, 0, 0, 0, 0, 0})
	f.Add([]byte{byte(packet.Start), 0, 1, 200, 10, 0, 0, 0, byte(packet.Message), other, 0, 0, 0, 0, 0, 9, 0x7f, 0, 0, 0, 0, 0, 0, 0})
	f.Add([]byte{byte(packet.Tagged), 1, 1, 9, 0, 0, 0, 99, byte(packet.Blocked), 0, 0, 0, 0, 0, 0, 0, byte(packet.Wrote), other, 255, 254, 8, 0, 0, 0})
	f.Add([]byte{byte(packet.Notice), 0, 255, 1, 254, 8, 0, 0, byte(packet.Notice), 0, 255, 1, 254, 8, 0, 0, byte(packet.Result), 0, fetchAdd, 0, 0, 0, 0, 0})
	f.Fuzz(func(t *testing.T, b []byte) {
		c := newCrowd(t)
		defer c.end()
		for p, payload := range c.b.script(b) {
			c.peers[p.Flags/other].feed(p, payload).wantDiscreet(t)
		}
	})
}

// A host that has crashed sends no reset, so its old connection still looks alive.
func TestDialsFromAConnectedPeer(t *testing.T) {
	c := newCrowd(t)
	defer c.end()
	named, err := c.Peer("127.0.0.1:1")
	must(t, err)
	first, err := c.called(1, 1, 7, 5)
	must(t, err)
	for _, serial := range []uint64{4, 5} {
		if _, err := c.called(1, 1, 7, serial); !errors.Is(err, handshake.ErrCrossed) {
			t.Errorf("an overtaken dial gave %v", err)
		}
	}
	second, err := c.called(1, 1, 7, 6)
	if err != nil || second == first || named.Context() != second.ctx || !errors.Is(first.cause(), errs.ErrPeerLost) {
		t.Fatalf("a later dial should end the first and be used: %v", err)
	}
	third, err := c.called(1, 1, 8, 1)
	must(t, err)
	if cause := second.cause(); !errors.Is(cause, errs.ErrPeerLost) || first.peer.Context() != third.ctx {
		t.Errorf("after a restart the old connection has %v, want ErrPeerLost", cause)
	}
}

// answeringProtocol is a protocol whose dials succeed at once.
type answeringProtocol struct {
	native.Protocol
	as handshake.Identity
}

func (a answeringProtocol) Dial(context.Context, *handshake.Host, netip.AddrPort, handshake.Options, handshake.Identity) (*handshake.Terms, error) {
	t := termsOf(newScriptQP())
	*t.Endpoint = a.as
	return t, nil
}

// Nobody is behind such a dial, so what was sent on it would fail.
func TestADroppedDialIsRefusedAfterTheWinnerHasEnded(t *testing.T) {
	h := newBench(t, nil).hub(answeringProtocol{as: handshake.Identity{ID: 7, Serial: 5, Lane: "lane"}})
	defer h.end()
	h.dialTimeout = time.Minute
	p, err := h.Peer("127.0.0.1:101")
	must(t, err)
	must(t, p.Send(t.Context(), 1, nil))
	p.Abort()
	for _, serial := range []uint64{5, 4} { // the second was dropped a connection earlier
		if _, err := h.called(101, -1, 7, serial); !errors.Is(err, handshake.ErrCrossed) {
			t.Errorf("the dropped dial %d gave %v", serial, err)
		}
	}
	if l, err := h.called(101, -1, 7, 6); err != nil || l.peer != p {
		t.Errorf("the next dial gave %v", err)
	}
}

// twoSenders is an endpoint whose first peer has two long messages waiting.
func twoSenders(t *testing.T) (h *hub, first, second line) {
	h = newBench(t, nil).hub(native.Protocol{})
	a, b := newScriptQP(), newScriptQP()
	first, second = h.admit(101, a, termsOf(a)), h.admit(102, b, termsOf(b))
	for id := range uint32(2) {
		first.feed(pk(packet.Start, 1+id, 1000, 4), 0)
		first.feed(pk(packet.Head, 0), 4)
	}
	return h, first, second
}

func TestARetriedReceiveTakesAClosedPeersMessage(t *testing.T) {
	h, first, second := twoSenders(t)
	defer h.end()
	second.feed(pk(packet.Message, 0), 5)
	second.with(func() { second.wire.Shut() })
	h.b.post(h, work.Request{Kind: work.Recv})
	if first.abort(); h.b.completions(1) != 1 || h.b.done[1][0].N != 5 {
		t.Errorf("the receive gave %+v, want the other peer's 5 bytes", h.b.done[1])
	}
}

func TestRetriedReceivesKeepTheirOrder(t *testing.T) {
	h, first, second := twoSenders(t)
	defer h.end()
	h.b.post(h, work.Request{Kind: work.Recv})
	h.b.post(h, work.Request{Kind: work.Recv})
	first.abort()
	if second.feed(pk(packet.Message, 0), 5); h.b.completions(1) != 1 || h.b.completions(2) != 0 {
		t.Errorf("the next message completed %+v, want the first receive", h.b.done)
	}
}

func TestAPeersStatsCoverALinkThatHasBeenSucceeded(t *testing.T) {
	h, first, _ := twoSenders(t)
	defer h.end()
	first.feed(pk(packet.Tagged, 0, 7), 5)
	_, err := h.called(101, 1, 101, 1)
	must(t, err)
	h.b.post(h, work.Request{Kind: work.Recv, Tag: 7})
	if got := first.peer.Stats().Done[work.Recv]; got != (work.Count{Ops: 1, Bytes: 5}) {
		t.Errorf("it has received %+v", got)
	}
}

func TestAReceiveIsCancelledWhenItsBodyHasPassedItsHead(t *testing.T) {
	h := newBench(t, nil).hub(native.Protocol{})
	defer h.end()
	qp := newScriptQP()
	l := h.admit(101, qp, termsOf(qp))
	l.feed(pk(packet.Start, 1, 1000, 10), 0)
	l.feed(pk(packet.Head, 0), 4)
	h.b.post(h, work.Request{Kind: work.Recv, Buf: h.b.buffer(1000)})
	l.feed(pk(packet.Fill, 1, 10), 500)
	if h.b.cq.Cancel(1); h.b.completions(1) != 1 || l.cause() != nil {
		t.Errorf("the receive gave %+v, and the link %v", h.b.done[1], l.cause())
	}
}

package link

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/simulated"
	"github.com/weft/weft/internal/wire/native"
	"github.com/weft/weft/internal/work"
)

// rawPeer is the far end of a connection on the simulated adapter, for a test to speak for.
type rawPeer struct {
	provider.QP
	provider.Sink
	got sent
}

func (p *rawPeer) Packet(b []byte) bool {
	first, rest := b, packet.Run{}
	if packet.IsBundle(b) {
		first, rest, _ = packet.SplitBundle(b)
	}
	for ok := true; ok; first, ok = rest.Next() {
		p.got = append(p.got, append([]byte(nil), first...))
	}
	return true
}

func (*rawPeer) Done(uint32, error) {}

// say sends the packets as one, and returns all that has come back.
func (p *rawPeer) say(packets ...[]byte) (got sent) {
	var whole []byte
	for i, b := range packets {
		if i == 0 {
			whole = b
		} else {
			whole = append(whole, make([]byte, packet.BundleRoom(len(b), i == 1))...)
			copy(packet.AddToBundle(whole, len(b), i == 1), b)
		}
	}
	if room := p.Reserve(len(whole)); room != nil {
		copy(room, whole)
		p.Commit()
	}
	for range 4 {
		p.Flush()
		time.Sleep(10 * time.Millisecond)
		_, _ = p.Poll() // the test asks the other end
	}
	got, p.got = p.got, nil
	return got
}

// onAdapter runs f on a Conn with two receives waiting, the first into its region.
func onAdapter(t *testing.T, f func(b *bench, c *Conn, peer *rawPeer)) {
	synctest.Test(t, func(t *testing.T) {
		b, fabric, peer := newBench(t, nil), simulated.New(), new(rawPeer)
		p, err := fabric.Open(provider.Env{Regions: b.host.Regions})
		must(t, err)
		_, err = p.(provider.Pinner).Pin(b.region)
		must(t, err)
		l, err := p.Listen("", provider.Options{})
		must(t, err)
		go func() { peer.QP, _ = p.Dial(t.Context(), l.Addr().String(), provider.Options{}) }()
		r, err := l.Next(t.Context())
		must(t, err)
		qp, err := r.Accept(t.Context(), nil)
		must(t, err)
		synctest.Wait()
		peer.Bind(peer)
		terms := termsOf(qp)
		terms.PeerRevision = 1
		c, err := b.host.Connect(native.Protocol{}, terms)
		must(t, err)
		b.post(c, work.Request{Kind: work.Recv, Buf: b.region.Buf})
		b.post(c, work.Request{Kind: work.Recv})
		f(b, c, peer)
		c.Abort()
		peer.Close()
		b.audit()
		if must(t, p.Close()); fabric.Stats().Exposed != 0 {
			t.Errorf("left on the adapter: %+v", fabric.Stats())
		}
	})
}

func TestALentBufferIsClosedBeforeItsReceiveEnds(t *testing.T) {
	for _, end := range []packet.Type{packet.Filled, packet.Withdraw} {
		onAdapter(t, func(b *bench, c *Conn, peer *rawPeer) {
			want := peer.say(encode(pk(packet.Start, 5, cell, 0), 0)).one(b, packet.Want)
			if want.Flags != packet.FlagDirect {
				b.Fatalf("the buffer was not lent: %+v", want)
			}
			id := map[packet.Type]uint32{packet.Filled: uint32(want.W[0]), packet.Withdraw: 5}[end]
			if peer.say(encode(pk(end, id), 0)); end == packet.Withdraw {
				peer.say(encode(pk(packet.Message, 0), 1))
			}
			if b.completions(1) != 1 || b.done[1][0].Err != nil {
				b.Fatalf("the receive ended with %+v", b.done[1])
			}
			peer.Post(provider.Work{Kind: provider.Write, Buf: []byte("late"), Target: provider.Target{Addr: want.W[2] + 8, Key: uint32(want.W[3])}})
			if peer.say(); !errors.Is(context.Cause(c.Context()), errs.ErrAccess) || b.region.Buf[8] != private {
				b.Errorf("a write after the end was let in: %v", context.Cause(c.Context()))
			}
		})
	}
}

func TestBadBundlesAndFillsEndTheConnection(t *testing.T) {
	start := encode(pk(packet.Start, 5, cell, 0), 0)
	for name, packets := range map[string][][]byte{
		"a first that is too long":  {{1, 0, 0, 0x80, 0, 0, 0, 0, 9, 0}},
		"a first that is too short": {{1, 0, 0, 0x80, 0, 0, 0, 0, 1, 0}},
		"a second that is cut":      {{1, 0, 0, 0x80, 0, 0, 0, 0, 9, 0, 1, 8, 0}},
		"filled before the want":    {start, encode(pk(packet.Filled, 1), 0)},
		"a fill before the want":    {start, encode(pk(packet.Fill, 1, 0), 8)},
	} {
		onAdapter(t, func(b *bench, c *Conn, peer *rawPeer) {
			if peer.say(packets...); !errors.Is(context.Cause(c.Context()), errs.ErrWire) {
				b.Errorf("%s: %v", name, context.Cause(c.Context()))
			}
		})
	}
}

// FuzzAdapter takes flag 128 to mean that the next packet joins this one.
func FuzzAdapter(f *testing.F) {
	f.Add([]byte{byte(packet.Start), 0, 5, 128, 0, 0, 0, 0, byte(packet.Filled), 128, 3, 0, 0, 0, 0, 0, byte(packet.Withdraw), 0, 5, 0, 0, 0, 0, 0})
	f.Add([]byte{byte(packet.Lookup), 128, 255, 254, 0, 0, 0, 0, byte(packet.Start), 128, 5, 200, 0, 0, 0, 0, byte(packet.Withdraw), 0, 5, 0, 0, 0, 0, 0})
	f.Add([]byte{byte(packet.Grant), 25, 1, 252, 128, 0, 0, 0, byte(packet.Revoke), 0, 1, 0, 0, 0, 0, 0, byte(packet.Bye), 0, 0, 0, 0, 0, 0, 0})
	f.Fuzz(func(t *testing.T, in []byte) {
		onAdapter(t, func(b *bench, c *Conn, peer *rawPeer) {
			for _, k := range []work.Kind{work.Write, work.FetchAdd} {
				b.post(c, work.Request{Kind: k, Level: work.Delivered, Remote: farRegion})
			}
			var packets [][]byte
			for p, payload := range b.script(in) {
				joins := p.Flags&128 != 0 && len(packets) < 16
				p.Flags &^= 128
				if packets = append(packets, encode(p, payload)); !joins {
					peer.say(packets...)
					packets = nil
				}
			}
		})
	})
}

package simulated

import (
	"bytes"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/providertest"
)

func TestConformance(t *testing.T) {
	providertest.Known{
		Foreign: true, Credits: true, Resizes: true, Pins: true, Grants: true, GrantsWriteOnly: true, Lends: true, Windows: true,
		Immediate: true, ForeignAtomics: true,
	}.Run(t, New().Open)
}

// end counts the packets that a queue pair delivers.
type end struct {
	provider.QP
	provider.Sink
	packets int
}

func (e *end) Packet([]byte) bool { e.packets++; return true }
func (e *end) Done(uint32, error) {}

func (e *end) send(sizes ...int) {
	for _, n := range sizes {
		if e.Reserve(n) == nil {
			e.Flush()
			synctest.Wait()
			if _, _ = e.Poll(); e.Reserve(n) == nil {
				return // the send queue stays full
			}
		}
		e.Commit()
	}
	e.Flush()
}

// expect polls once the engines have come to rest.
func (e *end) expect(t *testing.T, packets int, want error) {
	t.Helper()
	synctest.Wait()
	_, _ = e.Poll() // a failure comes once all else has been seen to
	if _, err := e.Poll(); !errors.Is(err, want) || e.packets != packets {
		t.Fatalf("%d packets and error %v, want %d and %v", e.packets, err, packets, want)
	}
}

func connect(t *testing.T, f *Fabric) (a, b *end) {
	p := newDevice(f, provider.Env{})
	return join(t, p, p, 0)
}

// join connects p to an adapter that listens for a group.
func join(t *testing.T, p, to *device, group uint64) (a, b *end) {
	l, _ := to.Listen("", provider.Options{Group: group})
	defer l.Close()
	a, b = new(end), new(end)
	go func() {
		r, _ := l.Next(t.Context())
		b.QP, _ = r.Accept(t.Context(), nil)
	}()
	var err error
	if a.QP, err = p.Dial(t.Context(), l.Addr().String(), provider.Options{}); err != nil {
		t.Fatal(err)
	}
	synctest.Wait()
	for _, e := range []*end{a, b} {
		e.Bind(e)
		t.Cleanup(e.Close)
	}
	return a, b
}

func TestFaults(t *testing.T) {
	for name, test := range map[string]func(t *testing.T, f *Fabric, a, b *end){
		"overrun": func(t *testing.T, _ *Fabric, a, b *end) {
			a.send(make([]int, receives+1)...)
			b.expect(t, receives, errs.ErrWire)
			a.expect(t, 0, errs.ErrWire)
		},
		"stall": func(t *testing.T, f *Fabric, a, b *end) {
			f.Stall(true)
			a.send(1)
			b.expect(t, 0, nil)
			f.Stall(false)
			b.expect(t, 1, nil)
		},
		"delay": func(t *testing.T, f *Fabric, a, b *end) {
			f.Delay(time.Second)
			a.send(1, 1)
			time.Sleep(time.Second - time.Nanosecond)
			b.expect(t, 0, nil)
			time.Sleep(time.Nanosecond)
			b.expect(t, 2, nil)
		},
		"drop": func(t *testing.T, f *Fabric, a, b *end) {
			f.DropAbove(1000)
			a.send(1000, 1001, 1)
			b.expect(t, 1, nil)
			f.DropAbove(0)
			b.expect(t, 3, nil)
		},
		"cut": func(t *testing.T, f *Fabric, a, _ *end) {
			f.Cut()
			a.expect(t, 0, errs.ErrPeerLost)
		},
		"cut after packets": func(t *testing.T, f *Fabric, a, b *end) {
			f.CutAfterPackets(2)
			a.send(1, 1, 1)
			b.expect(t, 2, errs.ErrPeerLost)
		},
		"cut inside a write": func(t *testing.T, f *Fabric, a, b *end) {
			buf := []byte("......")
			_, _ = b.QP.(provider.Adapter).Lend(1, buf, memory.Write)
			b.expect(t, 0, nil)
			target, _ := b.QP.(provider.Adapter).Lend(1, buf, memory.Write)
			f.CutAfterBytes(4)
			a.Post(provider.Work{Kind: provider.Write, Buf: []byte("abcdef"), Target: target})
			a.Flush()
			a.expect(t, 0, errs.ErrPeerLost)
			if !bytes.Equal(buf, []byte("abcd..")) {
				t.Errorf("the buffer holds %q", buf)
			}
		},
		"dial": func(t *testing.T, f *Fabric, _, _ *end) {
			f.FailDial(errs.ErrAuth)
			if _, err := newDevice(f, provider.Env{}).Dial(t.Context(), "sim0:1", provider.Options{}); !errors.Is(err, errs.ErrAuth) {
				t.Errorf("Dial: %v", err)
			}
		},
		"pin limit": func(t *testing.T, f *Fabric, _, _ *end) {
			f.PinLimit(100)
			p, first, second := newDevice(f, provider.Env{}), &memory.Region{Buf: make([]byte, 100)}, &memory.Region{Buf: make([]byte, 1)}
			if _, err := p.Pin(first); err != nil {
				t.Fatal(err)
			}
			if _, err := p.Pin(second); !errors.Is(err, errs.ErrMemlock) {
				t.Errorf("Pin past the limit: %v", err)
			}
			p.Unpin(first)
			if _, err := p.Pin(second); err != nil || f.Stats().PinnedBytes != 1 {
				t.Errorf("Pin after Unpin: %v, with %+v", err, f.Stats())
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := New()
				a, b := connect(t, f)
				test(t, f, a, b)
			})
		})
	}
}

func TestAFloodingPeerLeavesTheOthersTheirReceives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := New()
		hub := newDevice(f, provider.Env{})
		flooder, flooded := join(t, newDevice(f, provider.Env{}), hub, 1)
		other, heard := join(t, newDevice(f, provider.Env{}), hub, 1)
		credit := flooded.Limits().Receives

		// With all its credit spent, and nothing taken.
		flooder.send(make([]int, credit)...)
		synctest.Wait()
		other.send(make([]int, credit)...)
		if heard.expect(t, credit, nil); f.Stats().NotReady != 0 {
			t.Error("a packet found no receive")
		}
		flooded.expect(t, credit, nil)

		// Beyond its credit it takes them all, until the first poll.
		for range 10 {
			flooder.expect(t, 0, nil)
			flooder.send(make([]int, credit)...)
		}
		synctest.Wait()
		other.send(1)
		synctest.Wait()
		flooded.expect(t, 2*credit+1, errs.ErrWire)
		flooded.Close()
		heard.expect(t, credit+1, nil)
	})
}

package simulated

import (
	"testing"
	"testing/synctest"

	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/test/lab"
)

func TestMain(m *testing.M) {
	lab.CapMemory()
	m.Run()
}

func TestWhatMayBeInFlight(t *testing.T) {
	for group, want := range [][2]int{{128, 31}, {64, 63}} {
		synctest.Test(t, func(t *testing.T) {
			f := New()
			f.FullSize()
			_, b := join(t, newDevice(f, provider.Env{}), newDevice(f, provider.Env{}), uint64(group))
			f.Stall(true)
			requests := 0
			for ; requests <= want[0] && b.Post(provider.Work{Kind: provider.Write}); requests++ {
				b.Flush()
			}
			if got := [2]int{requests, b.Limits().Receives}; got != want {
				t.Errorf("in group %d, %v requests and packets, want %v", group, got, want)
			}
		})
	}
}

func TestSharedReceivesStopGrowing(t *testing.T) {
	if testing.Short() {
		t.Skip("it makes thousands of connections")
	}
	synctest.Test(t, func(t *testing.T) {
		const first, most = 2 * receives, 4095
		f := New()
		hub, clients := newDevice(f, provider.Env{}), newDevice(f, provider.Env{})
		a, b := join(t, clients, hub, 1)
		peers := 1
		for _, c := range []struct{ peers, receives int }{{1000, first + 1000/2}, {2 * most, most}} {
			for ; peers < c.peers; peers++ {
				far, _ := join(t, clients, hub, 1)
				far.Close() // the memory is for the hub, whose end stays
			}
			f.locked(func() {
				for q := range f.queues {
					if n := q.in.posted.Len(); q.dev == hub && n != c.receives {
						t.Fatalf("%d peers share %d receives, want %d", peers, n, c.receives)
					}
				}
			})
		}
		a.send(1)
		b.expect(t, 1, nil)
	})
}

//go:build amd64 || arm64

package netdirect_test

import (
	"testing"
	"time"

	"github.com/weft/weft"
)

func (r *rig) endpoint(d *weft.Domain) *weft.Endpoint {
	r.Helper()
	e, err := d.Endpoint("127.0.0.1:0", nil)
	r.ok(err)
	return e
}

// greet has from send to the hub, and the hub answer. It returns the hub's peer.
func (r *rig) greet(from, hub *weft.Endpoint) *weft.Peer {
	r.Helper()
	p, err := from.Peer(hub.Addr().String())
	r.ok(err)
	r.ok(p.Send(r.ctx, 1, []byte("hello")))
	buf := make([]byte, 5)
	s, err := hub.Recv(r.ctx, buf, weft.Match{Tag: 1})
	r.ok(err)
	r.ok(s.From.Send(r.ctx, 2, buf))
	answer := make([]byte, 5)
	_, err = from.Recv(r.ctx, answer, weft.Match{Tag: 2})
	if r.ok(err); string(answer) != "hello" {
		r.Fatalf("the answer is %q", answer)
	}
	return s.From
}

func TestPeersShareACompletionQueue(t *testing.T) {
	const peers = 4
	for settings, queues := range map[string]int{"": 1, "cq-depth=200": 2} {
		t.Run(settings, func(t *testing.T) {
			r := newRig(t, settings)
			hub, others := r.endpoint(r.open(netdirect)), r.open(netdirect)
			var spokes []*weft.Endpoint
			for i := range peers {
				spokes = append(spokes, r.endpoint(others))
				r.greet(spokes[i], hub)
			}
			if live := r.dll.Live(); live["qp"] != 2*peers || live["cq"] != peers+queues {
				t.Errorf("%v are live, want a CQ for each of %d peers and %d for the hub", live, peers, queues)
			}

			// Those that are cut off leave results behind, which must not reach the others or fill the queue.
			for range 8 {
				r.greet(r.endpoint(others), hub).Abort()
				r.greet(spokes[0], hub)
			}
			for r.dll.Live()["qp"] > 2*peers && r.ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			}
			if live := r.dll.Live(); live["qp"] != 2*peers || live["cq"] != peers+queues {
				t.Errorf("%v are live once the later peers have gone", live)
			}
		})
	}
}

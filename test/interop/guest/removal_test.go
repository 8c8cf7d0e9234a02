//go:build lab && linux

package guest

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft"
)

// flood keeps operations of every kind posted until the connection ends, and
// returns its cause. Each that was accepted must complete exactly once.
func flood(e env, d domain, c *weft.Conn, r weft.RemoteRegion, succeeded *atomic.Int64) error {
	cq, out := d.NewCQ(), make([]weft.Completion, 16)
	pending := map[uint64]bool{}
	post := func(op weft.Op) error {
		_, err := c.Post(cq, op)
		if err == nil {
			pending[op.ID] = true
		}
		return err
	}
	ended := post(weft.Op{Kind: weft.OpRecv, Buf: make([]byte, 8)}) // nothing is ever sent
	for id := uint64(1); ended == nil || len(pending) > 0; {
		for ; ended == nil && len(pending) < 16; id++ {
			kind, size := []weft.Kind{weft.OpWrite, weft.OpRead}[id%2], []int64{8, 3000, r.Len()}[id%3]
			ended = post(weft.Op{Kind: kind, Buf: make([]byte, size), Remote: r, ID: id})
		}
		n, err := cq.Wait(e.ctx, out)
		if err != nil {
			e.Errorf("%d operations never completed", len(pending))
			return err
		}
		for _, done := range out[:n] {
			if !pending[done.ID] {
				e.Errorf("completed twice: %+v", done)
			}
			if delete(pending, done.ID); done.Err == nil {
				succeeded.Add(1)
			} else if ended == nil {
				ended = done.Err
			}
		}
	}
	return ended
}

// removeUnderTraffic deletes a device while both wires are busy on it.
func (e env) removeUnderTraffic(device, addr, left string) {
	p := pair{da: e.open("verbs", "iwarp"), db: e.open("verbs", "iwarp")}
	r := e.target(p, 200_000)
	e.listen(p.db, addr, &weft.ConnConfig{Wire: weft.WirePlain}) // an idle listener holds the device too
	var floods []<-chan error
	var targets []*weft.Conn
	for _, wire := range []weft.Wire{weft.WireWeft, weft.WirePlain} {
		a, b := e.connect(p.da, p.db, addr, wire)
		e.says(a.Info().Device, device)
		var succeeded atomic.Int64
		floods = append(floods, inBackground(func() error { return flood(e, p.da, a, r.Remote(), &succeeded) }))
		targets = append(targets, b)
		e.await("traffic", func() bool { return succeeded.Load() > 20 })
	}
	e.must("rdma", "link", "delete", device) // returns only when every program has let go of it
	for i, ended := range floods {
		err := <-ended
		e.await("the target to notice", func() bool { return targets[i].Context().Err() != nil })
		// One end may hear the other hang up before it notices for itself.
		e.says(fmt.Sprint(err, " and ", context.Cause(targets[i].Context())), "adapter "+device+" was removed")
	}

	// The same domains go on with the same region: over the adapter that is left, or else over TCP.
	time.Sleep(time.Second) // for which a list of adapters is kept
	c, _ := e.connect(p.da, p.db, addr, weft.WireWeft)
	if e.Log(passedOver(c.Info(), "verbs")); c.Info().Device != left || (passedOver(c.Info(), "verbs") == "") != (left != "") {
		e.Errorf("got %+v", c.Info())
	}
	e.ok(writeAndReadBack(e.ctx, c, pattern(200_000, 1), r.Remote()))
}

// This needs a process that has not used the adapter yet, and leaves the guest without one.
func TestRemoval(t *testing.T) {
	e := start(t)
	add := func(name, netdev string) {
		e.must("rdma", "link", "add", name, "type", strings.TrimSuffix(device, "0"), "netdev", netdev)
		e.awaitPort(name, "ACTIVE")
	}
	e.must("rdma", "link", "delete", device)
	add(device, "eth0") // afresh, after TestPortDown

	const extra, extraAddr = "extra0", "198.51.100.1" // the name that sorts first holds the regions
	e.must("sh", "-ec", "ip link add extra up type dummy; ip address add "+extraAddr+"/24 dev extra")
	e.run("two adapters", func(e env) {
		add(extra, "extra")
		defer e.must("rdma", "link", "delete", extra) // while a domain is open to let go of it
		e.onTwoAdapters(extraAddr)
	})
	for _, name := range []string{"one of two", "the same, added again"} {
		e.run(name, func(e env) {
			add(extra, "extra")
			e.removeUnderTraffic(extra, extraAddr, device)
		})
	}
	e.run("the only one", func(e env) {
		e.removeUnderTraffic(device, self, "")
	})
	e.run("none", func(e env) {
		e.fallsBack([]string{*weftPath}, "there is no RDMA adapter", 0, "skip  adapter", "Verdict: healthy")
	})
}

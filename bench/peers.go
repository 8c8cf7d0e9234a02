//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft"
	"github.com/weft/weft/bench/harness"
)

const (
	// crowdSize is the most peers in one process, where each has a listener too.
	crowdSize = 2500
	crowdTag  = 1
	dialers   = 16 // at once, in each process
)

var (
	peerCounts  = []int{100, 1000, 10000}
	crowdSends  = []int{64, 4 * kib}
	connectTime = metric{"connect", "ms", true}
	slowdown    = metric{"slowdown", "x its latency alone", true}
)

// peerCases leave out the numbers of peers for which there are too few descriptors.
func (b *bench) peerCases(t transport) (cases []benchCase) {
	var files unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files) // Linux always has this limit
	for _, n := range peerCounts {
		if uint64(max(n*t.descriptors, min(n, crowdSize)*(t.descriptors+1))+200) > files.Max {
			continue
		}
		own, name := b.roleProgram(t, side{Role: "peers", Peers: n}), fmt.Sprintf("peers/%s-%d-", t.name, n)
		var unhurt target
		if n <= 1000 { // beyond, the heartbeats are a load of their own
			unhurt = bound("", 1.2)
		}
		for _, c := range []benchCase{
			b.compare(name+"connect", connectTime, own, nil),
			b.compare(name+"memory", idleMemory, own, nil, bound("", 128), noWorse),
			b.compare(name+"latency", slowdown, own, nil, unhurt),
		} {
			c.long, c.unplaced = true, c.metric != slowdown
			cases = append(cases, c)
		}
	}
	return cases
}

// measurePeers has the server play ping-pong with the client's endpoint, before and
// after more peers have connected to that, exchanged messages and gone quiet.
func measurePeers(ctx context.Context, e *end) (figures, error) {
	n, length := e.Peers, 12*e.Time // by default long enough to include heartbeats
	c, err := e.meetEndpoints(ctx)
	if err != nil {
		return nil, err
	}
	alone, err := e.carry(ctx, c, pingPongLoad, length)
	if err != nil {
		return nil, err
	}
	got := figures{}
	var peers []context.Context
	if e.Server {
		err = e.startCrowds(ctx, c.peer.String(), n)
	} else {
		peers, err = e.greetCrowd(ctx, c.endpoint, n, got)
	}
	if err != nil {
		return nil, err
	}
	crowded, err := e.carry(ctx, c, pingPongLoad, length)
	got[slowdown.name] = crowded[meanLatency.name] / alone[meanLatency.name]
	for _, p := range peers {
		if p.Err() != nil {
			return nil, fmt.Errorf("an idle peer was lost: %w", context.Cause(p))
		}
	}
	if err == nil {
		_, err = e.swap(ctx, 0) // the crowds end with the server
	}
	return got, err
}

// greetCrowd echoes the crowd's messages, notes what that cost, and returns the
// peers' contexts.
func (e *end) greetCrowd(ctx context.Context, ep *weft.Endpoint, n int, got figures) (peers []context.Context, err error) {
	resident, held, err := memoryInUse()
	if err != nil {
		return nil, err
	}
	var start time.Time
	buf := make([]byte, 4*kib)
	for i := range n * len(crowdSends) {
		s, err := ep.Recv(ctx, buf, weft.Match{Tag: crowdTag})
		if err == nil {
			err = s.From.Send(ctx, crowdTag, buf[:s.N])
		}
		if err != nil {
			return nil, err
		}
		if i == 0 {
			start = time.Now()
		}
		if s.N == crowdSends[0] {
			peers = append(peers, s.From.Context())
		}
	}
	got[connectTime.name] = time.Since(start).Seconds() * 1000
	time.Sleep(e.Time)
	residentNow, heldNow, err := memoryInUse()
	got[idleMemory.name] = max(residentNow-resident, heldNow-held) / float64(n) / kib
	return peers, err
}

// startCrowds starts processes with n peers in all, which last as long as ctx. Each has
// a loopback address of its own, or the kernel's search for free ports would be timed.
func (e *end) startCrowds(ctx context.Context, addr string, n int) error {
	for host := 1; n > 0; host, n = host+1, n-crowdSize {
		s := side{Role: "crowd", Addr: addr, Provider: e.Provider, Peers: min(n, crowdSize), Local: fmt.Sprintf("127.0.0.%d:0", host)}
		c := harness.Self(s.args()...)
		c.Show = true
		if _, err := c.Start(ctx); err != nil {
			return err
		}
	}
	return nil
}

// beCrowd makes peers, and keeps them until its input ends.
func beCrowd(s side) (figures, error) {
	d, err := weft.Open(weft.Config{Providers: []string{s.Provider}})
	if err != nil {
		return nil, err
	}
	var failures [dialers]error
	var wg sync.WaitGroup
	for k := range failures {
		wg.Go(func() {
			for i := k; i < s.Peers && failures[k] == nil; i += dialers {
				failures[k] = joinCrowd(context.Background(), d, s.Local, s.Addr)
			}
		})
	}
	wg.Wait()
	if err = errors.Join(failures[:]...); err == nil {
		_, err = io.Copy(io.Discard, os.Stdin)
	}
	return nil, err
}

func joinCrowd(ctx context.Context, d *weft.Domain, local, addr string) error {
	ep, err := d.Endpoint(local, nil)
	if err != nil {
		return err
	}
	p, err := ep.Peer(addr)
	for _, size := range crowdSends {
		msg := make([]byte, size)
		if err == nil {
			err = p.Send(ctx, crowdTag, msg)
		}
		if err == nil {
			_, err = ep.Recv(ctx, msg, weft.Match{From: p, Tag: crowdTag})
		}
	}
	return err
}

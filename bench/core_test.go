//go:build linux

package main

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/weft/weft"
)

// A rig is both ends of a connection over shm, which one goroutine drives in turn.
// No cache line changes cores, so its benchmarks measure instructions.
type rig struct {
	*testing.B
	ctx            context.Context
	from, to       *channel
	sends, recvs   *weft.CQ
	sendOp, recvOp []weft.Op
	done           []weft.Completion
	out, in        []byte
	region         *weft.Region // at the receiving end
}

func (r *rig) check(err error) {
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) open() *weft.Domain {
	d, err := weft.Open(weft.Config{Providers: []string{"shm"}})
	r.check(err)
	r.Cleanup(func() { d.Close() })
	return d
}

func (r *rig) joinConns(a, z *weft.Domain) {
	l, err := z.Listen("127.0.0.1:0", nil)
	r.check(err)
	accepted := make(chan error, 1)
	go func() {
		var err error
		r.to.conn, err = l.Accept(r.ctx)
		accepted <- err
	}()
	r.from.conn, err = a.Dial(r.ctx, l.Addr().String(), nil)
	r.check(err)
	r.check(<-accepted)
}

func (r *rig) joinEndpoints(a, z *weft.Domain) {
	var err error
	r.from.endpoint, err = a.Endpoint("127.0.0.1:0", nil)
	r.check(err)
	r.to.endpoint, err = z.Endpoint("127.0.0.1:0", nil)
	r.check(err)
	r.from.peer, err = r.from.endpoint.Peer(r.to.endpoint.Addr().String())
	r.check(err)
}

// onBoth runs f on a Conn and on a tagged Endpoint.
func onBoth(b *testing.B, f func(*rig)) {
	for _, name := range []string{"Conn", "Endpoint"} {
		b.Run(name, func(b *testing.B) {
			// This keeps weft's own goroutines off the other cores too.
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
			r := &rig{B: b, ctx: b.Context(), from: new(channel), to: new(channel),
				done: make([]weft.Completion, window), out: []byte("8 bytes."), in: make([]byte, 8)}
			a, z := r.open(), r.open()
			var tag uint64
			if name == "Conn" {
				r.joinConns(a, z)
			} else {
				r.joinEndpoints(a, z)
				tag = benchTag
			}
			r.sends, r.recvs = a.NewCQ(), z.NewCQ()
			r.sendOp = []weft.Op{{Kind: weft.OpSend, Buf: r.out, Tag: tag}}
			r.recvOp = []weft.Op{{Kind: weft.OpRecv, Buf: r.in, Tag: tag}}
			var err error
			r.region, err = z.Alloc(4*kib, weft.RemoteRead|weft.RemoteWrite)
			r.check(err)
			f(r)
		})
	}
}

// A step does a window of operations at one end.
type step struct {
	timed bool
	do    func()
}

// measure repeats the steps, and reports the time of the timed ones for each operation.
// It keeps its own clock, because StopTimer stops the world. The allocations are both ends'.
func (r *rig) measure(landing []byte, steps ...step) {
	origin := time.Now()
	rounds := func(n int) (own time.Duration) {
		for range n {
			for _, s := range steps {
				start := time.Since(origin)
				if s.do(); s.timed {
					own += time.Since(origin) - start
				}
			}
		}
		return own
	}
	rounds(100) // connects, and touches the buffers
	clear(landing)
	n := (r.N + window - 1) / window
	r.ReportAllocs()
	r.ResetTimer()
	own := rounds(n)
	r.StopTimer()
	r.ReportMetric(float64(own)/float64(n*window), "ns/op")
	if string(landing) != string(r.out) {
		r.Fatalf("%q arrived as %q", r.out, landing)
	}
}

func (r *rig) post(c *channel, cq *weft.CQ, op []weft.Op) {
	for range window {
		_, err := c.post(cq, op)
		r.check(err)
	}
}

func (r *rig) reap(cq *weft.CQ) {
	for left := window; left > 0; {
		n, err := cq.Wait(r.ctx, r.done)
		r.check(err)
		for i := range n {
			if c := &r.done[i]; c.N != len(r.out) || c.Err != nil {
				r.Fatal(errors.Join(errWrongLength, c.Err))
			}
		}
		left -= n
	}
}

func (r *rig) postSends() { r.post(r.from, r.sends, r.sendOp); r.reap(r.sends) }
func (r *rig) postRecvs() { r.post(r.to, r.recvs, r.recvOp) }
func (r *rig) reapRecvs() { r.reap(r.recvs) }

func (r *rig) send() {
	for range window {
		r.check(r.from.send(r.ctx, r.out))
	}
}

func (r *rig) recv() {
	for range window {
		_, err := r.to.recv(r.ctx, r.in)
		r.check(err)
	}
}

// oneSided returns what a Conn and a Peer have in common.
func (r *rig) oneSided() interface {
	Write(ctx context.Context, src []byte, dst weft.RemoteRegion, off int64) error
	Read(ctx context.Context, dst []byte, src weft.RemoteRegion, off int64) error
} {
	if r.from.conn != nil {
		return r.from.conn
	}
	return r.from.peer
}

// BenchmarkPostSend is one Post of 8 bytes, and its share of a Wait.
func BenchmarkPostSend(b *testing.B) {
	onBoth(b, func(r *rig) {
		r.measure(r.in, step{false, r.postRecvs}, step{true, r.postSends}, step{false, r.reapRecvs})
	})
}

// BenchmarkPostRecv is one Post before the message comes, and its share of a Wait after.
func BenchmarkPostRecv(b *testing.B) {
	onBoth(b, func(r *rig) {
		r.measure(r.in, step{true, r.postRecvs}, step{false, r.postSends}, step{true, r.reapRecvs})
	})
}

func BenchmarkSend(b *testing.B) {
	onBoth(b, func(r *rig) { r.measure(r.in, step{true, r.send}, step{false, r.recv}) })
}

// BenchmarkRecv takes messages that have been sent already.
func BenchmarkRecv(b *testing.B) {
	onBoth(b, func(r *rig) { r.measure(r.in, step{false, r.send}, step{true, r.recv}) })
}

func BenchmarkWrite(b *testing.B) {
	onBoth(b, func(r *rig) {
		c, remote := r.oneSided(), r.region.Remote()
		r.measure(r.region.Bytes()[:len(r.out)], step{true, func() {
			for range window {
				r.check(c.Write(r.ctx, r.out, remote, 0))
			}
		}})
	})
}

func BenchmarkRead(b *testing.B) {
	onBoth(b, func(r *rig) {
		c, remote := r.oneSided(), r.region.Remote()
		copy(r.region.Bytes(), r.out)
		r.measure(r.in, step{true, func() {
			for range window {
				r.check(c.Read(r.ctx, r.in, remote, 0))
			}
		}})
	})
}

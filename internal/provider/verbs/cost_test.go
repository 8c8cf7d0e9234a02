//go:build linux && (amd64 || arm64)

package verbs

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/progress"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/adapter"
	"github.com/weft/weft/internal/provider/verbs/ibv"
	"github.com/weft/weft/internal/wire/native"
	"github.com/weft/weft/internal/work"
)

// answered is a queue pair whose peer's few packets are made up.
type answered struct {
	*adapter.QP
	sink provider.Sink
	next atomic.Pointer[packet.Packet]
}

func (q *answered) Bind(s provider.Sink) {
	q.sink = s
	q.QP.Bind(s)
}

func (q *answered) Poll() (provider.Activity, error) {
	if p := q.next.Load(); p != nil {
		var b [64]byte
		p.Put(b[:])
		q.next.Store(nil)
		q.sink.Packet(b[:p.Size()])
		return provider.Moved | provider.Heard, nil
	}
	return q.QP.Poll()
}

// BenchmarkPosted times all that weft does for an operation of 8 bytes, from Post to its completion,
// with 64 posted one by one between polls. Its unit is a call of the stand-in by cgo's own way.
func BenchmarkPosted(b *testing.B) {
	const window, creditEvery, peer = 64, 1 << 14, 2
	env := testEnv()
	q, calls := standInQP(b, env)
	calls.Completes = 1
	h := &link.Host{Regions: env.Regions, CloseTimeout: time.Second, Spin: progress.DefaultSpin}
	h.ID, h.Logger, h.PeerTimeout, h.Window = 1, env.Logger, time.Hour, 1<<20
	h.Init()
	qp := &answered{QP: q.conn}
	c, err := h.Connect(native.Protocol{}, &handshake.Terms{QP: qp, Info: handshake.Info{Info: qp.Info()}, MaxPacket: provider.MinPacket, PeerID: peer,
		PeerRevision: 1, PeerTimeout: time.Hour, PeerWindow: 1 << 24, PeerNotices: 1, PeerReceives: handshake.MaxReceives})
	must(b, err)
	cq, out := work.NewCQ(progress.DefaultSpin), make([]work.Completion, window)
	write := []work.Request{{Kind: work.Write, Buf: make([]byte, 8),
		Remote: packet.Remote{Known: true, Domain: peer, Len: 8, Key: 9, Access: memory.Write}}}
	_, err = c.Post(nil, cq, write)
	must(b, err)
	qp.next.Store(&packet.Packet{Type: packet.Grant, Flags: packet.FlagDirect, ID: 9, W: [4]uint64{uint64(memory.Write) << 8, 8}})
	for cq.Poll(out) == 0 {
	}
	credit := &packet.Packet{Type: packet.Credit, Receives: creditEvery, W: [4]uint64{creditEvery * (8 + inbox.MessageCost)}}
	sent := 0
	for name, op := range map[string][]work.Request{"Send": {{Kind: work.Send, Buf: make([]byte, 8)}}, "Write": write} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			doorbells := calls.PostSends
			for i := 0; i < b.N; i += window {
				for range window {
					if _, err := c.Post(nil, cq, op); err != nil {
						b.Fatal(err)
					}
				}
				for n := 0; n < window; n += cq.Poll(out) {
				}
				if op[0].Kind == work.Send {
					if sent += window; sent%creditEvery == 0 {
						qp.next.Store(credit)
					}
				}
			}
			b.StopTimer()
			b.ReportMetric(float64(calls.PostSends-doorbells)/float64(b.N), "doorbells/op")
			start := time.Now()
			for range b.N {
				_, _ = q.cq.cq.Poll(ibv.Announced, nil)
			}
			b.ReportMetric(b.Elapsed().Seconds()/time.Since(start).Seconds(), "cgo-calls/op")
		})
	}
}

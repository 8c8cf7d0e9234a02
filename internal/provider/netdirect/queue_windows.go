//go:build amd64 || arm64

package netdirect

import (
	"context"
	"math"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/adapter"
	"github.com/weft/weft/internal/provider/netdirect/nd"
	"github.com/weft/weft/internal/wait"
)

const (
	sendDepth, minSendDepth = 128, 4
	maxInline               = 220
	// disconnectWait is how long Close lets a disconnect be orderly, so that on iWARP
	// what has been sent still arrives. A driver may wait for the peer to answer it.
	disconnectWait = 200 * time.Millisecond
)

// queue is an adapter.Queue.
type queue struct {
	dev       *device
	conn      *adapter.QP
	cq        *nd.CompletionQueue
	qp        *nd.QueuePair
	connector *nd.Connector // once it is connected

	wake           chan struct{}
	wanted         atomic.Bool // the owner is parked; a Notify cannot be taken back cheaply
	notify, hangUp *watch

	sge     nd.SGE
	results [adapter.PollBatch]nd.Result
}

// newQueue makes a queue pair with its receives posted. Closing q.conn frees it all.
func (d *device) newQueue(o provider.Options) (*queue, error) {
	info := &d.info
	q := &queue{dev: d, wake: make(chan struct{}, 1)}
	// After a failure every request completes, silent or not. The documents want
	// a completion queue to be shorter than the limit.
	results := int(info.MaxCompletionQueueDepth) - 1
	cfg := adapter.Config{Wake: q.wake, Stream: d.mayBeIWARP(), DisconnectFlushes: true,
		SendDepth:   min(sendDepth, int(info.MaxInitiatorQueueDepth), results/2),
		Inline:      int(min(maxInline, info.MaxInlineDataSize)),
		MaxTransfer: int(min(info.MaxTransferLength, math.MaxInt32))}
	if info.InlineRequestThreshold > 0 {
		cfg.Inline = min(cfg.Inline, int(info.InlineRequestThreshold))
	}
	if o.MaxPacket > cfg.MaxTransfer {
		return nil, errs.New(errs.ErrRange, "lower ConnConfig.MaxMessage", "receives of %d bytes, where the limit of adapter %s is %d", o.MaxPacket, d.name, cfg.MaxTransfer)
	}
	receives, err := adapter.Receives(o, min(int(info.MaxReceiveQueueDepth), results-cfg.SendDepth))
	if err != nil {
		return nil, err
	}
	var s nd.Status
	if q.cq, s = d.nd.CreateCompletionQueue(d.file, cfg.SendDepth+receives); s != nd.Success {
		return nil, d.failure(s, "make a completion queue on")
	}
	if q.qp, s = d.nd.CreateQueuePair(q.cq, receives, cfg.SendDepth, cfg.Inline); s != nd.Success {
		q.cq.Release()
		return nil, d.failure(s, "make a queue pair on")
	}
	q.notify = d.owner.port.newWatch(&q.cq.Async, q.notified)
	bufs, err := d.memory.NewBuffers(o, receives)
	if err != nil {
		q.Close()
		return nil, err
	}
	if q.conn, err = adapter.New(q, bufs, cfg); err != nil {
		return nil, err
	}
	return q, nil
}

// start takes over the connector that has connected the queue pair.
func (q *queue) start(c *nd.Connector, info provider.Info, reads uint32, dialer bool) provider.QP {
	q.connector, info.Device = c, q.dev.name
	describeEnds(c, &info)
	q.conn.Start(info, int(reads), dialer)
	q.hangUp = q.dev.owner.port.newWatch(&c.Async, q.disconnected)
	q.hangUp.claim()
	q.hangUp.began(c.NotifyDisconnect(q.hangUp.begin()))
	return q.conn
}

// describeEnds fills in the addresses that the driver gives, which depends on the moment.
func describeEnds(c *nd.Connector, info *provider.Info) {
	if local, s := c.LocalAddress(); s == nd.Success {
		info.Local = tcpAddr(local)
	}
	if remote, s := c.PeerAddress(); s == nd.Success {
		info.Remote = tcpAddr(remote)
	}
}

func tcpAddr(a netip.AddrPort) net.Addr { return net.TCPAddrFromAddrPort(a) }

func (q *queue) disconnected(s nd.Status) {
	if s == nd.Success {
		q.conn.Fail(errDisconnected)
	} else {
		q.conn.Fail(q.dev.lost(s))
	}
}

// describe returns nil for an empty buffer, which some adapters take for 2 GiB.
func (q *queue) describe(r *adapter.Request) *nd.SGE {
	if len(r.Buf) == 0 {
		return nil
	}
	q.sge = nd.SGE{Addr: memory.SpanOf(r.Buf).Start, Length: uint32(len(r.Buf)), Token: r.Key}
	return &q.sge
}

// Send makes a call for each request, since NetworkDirect has no chains.
func (q *queue) Send(chain []adapter.Request) error {
	for i := range chain {
		r := &chain[i]
		var flags nd.RequestFlags
		if !r.Signal {
			flags |= nd.Silent
		}
		if r.Inline {
			flags |= nd.Inline
		}
		s := nd.NotSupported
		switch r.Kind { // the queue pair's limits rule out the rest
		case provider.Send:
			s = q.qp.Send(r.ID, q.describe(r), flags)
		case provider.Write:
			s = q.qp.Write(r.ID, q.describe(r), r.Target.Addr, q.dev.swap(r.Target.Key), flags)
		case provider.Read:
			s = q.qp.Read(r.ID, q.describe(r), r.Target.Addr, q.dev.swap(r.Target.Key), flags)
		}
		if s == nd.RemoteError { // a read may fail at once
			return q.dev.failure(s, "read through")
		} else if s != nd.Success {
			return q.dev.lost(s)
		}
	}
	return nil
}

func (q *queue) Receive(chain []adapter.Request) error {
	for i := range chain {
		if s := q.qp.Receive(chain[i].ID, q.describe(&chain[i])); s != nd.Success {
			return q.dev.lost(s)
		}
	}
	return nil
}

func (q *queue) Poll(into []adapter.Completion) (int, error) {
	results := q.cq.Results(q.results[:len(into)])
	for i := range results {
		r := &results[i]
		into[i] = adapter.Completion{ID: uint64(r.RequestContext), Len: int(r.Bytes), Flushed: r.Status == nd.Canceled}
		if r.Status != nd.Success {
			into[i].Err = q.dev.resultError(r)
		}
	}
	return len(results), nil
}

func (q *queue) Arm() error {
	q.wanted.Store(true)
	if q.notify.claim() {
		q.notify.began(q.cq.Notify(q.notify.begin()))
	}
	return nil
}

func (q *queue) Disarm() { q.wanted.Store(false) }

func (q *queue) notified(s nd.Status) {
	if s != nd.Success {
		q.conn.Fail(q.dev.lost(s))
	} else if q.wanted.Load() {
		wait.Signal(q.wake)
	}
}

func (q *queue) Close() {
	if c := q.connector; c != nil {
		ctx, cancel := context.WithTimeout(context.Background(), disconnectWait)
		call := q.dev.owner.port.newCall(&c.Async, nil)
		// However this ends, releasing the objects ends the connection.
		_ = call.wait(ctx, c.Disconnect(call.begin()))
		call.free()
		cancel()
		q.hangUp.stop()
		c.Release()
	}
	q.notify.stop()
	q.qp.Release()
	q.cq.Release()
}

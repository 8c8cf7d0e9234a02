//go:build amd64 || arm64

package netdirect

import (
	"context"
	"math"
	"net"
	"net/netip"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/adapter"
	"github.com/weft/weft/internal/provider/netdirect/nd"
)

const (
	sendDepth, minSendDepth = 128, 4
	maxInline               = 220
	// disconnectWait is how long Disconnect lets a disconnect be orderly, so that on iWARP
	// what has been sent still arrives. A driver may wait for the peer to answer it.
	disconnectWait = 200 * time.Millisecond
)

// queue is an adapter.Queue.
type queue struct {
	dev       *device
	conn      *adapter.QP
	number    uint32
	qp        *nd.QueuePair
	connector *nd.Connector // once it is connected
	hangUp    *watch
	sge       nd.SGE
}

// newQueue makes a queue pair with its receives posted. Closing q.conn frees it all.
func (d *device) newQueue(o provider.Options) (_ *queue, err error) {
	info := &d.info
	q := &queue{dev: d, number: d.queues.Add(1)}
	results := int(info.MaxCompletionQueueDepth) - 1 // the documents want a completion queue to be shorter than the limit
	cfg := adapter.Config{Stream: d.mayBeIWARP(), DisconnectFlushes: true, MaxEntries: results,
		SendDepth:   min(sendDepth, int(info.MaxInitiatorQueueDepth), results/2),
		Inline:      int(min(maxInline, info.MaxInlineDataSize)),
		MaxTransfer: int(min(info.MaxTransferLength, math.MaxInt32))}
	cfg.MaxReceives = min(int(info.MaxReceiveQueueDepth), results-cfg.SendDepth)
	if info.InlineRequestThreshold > 0 {
		cfg.Inline = min(cfg.Inline, int(info.InlineRequestThreshold))
	}
	if o.MaxPacket > cfg.MaxTransfer {
		return nil, errs.New(errs.ErrRange, "lower ConnConfig.MaxMessage", "receives of %d bytes, where the limit of adapter %s is %d", o.MaxPacket, d.name, cfg.MaxTransfer)
	}
	q.conn, err = d.Open(o, cfg, func(plan adapter.Plan) (adapter.Queue, error) {
		var s nd.Status
		if q.qp, s = d.nd.CreateQueuePair(plan.CQ.(*completions).cq, uintptr(q.number), plan.Receives, plan.SendDepth, plan.Inline); s != nd.Success {
			return nil, d.failure(s, "make a queue pair on")
		}
		return q, nil
	})
	if err != nil {
		return nil, err
	}
	return q, nil
}

func (q *queue) Number() uint32 { return q.number }

// start takes over the connector that has connected the queue pair.
func (q *queue) start(c *nd.Connector, info provider.Info, reads uint32, dialer bool) provider.QP {
	q.connector, info.Device = c, q.dev.name
	describeEnds(c, &info)
	q.conn.Start(info, int(reads), int(q.dev.readLimits().Serve), dialer)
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
		case adapter.Bind:
			s = q.bind(r)
		case adapter.Unbind:
			s = q.unbind(r)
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

// Disconnect stops the queue pair either way, before its windows close. Releasing the connector ends what is left of the connection.
func (q *queue) Disconnect(orderly bool) {
	c := q.connector
	if c == nil {
		return
	}
	if orderly {
		ctx, cancel := context.WithTimeout(context.Background(), disconnectWait)
		defer cancel()
		call := q.dev.owner.port.newCall(&c.Async, nil)
		defer call.free()
		_ = call.wait(ctx, c.Disconnect(call.begin())) // however this ends, Close follows
	} else {
		q.qp.Flush()
	}
	q.hangUp.stop()
	c.Release()
}

// Close may leave results in a shared completion queue. No later queue has their number.
func (q *queue) Close() { q.qp.Release() }

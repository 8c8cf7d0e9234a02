//go:build linux

package verbs

import (
	"errors"
	"math"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/adapter"
	"github.com/weft/weft/internal/provider/verbs/ibv"
)

const (
	sendDepth = 128
	// maxInline fills four 64-byte blocks of an mlx5 send queue, with a write's header.
	maxInline = 220
	// When locked memory is short, these take the same queue from 64 KiB to 4 KiB.
	leanDepth, leanInline = 16, 60
	// rnrTimer is the code for 0.64 ms: how long a peer that found no receive
	// waits to try again. The connection manager would make it 655 ms.
	rnrTimer = 12
	// emptyWait is how long a queue pair that has been stopped may take to let go of its shared receives.
	emptyWait = 100 * time.Millisecond
)

// queue is an adapter.Queue.
type queue struct {
	dev     *device
	port    uint8
	mtu     ibv.MTU
	foreign bool
	conn    *adapter.QP
	end     *endpoint // once it is connected
	cq      *completions
	srq     *sharedReceives // or nil
	emptied chan struct{}   // it will take no more of those
	qp      *ibv.QP
	flusher *ibv.Flusher // nil unless it can flush

	sends    []sendEntry
	receives []receiveEntry
}

// newQueue makes a queue pair on the device and port of e's route, with its
// receives posted. Closing q.conn frees it all.
func (p *verbs) newQueue(e *endpoint, o provider.Options) (*queue, error) {
	d, err := p.acquire(e.device())
	if err != nil {
		return nil, err
	}
	q, conn, err := d.openQueue(e, o, func() { p.release(d) })
	if err != nil {
		p.release(d)
		return nil, err
	}
	if err := d.watch(q, conn); err != nil {
		conn.Close()
		return nil, err
	}
	return q, nil
}

func (d *device) openQueue(e *endpoint, o provider.Options, closed func()) (q *queue, conn *adapter.QP, err error) {
	port, err := d.context.QueryPort(e.id.PortNum)
	if err != nil {
		return nil, nil, d.resourceError("query", err)
	} else if port.State != ibv.PortActive {
		return nil, nil, portDown(d.name, e.id.PortNum)
	}
	depth := int(min(d.attr.MaxQPWR, d.attr.MaxCQE/2))
	cfg := adapter.Config{SendDepth: min(sendDepth, depth), MaxReceives: depth, MaxEntries: int(d.attr.MaxCQE), Inline: maxInline,
		MaxTransfer: math.MaxInt32, Stream: d.iwarp, Lingers: d.iwarp, Patient: !d.iwarp, Immediate: !d.iwarp, Atomics: d.atomics(),
		RoughWindows: d.rxe, Closed: closed}
	if port.MaxMsgSz > 0 {
		cfg.MaxTransfer = int(min(port.MaxMsgSz, math.MaxInt32))
	}
	if d.siw {
		cfg.SignalFrom = 4096 // the smallest page
	}
	create := func(plan adapter.Plan) (adapter.Queue, error) {
		q = &queue{dev: d, port: e.id.PortNum, mtu: port.ActiveMTU, foreign: o.Foreign, emptied: make(chan struct{}, 1)}
		err := q.create(plan)
		if err == nil {
			err = q.move(e, ibv.QPStateInit, nil)
		}
		if err != nil {
			q.Close()
			return nil, d.resourceError("make a queue pair on", err)
		}
		return q, nil
	}
	if conn, err = d.Open(o, cfg, create); errors.Is(err, errs.ErrMemlock) {
		cfg.SendDepth, cfg.Inline = min(leanDepth, depth), leanInline
		conn, err = d.Open(o, cfg, create)
	}
	return q, conn, err
}

func (q *queue) create(plan adapter.Plan) (err error) {
	q.cq = plan.CQ.(*completions)
	want := ibv.QPInitAttr{SendCQ: q.cq.cq, RecvCQ: q.cq.cq, Type: ibv.QPTypeRC, Cap: ibv.QPCap{MaxSendWR: uint32(plan.SendDepth), MaxSendSGE: 1}}
	if q.sends, err = ibv.Alloc[sendEntry](plan.SendDepth); err != nil {
		return err
	}
	if q.srq, _ = plan.SRQ.(*sharedReceives); q.srq != nil {
		want.SRQ = q.srq.srq
	} else if q.receives, err = ibv.Alloc[receiveEntry](plan.Receives); err != nil {
		return err
	} else {
		want.Cap.MaxRecvWR, want.Cap.MaxRecvSGE = uint32(plan.Receives), 1
	}
	// No query tells how much may be inline, so ask for less until it is granted.
	for _, inline := range []uint32{maxInline, 128, 96, leanInline, 32, 0} {
		if int(inline) > plan.Inline {
			continue
		}
		attr := want
		attr.Cap.MaxInlineData = inline
		if err = q.createQP(&attr); err == nil {
			plan.Inline, plan.Persists = int(min(attr.Cap.MaxInlineData, inline)), q.flusher != nil
			break
		}
	}
	return err
}

// createQP makes one that can flush, if it is for a weft peer and the library is new enough.
func (q *queue) createQP(attr *ibv.QPInitAttr) (err error) {
	if !q.foreign && q.dev.flushes() {
		if q.qp, q.flusher, err = q.dev.pd.CreateFlushingQP(attr, q.dev.attr.HasWindows()); err == nil {
			return nil
		}
	}
	q.qp, err = q.dev.pd.CreateQP(attr)
	return err
}

// move takes the queue pair to a state, with the path that e has resolved.
func (q *queue) move(e *endpoint, state ibv.QPState, adjust func(*ibv.QPAttr)) error {
	attr, mask, err := e.id.InitQPAttr(state)
	if err != nil {
		return err
	}
	if adjust != nil {
		adjust(&attr)
	}
	return q.qp.Modify(&attr, mask)
}

// ready makes an InfiniBand or RoCE queue pair ready to send. On iWARP the kernel does.
func (q *queue) ready(e *endpoint, serve, issue uint8) error {
	if q.dev.iwarp {
		return nil
	}
	// Only now is it known what the peer may do, which is set in the first state.
	err := q.move(e, ibv.QPStateInit, func(a *ibv.QPAttr) {
		if !q.dev.atomics() {
			a.AccessFlags &^= ibv.AccessRemoteAtomic
		}
		if q.dev.flushes() {
			a.AccessFlags |= ibv.AccessFlushGlobal | ibv.AccessFlushPersistent
		}
	})
	if err == nil {
		err = q.move(e, ibv.QPStateRTR, func(a *ibv.QPAttr) {
			a.MaxDestRdAtomic, a.MinRNRTimer = serve, rnrTimer
			q.dev.owner.tunePath(a)
		})
	}
	if err == nil {
		err = q.move(e, ibv.QPStateRTS, func(a *ibv.QPAttr) {
			a.MaxRdAtomic, a.MinRNRTimer = issue, rnrTimer
			q.dev.owner.tuneRetries(a)
		})
	}
	return err
}

// offer returns the terms for connecting or accepting. The largest counts make
// the adapters try longest for a lost packet, and for ever for a receive.
func (q *queue) offer(serve, issue uint8) ibv.ConnParam {
	terms := ibv.ConnParam{QPNum: q.qp.Num, ResponderResources: serve, InitiatorDepth: issue, FlowControl: 1, RetryCount: 7, RNRRetryCount: 7}
	if q.srq != nil {
		terms.SRQ = 1
	}
	return terms
}

// start hands e over to the queue pair that it has connected.
func (q *queue) start(e *endpoint, info provider.Info, serve, issue uint8, dialer bool) provider.QP {
	q.end = e
	q.inForce(&info)
	q.conn.Start(info, int(issue), int(serve), dialer)
	e.redirect(func(ev event) {
		if ev.kind == ibv.CMDeviceRemoval {
			q.dev.lose()
		} else if cause := ev.connectionError(q.dev.name); cause != nil {
			q.dev.readEvents() // they may tell why
			q.conn.Fail(cause)
		}
	})
	return q.conn
}

func (q *queue) Number() uint32 { return q.qp.Num }

// Disconnect never closes an iWARP connection gracefully unless it is asked to. cxgb4 would then
// refuse to abort it, and wait up to a minute for the peer.
func (q *queue) Disconnect(orderly bool) {
	if q.end != nil && (orderly || !q.dev.iwarp) {
		_ = q.end.id.Disconnect() // fails if the connection has ended already
	}
	if orderly && q.srq == nil {
		return
	}
	if err := q.qp.Modify(&ibv.QPAttr{State: ibv.QPStateErr}, ibv.AttrState); err != nil || q.srq == nil || q.conn == nil {
		return // no event will say that it has emptied
	}
	select {
	case <-q.emptied:
	case <-time.After(emptyWait):
	}
}

func (q *queue) Close() {
	d := q.dev
	if q.qp != nil {
		d.unwatch(q)
		d.tidy(q.qp.Destroy())
	}
	if q.end != nil {
		q.end.close()
	}
	d.tidy(errors.Join(ibv.Free(q.sends), ibv.Free(q.receives)))
}

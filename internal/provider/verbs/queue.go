//go:build linux

package verbs

import (
	"errors"
	"math"
	"syscall"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/adapter"
	"github.com/weft/weft/internal/provider/verbs/ibv"
	"github.com/weft/weft/internal/wait"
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
)

// queue is an adapter.Queue.
type queue struct {
	dev     *device
	port    uint8
	foreign bool
	conn    *adapter.QP
	end     *endpoint // once it is connected
	channel *ibv.CompChannel
	watch   *wait.Watch
	cq      *ibv.CQ
	qp      *ibv.QP
	flusher *ibv.Flusher // nil unless it can flush
	unacked int          // completion events

	sends    []sendEntry // outside Go's heap, since they point at one another
	receives []receiveEntry
	wcs      [adapter.PollBatch]ibv.WC
}

type sendEntry struct {
	wr  ibv.SendWR
	sge ibv.SGE
}

type receiveEntry struct {
	wr  ibv.RecvWR
	sge ibv.SGE
}

// newQueue makes a queue pair on the device and port of e's route, with its
// receives posted. Closing q.conn frees it all.
func (p *verbs) newQueue(e *endpoint, o provider.Options) (*queue, error) {
	d, err := p.acquire(e.device())
	if err != nil {
		return nil, err
	}
	q := &queue{dev: d, port: e.id.PortNum, foreign: o.Foreign}
	cfg := adapter.Config{Wake: make(chan struct{}, 1), Stream: d.iwarp, Immediate: !d.iwarp, Atomics: d.atomics(),
		Closed: func() { p.release(d) }}
	if d.siw() {
		cfg.SignalFrom = 4096 // the smallest page
	}
	bufs, err := q.create(e, o, &cfg)
	if err != nil {
		p.release(d)
		return nil, err
	}
	if q.conn, err = adapter.New(q, bufs, cfg); err != nil {
		return nil, err
	}
	if err := d.watch(q); err != nil {
		q.conn.Close()
		return nil, err
	}
	return q, nil
}

func (q *queue) create(e *endpoint, o provider.Options, cfg *adapter.Config) (*adapter.Buffers, error) {
	d := q.dev
	port, err := d.context.QueryPort(q.port)
	if err != nil {
		return nil, d.resourceError("query", err)
	}
	if port.State != ibv.PortActive {
		return nil, portDown(d.name, q.port)
	}
	cfg.MaxTransfer = math.MaxInt32
	if port.MaxMsgSz > 0 {
		cfg.MaxTransfer = int(min(port.MaxMsgSz, math.MaxInt32))
	}
	depth := int(min(d.attr.MaxQPWR, d.attr.MaxCQE/2))
	cfg.SendDepth = min(sendDepth, depth)
	receives, err := adapter.Receives(o, depth)
	if err != nil {
		return nil, err
	}
	bufs, err := q.allocate(e, o, cfg, receives, maxInline)
	if errors.Is(err, errs.ErrMemlock) {
		cfg.SendDepth = min(leanDepth, depth)
		bufs, err = q.allocate(e, o, cfg, receives, leanInline)
	}
	return bufs, err
}

// allocate makes the queues first, so that the buffers shrink to the locked memory that they leave.
func (q *queue) allocate(e *endpoint, o provider.Options, cfg *adapter.Config, receives int, inline uint32) (bufs *adapter.Buffers, err error) {
	if err = q.createQueues(cfg, receives, inline); err == nil {
		err = q.move(e, ibv.QPStateInit, nil)
	}
	if err != nil {
		err = q.dev.resourceError("make a queue pair on", err)
	} else {
		bufs, err = q.dev.memory.NewBuffers(o, receives)
	}
	if err != nil {
		q.Close()
		*q = queue{dev: q.dev, port: q.port, foreign: q.foreign}
	}
	return bufs, err
}

func (q *queue) createQueues(cfg *adapter.Config, receives int, most uint32) (err error) {
	d := q.dev
	if q.sends, err = ibv.Alloc[sendEntry](cfg.SendDepth); err != nil {
		return err
	}
	if q.receives, err = ibv.Alloc[receiveEntry](receives); err != nil {
		return err
	}
	if q.channel, err = d.context.CreateCompChannel(); err != nil {
		return err
	}
	if q.watch, err = newWatch(q.channel.FD, cfg.Wake); err != nil {
		return err
	}
	// After a failure every request completes, signalled or not.
	vector := d.vector.Add(1) % uint32(max(d.context.NumCompVectors, 1))
	if q.cq, err = d.context.CreateCQ(cfg.SendDepth+receives, 0, q.channel, int(vector)); err != nil {
		return err
	}
	// No query tells how much may be inline, so ask for less until it is granted.
	for _, inline := range []uint32{maxInline, 128, 96, leanInline, 32, 0} {
		if inline > most {
			continue
		}
		attr := ibv.QPInitAttr{SendCQ: q.cq, RecvCQ: q.cq, Type: ibv.QPTypeRC, Cap: ibv.QPCap{
			MaxSendWR: uint32(cfg.SendDepth), MaxRecvWR: uint32(receives), MaxSendSGE: 1, MaxRecvSGE: 1, MaxInlineData: inline}}
		if err = q.createQP(&attr); err == nil {
			cfg.Inline, cfg.Persists = int(min(attr.Cap.MaxInlineData, inline)), q.flusher != nil
			break
		}
	}
	return err
}

// createQP makes one that can flush, if it is for a weft peer and the library is new enough.
func (q *queue) createQP(attr *ibv.QPInitAttr) (err error) {
	if !q.foreign && q.dev.flushes() {
		if q.qp, q.flusher, err = q.dev.pd.CreateFlushingQP(attr); err == nil {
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
	// A weft peer has no use for the adapter's atomics, which the processor's can break into.
	err := q.move(e, ibv.QPStateInit, func(a *ibv.QPAttr) {
		if !q.foreign || !q.dev.atomics() {
			a.AccessFlags &^= ibv.AccessRemoteAtomic
		}
		if q.dev.flushes() {
			a.AccessFlags |= ibv.AccessFlushGlobal | ibv.AccessFlushPersistent
		}
	})
	if err == nil {
		err = q.move(e, ibv.QPStateRTR, func(a *ibv.QPAttr) { a.MaxDestRdAtomic, a.MinRNRTimer = serve, rnrTimer })
	}
	if err == nil {
		err = q.move(e, ibv.QPStateRTS, func(a *ibv.QPAttr) {
			a.MaxRdAtomic, a.MinRNRTimer = issue, rnrTimer
			a.RetryCnt = min(a.RetryCnt, 6) // rxe takes 7 to mean for ever, and would hang on a packet that never passes
		})
	}
	return err
}

// offer returns the terms for connecting or accepting. The largest counts make
// the adapters try longest for a lost packet, and for ever for a receive.
func (q *queue) offer(serve, issue uint8) ibv.ConnParam {
	return ibv.ConnParam{QPNum: q.qp.Num, ResponderResources: serve, InitiatorDepth: issue, FlowControl: 1, RetryCount: 7, RNRRetryCount: 7}
}

// start hands e over to the queue pair that it has connected.
func (q *queue) start(e *endpoint, info provider.Info, reads uint8, dialer bool) provider.QP {
	q.end = e
	q.conn.Start(info, int(reads), dialer)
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

var opcodes = [...]ibv.WROpcode{provider.Send: ibv.WRSend, provider.Write: ibv.WRRDMAWrite, provider.Read: ibv.WRRDMARead,
	provider.FetchAdd: ibv.WRAtomicFetchAndAdd, provider.CompareSwap: ibv.WRAtomicCmpAndSwp, provider.WriteNotify: ibv.WRRDMAWriteWithImm}

func sge(r *adapter.Request) ibv.SGE {
	return ibv.SGE{Addr: uint64(memory.SpanOf(r.Buf).Start), Length: uint32(len(r.Buf)), LKey: r.Key}
}

func (q *queue) Send(chain []adapter.Request) error {
	// A flush cannot be part of a chain, so it cuts one in two.
	for i := 0; q.flusher != nil && i < len(chain); i++ {
		if r := &chain[i]; r.Kind == provider.Persist {
			if err := q.sendChain(chain[:i]); err != nil {
				return err
			}
			if err := q.flusher.Persist(r.ID, r.Target.Key, r.Target.Addr, r.Operand); err != nil {
				return q.refusal("a flush", err)
			}
			chain, i = chain[i+1:], -1
		}
	}
	return q.sendChain(chain)
}

func (q *queue) sendChain(chain []adapter.Request) error {
	var next *ibv.SendWR
	for i := len(chain) - 1; i >= 0; i-- {
		r, e := &chain[i], &q.sends[i]
		e.sge = sge(r)
		wr := &e.wr
		wr.ID, wr.Next, wr.SGList, wr.NumSGE = r.ID, next, &e.sge, 1
		wr.Opcode, wr.Flags, wr.RemoteAddr, wr.RKey = opcodes[r.Kind], 0, r.Target.Addr, r.Target.Key
		if r.Kind > provider.Read {
			setOperands(wr, r)
		}
		// Some adapters take a length of 0 for 2 GiB, but an iWARP read must name its sink.
		if len(r.Buf) == 0 && (r.Kind != provider.Read || !q.dev.iwarp) {
			wr.NumSGE = 0
		}
		if r.Signal {
			wr.Flags |= ibv.SendSignaled
		}
		if r.Inline {
			wr.Flags |= ibv.SendInline
		}
		next = wr
	}
	_, err := q.qp.PostSend(next)
	return q.refusal("a request", err)
}

func setOperands(wr *ibv.SendWR, r *adapter.Request) {
	switch r.Kind { // the rest have none
	case provider.FetchAdd:
		wr.SetAtomic(r.Target.Addr, r.Target.Key, r.Operand, 0)
	case provider.CompareSwap:
		wr.SetAtomic(r.Target.Addr, r.Target.Key, r.Compare, r.Operand)
	case provider.WriteNotify:
		wr.Imm = ibv.ToBE32(uint32(r.Operand))
	}
}

func (q *queue) Receive(chain []adapter.Request) error {
	var next *ibv.RecvWR
	for i := len(chain) - 1; i >= 0; i-- {
		e := &q.receives[i]
		e.sge = sge(&chain[i])
		e.wr.ID, e.wr.Next, e.wr.SGList, e.wr.NumSGE = chain[i].ID, next, &e.sge, 1
		next = &e.wr
	}
	_, err := q.qp.PostRecv(next)
	return q.refusal("a receive", err)
}

func (q *queue) Poll(into []adapter.Completion) (int, error) {
	n, err := q.cq.Poll(q.wcs[:len(into)])
	for i := range n {
		wc := &q.wcs[i]
		into[i] = adapter.Completion{ID: wc.ID, Len: int(wc.ByteLen), Flushed: wc.Status == ibv.WCWRFlushErr}
		switch {
		case wc.Status != ibv.WCSuccess:
			into[i].Err = completionError(wc, q.dev.name)
		case wc.Opcode == ibv.WCRecvRDMAWithImm:
			into[i].Notice, into[i].Data = true, wc.Imm.Host()
		}
	}
	return n, q.refusal("a poll", err)
}

func (q *queue) Arm() error {
	if q.watch.Armed() {
		return nil // the event last asked for has not been read, and will set it off
	}
	// There is one event for each request. If an older one is left, it is a needless signal.
	if _, err := q.channel.GetEvent(); err == nil {
		if q.unacked++; q.unacked == 1<<10 { // acknowledging takes a lock
			q.ackEvents()
		}
	} else if !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.EINTR) {
		return q.refusal("to tell of completions", err)
	}
	if err := q.cq.ReqNotify(false); err != nil {
		return q.refusal("to tell of completions", err)
	}
	q.watch.Arm(true, false)
	return nil
}

func (q *queue) ackEvents() {
	q.cq.AckEvents(q.unacked)
	q.unacked = 0
}

func (q *queue) Disarm() { q.watch.Arm(false, false) }

func (q *queue) refusal(what string, err error) error {
	if err == nil {
		return nil
	}
	return errs.New(errs.ErrPeerLost, seeLog, "peer lost: adapter %s refused %s: %w", q.dev.name, what, err)
}

func (q *queue) Close() {
	d := q.dev
	d.unwatch(q)
	if q.end != nil {
		_ = q.end.id.Disconnect() // fails if the connection has ended already
	}
	if q.qp != nil {
		d.tidy(q.qp.Destroy())
	}
	if q.end != nil {
		q.end.close()
	}
	if q.cq != nil {
		q.ackEvents()
		d.tidy(q.cq.Destroy())
	}
	if q.watch != nil {
		q.watch.Close()
	}
	if q.channel != nil {
		// Once an mlx5 device has gone its queue cannot be destroyed, and holds the channel.
		err := q.channel.Destroy()
		if errors.Is(err, syscall.EBUSY) {
			err = syscall.Close(int(q.channel.FD))
		}
		d.tidy(err)
	}
	d.tidy(errors.Join(ibv.Free(q.sends), ibv.Free(q.receives)))
}

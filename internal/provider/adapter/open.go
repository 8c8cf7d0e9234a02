package adapter

import (
	"cmp"
	"math/bits"
	"time"

	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/race"
)

// lingerWait is how long Close waits for a driver that waits for the peer.
const lingerWait = time.Second

// Open makes a QP that is not yet connected, with its receives posted. It calls create for the Queue.
// After an error nothing is left, and cfg.Closed has not been called.
func (d *Device) Open(o provider.Options, cfg Config, create func(Plan) (Queue, error)) (*QP, error) {
	n, err := wantedReceives(o, cfg.MaxReceives)
	if err != nil {
		return nil, err
	}
	q := &QP{dev: d, cfg: cfg, foreign: o.Foreign, wanted: n, wake: make(chan struct{}, 1)}
	if err := q.build(o, create); err != nil {
		q.dismantle(true)
		return nil, err
	}
	if q.order = race.Begin("adapter"); !o.Foreign && q.bufs.receives > provider.MinReceives {
		q.slack = 1
	}
	q.limits = provider.Limits{MaxPacket: q.bufs.packetSize, Receives: q.bufs.receives - q.slack, FlushCost: provider.Doorbell,
		MaxTransfer: min(cmp.Or(cfg.Piece, maxTransfer), cfg.MaxTransfer), MaxAlone: min(cmp.Or(cfg.Piece, maxInFlight), cfg.MaxTransfer),
		Eager: cmp.Or(cfg.Eager, eager), Persists: q.cfg.Persists, Immediate: cfg.Immediate && o.Foreign, Atomics: cfg.Atomics}
	q.depth, q.slots = uint64(q.cfg.SendDepth), make([]slot, 1<<bits.Len(uint(q.cfg.SendDepth-1)))
	q.cfg.RegisterFrom = cmp.Or(cfg.RegisterFrom, minRegister)
	if !o.Foreign {
		t := d.lightBeacon()
		q.mine.Addr, q.mine.Key = t.Addr, t.Key
	}
	return q, nil
}

// build makes the queues first, so that the buffers shrink to the locked memory that they leave.
func (q *QP) build(o provider.Options, create func(Plan) (Queue, error)) (err error) {
	d, plan := q.dev, Plan{Config: &q.cfg, Receives: q.wanted}
	if o.Group != 0 && !o.Foreign {
		q.group, q.own = d.join(o.Group, &q.cfg, q.wanted)
	}
	if g := q.group; g != nil {
		q.cfg.SendDepth, plan.CQ, plan.SRQ = min(q.cfg.SendDepth, groupDepth), g.cq, g.srq
	} else if plan.CQ, err = d.driver.NewCQ(q.cfg.SendDepth+q.wanted, q.wake); err != nil {
		return err
	} else {
		q.cq, q.completions = plan.CQ, make([]Completion, PollBatch)
	}
	queue, err := create(plan)
	if err != nil {
		return err
	}
	if q.queue = queue; q.group != nil {
		q.group.enter(q)
	}
	if q.own != nil {
		q.bufs.receives, q.bufs.packetSize, q.staging = q.group.window, provider.MinPacket, newStaging([]*chunk{q.own}, q.group)
		return nil
	}
	if q.bufs, err = d.newBuffers(o, q.wanted); err != nil {
		return err
	}
	q.staging, q.buffers = newStaging(q.bufs.out.chunks(0, ownChunks), nil), q.bufs.in.cut(nil, q.bufs.receives, q.bufs.packetSize)
	for _, b := range q.buffers {
		q.reposts = append(q.reposts, b.request())
	}
	err, q.reposts = queue.Receive(q.reposts), q.reposts[:0]
	return err
}

// Start says that the queue is connected, and how many reads it may issue at once, and serves.
func (q *QP) Start(info provider.Info, issue, serve int, dialer bool) {
	q.info, q.maxReads, q.mine.Reads = info, issue, serve
	q.dev.set.use(q.dev, q.foreign)
	q.order.Connected(info.Local, info.Remote, dialer)
	if q.cfg.Stream {
		q.open(dialer)
	}
}

func (q *QP) Stop(orderly bool) {
	if q.stopping {
		return
	}
	q.stopping, q.orderly = true, orderly
	q.opened()
	for _, t := range []*time.Timer{q.causeTimer, q.ackTimer} {
		if t != nil {
			t.Stop()
		}
	}
	q.order.Abandon()
	if q.order.Release(); q.group != nil {
		q.group.setPolled(q, false)
	}
}

func (q *QP) Close() {
	if q.closed {
		return
	}
	q.closed = true
	q.Stop(true)
	orderly := q.orderly && !q.holdsUserMemory()
	finish := func() {
		if q.dismantle(orderly); q.cfg.Closed != nil {
			q.cfg.Closed()
		}
	}
	if !orderly || !q.cfg.Lingers {
		finish()
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		finish()
	}()
	select {
	case <-done:
	case <-time.After(lingerWait):
	}
}

// dismantle frees whatever has been built.
func (q *QP) dismantle(orderly bool) {
	if q.errands.Wait(); q.queue != nil {
		if q.queue.Disconnect(orderly); q.group != nil {
			q.group.exit(q) // first, since closing a queue may throw its completions away
		}
		q.closeWindows() // a bound one holds its queue
		q.queue.Close()
	}
	for ; q.reaped < q.queued; q.reaped++ {
		q.release(q.slot(q.reaped))
	}
	q.endLoans()
	q.sender, q.arrivals = sender{}, arrivals{}
	q.dev.freeBlock(&q.bufs.in)
	q.dev.freeBlock(&q.bufs.out)
	if q.group != nil {
		q.group.leave(&q.cfg, q.wanted, q.own)
	} else if q.cq != nil {
		q.cq.Close()
	}
	// An unreceived message keeps its connection, which need not keep these.
	q.queue, q.cq, q.group, q.own, q.member = nil, nil, nil, nil, member{}
	q.completions, q.letters, q.buffers, q.reposts = nil, nil, nil, nil
}

package native

import (
	"context"
	"encoding/binary"
	"math"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/progress"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
)

// serving is the target's side of one-sided operations.
type serving struct {
	reads      int // hosted ones that are being served
	syncing    int // the peer's requests that are at a Syncer
	peerAckSeq uint32
	ackDue     bool
	driver     memory.Driver // the wire itself, for counters to point to
}

type hostedRead struct {
	id        uint32
	key, addr uint64
	off, n    uint64
	tallied   bool
	verdict   memory.Verdict // of the last piece
	earlier   []byte         // a computation's values, which take the place of the region
}

// Refused tells the peer that its writes to a region were dropped.
func (w *Wire) Refused(key uint32) {
	if _, v := w.Region(key); v == memory.OK {
		w.refuse(key, memory.Faulted)
	} else {
		w.refuse(key, memory.Closed)
	}
}

func (w *Wire) refuse(key uint32, v memory.Verdict) {
	p := packet.Packet{Type: packet.Refuse, ID: key, W: [4]uint64{uint64(v)}}
	if n := w.control.Len(); n == 0 || w.control.Items()[n-1] != p {
		w.reply(p)
	}
}

func (w *Wire) answer(id uint32, v memory.Verdict, value uint64) {
	w.reply(packet.Packet{Type: packet.Result, ID: id, W: [4]uint64{uint64(v), value}})
}

func (w *Wire) serveWrite(p *packet.Packet, payload []byte) {
	w.Source.Note(provider.Served)
	b, r, v := w.Slice(p.W[1], p.W[0], uint64(len(payload)), memory.Write)
	if v == memory.OK {
		v = r.Touch(func() { memory.Cross(b, payload) })
	}
	if v != memory.OK {
		w.refuse(uint32(p.W[1]), v)
	}
}

// landed counts a write that the peer says is complete, and reports whether it can be.
// If the region has closed, the data may not be there.
func (w *Wire) landed(key uint32, addr, n uint64) bool {
	_, r, v := w.Slice(uint64(key), addr, n, memory.Write)
	if v != memory.OK {
		w.refuse(key, v)
	} else if w.report(r, true); r.Counter != nil && r.Counter.Add(&w.driver) {
		w.Source.Engine().Woke()
	}
	return v == memory.OK
}

// AwaitCount takes the lock, and drives the connection for one who waits on a counter.
func (w *Wire) AwaitCount(ctx context.Context, c *memory.Counter, n uint64) error {
	s, e := &w.Source, w.Source.Engine()
	e.Lock()
	defer e.Leave(s)
	e.Begin(s)
	if e.Spin(ctx, s, func() progress.Step {
		if step := e.Poll(s); c.Load() < n {
			return step
		}
		return progress.Done
	}) == progress.Done {
		return nil
	}
	e.Watch(1)
	defer e.Watch(-1)
	e.Rest(s)
	e.Unlock()
	defer e.Lock()
	return c.Park(ctx, n)
}

func (w *Wire) gotNotice(p *packet.Packet, payload []byte) {
	n := p.W[2]
	if p.Flags&packet.FlagList != 0 && len(payload) >= 8 {
		n = min(binary.LittleEndian.Uint64(payload), math.MaxInt)
	}
	switch {
	case w.Inbox.NoticeRoom() == 0:
		w.abuse("it sent notices beyond its credit")
	case !w.landed(p.ID, p.W[1], p.W[2]):
		w.Inbox.SkipNotice()
	default:
		if w.Inbox.Shut {
			w.discarded()
		}
		w.Inbox.Notify(p.W[0], int(n))
	}
}

// serveWord does an atomic or a store.
func (w *Wire) serveWord(p *packet.Packet) {
	w.Source.Note(provider.Served)
	need := memory.Atomic
	if p.Type == packet.Store {
		need = memory.Write
	}
	b, r, v := w.Slice(p.W[1], p.W[0], 8, need)
	var old uint64
	switch {
	case v != memory.OK:
	case memory.SpanOf(b).Start%8 != 0:
		v = memory.Misaligned
	case p.Type == packet.Store:
		v = r.Touch(func() { memory.Word(b).Store(p.W[2]) })
	case p.Type == packet.FetchAdd:
		v = r.Touch(func() { old = memory.Word(b).Add(p.W[2]) - p.W[2] })
	default:
		v = r.Touch(func() { old = memory.CompareSwap(b, p.W[3], p.W[2]) })
	}
	if v == memory.OK && p.Flags&packet.FlagTallied != 0 {
		w.report(r, true)
	}
	// The peer may flush this by a read, which does nothing for a processor's cache.
	if v == memory.OK && r.Syncer != nil && r.DirectWrite {
		w.sync(r, p, len(b), old)
	} else {
		w.answer(p.ID, v, old)
	}
}

func (w *Wire) serveFlush(p *packet.Packet) {
	b, r, v := w.Slice(p.W[1], p.W[0], p.W[2], memory.Flush)
	if v == memory.OK && p.Flags&packet.FlagPersistent != 0 {
		if r.Syncer != nil {
			w.sync(r, p, len(b), 0)
			return
		}
		v = memory.Volatile
	}
	w.Source.Note(provider.Served)
	w.answer(p.ID, v, 0)
}

// sync has r's Syncer persist n bytes at the address in p, and then answer p with a value.
func (w *Wire) sync(r *memory.Region, p *packet.Packet, n int, value uint64) {
	if w.syncing >= wire.MaxRequests {
		w.abuse("it asked for too many flushes")
		return
	}
	off := int64(p.W[0] - r.Base)
	if v := r.Syncer.Add(memory.Sync{From: w, ID: p.ID, Off: off, End: off + int64(n), Value: value}); v != memory.OK {
		w.answer(p.ID, v, 0)
		return
	}
	w.syncing++
	w.Source.Engine().Delegate()
}

// Synced takes the lock, and answers requests with one flush of the queue pair.
func (w *Wire) Synced(done []memory.Sync, v memory.Verdict, wanted func() bool) {
	w.locked(func() {
		w.syncing -= len(done)
		for _, s := range done {
			w.answer(s.ID, v, s.Value)
		}
		if wanted != nil && !wanted() {
			w.Source.StandIn(wanted)
		}
	})
}

func (w *Wire) gotRead(p *packet.Packet) {
	if w.reads >= wire.MaxRequests || p.W[2] > math.MaxInt64 {
		w.abuse("it asked for too many reads, or too long a one")
		return
	}
	w.queueRead(hostedRead{id: p.ID, addr: p.W[0], key: p.W[1], n: p.W[2], tallied: p.Flags&packet.FlagTallied != 0})
}

func (w *Wire) queueRead(r hostedRead) {
	c := class(r.n)
	*w.served[c].Push() = r
	w.reads, w.waiting = w.reads+1, w.waiting|1<<(servedQueues+c)
	w.Wake()
}

// serveRead queues the next packet of the oldest of some hosted reads.
func (w *Wire) serveRead(reads *queue.Ring[hostedRead]) bool {
	r := &reads.Items()[0]
	b, region, v := r.earlier, (*memory.Region)(nil), r.verdict
	if b == nil && v == memory.OK {
		b, region, v = w.Slice(r.key, r.addr, r.n, memory.Read)
	}
	if v == memory.OK && r.off < r.n {
		b = b[r.off:min(r.n, r.off+uint64(w.Limits.MaxPacket-packet.PieceHeader))]
		fill := packet.Packet{Type: packet.Fill, ID: r.id, W: [4]uint64{r.off}}
		if region == nil || !region.Guarded() {
			if !w.emit(&fill, b) {
				return false
			}
		} else if room, ok := w.begin(&fill, len(b)); !ok {
			return false
		} else {
			if r.verdict = region.Touch(func() { copy(room, b) }); r.verdict != memory.OK {
				clear(room)
			}
			w.commit()
		}
		r.off += uint64(len(b))
	} else if w.emit(&packet.Packet{Type: packet.Result, ID: r.id, W: [4]uint64{uint64(v)}}, nil) {
		if r.tallied && v == memory.OK {
			w.report(region, false)
		}
		r.earlier = nil
		reads.Pop()
		w.reads--
	} else {
		return false
	}
	w.Source.Note(provider.Served)
	return true
}

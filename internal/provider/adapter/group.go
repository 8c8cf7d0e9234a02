package adapter

import (
	"slices"
	"sync"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wait"
)

const (
	groupDepth   = 64 // of a member's send queue
	firstEntries = 1 << 10
	// window is how many packets a member's peer may have under way. A group starts with twice as many receives.
	window    = 64
	maxShared = 4095 // receives
	// A group starts with so many chunks to lend, of which a member may have half.
	lentChunks  = 32
	maxBorrowed = lentChunks / 2
	// For each slabPeers members a group adds a chunk each and half as many receives: 12 KiB a peer.
	slabPeers = 8
)

// group is the connections of one endpoint on one adapter, its members. They share a CQ.
//
// Where the wire is Patient they also share receives, of which there are fewer than their peers have
// credit for in all: a packet that finds none is sent again. A peer has credit for at most half,
// and loses its connection if it takes more. On other wires one peer could so end the others'
// connections, and each member has buffers of its own.
//
// Whoever polls the CQ hands out all that it finds. So while one member is being polled the
// CQ stays unarmed, and otherwise the group's goroutine waits for it.
type group struct {
	dev  *Device
	key  uint64
	wake chan struct{}
	quit chan struct{}
	done chan struct{}

	// Guarded by the device's joining.
	size          int // members, and those about to be
	entries, need int // of the CQ
	window        int // 0 if receives are not shared
	maxReceives   int
	replaced      int // receives
	blocks        []block
	unowned       []*chunk

	mu          sync.Mutex
	cq          CQ
	srq         SRQ
	members     map[uint32]*QP
	polled      int // members that are
	buffers     []*buffer
	posted      uint64
	lendable    []*chunk
	reposts     []Request
	completions [PollBatch]Completion
}

// member is a QP's part in a group. The group's lock guards it.
type member struct {
	mail          []letter
	holds         int // receives
	armed, polled bool
	overran       bool
}

// letter is a completion, with its buffer if that is shared.
type letter struct {
	Completion
	buffer *buffer
}

var errOverran = errs.New(errs.ErrWire, "check that the peer is a weft program", "the peer sent more packets than it had credit for")

// join returns a group with room for one more member that may cause so many completions, or nil.
func (d *Device) join(key uint64, cfg *Config, receives int) (g *group, own *chunk) {
	d.joining.Lock()
	defer d.joining.Unlock()
	all := d.groups[key]
	i := slices.IndexFunc(all, func(g *group) bool { return g.widen(cfg, receives) })
	if i >= 0 {
		g = all[i]
	} else if g = d.newGroup(key, cfg, len(all)); g == nil {
		return nil, nil
	} else if !g.widen(cfg, receives) {
		g.close()
		return nil, nil
	}
	if g.window > 0 {
		own, g.unowned = g.unowned[0], g.unowned[1:]
	}
	if g.size, g.need = g.size+1, g.need+g.share(cfg, receives); i < 0 {
		if d.groups == nil {
			d.groups = map[uint64][]*group{}
		}
		d.groups[key] = append(all, g)
	}
	return g, own
}

// share is how many entries of the CQ a member needs. After a failure every request completes, signalled or not.
func (g *group) share(cfg *Config, receives int) int {
	if g.window > 0 {
		receives = 1 // at most, of the shared ones
	}
	return min(cfg.SendDepth, groupDepth) + receives
}

// newGroup follows so many that are full. That may be because the driver cannot resize a CQ, so each has a longer one.
func (d *Device) newGroup(key uint64, cfg *Config, full int) *group {
	g := &group{dev: d, key: key, members: map[uint32]*QP{}, entries: min(firstEntries<<(4*min(full, 2)), cfg.MaxEntries),
		wake: make(chan struct{}, 1), quit: make(chan struct{}), done: make(chan struct{})}
	var err error
	if g.cq, err = d.driver.NewCQ(g.entries, g.wake); err != nil {
		return nil
	}
	go g.run()
	if sharer, ok := d.driver.(ReceiveSharer); ok && cfg.Patient && !d.openSinks {
		if g.srq, g.maxReceives, err = sharer.NewSRQ(maxShared); err != nil {
			g.srq = nil
			return g
		}
		g.window = min(window, cfg.MaxReceives, g.maxReceives/2)
		if g.need = 2*g.window + slabPeers; g.window < provider.MinReceives || g.grow(2*g.window, lentChunks, &g.lendable) != nil {
			g.close()
			return nil
		}
	}
	return g
}

// widen makes room for one more member, and reports whether it could.
func (g *group) widen(cfg *Config, receives int) bool {
	lost := g.lost()
	if need := g.need + g.share(cfg, receives) + lost; need > g.entries {
		entries := min(max(2*g.entries, need), cfg.MaxEntries)
		g.mu.Lock()
		resized := need <= entries && g.cq.Resize(entries) == nil
		g.mu.Unlock()
		if !resized {
			return false
		}
		g.entries = entries
	}
	if lost > 0 && g.grow(lost, 0, nil) == nil {
		g.replaced, g.need = g.replaced+lost, g.need+lost
	}
	if g.window == 0 || len(g.unowned) > 0 {
		return true
	}
	return g.grow(min(slabPeers/2, g.maxReceives-len(g.buffers)), slabPeers, &g.unowned) == nil
}

// lost returns how many receives are to be replaced. Some drivers never complete one that was being filled
// when its queue failed. Nothing tells which, so one that later ones keep passing is written off.
func (g *group) lost() (n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, b := range g.buffers {
		if g.posted-b.posted > 3*uint64(len(g.buffers)) {
			n++
		}
	}
	return max(min(n-g.replaced, g.maxReceives-len(g.buffers)), 0)
}

// grow adds shared receives, and chunks to a list.
func (g *group) grow(receives, chunks int, list *[]*chunk) error {
	b, err := g.dev.newBlock((receives+chunks)*provider.MinPacket, LocalWrite|ReadSink)
	if err != nil {
		return err
	}
	g.blocks = append(g.blocks, b)
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, c := range b.chunks(receives*provider.MinPacket, chunks) {
		c.borrowed, *list = list == &g.lendable, append(*list, c)
	}
	g.buffers = b.cut(g.buffers, receives, provider.MinPacket)
	for _, b := range g.buffers[len(g.buffers)-receives:] {
		g.reposts = append(g.reposts, b.request())
	}
	g.repost()
	return nil
}

// enter follows join, once q has its Queue.
func (g *group) enter(q *QP) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.collect(nil) // what is left of a queue that had its number
	g.members[q.queue.Number()] = q
}

// exit takes back what q holds. Its queue has disconnected.
func (g *group) exit(q *QP) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.members, q.queue.Number())
	g.collect(nil)
	for _, l := range q.mail {
		g.recycle(l.buffer)
	}
	for _, a := range q.arrivals.Items() {
		g.recycle(a.buffer)
	}
	if q.own != nil {
		g.reposts = append(g.reposts, q.reposts...)
	}
	g.repost()
}

// leave undoes join.
func (g *group) leave(cfg *Config, receives int, own *chunk) {
	d := g.dev
	d.joining.Lock()
	defer d.joining.Unlock()
	if g.size, g.need = g.size-1, g.need-g.share(cfg, receives); own != nil {
		g.unowned = append(g.unowned, own)
	}
	if g.size > 0 {
		return
	}
	if d.groups[g.key] = slices.DeleteFunc(d.groups[g.key], func(other *group) bool { return other == g }); len(d.groups[g.key]) == 0 {
		delete(d.groups, g.key)
	}
	g.close()
}

func (g *group) close() {
	close(g.quit)
	if <-g.done; g.srq != nil {
		g.srq.Close()
	}
	g.cq.Close()
	for i := range g.blocks {
		g.dev.freeBlock(&g.blocks[i])
	}
}

func (g *group) run() {
	defer close(g.done)
	for {
		select {
		case <-g.wake:
		case <-g.quit:
			return
		}
		g.mu.Lock()
		if g.polled == 0 {
			g.check(g.cq.Arm())
		}
		g.collect(nil)
		g.mu.Unlock()
	}
}

// check fails every member if what they share has failed.
func (g *group) check(err error) {
	if err != nil {
		for _, q := range g.members {
			q.Fail(err)
		}
	}
}

// collect hands out the completions, and wakes the members that wait for them, but for the one that asks.
// It leaves none, so that a peer which has taken too many receives is seen to have. They run out, since it posts none until then.
func (g *group) collect(asker *QP) {
	for n := PollBatch; n == PollBatch; {
		var err error
		n, err = g.cq.Poll(g.completions[:])
		g.check(err)
		for i := range n {
			g.handOut(&g.completions[i], asker)
		}
	}
	g.repost()
}

func (g *group) handOut(c *Completion, asker *QP) {
	var b *buffer
	if i := c.ID &^ receiveID; IsReceive(c.ID) && i < uint64(len(g.buffers)) {
		b = g.buffers[i]
	}
	q := g.members[c.Queue]
	switch {
	case q == nil || q.overran:
		g.recycle(b)
		return
	case b == nil:
	case c.Err != nil:
		g.recycle(b)
		b = nil
	case q.holds == g.window:
		g.recycle(b)
		q.overran, b = true, nil
		*c = Completion{Err: errOverran}
	default:
		q.holds++
	}
	if q.mail = append(q.mail, letter{*c, b}); q.armed && q != asker {
		q.armed = false
		wait.Signal(q.wake)
	}
}

func (g *group) recycle(b *buffer) {
	if b != nil && g.srq != nil {
		g.reposts = append(g.reposts, b.request())
	}
}

func (g *group) repost() {
	for i := range g.reposts {
		g.posted++
		g.buffers[g.reposts[i].ID&^receiveID].posted = g.posted
	}
	for rest := g.reposts; len(rest) > 0; rest = rest[min(len(rest), PollBatch):] {
		g.check(g.srq.Receive(rest[:min(len(rest), PollBatch)]))
	}
	g.reposts = g.reposts[:0]
}

// take polls for q, and exchanges its mail for an empty list. If asked it arms q first.
func (g *group) take(q *QP, empty []letter, arm bool) (mail []letter) {
	g.mu.Lock()
	if arm {
		g.notePolled(q, false)
		g.check(g.cq.Arm())
		q.armed = true
	}
	g.collect(q)
	mail, q.mail = q.mail, empty
	g.mu.Unlock()
	return mail
}

// giveBack posts again the receives that q has delivered.
func (g *group) giveBack(q *QP, chain []Request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	q.holds -= len(chain)
	g.reposts = append(g.reposts, chain...)
	g.repost()
}

// setPolled says whether q's owner will keep polling it, or else that it has stopped for good.
func (g *group) setPolled(q *QP, polled bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	was := q.polled
	g.notePolled(q, polled)
	if q.armed = false; was && g.polled == 0 {
		wait.Signal(g.wake)
	}
}

func (g *group) notePolled(q *QP, polled bool) {
	if polled && !q.polled {
		g.polled++
	} else if q.polled && !polled {
		g.polled--
	}
	q.polled = polled
}

// borrow returns a chunk, or nil.
func (g *group) borrow() (c *chunk) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if n := len(g.lendable); n > 0 {
		c, g.lendable = g.lendable[n-1], g.lendable[:n-1]
	}
	return c
}

func (g *group) repay(c *chunk) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.lendable = append(g.lendable, c)
}

package work

import (
	"slices"

	"github.com/weft/weft/internal/progress"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wait"
)

// maxIdleMembers bounds the completion queues that an engine remembers without need.
const maxIdleMembers = 8

// Members are an engine's ties to completion queues.
type Members struct {
	engine *progress.Engine
	last   *Member // the latest to be posted on, while it is hot
	spell  func()  // gives every brief a ticket
	all    []*Member
	ended  bool
}

// Member ties an engine to a completion queue.
type Member struct {
	cq *CQ
	// A hot engine keeps its completions here, where they cost no locked instruction,
	// since whoever polls the queue takes the engine's lock anyway.
	local    queue.Ring[Completion]
	seat     progress.Seat
	watching bool // the engine knows that nobody polls for these tickets
	Briefs   int  // outstanding operations that have no ticket
	tickets  queue.List[Ticket]
	byID     queue.Index[uint64, Ticket] // filled by a cancel, so that posting pays nothing
	of       *Members
}

// Init readies the members of an engine.
func (ms *Members) Init(e *progress.Engine, spell func()) { ms.engine, ms.spell = e, spell }

// Ready returns the tie to cq if a completion or a brief needs no Settle, or else nil.
func (ms *Members) Ready(cq *CQ) *Member {
	if m := ms.last; m != nil && m.cq == cq && cq.parked.Load()|cq.ready.Load()|cq.closed.Load()|int32(uint(m.local.Len())/maxCompletions) == 0 {
		return m
	}
	return nil
}

// Of returns the tie to cq, or nil if that is closed.
func (ms *Members) Of(cq *CQ) *Member {
	for _, m := range ms.all {
		if m.cq == cq && cq.closed.Load() == 0 {
			if m.seat.Hot() {
				ms.last = m
			}
			return m
		}
	}
	if len(ms.all) >= maxIdleMembers {
		ms.drop(nil)
	}
	m := &Member{cq: cq, of: ms}
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if cq.closed.Load() != 0 {
		return nil
	}
	if !ms.ended { // after that all completes at once, so nobody need find it
		cq.members[m] = struct{}{}
		ms.all = append(ms.all, m)
	}
	return m
}

// End unties every queue. Nothing is outstanding, and nothing will be.
func (ms *Members) End() {
	ms.ended = true
	ms.drop(nil)
}

// drop unties cq, or every queue if that is nil, unless something is outstanding.
func (ms *Members) drop(cq *CQ) {
	ms.all = slices.DeleteFunc(ms.all, func(m *Member) bool {
		if m.busy() || cq != nil && m.cq != cq {
			return false
		}
		m.cool()
		m.cq.mu.Lock()
		defer m.cq.mu.Unlock()
		delete(m.cq.members, m)
		return true
	})
}

// Trim frees what a run of cancels has left behind.
func (ms *Members) Trim() {
	for _, m := range ms.all {
		m.byID.Trim()
	}
}

// Full reports whether the queue takes no more operations.
func (m *Member) Full() bool { return m.local.Len()+int(m.cq.ready.Load()) >= maxCompletions }

func (m *Member) busy() bool { return m.Briefs > 0 || !m.tickets.Empty() }

// Add returns a new completion to fill in. Settle must follow, unless the member was Ready.
func (m *Member) Add() *Completion { return m.local.Push() }

// Settle follows a post or a completion, and sees that the queue's callers will find it.
// It reports whether the engine's sources are then to be settled too.
func (m *Member) Settle() bool {
	return (!m.seat.Hot() || m.watching || m.cq.parked.Load()|m.cq.ready.Load() != 0) && m.settle()
}

// A completion stays local only while the shared queue is empty, so that an engine's
// completions keep their order.
func (m *Member) settle() bool {
	if !m.seat.Hot() && !m.of.ended {
		m.cq.hot.Add(m, &m.seat)
	}
	m.spill()
	return m.watch()
}

// watch tells the engine whether something is outstanding that nobody polls for.
func (m *Member) watch() bool {
	if watching := m.busy() && (!m.seat.Hot() || m.cq.parked.Load() > 0); watching != m.watching {
		if m.watching = watching; watching {
			m.of.engine.Watch(1)
		} else {
			m.of.engine.Watch(-1)
		}
	}
	return m.watching
}

// spill moves the completions to the shared queue.
func (m *Member) spill() {
	if m.local.Len() == 0 {
		return
	}
	cq := m.cq
	cq.mu.Lock()
	for _, c := range m.local.Items() {
		*cq.shared.Push() = c
	}
	m.local.Drop(m.local.Len())
	cq.ready.Store(int32(cq.shared.Len()))
	cq.mu.Unlock()
	if cq.parked.Load() > 0 {
		wait.Signal(cq.wake)
	}
}

// Receipt tells whether the program has taken a completion.
type Receipt struct {
	CQ *CQ
	n  uint64
}

// Receipt returns one for the latest completion.
func (m *Member) Receipt() Receipt {
	m.spill()
	m.cq.mu.Lock()
	defer m.cq.mu.Unlock()
	return Receipt{m.cq, m.cq.taken + uint64(m.cq.shared.Len())}
}

// Taken is also true once the queue is closed.
func (r Receipt) Taken() bool {
	r.CQ.mu.Lock()
	defer r.CQ.mu.Unlock()
	return r.CQ.taken >= r.n || r.CQ.closed.Load() != 0
}

func (m *Member) cool() {
	m.spill()
	m.cq.hot.Remove(&m.seat)
	m.of.last = nil
	m.watch()
}

// poll polls the engine for its queue. First says that this starts a wait, and is not one
// more turn of it.
func (m *Member) poll(first bool) (moved bool) {
	e := m.of.engine
	if m.watching {
		m.watch()
	}
	if first {
		e.Begin(nil)
		e.Visit()
	}
	moved = e.Poll(nil) == progress.Moved
	if m.cq.hot.Stale(&m.seat, moved) && (!m.busy() || m.cq.hot.Len() > 1) {
		m.cool()
	}
	return moved
}

// cancel takes the lock, and cancels the operations that have an ID, or all if that is nil.
func (m *Member) cancel(cause error, id *uint64) {
	m.of.engine.Lock()
	defer m.of.engine.Leave(nil)
	m.of.spell()
	var doomed []Hold // since one's end may end others
	doom := func(t *Ticket) bool {
		doomed = append(doomed, t.Hold())
		return false
	}
	if id == nil {
		for t := range m.tickets.All() {
			doom(t)
		}
	} else {
		for t := range m.tickets.Unfiled(func(t *Ticket) bool { return t.filed != nil }) {
			m.byID.Add(t.id, t, &t.filed)
		}
		m.byID.Find(*id, doom)
	}
	for _, h := range slices.Backward(doomed) { // so that none is given what an earlier one lets go of
		if !h.Over() {
			h.ticket.Cancel(cause)
		}
	}
}

package wire

import (
	"iter"

	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/work"
)

// NoOp is the id of work that belongs to no operation.
const NoOp = 0

// ops finds a connection's outstanding operations by id. Ids count up, skipping taken
// slots, so a late packet cannot name a newer operation.
type ops struct {
	slots   []*Op
	n       int
	ghosts  int    // among them
	made    uint64 // its low half is the latest id
	posted  [2]int // by class
	spare   *Op
	trimmed uint64 // made, at the last Trim
}

// class says whether a kind counts with the sends or the one-sided operations.
func class(k work.Kind) int {
	if k == work.Send {
		return 0
	}
	return 1
}

// Posted returns the number of outstanding posted operations of a kind's class.
func (t *ops) Posted(k work.Kind) int { return t.posted[class(k)] }

// Busy reports whether an operation or a matched receive is outstanding.
func (p *Port) Busy() bool { return p.n > p.ghosts || p.Inbox.Busy() }

func (p *Port) spareOp() *Op {
	o := p.spare
	if o == nil {
		o = &Op{port: p}
		o.Node.Item = o
		o.Init(o)
	}
	p.spare = o.next
	return o
}

func (p *Port) newOp() *Op {
	o := p.spareOp()
	if 2*p.n >= len(p.slots) {
		p.grow()
	}
	mask := uint64(len(p.slots) - 1)
	for p.made++; p.slots[p.made&mask] != nil || uint32(p.made) == NoOp; {
		p.made++
	}
	o.ID, p.slots[p.made&mask] = uint32(p.made), o
	p.n++
	return o
}

// Birth returns the Born of an operation that needs no record.
func (t *ops) Birth() uint64 {
	t.made++
	return t.made
}

// Free takes back an operation that has completed. A connection that has ended keeps no spares.
func (p *Port) Free(o *Op) {
	if o.state = (state{}); p.Cause == nil {
		o.next, p.spare = p.spare, o
	}
}

func (t *ops) grow() {
	old := t.slots
	t.slots = make([]*Op, max(8, 2*len(old)))
	for _, o := range old {
		if o != nil {
			t.slots[o.ID&uint32(len(t.slots)-1)] = o
		}
	}
}

// Op returns the outstanding operation with an id, or nil.
func (t *ops) Op(id uint32) *Op {
	if t.n > 0 {
		if o := t.slots[id&uint32(len(t.slots)-1)]; o != nil && o.ID == id {
			return o
		}
	}
	return nil
}

func (t *ops) remove(o *Op) {
	t.slots[o.ID&uint32(len(t.slots)-1)] = nil
	t.n--
}

// All yields the operations, roughly oldest first. They may complete meanwhile.
func (t *ops) All() iter.Seq[*Op] {
	return func(yield func(*Op) bool) {
		for i := 1; i <= len(t.slots) && t.n > 0; i++ {
			if o := t.slots[(uint32(t.made)+uint32(i))&uint32(len(t.slots)-1)]; o != nil && !yield(o) {
				return
			}
		}
	}
}

// Tickets yields the tickets of the operations, the matched receives and the calls.
func (p *Port) Tickets() iter.Seq[*work.Ticket] {
	return func(yield func(*work.Ticket) bool) {
		for o := range p.All() {
			if o.Message == nil && !o.Ghost && !yield(&o.Ticket) {
				return
			}
		}
		for _, receives := range []iter.Seq[*inbox.Receive]{p.Inbox.Matched(), p.Inbox.Calls()} {
			for r := range receives {
				if !yield(&r.Ticket) {
					return
				}
			}
		}
	}
}

// Beat frees what a burst left behind, once the connection has been quiet for a while.
func (p *Port) Beat() {
	if p.trimmed == p.made {
		p.trim()
	}
	p.trimmed = p.made
	p.Inbox.Trim()
}

func (t *ops) trim() {
	if t.spare = nil; t.n == 0 {
		t.slots = nil
	}
}

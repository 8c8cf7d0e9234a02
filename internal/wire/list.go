package wire

import (
	"cmp"

	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/work"
)

const (
	// maxParts bounds the parts of one list that are under way.
	maxParts = 4096
	// MaxShort is the longest write or read that may go to a stream out of turn.
	MaxShort = 32 << 10
	// What may lead one part.
	maxLead, maxLeadBytes = 63, 256 << 10
)

// list is the state of an operation on a list of blocks. Each block in its turn becomes an
// operation of its own, a part, which the wire does like any other. The whole's Pending counts them.
// On a stream a part also takes the short blocks that lead up to it in its region, whose fate is its own.
type list struct {
	blocks   []work.Block
	copied   []work.Block // holds those of a posted operation
	next     int          // the first that has not begun
	current  *Op          // the part that has not all been issued, if any
	lead     []work.Block // what is yet to go ahead of it
	noticing *Op          // the part that bears the notice, until it completes
	mixed    bool         // they lie in several regions
	failed   int          // the one that the whole's error names
	named    error        // that error
}

// lists are a port's operations on lists. A posted write stays at the front of Fresh until all
// is issued. The others take turns.
type lists struct {
	turns     queue.List[Op]
	Unfolding int // those that have blocks left to begin
}

// SubmitList is Submit for blocks, of which the first so many are done already.
func (p *Port) SubmitList(r *work.Request, m *work.Member, done int) *Op {
	o := p.Submit(r, m)
	if o.spareList == nil {
		o.spareList = new(list)
	}
	l := o.spareList
	o.list, *l = l, list{blocks: r.Blocks, copied: l.copied, next: done}
	if m != nil {
		l.copied = append(l.copied, r.Blocks...)
		l.blocks = l.copied
	}
	for i := done; i < len(l.blocks); i++ {
		b := &l.blocks[i]
		o.Append(b.Buf)
		l.mixed = l.mixed || !b.Remote.Same(&l.blocks[done].Remote)
	}
	if o.Cmp = uint64(r.Size()); done > 0 {
		o.Stage = Moving
	}
	p.Unfolding++
	return o
}

func (l *list) release() {
	clear(l.copied)
	l.blocks, l.lead, l.named, l.copied = nil, nil, nil, l.copied[:0]
}

// Blocks returns the blocks of an operation on a list, or nil.
func (o *Op) Blocks() []work.Block {
	if o.list == nil {
		return nil
	}
	return o.list.blocks
}

// Part reports whether o is one block of a list.
func (o *Op) Part() bool { return o.whole != nil }

// Accompanied reports whether o is a part, and others of its list are under way.
func (o *Op) Accompanied() bool { return o.whole != nil && o.whole.Pending > 1 }

// Loose reports whether o is a write for which the program may not wait before it announces it.
func (o *Op) Loose() bool { return cmp.Or(o.whole, o).Level == work.Sent }

// StepFresh has issue take the operation at the front of Fresh one step further, and one of
// the lists. It reports whether any moved.
func (p *Port) StepFresh(issue func(*Op) bool) (moved bool) {
	if o := p.turns.First(); o != nil {
		if moved = p.unfold(o, issue); o.Node.In(&p.turns) {
			o.Node.Remove()
			p.resume(o)
		}
	}
	switch o := p.Fresh.First(); {
	case o == nil:
		return moved
	case o.list == nil:
		return issue(o) || moved
	case o.Err == nil && p.Fenced(o):
		return moved
	case o.Kind == work.Read || !o.Posted():
		if o.Kind == work.Read {
			p.Count(o)
		}
		o.MoveTo(&p.turns, o.Stage)
		return true
	default:
		return p.unfold(o, issue) || moved
	}
}

// ready reports whether unfold has something to do. A notice for one region is refused with
// its writes. One for several waits until they are known to be there.
func (o *Op) ready() bool {
	switch l := o.list; {
	case o.Err != nil:
		return true
	case l.current != nil:
		return l.current.Node.Front() == nil // or else the wire has it in a queue
	case o.Kind == work.WriteNotify && l.mixed && l.next == len(l.blocks)-1:
		return o.Pending == 0
	}
	return o.Pending < maxParts
}

// resume gives a list that is in no queue its turn again, if it can use one.
func (p *Port) resume(o *Op) {
	if o.Stage != Finished && o.Node.Front() == nil && o.ready() {
		p.turns.Push(&o.Node)
	}
}

func (p *Port) unfold(o *Op, issue func(*Op) bool) bool {
	l := o.list
	switch {
	case !o.ready():
		return false
	case o.Err != nil:
		p.dropParts(o, o.Err, o.Err)
		return true
	case l.current == nil:
		l.current = p.newPart(o)
	}
	if len(l.lead) > 0 && l.current.Err == nil {
		if moved := p.postLead(l.current, l); len(l.lead) > 0 {
			return moved
		}
		issue(l.current)
		return true
	}
	return issue(l.current)
}

// leaders returns the blocks that are to lead the next part.
func (p *Port) leaders(whole *Op) []work.Block {
	l := whole.list
	if !p.Unhindered() {
		return nil
	}
	rest, n := l.blocks[l.next:], 0
	if whole.Kind == work.WriteNotify {
		rest = rest[:len(rest)-1]
	}
	for bytes := 0; n+1 < len(rest) && n < maxLead; n++ {
		b, next := &rest[n], &rest[n+1]
		if bytes += len(b.Buf); len(b.Buf) == 0 || max(len(b.Buf), len(next.Buf)) > MaxShort || bytes >= maxLeadBytes ||
			b.Remote.Counted || b.Remote.Adapter == packet.ByKey || !b.Remote.Same(&next.Remote) {
			break
		}
	}
	return rest[:n]
}

func (p *Port) postLead(part *Op, l *list) (moved bool) {
	w := provider.Work{Kind: provider.Write, Target: part.Target}
	if part.Kind == work.Read {
		w.Kind = provider.Read
	}
	for ; len(l.lead) > 0; l.lead = l.lead[1:] {
		b := &l.lead[0]
		if w.Buf, w.Target.Addr = b.Buf, b.Remote.Base+uint64(b.Offset); !p.Post(part, &w) {
			break
		}
		part.led.Add(len(b.Buf))
		part.Stage, moved = Moving, true
	}
	return moved
}

func (p *Port) newPart(whole *Op) *Op {
	l, o := whole.list, p.newOp()
	o.index, l.lead = l.next, p.leaders(whole)
	l.next += len(l.lead)
	b := &l.blocks[l.next]
	o.Issue(whole.Kind, b.Buf, nil, 0)
	o.whole, o.Level, o.Born, o.End = whole, whole.Level, whole.Born, len(b.Buf)
	o.Aim(&b.Remote, b.Offset)
	if l.next++; o.Kind == work.WriteNotify && l.next == len(l.blocks) {
		o.Data, o.Cmp, l.noticing = whole.Data, whole.Cmp, o
	} else if o.Kind == work.WriteNotify {
		o.Kind = work.Write
	}
	if o.Kind.Writes() && p.Confirms || o.Kind != whole.Kind && l.mixed {
		o.Level = work.Delivered
	}
	whole.Stage = Moving
	whole.Pending++
	return o
}

// issued follows a part's move to a stage at which the next need not wait for it.
func (p *Port) issued(part *Op) {
	o := part.whole
	if o.list.current = nil; o.list.next == len(o.list.blocks) {
		p.stop(o)
	}
	p.resume(o)
}

// stop begins no more blocks. The list completes with its last part.
func (p *Port) stop(o *Op) {
	if o.Stage != Finished {
		o.MoveTo(nil, Finished)
		p.Unfolding--
	}
}

// FailAt gives a list its error, unless it has one that names a block. One that has taken the
// place of such an error names the same block. The list ends at its next turn.
func (o *Op) FailAt(i int, cause error) {
	l := o.list
	if l.named == nil {
		l.failed = min(i, len(l.blocks)-1)
	} else if o.Err == l.named { //nolint:errorlint // this very value
		return
	}
	l.named = work.InBlock(l.failed, len(l.blocks), cmp.Or(o.Err, cause))
	o.Err = l.named
}

// partFails has a list stop. It may be called inside a sink, so the rest is left to dropParts.
func (p *Port) partFails(part *Op) {
	o := part.whole
	o.doomed = o.doomed || part.doomed
	o.FailAt(part.index, part.Err)
	if p.fails(o); o.list.noticing != nil && o.list.noticing.Err == nil {
		o.list.noticing.Err = part.Err
	}
	p.resume(o)
	p.Wake()
}

// partDone follows a part's completion.
func (p *Port) partDone(o *Op) {
	if o.Pending--; o.Stage != Finished {
		p.resume(o)
		p.WakeIf(o.Node.Front() != nil && o.ready())
	} else if o.Pending == 0 {
		p.complete(o)
	}
}

// dropParts ends a list with err, at its first block that is not done, and abandons its parts with cause.
func (p *Port) dropParts(o *Op, err, cause error) {
	first := o.list.next
	var parts []*Op
	for part := range p.All() {
		if part.whole == o {
			parts, first = append(parts, part), min(first, part.index)
		}
	}
	o.FailAt(first, err)
	p.stop(o)
	p.Wake()
	o.Pending++ // so that it outlasts them
	for _, part := range parts {
		if part.whole != o {
			continue
		} else if p.Cause == nil {
			part.abandon(cause)
		} else {
			part.Pending = 0
			p.Finish(part, cause)
		}
	}
	o.Pending--
	p.Finish(o, nil)
}

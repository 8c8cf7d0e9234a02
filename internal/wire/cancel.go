package wire

import (
	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/progress"
	"github.com/weft/weft/internal/work"
)

func (p *Port) Withdraw(o *Op, cause error) bool {
	if o.Stage != Queued {
		return false
	}
	p.Wake() // it may have held others up
	p.Finish(o, cause)
	return true
}

// Abandon stops a write or read between pieces, and leaves a ghost for an answer that is to come.
// A message that has begun is for its wire to take back.
func (p *Port) Abandon(o *Op, cause error) {
	p.Wake()
	switch cause = Unknown(cause); {
	case o.Stage == Finished:
		if p.Gatherer != nil && o.Err == nil && (o.Kind == work.Read || o.Level == work.Delivered) {
			o.Err = cause
		}
	case o.Kind == work.Send:
	case o.Stage == AwaitResult:
		p.Keep(o) // the reads that lead it, which its ghost would otherwise be told of
		g := p.spareOp()
		g.state, g.Kind = o.state, o.Kind
		g.Ghost, g.counted, g.whole = true, false, nil
		p.Finish(o, cause)
		p.slots[g.ID&uint32(len(p.slots)-1)] = g
		p.n, p.ghosts = p.n+1, p.ghosts+1
	default:
		p.Finish(o, cause)
	}
}

// Unknown is the error of an operation that was abandoned when the peer might yet act on it.
func Unknown(cause error) error {
	return errs.New(nil, "check before repeating it", "%w while it was under way: its outcome is unknown", cause)
}

// Keep takes o's buffer back from the provider, if that can be done.
func (p *Port) Keep(o *Op) {
	if p.Gatherer != nil && o.Pending > 0 {
		p.Gatherer.Keep(o.ID)
	}
}

// Withdraw, Abandon, Source and Use make an operation a work.Holder.
func (o *Op) Withdraw(cause error) {
	if o.list == nil {
		o.port.wire.Withdraw(o, cause)
		o.port.Keep(o)
		o.port.Hurry()
	}
}

func (o *Op) Abandon(cause error) (finishing bool) {
	switch p := o.port; {
	case o.list == nil:
		o.abandon(cause)
	case o.Stage == Queued:
		p.dropParts(o, cause, cause)
	default:
		p.dropParts(o, Unknown(cause), cause)
	}
	o.port.Hurry()
	return false
}

func (o *Op) abandon(cause error) {
	p := o.port
	if !p.wire.Withdraw(o, cause) {
		p.wire.Abandon(o, cause)
	}
	p.Keep(o)
}

func (o *Op) Source() *progress.Source { return &o.port.Source }

func (o *Op) Use() (work.Use, int) {
	first := o.Node.Front()
	switch {
	case o.Stage == AwaitTaken && o.Pending == 0:
		return work.Unused, 0
	case o.Stage == AwaitWant, first != nil && first.stalled && (first.Stage == Queued || first.Stage == AwaitNotice):
		return work.Waiting, o.Off + o.Pending
	}
	return work.Moving, o.Off + o.Pending + int(o.port.wire.Strides())
}

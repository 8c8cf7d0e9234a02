package wire

import (
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/provider/ring"
	"github.com/weft/weft/internal/work"
)

// Lane is the way of small messages that need no record. A wire with credit opens it, and
// shares its counts; the zero value is closed.
type Lane struct {
	Ring    *ring.Ring // nil unless the queue pair is Shared
	Small   int        // the longest message
	Credit  int        // bytes of messages that the peer will still buffer
	Reserve int        // how much of that is only for short heads

	Sent, Arrived uint64 // packets
	Relied        uint64 // how many must arrive for all that completed at Sent to be there
}

// Open reports whether nothing but room stands in the way of a message of n bytes.
func (p *Port) Open(n int) bool {
	return uint32(p.InTheWay)|p.Strays.Held.Load() == 0 && n <= p.Small && n+inbox.MessageCost+p.Reserve <= p.Credit
}

// Charge accounts for a message that has been put.
func (p *Port) Charge(n int) {
	p.Sent++
	p.Spend(n)
}

// Spend is Charge for one whose packet has been counted.
func (p *Port) Spend(n int) {
	p.Credit, p.Relied = p.Credit-n-inbox.MessageCost, p.Sent
	p.Account.Done[work.Send].Add(n)
}

// SendNow sends a message if nothing stands in its way. It needs a flush unless there is a Ring.
func (p *Port) SendNow(tag uint64, b []byte) bool {
	if !p.Open(len(b)) || p.Ring == nil && !p.wire.Put(tag, b) || p.Ring != nil && !p.Ring.Put(tag, b) {
		return false
	}
	p.Charge(len(b))
	return true
}

// Took follows a message of n bytes that a call has taken from the Ring. It reports whether Repay is to follow.
func (p *Port) Took(n int) (due bool) {
	p.Arrived++
	return p.Inbox.Received(1, n, n+inbox.MessageCost)
}

// Repay returns credit to the peer.
func (p *Port) Repay() {
	p.wire.Freed()
	p.Hurry()
}

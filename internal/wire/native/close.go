package native

import (
	"errors"
	"io"
	"syscall"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// The side that closes says Closing, finishes its operations and says Bye. The other side
// then finishes its own and says Bye too. A side hangs up only when a Bye says that its own
// was heard, so that no reset can overtake its words; if the two cross, each is answered
// with another.
type closing struct {
	mine, theirs farewell
	sweep        bool // sends that the peer will not take are yet to be failed
	askedCount   bool // the peer has been asked for its last count of arrivals
}

// farewell is how far one side has come in saying goodbye.
type farewell uint8

const (
	silent   farewell = iota
	saidBye           // before it had heard the other's
	answered          // after
)

// tally is what Close has to report. Each side counts the packets that it has acted on, up
// to the first that it had to throw away, and tells the other.
type tally struct {
	peerArrived uint64
	firstLoss   uint64 // counted from 1; 0: none
	beforeHole  uint64 // acted, when the last message began while no other was partial
	vouched     uint64 // the count last told
}

// discarded notes that the packet that is arriving is thrown away.
func (w *Wire) discarded() {
	if w.firstLoss == 0 {
		w.firstLoss = w.Arrived + 1
	}
}

func (w *Wire) acted() uint64 {
	if w.firstLoss > 0 {
		return w.firstLoss - 1
	}
	return w.Arrived
}

// arrivals returns the count to tell the peer. It does not overtake a Refuse, and on a Conn
// it stops at a partial message, since those behind that would be lost with it.
func (w *Wire) arrivals() uint64 {
	switch {
	case w.control.Len() > 0:
	case w.Inbox.Ordered() && !w.Inbox.Whole():
		w.vouched = w.beforeHole
	default:
		w.vouched = w.acted()
	}
	return w.vouched
}

func (w *Wire) Unconfirmed() (lastWrite uint64, cause error) {
	if w.writeRelied > w.peerArrived {
		lastWrite = w.lastWrite
	}
	switch {
	case w.Relied <= w.peerArrived:
		return 0, nil
	case w.InTheWay&wire.Unwanted != 0:
		return lastWrite, errs.ErrPeerClosed
	}
	return lastWrite, w.Cause
}

func (w *Wire) Shut() {
	w.Port.Shut()
	w.reply(packet.Packet{Type: packet.Closing})
}

func (w *Wire) gotClosing() {
	w.InTheWay |= wire.Unwanted | wire.Due
	w.sweep = true
}

// sweepSends fails the sends that a closing peer will not receive.
func (w *Wire) sweepSends() {
	w.sweep = false
	for o := range w.All() {
		// One that awaits Taken may be on its way into a receive, so it waits for Bye.
		if o.Kind == work.Send && !w.Withdraw(o, errs.ErrPeerClosed) && o.Stage == wire.AwaitTaken && (w.theirs != silent || w.Inbox.Shut) {
			w.Finish(o, errs.ErrPeerClosed)
		}
	}
}

// sayBye says Bye once all of this side's operations are done.
func (w *Wire) sayBye() {
	p, next := packet.Packet{Type: packet.Bye}, saidBye
	if w.theirs != silent {
		p.Flags, next = packet.FlagHeard, answered
	}
	if w.mine == next || w.Finished() || w.Busy() || w.control.Len() > 0 || w.ackDue || next == answered && w.awaitsCount() {
		return
	}
	if p.W[0] = w.arrivals(); w.emit(&p, nil) {
		w.mine = next
	}
}

// awaitsCount reports whether the peer has yet to say that all has arrived. The Bye that
// lets it hang up must wait for that, since hanging up can lose its last words.
func (w *Wire) awaitsCount() bool {
	if w.Relied > w.peerArrived && !w.askedCount {
		if w.askedCount = w.askForAck(); !w.askedCount {
			return true
		}
	}
	return w.askedCount && w.acked != w.ackSeq
}

func (w *Wire) gotBye(p *packet.Packet) {
	if w.theirs, w.peerArrived = saidBye, p.W[0]; w.mine != silent && p.Flags&packet.FlagHeard != 0 {
		w.theirs = answered
	}
	w.gotClosing()
	w.Freed() // for its count of arrivals
	w.Link.PeerClosed()
}

func (w *Wire) Finished() bool { return w.theirs == answered }

func (w *Wire) Explain(cause error) error {
	switch {
	case w.theirs != silent && !w.Inbox.Shut, w.mine == answered: // the peer was free to hang up
		return errs.ErrPeerClosed
	case errors.Is(cause, io.EOF), errors.Is(cause, io.ErrUnexpectedEOF), errors.Is(cause, syscall.ECONNRESET), errors.Is(cause, syscall.EPIPE):
		// Without a Bye this is not the end of the stream, and must not look like it.
		return errs.New(errs.ErrPeerLost, "it has exited, crashed or called Abort; dial again",
			"peer lost: it hung up without closing the connection")
	}
	return cause
}

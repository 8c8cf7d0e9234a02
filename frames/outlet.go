package frames

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weft/weft"
)

// An outlet is what a sender knows of one receiver, across its connections.
type outlet struct {
	s *Sender
	Target
	patience time.Duration // Config.CloseTimeout

	ctx     context.Context // ends when the receiver has been given up
	stop    context.CancelCauseFunc
	tried   chan struct{} // closed when the first attempt has had its result
	stopped chan struct{} // closed when run has returned
	work    chan struct{} // signals the writer
	moved   chan struct{} // signals outwait

	// Under the sender's lock:
	conn *weft.Conn // nil between connections
	// queue holds, in order, the frames that a new connection would need: all that
	// are not settled, or unless the receiver is lossless the newest.
	queue []*slot
	position
	unwritten uint64 // no frame from here on has been given to any connection
	replaced  uint64 // frames that were dropped unwritten
	waiting   uint64 // frames in the receiver's slots when it acknowledged the end
	ended     bool   // it has
	stats     Stats
}

func newOutlet(s *Sender, t Target) *outlet {
	o := &outlet{
		s: s, Target: t, patience: cmp.Or(s.cfg.CloseTimeout, time.Second), queue: make([]*slot, 0, s.cfg.Slots),
		tried: make(chan struct{}), stopped: make(chan struct{}), work: make(chan struct{}, 1), moved: make(chan struct{}, 1),
	}
	if o.Lossless = t.Lossless || s.cfg.Lossless; o.Lossless {
		o.patience = cmp.Or(s.cfg.CloseTimeout, defaultCloseTimeout)
	}
	if o.OnLatency == nil {
		o.OnLatency = s.cfg.OnLatency
	}
	o.ctx, o.stop = context.WithCancelCause(context.Background())
	return o
}

// vital reports whether the sender is of no use without this receiver.
func (o *outlet) vital() bool { return o.Lossless || len(o.s.outlets) == 1 }

func (o *outlet) enqueue(b *slot) {
	if !o.Lossless {
		if len(o.queue) > 0 && o.queue[0].seq >= o.unwritten {
			o.replaced++
		}
		o.dequeue(b.seq)
	}
	b.users++
	o.queue = append(o.queue, b)
	signal(o.work)
}

// dequeue lets go of the frames below seq.
func (o *outlet) dequeue(seq uint64) {
	n := 0
	for ; n < len(o.queue) && o.queue[n].seq < seq; n++ {
		o.s.unuse(o.queue[n])
	}
	o.queue = slices.Delete(o.queue, 0, n)
}

// advance records how far the receiver says that the stream has got.
func (o *outlet) advance(p position) {
	s := o.s
	if p.settled > o.settled {
		o.position = p
		o.dequeue(p.settled)
		signal(o.moved)
		signal(s.freed)
	}
	if s.flushed != nil && s.idle() {
		close(s.flushed)
		s.flushed = nil
	}
}

// outwait returns when run has, and stops it once nothing has moved for CloseTimeout. Bytes
// move on the present connection and the next, but not on an endless row that settles nothing.
func (o *outlet) outwait() {
	signal(o.work)
	gap := max(o.patience/128, time.Millisecond)
	look := time.NewTicker(gap)
	defer look.Stop()
	first, last := o.progress()
	for since := time.Now(); ; {
		select {
		case <-o.moved:
			first, last = o.progress()
			since = time.Now()
		case <-look.C:
			if connects, now := o.progress(); now != last && now != 0 && connects-first <= 1 {
				last, since = now, time.Now().Add(-gap)
			} else if time.Since(since) >= o.patience {
				o.stop(errClosed)
			}
		case <-o.stopped:
			return
		}
	}
}

// progress returns the number of connections so far, and how far the present one has got.
func (o *outlet) progress() (connects, progress uint64) {
	o.s.mu.Lock()
	conn, connects := o.conn, o.stats.Connects
	o.s.mu.Unlock()
	if conn == nil {
		return connects, 0
	}
	return connects, conn.Progress()
}

// verdict is this receiver's part of Close's result.
func (o *outlet) verdict() error {
	cause, owed := context.Cause(o.ctx), o.s.sent-o.settled
	failed := cause != errClosed //nolint:errorlint // this very value marks an orderly stop
	switch {
	case owed == 0 && errors.Is(cause, ErrPeerFailed):
		return cause
	case o.ended || owed == 0 || !o.Lossless && !failed:
		return nil
	case failed:
	case o.stats.Err != nil:
		cause = fmt.Errorf("%w: %w", context.DeadlineExceeded, o.stats.Err)
	default:
		cause = fmt.Errorf("%w: the receiver took none for %v; have it call Recv and Release, or raise Config.CloseTimeout",
			context.DeadlineExceeded, o.patience)
	}
	return fmt.Errorf("frames: close: the last %d frames to %s are not known to have arrived: %w", owed, o.Addr, cause)
}

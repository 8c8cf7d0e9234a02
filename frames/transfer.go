package frames

import (
	"context"
	"math/bits"
	"sync"
	"time"

	"github.com/weft/weft"
)

const latencyDelay = 50 * time.Millisecond

// A transfer is a sender's work on one connection. One goroutine writes frames,
// which can take a processor for as long as a copy does, and another listens.
type transfer struct {
	o *outlet
	*channel
	welcome welcome
	overdue *time.Timer // sends the latencies that no frame has taken along

	// Under the sender's lock:
	credit  uint64 // the set of the receiver's slots that may be written
	next    uint64 // no frame below it goes on this connection
	saidEnd bool

	// The writer's:
	writing     *slot
	ops         [2]weft.Op
	completions [2]weft.Completion
	announce    [maxMessage]byte
}

// run returns nil when the receiver has acknowledged the end of the stream.
func (t *transfer) run() error {
	t.overdue = time.AfterFunc(latencyDelay, t.flush)
	defer t.overdue.Stop()
	var writer sync.WaitGroup
	writer.Go(t.write)
	err := t.listen()
	if err != nil && t.conn.Context().Err() == nil {
		t.conn.Abort()
	}
	// A peer that has frozen must not hold Close up beyond its time.
	defer context.AfterFunc(t.o.ctx, t.conn.Abort)()
	t.close(true)
	writer.Wait()
	return err
}

func (t *transfer) listen() error {
	for {
		m, err := t.read()
		if err != nil {
			return err
		}
		switch m.kind {
		case kindFree:
			err = t.gotFree(m.w[0])
		case kindTaken:
			err = t.gotTaken(m.w[0], m.w[1], m.w[2])
		case kindEnded:
			return t.gotEnded(m.w[0])
		case kindFailed:
			var why []byte
			if why, err = t.tail(); err == nil {
				err = failureOf("receiver", why)
			}
		default:
			err = m.unexpected()
		}
		if err != nil {
			return err
		}
	}
}

func (t *transfer) gotFree(set uint64) error {
	t.o.s.mu.Lock()
	defer t.o.s.mu.Unlock()
	if set>>t.welcome.slots != 0 || set&t.credit != 0 {
		return broken("it freed slots %#x of %d, when %#x were free", set, t.welcome.slots, t.credit)
	}
	t.credit |= set
	if t.due() != nil {
		signal(t.o.work)
	}
	return nil
}

func (t *transfer) gotTaken(seq, delivered, stamp uint64) error {
	o, s := t.o, t.o.s
	now := uint64(s.clock())
	s.mu.Lock()
	was, next := o.position, t.next
	s.mu.Unlock()
	if seq >= next || seq < was.settled || delivered != was.delivered+1 || stamp > now || o.Lossless && seq != was.settled {
		return broken("it took frame %d as its number %d, when %d were written, %d settled and %d delivered",
			seq, delivered, next, was.settled, was.delivered)
	}
	if o.OnLatency != nil {
		o.OnLatency(seq, time.Duration(now-stamp))
	}
	if t.welcome.flags&flagLatency != 0 {
		t.queue(message{kindLatency, [5]uint64{seq, now - stamp}})
		t.overdue.Reset(latencyDelay)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	o.advance(position{seq + 1, delivered})
	return nil
}

func (t *transfer) gotEnded(waiting uint64) error {
	o, s := t.o, t.o.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if left := s.sent - o.settled; !t.saidEnd || waiting > left || o.Lossless && waiting != left {
		return broken("it ended the stream with %d frames waiting, when %d were unsettled", waiting, left)
	}
	o.ended, o.waiting = true, waiting
	return nil
}

// due returns the frame to write next, if there is one.
func (t *transfer) due() *slot {
	for _, b := range t.o.queue {
		if b.seq >= t.next {
			return b
		}
	}
	return nil
}

func (t *transfer) write() {
	cq := t.o.s.domain.NewCQ()
	defer cq.Close()
	for t.ctx.Err() == nil {
		if !t.prepare() {
			t.sayEnd()
			select {
			case <-t.o.work:
			case <-t.ctx.Done():
			}
			continue
		}
		err := t.post(cq)
		t.written()
		if err != nil {
			t.refused(err)
			return
		}
	}
}

// sayEnd does so once, when the sender is closing and its last frame has gone.
func (t *transfer) sayEnd() {
	s := t.o.s
	s.mu.Lock()
	due := !t.saidEnd && s.closed && t.due() == nil
	t.saidEnd = t.saidEnd || due
	total, failure := s.sent, s.failure
	s.mu.Unlock()
	switch {
	case due && failure != nil:
		t.tell(message{kindFailed, [5]uint64{total}}, reason(failure)...)
	case due:
		t.tell(message{kindEnd, [5]uint64{total}})
	}
}

// prepare fills t.ops if a frame can go.
func (t *transfer) prepare() bool {
	o, s := t.o, t.o.s
	s.mu.Lock()
	defer s.mu.Unlock()
	b := t.due()
	if b == nil || t.credit == 0 {
		return false
	}
	to := bits.TrailingZeros64(t.credit) // the lowest, so that few slots are ever touched
	t.credit &^= 1 << to
	t.next, t.writing = b.seq+1, b
	b.users++
	o.unwritten = max(o.unwritten, t.next)
	m := b.message(to)
	t.ops[0] = weft.Op{Kind: weft.OpWrite, Buf: b.buf[:b.length], Remote: t.welcome.region, Offset: int64(to) * stride(int(t.welcome.size))}
	m.put((*[messageSize]byte)(t.announce[:]))
	t.ops[1] = weft.Op{Kind: weft.OpSend, Buf: appendTail(t.announce[:messageSize], b.meta)}
	return true
}

// post returns when the buffers of t.ops are this side's again.
func (t *transfer) post(cq *weft.CQ) error {
	pending, failure := t.conn.Post(cq, t.ops[:]...)
	t.flush()
	for pending > 0 {
		// The end of the connection completes them.
		n, err := cq.Wait(context.Background(), t.completions[:pending])
		if err != nil {
			return err
		}
		for _, c := range t.completions[:n] {
			if failure == nil {
				failure = c.Err
			}
		}
		pending -= n
	}
	return failure
}

func (t *transfer) written() {
	s := t.o.s
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unuse(t.writing)
}

package frames

import (
	"errors"
	"io"
	"math"
	"math/bits"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weft/weft"
)

// A session is a receiver's work on one connection.
type session struct {
	r *Receiver
	*channel
	stream  *stream
	granted uint64 // the set of slots that the sender may write; under the receiver's lock
	spare   uint64 // those that it has yet to be told of; under that lock
	owesEnd bool   // the sender's end has had no answer; under that lock
	probing atomic.Bool
	done    chan struct{} // closed when the connection has ended
}

// begin starts a session with a sender that has been admitted.
func (r *Receiver) begin(conn *weft.Conn, st *stream) {
	s := &session{r: r, channel: newChannel(r.ctx, r.domain, conn), stream: st, done: make(chan struct{})}
	info := conn.Info()
	r.cfg.Logger.Debug("frames: connected", "peer", info.RemoteAddr, "provider", info.Provider)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.session = s
	r.stats.Connects++
	r.stats.Provider, r.stats.Stream, r.stats.Err = info.Provider, &st.Stream, nil
	for _, m := range r.untold {
		s.tell(m)
	}
	r.admitted, r.untold = nil, nil
	s.confess()
	var empty uint64
	for i := range r.pool.slots {
		if b := &r.pool.slots[i]; b.loan%2 == 0 && !slices.Contains(r.ready, b) {
			empty |= 1 << i
		}
	}
	s.grant(empty)
	r.running.Go(s.run)
}

// grant lets the sender write a set of slots. While it has two others, the word can wait for the next.
func (s *session) grant(set uint64) {
	s.spare |= set
	if bits.OnesCount64(s.granted) < 2 {
		s.queueSpare()
		s.flush()
	}
}

func (s *session) queueSpare() {
	if s.spare != 0 {
		s.queue(message{kindFree, [5]uint64{s.spare}})
		s.granted, s.spare = s.granted|s.spare, 0
	}
}

// confess passes on the receiver's failure, if it has one.
func (s *session) confess() {
	if err := s.r.failure; err != nil {
		s.tell(message{kind: kindFailed}, reason(err)...)
	}
}

func (s *session) run() {
	r := s.r
	defer close(s.done)
	err := s.listen()
	s.close(r.ctx.Err() != nil || errors.Is(err, io.EOF))
	r.mu.Lock()
	r.session = nil
	lost := r.ctx.Err() == nil && !s.stream.ended
	if lost {
		r.stats.Err = err
	}
	r.mu.Unlock()
	if lost {
		r.cfg.Logger.Warn("frames: lost the sender", "peer", s.conn.Info().RemoteAddr, "err", err)
	}
}

func (s *session) listen() error {
	for {
		m, err := s.read()
		if err != nil {
			return err
		}
		switch m.kind {
		case kindFrame:
			err = s.gotFrame(m.header())
		case kindLatency:
			if report := s.r.cfg.OnLatency; report != nil {
				report(m.w[0], time.Duration(min(m.w[1], math.MaxInt64)))
			}
		case kindEnd:
			err = s.gotEnd(m.w[0], io.EOF)
		case kindFailed:
			var why []byte
			if why, err = s.tail(); err == nil {
				err = s.gotEnd(m.w[0], failureOf("sender", why))
			}
		default:
			err = m.unexpected()
		}
		if err != nil {
			return err
		}
	}
}

func (s *session) gotFrame(index uint64, h header) error {
	r, st := s.r, s.stream
	meta, err := s.tail()
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err != nil:
		return err
	case s.granted>>index&1 == 0:
		return broken("it wrote slot %d, which was not its to write", index)
	case h.length > uint64(r.pool.size):
		return broken("it put %d bytes in a slot of %d", h.length, r.pool.size)
	case st.ended || h.seq < st.next || h.seq >= maxSeq-1 || st.lossless && h.seq != st.next:
		return broken("it sent frame %d when %d was due", h.seq, st.next)
	case st.lossless && h.seq-st.settled >= maxSlots:
		return broken("it sent frame %d while %d was unconfirmed", h.seq, st.settled)
	}
	s.granted &^= 1 << index
	s.grant(0)
	b := &r.pool.slots[index]
	b.header, b.stream, b.missed = h, st, h.seq-st.next
	b.meta, st.next = append(b.meta[:0], meta...), h.seq+1
	if last := len(r.ready) - 1; last >= 0 && !st.lossless && !r.ready[last].stream.lossless {
		old := r.ready[last]
		r.ready = r.ready[:last]
		b.missed += old.missed + 1
		if old.stream != st {
			old.stream.settled = old.stream.next
		}
		r.offer(old)
	}
	r.ready, r.begun = append(r.ready, b), true
	signal(r.arrived)
	return nil
}

func (s *session) gotEnd(total uint64, how error) error {
	r, st := s.r, s.stream
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case total != st.next: // a sender writes its last frame before it says so
		return broken("it ended a stream of %d frames when %d had come", total, st.next)
	case r.ctx.Err() != nil: // what waits will not be received
		return errClosed
	case !st.ended:
		st.ended, r.end, r.begun, r.rivals = true, how, false, nil
		signal(r.arrived)
	}
	s.owesEnd = true
	s.answerEnd()
	return nil
}

// answerEnd lets the sender go, unless it must still keep frames that are unconfirmed.
func (s *session) answerEnd() {
	if s.owesEnd && s.r.finished(s.stream) {
		s.owesEnd = false
		s.tell(message{kindEnded, [5]uint64{s.r.waiting(s.stream)}})
	}
}

package frames

import (
	"fmt"
	"net"
	"slices"
)

// maxStreams is how many senders a receiver remembers, beyond those whose frames
// wait for Recv. One that it has forgotten resumes from what it knows itself.
const maxStreams = 16

// A stream is what a receiver knows of one Sender, across its connections.
type stream struct {
	Stream      // the program's to read
	id, attempt uint64
	lossless    bool
	ended       bool
	next        uint64 // every frame below it has arrived or is lost
	position
	unsettled []taken // with Config.Confirm: from settled on, the frames that Recv has returned
}

type taken struct {
	seq, stamp uint64
	confirmed  bool
}

// A receipt is what Frame.Confirm needs, whatever has become of the slot.
type receipt struct {
	r      *Receiver
	stream *stream
	seq    uint64
}

func (st *stream) String() string {
	if st.Name != "" {
		return fmt.Sprintf("%q", st.Name)
	}
	return "from " + st.host()
}

func (st *stream) host() string {
	host, _, _ := net.SplitHostPort(st.From.String()) // a weft address always has both
	return host
}

// resembles reports whether other could be a restart of st's sender.
func (st *stream) resembles(other *stream) bool {
	return st.Name == other.Name && (st.Name != "" || st.host() == other.host())
}

// catchUp takes the sender's word for what other receivers have had.
func (st *stream) catchUp(p position) {
	if p.settled > st.settled {
		st.position, st.next = p, max(st.next, p.settled)
		st.unsettled = slices.DeleteFunc(st.unsettled, func(t taken) bool { return t.seq < p.settled })
	}
}

// remember puts a stream last among the known ones, and returns the known one of its id.
func (r *Receiver) remember(st *stream) *stream {
	if i := slices.IndexFunc(r.streams, func(known *stream) bool { return known.id == st.id }); i >= 0 {
		st = r.streams[i]
		r.streams = slices.Delete(r.streams, i, i+1)
	}
	excess := len(r.streams) + 1 - maxStreams
	r.streams = append(slices.DeleteFunc(r.streams, func(known *stream) bool {
		excess--
		return excess >= 0 && r.waiting(known) == 0
	}), st)
	return st
}

// waiting counts the frames of a stream that wait for Recv.
func (r *Receiver) waiting(st *stream) (n uint64) {
	for _, b := range r.ready {
		if b.stream == st && b.seq >= st.settled {
			n++
		}
	}
	return n
}

func (r *Receiver) confirms(st *stream) bool { return r.cfg.Confirm && st.lossless }

// finished reports whether a stream needs its sender no longer.
func (r *Receiver) finished(st *stream) bool {
	return st.ended && (!r.confirms(st) || st.settled == st.next && r.end == nil && !r.paused)
}

// settle tells the sender that a frame is delivered.
func (r *Receiver) settle(st *stream, seq, stamp uint64) {
	if seq < st.settled {
		return
	}
	st.position = position{seq + 1, st.delivered + 1}
	switch m := (message{kindTaken, [5]uint64{seq, st.delivered, stamp}}); {
	case r.session != nil && r.session.stream == st:
		r.session.queue(m)
		r.session.queueSpare()
		r.session.flush()
		r.session.answerEnd()
	case r.admitted == st:
		r.untold = append(r.untold, m)
	}
}

func (r *Receiver) confirm(c receipt) {
	r.mu.Lock()
	defer r.mu.Unlock()
	st := c.stream
	i := slices.IndexFunc(st.unsettled, func(t taken) bool { return t.seq == c.seq && !t.confirmed })
	if i < 0 || r.ctx.Err() != nil {
		return
	}
	st.unsettled[i].confirmed = true
	r.stats.Delivered++
	for len(st.unsettled) > 0 && st.unsettled[0].confirmed {
		r.settle(st, st.unsettled[0].seq, st.unsettled[0].stamp)
		st.unsettled = slices.Delete(st.unsettled, 0, 1)
	}
}

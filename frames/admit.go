package frames

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/weft/weft"
)

var errReplaced = errors.New("the sender has dialled again")

// accept admits senders until the listener is closed.
func (r *Receiver) accept() {
	var warned time.Time
	for {
		var st *stream
		conn, err := r.listener.AcceptFunc(r.ctx, func(info weft.ConnInfo) (reply []byte, err error) {
			var w welcome
			if st, w, err = r.admit(info); err == nil {
				return w.marshal(), nil
			}
			if warned.IsZero() || time.Since(warned) > remindEvery {
				r.cfg.Logger.Warn("frames: refused a sender", "peer", info.RemoteAddr, "err", err)
				warned = time.Now()
			}
			return nil, err
		})
		if err != nil {
			r.stop(fmt.Errorf("frames: %w", err))
			return
		}
		r.begin(conn, st)
	}
}

// admit decides on a sender. If it agrees, no other connection is left.
func (r *Receiver) admit(info weft.ConnInfo) (*stream, welcome, error) {
	h, err := parseHello(info.PeerData)
	if errors.Is(err, errNotFrames) {
		err = errors.New("this is a frames receiver, such as weft frames recv; check the address")
	}
	if err != nil {
		return nil, welcome{}, err
	}
	st := &stream{id: h.stream, lossless: h.flags&flagLossless != 0}
	st.Stream = Stream{ID: h.stream, Name: h.name, Lossless: st.lossless, VariableSize: h.flags&flagVariable != 0, From: info.RemoteAddr}
	limit := uint64(cmp.Or(r.cfg.MaxSize, maxAdopted))
	switch {
	case r.cfg.Name != "" && h.name != r.cfg.Name:
		err = fmt.Errorf("the receiver takes only the stream %q, and the sender's Config.Name is %q", r.cfg.Name, h.name)
	case r.cfg.Lossless && !st.lossless:
		err = errors.New("the receiver takes only lossless streams; set the sender's Config.Lossless")
	case h.size > limit && h.flags&flagFlexible == 0:
		err = fmt.Errorf("the receiver takes frames of up to %d bytes, and the sender's may have %d; raise the receiver's Config.MaxSize", limit, h.size)
	default:
		if err = r.displace(st, h.attempt); err == nil {
			err = r.makeRoom(int(min(h.size, limit)))
		}
	}
	if err != nil {
		return nil, welcome{}, err
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	st = r.remember(st)
	st.attempt = h.attempt
	st.catchUp(h.position)
	r.admitted, r.untold = st, nil
	if !st.ended && errors.Is(r.end, io.EOF) {
		r.end = nil // before the sender's Dial returns
	}
	w := welcome{size: uint64(r.pool.size), slots: uint64(len(r.pool.slots)), next: st.next, position: st.position, region: r.pool.region.Remote()}
	if r.cfg.OnLatency != nil {
		w.flags |= flagLatency
	}
	return st, w, nil
}

// displace ends the current connection if it is an earlier one of the same sender,
// which may know of a failure first, or is finished. On return none of its writes can land.
func (r *Receiver) displace(st *stream, attempt uint64) error {
	r.mu.Lock()
	old, why := r.session, r.obstacle(st, attempt)
	spent := old != nil && (old.stream.id == st.id || r.finished(old.stream))
	r.mu.Unlock()
	switch {
	case why != "":
		return errors.New(busyText + why)
	case old == nil:
		return nil
	case spent:
		old.fail(errReplaced)
	}
	<-old.done
	r.mu.Lock()
	defer r.mu.Unlock()
	if why = r.obstacle(st, attempt); why != "" { // it may have had last words
		return errors.New(busyText + why)
	}
	return nil
}

// obstacle says why a sender must wait, if it must.
func (r *Receiver) obstacle(st *stream, attempt uint64) string {
	if slices.ContainsFunc(r.streams, func(known *stream) bool { return known.id == st.id && known.attempt > attempt }) {
		return "this sender has dialled since"
	}
	if len(r.streams) == 0 {
		return ""
	}
	switch last, s := r.streams[len(r.streams)-1], r.session; {
	case last.id == st.id:
	case s != nil && !r.finished(s.stream) && s.conn.Context().Err() == nil:
		if r.cfg.Exclusive && last.resembles(st) && !slices.Contains(r.rivals, st.id) {
			s.probe(st.id)
		}
		return "another sender is connected, " + last.String()
	case errors.Is(r.end, ErrPeerFailed), r.cfg.Exclusive && (r.end != nil || r.paused):
		return "the receiver has yet to finish the last sender's stream"
	case r.cfg.Exclusive && r.begun && (!last.resembles(st) || slices.Contains(r.rivals, st.id)):
		return "the receiver waits for the sender that it has lost, " + last.String() + ", or for a restart of it"
	}
	return ""
}

// probe finds out whether a sender that has just dialled is a rival of the connected one.
// It is if that still answers. If not, it may be its restart.
func (s *session) probe(id uint64) {
	if !s.probing.CompareAndSwap(false, true) {
		return
	}
	r := s.r
	r.running.Go(func() {
		defer s.probing.Store(false)
		nothing := message{kind: kindFree}
		if _, err := s.conn.Do(s.ctx, weft.Op{Kind: weft.OpSend, Buf: nothing.put(new([messageSize]byte)), Level: weft.Delivered}); err == nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.rivals = append(r.rivals[max(0, len(r.rivals)-maxStreams+1):], id)
		}
	})
}

// makeRoom sees to it that the slots hold size bytes. There is no connection.
func (r *Receiver) makeRoom(size int) error {
	r.mu.Lock()
	old, waiting := r.pool, len(r.ready)
	r.mu.Unlock()
	switch {
	case old != nil && old.size >= size:
		return nil
	case waiting > 0:
		return errors.New(busyText + "the last sender's smaller frames have yet to be received")
	}
	p, err := newPool(r.domain, r, size, r.cfg.Slots, weft.RemoteWrite)
	if err != nil {
		return fmt.Errorf("the receiver has no memory for the frames: %w", err)
	}
	r.mu.Lock()
	r.pool = p
	unused := old != nil && old.retire()
	r.mu.Unlock()
	if unused {
		old.free()
	}
	return nil
}

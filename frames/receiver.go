package frames

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft"
)

// Receiver takes frames from one sender at a time. Another waits its turn.
type Receiver struct {
	domain   *weft.Domain
	listener *weft.Listener
	cfg      Config

	ctx     context.Context // ends when the receiver has failed or is closed
	stop    context.CancelCauseFunc
	running sync.WaitGroup
	arrived chan struct{} // signals Recv
	once    sync.Once

	mu      sync.Mutex
	pool    *pool     // nil until a size is known
	ready   []*slot   // the frames that wait for Recv, oldest first
	streams []*stream // the latest senders', oldest first
	session *session  // nil between connections
	end     error     // how a stream has ended, if Recv has yet to say so
	paused  bool      // Recv has said so, and has not been called since
	begun   bool      // a frame has come since the last end
	rivals  []uint64  // the senders that are known to have run beside the latest
	failure error     // CloseWithError's
	stats   Stats

	// Between a welcome and its session: whose it is, and what Recv has to tell it.
	admitted *stream
	untold   []message
}

// Listen returns a receiver that listens on addr, which is "host:port".
func Listen(d *weft.Domain, addr string, cfg *Config) (*Receiver, error) {
	c, err := cfg.checked()
	if err != nil {
		return nil, err
	}
	r := &Receiver{domain: d, cfg: c, arrived: make(chan struct{}, 1), ready: make([]*slot, 0, c.Slots)}
	if r.listener, err = d.Listen(addr, nil); err != nil {
		return nil, err
	}
	if c.MaxSize > 0 {
		if r.pool, err = newPool(d, r, c.MaxSize, c.Slots, weft.RemoteWrite); err != nil {
			r.listener.Close()
			return nil, fmt.Errorf("frames: listen on %s: %w", addr, err)
		}
	}
	r.ctx, r.stop = context.WithCancelCause(context.Background())
	r.running.Go(r.accept)
	return r, nil
}

// Addr returns the address that the receiver listens on.
func (r *Receiver) Addr() net.Addr { return r.listener.Addr() }

// Recv returns the next frame, whole, and waits through any loss of the connection.
// The frame is the caller's until Release; while it holds Slots, no more arrive.
//
// Like a named pipe, Recv gives io.EOF when a sender has closed, its frames have
// been taken and no other sender has come. It does so once, and the next call
// waits for another sender. If the sender closed with an error, Recv gives
// ErrPeerFailed in the same way, and no other sender is admitted before it has.
func (r *Receiver) Recv(ctx context.Context) (Frame, error) {
	for {
		if err := ctx.Err(); err != nil {
			signal(r.arrived) // in case this call took another's turn
			return Frame{}, err
		}
		if f, err := r.tryRecv(); f.slot != nil || err != nil {
			return f, err
		}
		select {
		case <-r.arrived:
		case <-r.ctx.Done():
		case <-ctx.Done():
		}
	}
}

func (r *Receiver) tryRecv() (Frame, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.paused {
		r.resume()
	}
	switch {
	case r.ctx.Err() != nil:
		return Frame{}, context.Cause(r.ctx)
	case len(r.ready) == 0 && r.end != nil:
		end := r.end
		r.end, r.paused = nil, true
		return Frame{}, end
	case len(r.ready) == 0:
		return Frame{}, nil
	case r.ready[0].pool.gone():
		return Frame{}, errDomainClosed
	}
	b := r.ready[0]
	r.ready = slices.Delete(r.ready, 0, 1)
	f := b.lend(int(b.length))
	st := b.stream
	f.Seq, f.Missed, f.Time, f.Stream = b.seq, b.missed, time.Unix(0, b.time), &st.Stream
	r.stats.Dropped += b.missed
	if r.confirms(st) && b.seq >= st.settled {
		f.receipt = receipt{r, st, b.seq}
		st.unsettled = append(st.unsettled, taken{seq: b.seq, stamp: b.stamp})
	} else {
		// The sender is told before the program is, so that a crash from here on does not
		// make it count the frame as lost, or send it again.
		r.stats.Delivered++
		r.settle(st, b.seq, b.stamp)
	}
	if len(r.ready) > 0 || r.end != nil {
		signal(r.arrived)
	}
	return f, nil
}

// resume follows the program's dealing with the end of a stream.
func (r *Receiver) resume() {
	if r.paused = false; r.session != nil && r.ctx.Err() == nil {
		r.session.answerEnd()
	}
}

func (r *Receiver) release(f Frame) {
	unused := false
	r.mu.Lock()
	if f.onLoan() {
		unused = f.slot.takeBack()
		r.offer(f.slot)
	}
	r.mu.Unlock()
	if unused {
		f.slot.pool.free()
	}
}

// offer lets the sender write a slot that has become empty.
func (r *Receiver) offer(b *slot) {
	if r.session != nil && b.pool == r.pool && r.ctx.Err() == nil {
		r.session.grant(1 << b.index)
	}
}

// Stats returns the counts so far, also after Close. Dropped is the sum of Missed.
func (r *Receiver) Stats() Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	st := r.stats
	st.Connected = r.session != nil
	return st
}

// Close stops listening, and tells the sender exactly which frames were delivered,
// so that the next receiver goes on from there. Those that are lent stay valid until
// they are released.
func (r *Receiver) Close() error { return r.CloseWithError(nil) }

// CloseWithError is Close, and tells a sender that is connected why, in up to 200
// bytes. A lossless one then fails with ErrPeerFailed. Any other logs the reason, and
// goes on dialling. A nil cause is a plain Close.
func (r *Receiver) CloseWithError(cause error) (err error) {
	r.once.Do(func() {
		r.mu.Lock()
		if r.failure = cause; cause == nil {
			r.end = nil
			r.resume()
		} else if r.session != nil {
			r.session.confess()
		}
		r.stop(errClosed)
		r.mu.Unlock()
		err = r.listener.Close()
		r.running.Wait()
		r.mu.Lock()
		r.ready = nil
		p := r.pool
		unused := p != nil && p.retire()
		r.mu.Unlock()
		if unused {
			p.free()
		}
	})
	return err
}

package frames

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft"
)

// Sender sends frames to one address, and dials it again whenever it must.
type Sender struct {
	domain *weft.Domain
	addr   string
	cfg    Config
	stream uint64
	clock  stopwatch // for stamps

	ctx     context.Context // ends when the sender has failed or is closed
	stop    context.CancelCauseFunc
	stopped chan struct{} // closed when run has returned
	freed   chan struct{} // signals Next
	work    chan struct{} // signals the writer
	moved   chan struct{} // signals Close
	closing chan struct{} // closed when Close begins
	once    sync.Once

	mu    sync.Mutex
	conn  *weft.Conn // nil between connections
	pool  *pool
	limit int     // the longest frame
	free  []*slot // a stack, so that few buffers are ever touched
	// queue holds, in order, the frames that a new connection would need: all that
	// are not settled, or unless the stream is lossless the newest.
	queue   []*slot
	writing *slot // the connection has its buffer
	sent    uint64
	position
	unwritten uint64 // no frame from here on has been given to any connection
	replaced  uint64 // frames that were dropped unwritten
	waiting   uint64 // frames in the receiver's slots when it acknowledged the end
	ended     bool   // it has
	closed    bool
	flushed   chan struct{} // if not nil, to be closed when Flush may return
	stats     Stats
}

// Dial returns a sender to the receiver at addr, which is "host:port". It waits
// up to 3 s for the first attempt to connect, and ctx applies only to that.
//
// That nobody listens yet is no error: the sender keeps dialling, now and after
// any loss, and [Sender.Flush] waits for it. A failure that would only repeat is an
// error, from Dial or else from every later call: weft.ErrAuth, weft.ErrRejected if
// the two Configs conflict, or weft.ErrWire if the peer is no Receiver.
func Dial(ctx context.Context, d *weft.Domain, addr string, cfg *Config) (*Sender, error) {
	c, err := cfg.checked()
	if err != nil {
		return nil, err
	}
	s := &Sender{
		domain: d, addr: addr, cfg: c, stream: rand.Uint64(), clock: newStopwatch(), limit: cmp.Or(c.MaxSize, defaultSize),
		stopped: make(chan struct{}), closing: make(chan struct{}),
		freed: make(chan struct{}, 1), work: make(chan struct{}, 1), moved: make(chan struct{}, 1),
	}
	n := c.Slots
	if !c.Lossless {
		n += 2 // one being written and the newest, so that Next finds Slots free
	}
	if s.pool, err = newPool(d, s, s.limit, n, weft.Local); err != nil {
		return nil, fmt.Errorf("frames: dial %s: %w", addr, err)
	}
	s.queue = make([]*slot, 0, n)
	for i := range s.pool.slots {
		s.free = append(s.free, &s.pool.slots[i])
	}
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	tried := make(chan struct{})
	go s.run(sync.OnceFunc(func() { close(tried) }))
	select {
	case <-tried:
	case <-time.After(firstWait):
	case <-ctx.Done():
		s.stop(fmt.Errorf("frames: dial %s: %w", addr, ctx.Err()))
	}
	if s.ctx.Err() != nil {
		<-s.stopped
		s.pool.free()
		return nil, context.Cause(s.ctx)
	}
	return s, nil
}

// Next lends a registered buffer of MaxSize bytes, with arbitrary contents, until
// Send or Release. Fill it, and shorten Data if the frame is smaller.
//
// A lossless sender waits here while Slots frames are lent or not yet taken by
// Recv. Any other never waits, whatever the network and the receiver do, as long as
// the caller holds fewer than Slots frames.
func (s *Sender) Next(ctx context.Context) (Frame, error) {
	for {
		if err := ctx.Err(); err != nil {
			signal(s.freed) // in case this call took another's turn
			return Frame{}, err
		}
		if f, err := s.tryNext(); f.slot != nil || err != nil {
			return f, err
		}
		select {
		case <-s.freed:
		case <-s.closing:
		case <-s.ctx.Done():
		case <-ctx.Done():
		}
	}
}

func (s *Sender) tryNext() (Frame, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.unusable(); err != nil || len(s.free) == 0 {
		return Frame{}, err
	}
	seq, last := s.sent+uint64(s.pool.lent), len(s.free)-1
	f := s.free[last].lend(s.limit)
	f.Seq, s.free = seq, s.free[:last]
	if last > 0 {
		signal(s.freed)
	}
	return f, nil
}

func (s *Sender) unusable() error {
	switch {
	case s.closed:
		return errClosed
	case s.ctx.Err() != nil:
		return context.Cause(s.ctx)
	case s.pool.gone():
		return errDomainClosed
	}
	return nil
}

// Send takes a frame that Next returned, and never blocks. Its return proves only
// that the frame is queued. If Data no longer starts at the frame's own buffer, it
// is copied there first.
//
// After an error the frame is still the caller's, to send again or release. One
// that is longer than MaxSize gives weft.ErrRange.
func (s *Sender) Send(f Frame) error {
	b, stamp := f.slot, s.clock()
	if b == nil || b.pool != s.pool {
		return errNotOnLoan
	}
	if len(f.Data) > 0 && &f.Data[0] != &b.buf[0] {
		s.mu.Lock()
		err := s.check(f)
		s.mu.Unlock()
		if err != nil {
			return err
		}
		copy(b.buf, f.Data)
	}
	if f.Time.IsZero() {
		f.Time = time.Now()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.check(f); err != nil {
		return err
	}
	b.takeBack()
	b.header = header{seq: s.sent, length: uint64(len(f.Data)), time: f.Time.UnixNano(), stamp: uint64(stamp)}
	if !s.cfg.Lossless {
		if len(s.queue) > 0 && s.queue[0].seq >= s.unwritten {
			s.replaced++
		}
		s.dequeue(s.sent)
	}
	s.sent++
	s.queue = append(s.queue, b)
	signal(s.work)
	return nil
}

func (s *Sender) check(f Frame) error {
	switch err := s.unusable(); {
	case err != nil:
		return err
	case !f.onLoan():
		return errNotOnLoan
	case len(f.Data) > s.limit:
		return fmt.Errorf("frames: send: a frame of %d bytes, where the limit is %d: %w; raise Config.MaxSize", len(f.Data), s.limit, weft.ErrRange)
	}
	return nil
}

// dequeue lets go of the frames below seq.
func (s *Sender) dequeue(seq uint64) {
	n := 0
	for ; n < len(s.queue) && s.queue[n].seq < seq; n++ {
		if s.queue[n] != s.writing {
			s.recycle(s.queue[n])
		}
	}
	s.queue = slices.Delete(s.queue, 0, n)
}

func (s *Sender) recycle(b *slot) {
	s.free = append(s.free, b)
	signal(s.freed)
}

func (s *Sender) release(f Frame) {
	unused := false
	s.mu.Lock()
	if f.onLoan() {
		unused = f.slot.takeBack()
		s.recycle(f.slot)
	}
	s.mu.Unlock()
	if unused {
		s.pool.free()
	}
}

// advance records how far a receiver says that the stream has got.
func (s *Sender) advance(p position) {
	if p.settled > s.settled {
		s.position = p
		s.dequeue(p.settled)
		signal(s.moved)
	}
	if s.flushed != nil && s.idle() {
		close(s.flushed)
		s.flushed = nil
	}
}

func (s *Sender) idle() bool { return s.stats.Connects > 0 && s.settled == s.sent }

// Flush waits until a receiver has been reached, and every frame sent has been
// taken by Recv or dropped. Before the first Send it just waits for the connection.
func (s *Sender) Flush(ctx context.Context) error {
	s.mu.Lock()
	if s.idle() {
		defer s.mu.Unlock()
		return s.unusable()
	}
	if s.flushed == nil {
		s.flushed = make(chan struct{})
	}
	flushed := s.flushed
	s.mu.Unlock()
	select {
	case <-flushed:
		return nil
	case <-s.ctx.Done():
		return context.Cause(s.ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Stats returns the counts so far, also after Close.
func (s *Sender) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.stats
	st.Sent, st.Delivered, st.Dropped = s.sent, s.delivered, max(s.settled-s.delivered, s.replaced)
	if s.pool.retired {
		st.Delivered += s.waiting
		st.Dropped = st.Sent - st.Delivered
	}
	return st
}

// Close ends the stream. It waits until the frames that are still queued are in
// the receiver's slots, redialling if need be, and gives up once nothing has moved
// for Config.CloseTimeout. On a lossless sender, nil proves that every frame
// arrived; any other reports only a permanent failure. Frames from Next stay valid
// until they are released.
func (s *Sender) Close() (err error) {
	s.once.Do(func() { err = s.close() })
	return err
}

func (s *Sender) close() error {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	close(s.closing)
	signal(s.work)
	s.outwait()
	s.stop(errClosed)

	s.mu.Lock()
	err := s.verdict()
	unused := s.pool.retire()
	s.mu.Unlock()
	if unused {
		s.pool.free()
	}
	return err
}

// outwait returns when run has, and stops it once nothing has moved for CloseTimeout. Bytes
// move on the present connection and the next, but not on an endless row that settles nothing.
func (s *Sender) outwait() {
	gap := max(s.cfg.CloseTimeout/128, time.Millisecond)
	look := time.NewTicker(gap)
	defer look.Stop()
	first, last := s.progress()
	for since := time.Now(); ; {
		select {
		case <-s.moved:
			first, last = s.progress()
			since = time.Now()
		case <-look.C:
			if connects, now := s.progress(); now != last && now != 0 && connects-first <= 1 {
				last, since = now, time.Now().Add(-gap)
			} else if time.Since(since) >= s.cfg.CloseTimeout {
				s.stop(errClosed)
			}
		case <-s.stopped:
			return
		}
	}
}

// progress returns the number of connections so far, and how far the present one has got.
func (s *Sender) progress() (connects, progress uint64) {
	s.mu.Lock()
	conn, connects := s.conn, s.stats.Connects
	s.mu.Unlock()
	if conn == nil {
		return connects, 0
	}
	return connects, conn.Progress()
}

// verdict is Close's result.
func (s *Sender) verdict() error {
	cause := context.Cause(s.ctx)
	failed := cause != errClosed //nolint:errorlint // this very value marks an orderly stop
	switch {
	case s.ended || s.settled == s.sent || !s.cfg.Lossless && !failed:
		return nil
	case failed:
	case s.stats.Err != nil:
		cause = fmt.Errorf("%w: %w", context.DeadlineExceeded, s.stats.Err)
	default:
		cause = fmt.Errorf("%w: the receiver took none for %v; have it call Recv and Release, or raise Config.CloseTimeout",
			context.DeadlineExceeded, s.cfg.CloseTimeout)
	}
	return fmt.Errorf("frames: close: the last %d frames to %s are not known to have arrived: %w", s.sent-s.settled, s.addr, cause)
}

//go:build linux

package sim

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/frames"
)

// show is a stream of frames from host 0 to host 1. Each side may restart.
type show struct {
	*world
	lossless bool
	confirm  bool // the receivers confirm each frame, late and out of order
	maxSize  int

	ledger sync.Mutex
	reels  []*reel
	gone   bool // a receiver has ended, and the frames in its slots with it
}

// reel is one sender's stream. Its frames carry its number as their Time.
type reel struct {
	sizes   []int
	taken   []int  // how often Recv has returned each
	safe    []bool // whether each has been confirmed
	flushed bool
	closed  bool // with nil
}

func (s *show) frame(reel int, seq uint64) []byte {
	return pattern(reel*4099+int(seq)*257, s.reels[reel].sizes[seq])
}

// stream sends frames through faults, restarts and a receiver that holds on to them.
func stream(w *world) {
	w.scatter()
	d := w.dice
	s := &show{world: w, lossless: w.brief || d.oneIn(2), maxSize: min(w.maxSize, 100<<10)}
	s.confirm = s.lossless && d.oneIn(2)
	for range 2 {
		n := 3
		if !w.brief {
			n = d.IntN(20)
		}
		r := &reel{taken: make([]int, n), safe: make([]bool, n)}
		for range n {
			r.sizes = append(r.sizes, pick(d, s.maxSize, d.scale(0, s.maxSize)))
		}
		s.reels = append(s.reels, r)
	}
	if !w.brief {
		w.net.faults = drawFaults(d, 50)
	}
	over, end := context.WithCancel(context.Background())
	var receivers sync.WaitGroup
	watching := d.fork()
	receivers.Go(func() {
		for life := 0; over.Err() == nil; life++ {
			if !w.brief {
				watching.dawdle(2 * w.peerTimeout)
			}
			s.watch(over, watching, life < 2 && !w.brief && watching.oneIn(3))
		}
	})
	if !s.play(0, d) {
		s.play(1, d)
	}
	w.net.heal()
	time.Sleep(time.Second) // for the frames in the receiver's slots
	end()
	receivers.Wait()
	s.audit()
}

// whileAlive returns a context that ends if n crashes.
func whileAlive(parent context.Context, n *node) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	go func() {
		select {
		case <-n.crashed:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// play is one run of the sending program. It reports whether that lived to its end.
func (s *show) play(number int, d dice) bool {
	n, domain := s.boot(0)
	defer domain.Close()
	ctx, cancel := whileAlive(context.Background(), n)
	defer cancel()
	// Every fault here passes, so none may make a sender give up.
	fine := func(what string, err error) bool {
		return s.check(err == nil || n.dead(), "frames: %s failed for good: %v", what, err) && err == nil
	}
	cfg := &frames.Config{MaxSize: s.maxSize, Slots: 1 + d.IntN(4), Lossless: s.lossless, CloseTimeout: 20*s.peerTimeout + time.Minute, Logger: quiet}
	sender, err := frames.Dial(ctx, domain, s.dialledAt(1), cfg)
	if !fine("Dial", err) {
		return false
	}
	defer sender.Close()
	r, pace := s.reels[number], pick(d, time.Millisecond, 50*time.Millisecond)
	for seq := range uint64(len(r.sizes)) {
		d.dawdle(pace)
		began := time.Now()
		f, err := sender.Next(ctx)
		if !fine("Next", err) {
			return false
		}
		f.Data, f.Time = f.Data[:copy(f.Data, s.frame(number, seq))], time.Unix(int64(number), 0)
		f.Meta = append(f.Meta, pattern(int(seq), int(seq)*frames.MaxMeta/19)...)
		asked := time.Now()
		if !fine("Send", sender.Send(f)) {
			f.Release()
			return false
		}
		s.note("frame %d.%d is sent", number, seq)
		s.check(time.Since(asked) == 0 && (s.lossless || time.Since(began) == 0), "frames: Next or Send waited")
	}
	if d.oneIn(2) || !s.lossless && d.oneIn(2) {
		if r.flushed = fine("Flush", sender.Flush(ctx)); !r.flushed {
			return false
		}
	}
	r.closed = fine("Close", sender.Close())
	s.ledger.Lock()
	s.check(!s.confirm || !r.closed || !slices.Contains(r.safe, false), "frames: Close gave nil with frames unconfirmed: %v", r.safe)
	s.ledger.Unlock()
	st := sender.Stats()
	s.note("the sender has closed: %+v", st)
	s.check(st.Sent == uint64(len(r.sizes)) && st.Delivered+st.Dropped == st.Sent && (!s.lossless || !r.closed || st.Dropped == 0),
		"frames: after %d frames the sender counts %+v", len(r.sizes), st)
	return !n.dead()
}

// watch is one run of the receiving program, which may close of its own accord.
func (s *show) watch(over context.Context, d dice, leaves bool) {
	n, domain := s.boot(1)
	defer domain.Close()
	ctx, cancel := whileAlive(over, n)
	defer cancel()
	if leaves {
		defer time.AfterFunc(d.upTo(time.Second), cancel).Stop()
	}
	receiver := must(frames.Listen(domain, s.listensOn(1), &frames.Config{MaxSize: pick(d, 0, s.maxSize), Slots: 1 + d.IntN(4), Confirm: s.confirm, Logger: quiet}))
	var holding sync.WaitGroup
	next := map[int]uint64{}
	for {
		d.dawdle(20 * time.Millisecond)
		f, err := receiver.Recv(ctx)
		if errors.Is(err, io.EOF) {
			continue
		} else if err != nil {
			s.check(ctx.Err() != nil, "frames: Recv failed: %v", err)
			break
		}
		want := s.received(f, next)
		hold := d.upTo(pick(d, time.Millisecond, 40*time.Millisecond))
		holding.Go(func() {
			time.Sleep(hold)
			s.check(bytes.Equal(f.Data, want), "frames: frame %d changed before its Release", f.Seq)
			s.ledger.Lock()
			if number := int(f.Time.Unix()); uint(number) < uint(len(s.reels)) && f.Seq < uint64(len(s.reels[number].safe)) {
				s.reels[number].safe[f.Seq] = true
			}
			s.ledger.Unlock()
			f.Confirm()
			f.Release()
		})
	}
	s.note("the receiver closes")
	s.check(receiver.Close() == nil, "frames: Receiver.Close failed")
	holding.Wait()
	s.ledger.Lock()
	defer s.ledger.Unlock()
	s.gone = s.gone || over.Err() == nil
}

// received checks a frame against what this receiver has had of each reel, and returns its bytes.
func (s *show) received(f frames.Frame, next map[int]uint64) []byte {
	s.ledger.Lock()
	defer s.ledger.Unlock()
	number := int(f.Time.Unix())
	s.note("frame %d.%d is received, with %d missed", number, f.Seq, f.Missed)
	if !s.check(uint(number) < uint(len(s.reels)) && f.Seq < uint64(len(s.reels[number].sizes)), "frames: nobody sent frame %d.%d", number, f.Seq) {
		return f.Data
	}
	s.reels[number].taken[f.Seq]++
	s.check(bytes.Equal(f.Data, s.frame(number, f.Seq)), "frames: frame %d.%d has wrong bytes", number, f.Seq)
	s.check(bytes.Equal(f.Meta, pattern(int(f.Seq), int(f.Seq)*frames.MaxMeta/19)), "frames: frame %d.%d has the wrong Meta", number, f.Seq)
	s.check(!s.lossless || f.Missed == 0, "frames: a lossless stream missed %d", f.Missed)
	if due, seen := next[number]; seen || !s.gone && number == 0 {
		s.check(f.Seq == due+f.Missed, "frames: frame %d came when %d was due, with Missed %d", f.Seq, due, f.Missed)
	}
	next[number] = f.Seq + 1
	return s.frame(number, f.Seq)
}

func (s *show) audit() {
	// Only a receiver that ends in trouble may fail to say what it took, or one that has yet to confirm it.
	mayRepeat := s.gone && (!s.disturbed.IsZero() || s.confirm)
	for number, r := range s.reels {
		for seq, times := range r.taken {
			s.check(times <= 1 || mayRepeat, "frames: frame %d.%d came %d times", number, seq, times)
			proved := r.flushed || r.closed && (!s.gone || s.confirm) && s.lossless
			owed := s.lossless || seq == len(r.taken)-1
			s.check(times > 0 || !proved || !owed, "frames: the sender was told that frame %d.%d had arrived, and it never did", number, seq)
		}
	}
}

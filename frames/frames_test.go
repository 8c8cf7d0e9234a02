package frames

import (
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/allocs"
)

const small = 5000

func TestLosslessDeliversEverything(t *testing.T) {
	everywhere(t, func(e *env) {
		for _, c := range []struct{ size, sendSlots, recvSlots, n int }{{3_000_000, 0, 0, 15}, {small, 1, 1, 100}, {small, 64, 2, 600}, {1, 2, 64, 600}} {
			r := e.listen(Config{Slots: c.recvSlots})
			s := e.dial(r.Addr().String(), Config{MaxSize: c.size, Slots: c.sendSlots, Lossless: true})
			wait := e.sendAll(s, c.n)
			for seq := range uint64(c.n) {
				e.take(r, c.size, seq, 0).Release()
			}
			e.eof(r)
			wait()
			e.counts(s.Stats(), uint64(c.n), uint64(c.n), 0)
			e.counts(r.Stats(), 0, uint64(c.n), 0)
		}
	})
}

func TestNewestWinsAccountsForEveryFrame(t *testing.T) {
	everywhere(t, func(e *env) {
		const n, size = 3000, 100_000
		s, r := e.pair(Config{MaxSize: size, CloseTimeout: time.Minute})
		wait := e.sendAll(s, n)
		var next, delivered uint64
		for {
			f, err := r.Recv(e.ctx)
			if errors.Is(err, io.EOF) {
				break
			}
			e.check(err)
			if f.Seq != next+f.Missed {
				e.Fatalf("frame %d came with %d missed, when %d was due", f.Seq, f.Missed, next)
			}
			runtime.Gosched()
			e.intact(f, size)
			f.Release()
			next, delivered = f.Seq+1, delivered+1
		}
		wait()
		if next != n {
			e.Fatalf("the stream ended before frame %d", next)
		}
		e.counts(s.Stats(), n, delivered, n-delivered)
		e.counts(r.Stats(), 0, delivered, n-delivered)
	})
}

func TestRecvGivesTheNewest(t *testing.T) {
	simulate(t, func(e *env) {
		s, r := e.pair(Config{MaxSize: small})
		for range 10 {
			e.check(send(e.ctx, s, 1))
			e.settle()
		}
		e.take(r, small, 9, 9).Release()
		e.silent(r)
		e.counts(s.Stats(), 10, 1, 9)
	})
}

// On a fake clock, a call that waits for anything takes time or deadlocks.
func TestCaptureLoopNeverWaits(t *testing.T) {
	for name, trouble := range map[string]func(*env, *Sender, *Receiver){
		"no receiver":     func(_ *env, _ *Sender, r *Receiver) { r.Close() },
		"stalled network": func(e *env, _ *Sender, _ *Receiver) { e.fabric.Stall(true) },
		"slots all held": func(e *env, s *Sender, r *Receiver) {
			e.check(send(e.ctx, s, 1))
			e.take(r, small, 0, 0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(e *env) {
				s, r := e.pair(Config{MaxSize: small, Slots: 1})
				trouble(e, s, r)
				for range 1000 { // past the peer timeout
					start := time.Now()
					e.check(send(e.ctx, s, 1))
					if d := time.Since(start); d > 0 {
						e.Fatalf("a frame took %v", d)
					}
					time.Sleep(time.Second / 60)
				}
				if st := s.Stats(); st.Dropped < 998 {
					e.Fatalf("got %+v", st)
				}
				start := time.Now()
				e.check(s.Close())
				if d := time.Since(start); d > 2*time.Second {
					e.Fatalf("Close took %v", d)
				}
			})
		})
	}
}

func TestLosslessWaitsInNext(t *testing.T) {
	simulate(t, func(e *env) {
		s, r := e.pair(Config{MaxSize: small, Slots: 3, Lossless: true})
		e.check(send(e.ctx, s, 3))
		ctx, cancel := context.WithTimeout(e.ctx, time.Minute)
		defer cancel()
		e.is(send(ctx, s, 1), context.DeadlineExceeded)
		e.take(r, small, 0, 0)
		e.check(send(e.ctx, s, 1))
	})
}

func TestCloseDelivers(t *testing.T) {
	everywhere(t, func(e *env) {
		s, r := e.pair(Config{MaxSize: 1 << 20, Lossless: true, CloseTimeout: time.Minute})
		e.check(send(e.ctx, s, defaultSlots))
		e.check(s.Close())
		e.check(s.domain.Close())
		for seq := range uint64(defaultSlots) {
			e.take(r, 1<<20, seq, 0)
		}
		e.eof(r)
	})
}

func TestCloseWaitsForALateOrSlowReceiver(t *testing.T) {
	simulate(t, func(e *env) {
		s := e.dial(simAddr, Config{MaxSize: small, Slots: 8, Lossless: true})
		wait := e.sendAll(s, 8)
		time.Sleep(9 * time.Second)
		r := e.listenOn(simAddr, Config{Slots: 1})
		for seq := range uint64(8) {
			f := e.take(r, small, seq, 0)
			time.Sleep(9 * time.Second)
			f.Release()
		}
		e.eof(r)
		wait()
	})
}

func TestCloseReportsWhatDidNotArrive(t *testing.T) {
	simulate(t, func(e *env) {
		for addr, want := range map[string]string{simAddr: "nothing takes connections", e.listen(Config{Slots: 1}).Addr().String(): "call Recv"} {
			s := e.dial(addr, Config{MaxSize: small, Lossless: true})
			e.check(send(e.ctx, s, 3))
			start := time.Now()
			err := s.Close()
			e.is(err, context.DeadlineExceeded)
			if d := time.Since(start); !strings.Contains(err.Error(), "last 3 frames") || !strings.Contains(err.Error(), want) || d != defaultCloseTimeout {
				e.Errorf("after %v: %v", d, err)
			}
			e.check(s.Close())
		}
	})
}

func TestConfigsAreAgreedOrRefused(t *testing.T) {
	onEach(t, func(e *env) {
		for _, c := range []struct {
			send, recv Config
			size       int
			refusal    string
		}{
			{size: defaultSize},
			{recv: Config{MaxSize: small}, size: small},
			{recv: Config{MaxSize: 2 * defaultSize}, size: defaultSize},
			{send: Config{MaxSize: small, Lossless: true}, recv: Config{MaxSize: 2 * small, Slots: 9}, size: small},
			{send: Config{MaxSize: small + 1}, recv: Config{MaxSize: small}, refusal: "up to 5000 bytes, and the sender's may have 5001"},
			{send: Config{MaxSize: maxAdopted + 1, Slots: 1, Lossless: true}, refusal: "up to 268435456 bytes"},
			{recv: Config{Lossless: true}, refusal: "only lossless"},
			{send: Config{Name: "a"}, recv: Config{Name: "b"}, refusal: `only the stream "b"`},
			{recv: Config{Name: "b"}, refusal: `only the stream "b"`},
			{send: Config{Name: "é"}, recv: Config{Name: "é"}, size: defaultSize},
		} {
			r := e.listen(c.recv)
			if c.refusal != "" {
				if err := e.failure(r.Addr().String(), c.send); !errors.Is(err, weft.ErrRejected) || !strings.Contains(err.Error(), c.refusal) {
					e.Errorf("%+v: %v", c, err)
				}
				continue
			}
			s := e.dial(r.Addr().String(), c.send)
			e.check(s.Flush(e.ctx))
			e.check(send(e.ctx, s, 1))
			e.take(r, c.size, 0, 0).Release()
		}
		for _, bad := range []Config{{MaxSize: -1}, {MaxSize: maxSize + 1}, {Slots: -1}, {Slots: maxSlots + 1}, {CloseTimeout: -1}, {Name: "\xff"}, {Name: strings.Repeat("n", maxName+1)}} {
			_, err := Dial(e.ctx, e.open(), e.vacant(), &bad)
			e.is(err, weft.ErrRange)
			_, err = Listen(e.open(), "127.0.0.1:0", &bad)
			e.is(err, weft.ErrRange)
		}
	})
}

func TestLateRefusalEndsTheSender(t *testing.T) {
	for _, size := range []int{0, small + 1} { // with 0, the frame that waits is what does not fit
		onEach(t, func(e *env) {
			addr := e.vacant()
			s := e.dial(addr, Config{MaxSize: size, Slots: 1, Lossless: true})
			e.check(send(e.ctx, s, 1))
			e.listenOn(addr, Config{MaxSize: small})
			e.is(send(e.ctx, s, 1), weft.ErrRejected)
			e.is(s.Flush(e.ctx), weft.ErrRejected)
			e.is(s.Close(), weft.ErrRejected)
		})
	}
}

func TestPermanentFailuresAreReported(t *testing.T) {
	e := newEnv(t, weft.Config{})
	_, err := Dial(e.ctx, e.open(), "127.0.0.1", nil)
	if err == nil {
		t.Error("an address without a port was taken")
	}

	l, err := e.open().Listen("127.0.0.1:0", nil)
	e.check(err)
	go func() {
		for err := error(nil); err == nil; {
			_, err = l.Accept(e.ctx)
		}
	}()
	e.is(e.failure(l.Addr().String(), Config{}), weft.ErrWire)

	if runtime.GOOS == "linux" {
		e.config.Providers = []string{"iwarp"}
		r := e.listen(Config{})
		e.config.Providers = []string{"shm"}
		if err := e.failure(r.Addr().String(), Config{}); !strings.Contains(err.Error(), "provider") {
			t.Errorf("with no provider in common: %v", err)
		}
	}
}

func TestFailedAuthenticationIsNotRetried(t *testing.T) {
	simulate(t, func(e *env) {
		s, _ := e.pair(Config{MaxSize: small})
		e.fabric.FailDial(weft.ErrAuth)
		e.fabric.Cut()
		e.settle()
		e.is(send(e.ctx, s, 1), weft.ErrAuth)
		_, err := Dial(e.ctx, e.open(), simAddr, nil)
		e.is(err, weft.ErrAuth)
	})
}

// failure returns what ends a sender, at Dial or on a slow machine later.
func (e *env) failure(addr string, cfg Config) error {
	e.Helper()
	s, err := Dial(e.ctx, e.open(), addr, &cfg)
	if err == nil {
		defer s.Close()
		if err = s.Flush(e.ctx); err == nil || e.ctx.Err() != nil {
			e.Fatalf("the sender has not failed: %+v", s.Stats())
		}
	}
	return err
}

func TestMistakesAreRefusedAtTheCall(t *testing.T) {
	simulate(t, func(e *env) {
		s, r := e.pair(Config{MaxSize: small, Slots: 1, Lossless: true})
		f, err := s.Next(e.ctx)
		e.check(err)
		f.Data = append(f.Data, 0)
		e.is(s.Send(f), weft.ErrRange)

		f.Data, f.Meta = f.Data[:small], make([]byte, MaxMeta+1)
		e.is(s.Send(f), weft.ErrRange)

		f.Meta = nil
		f.Data, f.Time = fill(make([]byte, small), 0), time.Unix(1234, 5678) // still the caller's, and not its buffer
		e.check(s.Send(f))
		e.is(s.Send(f), errNotOnLoan)
		e.is(s.Send(Frame{}), errNotOnLoan)
		f.Release()
		Frame{}.Release()

		got := e.take(r, small, 0, 0)
		if !got.Time.Equal(f.Time) {
			e.Errorf("the time is %v", got.Time)
		}
		e.is(s.Send(got), errNotOnLoan)
		got.Release()

		unsent, err := s.Next(e.ctx)
		e.check(err)
		unsent.Release()
		e.check(send(e.ctx, s, 1))
		held := e.take(r, small, 1, 0)
		got.Release() // of the slot's earlier frame
		e.check(send(e.ctx, s, 1))
		e.silent(r)
		e.intact(held, small)
	})
}

func TestFramesOutliveClose(t *testing.T) {
	everywhere(t, func(e *env) {
		s, r := e.pair(Config{MaxSize: small})
		e.check(send(e.ctx, s, 1))
		got := e.take(r, small, 0, 0)
		blank, err := s.Next(e.ctx)
		e.check(err)
		e.check(errors.Join(s.Close(), r.Close(), s.Close(), r.Close()))
		fill(blank.Data, 0)
		e.intact(got, small)
		e.is(s.Send(blank), net.ErrClosed)
		e.is(send(e.ctx, s, 1), net.ErrClosed)
		_, err = r.Recv(e.ctx)
		e.is(err, net.ErrClosed)
		got.Release()
		blank.Release()
		if !s.pool.gone() || !r.pool.gone() {
			e.Error("the last Release did not free the memory")
		}
	})
}

func TestClosingEndsWaits(t *testing.T) {
	for _, domains := range []bool{false, true} {
		simulate(t, func(e *env) {
			s, r := e.pair(Config{MaxSize: small, Slots: 1, Lossless: true})
			_, err := s.Next(e.ctx)
			e.check(err)
			results := make(chan error)
			for range 3 {
				go func() { _, err := s.Next(e.ctx); results <- err }()
				go func() { _, err := r.Recv(e.ctx); results <- err }()
			}
			e.settle()
			if domains {
				e.check(errors.Join(r.domain.Close(), s.domain.Close()))
			} else {
				e.check(errors.Join(r.Close(), s.Close()))
			}
			for range 6 {
				e.is(<-results, net.ErrClosed)
			}
		})
	}
}

func TestLatencyIsTheSendersOnBothSides(t *testing.T) {
	simulate(t, func(e *env) {
		got := make(chan time.Duration, 2)
		s, r := e.pair(Config{MaxSize: small, OnLatency: func(_ uint64, d time.Duration) { got <- d }})
		e.settle()
		e.fabric.Delay(5 * time.Millisecond)
		e.check(send(e.ctx, s, 1))
		time.Sleep(100 * time.Millisecond)
		e.take(r, small, 0, 0)
		if a, b := <-got, <-got; a != b || a < 105*time.Millisecond || a > 110*time.Millisecond {
			e.Errorf("got %v and %v, want 100 ms of waiting and 5 for the way back", a, b)
		}
	})
}

func TestManyGoroutines(t *testing.T) {
	onEach(t, func(e *env) {
		const workers, each = 4, 200
		s, r := e.pair(Config{MaxSize: 8, Slots: 3, Lossless: true})
		var seen [workers * each]atomic.Int32
		var wg sync.WaitGroup
		for range workers {
			wg.Go(func() {
				if err := send(e.ctx, s, each); err != nil {
					e.Error(err)
				}
			})
			wg.Go(func() {
				for range each {
					f, err := r.Recv(e.ctx)
					if err != nil || seen[f.Seq].Add(1) != 1 {
						e.Errorf("frame %d: %v", f.Seq, err)
						return
					}
					f.Release()
				}
			})
		}
		wg.Wait()
	})
}

func TestNoAllocations(t *testing.T) {
	onEach(t, func(e *env) {
		for _, lossless := range []bool{false, true} {
			s, r := e.pair(Config{MaxSize: 300_000, Lossless: lossless, Confirm: true, OnLatency: func(uint64, time.Duration) {}})
			frame := func() {
				f, err := s.Next(e.ctx)
				e.check(err)
				f.Meta = append(f.Meta, "10:00:00:00"...)
				e.check(s.Send(f))
				f, err = r.Recv(e.ctx)
				e.check(err)
				f.Confirm()
				f.Release()
			}
			if n := allocs.Steady(300, frame); n != 0 {
				e.Errorf("lossless %v: %v allocations a frame", lossless, n)
			}
		}
	})
}

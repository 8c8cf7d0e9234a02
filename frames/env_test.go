package frames

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/iwarp"
	"github.com/weft/weft/internal/provider/simulated"
	"github.com/weft/weft/internal/wait"
	"github.com/weft/weft/test/lab"
)

// fabric, while it is set, stands in for TCP. So no test here is parallel.
var fabric atomic.Pointer[simulated.Fabric]

func TestMain(m *testing.M) {
	provider.Register(iwarp.Name, func(env provider.Env) (provider.Provider, error) {
		if f := fabric.Load(); f != nil {
			return f.Open(env)
		}
		return iwarp.Open(env)
	})
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

type env struct {
	*testing.T
	ctx    context.Context
	config weft.Config
	fabric *simulated.Fabric // nil on a real network
}

// simAddr is an address on the simulated network only.
const simAddr = "127.0.0.1:7000"

func newEnv(t *testing.T, config weft.Config) *env {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	return &env{T: t, ctx: ctx, config: config}
}

// goStopwatch runs on Go's own clock, which testing/synctest fakes on every system.
func goStopwatch() stopwatch {
	start := time.Now()
	return func() time.Duration { return time.Since(start) }
}

// simulate runs a test on a simulated network and a fake clock.
func simulate(t *testing.T, test func(*env)) {
	defer fabric.Store(nil)
	wait.FakeClock.Store(true)
	defer wait.FakeClock.Store(false)
	defer func(system func() stopwatch) { newStopwatch = system }(newStopwatch)
	newStopwatch = goStopwatch
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Millisecond) }) // for the timer of a burst that has just ended
		e := newEnv(t, weft.Config{Providers: []string{iwarp.Name}, Spin: -1})
		e.fabric = simulated.New()
		e.fabric.ActAsTCP()
		fabric.Store(e.fabric)
		test(e)
	})
}

// onEach runs a test on each provider that needs no adapter.
func onEach(t *testing.T, test func(*env)) {
	for _, name := range lab.Providers() {
		t.Run(name, func(t *testing.T) { test(newEnv(t, weft.Config{Providers: []string{name}})) })
	}
}

// everywhere is simulate and onEach.
func everywhere(t *testing.T, test func(*env)) {
	t.Run("simulated", func(t *testing.T) { simulate(t, test) })
	onEach(t, test)
}

// settle lets a simulation do all that it can within a second.
func (e *env) settle() {
	time.Sleep(time.Second)
	synctest.Wait()
}

func (e *env) check(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

func (e *env) is(err, want error) {
	e.Helper()
	if !errors.Is(err, want) {
		e.Fatalf("got error %v, want %v", err, want)
	}
}

func (e *env) open() *weft.Domain {
	e.Helper()
	d, err := weft.Open(e.config)
	e.check(err)
	e.Cleanup(func() { d.Close() })
	return d
}

func (e *env) listenOn(addr string, cfg Config) *Receiver {
	e.Helper()
	r, err := Listen(e.open(), addr, &cfg)
	e.check(err)
	e.Cleanup(func() { r.Close() })
	return r
}

func (e *env) listen(cfg Config) *Receiver { return e.listenOn("127.0.0.1:0", cfg) }

// vacant returns an address where a receiver has just been.
func (e *env) vacant() string {
	r := e.listen(Config{})
	e.check(r.Close())
	return r.Addr().String()
}

func (e *env) dial(addr string, cfg Config) *Sender {
	e.Helper()
	s, err := Dial(e.ctx, e.open(), addr, &cfg)
	e.check(err)
	e.Cleanup(func() {
		s.abandon()
		s.Close()
	})
	return s
}

func (e *env) pair(cfg Config) (*Sender, *Receiver) {
	e.Helper()
	r := e.listen(cfg)
	s := e.dial(r.Addr().String(), cfg)
	e.check(s.Flush(e.ctx))
	return s, r
}

// fill cuts b to a length that depends on seq, from none of it to all, and marks it.
func fill(b []byte, seq uint64) []byte {
	b = b[:[]int{len(b), len(b) / 3, 1, len(b) - 1, 0, len(b), len(b) / 2}[seq%7]]
	for i := range b[:min(len(b), 251)] {
		b[i] = byte(seq*31) + byte(seq>>8) + byte(i)
	}
	for n := 251; n < len(b); n *= 2 {
		copy(b[n:], b[:n])
	}
	return b
}

func send(ctx context.Context, s *Sender, n int) error {
	for range n {
		f, err := s.Next(ctx)
		if err != nil {
			return err
		}
		f.Data, f.Meta = fill(f.Data, f.Seq), fill(f.Meta[:MaxMeta], f.Seq+1)
		if err := s.Send(f); err != nil {
			return err
		}
	}
	return nil
}

// sendAll sends n frames and closes s, in the background. The result waits for that.
func (e *env) sendAll(s *Sender, n int) (wait func()) {
	done := make(chan error, 1)
	go func() { done <- errors.Join(send(e.ctx, s, n), s.Close()) }()
	return func() {
		e.Helper()
		e.check(<-done)
	}
}

func (e *env) intact(f Frame, size int) {
	e.Helper()
	if !bytes.Equal(f.Data, fill(make([]byte, size), f.Seq)) {
		e.Fatalf("frame %d, of %d bytes, is not what was sent", f.Seq, len(f.Data))
	}
	if len(f.Meta) > 0 && !bytes.Equal(f.Meta, fill(make([]byte, MaxMeta), f.Seq+1)) {
		e.Fatalf("frame %d has another's Meta", f.Seq)
	}
}

// take receives a frame that must be as described.
func (e *env) take(r *Receiver, size int, seq, missed uint64) Frame {
	e.Helper()
	f, err := r.Recv(e.ctx)
	e.check(err)
	if f.Seq != seq || f.Missed != missed {
		e.Fatalf("got frame %d after %d missed, want %d after %d", f.Seq, f.Missed, seq, missed)
	}
	e.intact(f, size)
	return f
}

func (e *env) eof(r *Receiver) {
	e.Helper()
	if f, err := r.Recv(e.ctx); err != io.EOF { //nolint:errorlint // it must not be wrapped
		e.Fatalf("got frame %d and error %v, want io.EOF", f.Seq, err)
	}
}

// silent checks, in a simulation, that nothing more comes.
func (e *env) silent(r *Receiver) {
	e.Helper()
	ctx, cancel := context.WithTimeout(e.ctx, time.Second)
	defer cancel()
	_, err := r.Recv(ctx)
	e.is(err, context.DeadlineExceeded)
}

func (e *env) counts(got Stats, sent, delivered, dropped uint64) {
	e.Helper()
	if got.Sent != sent || got.Delivered != delivered || got.Dropped != dropped {
		e.Fatalf("got %+v, want %d sent, %d delivered and %d dropped", got, sent, delivered, dropped)
	}
}

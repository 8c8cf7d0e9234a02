//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft"
	"github.com/weft/weft/bench/duel"
)

const (
	requestSize, requestRoom = 200, 256
	answerSize               = 500

	byTag, byCall = "Send and Recv", "Call"
)

// asker makes one request, and returns the length of its answer.
type asker func(ctx context.Context, request, answer []byte) (int, error)

func requestCases() (cases []duel.Case) {
	add := func(c duel.Case, iwarp, shm float64, load func(asker, time.Duration) ([]float64, error)) {
		c.Contenders, c.Targets = withTargets(iwarp, shm, byTag, byCall)
		c.Serve, c.Connect = serveRequests, func(contender, addr string) (duel.Client, error) {
			ask, err := dialRequests(contender, addr)
			return duel.Client{Load: func(period time.Duration) ([]float64, error) { return load(ask, period) }}, err
		}
		cases = append(cases, c)
	}
	for _, n := range []int{1, 32, 512} {
		add(duel.Case{Name: fmt.Sprintf("requests/%d", n)}, 1, 1.5, func(ask asker, period time.Duration) ([]float64, error) {
			return crowd(ask, n, period)
		})
	}
	for _, rate := range []int{2000, 20000} {
		c := duel.Case{Name: fmt.Sprintf("paced/%d", rate), Figures: []string{"p50", "p99", duel.Processor}}
		add(c, 1/1.2, 1/1.2, func(ask asker, period time.Duration) ([]float64, error) { return paced(ask, rate, period) })
	}
	return cases
}

// answers has one for each first byte of a request, so that a client can tell that it has its own.
var answers = func() (a [256][answerSize]byte) {
	for i := range a {
		a[i][0] = byte(i)
	}
	return a
}()

func answerTo(request []byte) []byte { return answers[request[0]][:] }

func serveRequests(contender string) (string, error) {
	if contender == baseline {
		return serveSocket(serveMux)
	}
	d, way, err := open(contender)
	if err != nil {
		return "", err
	}
	e, err := d.Endpoint(anyPort(), nil)
	if err != nil {
		return "", err
	}
	go func() {
		for ctx := context.Background(); ; {
			request := make([]byte, requestRoom)
			s, err := e.Recv(ctx, request, weft.Match{Ignore: math.MaxUint64})
			if err != nil {
				return
			}
			go func() { // the client's deadline says if this fails
				if way == byCall {
					_ = s.From.Answer(ctx, s.Ref, answerTo(request))
				} else {
					_ = s.From.Send(ctx, s.Tag, answerTo(request))
				}
			}()
		}
	}()
	return e.Addr().String(), nil
}

func dialRequests(contender, addr string) (asker, error) {
	if contender == baseline {
		return dialMux(addr)
	}
	d, way, err := open(contender)
	if err != nil {
		return nil, err
	}
	e, err := d.Endpoint(anyPort(), nil)
	if err != nil {
		return nil, err
	}
	p, err := e.Peer(addr)
	if way == byCall {
		return func(ctx context.Context, request, answer []byte) (int, error) { return p.Call(ctx, 0, request, answer) }, err
	}
	var tags atomic.Uint64
	return func(ctx context.Context, request, answer []byte) (int, error) {
		tag := tags.Add(1)
		if err := p.Send(ctx, tag, request); err != nil {
			return 0, err
		}
		s, err := e.Recv(ctx, answer, weft.Match{From: p, Tag: tag})
		return s.N, err
	}, err
}

// exchange is one goroutine's buffers.
type exchange struct {
	request [requestSize]byte
	answer  [answerSize]byte
}

func (x *exchange) run(ask asker) error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	x.request[0]++
	n, err := ask(ctx, x.request[:], x.answer[:])
	if err == nil && (n != answerSize || x.answer[0] != x.request[0]) {
		err = errors.New("the answer is not the request's")
	}
	return err
}

// crowd has n goroutines ask without a pause, and returns the seconds per request.
func crowd(ask asker, n int, period time.Duration) ([]float64, error) {
	var wg sync.WaitGroup
	var stop atomic.Bool
	var total atomic.Int64
	failures, start := make([]error, n), time.Now()
	time.AfterFunc(period, func() { stop.Store(true) })
	for i := range n {
		wg.Go(func() {
			x, done := new(exchange), int64(0)
			for x.request[0] = byte(i); failures[i] == nil && (done == 0 || !stop.Load()); done++ {
				if err := x.run(ask); err != nil {
					failures[i] = err
				}
			}
			total.Add(done)
		})
	}
	wg.Wait()
	return []float64{time.Since(start).Seconds() / float64(total.Load())}, errors.Join(failures...)
}

// paced starts a goroutine for each request when that is due, whether or not earlier ones have
// their answers. It returns the p50 and p99 of the time from there to the answer.
func paced(ask asker, rate int, period time.Duration) ([]float64, error) {
	var wg sync.WaitGroup
	gap := time.Second / time.Duration(rate)
	times := make([]float64, max(period/gap, 1))
	failures := make([]error, len(times))
	err := tick(gap, len(times), func(i int) {
		begun := time.Now()
		wg.Go(func() {
			failures[i] = new(exchange).run(ask)
			times[i] = time.Since(begun).Seconds()
		})
	})
	wg.Wait()
	slices.Sort(times)
	return []float64{times[len(times)/2], times[len(times)*99/100]}, errors.Join(append(failures, err)...)
}

// tick calls f n times, a gap apart. It uses the kernel's timer, since Go's would bunch the
// calls up the more, the sooner a contender falls idle.
func tick(gap time.Duration, n int, f func(i int)) error {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return err
	}
	timer, every := os.NewFile(uintptr(fd), "timer"), unix.NsecToTimespec(int64(gap))
	defer timer.Close()
	err = unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: every, Interval: every}, nil)
	for i, count := 0, make([]byte, 8); i < n && err == nil; {
		_, err = timer.Read(count)
		for end := min(i+int(binary.NativeEndian.Uint64(count)), n); i < end; i++ {
			f(i)
		}
	}
	return err
}

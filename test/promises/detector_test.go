//go:build race

package promises

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/race"
)

// inTurn has two goroutines write one variable: the first before it calls first, and
// the second after it has called second, which is after first has returned. Only what
// those two do can order the writes for the detector.
func (e *env) inTurn(first, second func() error) {
	x, turn, done := new(int), make(chan struct{}), make(chan error)
	// Once many goroutines have ended, the detector keeps only the last accesses of those that have not. So this one does little, and stays.
	go func() {
		*x = 1
		err := <-start(first)
		race.Hide()
		close(turn)
		race.Show()
		done <- err
	}()
	<-turn
	err := second()
	*x = 2
	e.ok(errors.Join(err, <-done))
}

// workout returns a function that uses p in many ways. It keeps clear of e, whose locks give order.
func (e *env) workout(p pair) func() error {
	ctx, cq := context.Background(), p.da.NewCQ()
	direct, hosted := e.region(p.db, "alloc", 64*kib).Remote(), e.region(p.db, "register", 64*kib).Remote()
	return func() (err error) {
		// In turn: the receiver parks, messages wait for it, and one is long.
		for _, c := range []struct{ n, size int }{{1, 8}, {12, kib}, {1, p.long()}} {
			received := start(func() (err error) {
				for buf, i := make([]byte, c.size), 0; i < c.n && err == nil; i++ {
					_, err = p.b.Recv(ctx, buf)
				}
				return err
			})
			time.Sleep(5 * time.Millisecond)
			for range c.n {
				err = errors.Join(err, p.a.Send(ctx, make([]byte, c.size)))
			}
			err = errors.Join(err, <-received)
		}
		for _, r := range []weft.RemoteRegion{direct, hosted} {
			buf := make([]byte, r.Len())
			err = errors.Join(err, p.a.Write(ctx, buf, r, 0), errOf(p.a.Post(cq, weft.Op{Kind: weft.OpRead, Buf: buf, Remote: r})))
			err = errors.Join(err, errOf(cq.Wait(ctx, make([]weft.Completion, 1))))
		}
		return err
	}
}

// A report fails the process, so the racing program has its own.
func TestDetectorFindsAProgramsRace(t *testing.T) {
	const variable = "WEFT_TEST_RACING"
	alone(t, func(e *env) {
		if os.Getenv(variable) == "" {
			// The detector forgets old accesses, and even with its longest history misses a race now and then.
			for found, missed := 0, 0; found < 3; {
				cmd := exec.CommandContext(e.ctx, os.Args[0], "-test.run=^"+t.Name()+"$")
				cmd.Env = append(os.Environ(), variable+"=1", "WEFT_TEST_PROVIDERS="+e.provider, "GORACE=atexit_sleep_ms=0 history_size=7")
				switch out, err := cmd.CombinedOutput(); {
				case bytes.Count(out, []byte("DATA RACE")) == 1 && bytes.Contains(out, []byte("inTurn")):
					found++
				case err == nil && missed < 7:
					missed++
				default:
					e.Fatalf("want one report, of the program's race, in three runs of ten: %v\n%s", err, out)
				}
			}
			return
		}
		var programs [2]func() error
		for i := range programs {
			own := e
			if e.provider == simulatedName { // a fabric has one lock
				own, _ = ownFabric(e.T)
			}
			programs[i] = own.workout(own.pair())
		}
		e.inTurn(programs[0], programs[1])
	})
}

func (e *env) orders(p pair) {
	ctx := context.Background()
	for _, c := range [][2]*weft.Conn{{p.a, p.b}, {p.b, p.a}} {
		e.inTurn(func() error { return c[0].Send(ctx, nil) }, func() error { return errOf(c[1].Recv(ctx, nil)) })
	}
	for _, kind := range regionKinds {
		r := e.region(p.db, kind, 8).Remote()
		e.inTurn(func() error { return p.a.WriteNotify(ctx, []byte{1}, r, 0, 0) }, func() error { return errOf(p.b.WaitNotice(ctx)) })
	}
	e.inTurn(func() error { p.a.Abort(); return nil }, func() error {
		if _, err := p.b.Recv(ctx, nil); err == nil {
			return errors.New("a message came that nobody sent")
		}
		return nil
	})
}

func TestDetectorSeesAConnectionsOrder(t *testing.T) {
	alone(t, func(e *env) { e.orders(e.pair()) })
}

func TestDetectorSeesThroughAProxy(t *testing.T) {
	alone(t, func(e *env) {
		p, _ := e.proxied(e.open(), e.open(), shape{}, weft.CRCAuto)
		e.orders(p)
	})
}

func TestDetectorSeesALockInARegion(t *testing.T) {
	alone(t, func(e *env) {
		ctx, owner := context.Background(), e.open()
		for _, kind := range regionKinds {
			p, q, r := e.connect(e.open(), owner, nil), e.connect(e.open(), owner, nil), e.region(owner, kind, 8).Remote()
			for _, c := range []*weft.Conn{p.a, q.a} { // the first use asks the owner, whose locks give order
				e.ok(errOf(c.FetchAdd(ctx, r, 0, 0)))
			}
			e.inTurn(func() error { return errOf(p.a.FetchAdd(ctx, r, 0, 1)) }, func() error { return errOf(q.a.CompareSwap(ctx, r, 0, 1, 0)) })
		}
	})
}

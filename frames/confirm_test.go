package frames

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"
)

// pending checks, in a simulation, that Flush waits.
func (e *env) pending(s *Sender) {
	e.Helper()
	ctx, cancel := context.WithTimeout(e.ctx, time.Second)
	defer cancel()
	e.is(s.Flush(ctx), context.DeadlineExceeded)
}

func TestOnlyConfirmedFramesAreDelivered(t *testing.T) {
	simulate(t, func(e *env) {
		cfg := Config{MaxSize: small, Lossless: true, Confirm: true}
		s, r := e.pair(cfg)
		e.check(send(e.ctx, s, 4))
		var got []Frame
		for seq := range uint64(4) {
			got = append(got, e.take(r, small, seq, 0))
			got[seq].Release()
		}
		got[2].Confirm()
		got[0].Confirm()
		got[0].Confirm()
		e.pending(s)
		e.counts(s.Stats(), 4, 1, 0)
		e.fabric.Cut()
		e.silent(r) // the same receiver gets none twice
		e.check(r.Close())
		got[1].Confirm() // too late

		r = e.listenOn(r.Addr().String(), cfg)
		wait := e.sendAll(s, 0)
		got = got[:0]
		for seq := range uint64(3) {
			got = append(got, e.take(r, small, seq+1, 0))
		}
		e.eof(r)
		e.settle()
		e.counts(s.Stats(), 4, 1, 0)
		for _, f := range got {
			f.Confirm()
		}
		e.check(r.Close())
		wait()
		e.counts(s.Stats(), 4, 4, 0)
	})
}

func TestCloseIsNoProofWithoutConfirmation(t *testing.T) {
	simulate(t, func(e *env) {
		s, r := e.pair(Config{MaxSize: small, Lossless: true, Confirm: true})
		e.check(send(e.ctx, s, 1))
		e.take(r, small, 0, 0).Release()
		e.is(s.Close(), context.DeadlineExceeded)
		e.counts(s.Stats(), 1, 0, 1)
	})
}

func (e *env) failed(err error, want string) {
	e.Helper()
	if e.is(err, ErrPeerFailed); !strings.Contains(err.Error(), want) {
		e.Fatalf("got %q, want %q in it", err, want)
	}
}

func TestSendersFailureFollowsItsFrames(t *testing.T) {
	everywhere(t, func(e *env) {
		cfg := Config{MaxSize: small, Lossless: true}
		s, r := e.pair(cfg)
		e.check(send(e.ctx, s, 2))
		e.check(s.CloseWithError(errors.New("tape\x1b torn" + strings.Repeat("é", 200))))
		next := e.dial(r.Addr().String(), cfg) // which must not hide it
		e.check(send(e.ctx, next, 1))
		e.take(r, small, 0, 0).Release()
		e.take(r, small, 1, 0).Release()
		_, err := r.Recv(e.ctx)
		e.failed(err, "the sender failed: tape  torné")
		e.take(r, small, 0, 0)
	})
}

func TestReceiversFailureFailsALosslessSender(t *testing.T) {
	everywhere(t, func(e *env) {
		for _, confirmed := range []bool{false, true} {
			s, r := e.pair(Config{MaxSize: 1 << 20, Lossless: true, Confirm: true})
			e.check(send(e.ctx, s, 1))
			if f := e.take(r, 1<<20, 0, 0); confirmed {
				f.Confirm()
			}
			e.check(r.CloseWithError(errors.New("disk full")))
			e.failed(send(e.ctx, s, defaultSlots+1), "the receiver failed: disk full")
			e.failed(s.Close(), "disk full")
		}
	})
}

func TestReceiverCanFailAfterTheEnd(t *testing.T) {
	everywhere(t, func(e *env) {
		s, r := e.pair(Config{MaxSize: small, Lossless: true, Confirm: true})
		e.check(send(e.ctx, s, 1))
		closed := make(chan error)
		go func() { closed <- s.Close() }()
		e.take(r, small, 0, 0).Confirm()
		e.eof(r)
		e.check(r.CloseWithError(errors.New("sync failed")))
		e.failed(<-closed, "sync failed")
	})
}

func TestReceiversFailureLeavesALiveSenderDialling(t *testing.T) {
	simulate(t, func(e *env) {
		s, r := e.pair(Config{MaxSize: small})
		e.check(r.CloseWithError(errors.New("window closed")))
		e.settle()
		e.check(send(e.ctx, s, 1))
		e.take(e.listenOn(r.Addr().String(), Config{}), small, 0, 0)
	})
}

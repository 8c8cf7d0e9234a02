package handshake

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wait"
)

const (
	tokenSize = 16
	// shortAttempt is how long a request may take to reach the listener, if there is another provider to fall back on.
	shortAttempt = time.Second
	// hearingGrace is how much longer the listener waits when asked. After a pause of its
	// machine the question can overtake a request that has arrived.
	hearingGrace = shortAttempt / 2
)

// follow is the dialer's side of a move. The first error is why the move did not
// work; the second ends the handshake.
func (g *greeting) follow(ctx context.Context, p provider.Provider, next recourse) (why, err error) {
	fallback := next == stayOnTCP
	way, o, why, err := g.pick(ctx, p, fallback)
	if why != nil || err != nil {
		return why, err
	} else if o.Error != "" {
		return fmt.Errorf("at the peer: %s", printable(o.Error)), nil
	}
	_, adapter := p.(provider.Pinner)
	met, start, known := AddrPort(g.Info.Remote).Addr(), time.Now(), &g.host.failures
	if adapter && fallback {
		_, why = known.avoid([]path{way}, met, g.PeerID)
	}
	if why == nil {
		if why, err = g.attempt(ctx, p, way, o, next.limit(ctx, g.began), adapter && fallback); err != nil {
			return nil, err
		}
		// What is quickly refused where they have met costs nothing, and may pass.
		if why == nil && adapter {
			known.moves.Add(1)
		} else if adapter && ctx.Err() == nil && (time.Since(start) >= shortAttempt || way.from.IsValid() && !errors.Is(why, errs.ErrMemlock) && !errors.Is(why, context.DeadlineExceeded)) {
			known.add(way, met, g.PeerID, why)
		}
	}
	var result moved
	if why != nil && ctx.Err() != nil {
		return nil, why // the dial was called off, which is no fault of the provider's
	} else if why != nil {
		result.Error = printable(why.Error())
	}
	return why, g.talk.send(ctx, step{Moved: &result})
}

// attempt dials an offer, with errors as for follow.
func (g *greeting) attempt(ctx context.Context, p provider.Provider, way path, o *offer, limit time.Duration, short bool) (why, err error) {
	attempt, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	// The offer gives a port, never a host.
	addr := o.Addr
	if _, port, err := net.SplitHostPort(addr); err == nil && way.from.IsValid() {
		addr = net.JoinHostPort(way.to.String(), port)
	} else if err == nil {
		addr = net.JoinHostPort(hostOf(g.Info.Remote), port)
	}
	var qp provider.QP
	asked, dialled := make(chan struct{}, 1), make(chan error, 1)
	go func() {
		var err error
		qp, err = p.Dial(attempt, addr, provider.Options{Data: g.ticket(o.Token), Retry: g.opts.Retry, CRC: g.opts.CRC, Group: g.opts.Group,
			Local: way.from, Asked: func() { wait.Signal(asked) }})
		dialled <- err
	}()
	for short = short && g.PeerRevision > 0; short; {
		moves := g.host.failures.moves.Load()
		select {
		case why = <-dialled:
			dialled <- why
			short = false
		case <-asked:
		case <-time.After(shortAttempt):
			if moves != g.host.failures.moves.Load() { // it may only be behind those
				continue
			} else if short, err = g.unheard(ctx); short || err != nil {
				if cancel(); <-dialled == nil {
					qp.Close()
				}
				return unreached(addr), err
			}
		}
	}
	if why = <-dialled; why == nil {
		why = g.probe(attempt, qp)
	}
	return why, nil
}

func unreached(addr string) error {
	return errs.New(nil, "check that both adapters are on one fabric and of one kind, and that firewalls pass UDP port 4791 (RoCE) or TCP (iWARP)",
		"the connection request to %s was not answered, and had not arrived after %v", addr, shortAttempt+hearingGrace)
}

// unheard asks the listener whether the request has yet to arrive.
func (g *greeting) unheard(ctx context.Context) (bool, error) {
	if err := g.talk.send(ctx, step{Waiting: &waiting{}}); err != nil {
		return false, err
	}
	w, err := expect(ctx, g.talk, func(s *step) *waiting { return s.Waiting })
	return err == nil && !w.Heard, err
}

// invite is the listener's side of a move. Its errors are as for follow.
func (g *greeting) invite(ctx context.Context, p provider.Provider, _ recourse) (why, err error) {
	host, why, err := g.list(ctx, p)
	if why != nil || err != nil {
		return why, err
	}
	var mismatch atomic.Pointer[error] // which a dialer of another release may be unable to name
	report := func(_ net.Addr, err error) {
		if errors.Is(err, errs.ErrWire) {
			mismatch.CompareAndSwap(nil, &err)
		}
	}
	ln, why := p.Listen(net.JoinHostPort(host, "0"), provider.Options{CRC: g.opts.CRC, Group: g.opts.Group, Report: report})
	if why != nil {
		return why, g.talk.send(ctx, step{Offer: &offer{Error: printable(why.Error())}})
	}
	defer func() {
		_ = ln.Close() // which waits for reports
		if here := mismatch.Load(); here != nil && why != nil && err == nil {
			why = *here
		}
	}()
	token := make([]byte, tokenSize)
	_, _ = rand.Read(token) // never fails
	if err := g.talk.send(ctx, step{Offer: &offer{Addr: ln.Addr().String(), Token: token}}); err != nil {
		return nil, err
	}
	attempt, cancel := context.WithCancel(ctx)
	defer cancel()
	before, admitted := g.Terms, make(chan error, 1)
	heard := make(chan struct{}, 1)
	go func() {
		admitted <- g.admit(attempt, ln, g.ticket(token), heard)
		cancel()
	}()
	result, err := g.outcome(ctx, heard)
	if err == nil && result.Error == "" {
		// That is only its word. Until the verdict it has no cause to say more, or to leave.
		if err = g.talk.until(attempt, func() bool { return g.talk.have }); err == nil {
			err = errHandshake
		} else if errors.Is(err, context.Canceled) || ctx.Err() != nil {
			return nil, <-admitted
		}
	}
	cancel()
	if why = <-admitted; why == nil {
		g.QP.Close()
		g.Terms = before
	}
	if err == nil && (why == nil || errors.Is(why, context.Canceled) || errors.Is(why, errs.ErrPeerLost)) {
		why = fmt.Errorf("at the peer: %s", printable(result.Error))
	}
	return why, err
}

// outcome waits for the dialer's word, and meanwhile tells it once whether its request has been heard.
func (g *greeting) outcome(ctx context.Context, heard <-chan struct{}) (*moved, error) {
	s, err := expect(ctx, g.talk, func(s *step) *step { return s })
	if err != nil {
		return nil, err
	} else if s.Moved != nil {
		return s.Moved, nil
	} else if s.Waiting == nil {
		return nil, errHandshake
	}
	var answer waiting
	select {
	case <-heard:
		answer.Heard = true
	case <-time.After(hearingGrace):
	case <-ctx.Done():
	}
	if err := g.talk.send(ctx, step{Waiting: &answer}); err != nil {
		return nil, err
	}
	return expect(ctx, g.talk, func(s *step) *moved { return s.Moved })
}

// admit accepts the request that bears the token. Only a dialer's own second
// attempt can bear it again, and that is let in only if the first came to nothing.
func (g *greeting) admit(ctx context.Context, ln provider.Listener, token []byte, heard chan struct{}) error {
	var failure error
	for {
		req, err := ln.Next(ctx)
		if err != nil {
			if failure != nil {
				return failure
			}
			return err
		}
		if data := req.Info().Data; len(data) < tokenSize || subtle.ConstantTimeCompare(data[:tokenSize], token) != 1 {
			req.Reject(nil)
			continue
		}
		wait.Signal(heard)
		qp, err := req.Accept(ctx, nil)
		if err == nil {
			err = g.probe(ctx, qp)
		}
		if err == nil {
			return nil
		}
		if failure == nil {
			failure = err
		}
	}
}

func hostOf(a net.Addr) string {
	host, _, _ := net.SplitHostPort(a.String())
	return host
}

package link

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// Host is what the connections of one domain share. Its exported fields are set before Init.
type Host struct {
	handshake.Host
	Regions      *memory.Table
	CloseTimeout time.Duration
	Spin         time.Duration
	Widest       int // as in wire.Env

	env                                     wire.Env
	ledger                                  work.Ledger
	warnedMemlock, warnedRegion, warnedConn atomic.Bool

	mu      sync.Mutex // taken after an engine's
	workers map[*worker]struct{}
	closed  bool
}

// ErrHostClosed is the cause for what meets a closed domain.
var ErrHostClosed = errs.New(net.ErrClosed, "", "the domain is closed")

// Init readies the host.
func (h *Host) Init() {
	h.env.Regions, h.env.Logger, h.env.CloseTimeout, h.env.Widest = h.Regions, h.Logger, h.CloseTimeout, h.Widest
	h.Failed, h.workers = h.ledger.Fail, map[*worker]struct{}{}
}

// WarnHosted reports that an adapter will not take a region.
func (h *Host) WarnHosted(provider string, err error) {
	h.warnSlower(&h.warnedRegion, "weft: a region is hosted, which is slower, because the adapter will not take it", "provider", provider, err)
}

// warnSlower warns once for lack of locked memory, and once for any other cause.
func (h *Host) warnSlower(warned *atomic.Bool, msg, key, value string, err error) {
	level := slog.LevelDebug
	if errors.Is(err, errs.ErrMemlock) {
		warned = &h.warnedMemlock
	}
	if !warned.Swap(true) {
		level = slog.LevelWarn
	}
	h.Logger.Log(context.Background(), level, msg, key, value, "err", err)
}

// passedOver warns of an adapter that a connection does not use, unless that is over loopback.
func (h *Host) passedOver(peer string, info *handshake.Info) {
	for _, p := range info.PassedOver {
		if errors.Is(p.Err, errs.ErrMemlock) || p.Active && info.Device == "" && !handshake.AddrPort(info.Remote).Addr().IsLoopback() {
			h.warnSlower(&h.warnedConn, "weft: a connection does not use the adapter, which is slower", "peer", peer, fmt.Errorf("%s: %w", p.Name, p.Err))
		} else {
			h.Logger.Debug("weft: a provider was passed over", "peer", peer, "provider", p.Name, "err", p.Err)
		}
	}
}

func (h *Host) add(w *worker) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return ErrHostClosed
	}
	h.workers[w] = struct{}{}
	return nil
}

func (h *Host) drop(w *worker) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.workers, w)
}

func (h *Host) snapshot() []*worker {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Keys(h.workers))
}

// Release returns when no connection will touch a retired region again.
func (h *Host) Release(r *memory.Region) {
	var waits []func()
	start := time.Now()
	for _, w := range h.snapshot() {
		if wait := w.release(r, start); wait != nil {
			waits = append(waits, wait)
		}
	}
	for _, wait := range waits {
		wait()
	}
}

// release takes the lock and starts closing a region. It returns a function that waits until
// the worker has done with it, or nil if it has.
func (w *worker) release(r *memory.Region, start time.Time) (wait func()) {
	w.engine.Lock()
	defer w.engine.Leave(nil)
	var users []work.Hold
	var warned []*link
	span := memory.SpanOf(r.Buf)
	note := func(t *work.Ticket) {
		if t.Overlaps(span) {
			users = append(users, t.Hold())
		}
	}
	for l := range w.links.All() {
		if l.wire.Release(r); !l.wire.Released(r, false) {
			warned = append(warned, l)
		}
		if !r.Borrowed || w.host.Regions.Pinned { // an adapter may be using its registration
			for t := range l.port.Tickets() {
				note(t)
			}
		}
	}
	if !r.Borrowed {
		for waiting := range w.inbox.Receives() {
			note(&waiting.Ticket)
		}
	}
	if users == nil && warned == nil {
		return nil
	}
	return func() {
		work.Outlast(&w.engine, users, r.Borrowed, start, w.host.PeerTimeout, func(late bool) bool {
			// An adapter ends the connection over a key that has gone, so its peer gets as long to answer as to stay alive.
			lost := time.Since(start) > work.RegionGrace+w.host.PeerTimeout
			warned = slices.DeleteFunc(warned, func(l *link) bool { return l.wire.Released(r, lost || late && l.port.Adapter == nil) })
			return len(warned) == 0
		})
	}
}

// Stats returns the counters of all the connections that the host has had, and how many are up.
func (h *Host) Stats() (s work.Stats, connected int) {
	for _, w := range h.snapshot() {
		w.engine.Lock()
		for l := range w.links.All() {
			if l.port.Tally(); l.port.Source.Running() {
				connected++
			}
		}
		w.engine.Unlock()
	}
	return h.ledger.Stats(), connected
}

// Close closes every Conn, side by side, and returns their errors. The endpoints have closed.
func (h *Host) Close() []error {
	h.mu.Lock()
	h.closed = true
	h.mu.Unlock()
	conns := h.snapshot()
	failures := make([]error, len(conns))
	var wg sync.WaitGroup
	for i, w := range conns {
		wg.Go(func() { failures[i] = w.closeLink(w.links.First()) })
	}
	wg.Wait()
	return failures
}

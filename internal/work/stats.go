package work

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
)

// Count is a number of things and their bytes.
type Count struct{ Ops, Bytes uint64 }

// Add counts one more.
func (c *Count) Add(bytes int) {
	c.Ops++
	c.Bytes += uint64(bytes)
}

// Causes sort errors: each counts under the first that it matches, or else last.
var Causes = [...]struct {
	Name string
	kind error
}{
	{"auth", errs.ErrAuth}, {"not_durable", errs.ErrNotDurable}, {"access", errs.ErrAccess}, {"range", errs.ErrRange},
	{"truncated", errs.ErrTruncated}, {"peer_lost", errs.ErrPeerLost}, {"wire", errs.ErrWire}, {"memlock", errs.ErrMemlock},
	{"full", errs.ErrFull}, {"rejected", errs.ErrRejected}, {"unsupported", errors.ErrUnsupported},
	{"timeout", context.DeadlineExceeded}, {"canceled", context.Canceled}, {"closed", net.ErrClosed}, {"closed", errs.ErrPeerClosed},
	{"other", nil},
}

// Stats are plain counters, which a connection bumps under the lock that it holds anyway.
type Stats struct {
	Done                 [Flush + 1]Count
	Copies               Count
	Stalls               uint64
	Connects, Reconnects uint64
	Adapter              provider.Counts
	Errors               [len(Causes)]uint64
}

// Fail counts an error.
func (s *Stats) Fail(err error) {
	i := 0
	for Causes[i].kind != nil && !errors.Is(err, Causes[i].kind) {
		i++
	}
	s.Errors[i]++
}

func (s *Stats) merge(t *Stats) {
	sum := func(a *Count, b Count) { a.Ops, a.Bytes = a.Ops+b.Ops, a.Bytes+b.Bytes }
	for i := range s.Done {
		sum(&s.Done[i], t.Done[i])
	}
	sum(&s.Copies, t.Copies)
	s.Adapter.Add(t.Adapter)
	s.Stalls, s.Connects, s.Reconnects = s.Stalls+t.Stalls, s.Connects+t.Connects, s.Reconnects+t.Reconnects
	for i := range s.Errors {
		s.Errors[i] += t.Errors[i]
	}
}

// Ledger holds a domain's totals. It is safe for concurrent use.
type Ledger struct {
	mu    sync.Mutex
	stats Stats
}

// Fail counts an error.
func (l *Ledger) Fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stats.Fail(err)
}

// Stats returns the totals.
func (l *Ledger) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stats
}

// Account is where a connection or an endpoint counts, and how its errors name it.
type Account struct {
	// Stats are the latest counts. They are folded into the totals when somebody asks,
	// and at once where the domain may not find the account later.
	Stats
	Total          *Stats // or nil
	Ledger         *Ledger
	Peer, Provider string
}

// Fold moves the latest counts to the totals.
func (a *Account) Fold() {
	if a.Total != nil {
		a.Total.merge(&a.Stats)
	}
	a.Ledger.mu.Lock()
	defer a.Ledger.mu.Unlock()
	a.Ledger.stats.merge(&a.Stats)
	a.Stats = Stats{}
}

// Wrap places err in an operation.
func (a *Account) Wrap(op string, err error) error {
	return &errs.OpError{Op: op, Peer: a.Peer, Provider: a.Provider, Err: err}
}

// Failure counts an error that a caller will see, and places it in an operation.
func (a *Account) Failure(k Kind, err error) error {
	a.Fail(err)
	a.Fold()
	return a.Wrap(k.String(), err)
}

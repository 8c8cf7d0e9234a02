package memory

import (
	"cmp"
	"iter"
	"log/slog"
	"slices"
	"sync"

	"github.com/weft/weft/internal/wait"
)

// Persist makes ranges of a region durable. Each is an offset and a length.
type Persist func(ranges iter.Seq2[int64, int64]) error

// Syncer persists a durable region for its peers' flushes. Those that arrive
// during one call of its Persist share the next. The first failure is permanent:
// a system may drop the pages that it could not write, and report later syncs as good.
type Syncer struct {
	persist Persist
	logger  *slog.Logger
	wake    chan struct{}
	ended   chan struct{}

	mu      sync.Mutex // taken after an engine's
	waiting []Sync
	verdict Verdict // for every later request, unless it is OK
	closed  bool
}

// Sync is a peer's request to persist the bytes from Off to End.
type Sync struct {
	From     Requester
	Off, End int64
	ID       uint32 // these two are the requester's own
	Value    uint64
}

// Requester is a connection that has asked for syncs.
type Requester interface {
	// Synced gives the verdict on some of them. If wanted is not nil, it may then serve its
	// connection for as long as that is busy and wanted reports false.
	Synced(done []Sync, v Verdict, wanted func() bool)
}

// NewSyncer returns a syncer to put in a region. It must be closed.
func NewSyncer(persist Persist, logger *slog.Logger) *Syncer {
	s := &Syncer{persist: persist, logger: logger, wake: make(chan struct{}, 1), ended: make(chan struct{})}
	go s.run()
	return s
}

// Add queues a request, or returns the verdict that refuses it.
func (s *Syncer) Add(r Sync) Verdict {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return Closed
	}
	if s.verdict == OK {
		s.waiting = append(s.waiting, r)
		wait.Signal(s.wake)
	}
	return s.verdict
}

// Close returns when the requests that were queued have been answered.
func (s *Syncer) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	wait.Signal(s.wake)
	<-s.ended
}

// Running reports whether Persist may still be called.
func (s *Syncer) Running() bool {
	select {
	case <-s.ended:
		return false
	default:
		return true
	}
}

func (s *Syncer) run() {
	defer close(s.ended)
	var batch []Sync
	ranges := func(yield func(off, n int64) bool) { mergeRanges(batch, yield) }
	wanted := func() bool { return len(s.wake) > 0 }
	for closed := false; !closed; {
		<-s.wake
		s.mu.Lock()
		batch, s.waiting = s.waiting, batch[:0]
		v := s.verdict
		closed = s.closed
		s.mu.Unlock()
		if v == OK && slices.ContainsFunc(batch, func(r Sync) bool { return r.Off < r.End }) {
			slices.SortFunc(batch, func(a, b Sync) int { return cmp.Compare(a.Off, b.Off) })
			if err := s.persist(ranges); err != nil {
				s.logger.Error("weft: a region could not be persisted, so all its flushes fail from now on", "err", err)
				s.mu.Lock()
				v, s.verdict = SyncFailed, SyncFailed
				s.mu.Unlock()
			}
		}
		if closed {
			wanted = nil
		}
		answer(batch, v, wanted)
		clear(batch)
	}
}

// mergeRanges yields the bytes of requests that are sorted by offset, each once.
func mergeRanges(rs []Sync, yield func(off, n int64) bool) {
	for i := 0; i < len(rs); {
		off, end := rs[i].Off, rs[i].End
		for i++; i < len(rs) && rs[i].Off <= end; i++ {
			end = max(end, rs[i].End)
		}
		if off < end && !yield(off, end-off) {
			return
		}
	}
}

// answer gives the verdict to neighbours from one connection together.
func answer(batch []Sync, v Verdict, wanted func() bool) {
	for len(batch) > 0 {
		n := 1
		for n < len(batch) && batch[n].From == batch[0].From {
			n++
		}
		if n < len(batch) { // the next request could come from any of them
			wanted = nil
		}
		batch[0].From.Synced(batch[:n], v, wanted)
		batch = batch[n:]
	}
}

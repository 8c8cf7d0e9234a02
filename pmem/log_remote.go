package pmem

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/weft/weft"
	"github.com/weft/weft/pmem/internal/logfile"
)

// OpenLog makes the caller the writer of the log that the replicas hold. It fences
// any earlier writer, drops a torn tail, repairs damage from an intact replica, and
// fills replicas that are empty or behind. Zeroed files are an empty log.
//
// Choosing the writer is the caller's job. The replicas must include more than half of
// those that the log was last opened with, or the error is a [*MissingError]; they then
// become its set. The Remotes stay the caller's to close, after the Log. They may be
// those of an earlier Log, which is then fenced like any other.
//
// After [ErrMissing], [ErrNotLog], [ErrMismatch], [ErrCorrupt] or [ErrNoSpace] no file has changed,
// and if their headers alone show the cause, nobody has been fenced. A server that cannot persist is
// refused with [weft.ErrNotDurable]. ctx limits only this call.
func OpenLog(ctx context.Context, replicas ...*Remote) (*Log, error) {
	return OpenLogWithout(ctx, nil, replicas...)
}

// OpenLogWithout is OpenLog that gives up missing replicas, named as in [MissingError].Addrs.
// Records that only they have are lost. So use it only if you know that no writer has used
// them without the replicas that are given.
func OpenLogWithout(ctx context.Context, lost []string, replicas ...*Remote) (*Log, error) {
	stores := make([]store, len(replicas))
	for i, r := range replicas {
		if r == nil {
			return nil, logError("open log", errors.New("a replica is nil; pass one from Dial"))
		}
		stores[i] = &remoteStore{remoteSource: remoteSource{r}}
		if err := checkReplica(r, replicas[:i]); err != nil {
			return nil, logError("open log", &ReplicaError{Index: i, Addr: stores[i].name(), Err: err})
		}
	}
	return openLog(ctx, stores, lost...)
}

// checkReplica refuses what is bound to fail, before it costs the last writer its place.
func checkReplica(r *Remote, others []*Remote) error {
	switch {
	case slices.ContainsFunc(others, func(other *Remote) bool { return other.region == r.region }):
		return errors.New("it is given twice; each needs a server and a file of its own")
	case r.rpma == nil && r.refusal != nil:
		return notDurable(r.refusal)
	case r.info.Size < MinLogSize && r.noLog == nil:
		return failure(weft.ErrRange, "it has %d bytes, and a log needs at least %d; use a larger file", r.info.Size, MinLogSize)
	}
	return r.noLog
}

// A tenancy fences the Logs that share one Remote, which its server cannot tell apart.
type tenancy struct {
	mu      sync.Mutex
	holder  *remoteStore
	writing bool  // a batch is under way, perhaps an earlier holder's
	idle    event // it has ended
}

var errSuperseded = failure(ErrFenced, "fenced: the log has been opened again on this connection; use the later Log")

// A remoteStore is one Log's use of a Remote.
type remoteStore struct {
	remoteSource
	batch *batch // nil if start was refused
}

func (s *remoteStore) unclaimed() logfile.Source { return s.remoteSource }

func (s *remoteStore) claim(ctx context.Context) error {
	if err := s.Remote.claim(ctx); err != nil {
		return err
	}
	t := &s.tenancy
	t.mu.Lock()
	var idle <-chan struct{}
	if t.holder = s; t.writing {
		idle = t.idle.next()
	}
	t.mu.Unlock()
	if idle == nil {
		return nil
	}
	select {
	case <-idle:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *remoteStore) held() bool {
	s.tenancy.mu.Lock()
	defer s.tenancy.mu.Unlock()
	return s.tenancy.holder == s
}

// Read fails if a later Log may have written during it.
func (s *remoteStore) Read(ctx context.Context, p []byte, off int64) error {
	err := s.Remote.Read(ctx, p, off)
	if !s.held() {
		return errSuperseded
	}
	return err
}

func (s *remoteStore) flush(ctx context.Context, off, n int64) error {
	if s.info.FlushMethod == byCPU {
		return s.Flush(ctx, off, n, weft.Persistent)
	}
	// An adapter vouches only for its own writes, and an earlier writer's may have
	// come over TCP, into the server's caches. So they are written again.
	buf := make([]byte, min(n, copyChunk))
	for end := off + n; off < end; off += copyChunk {
		p := buf[:min(end-off, copyChunk)]
		if err := s.Read(ctx, p, off); err != nil {
			return err
		}
		s.start(ctx, piece{p, off})
		if err := s.wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *remoteStore) start(ctx context.Context, pieces ...piece) {
	t := &s.tenancy
	t.mu.Lock()
	held := t.holder == s
	t.writing = t.writing || held
	t.mu.Unlock()
	if s.batch = nil; held {
		s.batch = s.Remote.start(ctx, pieces...)
	}
}

func (s *remoteStore) ready(ctx context.Context) bool { return s.batch == nil || s.batch.ready(ctx) }

// abandon ends the connection if a write is waiting for it.
func (s *remoteStore) abandon() {
	s.tenancy.mu.Lock()
	stuck := s.tenancy.holder == s && s.tenancy.writing
	s.tenancy.mu.Unlock()
	if stuck {
		s.conn.Abort()
	}
}

func (s *remoteStore) wait(ctx context.Context) error {
	if s.batch == nil {
		return errSuperseded
	}
	err := s.batch.wait(ctx)
	t := &s.tenancy
	t.mu.Lock()
	defer t.mu.Unlock()
	t.writing = false
	t.idle.signal()
	return err
}

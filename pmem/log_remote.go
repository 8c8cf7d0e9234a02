package pmem

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/weft/weft"
)

// OpenLog makes the caller the writer of the log that the replicas hold. It fences
// any earlier writer, drops a torn tail, repairs damage from an intact replica, and
// fills replicas that are empty or behind. Zeroed files are an empty log.
//
// Choosing the writer is the caller's job, and so is passing at least one replica
// that the last writer was using. The Remotes stay the caller's to close, after the
// Log. They may be those of an earlier Log, which is then fenced like any other.
//
// After [ErrNotLog], [ErrMismatch], [ErrCorrupt] or [ErrNoSpace] no file has changed.
// A server that cannot persist is refused with [weft.ErrNotDurable]. ctx limits only
// this call.
func OpenLog(ctx context.Context, replicas ...*Remote) (*Log, error) {
	stores := make([]store, len(replicas))
	for i, r := range replicas {
		if err := checkReplica(r, replicas[:i]); err != nil {
			return nil, logError("open log", err)
		}
		stores[i] = &remoteStore{remoteSource: remoteSource{r}}
	}
	return openLog(ctx, stores)
}

// checkReplica refuses what is bound to fail, before it costs the last writer its place.
func checkReplica(r *Remote, others []*Remote) error {
	if r == nil {
		return errors.New("a replica is nil; pass one from Dial")
	}
	name := remoteSource{r}.name()
	for _, other := range others {
		if other.region == r.region {
			return fmt.Errorf("replica %s is given twice; each needs a server and a file of its own", name)
		}
	}
	switch {
	case r.rpma != nil:
		return failure(errors.ErrUnsupported, "replica %s: librpma's wire cannot fence a writer; use WireWeft on both sides", name)
	case r.refusal != nil:
		return fmt.Errorf("replica %s: %w", name, notDurable(r.refusal))
	}
	return nil
}

// Records is [File.Records] for the server's file. It does not disturb the writer,
// but on an adapter cancelling it can end r's connection. If a Log is using r, call [Log.Records].
func (r *Remote) Records(ctx context.Context, from int64) iter.Seq2[Record, error] {
	src := remoteSource{r}
	return recordsOf(ctx, src.name(), src, from)
}

// LogInfo is [File.LogInfo] for the server's file.
func (r *Remote) LogInfo(ctx context.Context) (LogInfo, error) {
	src := remoteSource{r}
	info, err := logInfo(ctx, src)
	return info, logError("read log "+src.name(), err)
}

// remoteSource reads a server's file.
type remoteSource struct{ *Remote }

func (s remoteSource) Size() int64  { return s.info.Size }
func (s remoteSource) name() string { return fmt.Sprint(s.info.Conn.RemoteAddr) }

// A tenancy fences the Logs that share one Remote, which its server cannot tell apart.
type tenancy struct {
	mu      sync.Mutex
	holder  *remoteStore
	writing bool          // a batch is under way, perhaps an earlier holder's
	idle    chan struct{} // closed when it ends; made on demand
}

var errSuperseded = failure(ErrFenced, "fenced: the log has been opened again on this connection; use the later Log")

// A remoteStore is one Log's use of a Remote.
type remoteStore struct {
	remoteSource
	batch *batch // nil if start was refused
}

func (s *remoteStore) claim(ctx context.Context) error {
	if err := s.Remote.claim(ctx); err != nil {
		return err
	}
	t := &s.tenancy
	t.mu.Lock()
	if t.holder = s; t.writing && t.idle == nil {
		t.idle = make(chan struct{})
	}
	idle := t.idle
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

// Read fails if a later Log may have written during it.
func (s *remoteStore) Read(ctx context.Context, p []byte, off int64) error {
	err := s.Remote.Read(ctx, p, off)
	s.tenancy.mu.Lock()
	defer s.tenancy.mu.Unlock()
	if s.tenancy.holder != s {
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

func (s *remoteStore) wait(ctx context.Context) error {
	if s.batch == nil {
		return errSuperseded
	}
	err := s.batch.wait(ctx)
	t := &s.tenancy
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.writing = false; t.idle != nil {
		close(t.idle)
		t.idle = nil
	}
	return err
}

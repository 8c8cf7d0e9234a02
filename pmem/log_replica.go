package pmem

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/weft/weft/pmem/internal/logfile"
)

// A store is the file under one replica of a log.
type store interface {
	logfile.Source
	name() string
	// unclaimed reads the file whoever is using it.
	unclaimed() logfile.Source
	// claim makes the caller the only user. From its return every call on an earlier
	// claimant's store fails, and none of that one's writes can land.
	claim(ctx context.Context) error
	// flush makes a range durable, whoever wrote it.
	flush(ctx context.Context, off, n int64) error
	// start begins to write pieces and make them durable. Exactly one wait
	// must follow, before the next start. Until it returns, the pieces are in use.
	start(ctx context.Context, pieces ...piece)
	// ready waits until wait would return at once. If ctx ends first it reports false, and the writes go on.
	ready(ctx context.Context) bool
	wait(ctx context.Context) error
	// mark hands a mark to the file's readers. The zero Mark says that the writer has finished.
	mark(ctx context.Context, m logfile.Mark)
}

// A replica is a store with its header.
type replica struct {
	store
	index  int
	header *logfile.Header
	pieces []piece
}

// blame names the replica in an error, if there is one and it names none yet.
func (r *replica) blame(err error) error {
	if _, named := errors.AsType[*ReplicaError](err); named || err == nil {
		return err
	}
	return &ReplicaError{Index: r.index, Addr: r.name(), Err: err}
}

// startRecords begins to write the bytes that belong at pos.
func (r *replica) startRecords(ctx context.Context, p []byte, pos int64) {
	for r.pieces = r.pieces[:0]; len(p) > 0; {
		off, run := r.header.Locate(pos, int64(len(p)))
		r.pieces, p, pos = append(r.pieces, piece{p[:run], off}), p[run:], pos+run
	}
	r.start(ctx, r.pieces...)
	clear(r.pieces)
}

// putRecords makes the bytes that belong at pos durable.
func (r *replica) putRecords(ctx context.Context, p []byte, pos int64) error {
	r.startRecords(ctx, p, pos)
	return r.wait(ctx)
}

// putHeader makes an image of the header durable.
func (r *replica) putHeader(ctx context.Context, image []byte) error {
	r.start(ctx, piece{p: image})
	return r.wait(ctx)
}

// putState makes s the replica's durable state.
func (r *replica) putState(ctx context.Context, s logfile.State) error {
	return r.putHeader(ctx, r.header.Update(s))
}

// inParallel calls f for all items at once, and returns the first error in their order.
func inParallel[T any](items []T, f func(T) error) error {
	errs := make([]error, len(items))
	var wg sync.WaitGroup
	for i, item := range items {
		wg.Go(func() { errs[i] = f(item) })
	}
	wg.Wait()
	return cmp.Or(errs...)
}

package pmem

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/pmem/internal/logfile"
)

// MinLogSize is the length of the smallest file that can hold a log. Of any file, 8 KiB
// are the log's header, and each record takes 32 bytes and its length rounded up to 8.
const MinLogSize = logfile.MinSize

// closeLimit is how long Close waits with nothing moving, for replicas that do not finish their syncs.
const closeLimit = time.Minute

// A Log is the one writer of a log of records, which is kept on one or more
// replicas. docs/log.md is its manual.
//
// Once a write to any replica has failed, every call fails with that cause, a [*ReplicaError].
// Open the log again, with the replicas that are left or with a replacement.
type Log struct {
	replicas []*replica
	rings    []logfile.Ring // theirs
	writer   uint64
	salt     uint64
	capacity int64  // the smallest replica's
	remedy   string // for a lack of space
	reserve  int64  // the least by which the horizon moves

	// Writes use this context and not a caller's, which could end the connections
	// that other callers need.
	ctx   context.Context
	abort context.CancelCauseFunc

	// turn is held while writing to the replicas, and guards their headers.
	turn    chan struct{}
	started bool // this writer's term is in the headers

	busy     sync.WaitGroup // the goroutines that use the replicas
	closing  sync.Once
	closeErr error

	mu         sync.Mutex
	state      logfile.State // as in the headers, but for Ring and Self; changed only with turn too
	end        int64         // of the durable records; changed only with turn too
	next       int64         // of those and the queued ones
	changed    event         // end has moved, or the log is no longer usable
	pending    *group        // takes new appends; nil if there are none
	spare      []byte
	committing bool
	closed     bool
	failed     error
}

func openLog(ctx context.Context, stores []store, without ...string) (*Log, error) {
	replicas, err := recoverLog(ctx, stores, without)
	if err != nil {
		return nil, logError("open log", err)
	}
	s := replicas[0].header.State
	l := &Log{
		replicas: replicas, writer: logfile.Random(), salt: s.Salt, capacity: math.MaxInt64, reserve: minReserve,
		turn: make(chan struct{}, 1), state: s, end: s.Committed, next: s.Committed,
	}
	room := int64(math.MaxInt64)
	for _, r := range replicas {
		l.capacity, l.rings, room = min(l.capacity, r.header.Capacity), append(l.rings, r.header.Ring), min(room, logfile.CapacityOf(r.Size()))
		r.mark(ctx, r.header.Mark(l.end))
	}
	if l.remedy = "trim it, or use larger files"; l.capacity < room {
		l.remedy = "it has been enlarged too often to use all of its files, so trim most of it and open it again, or put new files in their place"
	}
	l.ctx, l.abort = context.WithCancelCause(context.Background())
	return l, nil
}

// Append adds records to the log, next to each other and in order, and returns nil
// once they are durable on every replica. end is the position that follows them, or
// with no records the end of all earlier appends. Concurrent calls share one write and
// one flush. The records are the caller's again on return.
//
// An append is all or nothing, also across a crash, and takes at most 1 GiB.
//
// After [ErrNoSpace] or [weft.ErrRange] nothing was appended. If ctx ends, the append
// may still go ahead; either way the log stays usable. After any other error the
// records may or may not be there when the log is next opened.
func (l *Log) Append(ctx context.Context, recs ...[]byte) (end int64, err error) {
	g, end, first, err := l.enqueue(ctx, recs)
	if err != nil {
		return 0, logError("append", err)
	}
	if done := first && l.commitAlone(ctx); !done && !g.wait(ctx) {
		return 0, fmt.Errorf("pmem: append: %w; the outcome is unknown, and the records may yet be appended", ctx.Err())
	}
	if g.err != nil {
		return 0, fmt.Errorf("pmem: append: the outcome is unknown until the log is opened again: %w", g.err)
	}
	return end, nil
}

// enqueue gives the records their place, in the group that it returns. If nothing
// was being committed they are first, and the caller must see to that.
func (l *Log) enqueue(ctx context.Context, recs [][]byte) (_ *group, end int64, first bool, err error) {
	var size int64
	for _, rec := range recs {
		size += logfile.Size(len(rec))
	}
	switch {
	case size > l.capacity:
		return nil, 0, false, failure(ErrNoSpace, "no space: %d bytes are more than the whole log holds, which is %d; use larger files", size, l.capacity)
	case size > logfile.MaxAppend:
		return nil, 0, false, failure(weft.ErrRange, "%d bytes are more than the %d of one append; split them", size, logfile.MaxAppend)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		if err := cmp.Or(l.unusable(), ctx.Err()); err != nil {
			return nil, 0, false, err
		}
		if free := l.state.Head + l.capacity - l.next; size > free {
			return nil, 0, false, failure(ErrNoSpace, "no space: %d bytes are needed, and the log has %d of %d free; %s", size, free, l.capacity, l.remedy)
		}
		if l.pending == nil || len(l.pending.buf) < fullGroup {
			break
		}
		taken := l.pending.taken.next()
		l.mu.Unlock()
		select {
		case <-taken:
		case <-ctx.Done():
		}
		l.mu.Lock()
	}

	if l.pending == nil {
		l.pending, l.spare = &group{start: l.next, buf: l.spare, done: make(chan struct{})}, nil
	}
	l.pending.add(l.salt, l.writer, size, recs)
	l.next += size
	if first = !l.committing; first {
		l.committing = true
		l.busy.Add(1)
	}
	return l.pending, l.next, first, nil
}

// unusable says why the log takes no more calls. The caller holds mu.
func (l *Log) unusable() error {
	switch {
	case l.closed:
		return errLogClosed
	case l.failed != nil:
		return fmt.Errorf("the log must be opened again: %w", l.failed)
	}
	return nil
}

// Trim drops the records before a position, and returns nil once that is durable on
// every replica and their space is free. The position is a record's, or an end that
// Append returned; any other gives [weft.ErrRange]. One that has been trimmed already
// does nothing. If ctx ends, the trim may still go ahead. After any other error, even
// [ErrFenced], it takes effect if the log is opened with a replica that it reached.
func (l *Log) Trim(ctx context.Context, before int64) error {
	v, err := l.view()
	switch {
	case err != nil:
	case before < 0 || before > v.end:
		err = positionError(before, v.end)
	case before > v.state.Head:
		err = l.exclusively(ctx, func() error { return l.trim(before) })
	}
	return logError("trim", err)
}

func (l *Log) trim(before int64) error {
	s := l.state
	if before <= s.Head {
		return nil
	}
	if before < l.end {
		if err := l.checkPosition(before); err != nil {
			return err
		}
	}
	s.Head = before
	if !l.started {
		return l.fail(l.checkpoint(s, l.end))
	}
	return l.fail(l.checkpoint(s, l.horizonAfter(before, l.end)))
}

// checkPosition makes sure that some replica has a record at pos. The caller has the turn.
func (l *Log) checkPosition(pos int64) error {
	for _, r := range l.replicas {
		if _, ok, err := logfile.NewCursor(r, r.header.State, l.end).Frame(l.ctx, pos); ok || err != nil {
			return l.fail(r.blame(err))
		}
	}
	return positionError(pos, l.end)
}

// begin admits a use of the replicas, which Close waits for until busy.Done.
func (l *Log) begin(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := cmp.Or(l.unusable(), ctx.Err())
	if err == nil {
		l.busy.Add(1)
	}
	return err
}

// exclusively calls f with the turn. It does not wait for f beyond the end of ctx.
func (l *Log) exclusively(ctx context.Context, f func() error) error {
	if err := l.begin(ctx); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() {
		defer l.busy.Done()
		done <- l.withTurn(f)
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// withTurn calls f with the turn, unless the log has failed.
func (l *Log) withTurn(f func() error) error {
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	if l.failed != nil { // which is set only with the turn
		return l.failed
	}
	return f()
}

// fail ends the log if err is not nil, and returns it. The caller has the turn.
func (l *Log) fail(err error) error {
	if err != nil {
		l.mu.Lock()
		l.failed = err
		l.changed.signal()
		l.mu.Unlock()
	}
	return err
}

// Close finishes the appends in progress, and marks the end of the log, so that
// damage to its last records cannot be taken for an interrupted append. If the log has
// failed, it returns that cause. Records that Append acknowledged are durable whatever Close returns.
// It leaves the Remotes open, unless it has to give up on one after a minute without progress.
// Later calls give [net.ErrClosed].
func (l *Log) Close() error {
	l.closing.Do(func() {
		l.mu.Lock()
		l.closed = true
		l.changed.signal()
		l.mu.Unlock()
		defer l.abort(errLogClosed)
		go l.limitClosing()
		l.busy.Wait()
		l.closeErr = logError("close log", l.withTurn(func() error {
			if l.state.Committed == l.state.Horizon {
				return nil
			}
			return l.checkpoint(l.state, l.end)
		}))
		for _, r := range l.replicas {
			if l.closeErr == nil {
				r.mark(l.ctx, logfile.Mark{})
			} else if s, ok := r.store.(*remoteStore); ok { // the last mark may be all that confirms the last group
				s.sendOwed(l.ctx)
			}
		}
	})
	return l.closeErr
}

// limitClosing aborts the log once no replica's connection has got on for closeLimit.
func (l *Log) limitClosing() {
	progress := func() (sum uint64) {
		for _, r := range l.replicas {
			if s, ok := r.store.(*remoteStore); ok {
				sum += s.conn.Progress()
			}
		}
		return sum
	}
	const looks = 6
	for last, still := progress(), 0; still < looks; still++ {
		select {
		case <-l.ctx.Done():
			return
		case <-time.After(closeLimit / looks):
		}
		if now := progress(); now != last {
			last, still = now, -1
		}
	}
	l.abort(fmt.Errorf("a replica has not answered in %v", closeLimit))
	for _, r := range l.replicas { // for an Append that waits under its own context
		if s, ok := r.store.(*remoteStore); ok {
			s.abandon()
		}
	}
}

package pmem

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/weft/weft/pmem/internal/logfile"
)

const (
	// fullGroup is the length at which a group takes no more appends, and they wait.
	fullGroup = 8 << 20
	// The horizon is kept ahead of the end by the length of the live log, within these
	// bounds. Moving it costs a flush, and recovery reads up to it.
	minReserve, maxReserve = 1 << 20, 64 << 20
	// maxLinger is the longest that a group is held back for appends to join it.
	maxLinger = 200 * time.Microsecond
)

// A group is the appends that share one write and one flush.
type group struct {
	start   int64
	buf     []byte
	appends int
	taken   event         // it has stopped being pending
	done    chan struct{} // closed once err is set
	err     error
}

func (g *group) add(salt, writer uint64, size int64, recs [][]byte) {
	g.buf = slices.Grow(g.buf, int(size))
	for i, rec := range recs {
		f := logfile.Frame{Pos: g.end(), Group: g.start, Writer: writer, Last: i == len(recs)-1}
		g.buf = logfile.AppendRecord(g.buf, salt, f, rec)
	}
	g.appends++
}

func (g *group) end() int64 { return g.start + int64(len(g.buf)) }

// wait reports whether the group is done, and false if ctx ends first.
func (g *group) wait(ctx context.Context) bool {
	select {
	case <-g.done:
		return true
	case <-ctx.Done():
		return false
	}
}

// commitAlone commits the pending group on the goroutine of its first Append, which saves two thread
// wake-ups, and reports whether the group is done. Whatever could outlast ctx it leaves to another goroutine.
func (l *Log) commitAlone(ctx context.Context) bool {
	g, began := l.takePlain(), time.Now()
	if g == nil {
		go l.commitAll()
		return false
	}
	l.startGroup(g)
	finish := func() (expected int) {
		g.err = l.fail(l.finishGroup(g, false))
		<-l.turn
		return l.release(g)
	}
	if slices.ContainsFunc(l.replicas, func(r *replica) bool { return !r.ready(ctx) }) {
		go func() { l.carryOn(finish(), began) }()
		return false
	}
	expected := finish()
	l.mu.Lock()
	more := expected > 1 || l.pending != nil
	l.committing = more
	l.mu.Unlock()
	if more {
		go l.carryOn(expected, began)
	} else {
		l.busy.Done()
	}
	return true
}

// takePlain takes the turn and the pending group, if the turn is free and the group needs no change to the header.
func (l *Log) takePlain() *group {
	select {
	case l.turn <- struct{}{}:
	default:
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if g := l.pending; l.failed != nil || !l.started || len(g.buf) == 0 || g.end() > l.state.Horizon {
		<-l.turn
		return nil
	}
	return l.takeLocked()
}

func (l *Log) carryOn(expected int, began time.Time) {
	l.linger(expected, began)
	l.commitAll()
}

// commitAll commits groups, one at a time, until none is pending.
func (l *Log) commitAll() {
	defer l.busy.Done()
	for g := l.take(); g != nil; g = l.take() {
		began := time.Now()
		g.err = l.withTurn(func() error { return l.fail(l.commit(g)) })
		l.linger(l.release(g), began)
	}
}

// release lets a group's appends return, and says how many the next may expect.
func (l *Log) release(g *group) (expected int) {
	l.mu.Lock()
	if cap(g.buf) <= 2*fullGroup {
		l.spare = g.buf[:0]
	}
	expected = g.appends + l.queued()
	l.mu.Unlock()
	close(g.done)
	return expected
}

func (l *Log) take() *group {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.takeLocked()
}

func (l *Log) takeLocked() (g *group) {
	g, l.pending = l.pending, nil
	if l.committing = g != nil; g != nil {
		g.taken.signal()
	}
	return g
}

// queued returns how many appends are pending. The caller holds mu.
func (l *Log) queued() int {
	if l.pending == nil {
		return 0
	}
	return l.pending.appends
}

// linger gives the callers that a commit has released a moment to come back. Without
// it they would miss the next group, and busy writers would settle into two halves
// that take turns.
func (l *Log) linger(expected int, commitBegan time.Time) {
	if expected == 1 {
		return
	}
	limit := min(time.Since(commitBegan)/3, maxLinger)
	// The count of rounds ends it where the clock is simulated.
	for began, rounds := time.Now(), 0; rounds < 1<<12 && time.Since(began) < limit; rounds++ {
		runtime.Gosched()
		l.mu.Lock()
		ready := l.queued() >= expected
		l.mu.Unlock()
		if ready {
			return
		}
	}
}

// commit makes a group durable on every replica. The caller has the turn.
func (l *Log) commit(g *group) error {
	if len(g.buf) == 0 {
		return nil
	}
	s, first := l.state, !l.started
	if first {
		s.Terms, l.started = s.WithTerm(logfile.Term{Start: g.start, Writer: l.writer}), true
	}
	if first || g.end() > s.Horizon {
		if err := l.checkpoint(s, l.horizonAfter(s.Head, g.end())); err != nil {
			return err
		}
	}
	l.startGroup(g)
	return l.finishGroup(g, first)
}

func (l *Log) startGroup(g *group) {
	for _, r := range l.replicas {
		r.startRecords(l.ctx, g.buf, g.start)
	}
}

// finishGroup waits until a group is durable, and tells the readers. First says that it is this writer's first.
func (l *Log) finishGroup(g *group, first bool) error {
	if err := l.waitAll(); err != nil {
		return err
	}
	if first { // see recovery
		s := l.state
		s.Committed = g.end()
		if err := l.putState(s); err != nil {
			return err
		}
	}
	for _, r := range l.replicas {
		r.mark(l.ctx, r.header.Mark(g.end()))
	}
	l.mu.Lock()
	l.end = g.end()
	l.changed.signal()
	l.mu.Unlock()
	return nil
}

func (l *Log) horizonAfter(head, end int64) int64 {
	return min(end+min(max(end-head, l.reserve), maxReserve), head+l.capacity)
}

// checkpoint writes s with a new horizon, and with all that is durable marked
// committed. The caller has the turn.
func (l *Log) checkpoint(s logfile.State, horizon int64) error {
	s.Committed, s.Horizon = l.end, horizon
	return l.putState(s)
}

func (l *Log) putState(s logfile.State) error {
	for _, r := range l.replicas {
		s.Ring, s.Self = r.header.Ring, r.header.Self
		r.start(l.ctx, piece{p: r.header.Update(s)})
	}
	if err := l.waitAll(); err != nil {
		return err
	}
	l.mu.Lock()
	l.state = s
	l.mu.Unlock()
	return nil
}

// waitAll waits for every replica, even after one has failed: they use its buffer.
func (l *Log) waitAll() (err error) {
	for _, r := range l.replicas {
		err = cmp.Or(err, r.blame(r.wait(l.ctx)))
	}
	if err != nil {
		return cmp.Or(context.Cause(l.ctx), err)
	}
	return nil
}

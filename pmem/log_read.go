package pmem

import (
	"bytes"
	"context"
	"errors"
	"iter"

	"github.com/weft/weft/pmem/internal/logfile"
)

// A Record is an entry of a log.
type Record struct {
	Pos  int64  // never changes and is never 0; later records have greater ones
	Data []byte // the caller's to keep
}

// End returns the position of the record that follows r.
func (r Record) End() int64 { return r.Pos + logfile.Size(len(r.Data)) }

// LogInfo describes one replica of a log.
type LogInfo struct {
	Start    int64 // the position of the oldest record kept
	End      int64 // the position after the newest
	Capacity int64 // the most that End-Start can be
	// Confirmed is the position up to which records are known to have been durable
	// on all replicas. It is End unless a writer is at work, or did not close the log.
	Confirmed int64
	// Torn is how many bytes past End are known to be left of an unfinished append.
	Torn int64
	// HeaderDamaged reports that only one of the header's two copies is intact.
	// OpenLog restores the other.
	HeaderDamaged bool
}

// Records yields the records of the log in the file, from a position to the end as
// it is when the loop begins. from is 0 for the oldest record kept, a record's Pos,
// or an end that Append returned. An error ends the sequence: [ErrNotLog], a
// [*CorruptError], [ErrTrimmed], or [weft.ErrRange] for any other position.
//
// It changes nothing, and a writer may be at work. Every record is durable in this file: it syncs those
// after [LogInfo].Confirmed first. They may still be dropped if the log is next opened without this replica.
func (f *File) Records(ctx context.Context, from int64) iter.Seq2[Record, error] {
	return recordsOf(ctx, fileSource{f}, from)
}

// Follow is Records that waits for more at the end, until ctx ends, which is then its error. It yields a record
// once that is durable on every replica, so none is ever taken back. After MapReadOnly it looks every 10 ms.
func (f *File) Follow(ctx context.Context, from int64) iter.Seq2[Record, error] {
	return follow(ctx, fileSource{f}, from)
}

// LogInfo finds the bounds of the log in the file. It changes nothing, and refuses
// a file as Records does, but does not check the records.
func (f *File) LogInfo(ctx context.Context) (LogInfo, error) { return logInfo(ctx, fileSource{f}) }

// Records is [File.Records] for the server's file. It does not disturb the writer,
// but on an adapter cancelling it can end r's connection. If a Log is using r, call [Log.Records].
func (r *Remote) Records(ctx context.Context, from int64) iter.Seq2[Record, error] {
	return recordsOf(ctx, remoteSource{r}, from)
}

// Follow is [File.Follow] for the server's file, whose server sends new records as they become durable.
func (r *Remote) Follow(ctx context.Context, from int64) iter.Seq2[Record, error] {
	return follow(ctx, remoteSource{r}, from)
}

// LogInfo is [File.LogInfo] for the server's file.
func (r *Remote) LogInfo(ctx context.Context) (LogInfo, error) { return logInfo(ctx, remoteSource{r}) }

func logInfo(ctx context.Context, src logSource) (LogInfo, error) {
	s, err := src.inspect(ctx)
	if err != nil {
		return LogInfo{}, logError("read log "+src.name(), err)
	}
	return LogInfo{
		Start: s.Head, End: s.durableEnd(), Capacity: s.Capacity, Confirmed: s.tail.Committed,
		Torn: s.tail.Debris - s.durableEnd(), HeaderDamaged: !s.Blank() && !s.Whole(),
	}, nil
}

func (s snapshot) durableEnd() int64 {
	if s.unsynced != nil {
		return s.tail.Committed
	}
	return s.tail.End
}

// finalEnd is the end of the records that no later writer can drop.
func (s snapshot) finalEnd() int64 {
	if s.KeepsTail() {
		return s.durableEnd()
	}
	return s.tail.Committed
}

// sequence adapts a walk, which returns nil if it is stopped.
func sequence(op string, walk func(visit func(Record) bool) error) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if err := walk(func(r Record) bool { return yield(r, nil) }); err != nil {
			yield(Record{}, logError(op, err))
		}
	}
}

// recordsOf reads one replica, which it has not claimed.
func recordsOf(ctx context.Context, src logSource, from int64) iter.Seq2[Record, error] {
	return sequence("read log "+src.name(), func(visit func(Record) bool) error {
		s, err := src.inspect(ctx)
		if err != nil {
			return err
		}
		end := s.durableEnd()
		if from > end && !s.Blank() { // or a writer has reused the space since the header was read
			if now, err := readHeader(ctx, src); err == nil && now.Head > from {
				return trimmedError(from, now.Head)
			}
		}
		c := logfile.NewCursor(src, s.State, end)
		err = walk(ctx, c, s.Head, end, from, visit, func(pos int64) (Record, int64, error) {
			now, err := readHeader(ctx, src)
			switch {
			case err != nil:
				return Record{}, 0, err
			case now.Head > pos:
				return Record{}, now.Head, nil
			case s.Filling:
				return Record{}, 0, errHalfFilled
			case pos >= s.tail.Committed && pos != from: // a new writer has dropped the tail
				return Record{}, 0, errStopped
			}
			return Record{}, 0, diagnose(ctx, c, pos, from)
		})
		switch {
		case err != nil:
			return unlessStopped(err)
		case s.Filling:
			return errHalfFilled
		}
		return s.unsynced
	})
}

// errStopped ends a walk early, with nothing wrong.
var errStopped = errors.New("stopped")

func unlessStopped(err error) error {
	if errors.Is(err, errStopped) {
		return nil
	}
	return err
}

// walk visits the records from a position to end. For one that c cannot read it asks
// missing, which returns the record, or a head that has moved past it, or an error.
func walk(ctx context.Context, c *logfile.Cursor, head, end, from int64, visit func(Record) bool,
	missing func(pos int64) (r Record, head int64, err error),
) error {
	pos, oldest := from, from == 0
	switch {
	case oldest:
		pos = head
	case from < logfile.Origin || from > end || from%logfile.Align != 0:
		return positionError(from, end)
	case from < head:
		return trimmedError(from, head)
	}
	for pos < end {
		if err := ctx.Err(); err != nil {
			return err
		}
		f, raw, err := c.Record(ctx, pos)
		if err != nil {
			return err
		}
		var r Record
		if raw != nil {
			r = Record{Pos: pos, Data: bytes.Clone(f.Data(raw))}
		} else if r, head, err = missing(pos); err != nil {
			return err
		}
		switch {
		case r.Pos == 0 && oldest:
			pos = head
		case r.Pos == 0:
			return trimmedError(pos, head)
		case !visit(r):
			return errStopped
		default:
			pos, oldest = r.End(), false
		}
	}
	return nil
}

// diagnose says why there is no record at pos, in a walk that was asked to start at from.
func diagnose(ctx context.Context, c *logfile.Cursor, pos, from int64) error {
	if pos == from {
		if inside, err := c.Inside(ctx, pos); err != nil {
			return err
		} else if inside {
			return positionError(pos, pos)
		}
	}
	next, err := c.NextIntact(ctx, pos)
	if err != nil {
		return err
	}
	return &CorruptError{Pos: pos, Next: next}
}

// A logView is what a Log held at one moment.
type logView struct {
	state logfile.State
	end   int64
}

func (l *Log) view() (logView, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return logView{l.state, l.end}, l.unusable()
}

// uncancelled reads to the end whatever becomes of the caller's context, since on an
// adapter to cancel a read can end the connection that appends need.
type uncancelled struct {
	*replica
	log *Log
}

func (u uncancelled) Read(ctx context.Context, p []byte, off int64) error {
	if err := u.log.begin(ctx); err != nil {
		return err
	}
	defer u.log.busy.Done()
	return u.blame(u.replica.Read(u.log.ctx, p, off))
}

func (l *Log) cursor(i int, v logView) *logfile.Cursor {
	v.state.Ring = l.rings[i]
	return logfile.NewCursor(uncancelled{l.replicas[i], l}, v.state, v.end)
}

// Records yields the records that are durable on every replica when the loop begins,
// from a position on, as [File.Records] does. The loop may call Append and Trim.
//
// It reads the first replica. A record that has been damaged there since OpenLog is
// taken from another, and repaired.
func (l *Log) Records(ctx context.Context, from int64) iter.Seq2[Record, error] {
	return sequence("read log", func(visit func(Record) bool) error {
		v, err := l.view()
		if err != nil {
			return err
		}
		return unlessStopped(l.walk(ctx, v, from, visit))
	})
}

func (l *Log) walk(ctx context.Context, v logView, from int64, visit func(Record) bool) error {
	c := l.cursor(0, v)
	return walk(ctx, c, v.state.Head, v.end, from, visit, func(pos int64) (Record, int64, error) {
		if r, err := l.repair(ctx, v, pos); r.Pos != 0 || err != nil {
			return r, 0, err
		}
		cause := diagnose(ctx, c, pos, from)
		if now, err := l.view(); err != nil || now.state.Head > pos {
			return Record{}, now.state.Head, err
		}
		return Record{}, 0, cause
	})
}

// repair looks for a record on the replicas after the first, and copies it to those
// that lacked it. It returns a zero Record if none has it.
func (l *Log) repair(ctx context.Context, v logView, pos int64) (Record, error) {
	for i := 1; i < len(l.replicas); i++ {
		f, raw, err := l.cursor(i, v).Record(ctx, pos)
		if err != nil {
			return Record{}, err
		}
		if raw == nil {
			continue
		}
		return Record{Pos: pos, Data: bytes.Clone(f.Data(raw))}, l.exclusively(ctx, func() error {
			if pos < l.state.Head { // its space may be another record's by now
				return nil
			}
			return l.fail(inParallel(l.replicas[:i], func(r *replica) error { return r.blame(r.putRecords(l.ctx, raw, pos)) }))
		})
	}
	return Record{}, nil
}

package pmem

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"iter"

	"github.com/weft/weft/pmem/internal/logfile"
)

// Follow is Records that waits for more at the end, until ctx ends or the log is closed or fails.
// After Close it still yields the records that are left, for as long as the first replica's Remote is open.
func (l *Log) Follow(ctx context.Context, from int64) iter.Seq2[Record, error] {
	return sequence("follow log", func(visit func(Record) bool) error {
		pos := from
		next := func(r Record) bool { pos = r.End(); return visit(r) }
		for {
			l.mu.Lock()
			changed := l.changed.next()
			l.mu.Unlock()
			v, err := l.view()
			if err == nil {
				err = l.walk(ctx, v, pos, next)
			}
			if errors.Is(err, errLogClosed) {
				err = cmp.Or(l.walkClosed(ctx, pos, next), err)
			}
			if pos = v.end; err != nil {
				return unlessStopped(err)
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
}

// walkClosed waits for Close to finish its appends, and visits the records from pos on.
func (l *Log) walkClosed(ctx context.Context, pos int64, visit func(Record) bool) error {
	select {
	case <-l.ctx.Done():
	case <-ctx.Done():
		return ctx.Err()
	}
	v, _ := l.view()
	v.state.Ring = l.rings[0]
	c := logfile.NewCursor(l.replicas[0], v.state, v.end)
	return walk(ctx, c, v.state.Head, v.end, pos, visit, func(int64) (Record, int64, error) { return Record{}, 0, errLogClosed })
}

// A follower reads one replica as it grows. It keeps a header until a record does not match it.
type follower struct {
	src    logSource
	header *logfile.Header
	cursor *logfile.Cursor
	from   int64 // where it was asked to start
	end    int64
}

func follow(ctx context.Context, src logSource, from int64) iter.Seq2[Record, error] {
	return sequence("follow log "+src.name(), func(visit func(Record) bool) error {
		return unlessStopped((&follower{src: src, from: from}).run(ctx, visit))
	})
}

func (f *follower) run(ctx context.Context, visit func(Record) bool) error {
	s, err := f.src.inspect(ctx)
	switch {
	case err != nil:
		return err
	case s.Filling:
		return errHalfFilled
	case f.from > s.tail.End || f.from%logfile.Align != 0:
		return positionError(f.from, s.tail.End)
	}
	f.header, f.end = s.Header, max(s.finalEnd(), f.from)
	f.cursor = logfile.NewCursor(f.src, s.State, f.end)
	missing := func(pos int64) (Record, int64, error) { return f.again(ctx, pos) }
	// Until it has had a record, one that began at the oldest goes on from whichever is the oldest then.
	pos, buf := f.from, make([]byte, awaitBuffer)
	for head := s.Head; ; {
		err := walk(ctx, f.cursor, head, f.end, pos, func(r Record) bool { pos = r.End(); return visit(r) }, missing)
		if err != nil {
			return err
		}
		head = f.end
		end, first, err := f.src.await(ctx, head, buf)
		if err != nil {
			return err
		}
		f.end = end
		f.cursor.Extend(end, head, first)
	}
}

// again looks for a record under the header as it is now, which may have a new writer.
func (f *follower) again(ctx context.Context, pos int64) (_ Record, head int64, err error) {
	now, err := readHeader(ctx, f.src)
	switch {
	case err != nil:
		return Record{}, 0, err
	case now.Blank() || !f.header.Blank() && now.ID != f.header.ID:
		return Record{}, 0, errors.New("the file holds another log now")
	}
	f.header, *f.cursor = now, *logfile.NewCursor(f.src, now.State, f.end)
	if now.Head > pos {
		return Record{}, now.Head, nil
	}
	frame, raw, err := f.cursor.Record(ctx, pos)
	if err != nil {
		return Record{}, 0, err
	} else if raw != nil {
		return Record{Pos: pos, Data: bytes.Clone(frame.Data(raw))}, 0, nil
	}
	if now, err := readHeader(ctx, f.src); err == nil && now.Head > pos {
		return Record{}, now.Head, nil
	}
	return Record{}, 0, diagnose(ctx, f.cursor, pos, f.from)
}

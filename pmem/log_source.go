package pmem

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weft/weft/pmem/internal/logfile"
)

// A logSource is one replica, as a reader that has not claimed it sees it.
type logSource interface {
	logfile.Source
	name() string
	inspect(ctx context.Context) (snapshot, error)
	// await returns the end of the records that can no longer be taken back, once that is past pos.
	// It may return the first of their bytes too, in buf, which has awaitBuffer bytes.
	await(ctx context.Context, pos int64, buf []byte) (end int64, first []byte, err error)
}

const awaitBuffer = 1 + 8 + maxInline

// A snapshot is a replica's bounds at one moment.
type snapshot struct {
	*logfile.Header
	tail     logfile.Tail
	unsynced error // why the records past tail.Committed could not be made durable
}

// takeSnapshot finds the end of a log, and makes it durable. While its writer is live there is no gap to look beyond.
func takeSnapshot(ctx context.Context, src logfile.Source, live bool, sync func(off, n int64) error) (s snapshot, err error) {
	if s.Header, err = readHeader(ctx, src); err != nil {
		return s, err
	}
	fillInBlank(s.Header, src.Size())
	find := logfile.FindTail
	if live {
		find = logfile.FindRun
	}
	if s.tail, err = find(ctx, src, s.State, s.Confirmed()); err == nil {
		s.unsynced = eachRun(s.Ring, s.tail.Committed, s.tail.End, sync)
	}
	return s, err
}

// readHeader reads the header of a file that may be in use, and checks that a blank one is zeroed.
func readHeader(ctx context.Context, src logfile.Source) (*logfile.Header, error) {
	return steadily(ctx, src, logfile.ReadHeader)
}

// steadily reads a header. It can look wrong if a writer changes it during the read, so a refusal has to repeat itself.
func steadily(ctx context.Context, src logfile.Source, read func(context.Context, logfile.Source) (*logfile.Header, error)) (h *logfile.Header, err error) {
	for range 3 {
		if h, err = read(ctx, src); !errors.Is(err, ErrNotLog) && !errors.Is(err, ErrCorrupt) {
			break
		}
	}
	if s, ok := src.(fileSource); ok && errors.Is(err, logfile.ErrCut) && s.f.anchor.grown() {
		err = errors.New("the file has grown since it was mapped; open it again")
	}
	return h, err
}

// fillInBlank gives a blank header the state of an empty log.
func fillInBlank(h *logfile.Header, size int64) {
	if h.Blank() {
		h.State = logfile.NewState()
		h.Capacity = logfile.CapacityOf(size)
	}
}

// fileSource reads a File. It gives an error, and not a crash, for a sector that
// the disk cannot read or a file that has been cut short.
type fileSource struct{ f *File }

func (s fileSource) Size() int64  { return int64(len(s.f.data)) }
func (s fileSource) name() string { return s.f.name }

func (s fileSource) Read(ctx context.Context, p []byte, off int64) error {
	if err := s.f.use(); err != nil {
		return err
	}
	defer s.f.done()
	if faults(func() { copy(p, s.f.data[off:]) }) {
		return fmt.Errorf("cannot read %d bytes at offset %d: the disk has failed, or the file has shrunk", len(p), off)
	}
	return ctx.Err()
}

func (s fileSource) inspect(ctx context.Context) (snapshot, error) {
	return takeSnapshot(ctx, s, s.f.marks.live(), s.f.settle)
}

// pollEvery is how often a follower looks at a file that another process may be writing.
const pollEvery = 10 * time.Millisecond

func (s fileSource) await(ctx context.Context, pos int64, _ []byte) (end int64, first []byte, err error) {
	_, end, err = s.awaitEnd(ctx, pos)
	return end, nil, err
}

func (s fileSource) awaitEnd(ctx context.Context, pos int64) (h *logfile.Header, end int64, err error) {
	pause := awaitLimit // its own servers say when it changes
	if s.f.readOnly {
		pause = pollEvery
	}
	for {
		changed := s.f.marks.watch()
		if h, end, err = s.committedEnd(ctx, pos); err != nil || end > pos {
			return h, end, err
		}
		if err := s.checkInPlace(); err != nil {
			return nil, 0, err
		}
		select {
		case <-changed:
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, 0, ctx.Err()
		}
	}
}

// checkInPlace says why no more records can come.
func (s fileSource) checkInPlace() error {
	if err := s.f.use(); err != nil {
		return err
	}
	defer s.f.done()
	if err := s.f.fail(nil); err != nil {
		return err
	}
	return s.f.anchor.check()
}

// committedEnd finds how far the log can no longer change, given that it is known up to pos.
func (s fileSource) committedEnd(ctx context.Context, pos int64) (h *logfile.Header, end int64, err error) {
	if h, end = s.f.marks.current(); h != nil && end >= pos {
		return h, end, nil
	}
	live := s.f.marks.live()
	if h, err = steadily(ctx, s, logfile.PeekHeader); err != nil {
		return nil, 0, err
	}
	s.f.marks.keep(h)
	switch end = h.Confirmed(); {
	case max(h.Horizon, logfile.Origin) < pos:
		return nil, 0, fmt.Errorf("the log no longer reaches position %d", pos)
	case h.Blank() || h.Filling:
		return h, pos, nil
	case live || end > pos || s.f.sync == nil || !h.KeepsTail():
		return h, end, nil
	}
	// Its writer may have died before it could send the last mark.
	t, err := logfile.FindRun(ctx, s, h.State, pos)
	if err == nil {
		err = eachRun(h.Ring, pos, t.End, s.f.settle)
	}
	return h, t.End, err
}

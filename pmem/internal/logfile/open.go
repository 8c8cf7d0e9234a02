package logfile

import (
	"context"
	"fmt"
)

// A file with a blank header is an empty log if it has only zeros in its first
// blankStart bytes and its last maxRead. To read all of a large one would make
// starting a log take minutes.
const blankStart = 256 << 20

// PeekHeader reads a file's header and no more, so a Blank one may be another kind of file's.
func PeekHeader(ctx context.Context, src Source) (*Header, error) {
	size := src.Size()
	image := make([]byte, HeaderSize)
	if err := src.Read(ctx, image[:min(size, HeaderSize)], 0); err != nil {
		return nil, err
	}
	if size < MinSize && string(image[:len(magic)]) == magic {
		return nil, CutError(MinSize, size)
	}
	h, err := DecodeHeader(image)
	if err == nil && !h.Blank() && size < HeaderSize+h.Capacity {
		return nil, CutError(HeaderSize+h.Capacity, size)
	}
	return h, err
}

// ErrCut is the ErrCorrupt of a file that is shorter than its log.
var ErrCut = fmt.Errorf("%w: the file has been cut", ErrCorrupt)

// CutError is for a file that had at least so many bytes.
func CutError(had, has int64) error {
	return fmt.Errorf("%w to %d bytes, from %d or more; %s", ErrCut, has, had, replace)
}

// ReadHeader reads a file's header, and refuses a file that is neither a log nor zeroed.
func ReadHeader(ctx context.Context, src Source) (*Header, error) {
	h, err := PeekHeader(ctx, src)
	size := src.Size()
	switch {
	case err != nil || !h.Blank():
		return h, err
	case size < MinSize:
		return nil, fmt.Errorf("%w: it has %d bytes, and a log has at least %d; if it held one, it has been cut short", ErrNotLog, size, MinSize)
	}
	buf := make([]byte, min(size, maxRead))
	for off := int64(HeaderSize); off < size; off += maxRead {
		if off >= blankStart {
			off = max(off, size-maxRead)
		}
		p := buf[:min(size-off, maxRead)]
		switch err := src.Read(ctx, p, off); {
		case err != nil:
			return nil, err
		case allZero(p):
		case h.labelled():
			return nil, errNoState
		default:
			return nil, errForeign
		}
	}
	return h, nil
}

// A Tail says how a replica ends. Committed <= End <= Debris.
type Tail struct {
	// Committed: every record before it was once durable, as the header, the mark or a record
	// of a later group proves. One that is unreadable now is damaged.
	Committed int64
	// End follows the last append that is whole, with none missing since Committed.
	End int64
	// Debris follows the last record whose header is intact.
	Debris int64
}

// FindTail reads a replica from a position up to which it is committed to its Horizon.
func FindTail(ctx context.Context, src Source, s State, committed int64) (Tail, error) {
	return findTail(ctx, NewCursor(src, s, s.Horizon), committed, (*Cursor).Find)
}

// FindRun is FindTail that looks no further than the first gap.
func FindRun(ctx context.Context, src Source, s State, committed int64) (Tail, error) {
	return findTail(ctx, NewCursor(src, s, s.Horizon), committed, (*Cursor).Frame)
}

func findTail(ctx context.Context, c *Cursor, committed int64, next func(*Cursor, context.Context, int64) (Frame, bool, error)) (Tail, error) {
	t := Tail{Committed: committed, End: committed, Debris: committed}
	for unbroken := committed; ; { // the records from t.Committed to here are intact
		f, ok, err := next(c, ctx, t.Debris)
		if !ok {
			return t, err
		}
		t.Debris = f.End()
		if f.Group > t.Committed {
			t.Committed, t.End, unbroken = f.Group, f.Group, f.Group
		}
		if f.Pos != unbroken {
			continue
		}
		_, raw, err := c.Record(ctx, f.Pos)
		if err != nil {
			return t, err
		}
		if raw != nil {
			if unbroken = f.End(); f.Last {
				t.End = unbroken
			}
		}
	}
}

package logfile

import "context"

// A Source is a file to read.
type Source interface {
	Size() int64
	Read(ctx context.Context, p []byte, off int64) error
}

// A cursor's reads double from the first of these lengths to the second.
const minRead, maxRead = 4 << 10, 1 << 20

// A Cursor reads the records of one replica, fastest in ascending order. It keeps
// what it has read, so it may not see later writes.
type Cursor struct {
	src   Source
	state State
	limit int64
	at    int64 // the position of buf
	buf   []byte
}

// NewCursor returns a cursor for the records that end at or before limit.
func NewCursor(src Source, s State, limit int64) *Cursor {
	return &Cursor{src: src, state: s, limit: limit}
}

// Extend moves the limit to a later one. The bytes from pos on begin with first, which may be empty.
func (c *Cursor) Extend(limit, pos int64, first []byte) {
	c.limit, c.at, c.buf = limit, pos, append(c.buf[:0], first...)
}

// Bytes returns the n bytes at pos, which must be within the limit. They last until the next call.
func (c *Cursor) Bytes(ctx context.Context, pos, n int64) ([]byte, error) {
	b, err := c.view(ctx, pos, n)
	return b[:min(n, int64(len(b)))], err
}

// view returns at least n bytes from pos, which must be within the limit.
func (c *Cursor) view(ctx context.Context, pos, n int64) ([]byte, error) {
	if pos >= c.at && pos+n <= c.at+int64(len(c.buf)) {
		return c.buf[pos-c.at:], nil
	}
	n = min(max(n, minRead, min(2*int64(len(c.buf)), maxRead)), c.limit-pos)
	var kept []byte
	if pos >= c.at && pos < c.at+int64(len(c.buf)) {
		kept = c.buf[pos-c.at:]
	}
	if int64(cap(c.buf)) < n {
		c.buf = make([]byte, n)
	}
	c.at, c.buf = pos, append(c.buf[:0], kept...)
	for done := int64(len(kept)); done < n; {
		off, run := c.state.Locate(pos+done, min(n-done, maxRead))
		if err := c.src.Read(ctx, c.buf[done:done+run], off); err != nil {
			return nil, err
		}
		done += run
	}
	c.buf = c.buf[:n]
	return c.buf, nil
}

// Frame returns the header of the record at pos, if there is an intact one.
func (c *Cursor) Frame(ctx context.Context, pos int64) (f Frame, ok bool, err error) {
	if pos < c.state.Head || pos > c.limit-Overhead {
		return Frame{}, false, nil
	}
	b, err := c.view(ctx, pos, Overhead)
	if err != nil {
		return Frame{}, false, err
	}
	f, ok = c.state.decodeFrame(b, pos)
	return f, ok && f.End() <= c.limit, nil
}

// Record returns the record at pos with its encoding, which lasts until the next
// call. The encoding is nil unless there is an intact record.
func (c *Cursor) Record(ctx context.Context, pos int64) (f Frame, raw []byte, err error) {
	f, ok, err := c.Frame(ctx, pos)
	if !ok {
		return Frame{}, nil, err
	}
	if raw, err = c.view(ctx, pos, Size(f.Len)); err != nil {
		return Frame{}, nil, err
	}
	if raw = raw[:Size(f.Len)]; !dataIntact(raw) {
		return Frame{}, nil, nil
	}
	return f, raw, nil
}

// Find returns the first intact record header at or after pos.
func (c *Cursor) Find(ctx context.Context, pos int64) (f Frame, ok bool, err error) {
	for pos <= c.limit-Overhead {
		b, err := c.view(ctx, pos, Overhead)
		if err != nil {
			return Frame{}, false, err
		}
		for ; len(b) >= Overhead; b, pos = b[Align:], pos+Align {
			if le.Uint64(b) != c.state.Salt+uint64(pos) {
				continue
			}
			if f, ok := c.state.decodeFrame(b, pos); ok && f.End() <= c.limit {
				return f, true, nil
			}
		}
	}
	return Frame{}, false, nil
}

// NextIntact returns the position of the first intact record after pos, or the limit.
func (c *Cursor) NextIntact(ctx context.Context, pos int64) (int64, error) {
	for pos += Align; ; {
		f, ok, err := c.Find(ctx, pos)
		if !ok {
			return c.limit, err
		}
		if _, raw, err := c.Record(ctx, f.Pos); raw != nil || err != nil {
			return f.Pos, err
		}
		pos = f.End()
	}
}

// Inside reports whether pos falls within a record, so that none can begin there.
// It reads from the head of the log.
func (c *Cursor) Inside(ctx context.Context, pos int64) (bool, error) {
	for at := c.state.Head; pos%Align == 0; {
		f, ok, err := c.Find(ctx, at)
		if !ok || f.Pos >= pos {
			return false, err
		}
		if at = f.End(); at > pos {
			break
		}
	}
	return true, nil
}

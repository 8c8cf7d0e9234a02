package video

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/weft/weft/frames"
)

// Output takes frames' bytes, and a row about each. Nothing in the bytes marks where a frame ends, so it keeps to one size.
type Output struct {
	Frames, Rows *os.File // either may be nil
	Size         int      // 0: the first frame's
	AnySize      bool

	take, rows string    // their paths, if they are files
	found      *bookmark // the last recorder's, until it has been used
	begun      bool
}

// pathOf returns "" unless f is a file with a name, which for stdout only Linux tells.
func pathOf(f *os.File) string {
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	path, _ := filepath.Abs(f.Name()) // a failure shows below
	path, _ = filepath.EvalSymlinks(path)
	if named, err := os.Lstat(path); err != nil || !os.SameFile(info, named) || filepath.Dir(path) == "/dev/fd" {
		return ""
	}
	return path
}

// Open looks for an unfinished take, and reports whether the files hold anything else.
func (o *Output) Open() (occupied bool) {
	if o.take, o.rows = pathOf(o.Frames), pathOf(o.Rows); o.take != "" && !o.AnySize {
		if o.found = readBookmark(o.take); o.found != nil {
			o.Size = o.found.Size
		}
	}
	return o.found == nil && sizeOf(o.take)+sizeOf(o.rows) > 0
}

// unfinished returns the stream that the last recorder was taking, or nil.
func (o *Output) unfinished() *frames.Stream {
	if o.found == nil {
		return nil
	}
	return &frames.Stream{ID: o.found.Stream, Name: o.found.Name, Lossless: o.found.Lossless}
}

// check refuses a frame of another size.
func (o *Output) check(f frames.Frame) error {
	if !o.begun && o.Size == 0 {
		o.Size, o.AnySize = len(f.Data), o.AnySize || f.Stream.VariableSize
	}
	if o.begun = true; o.Frames != nil && !o.AnySize && len(f.Data) != o.Size {
		return fmt.Errorf("frame %d has %d bytes where the output's have %d, and would shift every later picture; "+
			"send frames of one size, or give the receiver --any-size", f.Seq, len(f.Data), o.Size)
	}
	return nil
}

// begin comes before the first frame of each stream. It returns how many frames that were confirmed a file lacks.
func (o *Output) begin(f frames.Frame) (missing int64, err error) {
	if m, s := o.found, f.Stream; m != nil {
		if s.ID != m.Stream && (s.Name != m.Name || s.Name == "" && hostOf(s) != m.Host) {
			return 0, fmt.Errorf("%s holds an unfinished take from another sender, at %s; record this one into a new file", o.take, m.Host)
		}
		if missing, err = o.rewind(&f); err != nil {
			return 0, err
		}
	}
	info, err := o.Frames.Stat()
	if err != nil || !info.Mode().IsRegular() || o.AnySize || o.Size == 0 {
		return 0, nil
	}
	if over := info.Size() % int64(o.Size); over != 0 {
		return 0, fmt.Errorf("the output file has %d bytes, which is no whole number of frames of %d; "+
			"record into a new file, or cut this one to %d bytes", info.Size(), o.Size, info.Size()-over)
	}
	m := bookmark{f.Stream.ID, f.Stream.Name, hostOf(f.Stream), f.Stream.Lossless, o.Size, f.Seq, info.Size(), o.rows, sizeOf(o.rows)}
	if o.take != "" && m.write(o.take) != nil {
		o.forget() // the file is then as a pipe is, and better recorded than not
	}
	return missing, nil
}

func (o *Output) rewind(next *frames.Frame) (missing int64, err error) {
	if missing, err = o.found.rewind(o.take, o.rows, next); err == nil {
		o.found = nil
		_, err = o.Frames.Seek(0, io.SeekEnd)
	}
	return missing, err
}

func (o *Output) forget() {
	if o.take != "" {
		_ = os.Remove(bookmarkPath(o.take)) // there may be none
	}
}

// write leaves in a file all of a frame and its row, or if it can help it nothing.
func (o *Output) write(f frames.Frame) error {
	var n int
	var err error
	if o.Frames != nil {
		n, err = o.Frames.Write(f.Data)
	}
	if err == nil && o.Rows != nil {
		var m int
		if m, err = o.Rows.Write(rowOf(f)); err != nil {
			takeBack(o.Rows, o.rows, m)
			err = fmt.Errorf("--meta: %w", err)
		}
	}
	switch {
	case err == nil:
		return nil
	case !takeBack(o.Frames, o.take, n) && n < len(f.Data):
		return fmt.Errorf("cannot pass on frame %d, so the output ends inside it: %w", f.Seq, err)
	}
	return fmt.Errorf("cannot pass on frame %d: %w", f.Seq, err)
}

// takeBack cuts off the last n bytes that were written, and reports whether it could.
func takeBack(f *os.File, path string, n int) bool {
	if n == 0 {
		return true
	}
	if path != "" { // Windows lets a file that is open for appending be cut only by its name
		return os.Truncate(path, sizeOf(path)-int64(n)) == nil
	}
	end, err := f.Seek(-int64(n), io.SeekCurrent)
	return err == nil && f.Truncate(end) == nil
}

// save waits for the files to reach their disk, which may only now say that it is full. A finished take needs no bookmark.
func (o *Output) save(finished bool) (err error) {
	if finished && o.found != nil {
		_, err = o.rewind(nil)
	}
	for _, f := range []*os.File{o.Frames, o.Rows} {
		if info, statErr := f.Stat(); statErr == nil && info.Mode().IsRegular() {
			err = cmp.Or(err, f.Sync())
		}
	}
	if finished && err == nil {
		o.forget()
	}
	return err
}

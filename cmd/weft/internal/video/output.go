package video

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"github.com/weft/weft/frames"
)

// Output takes frames' bytes. Nothing in it marks where one ends, so it keeps to one size.
type Output struct {
	File    *os.File
	Path    string // by which File may be read
	Size    int    // 0: the first frame's
	AnySize bool

	begun bool
}

// write leaves no part of a frame in a file, if it can help it.
func (o *Output) write(f frames.Frame) error {
	data := f.Data
	if !o.begun && o.Size == 0 {
		o.Size, o.AnySize = len(data), o.AnySize || f.Stream.VariableSize
	}
	if !o.AnySize && len(data) != o.Size {
		return fmt.Errorf("frame %d has %d bytes where the output's have %d, and would shift every later picture; "+
			"send frames of one size, or give the receiver --any-size", f.Seq, len(data), o.Size)
	}
	if !o.begun && !o.AnySize {
		have, err := o.resume(data)
		if err != nil {
			return err
		}
		data = data[have:]
	}
	o.begun = true
	n, err := o.File.Write(data)
	if err == nil {
		return nil
	}
	if n > 0 && o.takeBack(n) != nil {
		return fmt.Errorf("cannot pass on frame %d, so the output ends inside it: %w", f.Seq, err)
	}
	return fmt.Errorf("cannot pass on frame %d: %w", f.Seq, err)
}

// resume returns how much of the first frame a file ends with already, as it does if the
// last recorder was killed while writing it.
func (o *Output) resume(frame []byte) (int, error) {
	info, err := o.File.Stat()
	if err != nil || !info.Mode().IsRegular() || len(frame) == 0 {
		return 0, nil
	}
	over := info.Size() % int64(len(frame))
	if over == 0 {
		return 0, nil
	}
	if f, err := os.Open(o.Path); err == nil {
		defer f.Close()
		tail := make([]byte, over)
		if _, err := f.ReadAt(tail, info.Size()-over); err == nil && bytes.HasPrefix(frame, tail) {
			return len(tail), nil
		}
	}
	return 0, fmt.Errorf("the output file has %d bytes, which is no whole number of frames of %d; "+
		"record into a new file, or cut this one to %d bytes", info.Size(), len(frame), info.Size()-over)
}

// takeBack cuts off the last n bytes that were written. Only a file allows it.
func (o *Output) takeBack(n int) error {
	end, err := o.File.Seek(-int64(n), io.SeekCurrent)
	if err != nil {
		return err
	}
	return o.File.Truncate(end)
}

// save waits for a file to reach its disk, which may only now say that it is full.
func save(f *os.File) error {
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	return f.Sync()
}

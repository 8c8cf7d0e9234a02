// Package linelog is weft log: a durable log in which a line of text is a record.
package linelog

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/weft/weft/cmd/internal/text"
	"github.com/weft/weft/pmem"
)

// readSize is the most input that is read at a time. With the line that it
// completes, that is the most in one batch.
const readSize = 1 << 20

// A batch is the lines that had arrived at one moment, and what followed them:
// nil for more, io.EOF, or a failure.
type batch struct {
	lines [][]byte
	err   error
}

// readLines sends the lines of input as they come, until it has sent an error or ctx
// ends. It gives up on a line of more than limit bytes, without holding all of it.
func readLines(ctx context.Context, input io.Reader, limit int64, out chan<- batch) {
	r := bufio.NewReaderSize(text.Reader(input), readSize)
	for {
		var b batch
		for more := true; more; more = b.err == nil && hasLine(r) {
			var line []byte
			if line, b.err = readLine(r, limit); b.err == nil || len(line) > 0 {
				b.lines = append(b.lines, line)
			}
		}
		select {
		case out <- b:
		case <-ctx.Done():
			return
		}
		if b.err != nil {
			return
		}
	}
}

// hasLine reports whether a whole line can be read without waiting.
func hasLine(r *bufio.Reader) bool {
	buffered, _ := r.Peek(r.Buffered()) // that much is always there
	return bytes.IndexByte(buffered, '\n') >= 0
}

// readLine returns a line without its ending. With io.EOF it returns what came after
// the last ending, which may be nothing.
func readLine(r *bufio.Reader, limit int64) (line []byte, err error) {
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull) && int64(len(line)) <= limit+1; { // 1 for a CR
		var part []byte
		part, err = r.ReadSlice('\n')
		line = append(line, part...)
	}
	if err == nil {
		line = bytes.TrimSuffix(line[:len(line)-1], []byte("\r"))
	}
	switch {
	case int64(len(line)) > limit:
		return nil, fmt.Errorf("%w: the line has over %d bytes, and can never fit; split it, or use larger files", pmem.ErrNoSpace, limit)
	case err != nil && !errors.Is(err, io.EOF):
		return nil, fmt.Errorf("cannot read the input: %w", err)
	}
	return line, err
}

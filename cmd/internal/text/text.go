// Package text reads text as people save it.
package text

import (
	"bufio"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Reader drops a byte-order mark, and turns what it marks as UTF-16 into UTF-8. Any other
// bytes pass unchanged. It waits for the first byte.
func Reader(r io.Reader) io.Reader {
	b := bufio.NewReader(r)
	// The decoder waits for three bytes, which would hold back a short first line on a pipe.
	switch first, err := b.Peek(1); {
	case err != nil:
		return failed{err}
	case first[0] < 0x80:
		return b
	}
	return transform.NewReader(b, unicode.BOMOverride(transform.Nop))
}

type failed struct{ err error }

func (f failed) Read([]byte) (int, error) { return 0, f.err }

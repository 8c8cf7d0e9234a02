package video

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/weft/weft/cmd/internal/text"
	"github.com/weft/weft/frames"
)

// A MetaReader gives a line of a file for each frame. Nil gives none.
type MetaReader struct {
	path  string
	info  os.FileInfo
	lines func() *bufio.Scanner // its first call waits for a byte, which may come only after a frame
}

// NewMetaReader does not open the file yet: for a named pipe that waits for its writer.
func NewMetaReader(path string) (*MetaReader, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("--meta: %w", err)
	}
	return &MetaReader{path: path, info: info}, nil
}

// Reads reports whether the lines come from f.
func (m *MetaReader) Reads(f *os.File) bool {
	info, err := f.Stat()
	return m != nil && err == nil && os.SameFile(info, m.info)
}

func (m *MetaReader) open() error {
	if m == nil || m.lines != nil {
		return nil
	}
	f, err := os.Open(m.path)
	if err != nil {
		return fmt.Errorf("--meta: %w", err)
	}
	m.lines = sync.OnceValue(func() *bufio.Scanner { return bufio.NewScanner(text.Reader(f)) })
	return nil
}

func (m *MetaReader) next(seq uint64) ([]byte, error) {
	if m == nil {
		return nil, nil
	}
	switch more, err := m.lines().Scan(), m.lines().Err(); {
	case len(m.lines().Bytes()) > frames.MaxMeta || errors.Is(err, bufio.ErrTooLong):
		return nil, fmt.Errorf("--meta: line %d has more than %d bytes", seq+1, frames.MaxMeta)
	case err != nil:
		return nil, fmt.Errorf("--meta: %w", err)
	case !more:
		return nil, fmt.Errorf("--meta has only %d lines, and there are more frames; give a line for each, or --count", seq)
	}
	return m.lines().Bytes(), nil
}

// end fails if a file has more lines than there were frames. A pipe may go on for ever.
func (m *MetaReader) end(count uint64) error {
	for m != nil && m.info.Mode().IsRegular() && m.lines().Scan() {
		if len(m.lines().Bytes()) > 0 {
			return fmt.Errorf("--meta has more lines than the %d frames; check --size, or give --count", count)
		}
	}
	return nil
}

// A MetaRow describes one frame that was received.
type MetaRow struct {
	Name   string    `json:"name,omitempty"`
	Seq    uint64    `json:"seq"`
	Missed uint64    `json:"missed"`
	Time   time.Time `json:"time"`
	Size   int       `json:"size"`
	Meta   string    `json:"meta,omitempty"`
	Base64 []byte    `json:"base64,omitempty"` // in place of Meta, if that is not UTF-8
}

func rowOf(f frames.Frame) []byte {
	row := MetaRow{Name: f.Stream.Name, Seq: f.Seq, Missed: f.Missed, Time: f.Time.UTC(), Size: len(f.Data), Base64: f.Meta}
	if utf8.Valid(f.Meta) {
		row.Meta, row.Base64 = string(f.Meta), nil
	}
	var line bytes.Buffer
	rows := json.NewEncoder(&line)
	rows.SetEscapeHTML(false)
	_ = rows.Encode(row) // every time that a frame can have has a year of four digits
	return line.Bytes()
}

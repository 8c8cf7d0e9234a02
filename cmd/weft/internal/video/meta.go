package video

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"
	"unicode/utf8"

	"github.com/weft/weft/cmd/internal/text"
	"github.com/weft/weft/frames"
)

// A MetaReader gives a line of a file for each frame. Nil gives none.
type MetaReader struct {
	path  string
	info  os.FileInfo
	lines *bufio.Scanner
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
	m.lines = bufio.NewScanner(text.Reader(f))
	return nil
}

func (m *MetaReader) next(seq uint64) ([]byte, error) {
	if m == nil {
		return nil, nil
	}
	switch more, err := m.lines.Scan(), m.lines.Err(); {
	case len(m.lines.Bytes()) > frames.MaxMeta || errors.Is(err, bufio.ErrTooLong):
		return nil, fmt.Errorf("--meta: line %d has more than %d bytes", seq+1, frames.MaxMeta)
	case err != nil:
		return nil, fmt.Errorf("--meta: %w", err)
	case !more:
		return nil, fmt.Errorf("--meta has only %d lines, and there are more frames; give a line for each, or --count", seq)
	}
	return m.lines.Bytes(), nil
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

// A MetaWriter writes a MetaRow a line.
type MetaWriter struct {
	file *os.File
	rows *json.Encoder
}

// NewMetaWriter returns one that writes each row to f at once.
func NewMetaWriter(f *os.File) *MetaWriter {
	w := &MetaWriter{f, json.NewEncoder(f)}
	w.rows.SetEscapeHTML(false)
	return w
}

func (w *MetaWriter) write(f frames.Frame) error {
	row := MetaRow{Name: f.Stream.Name, Seq: f.Seq, Missed: f.Missed, Time: f.Time.UTC(), Size: len(f.Data), Base64: f.Meta}
	if utf8.Valid(f.Meta) {
		row.Meta, row.Base64 = string(f.Meta), nil
	}
	return w.rows.Encode(row)
}

package video

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"

	"github.com/weft/weft/frames"
)

// maxUnconfirmed is the most frames that a sender can still hold, and so send again.
const maxUnconfirmed = 64

// A bookmark lies beside a file while its take is unfinished, and says where in the file a
// stream began. A recorder that is killed cannot confirm its last frames, and may leave half
// of one. By this the next knows exactly where each frame that it gets belongs.
type bookmark struct {
	Stream     uint64
	Name, Host string
	Lossless   bool
	Size       int    // of a frame
	Seq        uint64 // of the first
	Offset     int64  // where that starts
	Rows       string // the --meta file
	RowsOffset int64
}

func bookmarkPath(take string) string {
	return filepath.Join(filepath.Dir(take), "."+filepath.Base(take)+".weft")
}

func hostOf(s *frames.Stream) string {
	host, _, _ := net.SplitHostPort(s.From.String()) // a weft address always has both
	return host
}

// readBookmark returns nil unless take has one that fits it.
func readBookmark(take string) *bookmark {
	var m bookmark
	text, err := os.ReadFile(bookmarkPath(take))
	if err != nil || json.Unmarshal(text, &m) != nil || m.Size <= 0 || m.Offset < 0 || m.RowsOffset < 0 || sizeOf(take) < max(m.Offset, 1) {
		return nil
	}
	return &m
}

func (m *bookmark) write(take string) error {
	text, _ := json.Marshal(m) // its fields all can be
	path := bookmarkPath(take)
	if err := os.WriteFile(path+".new", text, 0o666); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// sizeOf is 0 for all but a file.
func sizeOf(path string) int64 {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		return info.Size()
	}
	return 0
}

// rewind cuts off what the last recorder had not finished, and what next brings again. That may be nil.
// It returns how many frames the take should have had before next, and lacks.
func (m *bookmark) rewind(take, rows string, next *frames.Frame) (missing int64, err error) {
	if rows != m.Rows {
		rows = ""
	}
	keep := (sizeOf(take) - m.Offset) / int64(m.Size)
	resent := next != nil && next.Stream.ID == m.Stream && m.Lossless
	if resent {
		due := int64(next.Seq - m.Seq)
		if due < 0 || keep-due > maxUnconfirmed {
			return 0, fmt.Errorf("%s has %d frames of this stream, where %d were sent; record into a new file", take, keep, due)
		}
		keep, missing = min(keep, due), max(0, due-keep)
	}
	n, end := m.countRows(rows, keep)
	if !resent && rows != "" && n == keep-1 {
		keep-- // that frame never got its row
	}
	if end < sizeOf(rows) {
		err = os.Truncate(rows, end)
	}
	return missing, cmp.Or(err, os.Truncate(take, m.Offset+keep*int64(m.Size)))
}

// countRows counts up to limit of the stream's whole rows, and returns where they end.
func (m *bookmark) countRows(path string, limit int64) (n, end int64) {
	f, err := os.Open(path)
	if end = m.RowsOffset; err != nil {
		return 0, sizeOf(path)
	}
	defer f.Close()
	for lines := bufio.NewReader(io.NewSectionReader(f, end, sizeOf(path))); n < limit; n++ {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			break
		}
		end += int64(len(line))
	}
	return n, end
}

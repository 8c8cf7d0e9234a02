//go:build unix

package video

import (
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft/frames"
)

// The camera opens the named pipe, writes a frame, and only then its line.
func TestALineMayFollowItsFrame(t *testing.T) {
	path := filepath.Join(t.TempDir(), "codes")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	meta, err := NewMetaReader(path)
	if err != nil {
		t.Fatal(err)
	}
	r, w := io.Pipe()
	go func() {
		codes, _ := os.OpenFile(path, os.O_WRONLY, 0) // any failure shows in the frame
		defer codes.Close()
		defer time.AfterFunc(10*time.Second, func() { w.Close() }).Stop()
		if _, err := io.WriteString(w, "data"); err == nil {
			_, _ = codes.WriteString("10:00:00:00\n")
		}
	}()
	f := frames.Frame{Data: make([]byte, 4)}
	if err := (Send{Source: Raw{r}, Meta: meta}).fill(&f); err != nil || string(f.Data) != "data" || string(f.Meta) != "10:00:00:00" {
		t.Errorf("got %q with %q, %v", f.Data, f.Meta, err)
	}
}

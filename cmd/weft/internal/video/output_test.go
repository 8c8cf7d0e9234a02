package video

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft/weft/frames"
)

func TestWhereATakeGoesOn(t *testing.T) {
	here, there := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}, &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)}
	first := &frames.Stream{ID: 1, Lossless: true, From: here}
	for name, c := range map[string]struct {
		stream   *frames.Stream
		seq      uint64
		finished bool
		want     string // the file, or part of the error
		missing  int64
	}{
		"with the next frame":     {stream: first, seq: 12, want: "aabbZZ"},
		"with a frame again":      {stream: first, seq: 11, want: "aaZZ"},
		"after a power cut":       {stream: first, seq: 15, want: "aabbZZ", missing: 3},
		"from before it began":    {stream: first, seq: 9, want: "record into a new file"},
		"with a restart":          {stream: &frames.Stream{ID: 2, From: here}, want: "aabbZZ"},
		"with another machine":    {stream: &frames.Stream{ID: 2, From: there}, want: "from another sender"},
		"with another name":       {stream: &frames.Stream{ID: 2, Name: "b", From: here}, want: "from another sender"},
		"when it has no bookmark": {stream: first, seq: 12, finished: true, want: "no whole number of frames"},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "take")
			record := func(s *frames.Stream, seq uint64, data string) (o *Output, missing int64, err error) {
				file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
				if err != nil {
					t.Fatal(err)
				}
				t.Cleanup(func() { file.Close() })
				o, f := &Output{Frames: file}, frames.Frame{Stream: s, Seq: seq, Data: []byte(data)}
				o.Open()
				if err = o.check(f); err == nil {
					if missing, err = o.begin(f); err == nil {
						err = o.write(f)
					}
				}
				return o, missing, err
			}
			o, _, err := record(first, 10, "aa")
			if _, more := o.Frames.WriteString("bbc"); err != nil || more != nil || o.save(c.finished) != nil {
				t.Fatal(err, more)
			}
			_, missing, err := record(c.stream, c.seq, "ZZ")
			got, _ := os.ReadFile(path) // a failure shows in the bytes
			if err == nil && (string(got) != c.want || missing != c.missing) || err != nil && (!strings.Contains(err.Error(), c.want) || string(got) != "aabbc") {
				t.Errorf("left %q with %d missing, and %v", got, missing, err)
			}
		})
	}
}

// Package video is the work of weft frames: where frames come from, their pace,
// and the report on them.
package video

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A Source makes frames.
type Source interface {
	// Fill puts frame seq at the start of buf and returns its length, or io.EOF.
	Fill(buf []byte, seq uint64) (int, error)
}

// Raw is a Source that cuts its input into frames that fill the buffer.
type Raw struct{ Input io.Reader }

func (r Raw) Fill(buf []byte, seq uint64) (int, error) {
	n, err := io.ReadFull(r.Input, buf)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = fmt.Errorf("the input ended inside frame %d, after %d of its %d bytes, which were not sent; "+
			"check that --size is width x height x bytes a pixel", seq, n, len(buf))
	}
	return n, err
}

// Dir is a Source that sends each file of a directory as it is.
type Dir struct {
	Largest int64 // the size of the largest file
	Varied  bool  // some file is smaller
	paths   []string
	loop    bool
}

// OpenDir lists the regular files of dir in natural order, but for hidden ones. With
// loop they repeat for ever.
func OpenDir(dir string, loop bool) (*Dir, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	d := &Dir{loop: loop}
	slices.SortStableFunc(entries, func(a, b os.DirEntry) int { return naturally(a.Name(), b.Name()) })
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), ".") || slices.Contains(clutter, strings.ToLower(e.Name())) {
			continue
		}
		path := filepath.Join(dir, e.Name())
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		if info.Mode().IsRegular() && !hidden(info) {
			d.Varied = d.Varied || d.paths != nil && info.Size() != d.Largest
			d.paths, d.Largest = append(d.paths, path), max(d.Largest, info.Size())
		}
	}
	if d.paths == nil {
		return nil, fmt.Errorf("%s holds no files", dir)
	}
	return d, nil
}

// clutter is what Windows and macOS leave in a folder of pictures. A copy loses the mark that hides it.
var clutter = []string{"thumbs.db", "ehthumbs.db", "ehthumbs_vista.db", "desktop.ini", "icon\r"}

// naturally orders names as people count: by the value of each run of digits, and whatever their case.
func naturally(a, b string) int {
	const digits = "0123456789"
	for a, b = strings.ToLower(a), strings.ToLower(b); a != "" && b != ""; {
		restA, restB := strings.TrimLeft(a, digits), strings.TrimLeft(b, digits)
		order := cmp.Compare(a[0], b[0])
		if restA == a || restB == b {
			restA, restB = a[1:], b[1:]
		} else {
			m, n := strings.TrimLeft(a[:len(a)-len(restA)], "0"), strings.TrimLeft(b[:len(b)-len(restB)], "0")
			order = cmp.Or(cmp.Compare(len(m), len(n)), cmp.Compare(m, n))
		}
		if a, b = restA, restB; order != 0 {
			return order
		}
	}
	return cmp.Compare(a, b)
}

func (d *Dir) Fill(buf []byte, seq uint64) (int, error) {
	if seq >= uint64(len(d.paths)) && !d.loop {
		return 0, io.EOF
	}
	f, err := os.Open(d.paths[seq%uint64(len(d.paths))])
	if err != nil {
		return 0, err
	}
	defer f.Close()
	n, err := io.ReadFull(f, buf)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return n, nil
	}
	if more, _ := f.Read(make([]byte, 1)); more > 0 {
		return 0, fmt.Errorf("%s has grown beyond %d bytes; give a larger --size", f.Name(), len(buf))
	}
	return n, err
}

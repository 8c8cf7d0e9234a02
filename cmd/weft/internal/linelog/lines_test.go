package linelog

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/weft/weft/pmem"
)

func collect(t *testing.T, input io.Reader, limit int64) (lines []string, err error) {
	batches := make(chan batch)
	go readLines(t.Context(), input, limit, batches)
	for err == nil {
		b := <-batches
		for _, line := range b.lines {
			lines = append(lines, string(line))
		}
		err = b.err
	}
	return lines, err
}

func TestLines(t *testing.T) {
	const limit = 2*readSize - 1 // so that a CR and its LF fall in different reads
	longest := strings.Repeat("x", limit)
	for i, c := range []struct {
		in   string
		want []string
		err  error
	}{
		{"", nil, io.EOF},
		{"\n", []string{""}, io.EOF},
		{"a\r\n\r\n\nb", []string{"a", "", "", "b"}, io.EOF},
		{"a\r\r\nb\rc\n\r", []string{"a\r", "b\rc", "\r"}, io.EOF},
		{longest + "\r\n" + longest, []string{longest, longest}, io.EOF},
		{"a\n" + longest + "x\nb\n", []string{"a"}, pmem.ErrNoSpace},
		{longest + "\r", nil, pmem.ErrNoSpace},
	} {
		for _, r := range []io.Reader{strings.NewReader(c.in), iotest.HalfReader(strings.NewReader(c.in)), iotest.DataErrReader(strings.NewReader(c.in))} {
			if got, err := collect(t, r, limit); !slices.Equal(got, c.want) || !errors.Is(err, c.err) {
				t.Errorf("case %d: got %.20q, %v; want %.20q, %v", i, got, err, c.want, c.err)
			}
		}
	}
}

func TestALineCutShortByAnErrorIsDropped(t *testing.T) {
	got, err := collect(t, io.MultiReader(strings.NewReader("whole\nha"), iotest.ErrReader(io.ErrClosedPipe)), 100)
	if !slices.Equal(got, []string{"whole"}) || !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %q, %v", got, err)
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestAnEndlessLineIsRefused(t *testing.T) {
	if got, err := collect(t, endless{}, 3*readSize); got != nil || !errors.Is(err, pmem.ErrNoSpace) {
		t.Errorf("got %d lines, %v", len(got), err)
	}
}

func TestLinesAsWindowsSavesThem(t *testing.T) {
	for _, saved := range []string{"é\r\nb\r\n", "\ufeffé\r\nb\r\n", "\xff\xfe\xe9\x00\r\x00\n\x00b\x00\r\x00\n\x00", "\xfe\xff\x00\xe9\x00\n\x00b"} {
		if got, err := collect(t, iotest.OneByteReader(strings.NewReader(saved)), 100); !slices.Equal(got, []string{"é", "b"}) || !errors.Is(err, io.EOF) {
			t.Errorf("%q is read as %q, %v", saved, got, err)
		}
	}
	if got, _ := collect(t, strings.NewReader("\xe9\xff\xfe\n"), 100); !slices.Equal(got, []string{"\xe9\xff\xfe"}) {
		t.Errorf("bytes with no mark are read as %q", got)
	}
}

func TestAShortFirstLineDoesNotWaitForMore(t *testing.T) {
	r, w := io.Pipe()
	defer w.Close()
	batches := make(chan batch)
	go readLines(t.Context(), r, 100, batches)
	if _, err := io.WriteString(w, "a\n"); err != nil {
		t.Fatal(err)
	}
	if b := <-batches; len(b.lines) != 1 {
		t.Errorf("got %q, %v", b.lines, b.err)
	}
}

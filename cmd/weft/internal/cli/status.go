package cli

import (
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"

	"golang.org/x/term"
)

// A Status is a terminal whose last line is redrawn. What is written goes above that line.
type Status struct {
	terminal *os.File

	mu    sync.Mutex
	line  string
	width int // of what is on the screen
}

// Status turns Stderr into a Status, or returns nil if it is no terminal. Call it before Logger.
func (o *Options) Status() *Status {
	f, ok := o.Stderr.(*os.File)
	if !ok || !IsTerminal(f) {
		return nil
	}
	s := &Status{terminal: f}
	o.Stderr = s
	return s
}

// Set replaces the line. The empty one takes it off the screen.
func (s *Status) Set(line string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.line = line
	s.draw(line)
}

// draw uses no escape sequence, which an old Windows console would print.
func (s *Status) draw(line string) {
	text := []rune(line)
	if columns, _, err := term.GetSize(int(s.terminal.Fd())); err == nil && columns > 0 {
		text = text[:min(len(text), columns-1)] // a line that wraps cannot be redrawn
	}
	if len(text) > 0 || s.width > 0 {
		fmt.Fprintf(s.terminal, "\r%s%s\r", string(text), strings.Repeat(" ", max(0, s.width-len(text))))
	}
	s.width = len(text)
}

func (s *Status) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draw("")
	defer s.draw(s.line)
	return s.terminal.Write(p)
}

// SameStream reports whether what is written to a and to b ends up in one file or pipe.
func SameStream(a, b *os.File) bool {
	infoA, errA := a.Stat()
	infoB, errB := b.Stat()
	// Windows tells no two pipes apart.
	known := errA == nil && errB == nil && (infoA.Mode().IsRegular() || infoA.Mode()&fs.ModeNamedPipe != 0 && os.PathSeparator == '/')
	return a == b || known && os.SameFile(infoA, infoB)
}

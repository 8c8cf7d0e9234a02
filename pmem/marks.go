package pmem

import (
	"errors"
	"sync"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/pmem/internal/logfile"
)

// marks is a file's side of the marks that the writer of its log sends.
type marks struct {
	mu      sync.Mutex
	writer  *weft.Conn   // the claimant
	last    logfile.Mark // zero unless it has a log open
	changed event
	header  *logfile.Header // as a follower last read it; never changed
	told    time.Time       // when it was last sent msgFollowed
}

// handTo takes marks from c alone.
func (ms *marks) handTo(c *weft.Conn) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.writer, ms.last, ms.told = c, logfile.Mark{}, time.Time{}
	ms.changed.signal()
}

// forget follows the end of a connection.
func (ms *marks) forget(c *weft.Conn) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if ms.writer == c {
		ms.writer, ms.last = nil, logfile.Mark{}
		ms.changed.signal()
	}
}

// watch returns a channel for the next change.
func (ms *marks) watch() <-chan struct{} {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return ms.changed.next()
}

// current returns the header and the committed end, if the last mark belongs to the header that was kept. It is otherwise nil.
func (ms *marks) current() (*logfile.Header, int64) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if ms.header != nil {
		if end, ok := ms.header.Marked(ms.last); ok {
			return ms.header, end
		}
	}
	return nil, 0
}

func (ms *marks) keep(h *logfile.Header) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.header = h
}

// live reports whether a writer is marking what it commits.
func (ms *marks) live() bool {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return ms.last != logfile.Mark{}
}

var errOverwritten = errors.New("another program has overwritten the log; check its content, and map it again")

// putMark stores a mark that c has sent, unless c has been fenced. It reports whether c is to be told of a follower.
func (f *File) putMark(c *weft.Conn, m logfile.Mark) (tell bool) {
	ms := &f.marks
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if c != ms.writer || f.readOnly || len(f.data) < MinLogSize {
		return false
	}
	err := f.markInPlace()
	if err == nil && faults(func() { copy(f.data[logfile.MarkAt:], m[:]) }) {
		err = errFault
	}
	if err != nil {
		_ = f.fail(err)
		m = logfile.Mark{}
	}
	f.anchor.tag()
	if tell = ms.changed.c != nil && m != (logfile.Mark{}) && time.Since(ms.told) > followedFor/2; tell {
		ms.told = time.Now()
	}
	ms.last = m
	ms.changed.signal()
	return tell
}

// checkMark notices an earlier copy of the log that is written over the file, which would take the place of acknowledged records.
func (f *File) checkMark() error {
	f.marks.mu.Lock()
	defer f.marks.mu.Unlock()
	return f.markInPlace()
}

func (f *File) markInPlace() error {
	var found logfile.Mark
	switch last := f.marks.last; {
	case last == found:
	case faults(func() { copy(found[:], f.data[logfile.MarkAt:]) }):
		return errFault
	case found != last:
		return errOverwritten
	}
	return nil
}

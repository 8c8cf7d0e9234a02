package pmem

import (
	"context"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/pmem/internal/logfile"
)

const (
	// markEvery is how often a busy writer sends a mark while nobody follows the log. One for each append would slow it by a fifth.
	markEvery = 5 * time.Millisecond
	// followedFor is how long after msgFollowed it sends every one.
	followedFor = time.Second
)

// A marker is a Remote's side of the marks.
type marker struct {
	turn     chan struct{} // a lock that is held while sending
	msg      [1 + logfile.MarkSize]byte
	owed     *remoteStore // whose mark is in msg and has not gone; the timer is then set
	timer    *time.Timer
	sent     time.Time
	followed time.Time // when the server last said so
}

func (m *marker) lock(ctx context.Context) bool {
	select {
	case m.turn <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (m *marker) unlock() { <-m.turn }

func (s *remoteStore) mark(ctx context.Context, mark logfile.Mark) {
	m, now := &s.marker, time.Now()
	if !m.lock(ctx) {
		return
	}
	defer m.unlock()
	if !s.held() {
		return
	}
	if m.owed == nil && now.Sub(m.followed) > followedFor && s.takeNews(ctx) {
		m.followed = now
	}
	m.msg[0] = msgMark
	copy(m.msg[1:], mark[:])
	switch wait := markEvery - now.Sub(m.sent); {
	case wait <= 0 || now.Sub(m.followed) <= followedFor || mark == logfile.Mark{}:
		s.sendMark(ctx)
		return
	case m.timer == nil:
		m.timer = time.AfterFunc(wait, func() { s.sendOwed(context.Background()) })
	case m.owed == nil:
		m.timer.Reset(wait)
	}
	m.owed = s
}

// sendOwed sends the mark that has been held back, if there is one.
func (r *Remote) sendOwed(ctx context.Context) {
	m := &r.marker
	if !m.lock(ctx) {
		return
	}
	defer m.unlock()
	if m.owed != nil && m.owed.held() {
		r.sendMark(ctx)
	}
	m.owed = nil
}

func (r *Remote) sendMark(ctx context.Context) {
	m := &r.marker
	op := weft.Op{Kind: weft.OpSend, Buf: m.msg[:]}
	if logfile.Mark(m.msg[1:]) == (logfile.Mark{}) { // so that the connection can close with nothing in doubt
		op.Level = weft.Delivered
	}
	m.owed, m.sent = nil, time.Now()
	_, _ = r.conn.Do(ctx, op) // the next write would fail too
}

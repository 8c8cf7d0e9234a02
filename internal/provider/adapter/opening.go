package adapter

import (
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wait"
)

// The first moments of an iWARP connection.
//
// A listener may not speak before the dialer has, and bytes that reach siw
// together with the listener's reply end the connection. But a foreign dialer
// may never send a packet, so the listener waits for one only for holdTime.
//
// Linux siw can leave a dialer's first frame unread until more bytes come. So
// until it hears a packet the dialer sends writes of nothing, at growing
// intervals. They also free a listener that waits for a first frame.
const (
	holdTime   = 100 * time.Millisecond
	firstNudge = 10 * time.Millisecond
	lastNudge  = 3 * time.Second
)

type opening struct {
	timer *time.Timer // nil once the opening is over
	due   atomic.Bool
	held  bool
	delay time.Duration
}

func (q *QP) open(dialer bool) {
	if q.delay, q.held = firstNudge, !dialer; q.held {
		q.delay = holdTime
	}
	q.timer = time.AfterFunc(q.delay, func() {
		q.due.Store(true)
		wait.Signal(q.wake)
	})
}

func (q *QP) opened() {
	if q.timer != nil {
		q.timer.Stop()
		q.timer, q.held = nil, false
	}
}

func (q *QP) openingDue() bool { return q.timer != nil && q.due.Load() && !q.stopped() }

// maySpeak does what the opening's timer has asked for, and reports whether
// requests may be posted.
func (q *QP) maySpeak() bool {
	if !q.openingDue() {
		return !q.held
	}
	q.due.Store(false)
	if !q.held && len(q.chain) == 0 && q.room(provider.Write) {
		q.nudge()
	}
	if q.delay *= 2; q.held || q.delay > lastNudge {
		q.opened()
	} else {
		q.timer.Reset(q.delay)
	}
	return true
}

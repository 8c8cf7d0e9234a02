package link

import (
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/wait"
	"github.com/weft/weft/internal/work"
)

const (
	minBackoff = 25 * time.Millisecond
	maxBackoff = time.Second
	// usefulBackoff is the most that follows a connection which did some good before it broke.
	usefulBackoff = 100 * time.Millisecond
)

// pace slows the dials to a peer that refuses them, or drops each connection soon after.
type pace struct {
	backoff, retryAt time.Duration
	joinedAt         time.Duration
	done             uint64 // accomplished, by then
}

func (p *pace) slow(limit time.Duration) {
	p.backoff = min(max(2*p.backoff, minBackoff), limit)
	p.retryAt = wait.Now() + p.backoff
}

// accomplished counts the operations that have succeeded, except for sends.
func (p *Peer) accomplished() (n uint64) {
	for k, done := range p.Peer.Stats.Done {
		if work.Kind(k) != work.Send {
			n += done.Ops
		}
	}
	return n
}

// dropped follows the end of a link that had connected.
func (p *Peer) dropped(l *link) {
	l.port.Account.Fold()
	useful := p.accomplished() != p.done || l.port.Inbox.Used()
	oneWay := l.port.Relied > 0 && l.port.Lost() == nil && !l.endKnown // all was taken, and no answer awaited
	switch {
	case l.state != failed, wait.Now()-p.joinedAt >= maxBackoff,
		(useful || oneWay) && l.port.Cause == errs.ErrPeerClosed: //nolint:errorlint // this very value
		p.backoff, p.retryAt = 0, 0
	case useful:
		p.slow(usefulBackoff)
	default:
		p.slow(maxBackoff)
	}
}

package link

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/wait"
)

// A receive may name a peer that has never been reached, while that endpoint has dialled from
// another of its addresses. So when a message that the receive could take is waiting, the named
// address is asked who it is, by a dial that wants nobody.
const (
	seekTick  = 100 * time.Millisecond
	maxAsking = 64
	// An address is asked again once a new endpoint has connected, after a rest that doubles up to
	// maxAskRest; or if it gave no answer, after askAgain at the latest.
	maxAskRest = time.Second
	askAgain   = 30 * time.Second
)

// seeking is an endpoint's part in this.
type seeking struct {
	seekTimer *time.Timer
	asking    int
	newcomers uint64 // endpoints that have connected
}

// sought is a peer's.
type sought struct {
	beingAsked, answered bool
	newcomers            uint64 // the endpoint's, when it was last asked
	askedAt, askRest     time.Duration
}

func (s *sought) due(newcomers uint64) bool {
	rested := wait.Now() - s.askedAt
	return !s.beingAsked && rested >= s.askRest && (s.newcomers != newcomers || !s.answered && rested >= askAgain)
}

// seek follows a receive that waits for a peer which has no link.
func (e *Endpoint) seek() {
	if e.seekTimer == nil && e.protocol.Unique() {
		e.seekTimer = time.AfterFunc(seekTick, e.look)
	}
}

func (e *Endpoint) look() {
	e.engine.Lock()
	defer e.engine.Leave(nil)
	if e.seekTimer = nil; e.refusal != nil {
		return
	}
	var due []*Peer
	for r := range e.inbox.Receives() {
		if p := PeerOf(r.Asker()); p != nil && p.link == nil && p.home().open == 0 {
			if e.seek(); p.due(e.newcomers) && e.inbox.Near(r) {
				due = append(due, p)
			}
		}
	}
	slices.SortStableFunc(due, func(p, q *Peer) int { return cmp.Compare(p.askedAt, q.askedAt) })
	for _, p := range due {
		if e.asking < maxAsking && !p.beingAsked {
			e.ask(p)
		}
	}
}

func (e *Endpoint) ask(p *Peer) {
	p.beingAsked, p.newcomers, e.asking = true, e.newcomers, e.asking+1
	me := handshake.Identity{ID: e.id, Port: e.local.Port(), Window: e.host.Window, Want: handshake.Nobody}
	e.wg.Go(func() {
		ctx, cancel := context.WithTimeout(e.ctx, e.dialTimeout)
		defer cancel()
		t, err := e.protocol.Dial(ctx, &e.host.Host, p.addr, e.opts, me)
		if err == nil {
			t.Close()
		}
		id, _ := errors.AsType[handshake.OtherError](err)
		e.engine.Lock()
		defer e.engine.Leave(nil)
		p.beingAsked, p.answered, e.asking = false, id != 0, e.asking-1
		if p.askedAt, p.askRest = wait.Now(), min(2*p.askRest+seekTick, maxAskRest); p.answered && p.link == nil {
			p.meet(uint64(id))
		}
	})
}

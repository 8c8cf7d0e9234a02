package link

import (
	"context"
	"errors"
	"time"

	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/wait"
)

// A receive may name a peer that has never been reached, while that endpoint has dialled from
// another of its addresses. So when a message that the receive could take is waiting, the named
// address is asked who it is, by a dial that wants nobody.
const (
	seekTick   = 100 * time.Millisecond
	maxAskRest = 30 * time.Second
	maxAsking  = 16
	nobody     = 1 // no endpoint has this id
)

// seeking is an endpoint's part in this.
type seeking struct {
	seekTimer *time.Timer
	asking    int
	joins     uint64 // links that have connected
}

// sought is a peer's.
type sought struct {
	beingAsked bool
	answeredAt uint64 // joins, when it was last asked and answered
	askAt      time.Duration
	askRest    time.Duration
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
	now := wait.Now()
	for r := range e.inbox.Receives() {
		p := PeerOf(r.Asker())
		if p == nil || p.link != nil || p.home().open > 0 {
			continue
		}
		if e.seek(); !p.beingAsked && e.asking < maxAsking && p.answeredAt != e.joins && now >= p.askAt && e.inbox.Near(r) {
			e.ask(p)
		}
	}
}

func (e *Endpoint) ask(p *Peer) {
	p.beingAsked, e.asking = true, e.asking+1
	joins, me := e.joins, handshake.Identity{ID: e.id, Port: e.local.Port(), Window: e.host.Window, Lane: "asking", Want: nobody}
	e.wg.Go(func() {
		ctx, cancel := context.WithTimeout(e.ctx, e.dialTimeout)
		defer cancel()
		t, err := e.protocol.Dial(ctx, &e.host.Host, p.addr, e.opts, me)
		id, _ := errors.AsType[handshake.OtherError](err)
		if err == nil { // it knows nothing of Want
			id = handshake.OtherError(t.Endpoint.ID)
			t.Close()
		}
		e.engine.Lock()
		defer e.engine.Leave(nil)
		if p.beingAsked, e.asking = false, e.asking-1; id == 0 {
			p.askRest = min(2*p.askRest+seekTick, maxAskRest)
			p.askAt = wait.Now() + p.askRest
		} else if p.answeredAt, p.askRest = joins, 0; p.link == nil {
			p.meet(uint64(id))
		}
	})
}

package promises

import (
	"testing"
	"time"

	"github.com/weft/weft"
)

// A peer is an endpoint, not an address.

// asks sends a question, and returns who the server takes the asker for.
func (e *env) asks(to *weft.Peer, server node) *weft.Peer {
	e.Helper()
	e.ok(to.Send(e.ctx, 1, nil))
	s, err := server.Recv(e.ctx, nil, weft.Match{Tag: 1})
	e.ok(err)
	return s.From
}

func TestAReplyNeverReachesASuccessor(t *testing.T) {
	each(t, func(e *env) {
		server, client := e.node(), e.node()
		addr := client.Addr().String()
		asker := e.asks(e.peer(client, server), server)
		ended := asker.Context()
		e.ok(client.d.Close())
		_ = e.gone(ended)
		successor := e.nodeAt(e.open(), addr, nil)
		err := asker.Send(e.ctx, 2, []byte("answer"))
		e.is("a reply", err, weft.ErrPeerLost)
		e.says(err, "another endpoint")
		if next := e.asks(e.peer(successor, server), server); next == asker {
			e.Fatal("the successor is the same Peer")
		}
		e.is("a later reply", asker.Send(e.ctx, 2, []byte("answer")), weft.ErrPeerLost)
		e.empty(successor)
		e.reaches(server, successor, []byte("by name"))
	})
}

// A proxy gives an endpoint a second address.
func TestAnEndpointIsFoundUnderEachAddress(t *testing.T) {
	e := overTCP(t)
	a, b := e.node(), e.node()
	second := e.peerAt(a, e.proxy(b.Addr().String(), shape{}).addr())
	toA := e.peer(b, a)
	e.ok(toA.Send(e.ctx, 1, []byte("early")))
	e.gets(a, weft.Match{From: second, Tag: 1}, second, 1, []byte("early"))

	first := e.peer(a, b)
	for _, name := range []*weft.Peer{second, first} {
		e.ok(name.Send(e.ctx, 2, []byte("to b")))
		e.gets(b, weft.Match{From: toA, Tag: 2}, toA, 2, []byte("to b"))
		e.ok(toA.Send(e.ctx, 3, []byte("to a")))
		e.gets(a, weft.Match{From: name, Tag: 3}, name, 3, []byte("to a"))
	}
	if n := b.d.Stats(); n.Connects != 2 || n.Conns != 2 {
		e.Errorf("%d connections were made, and %d are left; want one for each name", n.Connects, n.Conns)
	}
	waiting := start(func() error { return errOf(a.Recv(e.ctx, nil, weft.Match{From: second})) })
	e.blocked("a receive", waiting)
	toA.Abort()
	e.is("a receive under the second name", e.await(waiting), weft.ErrPeerLost)
}

func TestAPeerThatDropsEachConnectionIsRedialledSlowly(t *testing.T) {
	each(t, func(e *env) {
		c := e.couple()
		const rounds = 6
		began := time.Now()
		for range rounds {
			waiting := start(func() error { return errOf(c.a.Recv(e.ctx, nil, weft.Match{From: c.toB})) })
			for c.toB.Send(e.ctx, 1, nil) != nil && e.ctx.Err() == nil {
			}
			e.gets(c.b, weft.Match{Tag: 1}, c.toA, 1, nil)
			e.blocked("a receive", waiting)
			c.toA.Abort()
			e.is("the receive", e.await(waiting), weft.ErrPeerLost)
		}
		// The pauses double from 25 ms. A slow machine only makes the whole longer.
		if took := time.Since(began); took < 775*time.Millisecond {
			e.Errorf("%d connections took %v", rounds, took)
		}
	})
}

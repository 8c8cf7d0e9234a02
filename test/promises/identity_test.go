package promises

import (
	"errors"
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

func TestAReceiveUnderASecondNameDoesNotWaitForADeadPeer(t *testing.T) {
	e := overTCP(t)
	a, b := e.node(), e.node()
	second := e.peerAt(a, e.proxy(b.Addr().String(), shape{}).addr())
	e.ok(e.peer(b, a).Send(e.ctx, 1, nil))
	e.gets(a, weft.Match{From: second, Tag: 1}, second, 1, nil)
	e.ok(b.Close())
	for range 2 {
		if err := e.returns(func() error { return errOf(a.Recv(e.ctx, nil, weft.Match{From: second})) }); err == nil {
			e.Fatal("it received from nobody")
		}
	}
}

func TestCrossedQuestionsUnderASecondNameAreAnswered(t *testing.T) {
	e := overTCP(t)
	da, db := e.open(), e.open()
	for range scale(40, 8) {
		nodes := [2]node{e.nodeAt(da, anyPort(), nil), e.nodeAt(db, anyPort(), nil)}
		names := [2]*weft.Peer{e.peerAt(nodes[0], e.proxy(nodes[1].Addr().String(), shape{}).addr()), e.peer(nodes[1], nodes[0])}
		e.together(2, func(i int) error {
			if err := names[i].Send(e.ctx, 1, nil); err != nil {
				return err
			}
			s, err := nodes[i].Recv(e.ctx, nil, weft.Match{Tag: 1})
			if err != nil {
				return err
			}
			return errors.Join(s.From.Send(e.ctx, 2, nil), errOf(nodes[i].Recv(e.ctx, nil, weft.Match{From: names[i], Tag: 2})))
		})
		e.ok(errors.Join(nodes[0].Close(), nodes[1].Close()))
	}
}

func TestAnEndpointKeepsItsMessagesWhenOneOfItsNamesMoves(t *testing.T) {
	e := overTCP(t)
	a, old, next := e.node(), e.node(), e.node()
	x := e.proxy(old.Addr().String(), shape{})
	service, direct := e.peerAt(a, x.addr()), e.peer(a, old)
	e.asks(service, old)
	e.asks(direct, old)
	x.target.Store(new(next.Addr().String()))
	e.ok(service.Close())
	e.asks(service, next)
	e.ok(e.peer(old, a).Send(e.ctx, 2, []byte("from the old one")))
	e.gets(a, anything, direct, 2, []byte("from the old one"))
}

func TestAReplyUsesTheConnectionThatItsQuestionCameOn(t *testing.T) {
	e := overTCP(t)
	server, client := e.node(), e.node()
	proxied := e.peerAt(client, e.proxy(server.Addr().String(), shape{}).addr())
	learned := e.asks(proxied, server)
	ended := learned.Context()
	e.ok(proxied.Close())
	_ = e.gone(ended)
	direct := e.peer(client, server)
	e.asks(e.peer(server, client), client)
	if from := e.asks(direct, server); from != learned {
		e.Fatalf("the client is now %v", from)
	}
	e.ok(learned.Send(e.ctx, 2, nil))
	e.ok(errOf(client.Recv(e.ctx, nil, weft.Match{Tag: 2})))
	if n := server.d.Stats().Connects; n != 2 {
		e.Errorf("%d connections were made", n)
	}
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

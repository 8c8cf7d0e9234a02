package promises

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weft/weft"
)

// How endpoints find, lose and leave each other.

func TestBothSidesSendFirst(t *testing.T) {
	each(t, func(e *env) {
		var log logbook
		da, db, rounds := e.open(log.debug), e.open(log.debug), scale(60, 6)
		for round := range rounds {
			nodes := [2]node{e.nodeAt(da, anyPort(), nil), e.nodeAt(db, anyPort(), nil)}
			peers := [2]*weft.Peer{e.peer(nodes[0], nodes[1]), e.peer(nodes[1], nodes[0])}
			for range 2 { // they meet afresh, and then again
				e.together(2, func(i int) (err error) {
					time.Sleep(time.Duration(i*(round%12)) * 50 * time.Microsecond)
					for tag := range uint64(5) {
						err = errors.Join(err, peers[i].Send(e.ctx, tag, []byte{byte(i)}))
					}
					return err
				})
				for tag := range uint64(5) {
					e.gets(nodes[0], anything, peers[0], tag, []byte{1})
					e.gets(nodes[1], anything, peers[1], tag, []byte{0})
				}
				e.ok(e.returns(peers[round%2].Close))
				e.is("the other side", e.gone(peers[1-round%2].Context()), io.EOF)
			}
			e.together(2, func(i int) error { return nodes[i].Close() })
		}
		warnings := regexp.MustCompile("WARN.*").FindAllString(log.String(), 3)
		if ends := strings.Count(log.String(), "weft: connected"); ends != 4*rounds || warnings != nil {
			e.Errorf("%d ends of connections, want %d; warnings: %q", ends, 4*rounds, warnings)
		}
	})
}

func TestRestartedProcessIsReachedAgain(t *testing.T) {
	alone(t, func(e *env) { // so that no other test takes its port
		child, n := e.childNode(anyPort()), e.node(seesKills)
		p, cq := e.peerAt(n, child.addr), n.d.NewCQ()
		e.echoes(n, p, tagEcho, "first")
		e.ok(suspend(child.pid))
		e.postOn(p, cq, weft.Op{Kind: weft.OpSend, Level: weft.Delivered, Tag: tagEcho, Buf: []byte("in flight"), ID: 1},
			weft.Op{Kind: weft.OpRecv, Tag: 99, ID: 2})
		e.postOn(n, cq, weft.Op{Kind: weft.OpRecv, Tag: tagEcho, Buf: make([]byte, 64), ID: 3})
		child.kill()
		for _, c := range e.collect(cq, 2) {
			e.is("what was in flight", c.Err, weft.ErrPeerLost)
		}
		e.says(p.Send(e.ctx, tagEcho, []byte("to nobody")), "cannot connect", child.addr)

		again := e.childNode(child.addr)
		e.is("a handle from before", p.Write(e.ctx, make([]byte, 8), child.region, 0), weft.ErrAccess)
		e.ok(p.Write(e.ctx, make([]byte, 8), again.region, 0))
		e.ok(p.Send(e.ctx, tagEcho, []byte("second")))
		if c := e.succeed(cq, 1)[3]; c.From != p || c.N != len("second") {
			e.Errorf("the receive that outlasted the peer got %+v", c)
		}
		e.empty(n)
	})
}

func TestRestartInOneProcess(t *testing.T) {
	alone(t, func(e *env) {
		c := e.couple()
		for round := range 4 {
			if round%2 == 0 {
				e.reaches(c.a, c.b, pattern(100, round))
			}
			e.reaches(c.b, c.a, pattern(100, round))
			e.ok(c.toA.Send(e.ctx, 5, []byte("last words")))
			e.ok(e.returns(c.b.Close))
			e.is("cause", e.gone(c.toB.Context()), io.EOF)
			e.gets(c.a, weft.Match{From: c.toB, Tag: 5}, c.toB, 5, []byte("last words"))
			c.b = e.nodeAt(c.b.d, c.b.Addr().String(), nil)
			c.toA = e.peer(c.b, c.a)
		}
		e.empty(c.b)
		e.ok(c.a.Close())
	})
}

func TestRefusedConnectBacksOffAndPoisonsNothing(t *testing.T) {
	alone(t, func(e *env) {
		c := e.couple()
		e.ok(c.b.Close())
		began := time.Now()
		for range 3 {
			e.says(c.toB.Send(e.ctx, 0, []byte("lost")), "cannot connect", "refused", c.toB.String())
		}
		if took := time.Since(began); took < 70*time.Millisecond {
			e.Errorf("three attempts in %v, with back-offs of 25 and 50 ms", took)
		}
		e.is("a cancel during the back-off", c.toB.Send(e.soon(time.Millisecond), 0, nil), context.DeadlineExceeded)
		e.says(errOf(c.a.Recv(e.ctx, nil, weft.Match{From: c.toB})), "cannot connect")
		e.reaches(c.a, e.node(), nil)
		c.b = e.nodeAt(c.b.d, c.b.Addr().String(), nil)
		e.reaches(c.a, c.b, nil)
		e.empty(c.b)
		e.ok(c.a.Close()) // every loss has been reported already
	})
}

func TestEndpointDialHasATimeLimit(t *testing.T) {
	e := overTCP(t)
	n := e.nodeAt(e.open(), anyPort(), &weft.EndpointConfig{DialTimeout: 3 * moment})
	p := e.peerAt(n, e.tcpListener().Addr().String())
	first := p.Context()
	e.is("a peer that never answers", p.Send(e.ctx, 0, nil), context.DeadlineExceeded)
	e.is("cause", e.gone(first), context.DeadlineExceeded)
	e.postOn(p, n.d.NewCQ(), weft.Op{Kind: weft.OpSend})
	e.says(e.returns(n.Close), "not all that was sent")
}

func TestEndpointAndConnDoNotMix(t *testing.T) {
	each(t, func(e *env) {
		n, d := e.node(), e.open()
		for _, err := range []error{
			errOf(d.Dial(e.ctx, n.Addr().String(), nil)),
			e.peerAt(n, e.listen(d, nil).Addr().String()).Send(e.ctx, 0, nil),
		} {
			e.is("mismatch", err, weft.ErrWire)
			e.says(err, "Endpoint", "both sides")
		}
		e.reaches(e.node(), n, nil)
	})
}

func TestWildcardAddressesAndHostNames(t *testing.T) {
	e := overTCP(t)
	d := e.open()
	byName := func(from, to node) *weft.Peer {
		return e.peerAt(from, fmt.Sprint("localhost:", to.Addr().(*net.TCPAddr).Port))
	}
	for _, addrs := range [][2]string{{":0", ":0"}, {"0.0.0.0:0", "127.0.0.1:0"}, {"localhost:0", ":0"}} {
		a, b := e.nodeAt(d, addrs[0], nil), e.nodeAt(d, addrs[1], nil)
		if byName(a, b) != e.peer(a, b) || byName(b, a) != e.peer(b, a) {
			e.Fatalf("%v: a name and an address give different peers", addrs)
		}
		e.reaches(a, b, nil)
		e.reaches(b, a, nil)
		e.reaches(a, a, nil)
	}
}

func TestPeerCloseAndAbort(t *testing.T) {
	each(t, func(e *env) {
		c := e.couple()
		cq := c.a.d.NewCQ()
		e.postOn(c.toB, cq, weft.Op{Kind: weft.OpSend, Tag: 1, Buf: []byte("posted")})
		e.ok(e.returns(c.toB.Close)) // most often before it has connected
		e.succeed(cq, 1)
		e.gets(c.b, anything, c.toA, 1, []byte("posted"))

		anyone := start(func() error { return errOf(c.b.Recv(e.ctx, nil, weft.Match{Tag: 2})) })
		for kind, end := range map[error]func(){io.EOF: func() { e.ok(c.toB.Close()) }, weft.ErrPeerLost: c.toB.Abort} {
			e.reaches(c.a, c.b, nil)
			theirs := c.b.d.NewCQ()
			e.postOn(c.toA, theirs, weft.Op{Kind: weft.OpRecv, Tag: 3})
			e.postOn(c.toB, cq, weft.Op{Kind: weft.OpRecv, Tag: 3})
			end()
			e.is("this side's receive", e.collect(cq, 1)[0].Err, net.ErrClosed)
			e.is("the other side's receive", e.collect(theirs, 1)[0].Err, kind)
		}
		e.blocked("a receive from anyone", anyone)
		e.ok(c.toB.Send(e.ctx, 2, nil))
		e.ok(e.await(anyone))
	})
}

// Both sides keep ending their connection under traffic. Each message arrives whole
// and at most once, and does arrive if its Delivered send has succeeded.
func TestConnectionsComeAndGoUnderTraffic(t *testing.T) {
	each(t, func(e *env) {
		c, rounds := e.couple(), scale(300, 30)
		nodes, peers := [2]node{c.a, c.b}, [2]*weft.Peer{c.toB, c.toA}
		messages := [][]byte{pattern(8, 1), pattern(20*kib, 2), pattern(longMessage, 3)}
		const last = 1 << 32
		delivered, received := [2]map[uint64]bool{{}, {}}, [2]map[uint64]bool{{}, {}}
		receive := func(side int) error {
			for buf := make([]byte, longMessage); ; {
				s, err := nodes[side].RecvFunc(e.ctx, func(n int) []byte { return buf[:n] }, anything)
				if err != nil || s.Tag == last {
					return err
				}
				if received[side][s.Tag] || !bytes.Equal(buf[:s.N], messages[s.Tag%3]) {
					return fmt.Errorf("message %d came twice, or damaged", s.Tag)
				}
				received[side][s.Tag] = true
			}
		}
		receivers := []<-chan error{start(func() error { return receive(0) }), start(func() error { return receive(1) })}
		e.together(2, func(side int) error {
			p, cq, done := peers[side], nodes[side].d.NewCQ(), make([]weft.Completion, 1)
			random := rand.New(rand.NewPCG(uint64(side), 0))
			for tag := uint64(0); len(delivered[1-side]) < rounds; tag++ {
				if _, err := p.Post(cq, weft.Op{Kind: weft.OpSend, Level: weft.Delivered, Tag: tag, Buf: messages[tag%3]}); err != nil {
					return err
				}
				switch random.IntN(16) {
				case 0:
					p.Abort()
				case 1:
					_ = p.Close() // the completion tells what became of the send
				}
				if _, err := cq.Wait(e.ctx, done); err != nil {
					return err
				}
				if done[0].Err == nil {
					delivered[1-side][tag] = true
				} else {
					time.Sleep(time.Millisecond) // a connect that was cut short is not tried again at once
				}
			}
			return nil
		})
		for side, done := range receivers {
			e.eventually("the last message is sent", func() bool {
				cq := nodes[1-side].d.NewCQ()
				e.postOn(peers[1-side], cq, weft.Op{Kind: weft.OpSend, Level: weft.Delivered, Tag: last})
				return e.collect(cq, 1)[0].Err == nil
			})
			e.ok(e.await(done))
			for tag := range delivered[side] {
				if !received[side][tag] {
					e.Errorf("message %d was delivered and not received", tag)
				}
			}
		}
	})
}

func TestEndpointObjectsCloseInAnyOrder(t *testing.T) {
	each(t, func(e *env) {
		for round := range scale(12, 4) {
			c := e.couple(closeTimeout(3 * moment))
			local, r, cq := e.alloc(c.a.d, longMessage, weft.Local), e.alloc(c.b.d, 100*kib, allRights), c.a.d.NewCQ()
			if round%3 > 0 {
				e.reaches(c.a, c.b, nil)
			}
			ops := mixed(32, 70*kib, r.Remote())
			for _, op := range ops {
				var on poster = c.toB
				switch op.Kind { // the rest go as they are
				case weft.OpNotice:
					on = c.a
				case weft.OpWrite:
					op.Buf = local.Bytes()[:len(op.Buf)]
				}
				e.postOn(on, cq, op)
			}
			waits := []<-chan error{
				start(func() error { return errOf(c.a.Recv(e.ctx, nil, weft.Match{Tag: 1})) }),
				start(func() error { return errOf(c.a.WaitNotice(e.ctx)) }),
			}
			closers := []io.Closer{local, r, c.a, c.toB, cq, c.b, c.a.d, c.toA}
			e.together(2, func(side int) error {
				for i := range closers {
					_ = closers[(round+side*3+i)%len(closers)].Close() // work is cut off on purpose
				}
				return nil
			})
			e.collect(cq, len(ops))
			for _, done := range waits {
				e.is("a wait", e.await(done), net.ErrClosed)
			}
			e.is("a later Send", c.toB.Send(e.ctx, 0, nil), net.ErrClosed)
			e.is("a later Peer", errOf(c.a.Peer(c.toB.String())), net.ErrClosed)
		}
	})
}

func TestRegionCloseEndsAnEndpointsReceive(t *testing.T) {
	each(t, func(e *env) {
		c := e.couple()
		r, cq := e.alloc(c.b.d, 64, weft.Local), c.b.d.NewCQ()
		e.postOn(c.b, cq, weft.Op{Kind: weft.OpRecv, Buf: r.Bytes()})
		e.ok(e.returns(r.Close))
		e.is("completion", e.collect(cq, 1)[0].Err, net.ErrClosed)
		e.ok(c.toB.Send(e.ctx, 0, []byte("for the next")))
		e.gets(c.b, anything, c.toA, 0, []byte("for the next"))
	})
}

// A server's endpoint lives long, and its clients come and go. It has room for few
// at a time, so what one leaves reserved would soon keep the next out.
func TestEndpointsLeakNothing(t *testing.T) {
	alone(t, func(e *env) {
		d, others := e.open(), e.open()
		e.ok(e.connect(d, others, nil).a.Close()) // a provider may keep a goroutine for good
		beforeServer := goleak.IgnoreCurrent()
		server := e.nodeAt(d, anyPort(), &weft.EndpointConfig{MaxBuffered: 3 * 64 * kib})
		r, cq := e.alloc(d, 8, allRights).Remote(), others.NewCQ()
		cycle := func(i int) {
			n := e.nodeAt(others, anyPort(), nil)
			p, from := e.peer(n, server), e.peer(server, n)
			e.ok(errors.Join(p.Send(e.ctx, 1, pattern(15*kib, i)), p.WriteNotify(e.ctx, nil, r, 0, 0)))
			e.postOn(p, cq, weft.Op{Kind: weft.OpSend, Tag: 2, Buf: make([]byte, 20*kib)})
			e.reaches(n, server, nil)
			if i%2 == 0 {
				p.Abort()
			} else {
				from.Abort()
			}
			e.is("cause", e.gone(from.Context()), weft.ErrPeerLost, net.ErrClosed)
			_ = n.Close() // it may report the long message
			e.collect(cq, 1)
			e.gets(server, anything, from, 1, pattern(15*kib, i))
			e.ok(errOf(server.WaitNotice(e.ctx)))
		}
		cycle(0)
		e.leavesNothing(scale(100, 10), cycle)
		e.ok(server.Close())
		e.ok(goleak.Find(beforeServer))
	})
}

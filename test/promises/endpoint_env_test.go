package promises

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"github.com/weft/weft"
)

var anything = weft.Match{Ignore: math.MaxUint64}

// longMessage waits for its receive on every provider.
const longMessage = 300 * kib

// node is an endpoint in a domain of its own.
type node struct {
	*weft.Endpoint
	d *weft.Domain
}

func (e *env) node(settings ...setting) node {
	e.Helper()
	return e.nodeAt(e.open(settings...), anyPort(), nil)
}

func (e *env) nodeAt(d *weft.Domain, addr string, cfg *weft.EndpointConfig) node {
	e.Helper()
	ep, err := d.Endpoint(addr, cfg)
	e.ok(err)
	return node{ep, d}
}

func (e *env) peerAt(from node, addr string) *weft.Peer {
	e.Helper()
	p, err := from.Peer(addr)
	e.ok(err)
	return p
}

func (e *env) peer(from, to node) *weft.Peer {
	e.Helper()
	return e.peerAt(from, to.Addr().String())
}

// clients returns n endpoints in one domain, and the server as each sees it.
func (e *env) clients(n int, server node) (nodes []node, peers []*weft.Peer) {
	e.Helper()
	d := e.open()
	for i := range n {
		nodes = append(nodes, e.nodeAt(d, anyPort(), nil))
		peers = append(peers, e.peer(nodes[i], server))
		if stretch(1) > 1 {
			e.reaches(nodes[i], server, nil) // an emulated adapter cannot connect them all at once in time
		}
	}
	return nodes, peers
}

// couple is two endpoints that know of each other, and have not connected.
type couple struct {
	a, b     node
	toB, toA *weft.Peer
}

func (e *env) couple(settings ...setting) couple {
	e.Helper()
	a, b := e.node(settings...), e.node(settings...)
	return couple{a, b, e.peer(a, b), e.peer(b, a)}
}

// gets receives with m, and wants the message, its tag and its sender.
func (e *env) gets(n node, m weft.Match, from *weft.Peer, tag uint64, want []byte) {
	e.Helper()
	buf := make([]byte, len(want)+1)
	s, err := n.Recv(e.ctx, buf, m)
	e.ok(err)
	if s.From != from || s.Tag != tag {
		e.Fatalf("got tag %#x from %v, want %#x from %v", s.Tag, s.From, tag, from)
	}
	e.same("message", buf[:s.N], want)
}

// reaches checks that a message of any size gets from one endpoint to another.
func (e *env) reaches(from, to node, msg []byte) {
	e.Helper()
	const tag = 0x7e57
	p := e.peer(from, to)
	sent := start(func() error { return p.Send(e.ctx, tag, msg) })
	e.gets(to, weft.Match{Tag: tag}, e.peer(to, from), tag, msg)
	e.ok(e.await(sent))
	if info := p.Info(); info.Provider != e.provider {
		e.Fatalf("connected over %q, want %s; passed over: %v", info.Provider, e.provider, info.PassedOver)
	}
}

// empty checks that no message is waiting.
func (e *env) empty(n node) {
	e.Helper()
	e.is("a receive with nothing sent", errOf(n.Recv(e.soon(moment), nil, anything)), context.DeadlineExceeded)
}

type poster interface {
	Post(*weft.CQ, ...weft.Op) (int, error)
}

func (e *env) postOn(p poster, cq *weft.CQ, ops ...weft.Op) {
	e.Helper()
	if n, err := p.Post(cq, ops...); n != len(ops) || err != nil {
		e.Fatalf("Post accepted %d of %d: %v", n, len(ops), err)
	}
}

// gone waits for the end of a peer's connection, given by its Context.
func (e *env) gone(ctx context.Context) error {
	e.Helper()
	return e.returns(func() error { <-ctx.Done(); return context.Cause(ctx) })
}

// What an endpoint in a child process does with a message.
const (
	tagEcho = 1 + iota
	tagLong // it starts a long message with this tag, and then echoes
	tagIgnored
)

// runEndpointChild serves on addr until its parent closes stdin, or dies.
func runEndpointChild(provider, addr string) error {
	d, err := weft.Open(guarded(weft.Config{Providers: []string{provider}, PeerTimeout: patience()}))
	if err != nil {
		return err
	}
	ep, err := d.Endpoint(addr, nil)
	if err != nil {
		return err
	}
	r, err := d.Alloc(8, allRights)
	if err != nil {
		return err
	}
	handle, _ := r.Remote().MarshalText() // never fails
	fmt.Printf("%s\t%s\n", ep.Addr(), handle)
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, os.Stdin) // an error ends it just as well
	}()
	for buf, cq := make([]byte, kib), d.NewCQ(); err == nil; {
		var s weft.Status
		if s, err = ep.Recv(ctx, buf, anything); err == nil && s.Tag == tagLong {
			_, err = s.From.Post(cq, weft.Op{Kind: weft.OpSend, Tag: tagLong, Buf: make([]byte, longMessage)})
		}
		if err == nil && s.Tag != tagIgnored {
			err = s.From.Send(ctx, tagEcho, buf[:s.N])
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

type childNode struct {
	addr   string
	region weft.RemoteRegion
	pid    int
	kill   func()
}

func (e *env) childNode(addr string) childNode {
	e.Helper()
	if e.provider == simulatedName {
		e.Skip("the simulated adapter cannot reach another process")
	}
	cmd, line := e.child(e.provider + " " + addr)
	c := childNode{pid: cmd.Process.Pid}
	c.kill = func() { _, _ = cmd.Process.Kill(), cmd.Wait() } // both fail only if it is gone already
	addr, handle, _ := strings.Cut(line, "\t")
	c.addr = addr
	e.ok(c.region.UnmarshalText([]byte(handle)))
	return c
}

// echoes has a child send a message back.
func (e *env) echoes(n node, p *weft.Peer, tag uint64, text string) {
	e.Helper()
	e.ok(p.Send(e.ctx, tag, []byte(text)))
	e.gets(n, weft.Match{From: p, Tag: tagEcho}, p, tagEcho, []byte(text))
}

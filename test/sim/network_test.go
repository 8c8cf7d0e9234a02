//go:build linux

package sim

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// network is TCP in memory.
type network struct {
	w *world
	shape
	rough         bool         // reads and writes are short, and bytes arrive in pieces
	resetDiscards bool         // a reset takes unread bytes with it, as on Windows
	translated    map[int]bool // by host

	mu          sync.Mutex // taken before the world's
	dice        dice
	listeners   map[int]*listener // by host
	sockets     []*socket
	lostSYNs    int // connection attempts that are yet to vanish
	writes      int
	faults      []fault
	struck      int       // faults so far
	darkUntil   time.Time // the end of an outage
	busy        time.Duration
	lastLanding time.Time
}

func (n *network) locked(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
}

// node is one run of a program: an iwarp.Network and a simulated.Host. A restart makes
// another with the same host.
type node struct {
	net     *network
	host    int
	crashed chan struct{}
	dials   atomic.Int32
}

func (n *network) newNode(host int) *node {
	return &node{net: n, host: host, crashed: make(chan struct{})}
}

func (n *node) dead() bool { return isClosed(n.crashed) }

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

func (n *node) Dial(ctx context.Context, addr string) (net.Conn, error) {
	nw := n.net
	n.dials.Add(1)
	var answer <-chan time.Time
	nw.locked(func() {
		if nw.lostSYNs > 0 && nw.dice.oneIn(2) {
			nw.lostSYNs--
		} else {
			answer = time.After(max(time.Until(nw.darkUntil), 0) + 2*nw.distance + nw.dice.upTo(2*nw.latency))
		}
	})
	select {
	case <-answer:
	case <-ctx.Done():
		return nil, opError("dial", ctx.Err())
	}
	nw.mu.Lock()
	defer nw.mu.Unlock()
	l := nw.find(n.host, addr)
	if l == nil || n.dead() || len(l.backlog) == cap(l.backlog) {
		return nil, opError("dial", syscall.ECONNREFUSED)
	}
	own, seen := nw.source(n.host, l.node.host)
	near, far := n.newSocket(own), l.node.newSocket(tcpAddr(addr))
	near.peer, far.peer = far, near
	near.remote, far.remote = far.addr, seen
	l.backlog <- far
	return near, nil
}

func (n *node) newSocket(addr *net.TCPAddr) *socket {
	nw := n.net
	s := &socket{net: nw, node: n, addr: addr, dice: nw.dice.fork(), luck: nw.dice.fork(), index: len(nw.sockets), changed: make(chan struct{}, 1)}
	nw.sockets = append(nw.sockets, s)
	return s
}

func (s *socket) String() string {
	if s.adapter {
		return fmt.Sprintf("the adapter of %v to that of %v", s.peer.addr.IP, s.addr.IP)
	}
	return fmt.Sprintf("%v to %v", s.peer.addr, s.addr)
}

// lastNews returns when anything last arrived on a node's only connection.
func (n *node) lastNews(local, remote net.Addr) (t time.Time) {
	n.net.locked(func() {
		for _, s := range n.net.sockets {
			if s.addr == local && s.remote == remote || s.adapter && s.node == n {
				t = later(t, s.lastNews)
			}
		}
	})
	return t
}

type listener struct {
	node    *node
	addr    *net.TCPAddr
	backlog chan *socket
	closed  chan struct{}
}

func (n *node) Listen(addr string) (net.Listener, error) {
	n.net.mu.Lock()
	defer n.net.mu.Unlock()
	l := &listener{node: n, addr: tcpAddr(addr), backlog: make(chan *socket, 16), closed: make(chan struct{})}
	switch {
	case n.dead():
	case n.net.listeners[n.host] != nil:
		return nil, opError("listen", syscall.EADDRINUSE)
	default:
		n.net.listeners[n.host] = l
	}
	return l, nil
}

func (l *listener) Addr() net.Addr { return l.addr }

func (l *listener) Accept() (net.Conn, error) {
	select {
	case s := <-l.backlog:
		return s, nil
	case <-l.closed:
		return nil, opError("accept", net.ErrClosed)
	}
}

func (l *listener) Close() error {
	l.node.net.locked(l.unbind)
	close(l.closed)
	return nil
}

func (l *listener) unbind() {
	if all := l.node.net.listeners; all[l.node.host] == l {
		delete(all, l.node.host)
	}
	for {
		select {
		case s := <-l.backlog:
			s.refuse()
			s.close()
		default:
			return
		}
	}
}

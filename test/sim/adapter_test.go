//go:build linux

package sim

import (
	"runtime"

	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/simulated"
)

const adapterName = "simulated"

// PathsTo lays a connection between adapters over a pair of sockets, so that it
// has the network's delays and faults.
func (n *node) PathsTo(listener simulated.Host) (out, back simulated.Path) {
	n.net.mu.Lock()
	defer n.net.mu.Unlock()
	other := listener.(*node)
	near, far := n.newSocket(tcpAddr(address(n.host))), other.newSocket(tcpAddr(address(other.host)))
	near.peer, far.peer = far, near
	near.adapter, far.adapter = true, true
	return lane{far}, lane{near}
}

// lane is the way to one adapter from another. A token goes ahead of each transfer,
// which gets as far as its token does: nowhere, half the way or all of it.
type lane struct{ to *socket }

var token = [][]byte{{0, 0}}

func (l lane) Cross(n int, ended <-chan struct{}) (through int, cut bool) {
	to, size := l.to, len(token[0])
	to.enter()
	defer to.net.mu.Unlock()
	if _, err := to.peer.send(token, size); err != nil || to.peer.node.dead() || to.node.dead() {
		return 0, true
	}
	for to.arrived < size && !to.eof && to.err == nil && !isClosed(ended) {
		to.net.mu.Unlock()
		select {
		case <-to.changed:
		case <-ended:
		}
		to.net.mu.Lock()
	}
	got := len(to.inbox.Next(to.arrived))
	to.arrived = 0
	return n * got / size, got < size
}

// Polled hurries what is on its way to a spinning adapter, and lets its engine run.
func (l lane) Polled(did provider.Activity) {
	var early bool
	l.to.net.locked(func() {
		l.to.polls.note(&l.to.net.w.tally, did != 0)
		early = l.to.hurry()
	})
	if early {
		runtime.Gosched()
	}
}

func (l lane) Close() { l.to.net.locked(func() { l.to.closed = true }) }

// Package strays keeps what a domain has given up from landing after what it does next.
//
// A cancelled write, or anything unconfirmed on a connection that has ended, may still be on
// its way: in a socket, a router or a proxy. While a connection has such strays, the others to
// the same peer domain start nothing. One that lives is cleared by its own acknowledgement.
// For one that has ended, another asks the peer to shut it, and waits for the answer.
//
// All is safe for concurrent use. The lock here is taken after an engine's.
package strays

import (
	"maps"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/queue"
)

// remembered bounds the peer domains that have strays and no connection, and the connections
// that were shut before they began. The oldest are forgotten.
const remembered = 4096

// Book has one domain's connections, by peer domain. The zero value is empty.
type Book struct {
	mu     sync.Mutex
	peers  map[uint64]*peer
	idle   queue.List[peer]
	idlers int

	shut      map[name]struct{}
	shutOrder queue.Ring[name]
}

// name is how a peer names a connection.
type name struct{ domain, token uint64 }

type peer struct {
	domain  uint64
	node    queue.Node[peer]
	members queue.List[Member]
	strays  map[uint64]bool // by token: whether that connection has ended
}

// Owner is a connection. Its methods take its engine's lock.
type Owner interface {
	// Resume says that the strays have changed.
	Resume()
	// GivenUp ends the connection, which its peer has abandoned.
	GivenUp()
}

// Member is one connection's place in a book.
type Member struct {
	// Held is the number of connections to the peer's domain that have strays.
	Held atomic.Uint32

	book             *Book
	peer             *peer
	node             queue.Node[Member]
	owner            Owner
	token, peerToken uint64
	waiting          bool
}

// Join adds a connection, which each side names by a token of its own; the peer's is 0 if it
// cannot shut one. It returns false if the peer has given the connection up already.
func (m *Member) Join(b *Book, o Owner, domain, token, peerToken uint64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	p := b.peers[domain]
	if p == nil {
		p = &peer{domain: domain}
		p.node.Item = p
		queue.Put(&b.peers, domain, p)
	} else if p.members.Empty() {
		p.node.Remove()
		b.idlers--
	}
	m.book, m.peer, m.owner, m.token, m.peerToken, m.node.Item = b, p, o, token, peerToken, m
	p.members.Push(&m.node)
	m.Held.Store(uint32(len(p.strays)))
	_, shut := b.shut[name{domain, peerToken}]
	return !shut
}

// Leave removes a connection that has ended, perhaps with strays.
func (m *Member) Leave(strays bool) {
	b, p := m.book, m.peer
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if m.node.Remove(); strays && m.peerToken != 0 {
		p.mark(m.token, true)
	} else {
		p.clear(m.token)
	}
	switch {
	case !p.members.Empty():
	case len(p.strays) == 0:
		delete(b.peers, p.domain)
	default:
		if b.idle.Push(&p.node); b.idlers < remembered {
			b.idlers++
			return
		}
		oldest := b.idle.First()
		oldest.node.Remove()
		delete(b.peers, oldest.domain)
	}
}

// Stray says that a live connection has strays, or no longer.
func (m *Member) Stray(on bool) {
	m.book.mu.Lock()
	defer m.book.mu.Unlock()
	if on {
		m.peer.mark(m.token, false)
	} else {
		m.peer.clear(m.token)
	}
}

// Cleared says that the peer has shut the connection with a token.
func (m *Member) Cleared(token uint64) {
	m.book.mu.Lock()
	defer m.book.mu.Unlock()
	if m.peer.strays[token] {
		m.peer.clear(token)
	}
}

// Wait reports whether another connection has strays. If so Resume will follow, and ended
// has the tokens of those that the peer is to shut.
func (m *Member) Wait() (held bool, ended map[uint64]bool) {
	m.book.mu.Lock()
	defer m.book.mu.Unlock()
	strays := m.peer.strays
	if _, own := strays[m.token]; len(strays) == 0 || own && len(strays) == 1 {
		return false, nil
	}
	m.waiting, ended = true, maps.Clone(strays)
	maps.DeleteFunc(ended, func(_ uint64, ended bool) bool { return !ended })
	return true, ended
}

// Shut ends the connection that m's peer names by a token, or keeps it from beginning. It is
// called without an engine's lock.
func (m *Member) Shut(token uint64) {
	if o := m.find(token); o != nil {
		o.GivenUp()
	}
}

func (m *Member) find(token uint64) Owner {
	b, n := m.book, name{m.peer.domain, token}
	b.mu.Lock()
	defer b.mu.Unlock()
	if token == 0 {
		return nil
	}
	if p := b.peers[n.domain]; p != nil {
		for other := range p.members.All() {
			if other.peerToken == token {
				return other.owner
			}
		}
	}
	queue.Put(&b.shut, n, struct{}{})
	if *b.shutOrder.Push() = n; b.shutOrder.Len() > remembered {
		delete(b.shut, b.shutOrder.Pop())
	}
	return nil
}

func (p *peer) mark(token uint64, ended bool) {
	if was, ok := p.strays[token]; !ok || was != ended {
		queue.Put(&p.strays, token, ended)
		p.changed()
	}
}

func (p *peer) clear(token uint64) {
	if _, ok := p.strays[token]; ok {
		delete(p.strays, token)
		p.changed()
	}
}

func (p *peer) changed() {
	for m := range p.members.All() {
		if m.Held.Store(uint32(len(p.strays))); m.waiting {
			m.waiting = false
			go m.owner.Resume() // the caller holds another engine's lock
		}
	}
}

package link

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"weak"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
)

// identity says which endpoint a Peer stands for. One that the program has named stands for
// whichever is at its address. Any other was learned from a dial, and stands for that one life.
//
// The first Peer to meet an endpoint is its home, from which all its messages come. Others that
// turn out to reach the same endpoint are aliases, whose receives take the home's messages.
type identity struct {
	named   bool
	hidden  bool    // its address may be another's
	life    uint64  // the id of the endpoint last met
	alias   *Peer   // that endpoint's home, if it is another Peer
	aliases []*Peer // those whose home this is
	wasHome bool    // to some link, in this life
	open    int     // the open links whose home this is
	forget  runtime.Cleanup
	sought
}

// Peer returns the peer at addr: the same one for as long as anybody holds it.
func (e *Endpoint) Peer(addr string) (*Peer, error) {
	a, err := e.resolve(addr)
	if err == nil {
		e.engine.Lock()
		defer e.engine.Unlock()
		if err = e.refusal; err == nil {
			p := e.peers[a].Value()
			if p == nil {
				p = e.newPeer(a, false)
			}
			if p.named = true; p.loss == nil {
				p.loss = e.owing[a]
				p.enliven()
			}
			return p, nil
		}
	}
	return nil, &errs.OpError{Op: "find peer", Peer: addr, Err: err}
}

func (e *Endpoint) resolve(addr string) (netip.AddrPort, error) {
	network := "tcp"
	if _, err := netip.ParseAddrPort(addr); err != nil && !e.local.Addr().IsUnspecified() {
		network = map[bool]string{true: "tcp4", false: "tcp6"}[e.local.Addr().Is4()]
	}
	tcp, err := net.ResolveTCPAddr(network, addr)
	if err == nil && tcp.Port == 0 {
		err = errors.New("the port is 0")
	}
	if err != nil {
		return netip.AddrPort{}, errs.New(nil, `give the "host:port" of the peer's Endpoint.Addr`, "%w", err)
	}
	a := handshake.AddrPort(tcp)
	if !a.Addr().IsValid() || a.Addr().IsUnspecified() {
		a = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), a.Port()) // as net.Dial reads it
	}
	return a, nil
}

func (e *Endpoint) newPeer(a netip.AddrPort, hidden bool) *Peer {
	p := &Peer{Endpoint: e, addr: a}
	if p.hidden = hidden; !hidden {
		e.peers[a] = weak.Make(p)
	}
	p.forgetLater()
	return p
}

// forgetLater has the endpoint's tables drop p once nobody holds it.
func (p *Peer) forgetLater() {
	a, life := p.addr, p.life
	p.forget.Stop()
	p.forget = runtime.AddCleanup(p, func(w weak.Pointer[Endpoint]) {
		if e := w.Value(); e != nil {
			e.engine.Lock()
			defer e.engine.Unlock()
			if e.peers[a].Value() == nil {
				delete(e.peers, a)
			}
			if e.lives[life].Value() == nil {
				delete(e.lives, life)
			}
		}
	}, weak.Make(p.Endpoint))
}

// peerFor returns the Peer that is to take a dial, and whether that may send on it. A named one
// sends only to its address, since any peer can claim an id.
func (e *Endpoint) peerFor(c wire.Caller) (p *Peer, sends bool) {
	at := e.peers[c.Addr].Value()
	if at != nil && !c.Hidden {
		if at.named || at.life == c.ID {
			return at, true
		} else if at.link != nil {
			at.link.probe() // it is likely to be a predecessor's
		}
	}
	if p = e.lives[c.ID].Value(); p != nil {
		return p, !p.named
	}
	p = e.newPeer(c.Addr, c.Hidden)
	p.named = c.Anonymous
	p.meet(c.ID)
	return p, true
}

// meet notes the id of the endpoint that p has reached.
func (p *Peer) meet(id uint64) {
	e, was := p.Endpoint, p.alias
	if id != p.life {
		p.leave()
		p.life, p.wasHome = id, false
		p.forgetLater()
	}
	if !e.protocol.Unique() {
		return
	} else if was != nil {
		was.aliases = slices.DeleteFunc(was.aliases, func(a *Peer) bool { return a == p })
	}
	switch home := e.lives[id].Value(); home {
	case nil:
		queue.Put(&e.lives, id, weak.Make(p))
		fallthrough
	case p:
		p.alias = nil
	default:
		p.alias, home.aliases = home, append(home.aliases, p)
	}
	if p.enliven(); p.alias != was {
		e.inbox.Rename(p.base(), p.home().base())
	}
}

// leave precedes a new life at p's address. The last may live on under other names, and one of
// those is then its home.
func (p *Peer) leave() {
	if e := p.Endpoint; e.lives[p.life].Value() == p {
		delete(e.lives, p.life)
	}
	for _, l := range slices.Clone(p.links) {
		if l.home != nil {
			l.Fail(errRestarted)
		}
	}
	for _, a := range slices.Clone(p.aliases) {
		a.meet(a.life)
		for _, l := range a.links {
			if l.home == p {
				l.settle(a.home())
			}
		}
	}
}

// settle says whose l's messages are.
func (l *link) settle(home *Peer) {
	if l.state == open {
		if home.open++; l.home != nil {
			l.home.open--
		}
	}
	l.home, home.wasHome = home, true
	l.port.Inbox.Become(home.base())
}

// home returns the Peer that p's messages are from.
func (p *Peer) home() *Peer {
	return cmp.Or(p.alias, p)
}

// lane tells the peer which of this side's names for it a link belongs to.
func (p *Peer) lane() string {
	if p.hidden {
		return "behind " + p.addr.String()
	}
	return p.addr.String()
}

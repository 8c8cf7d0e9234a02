package link

import (
	"net/netip"

	"github.com/weft/weft/internal/work"
)

// These are for the libfabric provider, which has completion queues of its own.

// HostOf returns the host of a *weft.Domain. That package sets it.
var HostOf func(domain any) *Host

// SendNow sends a small message with no completion, and reports whether nothing stood in its way.
func (c *Conn) SendNow(e work.Envelope, b []byte) bool {
	c.engine.Lock()
	return c.sendNow(&c.link, e, b)
}

// SendNow is as Conn.SendNow.
func (p *Peer) SendNow(e work.Envelope, b []byte) bool {
	p.Endpoint.engine.Lock()
	return p.Endpoint.sendNow(p.ready(), e, b)
}

func (w *worker) sendNow(l *link, e work.Envelope, b []byte) bool {
	sent := l != nil && (e.HasData && l.wire.PutWhole(e, b, nil) || !e.HasData && l.port.SendNow(e.Tag, b))
	if sent && (l.port.Ring == nil || e.HasData || l.port.Source.Due()) {
		l.push()
	} else {
		w.engine.Unlock()
	}
	return sent
}

// Uncork sends what is being held to share a system call.
func (w *worker) Uncork() {
	w.engine.Lock()
	w.engine.Uncork()
	w.engine.Leave(nil)
}

// AddrPort is Addr.
func (p *Peer) AddrPort() netip.AddrPort { return p.addr }

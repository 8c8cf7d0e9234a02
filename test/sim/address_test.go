//go:build linux

package sim

import (
	"fmt"
	"net"
	"net/netip"
)

// Every host has two addresses and dials from its first. One that is translated appears
// to all others at the address of the translator, and cannot be dialled.
const (
	port     = 7471
	wildcard = "0.0.0.0:7471"
)

var translator = net.IPv4(192, 0, 2, 1)

// address is where a host listens.
func address(host int) string { return fmt.Sprintf("10.0.0.%d:%d", host+1, port) }

// secondAddress reaches a host that listens on the wildcard address.
func secondAddress(host int) string { return fmt.Sprintf("10.0.1.%d:%d", host+1, port) }

func tcpAddr(addr string) *net.TCPAddr { return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(addr)) }

// find returns the listener that a dial from a host to addr reaches, or nil.
func (n *network) find(from int, addr string) *listener {
	for host, l := range n.listeners {
		if (addr == address(host) || addr == secondAddress(host) && l.addr.IP.IsUnspecified()) && (!n.translated[host] || from == host) {
			return l
		}
	}
	return nil
}

// source returns the address of a host's next connection to another, and how it appears there.
func (n *network) source(from, to int) (own, seen *net.TCPAddr) {
	own = tcpAddr(address(from))
	own.Port = 30000 + len(n.sockets)
	if n.translated[from] && from != to {
		return own, &net.TCPAddr{IP: translator, Port: own.Port + 10000}
	}
	return own, own
}

// scatter draws the addresses for a scenario in which only host 0 dials.
func (w *world) scatter() {
	if !w.brief {
		w.net.translated[0], w.multihomed = w.dice.oneIn(4), w.dice.oneIn(4)
	}
}

// listensOn and dialledAt return a server's address, as it and as its clients give it.
func (w *world) listensOn(host int) string {
	if w.multihomed {
		return wildcard
	}
	return address(host)
}

func (w *world) dialledAt(host int) string {
	if w.multihomed {
		return secondAddress(host)
	}
	return address(host)
}

package promises

import (
	"context"
	"net"
	"sync/atomic"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/iwarp"
	"github.com/weft/weft/test/lab"
)

// Under TestBetweenNamespaces a test's domains take turns at the two ends of a veth pair.
// Their sockets are the system's own, and differ only in the namespace that they are made in.

// veth is nil in any other run.
var veth *lab.Veth

// farDevice is the Config.Device of a domain at the far end.
const farDevice = "far"

func layVeth() (err error) {
	provider.Register(tcp, func(env provider.Env) (provider.Provider, error) {
		s := new(vethEnd)
		s.far.Store(env.Device == farDevice)
		return iwarp.OpenOn(s, env)
	})
	veth, err = lab.NewVeth()
	return err
}

// takeSides puts a test's first domain at the far end, since proxies and child processes are at the near one.
func takeSides(cfg *weft.Config, nth int32) {
	if veth != nil && nth%2 == 1 {
		cfg.Device = farDevice
	}
}

// checkVeth checks that a connection that leaves the CRC to weft has it if it crosses the pair.
func (e *env) checkVeth(info weft.ConnInfo, cfg *weft.ConnConfig) {
	e.Helper()
	if veth == nil || cfg != nil && (cfg.CRC != weft.CRCAuto || cfg.Wire != weft.WireWeft) || info.TLS != nil {
		return
	}
	here, _, _ := net.SplitHostPort(info.LocalAddr.String())
	there, _, _ := net.SplitHostPort(info.RemoteAddr.String())
	if here != there && !info.CRC {
		e.Fatalf("the connection from %v to %v has no CRC", info.LocalAddr, info.RemoteAddr)
	}
}

// vethEnd is one domain's network.
type vethEnd struct{ far atomic.Bool }

func (s *vethEnd) run(f func() error) error {
	if s.far.Load() {
		return veth.Far(f)
	}
	return f()
}

func (s *vethEnd) Dial(ctx context.Context, addr string) (c net.Conn, err error) {
	err = s.run(func() (err error) {
		c, err = new(net.Dialer).DialContext(ctx, "tcp", addr)
		return err
	})
	return c, err
}

// Listen takes anyPort to mean this side's address. A domain that asks for a certain
// port, as after a restart, moves to where that address is.
func (s *vethEnd) Listen(addr string) (l net.Listener, err error) {
	if host, _, _ := net.SplitHostPort(addr); addr != anyPort() {
		s.far.Store(host == lab.FarAddr)
	} else if s.far.Load() {
		addr = net.JoinHostPort(lab.FarAddr, "0")
	}
	err = s.run(func() (err error) {
		l, err = net.Listen("tcp", addr)
		return err
	})
	return l, err
}

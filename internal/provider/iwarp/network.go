package iwarp

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/weft/weft/internal/provider"
)

// Network stands in for the system's TCP, so that test/sim can run the provider on a
// fake clock. Its connections are Streams.
type Network interface {
	Dial(ctx context.Context, addr string) (net.Conn, error)
	Listen(addr string) (net.Listener, error)
}

// Stream is a connection of a Network. It is used as a net.Conn until the MPA
// exchange is done, and from then on as a socket, whose rules its own methods follow.
type Stream interface {
	tcpConn
	ReadNow(a, b []byte) (int, error)
	WriteNow(v [][]byte) (int, error)
	Arm(wake chan<- struct{}, read, write bool)
	SetLinger(seconds int) error
	LimitUnsent(n int)
	Unacked() int
}

// tcpConn is a *net.TCPConn or a Stream.
type tcpConn interface {
	net.Conn
	CloseWrite() error
}

// OpenOn is Open for a provider that uses n and nothing of the system's.
func OpenOn(n Network, env provider.Env) (provider.Provider, error) {
	p, err := Open(env)
	if err == nil {
		p.(*iwarp).network = n
	}
	return p, err
}

func (p *iwarp) dialTCP(ctx context.Context, addr string, local netip.AddrPort) (net.Conn, error) {
	if p.network != nil {
		return p.network.Dial(ctx, addr)
	}
	var d net.Dialer
	if local.IsValid() {
		d.LocalAddr, d.Control = net.TCPAddrFromAddrPort(local), deferPort
	}
	return d.DialContext(ctx, "tcp", addr)
}

func (p *iwarp) listenTCP(addr string) (net.Listener, error) {
	if p.network != nil {
		return p.network.Listen(addr)
	}
	return net.Listen("tcp", addr)
}

func (p *iwarp) takeOver(c tcpConn, wake chan<- struct{}) (socket, error) {
	if s, ok := c.(Stream); ok {
		s.LimitUnsent(maxUnsent)
		return streamSocket{s, wake}, nil
	}
	tcp := c.(*net.TCPConn)
	_ = tcp.SetNoDelay(true) // fails only on a dead connection, which the first Poll reports
	return p.adopt(tcp, wake)
}

type streamSocket struct {
	s    Stream
	wake chan<- struct{}
}

func (s streamSocket) read(a, b []byte) (int, error)         { return s.s.ReadNow(a, b) }
func (s streamSocket) write(v [][]byte, _ bool) (int, error) { return s.s.WriteNow(v) }
func (s streamSocket) arm(read, write bool)                  { s.s.Arm(s.wake, read, write) }
func (s streamSocket) segmentSize() int                      { return safeSegmentSize }
func (s streamSocket) unacked() (int, bool)                  { return s.s.Unacked(), true }
func (s streamSocket) retries() int                          { return 0 }
func (s streamSocket) retryEvery(time.Duration) bool         { return true }
func (s streamSocket) reset()                                { _ = s.s.SetLinger(0) }
func (s streamSocket) closeWrite()                           { _ = s.s.CloseWrite() }
func (s streamSocket) close()                                { _ = s.s.Close() }
func (streamSocket) limitUnsent()                            {}

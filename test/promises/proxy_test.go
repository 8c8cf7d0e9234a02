package promises

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft"
)

// direction is one half of a proxied connection.
type direction int

const (
	toListener direction = iota
	toDialer
)

func (d direction) String() string { return [...]string{"to the listener", "to the dialer"}[d] }

type harm int

const (
	cut     harm = iota // close both sockets
	reset               // the same, with a TCP reset
	stall               // hold this byte and all after it until resume
	corrupt             // flip a bit
)

// fault harms the byte at an offset of one direction.
type fault struct {
	harm harm
	way  direction
	at   int64
}

// shape is what a proxy does to all traffic.
type shape struct {
	delay time.Duration // before each piece
	piece int           // the most bytes to pass on at once; 0: no limit
}

// proxy stands between a dialer and a listener. Offsets count the bytes of all
// its connections together, so a test that sets a fault makes only one.
type proxy struct {
	shape
	listener net.Listener
	target   atomic.Pointer[string] // of new connections
	ctx      context.Context
	sever    context.CancelFunc // closes every connection, now and later
	running  sync.WaitGroup

	passed [2]atomic.Int64
	fault  atomic.Pointer[fault]
	struck atomic.Bool // the fault has happened
	held   [2]atomic.Bool
}

func (e *env) proxy(target string, s shape) *proxy {
	e.Helper()
	x := &proxy{shape: s, listener: e.tcpListener()}
	x.target.Store(&target)
	x.ctx, x.sever = context.WithCancel(context.Background())
	x.running.Go(func() {
		for {
			c, err := x.listener.Accept()
			if err != nil {
				return
			}
			x.running.Go(func() { x.serve(c, *x.target.Load()) })
		}
	})
	e.Cleanup(x.close)
	return x
}

func (e *env) tcpListener() net.Listener {
	e.Helper()
	l, err := new(net.ListenConfig).Listen(e.ctx, "tcp", anyPort())
	e.ok(err)
	e.Cleanup(func() { _ = l.Close() })
	return l
}

func (x *proxy) addr() string { return x.listener.Addr().String() }

func (x *proxy) close() {
	_ = x.listener.Close()
	x.sever()
	x.running.Wait()
}

// set arranges a fault, n bytes from now.
func (x *proxy) set(h harm, way direction, n int64) {
	x.fault.Store(&fault{h, way, x.passed[way].Load() + n})
}

func (x *proxy) hold(way direction) { x.held[way].Store(true) }
func (x *proxy) freeze()            { x.hold(toListener); x.hold(toDialer) }
func (x *proxy) resume()            { x.held[toListener].Store(false); x.held[toDialer].Store(false) }

func (x *proxy) serve(front net.Conn, target string) {
	defer func() { _ = front.Close() }()
	back, err := new(net.Dialer).DialContext(x.ctx, "tcp", target)
	if err != nil {
		return
	}
	defer func() { _ = back.Close() }()
	defer context.AfterFunc(x.ctx, func() { _, _ = front.Close(), back.Close() })()
	var pumps sync.WaitGroup
	pumps.Go(func() { x.pump(toListener, front.(*net.TCPConn), back.(*net.TCPConn)) })
	x.pump(toDialer, back.(*net.TCPConn), front.(*net.TCPConn))
	pumps.Wait()
}

func (x *proxy) pump(way direction, from, to *net.TCPConn) {
	buf := make([]byte, 32*kib)
	if x.piece > 0 {
		buf = buf[:x.piece]
	}
	for {
		n, err := from.Read(buf)
		time.Sleep(x.delay)
		rest := buf[:n]
		offset := x.passed[way].Add(int64(n)) - int64(n)
		if f := x.fault.Load(); f != nil && f.way == way && offset <= f.at && f.at < offset+int64(n) {
			before := rest[:f.at-offset]
			rest = rest[len(before):]
			_, _ = to.Write(before) // a failure shows in the next write
			x.struck.Store(true)
			switch f.harm {
			case corrupt:
				rest[0] ^= 1 << (f.at % 8)
			case stall:
				x.freeze()
			case reset:
				_, _ = from.SetLinger(0), to.SetLinger(0)
				fallthrough
			case cut:
				_, _ = from.Close(), to.Close()
				return
			}
		}
		for x.held[way].Load() && x.ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		if _, werr := to.Write(rest); err != nil || werr != nil {
			_ = to.CloseWrite()
			return
		}
	}
}

// oneAttempt keeps Dial from racing a second connection through a proxy.
func oneAttempt(crc weft.CRC) *weft.ConnConfig {
	return &weft.ConnConfig{RetryInterval: time.Hour, DialTimeout: patience(), CRC: crc}
}

// proxied connects two domains through a proxy.
func (e *env) proxied(da, db *weft.Domain, s shape, crc weft.CRC) (pair, *proxy) {
	e.Helper()
	l := e.listen(db, oneAttempt(crc))
	x := e.proxy(l.Addr().String(), s)
	a, b := e.meet(da, x.addr(), l, oneAttempt(crc))
	e.ok(l.Close())
	return pair{da, db, a, b}, x
}

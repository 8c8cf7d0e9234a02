package stream

import (
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/weft/weft"
)

// Conn is the net.Conn that Dial and Accept return. Its methods are safe for
// concurrent use, keep no slice after they return, and fail with a *net.OpError,
// except that the end of the stream is a bare io.EOF.
type Conn struct {
	conn          *weft.Conn
	cq            *weft.CQ
	local, remote net.Addr
	closed        atomic.Bool
	unanswered    atomic.Bool // nothing has been written since data last came

	reader

	writeGate  gate
	writing    sync.Mutex // held for a whole Write, so that two do not mix
	eager      int
	writeLimit int
	wroteEnd   bool
}

// The operations that a Conn posts.
const (
	receiveID = iota
	endID
)

var (
	errShutDown = fmt.Errorf("%w: CloseWrite has been called", syscall.EPIPE)
	errPeerGone = fmt.Errorf("%w: the peer has closed the connection", syscall.EPIPE)
)

func newConn(d *weft.Domain, conn *weft.Conn) *Conn {
	info := conn.Info()
	c := &Conn{conn: conn, cq: d.NewCQ(), local: info.LocalAddr, remote: info.RemoteAddr, eager: info.EagerLimit}
	c.readLimit, c.writeLimit = firstPiece, firstPiece
	c.lull = time.AfterFunc(time.Hour, c.absorb) // so that it is set before it can fire
	c.watchLull()
	return c
}

// Write writes p. When it returns, the bytes counted will arrive unless the
// connection fails, and the others never will. It blocks while the peer has too
// much unread. After a timeout the connection is still usable. Once the peer has
// closed, or after CloseWrite, the error matches syscall.EPIPE.
func (c *Conn) Write(p []byte) (n int, err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	for {
		ctx, err := c.writeGate.enter()
		if err != nil {
			return n, c.opError("write", err)
		}
		if len(p) == 0 {
			return 0, nil
		}
		// A message within the eager limit never waits for its receive, so a
		// cancel either withdraws it whole or finds it sent.
		piece := p[n:min(len(p), n+min(c.writeLimit, c.eager))]
		switch err := c.conn.Send(ctx, piece); {
		case err == nil:
			c.writeLimit = nextLimit(c.writeLimit, len(piece))
			if n += len(piece); n == len(p) {
				c.unanswered.Store(false)
				return n, nil
			}
		case ctx.Err() == nil:
			return n, c.opError("write", sendError(err))
		}
	}
}

// sendError keeps a failed write from looking like the end of a read.
func sendError(err error) error {
	if errors.Is(err, io.EOF) {
		return errPeerGone
	}
	return err
}

// CloseWrite ends this direction without waiting: the peer reads all that was
// written and then io.EOF, and can go on writing. A blocked Write fails.
func (c *Conn) CloseWrite() error {
	c.writeGate.shut(errShutDown)
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.closed.Load() {
		c.writeGate.shut(net.ErrClosed)
		return c.opError("close", net.ErrClosed)
	}
	if c.wroteEnd {
		return nil
	}
	// A peer that has closed needs no telling.
	if _, err := c.conn.Post(c.cq, weft.Op{Kind: weft.OpSend, ID: endID}); err != nil && !errors.Is(err, io.EOF) {
		return c.opError("close", err)
	}
	c.wroteEnd = true
	c.unanswered.Store(false)
	return nil
}

// Close ends the connection, and its blocked calls with net.ErrClosed. It waits
// for the peer's weft, not its program, to confirm all that was written, so the
// process may then exit. It gives up once nothing has moved for
// Config.CloseTimeout; an error then says that data may be lost.
func (c *Conn) Close() error {
	if c.closed.Swap(true) {
		return c.opError("close", net.ErrClosed)
	}
	c.readGate.shut(net.ErrClosed)
	c.writeGate.shut(net.ErrClosed)
	c.writing.Lock()
	c.cq.Cancel(endID) // it may be waiting for the peer to read, and closing says the same
	c.writing.Unlock()
	c.dropUnread()
	err := c.conn.Close()
	_ = c.cq.Close() // only now: on an adapter, cancelling a receive that is under way could cost the connection
	// A peer that closed first has chosen not to read the rest.
	if err != nil && !errors.Is(err, io.EOF) {
		return c.opError("close", err)
	}
	return nil
}

// LocalAddr returns this end of the TCP connection on which the two sides met.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr returns the peer's end of it.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// Info describes the weft connection underneath: its provider, for one. PeerData
// is the peer's ConnConfig.Data.
func (c *Conn) Info() weft.ConnInfo {
	info := c.conn.Info()
	_, info.PeerData = parseGreeting(info.PeerData)
	return info
}

// Stats returns the counters of the weft connection underneath. They count the
// messages that carry the bytes, and not the calls to Read and Write.
func (c *Conn) Stats() weft.Stats { return c.conn.Stats() }

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(t time.Time) error {
	if err := c.SetReadDeadline(t); err != nil {
		return err
	}
	return c.SetWriteDeadline(t)
}

// SetReadDeadline makes present and later Reads fail with os.ErrDeadlineExceeded
// from time t, until it is called again. The zero time means never.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline(&c.readGate, t) }

// SetWriteDeadline does the same for Writes.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(&c.writeGate, t) }

func (c *Conn) setDeadline(g *gate, t time.Time) error {
	if c.closed.Load() {
		return c.opError("set", net.ErrClosed)
	}
	g.setDeadline(t)
	return nil
}

func (c *Conn) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: network, Source: c.local, Addr: c.remote, Err: err}
}

package link

import (
	"context"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// Conn is a worker with one link.
type Conn struct {
	worker
	link  link
	total work.Stats
}

// Dial connects to a listener.
func (h *Host) Dial(ctx context.Context, addr string, p wire.Protocol, o handshake.Options) (c *Conn, err error) {
	t, err := h.Host.Dial(ctx, addr, o)
	if err == nil {
		c, err = h.Connect(p, t)
	}
	if err != nil {
		h.ledger.Fail(err)
		return nil, &errs.OpError{Op: "dial", Peer: addr, Provider: o.Method.Via(&h.Host), Err: err}
	}
	return c, nil
}

// Connect starts a Conn on the terms agreed, or closes them.
func (h *Host) Connect(p wire.Protocol, t *handshake.Terms) (*Conn, error) {
	c := new(Conn)
	c.init(h, p, 1, QueueDepth, 0)
	c.own = &c.link
	defer discard(&t)
	c.engine.Lock()
	defer c.engine.Unlock()
	_ = c.link.init(&c.worker, p, nil) // only an endpoint has a budget
	c.inbox.Account = &c.link.port.Account
	c.inbox.Account.Total = &c.total
	if err := h.add(&c.worker); err != nil {
		return nil, err
	}
	c.link.attach(t)
	t = nil
	return c, nil
}

// Send sends a message.
func (c *Conn) Send(ctx context.Context, b []byte) error {
	return c.send(ctx, nil, 0, b)
}

// Do runs any operation and waits for it.
func (c *Conn) Do(ctx context.Context, r *work.Request) work.Completion {
	if r.Kind.Receives() {
		return c.Receive(ctx, r, nil)
	}
	c.engine.Lock()
	return c.link.do(ctx, r, nil)
}

// CallFunc is Do for a call whose answer goes to the buffer that pick returns for its size.
func (c *Conn) CallFunc(ctx context.Context, r *work.Request, pick func(size int) []byte) work.Completion {
	c.engine.Lock()
	return c.link.ask(ctx, r, nil, pick)
}

// Call is Do for a call.
func (c *Conn) Call(ctx context.Context, request, answer []byte) (int, error) {
	c.engine.Lock()
	return c.link.askNow(ctx, nil, 0, request, answer)
}

// Answer is Do for an answer.
func (c *Conn) Answer(ctx context.Context, ref work.Ref, b []byte) error {
	c.engine.Lock()
	return c.link.answer(ctx, ref, b)
}

// Access is Do for a write or a read.
func (c *Conn) Access(ctx context.Context, k work.Kind, b []byte, far *packet.Remote, off int64) error {
	c.engine.Lock()
	return c.link.access(ctx, k, b, far, off)
}

// Info describes the connection.
func (c *Conn) Info() handshake.Info { return c.link.port.Info }

// Context ends with the connection, and its cause says why.
func (c *Conn) Context() context.Context { return c.link.ctx }

// Stats returns the connection's counters.
func (c *Conn) Stats() work.Stats {
	c.engine.Lock()
	defer c.engine.Unlock()
	c.link.port.Tally()
	return c.total
}

// Progress returns a number that grows as the connection's operations get on.
func (c *Conn) Progress() uint64 {
	c.engine.Lock()
	defer c.engine.Leave(&c.link.port.Source)
	return c.link.wire.Strides()
}

// Close delivers what was sent and ends the connection, or says what it could not.
func (c *Conn) Close() error { return c.closeLink(&c.link) }

// Abort ends the connection at once.
func (c *Conn) Abort() {
	c.link.abort()
	c.retire()
}

func (w *worker) closeLink(l *link) error {
	defer w.retire()
	return l.close()
}

// retire takes the lock, and frees what a worker that has closed will never receive.
func (w *worker) retire() {
	w.engine.Lock()
	w.inbox.Drop()
	w.members.End()
	w.engine.Unlock()
	w.host.drop(w)
}

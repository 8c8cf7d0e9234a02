package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/weft/weft"
)

// A client is one connection to a server.
type client struct {
	channel
	stop   context.CancelCauseFunc
	domain *weft.Domain

	region *weft.Region
	ring   ring
	remote weft.RemoteRegion
	cq     *weft.CQ
	landed [slots]bool // whether a slot's operation has completed

	listener sync.WaitGroup
}

// connect runs f with a client that has made its request.
func connect(ctx context.Context, d *weft.Domain, addr string, request record, f func(*client) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	c := &client{channel: channel{ctx: ctx}, stop: stop, domain: d}
	err := c.open(addr, request)
	if err == nil {
		err = f(c)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	c.close(err == nil)
	return err
}

// open connects, makes the request and sets up both rings.
func (c *client) open(addr string, request record) (err error) {
	if c.conn, err = c.domain.Dial(c.ctx, addr, &weft.ConnConfig{Data: []byte(Service)}); err != nil {
		if errors.Is(err, weft.ErrRejected) && strings.Contains(err.Error(), "cp/1") {
			return fmt.Errorf("%w; use one release on both sides", err)
		}
		return err
	}
	if err := c.send(request); err != nil {
		return err
	}
	c.patience = stallTimeout
	ready, err := c.expect(kindReady)
	if err != nil {
		return err
	}
	c.patience = 0 // from here the server may be waiting for its disk
	if err := c.remote.UnmarshalBinary([]byte(ready.text)); err != nil || c.remote.Len() != slots*blockSize {
		return protocolErrorf("the server's ring is unusable")
	}
	if c.region, err = c.domain.Alloc(slots*blockSize, weft.Local); err != nil {
		return err
	}
	c.ring, c.cq = c.region.Bytes(), c.domain.NewCQ()
	return nil
}

func (c *client) close(gracefully bool) {
	switch {
	case c.conn == nil:
		return
	case gracefully:
		c.conn.Close() // the copy is confirmed, whatever this says
	default:
		c.conn.Abort()
	}
	c.stop(nil)
	c.listener.Wait()
	if c.region != nil {
		c.cq.Close()
		c.region.Close()
	}
}

// await waits for the write or read of a block to complete.
func (c *client) await(block uint64) error {
	var done [slots]weft.Completion
	for !c.landed[block%slots] {
		n, err := c.cq.Wait(c.ctx, done[:])
		if err != nil {
			return err
		}
		for _, op := range done[:n] {
			if op.Err != nil {
				return explainEOF(op.Err)
			}
			c.landed[op.ID%slots] = true
		}
	}
	c.landed[block%slots] = false
	return nil
}

func (c *client) post(kind weft.Kind, block uint64, n int) error {
	_, err := c.conn.Post(c.cq, weft.Op{
		Kind: kind, Buf: c.ring.slot(block)[:n], Remote: c.remote, Offset: offset(block), Data: block, ID: block,
	})
	return explainEOF(err)
}

// push sends sources, and gives report the server's results.
func (c *client) push(sources []*source, progress Progress, report func(record) error) error {
	out := &outbound{channel: &c.channel, ring: c.ring, moved: c.await, result: report}
	out.move = func(block uint64, n int) error { return c.post(weft.OpWriteNotify, block, n) }
	err := pack(sources, out, progress)
	if err != nil && (errors.As(err, new(refusal)) || c.conn.Context().Err() == nil) {
		return err
	}
	// If the server has gone, its last words say why.
	for {
		r, last := c.receive()
		switch {
		case errors.As(last, new(refusal)):
			return last
		case last != nil:
			return cmp.Or(err, last)
		case r.kind == kindResult:
			if err := report(r); err != nil {
				return err
			}
		case err != nil:
		case r.kind == kindDone:
			return nil
		default:
			return unexpected(r)
		}
	}
}

// pull returns the blocks that the server offers.
func (c *client) pull() blockReader {
	in := &pulledBlocks{client: c, lengths: make(chan int, slots), room: make(chan struct{}, slots)}
	c.listener.Go(func() {
		in.err = in.listen()
		close(in.lengths)
	})
	return in
}

// pulledBlocks reads blocks out of the server's ring.
type pulledBlocks struct {
	*client
	lengths chan int      // of the blocks whose reads are posted
	room    chan struct{} // a token for each slot in use
	err     error         // why lengths is closed
	taken   uint64
}

// listen starts the read of each block as soon as the server offers it.
func (p *pulledBlocks) listen() error {
	for block := uint64(0); ; block++ {
		r, err := p.expect(kindFilled)
		if err != nil {
			return err
		}
		if err := checkBlockLen(r.size); err != nil {
			return err
		}
		select {
		case p.room <- struct{}{}:
		default:
			return protocolErrorf("a block was offered with no slot free")
		}
		if err := p.post(weft.OpRead, block, int(r.size)); err != nil {
			return err
		}
		p.lengths <- int(r.size)
	}
}

func (p *pulledBlocks) next() ([]byte, error) {
	n, ok := <-p.lengths
	if !ok {
		return nil, p.err
	}
	return p.ring.slot(p.taken)[:n], p.await(p.taken)
}

func (p *pulledBlocks) release() error {
	p.taken++
	<-p.room
	// If this fails so does the next block, and after the last it does not matter.
	_ = p.send(record{kind: kindFreed})
	return nil
}

//go:build linux

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/weft/weft"
)

// A style is how one side makes its calls.
type style int

const (
	posted    style = iota // a window is outstanding; receives go in batches, and the rest one at a time
	blocking               // one call at a time
	rewriting              // blocking, and it writes the whole buffer before each send
)

// A load is what weft's two processes do, with one buffer each.
type load struct {
	Op               string // one of operations, or "echo"
	Size             int
	Sender, Receiver style
	Tagged           bool // between endpoints
	Heap             bool // in place of Alloc's memory
}

var pingPongLoad, rateLoad = load{Op: "echo", Size: 64}, load{Op: "send", Size: 8}

func (l load) tagged() load {
	l.Tagged = true
	return l
}

// benchTag is not 0, which has a shorter packet.
const benchTag = 0x1337

// A channel is a Conn, or one tag between two endpoints.
type channel struct {
	conn     *weft.Conn
	endpoint *weft.Endpoint
	peer     *weft.Peer
}

func (c *channel) send(ctx context.Context, msg []byte) error {
	if c.conn != nil {
		return c.conn.Send(ctx, msg)
	}
	return c.peer.Send(ctx, benchTag, msg)
}

func (c *channel) recv(ctx context.Context, buf []byte) (int, error) {
	if c.conn != nil {
		return c.conn.Recv(ctx, buf)
	}
	s, err := c.endpoint.Recv(ctx, buf, weft.Match{Tag: benchTag})
	return s.N, err
}

func (c *channel) post(cq *weft.CQ, ops []weft.Op) (int, error) {
	switch {
	case c.conn != nil:
		return c.conn.Post(cq, ops...)
	case ops[0].Kind == weft.OpRecv:
		return c.endpoint.Post(cq, ops...)
	}
	return c.peer.Post(cq, ops...)
}

// meetEndpoints makes an endpoint on each side.
func (e *end) meetEndpoints(ctx context.Context) (*channel, error) {
	ep, err := e.domain.Endpoint("127.0.0.1:0", nil)
	if err != nil {
		return nil, err
	}
	port, err := e.swap(ctx, float64(ep.Addr().(*net.TCPAddr).Port))
	if err != nil {
		return nil, err
	}
	p, err := ep.Peer(fmt.Sprint("127.0.0.1:", int(port)))
	return &channel{endpoint: ep, peer: p}, err
}

var errWrongLength = errors.New("a message has the wrong length")

// The two sides' buffers start full of these.
const clientByte, serverByte = 0xc1, 0x5e

func measureLoad(ctx context.Context, e *end) (figures, error) {
	if !e.Load.Tagged {
		conn, err := e.connect()
		if err != nil {
			return nil, err
		}
		return e.carry(ctx, &channel{conn: conn}, e.Load, e.Time)
	}
	c, err := e.meetEndpoints(ctx)
	if err != nil {
		return nil, err
	}
	return e.carry(ctx, c, e.Load, e.Time)
}

// carry times l for about d, and then checks that the data arrived. The clock of a round
// runs until the server has answered that it has everything.
func (e *end) carry(ctx context.Context, c *channel, l load, d time.Duration) (figures, error) {
	buf, remote, err := e.buffer(ctx, l)
	if err != nil {
		return nil, err
	}
	work := e.work(ctx, c, l, buf, remote)
	each, err := e.pace(ctx, d, func(count int) error {
		if err := work(count); err != nil {
			return err
		}
		return e.bounce(ctx, c, nil, 1)
	})
	if err != nil {
		return nil, err
	}
	want := byte(clientByte)
	if l.Op == "read" {
		want = serverByte
	}
	if bytes.Count(buf, []byte{want}) != l.Size {
		return nil, errors.New("the data did not arrive")
	}
	if _, err := e.swap(ctx, 0); err != nil { // the server's check has passed too
		return nil, err
	}
	if l.Op == "echo" {
		return figures{meanLatency.name: each / 2}, nil
	}
	return figures{callTime.name: each * 1e3, rate.name: 1 / each, bandwidth.name: float64(l.Size) / each}, nil
}

// buffer returns this side's memory, and the other's if l is one-sided.
func (e *end) buffer(ctx context.Context, l load) (buf []byte, theirs weft.RemoteRegion, err error) {
	oneSided, access := l.Op == "write" || l.Op == "read", weft.Local
	if oneSided {
		access = weft.RemoteRead | weft.RemoteWrite
	}
	var region *weft.Region
	if l.Heap {
		if buf = make([]byte, l.Size); oneSided {
			region, err = e.domain.Register(buf, access)
		}
	} else if region, err = e.domain.Alloc(l.Size, access); err == nil {
		buf = region.Bytes()
	}
	if err != nil {
		return nil, theirs, err
	}
	for i := range buf {
		if buf[i] = clientByte; e.Server {
			buf[i] = serverByte
		}
	}
	if !oneSided {
		return buf, theirs, nil
	}
	handle, err := region.Remote().MarshalBinary()
	if err == nil {
		err = e.control.Send(ctx, handle)
	}
	if err == nil {
		_, err = e.control.RecvFunc(ctx, func(size int) []byte { handle = make([]byte, size); return handle })
	}
	if err == nil {
		err = theirs.UnmarshalBinary(handle)
	}
	return buf, theirs, err
}

// work returns this side's part in count operations.
func (e *end) work(ctx context.Context, c *channel, l load, buf []byte, remote weft.RemoteRegion) func(count int) error {
	op, how := weft.Op{Kind: weft.OpSend, Buf: buf, Remote: remote}, l.Sender
	if l.Tagged {
		op.Tag = benchTag
	}
	switch {
	case l.Op == "echo":
		return func(count int) error { return e.bounce(ctx, c, buf, count) }
	case e.Server && l.Op != "send":
		return func(int) error { return nil }
	case e.Server:
		op.Kind, how = weft.OpRecv, l.Receiver
	case l.Op == "write":
		op.Kind = weft.OpWrite
	case l.Op == "read":
		op.Kind = weft.OpRead
	}
	if how == posted {
		return e.stream(ctx, c, op)
	}
	page := bytes.Repeat([]byte{clientByte}, 4*kib)
	return func(count int) (err error) {
		for ; count > 0 && err == nil; count-- {
			switch op.Kind {
			case weft.OpWrite:
				err = c.conn.Write(ctx, buf, remote, 0)
			case weft.OpRead:
				err = c.conn.Read(ctx, buf, remote, 0)
			case weft.OpRecv:
				var n int
				if n, err = c.recv(ctx, buf); err == nil && n != len(buf) {
					err = errWrongLength
				}
			default:
				for rest := buf; how == rewriting && len(rest) > 0; {
					rest = rest[copy(rest, page):]
				}
				err = c.send(ctx, buf)
			}
		}
		return err
	}
}

// bounce has the server echo msg, count times.
func (e *end) bounce(ctx context.Context, c *channel, msg []byte, count int) (err error) {
	for i := 0; i < 2*count && err == nil; i++ {
		var n int
		if i%2 == 0 != e.Server {
			err = c.send(ctx, msg)
		} else if n, err = c.recv(ctx, msg); err == nil && n != len(msg) {
			err = errWrongLength
		}
	}
	return err
}

// stream keeps a window of op outstanding, as weft perf does.
func (e *end) stream(ctx context.Context, c *channel, op weft.Op) func(count int) error {
	cq, done, ops := e.domain.NewCQ(), make([]weft.Completion, window), []weft.Op{op}
	if op.Kind == weft.OpRecv {
		ops = slices.Repeat(ops, window)
	}
	return func(count int) error {
		for started, completed := 0, 0; completed < count; {
			for limit := min(count, completed+window); started < limit; {
				n, err := c.post(cq, ops[:min(len(ops), limit-started)])
				if started += n; err != nil {
					return err
				}
			}
			n, err := cq.Wait(ctx, done)
			if completed += n; err != nil {
				return err
			}
			for i := range done[:n] {
				if c := &done[i]; c.Err != nil || c.N != len(op.Buf) {
					return cmp.Or(c.Err, errWrongLength)
				}
			}
		}
		return nil
	}
}

// pace returns the microseconds that each of round's operations takes. Short rounds
// warm up, and show how many operations make one of about d.
func (e *end) pace(ctx context.Context, d time.Duration, round func(count int) error) (float64, error) {
	for count, warm := float64(window), false; ; warm = true {
		start := time.Now()
		if err := round(int(count)); err != nil {
			return 0, err
		}
		took, next := time.Since(start), 0.0
		switch {
		case took < d/20:
			next = 4 * count
		case took < d/2 || !warm:
			next = max(window, count*float64(d)/float64(took))
		}
		theirs, err := e.swap(ctx, next)
		if e.Server {
			next = theirs
		}
		if err != nil || next == 0 {
			return took.Seconds() * 1e6 / float64(int(count)), err
		}
		count = next
	}
}

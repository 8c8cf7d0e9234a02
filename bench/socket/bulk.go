//go:build linux

package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/bench/duel"
	"github.com/weft/weft/stream"
)

// A step moves one block of a size. Sends block, and go to a loop of Recv. Writes and reads are
// posted, bulkWindow at a time. A block that starts with lastBlock asks for a byte back.
const (
	bulkWindow = 16
	lastBlock  = 1

	bySend, byWrite, byRead, byStream = "Send", "write", "read", "stream"
)

type bulkJob struct{ size int }

func bulkCases() (cases []duel.Case) {
	add := func(c duel.Case, target float64, ways ...string) {
		j := bulkJob{c.Bytes}
		c.Serve, c.Connect, c.Contenders, c.Targets = j.serve, j.connect, []string{baseline}, map[string]float64{}
		for _, way := range ways {
			c.Contenders, c.Targets["iwarp, "+way] = append(c.Contenders, "iwarp, "+way), target
		}
		cases = append(cases, c)
	}
	add(duel.Case{Name: "veth/1048576", Bytes: 1 << 20, Lay: layVeth}, 0.8, bySend, byWrite, byRead)
	for _, trip := range []time.Duration{10 * time.Millisecond, 50 * time.Millisecond} {
		for _, size := range []int{64, 1 << 10, 64 << 10, 256<<10 + 1, 4<<20 + 1, 32 << 20} {
			c := duel.Case{Name: fmt.Sprintf("far/%v/%d", trip, size), Bytes: size, Lay: delayed(trip), Longer: 1 + int(trip/(25*time.Millisecond))}
			if size == 64<<10 {
				add(c, 0.9, bySend, byStream)
			} else {
				add(c, 0.9, bySend)
			}
		}
	}
	return cases
}

func (j bulkJob) serve(contender string) (string, error) {
	switch contender {
	case baseline:
		return serveSocket(j.sink)
	case "iwarp, " + byStream:
		d, _, err := open(contender)
		if err != nil {
			return "", err
		}
		ln, err := stream.Listen(d, anyPort(), nil)
		if err != nil {
			return "", err
		}
		return serveOne(ln, j.sink), nil
	}
	return serveConn(contender, j.size, func(c *weft.Conn, _ []byte) {
		var err error
		for ctx, b := context.Background(), make([]byte, j.size); err == nil; {
			if _, err = c.Recv(ctx, b); err == nil && b[0] == lastBlock {
				err = c.Send(ctx, b[:1])
			}
		}
	})
}

// sink and source are buffered, which has no effect on a block of 64 KiB or more.
func (j bulkJob) sink(c net.Conn) {
	var err error
	for r, b := bufio.NewReaderSize(c, 64<<10), make([]byte, j.size); err == nil; {
		if _, err = io.ReadFull(r, b); err == nil && b[0] == lastBlock {
			_, err = c.Write(b[:1])
		}
	}
}

func (j bulkJob) source(c net.Conn) duel.Client {
	w := bufio.NewWriterSize(c, 64<<10-1)
	return j.sender(func(b []byte) error {
		_, err := w.Write(b)
		return err
	}, func(b []byte) error {
		if err := w.Flush(); err != nil {
			return err
		}
		_, err := io.ReadFull(c, b)
		return err
	})
}

// sender counts a block's time until it has arrived.
func (j bulkJob) sender(send, await func([]byte) error) duel.Client {
	b := touched(make([]byte, j.size))
	return duel.Client{Load: func(period time.Duration) ([]float64, error) {
		start, n, between := time.Now(), 0, max(1, 64<<10/j.size)
		for b[0] = 0; b[0] != lastBlock; n++ {
			if n%between == 0 && time.Since(start) > period {
				b[0] = lastBlock
			}
			if err := send(b); err != nil {
				return nil, err
			}
		}
		err := await(b[:1])
		return []float64{time.Since(start).Seconds() / float64(n)}, err
	}}
}

func (j bulkJob) connect(contender, addr string) (duel.Client, error) {
	ctx := context.Background()
	switch contender {
	case baseline:
		c, err := net.Dial("tcp", addr)
		return j.source(c), err
	case "iwarp, " + byStream:
		d, _, err := open(contender)
		if err != nil {
			return duel.Client{}, err
		}
		c, err := stream.Dial(ctx, d, addr, nil)
		return j.source(c), err
	}
	c, cq, region, way, err := dialConn(contender, addr)
	if err != nil {
		return duel.Client{}, err
	} else if !c.Info().CRC {
		return duel.Client{}, fmt.Errorf("the connection to %s has no CRC", addr)
	}
	op := weft.Op{Kind: weft.OpWrite, Level: weft.Delivered, Buf: touched(make([]byte, j.size)), Remote: region}
	switch way {
	case bySend:
		return j.sender(func(b []byte) error { return c.Send(ctx, b) }, func(b []byte) error {
			_, err := c.Recv(ctx, b)
			return err
		}), nil
	case byRead:
		op.Kind = weft.OpRead
	}
	out, done := 0, make([]weft.Completion, bulkWindow)
	await := func(most int) (err error) {
		for n := 0; err == nil && out > most; out -= n {
			n, err = reap(cq, done)
		}
		return err
	}
	return duel.Client{Drain: func() error { return await(0) }, Step: func() error {
		n, err := c.Post(cq, op)
		if out += n; err != nil {
			return err
		}
		return await(bulkWindow - 1)
	}}, nil
}

//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"net"

	"golang.org/x/sys/unix"

	"github.com/weft/weft"
	"github.com/weft/weft/bench/duel"
)

// A step moves blockCount blocks between random slots of two areas, and ends when all are there.
const (
	blockCount, slotCount = 256, 1024

	byList, byPost = "Op.Blocks", "Post"
)

type blockJob struct {
	size int
	kind weft.Kind
}

func blockCases() (cases []duel.Case) {
	for _, kind := range []weft.Kind{weft.OpWrite, weft.OpRead} {
		for _, size := range []int{512, 4 << 10, 64 << 10} {
			j := blockJob{size, kind}
			c := duel.Case{Name: fmt.Sprintf("blocks/%v/%d", kind, size), Bytes: blockCount * size, Serve: j.serve, Connect: j.connect}
			c.Contenders, c.Targets = withTargets(0.95, 2, byList, byPost)
			cases = append(cases, c)
		}
	}
	return cases
}

func slots(seed uint64) []int { return rand.New(rand.NewPCG(seed, 0)).Perm(slotCount)[:blockCount] }

// touched returns b once it has pages of its own.
func touched(b []byte) []byte {
	for i := range b {
		b[i] = byte(i)
	}
	return b
}

func (j blockJob) serve(contender string) (string, error) {
	if contender == baseline {
		area := touched(make([]byte, slotCount*j.size))
		return serveSocket(func(c net.Conn) { j.serveSocket(c, area) })
	}
	return serveConn(contender, slotCount*j.size, func(*weft.Conn, []byte) {})
}

// serveConn gives its first client a region, as private data.
func serveConn(contender string, size int, serve func(c *weft.Conn, region []byte)) (string, error) {
	d, _, err := open(contender)
	if err != nil {
		return "", err
	}
	region, err := d.Alloc(size, weft.RemoteRead|weft.RemoteWrite)
	if err != nil {
		return "", err
	}
	touched(region.Bytes())
	handle, _ := region.Remote().MarshalBinary() // never fails
	ln, err := d.Listen(anyPort(), &weft.ConnConfig{Data: handle})
	if err != nil {
		return "", err
	}
	go func() {
		if c, err := ln.Accept(context.Background()); err == nil { // or else the dial fails
			serve(c, region.Bytes())
		}
	}()
	return reachable(ln.Addr()), nil
}

func dialConn(contender, addr string) (c *weft.Conn, cq *weft.CQ, region weft.RemoteRegion, way string, err error) {
	d, way, err := open(contender)
	if err == nil {
		c, err = d.Dial(context.Background(), addr, nil)
	}
	if err != nil {
		return nil, nil, region, "", err
	}
	err = region.UnmarshalBinary(c.Info().PeerData)
	return c, d.NewCQ(), region, way, err
}

func (j blockJob) connect(contender, addr string) (duel.Client, error) {
	area := touched(make([]byte, slotCount*j.size))
	var local [][]byte
	for _, slot := range slots(1) {
		local = append(local, area[slot*j.size:][:j.size])
	}
	if contender == baseline {
		return j.connectSocket(addr, local)
	}
	c, cq, region, way, err := dialConn(contender, addr)
	var blocks []weft.Block
	var ops []weft.Op
	for i, slot := range slots(2) {
		blocks = append(blocks, weft.Block{Buf: local[i], Remote: region, Offset: int64(slot * j.size)})
		ops = append(ops, weft.Op{Kind: j.kind, Level: weft.Delivered, Buf: local[i], Remote: region, Offset: int64(slot * j.size)})
	}
	done := make([]weft.Completion, blockCount)
	return duel.Client{Step: func() error {
		if way == byList {
			_, err := c.Do(context.Background(), weft.Op{Kind: j.kind, Level: weft.Delivered, Blocks: blocks})
			return err
		}
		n, err := c.Post(cq, ops...)
		for k := 0; err == nil && n > 0; n -= k {
			k, err = reap(cq, done)
		}
		return err
	}}, err
}

// reap waits for some completions, and returns how many.
func reap(cq *weft.CQ, done []weft.Completion) (int, error) {
	n, err := cq.Wait(context.Background(), done)
	for i := range n {
		if done[i].Err != nil {
			return n, done[i].Err
		}
	}
	return n, err
}

// On the socket a step is a list of slots, the blocks by writev and readv, and after a write one byte back.
func (j blockJob) serveSocket(c net.Conn, area []byte) {
	list, v := make([]byte, 4*blockCount), make([][]byte, blockCount)
	for {
		_, err := io.ReadFull(c, list)
		for i := range v {
			v[i] = area[int(binary.LittleEndian.Uint32(list[4*i:])%slotCount)*j.size:][:j.size]
		}
		if err == nil && j.kind == weft.OpRead {
			_, err = new(net.Buffers(v)).WriteTo(c)
		} else if err == nil && readv(c, v) == nil {
			_, err = c.Write(list[:1])
		}
		if err != nil {
			return
		}
	}
}

func (j blockJob) connectSocket(addr string, local [][]byte) (duel.Client, error) {
	c, err := net.Dial("tcp", addr)
	var list []byte
	for _, slot := range slots(2) {
		list = binary.LittleEndian.AppendUint32(list, uint32(slot))
	}
	v, ack := make([][]byte, 0, 1+blockCount), make([]byte, 1)
	return duel.Client{Step: func() error {
		if j.kind == weft.OpRead {
			if _, err := c.Write(list); err != nil {
				return err
			}
			return readv(c, append(v, local...))
		}
		if _, err := new(net.Buffers(append(append(v, list), local...))).WriteTo(c); err != nil {
			return err
		}
		_, err := io.ReadFull(c, ack)
		return err
	}}, err
}

// readv fills all of v, and changes it.
func readv(c net.Conn, v [][]byte) (failure error) {
	raw, err := c.(*net.TCPConn).SyscallConn()
	if err != nil {
		return err
	}
	err = raw.Read(func(fd uintptr) bool {
		for len(v) > 0 && failure == nil {
			n, err := unix.Readv(int(fd), v)
			if err == unix.EAGAIN {
				return false
			} else if failure = err; n == 0 && err == nil {
				failure = io.ErrUnexpectedEOF
			}
			for ; len(v) > 0 && n >= len(v[0]); v = v[1:] {
				n -= len(v[0])
			}
			if n > 0 {
				v[0] = v[0][n:]
			}
		}
		return true
	})
	if err != nil {
		return err
	}
	return failure
}

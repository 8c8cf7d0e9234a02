//go:build linux

package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"runtime"
	"sync"
)

// The baseline for requests multiplexes them over one connection. A frame is a number, a
// length and its bytes. One goroutine reads, and one writes all that has gathered meanwhile.
const frameHeader = 12

type frameWriter struct {
	mu      sync.Mutex
	pending []byte
	wake    chan struct{}
}

func newFrameWriter(c net.Conn) *frameWriter {
	w := &frameWriter{wake: make(chan struct{}, 1)}
	go func() {
		var out []byte
		for range w.wake {
			runtime.Gosched() // for others to add to it, as gRPC does
			w.mu.Lock()
			out, w.pending = w.pending, out[:0]
			w.mu.Unlock()
			if _, err := c.Write(out); err != nil {
				return // the reader says so
			}
		}
	}()
	return w
}

func (w *frameWriter) write(id uint64, b []byte) {
	w.mu.Lock()
	first := len(w.pending) == 0
	w.pending = append(binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(w.pending, id), uint32(len(b))), b...)
	w.mu.Unlock()
	if first {
		w.wake <- struct{}{}
	}
}

// readFrames calls f with each frame, which is valid during the call.
func readFrames(c net.Conn, f func(id uint64, b []byte)) error {
	for r := bufio.NewReaderSize(c, 64<<10); ; {
		h, err := r.Peek(frameHeader)
		if err != nil {
			return err
		}
		frame, err := r.Peek(frameHeader + int(binary.LittleEndian.Uint32(h[8:])))
		if err != nil {
			return err
		}
		f(binary.LittleEndian.Uint64(frame), frame[frameHeader:])
		_, _ = r.Discard(len(frame)) // it has been peeked at
	}
}

func serveMux(c net.Conn) {
	w := newFrameWriter(c)
	_ = readFrames(c, func(id uint64, b []byte) { // until the client has gone
		request := make([]byte, requestRoom)
		n := copy(request, b)
		go func() { w.write(id, answerTo(request[:n])) }()
	})
}

type muxClient struct {
	w       *frameWriter
	mu      sync.Mutex
	last    uint64
	waiting map[uint64]*muxCall
	calls   sync.Pool
}

type muxCall struct {
	answer []byte
	done   chan int
}

func dialMux(addr string) (asker, error) {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return nil, err
	}
	c := &muxClient{w: newFrameWriter(conn), waiting: map[uint64]*muxCall{}}
	c.calls.New = func() any { return &muxCall{done: make(chan int, 1)} }
	go func() {
		_ = readFrames(conn, func(id uint64, b []byte) { // the calls' deadlines say that it has failed
			if call := c.take(id); call != nil {
				call.done <- copy(call.answer, b)
			}
		})
	}()
	return c.ask, nil
}

func (c *muxClient) take(id uint64) *muxCall {
	c.mu.Lock()
	defer c.mu.Unlock()
	call := c.waiting[id]
	delete(c.waiting, id)
	return call
}

func (c *muxClient) ask(ctx context.Context, request, answer []byte) (int, error) {
	call, ok := c.calls.Get().(*muxCall)
	if !ok {
		return 0, io.ErrNoProgress
	}
	defer c.calls.Put(call)
	call.answer = answer
	c.mu.Lock()
	c.last++
	id := c.last
	c.waiting[id] = call
	c.mu.Unlock()
	c.w.write(id, request)
	select {
	case n := <-call.done:
		return n, nil
	case <-ctx.Done():
		if c.take(id) == nil {
			<-call.done
		}
		return 0, ctx.Err()
	}
}

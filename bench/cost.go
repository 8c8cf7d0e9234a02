//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft"
)

const idleConns = 100

// An end is one process's side of a cost measurement.
type end struct {
	side
	domain  *weft.Domain
	connect func() (*weft.Conn, error)
	control *weft.Conn
	word    [8]byte
}

// overWeft runs f on both sides, in step.
func overWeft(f func(context.Context, *end) (figures, error)) func(side) (figures, error) {
	return func(s side) (figures, error) {
		// Real programs pass contexts that can be cancelled.
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		d, err := weft.Open(weft.Config{Providers: []string{s.Provider}})
		if err != nil {
			return nil, err
		}
		defer d.Close()
		e := &end{side: s, domain: d, connect: func() (*weft.Conn, error) { return d.Dial(ctx, s.Addr, nil) }}
		if s.Server {
			l, err := d.Listen(s.Addr, nil)
			if err != nil {
				return nil, err
			}
			e.connect = func() (*weft.Conn, error) { return l.Accept(ctx) }
		}
		if e.control, err = e.connect(); err != nil {
			return nil, err
		}
		return f(ctx, e)
	}
}

// swap exchanges a number with the other side, which also keeps the two in step.
func (e *end) swap(ctx context.Context, mine float64) (theirs float64, err error) {
	if _, err = binary.Encode(e.word[:], binary.BigEndian, mine); err == nil {
		err = e.control.Send(ctx, e.word[:])
	}
	if err == nil {
		_, err = e.control.Recv(ctx, e.word[:])
	}
	if err == nil {
		_, err = binary.Decode(e.word[:], binary.BigEndian, &theirs)
	}
	return theirs, err
}

// echo bounces msg off the server.
func (e *end) echo(ctx context.Context, c *weft.Conn, msg []byte) error {
	return e.bounce(ctx, &channel{conn: c}, msg, 1)
}

// countAllocations gives the worst of each operation, blocking and posted,
// small and large, counting both processes.
func countAllocations(ctx context.Context, e *end) (figures, error) {
	mem, remote, err := e.buffer(ctx, load{Op: "write", Size: mib})
	if err != nil {
		return nil, err
	}
	c, err := e.connect()
	if err != nil {
		return nil, err
	}
	cq, ops, done := e.domain.NewCQ(), make([]weft.Op, 1), make([]weft.Completion, 1)
	post := func(kind weft.Kind, buf []byte) error {
		if ops[0] = (weft.Op{Kind: kind, Buf: buf}); kind == weft.OpWrite || kind == weft.OpRead {
			ops[0].Remote = remote
		}
		if _, err := c.Post(cq, ops...); err != nil {
			return err
		}
		_, err := cq.Wait(ctx, done)
		return errors.Join(err, done[0].Err)
	}
	type work func([]byte) error
	echo := func(p []byte) error { return e.echo(ctx, c, p) }
	nothing := func([]byte) error { return nil }
	got := figures{allocations.name: 0}
	for _, kind := range []struct {
		name           string
		client, server work
	}{
		{"Send", echo, echo},
		{"Write", func(p []byte) error { return c.Write(ctx, p, remote, 0) }, nothing},
		{"Read", func(p []byte) error { return c.Read(ctx, p, remote, 0) }, nothing},
		{"OpSend", func(p []byte) error { return post(weft.OpSend, p) }, func(p []byte) error { return post(weft.OpRecv, p) }},
		{"OpWrite", func(p []byte) error { return post(weft.OpWrite, p) }, nothing},
		{"OpRead", func(p []byte) error { return post(weft.OpRead, p) }, nothing},
	} {
		step := kind.client
		if e.Server {
			step = kind.server
		}
		for _, part := range []struct{ size, count int }{{64, 10000}, {mib / 2, 2000}} {
			each, err := e.allocationsIn(ctx, part.count, func() error { return step(mem[:part.size]) })
			if err != nil {
				return nil, fmt.Errorf("%s: %w", kind.name, err)
			}
			got[fmt.Sprint(kind.name, "@", part.size)] = each
			got[allocations.name] = max(got[allocations.name], each)
		}
	}
	return got, nil
}

// allocationsIn returns both sides' allocations per step, after a warm-up.
func (e *end) allocationsIn(ctx context.Context, count int, step func() error) (each float64, err error) {
	var before, after runtime.MemStats
	for _, n := range []int{count, count} {
		runtime.ReadMemStats(&before)
		for range n {
			if err := step(); err != nil {
				return 0, err
			}
		}
		// The target of writes and reads is at work until the client is done.
		if err := e.echo(ctx, e.control, e.word[:]); err != nil {
			return 0, err
		}
		runtime.ReadMemStats(&after)
		mine := float64(after.Mallocs-before.Mallocs) / float64(n)
		theirs, err := e.swap(ctx, mine)
		if err != nil {
			return 0, err
		}
		each = mine + theirs
	}
	return each, nil
}

// measureIdle gives the costs of connections that have carried messages and
// gone quiet, in whichever process they are higher.
func measureIdle(ctx context.Context, e *end) (figures, error) {
	msg := make([]byte, 64*kib)
	if err := e.echo(ctx, e.control, msg); err != nil {
		return nil, err
	}
	resident, held, err := memoryInUse()
	if err != nil {
		return nil, err
	}
	conns := make([]*weft.Conn, idleConns)
	for i := range conns {
		if conns[i], err = e.connect(); err != nil {
			return nil, err
		}
		for _, size := range []int{64, 4 * kib, len(msg)} {
			if err := e.echo(ctx, conns[i], msg[:size]); err != nil {
				return nil, err
			}
		}
	}
	time.Sleep(e.Time)
	start, used := time.Now(), cpuTime()
	time.Sleep(12 * e.Time) // by default long enough to include heartbeats
	cpu := 100 * float64(cpuTime()-used) / float64(time.Since(start))
	residentNow, heldNow, err := memoryInUse()
	if err != nil {
		return nil, err
	}
	memory := max(residentNow-resident, heldNow-held) / idleConns / kib
	for _, c := range conns {
		if err := context.Cause(c.Context()); err != nil {
			return nil, fmt.Errorf("an idle connection ended: %w", err)
		}
	}
	theirCPU, err := e.swap(ctx, cpu)
	if err != nil {
		return nil, err
	}
	theirMemory, err := e.swap(ctx, memory)
	return figures{idleCPU.name: max(cpu, theirCPU), idleMemory.name: max(memory, theirMemory)}, err
}

func cpuTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t) // Linux always has this clock
	return time.Duration(t.Nano())
}

// memoryInUse measures twice, because resident memory misses buffers not yet
// touched, and what Go holds misses mappings.
func memoryInUse() (resident, held float64, err error) {
	debug.FreeOSMemory()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	statm, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		return 0, 0, err
	}
	var size, pages float64
	_, err = fmt.Sscan(string(statm), &size, &pages)
	return pages * float64(os.Getpagesize()), float64(m.HeapInuse + m.StackInuse), err
}

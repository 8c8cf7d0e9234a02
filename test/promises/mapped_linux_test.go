package promises

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft/weft"
)

// These tests are about long messages from Alloc memory, which the receiver maps and copies.
// Each has regions of a size of its own, by which it knows their mappings.

// oddSize returns a size of somewhat over 1 MiB, in whole pages.
func oddSize(n int) int { return mib + n*64*kib }

// views returns a process's read-only mappings of regions of a size.
func (e *env) views(pid, size int) []sharedMapping {
	e.Helper()
	all, err := sharedMappings(pid)
	e.ok(err)
	return slices.DeleteFunc(all, func(m sharedMapping) bool { return m.writable || m.size != int64(size) })
}

func (e *env) wantViews(pid, size, want int) {
	e.Helper()
	if got := len(e.views(pid, size)); got != want {
		e.Fatalf("the receiver has %d read-only mappings of the sender's memory, want %d", got, want)
	}
}

// filled returns a region that holds what a puppet's "receive" expects.
func (e *env) filled(d *weft.Domain, size int, rights weft.Access, opts ...weft.RegionOption) *weft.Region {
	r := e.alloc(d, size, rights, opts...)
	copy(r.Bytes(), pattern(size, size))
	return r
}

func TestShmReceiverCopiesFromTheSendersMemory(t *testing.T) {
	e, size := overShm(t), oddSize(17)
	p, self := e.pair(), os.Getpid()
	for _, rights := range []weft.Access{weft.Local, weft.RemoteRead, allRights} {
		r, least := e.filled(p.da, size, rights), p.a.Info().EagerLimit+1
		if rights&weft.RemoteWrite != 0 { // only a peer that can write it already may map it
			e.pass(p.a, p.b, r.Bytes())
			e.wantViews(self, size, 0)
			e.ok(p.b.Read(e.ctx, make([]byte, 1), r.Remote(), 0))
		}
		copies := p.b.Stats().Copies
		for _, c := range [][2]int{{0, size}, {1, size - 1}, {4095, least}, {size - least, least}, {13, mib + 1}, {7, 2*mib - 1}} {
			msg := r.Bytes()[c[0]:][:c[1]]
			for _, room := range []int{len(msg) + 5, len(msg), len(msg) - 1, 1, 0} {
				for _, level := range []weft.Level{weft.Sent, weft.Delivered} {
					cq, buf := p.da.NewCQ(), make([]byte, room+8)
					e.post(p.a, cq, weft.Op{Kind: weft.OpSend, Buf: msg, Level: level})
					n, err := p.b.Recv(e.ctx, buf[:room])
					if room < len(msg) {
						e.is("a short receive", err, weft.ErrTruncated)
					} else if e.ok(err); n != len(msg) {
						e.Fatalf("received %d bytes of %d", n, len(msg))
					}
					n = min(room, len(msg))
					e.same("the message", buf[:n], msg[:n])
					e.same("what follows it", buf[n:], make([]byte, len(buf)-n))
					e.succeed(cq, 1)
					e.ok(cq.Close())
				}
			}
		}
		e.wantViews(self, size, 1)
		view := e.views(self, size)[0]
		if _, _, errno := unix.Syscall(unix.SYS_MPROTECT, uintptr(view.start), uintptr(view.size), unix.PROT_READ|unix.PROT_WRITE); errno != unix.EACCES && rights&weft.RemoteWrite == 0 {
			e.Errorf("with rights %v, making the receiver's mapping writable gave %v", rights, errno)
		}
		e.ok(r.Close())
		e.eventually("the receiver lets go of a closed region", func() bool { return len(e.views(self, size)) == 0 })
		if now := p.b.Stats().Copies; now != copies {
			e.Errorf("messages were copied aside: %+v after %+v", now, copies)
		}
	}
	e.usable(p)
}

func TestShmSendsFromManyNewRegionsAtOnce(t *testing.T) {
	e, size := overShm(t), oddSize(-9)
	p := e.pair()
	sent, received, sends, receives := p.da.NewCQ(), p.db.NewCQ(), make([]weft.Op, 40), make([]weft.Op, 40)
	for i := range sends {
		sends[i] = weft.Op{Kind: weft.OpSend, Buf: e.alloc(p.da, size, []weft.Access{weft.Local, weft.RemoteRead}[i%2]).Bytes(), ID: uint64(i)}
		receives[i] = weft.Op{Kind: weft.OpRecv, Buf: make([]byte, size), ID: uint64(i)}
		copy(sends[i].Buf, pattern(size, i))
	}
	e.post(p.b, received, receives...)
	e.post(p.a, sent, sends...)
	e.succeed(received, len(receives))
	e.succeed(sent, len(sends))
	for i := range sends {
		e.same(fmt.Sprint("message ", i), receives[i].Buf, sends[i].Buf)
	}
	e.wantViews(os.Getpid(), size, len(sends))
}

// hand sends all of a filled region to a puppet.
func (p *puppet) hand(c *weft.Conn, r *weft.Region) {
	p.e.Helper()
	p.do(order{Verb: "receive", N: len(r.Bytes())})
	p.e.ok(c.Send(p.e.ctx, r.Bytes()))
	p.do(order{Verb: "await receive"})
}

func TestShmNeverMapsAHostedSender(t *testing.T) {
	e, size := overShm(t), oddSize(1)
	p, d := e.puppet(nil), e.open()
	c, _ := p.join(d)
	before, err := sharedMappings(p.pid)
	e.ok(err)
	p.hand(c, e.filled(d, size, weft.RemoteRead, weft.Hosted()))
	if after, err := sharedMappings(p.pid); err != nil || !slices.Equal(before, after) {
		e.Errorf("the receiver's mappings went from %v to %v: %v", before, after, err)
	}
	p.hand(c, e.filled(d, size, weft.RemoteRead))
	e.wantViews(p.pid, size, 1)
}

func TestShmReceiverThatCannotMapGetsPackets(t *testing.T) {
	e, size := overShm(t), oddSize(2)
	p, d := e.puppet(nil), e.open()
	c, _ := p.join(d)
	r := e.filled(d, size, weft.Local)
	var limit unix.Rlimit
	e.ok(unix.Prlimit(p.pid, unix.RLIMIT_NOFILE, nil, &limit))
	e.ok(unix.Prlimit(p.pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}, nil))
	for range 10 {
		p.hand(c, r)
	}
	e.wantViews(p.pid, size, 0)
	e.ok(unix.Prlimit(p.pid, unix.RLIMIT_NOFILE, &limit, nil))
	p.hand(c, r)
	e.wantViews(p.pid, size, 1)
}

// slowSize takes long enough to copy that a receiver is nearly always caught at it.
const slowSize = 32 * mib

func TestShmSenderTakesItsBufferBackInMidCopy(t *testing.T) {
	top := overShm(t)
	for _, how := range []string{"abort", "cancel"} {
		top.run(how, func(e *env) {
			e.seeded(scale(3, 1), func(e *env, _ int) {
				p, d := e.puppet(nil), e.open()
				c, _ := p.join(d)
				r := e.filled(d, slowSize, weft.Local)
				ctx, cancel := context.WithCancel(e.ctx)
				defer cancel()
				p.do(order{Verb: "receive", N: slowSize})
				sent := start(func() error { return c.Send(ctx, r.Bytes()) })
				for len(e.views(p.pid, slowSize)) == 0 {
					e.ok(e.ctx.Err())
				}
				if p.freeze(); how == "abort" {
					c.Abort()
				} else {
					cancel()
				}
				err := e.await(sent)
				clear(r.Bytes())
				if p.thaw(); how == "cancel" {
					e.ok(context.Cause(c.Context()))
					c.Abort() // a receive whose message is withdrawn waits for the next
				}
				if got := p.try(order{Verb: "await receive"}).Err; got != "" && (err == nil || !strings.Contains(got, "peer lost")) {
					e.Errorf("the send gave %v, and the receive %q", err, got)
				}
			})
		})
	}
}

func TestShmSenderKilledInMidCopy(t *testing.T) {
	overShm(t).seeded(scale(3, 1), func(e *env, _ int) {
		p, d := e.puppet(nil), e.open()
		c, _ := p.join(d)
		const size = slowSize + 64*kib
		buf := make([]byte, size)
		p.do(order{Verb: "send", N: size})
		received := start(func() error { return errOf(c.Recv(e.ctx, buf)) })
		for len(e.views(os.Getpid(), size)) == 0 {
			e.ok(e.ctx.Err())
			runtime.Gosched()
		}
		p.kill()
		if err := e.await(received); err != nil {
			e.is("the receive", err, weft.ErrPeerLost)
		} else {
			e.same("the message", buf, pattern(size, size))
		}
		e.is("the connection", e.ended(c), weft.ErrPeerLost)
		e.eventually("the receiver lets go of a dead sender's memory", func() bool { return len(e.views(os.Getpid(), size)) == 0 })
	})
}

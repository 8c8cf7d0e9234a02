//go:build linux

package sim

import (
	"bytes"
	"context"
	"encoding/binary"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/provider/iwarp"
)

const allRights = weft.RemoteRead | weft.RemoteWrite | weft.RemoteAtomic | weft.RemoteFlush

// onIwarp keeps the run off the adapter.
func (w *world) onIwarp() { w.adapter, w.config.Providers = false, []string{iwarp.Name} }

// slowDown puts the run on iwarp, and on a link that takes d for n bytes. Its queue holds
// from a twentieth to a quarter of a second, and the sender's buffer anything up to 4 MiB.
func (w *world) slowDown(n int, d time.Duration) {
	w.onIwarp()
	rate := int(time.Duration(n) * time.Second / d)
	w.net.rate, w.net.queue = rate, w.dice.scale(rate/20, rate/4)
	w.net.sendBuffer = pick(w.dice, w.dice.scale(4<<10, 4<<20), 4<<20)
}

// duo is a program on host 0 with a way to one on host 1, which has a region.
type duo struct {
	*world
	near     *node
	from, to *weft.Domain
	memory   []byte
	region   weft.RemoteRegion

	way   way
	inlet inlet
	ln    *weft.Listener // nil between endpoints
}

// way is a Conn or a Peer.
type way interface {
	path
	doer
	Call(ctx context.Context, tag uint64, request, answer []byte) (int, error)
	CallFunc(ctx context.Context, tag uint64, request []byte, answer func(size int) []byte) (int, error)
	Answer(ctx context.Context, request weft.Ref, msg []byte) error
	Abort()
	Close() error
}

// newDuo connects by endpoints or by a Conn. The region has size bytes, and a word before them.
func (w *world) newDuo(endpoints bool, size int) *duo {
	w.net.lostSYNs, w.net.translated[0] = 0, w.dice.oneIn(4)
	u := &duo{world: w, memory: make([]byte, 8+size)}
	u.near, u.from = w.boot(0)
	_, u.to = w.boot(1)
	u.region = must(u.to.Register(u.memory, allRights)).Remote()
	if endpoints {
		u.inlet = must(u.to.Endpoint(address(1), nil))
		u.way = must(must(u.from.Endpoint(address(0), nil)).Peer(address(1)))
	} else {
		u.ln = must(u.to.Listen(address(1), nil))
		u.dial()
	}
	u.failed("the first write", u.way.Write(context.Background(), make([]byte, 8), u.region, 0))
	w.note("connected, by endpoints: %t", endpoints)
	return u
}

// dial makes a new Conn, and leaves the last one as it is.
func (u *duo) dial() {
	accepted := make(chan *weft.Conn, 1)
	go func() { accepted <- must(u.ln.Accept(context.Background())) }()
	u.way, u.inlet = conn{must(u.from.Dial(context.Background(), address(1), nil))}, conn{<-accepted}
}

func (u *duo) close() {
	u.from.Close()
	u.to.Close()
}

// op returns an operation on the region's first word, or for a transfer on n bytes behind it.
func (u *duo) op(k weft.Kind, n int) weft.Op {
	o := weft.Op{Kind: k, Level: weft.Delivered, Remote: u.region, Offset: 8}
	switch k {
	case weft.OpSend, weft.OpWrite, weft.OpWriteNotify:
		o.Buf = bytes.Clone(pattern(n, n))
	case weft.OpRead:
		o.Buf = make([]byte, n)
	case weft.OpFlush:
		o.Len = int64(n)
	default:
		o.Offset, o.Data = 0, binary.NativeEndian.Uint64(pattern(1, 8))
	}
	return o
}

// job is an operation that is under way.
type job struct {
	weft.Op
	posted bool
	cancel func()
	done   chan struct{}
	err    error
}

func (j *job) wait() error {
	<-j.done
	return j.err
}

// start posts o, or has a goroutine make the blocking call. The buffer is reclaimed if it fails.
func (u *duo) start(o weft.Op, posted bool) *job {
	j := &job{Op: o, posted: posted, done: make(chan struct{})}
	u.note("a %v of %d bytes begins, at level %d, posted %t", o.Kind, len(o.Buf), o.Level, posted)
	var run func() error
	if posted {
		cq := u.from.NewCQ()
		_, err := u.way.Post(cq, o)
		j.cancel, run = func() { cq.Cancel(o.ID) }, func() error { return awaitOne(cq, err) }
	} else {
		ctx, cancel := context.WithCancel(context.Background())
		j.cancel, run = cancel, func() error { return errOf(call(ctx, u.way, &o)) }
	}
	go func() {
		defer close(j.done)
		if j.err = run(); j.err != nil {
			u.reclaim(o.Buf)
		}
		u.note("the %v of %d bytes ends: %v", o.Kind, len(o.Buf), j.err)
	}()
	return j
}

// do makes the blocking call.
func (u *duo) do(o weft.Op) error { return u.start(o, false).wait() }

// awaitOne returns the outcome of the one operation that was posted to cq, or else its refusal.
func awaitOne(cq *weft.CQ, refusal error) error {
	if refusal != nil {
		return refusal
	}
	var c [1]weft.Completion
	if _, err := cq.Wait(context.Background(), c[:]); err != nil {
		return err
	}
	return c[0].Err
}

func errOf[T any](_ T, err error) error { return err }

// receive takes a message with tag 0 at host 1, and returns it or nil.
func (u *duo) receive(ctx context.Context, most int) []byte {
	buf := make([]byte, most)
	s, err := u.inlet.Recv(ctx, buf, weft.Match{})
	if u.note("host 1 receives %d bytes: %v", s.N, err); err != nil {
		return nil
	}
	return buf[:s.N]
}

// noticed reports whether host 1 gets a notice within a second.
func (u *duo) noticed() bool { return errOf(u.inlet.WaitNotice(cancelling(time.Second))) == nil }

// bulk is a big write, read or message.
type bulk struct {
	*job
	size     int
	received chan []byte
}

// startBulk starts a transfer of n bytes, with a receive if it is a message.
func (u *duo) startBulk(k weft.Kind, n int, posted bool) bulk {
	b := bulk{size: n, received: make(chan []byte, 1)}
	switch k {
	case weft.OpSend:
		go func() { b.received <- u.receive(context.Background(), n) }()
	case weft.OpRead:
		copy(u.memory[8:], pattern(n, n))
	}
	b.job = u.start(u.op(k, n), posted)
	return b
}

// finish checks that the transfer comes to a good end.
func (u *duo) finish(b bulk, promise string) {
	if err := b.wait(); !u.check(err == nil, "%s: a %v of %d bytes failed: %v", promise, b.Kind, b.size, err) {
		return
	}
	got := b.Buf
	switch b.Kind {
	case weft.OpSend:
		got = <-b.received
	case weft.OpWrite:
		got = u.memory[8:][:b.size]
	}
	u.check(bytes.Equal(got, pattern(b.size, b.size)), "%s: a %v of %d bytes completed, and its bytes did not all arrive", promise, b.Kind, b.size)
}

func drawBulk(d dice) weft.Kind { return pick(d, weft.OpWrite, weft.OpRead, weft.OpSend) }

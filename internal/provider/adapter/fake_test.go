package adapter

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wait"
)

// A fake adapter, which panics at whatever a real one would answer with a failed
// connection or silent damage. Its send queue entries come free only when a
// completion at or after them is polled, and it touches memory as late as it may.

// fabric guards all fakes.
var fabric sync.Mutex

func require(ok bool, what string) {
	if !ok {
		panic("the adapter was misused: " + what)
	}
}

type registration struct {
	buf    []byte
	rights Rights
}

type fakeRegistrar struct {
	keys     map[uint32]registration
	last     uint32 // and so the number of registrations made
	tries    int
	locked   int
	limit    int
	readOnly memory.Span
	queue    *fakeQueue
}

func newRegistrar(limit int) *fakeRegistrar {
	f := &fakeRegistrar{keys: map[uint32]registration{}, limit: limit}
	f.queue = &fakeQueue{reg: f}
	return f
}

// open makes the registrar's one QP.
func (f *fakeRegistrar) open(d *Device, o provider.Options, stream bool) (*QP, error) {
	cfg := Config{SendDepth: fakeDepth, MaxReceives: 1000, Inline: fakeInline, MaxTransfer: 4 << 20, Stream: stream, Lingers: stream}
	return d.Open(o, cfg, func(p Plan) (Queue, error) {
		f.queue.receiveRoom = p.Receives
		return f.queue, nil
	})
}

func (f *fakeRegistrar) Register(b []byte, r Rights) (Keys, error) {
	fabric.Lock()
	defer fabric.Unlock()
	require(len(b) > 0, "an empty registration")
	require(r&(RemoteWrite|ReadSink) == 0 || r&LocalWrite != 0, "remote write without local write")
	switch f.tries++; {
	case r&LocalWrite != 0 && f.readOnly.Overlaps(memory.SpanOf(b)):
		return Keys{}, ErrUnpinnable
	case f.locked+len(b) > f.limit:
		return Keys{}, errs.ErrMemlock
	}
	f.last++
	f.locked += len(b)
	f.keys[f.last] = registration{b, r}
	return Keys{Local: f.last, Remote: ^f.last}, nil
}

func (f *fakeRegistrar) Deregister(k Keys) {
	fabric.Lock()
	defer fabric.Unlock()
	require(f.keys[k.Local].buf != nil, "a key deregistered twice")
	f.locked -= len(f.keys[k.Local].buf)
	delete(f.keys, k.Local)
}

func (f *fakeRegistrar) NewCQ(_ int, wake chan struct{}) (CQ, error) {
	f.queue.wake = wake
	return fakeCQ{f.queue}, nil
}

type fakeCQ struct{ *fakeQueue }

func (fakeCQ) Resize(int) error { return errors.ErrUnsupported }
func (fakeCQ) Close()           {}

func (f *fakeRegistrar) local(r *Request, need Rights) {
	reg := f.keys[r.Key]
	require(len(r.Buf) == 0 || r.Inline || reg.rights&need == need && memory.SpanOf(reg.buf).Contains(memory.SpanOf(r.Buf)),
		"a buffer that its key does not cover")
}

func (f *fakeRegistrar) remote(r *Request, need Rights) ([]byte, bool) {
	reg := f.keys[^r.Target.Key]
	off := r.Target.Addr - uint64(memory.SpanOf(reg.buf).Start)
	if len(r.Buf) == 0 || reg.rights&need == 0 || off > uint64(len(reg.buf)) || uint64(len(r.Buf)) > uint64(len(reg.buf))-off {
		return nil, len(r.Buf) == 0
	}
	return reg.buf[off:][:len(r.Buf)], true
}

const (
	fakeDepth  = 16
	fakeInline = 60
	fakeReads  = 2
)

type fakeQueue struct {
	reg  *fakeRegistrar
	peer *fakeQueue
	qp   *QP
	wake chan struct{}

	sends, receives      []Request
	inline               [fakeDepth][fakeInline]byte
	completions          []Completion
	posted, freed        uint64
	receiveRoom          int
	manual               bool // requests wait for run
	armed, dead, orderly bool
	closeTime            time.Duration

	doorbells, signals, emptyReads int
}

func shift[T any](s []T, n int) []T { return s[:copy(s, s[n:])] }

func (f *fakeQueue) Send(chain []Request) error {
	fabric.Lock()
	defer fabric.Unlock()
	require(len(chain) > 0, "an empty chain")
	f.doorbells++
	for _, r := range chain {
		require(f.posted-f.freed < fakeDepth, "the send queue overran")
		if r.Inline {
			require(r.Kind != provider.Read && len(r.Buf) <= fakeInline, "a request that cannot be inline")
			r.Buf = append(f.inline[f.posted%fakeDepth][:0], r.Buf...)
		}
		f.posted++
		f.sends = append(f.sends, r)
	}
	reads := 0
	for _, r := range f.sends {
		if r.Kind == provider.Read {
			reads++
		}
	}
	require(reads <= fakeReads, "more reads than the peer serves")
	if !f.manual {
		f.run()
	}
	return nil
}

func (f *fakeQueue) Receive(chain []Request) error {
	fabric.Lock()
	defer fabric.Unlock()
	f.receiveRoom -= len(chain)
	require(len(chain) > 0 && f.receiveRoom >= 0, "an empty chain, or the receive queue overran")
	f.receives = append(f.receives, chain...)
	return nil
}

// run carries out the requests that have been posted.
func (f *fakeQueue) run() {
	for ; len(f.sends) > 0 && !f.dead && !f.peer.dead; f.sends = shift(f.sends, 1) {
		r := &f.sends[0]
		if err := f.carryOut(r); err != nil {
			f.complete(Completion{ID: r.ID, Err: err})
			f.dead = true
		} else if r.Signal {
			f.signals++
			f.complete(Completion{ID: r.ID})
		}
	}
}

func (f *fakeQueue) carryOut(r *Request) error {
	ok, far := true, []byte(nil)
	switch r.Kind {
	case provider.Send:
		f.reg.local(r, 0)
		require(len(f.peer.receives) > 0, "a send with no receive posted")
		to := f.peer.receives[0]
		f.peer.receives = shift(f.peer.receives, 1)
		if f.peer.reg.local(&to, LocalWrite); len(r.Buf) > len(to.Buf) {
			f.peer.complete(Completion{ID: to.ID, Err: errs.ErrWire})
			return errs.ErrWire
		}
		f.peer.complete(Completion{ID: to.ID, Len: copy(to.Buf, r.Buf)})
	case provider.Write:
		f.reg.local(r, 0)
		far, ok = f.peer.reg.remote(r, RemoteWrite)
		copy(far, r.Buf)
	case provider.Read:
		if f.reg.local(r, LocalWrite|ReadSink); len(r.Buf) == 0 {
			f.emptyReads++
		}
		far, ok = f.peer.reg.remote(r, RemoteRead)
		copy(r.Buf, far)
	}
	if !ok {
		return errs.ErrAccess
	}
	return nil
}

func (f *fakeQueue) complete(c Completion) {
	if f.completions = append(f.completions, c); f.armed {
		f.armed = false
		wait.Signal(f.wake)
	}
}

func (f *fakeQueue) Poll(into []Completion) (int, error) {
	fabric.Lock()
	defer fabric.Unlock()
	n := copy(into, f.completions)
	f.completions = shift(f.completions, n)
	for _, c := range into[:n] {
		if IsReceive(c.ID) {
			f.receiveRoom++
		} else {
			f.freed = max(f.freed, c.ID+1)
		}
	}
	return n, nil
}

func (f *fakeQueue) Arm() error {
	fabric.Lock()
	defer fabric.Unlock()
	f.armed = true
	return nil
}

func (f *fakeQueue) Disarm() {}

func (f *fakeQueue) Number() uint32 { return 0 }

func (f *fakeQueue) Disconnect(orderly bool) {
	fabric.Lock()
	defer fabric.Unlock()
	if f.dead, f.orderly = true, orderly; f.peer != nil {
		f.peer.qp.Fail(fmt.Errorf("%w: %w", errs.ErrPeerLost, io.EOF))
	}
}

func (f *fakeQueue) Close() { time.Sleep(f.closeTime) }

// side is one end of a connection between fakes, and its sink.
type side struct {
	*QP
	fake    *fakeQueue
	regions *memory.Table
	mem     *Device
	packets [][]byte
	done    int
	failure error
	discard bool
}

func (s *side) Packet(p []byte) bool {
	if !s.discard {
		s.packets = append(s.packets, bytes.Clone(p))
	}
	return true
}

func (s *side) Done(_ uint32, err error) {
	if s.done++; err != nil {
		s.failure = errors.Join(s.failure, err)
	}
}

func (*side) Place([]byte, int) []byte                       { return nil }
func (*side) Placed() bool                                   { return true }
func (*side) Region(uint32) (*memory.Region, memory.Verdict) { return nil, memory.BadKey }
func (*side) Refused(uint32)                                 {}

package simulated

import (
	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

const (
	deviceName = "sim0"
	maxData    = 56 // what an InfiniBand connection request leaves to its user
)

// adapter is one domain's provider. The fabric's lock guards it.
type adapter struct {
	f       *Fabric
	host    Host // or nil
	windows map[uint32]*window
	pins    map[*memory.Region]*window
	spare   []*window
	locked  int64
}

// window is memory that peers can reach by one of the adapter's keys.
type window struct {
	target provider.Target
	buf    []byte
	access memory.Access
	only   *qp // if exposed: the queue pair whose peer may use it
}

func newAdapter(f *Fabric) *adapter {
	return &adapter{f: f, windows: map[uint32]*window{}, pins: map[*memory.Region]*window{}}
}

func (*adapter) Describe() provider.Description {
	return provider.Description{Foreign: true, Immediate: true, MaxData: maxData, Devices: []provider.Device{
		{Name: deviceName, Details: map[string]string{"state": "simulated"}},
	}}
}

func (*adapter) Close() error { return nil }

func (a *adapter) Pin(r *memory.Region) (provider.Target, error) {
	require(!r.Hosted, "Pin of a hosted region")
	a.f.mu.Lock()
	defer a.f.mu.Unlock()
	return a.pin(r)
}

func (a *adapter) pin(r *memory.Region) (provider.Target, error) {
	w := a.pins[r]
	if w == nil {
		if w = a.open(r.Buf, r.Access); w == nil {
			return provider.Target{}, errs.New(errs.ErrMemlock, "raise the fabric's PinLimit",
				"pinning %d bytes with %d pinned already would pass the limit of %d", len(r.Buf), a.locked, a.f.pinLimit)
		}
		a.pins[r] = w
		a.f.stats.PinnedBytes += int64(len(r.Buf))
	}
	return w.target, nil
}

func (a *adapter) Unpin(r *memory.Region) {
	a.f.mu.Lock()
	defer a.f.mu.Unlock()
	if w := a.pins[r]; w != nil {
		delete(a.pins, r)
		a.shut(w)
	}
}

// open returns nil if buf would pass the limit.
func (a *adapter) open(buf []byte, access memory.Access) *window {
	if int64(len(buf)) > a.f.pinLimit-a.locked {
		return nil
	}
	a.locked += int64(len(buf))
	a.f.lastKey++
	if len(a.spare) == 0 {
		a.spare = append(a.spare, new(window))
	}
	w := a.spare[len(a.spare)-1]
	a.spare = a.spare[:len(a.spare)-1]
	*w = window{buf: buf, access: access, target: provider.Target{
		Addr: uint64(memory.SpanOf(buf).Start),
		Key:  a.f.lastKey * 0x9e3779b1, // odd, so keys are scattered and do not repeat
	}}
	a.windows[w.target.Key] = w
	return w
}

func (a *adapter) shut(w *window) {
	if a.windows[w.target.Key] != w {
		return
	}
	delete(a.windows, w.target.Key)
	a.locked -= int64(len(w.buf))
	if w.only != nil {
		a.f.stats.Exposed--
	} else {
		a.f.stats.PinnedBytes -= int64(len(w.buf))
	}
}

// resolve checks an access that arrived through q. As on the wire, one of no
// length is not checked.
func (a *adapter) resolve(q *qp, t provider.Target, n int, need memory.Access) ([]byte, error) {
	if n == 0 {
		return nil, nil
	}
	w := a.windows[t.Key]
	if w == nil || w.only != nil && w.only != q || w.access&need == 0 {
		return nil, errs.New(errs.ErrAccess, "check that the region is open and grants the right",
			"the adapter refused %v with key %#x", need, t.Key)
	}
	off, size := t.Addr-w.target.Addr, uint64(len(w.buf))
	if off > size || uint64(n) > size-off {
		return nil, errs.New(errs.ErrRange, "check the offset and length",
			"the adapter refused %d bytes at %#x with key %#x", n, t.Addr, t.Key)
	}
	return w.buf[off:][:n], nil
}

func (q *qp) Grant(r *memory.Region) (provider.Target, bool) {
	q.enter()
	q.f.mu.Lock()
	defer q.f.mu.Unlock()
	if r.Hosted || r.Closed() {
		return provider.Target{}, false
	}
	t, err := q.adapter.pin(r)
	return t, err == nil
}

// Revoke does nothing: an adapter's key works until Unpin.
func (q *qp) Revoke(*memory.Region) { q.enter() }

func (q *qp) Attach(provider.Target, int64) bool {
	q.enter()
	return true
}

func (q *qp) Detach(provider.Target) { q.enter() }

var errPinLimit = errs.New(errs.ErrMemlock, "raise the fabric's PinLimit", "lending the buffer would pass the limit")

func (q *qp) Lend(buf []byte, access memory.Access) (provider.Target, error) {
	q.enter()
	q.f.mu.Lock()
	defer q.f.mu.Unlock()
	w := q.adapter.open(buf, access)
	if w == nil {
		return provider.Target{}, errPinLimit
	}
	w.only = q
	q.f.stats.Exposed++
	return w.target, nil
}

func (q *qp) Hide(t provider.Target) {
	q.f.mu.Lock()
	defer q.f.mu.Unlock()
	w := q.adapter.windows[t.Key]
	require(w != nil && w.only == q, "Hide of what is not exposed")
	q.adapter.shut(w)
	q.adapter.spare = append(q.adapter.spare, w)
}

//go:build amd64 || arm64

package netdirect

import (
	"errors"

	"github.com/weft/weft/internal/provider/adapter"
	"github.com/weft/weft/internal/provider/netdirect/nd"
)

// window is an adapter.Window.
type window struct{ *nd.MemoryWindow }

func (window) NextKey() uint32 { return 0 }

func (w window) Close() { w.Release() }

// hasWindows reports whether a window may open all of a registration of n bytes.
// The documents call MaxWindowSize unused, so 0 says nothing.
func (d *device) hasWindows(n int) bool {
	most := d.info.MaxWindowSize
	return !d.noWindows.Load() && (most == 0 || uintptr(min(n, adapter.MaxWindow)) <= most)
}

func (d *device) NewWindow() (adapter.Window, error) {
	if d.noWindows.Load() {
		return nil, errors.ErrUnsupported
	}
	w, s := d.nd.CreateMemoryWindow()
	if s == nd.Success {
		return window{w}, nil
	}
	if s != nd.InsufficientResources && s != nd.NoMemory { // a shortage may pass
		d.noWindows.Store(true)
	}
	return nil, d.failure(s, "make a memory window on")
}

// bind and unbind are never silent: a driver may finish them only when their results are taken.
func (q *queue) bind(r *adapter.Request) nd.Status {
	w := r.Window.(window).MemoryWindow
	s := q.qp.Bind(r.ID, r.Within.Handle.(*nd.MemoryRegion), w, r.Buf, nd.AllowWrite)
	switch s {
	case nd.Success:
		r.Remote = q.dev.swap(w.Token())
	case nd.NotSupported: // too late for this connection
		q.dev.noWindows.Store(true)
	}
	return s
}

func (q *queue) unbind(r *adapter.Request) nd.Status {
	return q.qp.Invalidate(r.ID, r.Window.(window).MemoryWindow, 0)
}

//go:build race

package race

import (
	"fmt"
	"net"
	"runtime"
	"sync"
	"unsafe"
)

// End is one end of a connection. If the other is in this process, what comes before
// a Release here is ordered before what follows an Acquire there. Its owner holds one
// lock around the calls. The zero End orders nothing.
//
// Nothing on the wire says which end is the other. But the handshakes of two ends
// overlap in time, so it is among those whose handshakes overlapped this one's: the
// one with the same addresses the other way round. Behind a proxy none has, and all
// that might be the one are taken for it.
type End struct{ *end }

type end struct {
	self     *mark
	peers    *marks
	narrowed bool // peers has lost those that cannot be the other end
	next     *end // in handshakes
}

// mark is what other ends know of one. Its address is what it releases. It points at
// no other, so that the collector frees it with the last end that has use for it.
type mark struct {
	provider          string
	local, remote     string
	connected, dialer bool
	paired            bool // an end with the same addresses is in this process
}

type marks struct {
	*mark
	next *marks
}

// The lock is hidden, so what it guards is used only in functions that the detector
// skips, and is in lists: the runtime reports on maps and on append wherever they are.
var (
	mu         sync.Mutex
	handshakes *end
)

func lock() {
	Hide()
	mu.Lock()
}

func unlock() {
	mu.Unlock()
	Show()
}

// Begin comes before an end asks for a connection, or answers the request. Connected
// or Abandon must follow.
//
//go:norace
func Begin(provider string) End {
	lock()
	defer unlock()
	e := &end{self: &mark{provider: provider}, next: handshakes}
	for other := handshakes; other != nil; other = other.next {
		if other.self.provider == provider {
			e.peers, other.peers = &marks{other.self, e.peers}, &marks{e.self, other.peers}
		}
	}
	handshakes = e
	return End{e}
}

// Connected ends a handshake that has succeeded.
//
//go:norace
func (e End) Connected(local, remote net.Addr, dialer bool) {
	if e.end == nil {
		return
	}
	e.Abandon()
	here, there := fmt.Sprint(local), fmt.Sprint(remote)
	lock()
	defer unlock()
	m := e.self
	m.local, m.remote, m.dialer, m.connected = here, there, dialer, true
	for p := e.peers; p != nil; p = p.next {
		if m.mirrors(p.mark) {
			m.paired, p.paired = true, true
		}
	}
}

// Abandon ends a handshake that has not. After Connected it does nothing.
//
//go:norace
func (e End) Abandon() {
	lock()
	defer unlock()
	for at := &handshakes; *at != nil; at = &(*at).next {
		if *at == e.end {
			*at, e.next = e.next, nil
			return
		}
	}
}

//go:norace
func (m *mark) faces(other *mark) bool { return other.connected && other.dialer != m.dialer }

//go:norace
func (m *mark) mirrors(other *mark) bool {
	return m.faces(other) && m.local == other.remote && m.remote == other.local
}

// Release comes before anything leaves for the peer, the end of the connection included.
//
//go:norace
func (e End) Release() {
	if e.end != nil {
		runtime.RaceReleaseMerge(unsafe.Pointer(e.self))
	}
}

// Acquire follows the arrival of anything from the peer, and never comes before the first.
//
//go:norace
func (e End) Acquire() {
	if e.end == nil || !e.self.connected {
		return
	}
	if !e.narrowed {
		e.narrow()
	}
	for p := e.peers; p != nil; p = p.next {
		runtime.RaceAcquire(unsafe.Pointer(p.mark))
	}
}

// narrow relies on the other end's being connected, which it is once it has sent something.
//
//go:norace
func (e *end) narrow() {
	lock()
	defer unlock()
	var kept *marks
	for m, p := e.self, e.peers; p != nil; p = p.next {
		if m.mirrors(p.mark) || m.faces(p.mark) && !m.paired && !p.paired {
			kept = &marks{p.mark, kept}
		}
	}
	e.peers, e.narrowed = kept, true
}

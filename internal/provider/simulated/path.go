package simulated

import "github.com/weft/weft/internal/provider"

// Host is an adapter's place in a network of the caller's, which then has a say in
// when each transfer arrives, and whether.
type Host interface {
	// PathsTo returns the two directions of a new connection. It must not call the fabric.
	PathsTo(listener Host) (out, back Path)
}

// Path is one direction of a connection. The fabric holds no lock during its calls.
type Path interface {
	// Cross returns when a transfer of n bytes has arrived, or after through of them if
	// the connection is to be cut there. It gives up once ended is closed.
	Cross(n int, ended <-chan struct{}) (through int, cut bool)
	// Polled hears of each Poll at the receiving end.
	Polled(did provider.Activity)
	// Close follows the last Cross.
	Close()
}

// OpenOn is Open for an adapter on h. Its peers must be on hosts too.
func (f *Fabric) OpenOn(h Host, env provider.Env) provider.Provider {
	d := newDevice(f, env)
	d.host = h
	return d
}

// cross takes n bytes along q's path, without the lock meanwhile.
func (q *queue) cross(n int) (through int, cut bool) {
	if q.path == nil {
		return n, false
	}
	q.f.mu.Unlock()
	defer q.f.mu.Lock()
	return q.path.Cross(n, q.failed)
}

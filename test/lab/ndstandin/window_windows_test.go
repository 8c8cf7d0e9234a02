package ndstandin

import "testing"

// lent is a window on the middle 8 bytes of a region of 16, which b may bind for a.
type lent struct {
	*rig
	a, b   *end
	memory *region
	window *object
}

func (r *rig) lent(rights uintptr) *lent {
	l := &lent{rig: r, memory: r.region(16, rights)}
	l.a, l.b = r.pair()
	l.window = r.create(r.adapter, createWindow, ptr(iidWindow))
	return l
}

func (l *lent) bind(e *end, size, flags uintptr) uint32 {
	return e.qp.call(bindWindow, 5, ptr(l.memory.object), ptr(l.window), l.memory.address()+4, size, flags)
}

// open binds it, and returns its token.
func (l *lent) open(e *end, flags uintptr) uint32 {
	l.ok(l.bind(e, 8, flags))
	token := l.window.call(windowToken)
	l.ok(e.next().status)
	return token
}

func (l *lent) shut(e *end) uint32 {
	l.ok(e.qp.call(invalidate, 5, ptr(l.window), 0))
	return e.next().status
}

// access reads or writes 8 bytes from off.
func (l *lent) access(e *end, slot int, off uintptr, token uint32) uint32 {
	m := l.region(8, localWrite|readSink)
	copy(m.bytes, "8 bytes!")
	l.ok(e.qp.call(slot, 0, m.sge(0, 8), 1, l.memory.address()+off, uintptr(token), 0))
	return e.next().status
}

func (l *lent) denied(status uint32) { l.Helper(); l.is(status, accessViolation, remoteError) }

func TestWindowMovesBetweenQueuePairs(t *testing.T) {
	l := newRig(t, "").lent(localWrite)
	first := l.open(l.b, allowWrite)
	if l.ok(l.access(l.a, write, 4, first)); string(l.memory.bytes) != "\x00\x00\x00\x008 bytes!\x00\x00\x00\x00" {
		t.Errorf("the region holds %q", l.memory.bytes)
	}
	l.ok(l.shut(l.b))
	second := l.open(l.a, allowRead)
	if l.ok(l.access(l.b, read, 4, second)); second == first {
		t.Errorf("both bindings have the token %#x", first)
	}
}

func TestWindowsOff(t *testing.T) {
	r := newRig(t, "windows=0")
	r.is(r.adapter.call(createWindow, ptr(iidWindow), ptr(new(*object))), notSupported)
}

func onWindow(kind, name, settings string, do func(l *lent)) mistake {
	return mistake{kind, "window " + name, settings, func(r *rig) { do(r.lent(localWrite)) }}
}

var windowMistakes = []mistake{
	{"rights", "window for writes without local write", "", func(r *rig) {
		l := r.lent(remoteRead)
		r.is(l.bind(l.b, 8, allowWrite), accessViolation)
	}},
	onWindow("flags", "with no rights", "", func(l *lent) { l.refused(l.bind(l.b, 8, 0)) }),
	onWindow("empty", "of no bytes", "", func(l *lent) { l.refused(l.bind(l.b, 0, allowWrite)) }),
	onWindow("limit", "too long", "window=7", func(l *lent) { l.refused(l.bind(l.b, 8, allowWrite)) }),
	onWindow("unregistered", "past its region", "", func(l *lent) { l.refused(l.bind(l.b, 13, allowWrite)) }),
	onWindow("order", "token before Bind", "", func(l *lent) { l.is(l.window.call(windowToken), 0) }),
	onWindow("order", "invalidated before Bind", "", func(l *lent) { l.is(l.shut(l.b), invalidRequest) }),
	onWindow("order", "bound twice", "", func(l *lent) {
		l.open(l.b, allowWrite)
		l.refused(l.bind(l.a, 8, allowWrite))
	}),
	onWindow("order", "outlives its registration", "", func(l *lent) {
		l.open(l.b, allowWrite)
		l.is(l.do(l.memory.object, deregister), deviceBusy)
	}),
	onWindow("argument", "invalidated by another queue pair", "", func(l *lent) {
		l.open(l.b, allowWrite)
		l.is(l.shut(l.a), invalidRequest)
	}),
	onWindow("released", "with its Bind queued", "delay=200", func(l *lent) {
		l.ok(l.a.qp.call(read, 0, 0, 0, 0, 0, silent))
		l.ok(l.bind(l.a, 8, allowWrite|fence))
		l.release(l.window)
		l.is(l.a.next().status, invalidRequest)
	}),
	onWindow("remote-access", "written past its end", "", func(l *lent) { l.denied(l.access(l.a, write, 5, l.open(l.b, allowWrite))) }),
	onWindow("remote-access", "read without the right", "", func(l *lent) { l.denied(l.access(l.a, read, 4, l.open(l.b, allowWrite))) }),
	onWindow("remote-access", "of another queue pair", "", func(l *lent) { l.denied(l.access(l.b, write, 4, l.open(l.b, allowWrite))) }),
	onWindow("remote-access", "after Invalidate", "", func(l *lent) {
		token := l.open(l.b, allowWrite)
		l.ok(l.shut(l.b))
		l.denied(l.access(l.a, write, 4, token))
	}),
	onWindow("remote-access", "after Release", "", func(l *lent) {
		token := l.open(l.b, allowWrite)
		l.release(l.window)
		l.denied(l.access(l.a, write, 4, token))
	}),
}

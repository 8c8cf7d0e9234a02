package wait

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/race"
)

// Watch reports when a descriptor is ready, but only while it is armed.
//
// A descriptor in Go's own poller wakes a thread for every packet, which more
// than doubles the latency of a socket that is being spun on. So descriptors sit,
// one-shot, in a private epoll set, and only that set is in Go's poller.
type Watch struct {
	p      *poller
	fd     int
	wake   chan<- struct{}
	added  bool          // it is in the epoll set
	events atomic.Uint32 // what it is armed for
}

type poller struct {
	fd, timer int
	file      *os.File
	done      chan struct{}
	watches   map[int32]*Watch
	soon      []chan<- struct{}
}

var (
	mu     sync.Mutex
	shared *poller // exists while there is a watch

	looking    sync.Mutex // held by Look, which the poller's descriptor must outlive
	lookEvents [32]unix.EpollEvent
)

// NewWatch returns an unarmed watch that signals wake. It must be closed before fd is.
func NewWatch(fd int, wake chan<- struct{}) (*Watch, error) {
	mu.Lock()
	if shared == nil {
		p, err := newPoller()
		if err != nil {
			mu.Unlock()
			return nil, err
		}
		shared = p
	}
	w := &Watch{p: shared, fd: fd, wake: wake}
	shared.watches[int32(fd)] = w
	mu.Unlock()
	w.added = true
	if err := w.p.control(unix.EPOLL_CTL_ADD, fd, unix.EPOLLONESHOT); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Arm asks for one signal when the descriptor is readable or writable, as chosen,
// or has failed. With neither chosen it disarms. Calls must not be concurrent.
func (w *Watch) Arm(read, write bool) {
	var events uint32
	if read {
		events |= unix.EPOLLIN | unix.EPOLLRDHUP
	}
	if write {
		events |= unix.EPOLLOUT
	}
	same := w.events.Swap(events) == events
	op := unix.EPOLL_CTL_MOD
	switch {
	case events == 0 && w.added:
		// Even a disarmed entry costs the sender of each packet a lock and a cache miss.
		op = unix.EPOLL_CTL_DEL
	case events == 0 || same:
		return
	case !w.added:
		op = unix.EPOLL_CTL_ADD
	}
	if w.p.control(op, w.fd, events|unix.EPOLLONESHOT) == nil {
		w.added = events != 0
		return
	}
	// The kernel is short of memory or watches: have the owner look again shortly.
	w.events.Store(0)
	Soon(w.wake)
}

// Armed reports whether the signal that Arm asked for is still to come.
func (w *Watch) Armed() bool { return w.events.Load() != 0 }

// Close ends the watch.
func (w *Watch) Close() {
	p := w.p
	_ = p.control(unix.EPOLL_CTL_DEL, w.fd, 0) // it may be absent
	mu.Lock()
	delete(p.watches, int32(w.fd))
	last := len(p.watches) == 0
	if last {
		shared = nil
		p.fireSoon()
	}
	mu.Unlock()
	if last {
		looking.Lock()
		defer looking.Unlock()
		_ = p.file.Close()
		<-p.done
		_ = unix.Close(p.timer)
	}
}

// Soon signals ch after about SoonDelay. Go's timers take a millisecond when the
// process is idle, so it uses one of the kernel's where it can.
func Soon(ch chan<- struct{}) {
	if race.Enabled {
		soonApart(ch)
		return
	}
	mu.Lock()
	defer mu.Unlock()
	p := shared
	if p != nil && len(p.soon) == 0 {
		spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(SoonDelay))}
		if unix.TimerfdSettime(p.timer, 0, &spec, nil) != nil {
			p = nil
		}
	}
	if p == nil {
		time.AfterFunc(SoonDelay, func() { Signal(ch) })
		return
	}
	p.soon = append(p.soon, ch)
}

// Look signals the watches that are ready. Go's poller does that by itself, except
// while every processor is busy. Under the race detector it is left to it even then,
// since looking would order the callers.
func Look() {
	if race.Enabled || !looking.TryLock() {
		return
	}
	defer looking.Unlock()
	mu.Lock()
	p := shared
	mu.Unlock()
	if p != nil {
		p.dispatch(lookEvents[:])
	}
}

// Yield offers the processor to other threads, where the system makes that cheap.
func Yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

func newPoller() (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	timer, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		_ = unix.Close(fd)
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	p := &poller{fd: fd, timer: timer, done: make(chan struct{}), watches: map[int32]*Watch{}}
	err = errors.Join(unix.SetNonblock(fd, true), p.control(unix.EPOLL_CTL_ADD, timer, unix.EPOLLIN|unix.EPOLLET))
	p.file = os.NewFile(uintptr(fd), "epoll")
	raw, rawErr := p.file.SyscallConn()
	// Setting a deadline fails if Go's poller did not take the descriptor.
	if err = errors.Join(err, rawErr, p.file.SetDeadline(time.Time{})); err != nil {
		_ = p.file.Close()
		_ = unix.Close(timer)
		return nil, err
	}
	go func() {
		defer close(p.done)
		events := make([]unix.EpollEvent, 128)
		_ = raw.Read(func(uintptr) bool { // ends when the file is closed
			for p.dispatch(events) {
			}
			return false
		})
	}()
	return p, nil
}

func (p *poller) control(op, fd int, events uint32) error {
	ev := unix.EpollEvent{Events: events, Fd: int32(fd)}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.fd, op, fd, &ev))
}

// dispatch signals the watches that are ready, and reports whether there may be more.
func (p *poller) dispatch(events []unix.EpollEvent) bool {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.fd),
		uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	if errno != 0 {
		return errno == unix.EINTR
	}
	mu.Lock()
	defer mu.Unlock()
	race.Hide() // a signal is only a hint, and must not order one watch's owner after another's
	defer race.Show()
	for _, ev := range events[:n] {
		if int(ev.Fd) == p.timer {
			p.fireSoon()
		} else if w := p.watches[ev.Fd]; w != nil {
			w.events.Store(0)
			Signal(w.wake)
		}
	}
	return int(n) == len(events)
}

func (p *poller) fireSoon() {
	for _, ch := range p.soon {
		Signal(ch)
	}
	clear(p.soon)
	p.soon = p.soon[:0]
}

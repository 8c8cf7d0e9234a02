package shm

import (
	"errors"
	"os"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/ring"
)

const (
	patience = time.Minute
	pageSize = 4096

	// The ring's format.
	ringSize     = ring.Size
	maxPacket    = ring.MaxRecord
	line         = 64
	recordHeader = 8
	lengthMask   = 1<<29 - 1
)

// forge stores the header of a record at pos.
func (s *segment) forge(pos uint64, kind ring.Kind, length uint64) {
	s.word(pos).Store(pos/8<<32 | 1<<31 | uint64(kind)<<29 | length)
}

func (s *segment) word(pos uint64) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer(&s.Bytes[pos%ringSize&^7]))
}

// reading and writing return where e's next records will be.
func (e *end) reading() uint64 { return reflect.ValueOf(e.Ring()).Elem().FieldByName("at").Uint() }
func (e *end) writing() uint64 { return reflect.ValueOf(e.Ring()).Elem().FieldByName("pos").Uint() }

// end is a queue pair whose insides a test may reach, and its sink.
type end struct {
	*qp
	provider.Sink // for the calls that this provider never makes
	onPacket      func([]byte) bool
	packets       int
	outcome       error // of the latest work
}

func (e *end) Packet(p []byte) bool {
	e.packets++
	return e.onPacket == nil || e.onPacket(p)
}

func (e *end) Done(_ uint32, err error) { e.outcome = err }

func (e *end) send(p []byte) bool {
	b := e.Reserve(len(p))
	if b != nil {
		copy(b, p)
		e.Commit()
	}
	e.Flush()
	return b != nil
}

func (e *end) work(kind provider.Kind, buf []byte, at provider.Target) error {
	e.outcome = errors.New("the work did not complete")
	e.Post(provider.Work{Kind: kind, Buf: buf, Target: at})
	return e.outcome
}

// park waits for a signal, unless there is something to do already.
func (e *end) park() error {
	defer e.Disarm()
	if !e.Arm() {
		return nil
	}
	return e.woken()
}

func (e *end) woken() error {
	select {
	case <-e.Wake():
		return nil
	case <-time.After(patience):
		return errors.New("a wake-up was lost")
	}
}

func must(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

func connect(t testing.TB) (a, b *end) {
	l, err := newProvider().Listen("", provider.Options{})
	must(t, err)
	defer l.Close()
	var accepted provider.QP
	done := make(chan error, 1)
	go func() {
		r, err := l.Next(t.Context())
		if err == nil {
			accepted, err = r.Accept(t.Context(), nil)
		}
		done <- err
	}()
	dialled, err := newProvider().Dial(t.Context(), l.Addr().String(), provider.Options{})
	must(t, err)
	must(t, <-done)
	a, b = &end{qp: dialled.(*qp)}, &end{qp: accepted.(*qp)}
	for _, e := range []*end{a, b} {
		e.Bind(e)
		t.Cleanup(e.Close)
	}
	return a, b
}

func newRegion(t testing.TB, size int, access memory.Access) *memory.Region {
	m, err := memory.AllocSealed(size, access)
	must(t, err)
	t.Cleanup(m.Unmap)
	return &memory.Region{Buf: m.Bytes, Access: access, Map: m}
}

// share lets user reach owner's region.
func share(t testing.TB, owner, user *end, r *memory.Region) provider.Target {
	t.Helper()
	target, ok := owner.Grant(r)
	if !ok || !user.Attach(target, int64(len(r.Buf))) {
		t.Fatalf("the region could not be shared (granted: %t)", ok)
	}
	return target
}

func bytesOf(s *segment) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(s)), segmentSize) }

// holdings counts this process's memfds and sockets, and its mappings of memfds.
func holdings(t testing.TB) (n int) {
	entries, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	for _, e := range entries {
		if to, _ := os.Readlink("/proc/self/fd/" + e.Name()); strings.HasPrefix(to, "/memfd:") || strings.HasPrefix(to, "socket:") {
			n++
		}
	}
	maps, err := os.ReadFile("/proc/self/maps")
	must(t, err)
	return n + strings.Count(string(maps), "/memfd:")
}

// noLeaks checks, after the cleanups that are added later, that nothing more is held.
func noLeaks(t testing.TB) {
	before := holdings(t)
	t.Cleanup(func() {
		if after := holdings(t); after > before {
			t.Errorf("%d descriptors or mappings were left behind", after-before)
		}
	})
}

func memfd(t testing.TB, size, seals int) int {
	fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	must(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	must(t, unix.Ftruncate(fd, int64(size)))
	_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
	must(t, err)
	return fd
}

func newProvider() *shm { return &shm{regions: memory.NewTable()} }

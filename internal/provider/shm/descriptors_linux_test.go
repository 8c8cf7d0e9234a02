package shm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

const fixedSize = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW

// unusable makes descriptors whose first size bytes could not be touched safely.
var unusable = []struct {
	name string
	make func(t testing.TB, size int) int
}{
	{"unsealed", func(t testing.TB, size int) int { return memfd(t, size, 0) }},
	{"shrinkable", func(t testing.TB, size int) int { return memfd(t, size, unix.F_SEAL_GROW|unix.F_SEAL_SEAL) }},
	{"short", func(t testing.TB, size int) int { return memfd(t, size-1, fixedSize) }},
	{"empty", func(t testing.TB, _ int) int { return memfd(t, 0, fixedSize) }},
	{"file", func(t testing.TB, size int) int {
		f, err := os.Create(filepath.Join(t.TempDir(), "file"))
		must(t, err)
		t.Cleanup(func() { _ = f.Close() })
		must(t, f.Truncate(int64(size)))
		return int(f.Fd())
	}},
	{"socket", func(t testing.TB, _ int) int { return socketPair(t)[0] }},
}

func socketPair(t testing.TB) [2]int {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { _, _ = unix.Close(fds[0]), unix.Close(fds[1]) })
	return fds
}

// leaksSurplus reports whether descriptors for which a receiver left no room stay
// open. Linux closes them; qemu's user-mode emulation does not.
var leaksSurplus = sync.OnceValue(func() bool {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fds[0])
	defer unix.Close(fds[1])
	count := func() int { open, _ := os.ReadDir("/proc/self/fd"); return len(open) }
	before, control := count(), make([]byte, unix.CmsgSpace(4))
	_ = unix.Sendmsg(fds[0], []byte{0}, unix.UnixRights(0, 0, 0, 0), nil, 0)
	_, n, _, _, _ := unix.Recvmsg(fds[1], make([]byte, 1), control, unix.MSG_DONTWAIT)
	messages, _ := unix.ParseSocketControlMessage(control[:n])
	for i := range messages {
		got, _ := unix.ParseUnixRights(&messages[i])
		for _, fd := range got {
			_ = unix.Close(fd)
		}
	}
	return count() > before
})

func rights(fd, count int) []byte {
	if count == 0 {
		return nil
	}
	if leaksSurplus() {
		count = min(count, 2)
	}
	return unix.UnixRights(slices.Repeat([]int{fd}, count)...)
}

// FuzzHandshake sends one message, with count copies of one kind of descriptor.
func FuzzHandshake(f *testing.F) {
	good := []byte{kindAccept, version, 'h', 'i'}
	for kind := range byte(len(unusable) + 1) {
		f.Add(good, kind, byte(1))
	}
	for _, message := range [][]byte{good, {}, {kindAccept}, {kindAccept, version + 1}, {kindRequest, version}, {kindReject, version}, bytes.Repeat(good, 200)} {
		for _, count := range []byte{0, 1, 2, 200} {
			f.Add(message, byte(len(unusable)), count)
		}
	}
	f.Fuzz(func(t *testing.T, message []byte, kind, count byte) {
		noLeaks(t)
		message, count = message[:min(len(message), 4096)], min(count, 200)
		fd, usable := memfd(t, segmentSize, fixedSize), count > 0
		if int(kind) < len(unusable) {
			fd, usable = unusable[kind].make(t, segmentSize), false
		}
		fds := socketPair(t)
		dup, err := unix.Dup(fds[0])
		must(t, err)
		file := os.NewFile(uintptr(dup), "socket")
		c, err := net.FileConn(file)
		must(t, errors.Join(err, file.Close()))
		h := &handshake{provider: newProvider(), conn: c.(*net.UnixConn)}
		defer h.close()
		must(t, unix.Sendmsg(fds[1], message, rights(fd, int(count)), nil, 0))

		switch err := h.receive(kindAccept); {
		case (err == nil) != (usable && bytes.HasPrefix(message, good[:2])):
			t.Fatalf("the handshake gave %v", err)
		case err == nil:
			if len(h.info.Data) > maxData || !bytes.HasPrefix(message[2:], h.info.Data) || bytesOf(h.theirs)[segmentSize-1] != 0 {
				t.Fatalf("the private data is %q, or the segment is not the one sent", h.info.Data)
			}
		case !errors.Is(err, errs.ErrWire) && !errors.Is(err, errs.ErrPeerLost) && !errors.As(err, new(*provider.Rejected)):
			t.Fatalf("an error of no known kind: %v", err)
		}
	})
}

func TestListenerReportsAndOutlivesBadSegments(t *testing.T) {
	noLeaks(t)
	reports := make(chan error, len(unusable))
	l, err := newProvider().Listen("", provider.Options{Report: func(_ net.Addr, err error) { reports <- err }})
	must(t, err)
	defer l.Close()
	for _, u := range unusable {
		c, err := net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: "@" + l.Addr().String()})
		must(t, err)
		_, _, err = c.WriteMsgUnix([]byte{kindRequest, version}, rights(u.make(t, segmentSize), 1), nil)
		must(t, errors.Join(err, c.Close()))
		select {
		case err = <-reports:
		case <-time.After(patience):
		}
		if !errors.Is(err, errs.ErrWire) {
			t.Fatalf("%s: the report is %v, want ErrWire", u.name, err)
		}
	}
}

func TestOnlyItsOwnSocketsAreDialled(t *testing.T) {
	name := fmt.Sprint("weft-test-", os.Getpid())
	l, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: "@" + name})
	must(t, err)
	defer l.Close()
	if _, err := newProvider().Dial(t.Context(), name, provider.Options{}); !errors.Is(err, errs.ErrWire) {
		t.Fatalf("Dial gave %v, want ErrWire", err)
	}
}

func TestUnusableRegionsAreNotAttached(t *testing.T) {
	noLeaks(t)
	victim, peer := connect(t)
	refused := func(name string, fd int, size int64) {
		if !peer.sock.offer(7, memory.AllAccess, fd) || victim.Attach(provider.Target{Key: 7}, size) {
			t.Errorf("%s: it was attached, or could not be offered", name)
		}
	}
	for _, u := range unusable {
		refused(u.name, u.make(t, pageSize), pageSize)
	}
	refused("read-only, offered for writing", memfd(t, pageSize, fixedSize|unix.F_SEAL_FUTURE_WRITE), pageSize)
	for _, size := range []int64{0, -1, 1 << 62} {
		refused(fmt.Sprint("size ", size), memfd(t, pageSize, fixedSize), size)
	}
	if err := victim.work(provider.Write, []byte{1}, provider.Target{Key: 7}); !errors.Is(err, errs.ErrAccess) {
		t.Errorf("a write gave %v, want ErrAccess", err)
	}
	must(t, victim.work(provider.Write, []byte{1}, share(t, peer, victim, newRegion(t, pageSize, memory.AllAccess))))
}

func TestFloodOfDescriptors(t *testing.T) {
	noLeaks(t)
	victim, peer := connect(t)
	fd := memfd(t, pageSize, fixedSize)
	before := holdings(t)
	for i := range 600 {
		message := binary.LittleEndian.AppendUint32([]byte{'g', byte(memory.Read)}, uint32(i))
		if i%4 == 3 {
			message = []byte("not an offer")[:1+i%11]
		}
		must(t, unix.Sendmsg(peer.sock.fd, message, rights(fd, []int{1, 3, 100}[i%3]), nil, 0))
		victim.drain()
	}
	if held := holdings(t) - before; held > maxOffers {
		t.Errorf("the victim holds %d of them, want at most %d", held, maxOffers)
	}
	must(t, victim.work(provider.Write, []byte{1}, share(t, peer, victim, newRegion(t, pageSize, memory.AllAccess))))
}

// The kernel, and not just the peer's weft, keeps a peer to its rights.
func TestWhatAPeerCanDoWithADescriptor(t *testing.T) {
	owner, peer := connect(t)
	take := func(access memory.Access) int {
		owner.Grant(newRegion(t, pageSize, access))
		m, _ := peer.sock.next()
		if m.fd < 0 {
			t.Fatal("no descriptor came")
		}
		t.Cleanup(func() { _ = unix.Close(m.fd) })
		return m.fd
	}
	readOnly, writable := take(memory.Read|memory.Atomic), take(memory.AllAccess)
	reopened, err := unix.Open(fmt.Sprint("/proc/self/fd/", readOnly), unix.O_RDWR|unix.O_CLOEXEC, 0)
	must(t, err)
	defer unix.Close(reopened)
	view, err := memory.MapSealed(readOnly, pageSize, false)
	must(t, err)
	defer memory.Unmap(view)
	errOf := func(_ any, err error) error { return err }
	const readWrite = unix.PROT_READ | unix.PROT_WRITE
	for what, err := range map[string]error{
		"map a read-only region writable":   errOf(unix.Mmap(readOnly, 0, pageSize, readWrite, unix.MAP_SHARED)),
		"reopen it and map it writable":     errOf(unix.Mmap(reopened, 0, pageSize, readWrite, unix.MAP_SHARED)),
		"make its mapping writable":         unix.Mprotect(view, readWrite),
		"write to it":                       errOf(unix.Pwrite(readOnly, []byte{1}, 0)),
		"punch a hole in it":                unix.Fallocate(readOnly, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, pageSize),
		"shrink a writable region":          unix.Ftruncate(writable, 0),
		"grow it":                           unix.Ftruncate(writable, 2*pageSize),
		"seal it against other peers":       errOf(unix.FcntlInt(uintptr(writable), unix.F_ADD_SEALS, unix.F_SEAL_FUTURE_WRITE)),
		"make the owner's segment writable": unix.Mprotect(bytesOf(peer.theirs), readWrite),
	} {
		if !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EACCES) {
			t.Errorf("trying to %s gave %v, want a refusal", what, err)
		}
	}
}

func TestAShownRegionIsOpenForReadingOnly(t *testing.T) {
	owner, _ := connect(t)
	if _, ok := owner.Show(newRegion(t, pageSize, memory.AllAccess)); ok {
		t.Error("a writable region was shown to a peer that has not been granted it")
	}
	for _, access := range []memory.Access{0, memory.Read} {
		owner, peer := connect(t)
		r := newRegion(t, pageSize, access)
		owner.Show(r)
		m, _ := peer.sock.next()
		view, err := memory.MapSealed(m.fd, pageSize, false)
		must(t, err)
		errOf := func(_ any, err error) error { return err }
		again, err := unix.Open(fmt.Sprint("/proc/self/fd/", m.fd), unix.O_RDWR|unix.O_CLOEXEC, 0)
		must(t, err)
		for what, err := range map[string]error{
			"reopen it and write":       errOf(unix.Pwrite(again, []byte{1}, 0)),
			"map it writable":           errOf(memory.MapSealed(m.fd, pageSize, true)),
			"make its mapping writable": unix.Mprotect(view, unix.PROT_READ|unix.PROT_WRITE),
			"write to it":               errOf(unix.Pwrite(m.fd, []byte{1}, 0)),
			"punch a hole in it":        unix.Fallocate(m.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, pageSize),
		} {
			if !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EACCES) && !errors.Is(err, unix.EBADF) {
				t.Errorf("with rights %v, trying to %s gave %v, want a refusal", access, what, err)
			}
		}
		memory.Unmap(view)
		must(t, errors.Join(unix.Close(m.fd), unix.Close(again)))

		key, _ := owner.Show(r)
		at := provider.Target{Key: key}
		if !peer.Attach(at, pageSize) || !peer.Copy(provider.Read, []byte{0}, at) || peer.Copy(provider.Write, []byte{1}, at) || r.Buf[0] != 0 {
			t.Errorf("with rights %v it cannot be read, or can be written", access)
		}
	}
}

func TestCopiesFromAShownRegionAreChecked(t *testing.T) {
	for name, withdraw := range map[string]func(*end, *memory.Region){
		"revoked": (*end).Revoke, "closed": func(e *end, _ *memory.Region) { e.Close() },
	} {
		owner, peer := connect(t)
		r := newRegion(t, pageSize, 0)
		key, _ := owner.Show(r)
		read := func(off uint64) bool {
			return peer.Copy(provider.Read, make([]byte, 8), provider.Target{Addr: off, Key: key})
		}
		if !peer.Attach(provider.Target{Key: key}, pageSize) || !read(pageSize-8) || read(pageSize-7) || read(1<<64-4) {
			t.Error("its last bytes cannot be read, or some beyond them can")
		}
		if withdraw(owner, r); read(0) {
			t.Errorf("%s: it can still be read", name)
		}
		r.Hosted = true
		if _, ok := peer.Show(r); ok {
			t.Error("a hosted region was shown")
		}
	}
}

func TestGrantTableFillsAndIsReused(t *testing.T) {
	owner, user := connect(t)
	first := newRegion(t, pageSize, memory.AllAccess)
	another := func() *memory.Region { return &memory.Region{Buf: first.Buf, Access: first.Access, Map: first.Map} }
	stale := share(t, owner, user, first)
	for range maxGrants - 1 {
		user.Detach(share(t, owner, user, another()))
	}
	if _, ok := owner.Grant(another()); ok {
		t.Fatal("a full table granted one more")
	}
	owner.Revoke(first)
	must(t, user.work(provider.Write, []byte{1}, share(t, owner, user, another())))
	if err := user.work(provider.Write, []byte{2}, stale); !errors.Is(err, errs.ErrAccess) || first.Buf[0] != 1 {
		t.Errorf("a write with the slot's former key gave %v, and left %d", err, first.Buf[0])
	}
}

func TestRegionsLeaveDescriptorsForConnections(t *testing.T) {
	var limit unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 128, Max: limit.Max}))
	defer func() { must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }()
	for {
		m, err := memory.AllocSealed(pageSize, memory.AllAccess)
		if err != nil {
			break
		}
		t.Cleanup(m.Unmap)
	}
	_, err := Open(provider.Env{})
	must(t, err)
	connect(t)
}

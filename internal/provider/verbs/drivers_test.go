//go:build linux

package verbs

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/adapter"
	"github.com/weft/weft/internal/provider/verbs/ibv"
	"github.com/weft/weft/test/lab"
)

// What other drivers and kernels do, played on those of the lab.

func connect(t *testing.T, from *verbs, l provider.Listener, o provider.Options) (dialer, listener provider.QP) {
	t.Helper()
	accepted := make(chan error, 1)
	go func() {
		r, err := l.Next(t.Context())
		if err == nil {
			listener, err = r.Accept(t.Context(), nil)
		}
		accepted <- err
	}()
	dialer, err := from.Dial(t.Context(), l.Addr().String(), o)
	must(t, errors.Join(err, <-accepted))
	t.Cleanup(dialer.Close)
	t.Cleanup(listener.Close)
	return dialer, listener
}

// outcome is a sink for one piece of work.
type outcome struct {
	provider.Sink
	done bool
	err  error
}

func (o *outcome) Done(_ uint32, err error) { o.done, o.err = true, err }

func TestADriverThatTellsNoReadDepths(t *testing.T) {
	addr := needAdapter(t)
	if lab.Driver() != "siw" {
		t.Skip("this has siw stand in for erdma")
	}
	p := open(t, testEnv())
	p.devices[0].quirks = quirksOf(alibabaVendor, true)
	p.cm.mu.Lock()
	p.cm.filter = func(ev *event) {
		if ev.kind == ibv.CMEstablished {
			ev.serve, ev.issue = 0, 0
		}
	}
	p.cm.mu.Unlock()
	r := &memory.Region{Buf: []byte("a word"), Access: memory.Read}
	target, err := p.Pin(r)
	must(t, err)
	for _, o := range []provider.Options{{}, {Foreign: true}} {
		l, err := p.Listen(net.JoinHostPort(addr, "0"), o)
		must(t, err)
		defer l.Close()
		q, _ := connect(t, p, l, o)
		got, sink := make([]byte, len(r.Buf)), new(outcome)
		q.Bind(sink)
		for q.Post(provider.Work{Kind: provider.Read, Buf: got, Target: target}); !sink.done; time.Sleep(time.Millisecond) {
			q.Flush()
			_, err := q.Poll()
			must(t, err)
		}
		if sink.err != nil || string(got) != "a word" {
			t.Errorf("foreign %t: read %q, %v", o.Foreign, got, sink.err)
		}
	}
}

func TestKernelsThatPinFiles(t *testing.T) {
	for release, want := range map[string]bool{"4.18.0-553.el8": true, "5.15.0-91-generic": true, "6.4.16": true, "6.5.0": false, "6.12.1+deb12": false, "7.0": false, "?": true} {
		if before(release, 6, 5) != want {
			t.Errorf("%s: %t", release, !want)
		}
	}
}

// The lab's kernel would refuse it too, so the test is that it is not asked.
func TestAFileIsNotPinnedWhereTheKernelWould(t *testing.T) {
	needAdapter(t)
	if lab.Driver() == "" {
		t.Skip("this needs the lab's scratch disk")
	}
	p, dir := open(t, testEnv()), t.TempDir()
	must(t, exec.Command("/sbin/mkfs.ext4", "-qF", "-O", "^has_journal", "-E", "nodiscard", "/dev/vda", "8M").Run())
	must(t, syscall.Mount("/dev/vda", dir, "ext4", 0, ""))
	defer func() { must(t, syscall.Unmount(dir, 0)) }()
	f, err := os.Create(filepath.Join(dir, "file"))
	must(t, err)
	defer f.Close()
	must(t, f.Truncate(4096))
	file, err := syscall.Mmap(int(f.Fd()), 0, 4096, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	must(t, err)
	defer func() { must(t, syscall.Munmap(file)) }()
	defer func(was func() bool) { pinsFiles = was }(pinsFiles)
	pinsFiles = func() bool { return true }

	d := p.devices[0]
	_, err = d.Register(file, adapter.LocalWrite|adapter.RemoteWrite|adapter.Lasting)
	if _, asked := errors.AsType[*os.SyscallError](err); !errors.Is(err, adapter.ErrUnpinnable) || asked {
		t.Errorf("for writing, the kernel was asked: %t, and the error is %v", asked, err)
	}
	for _, c := range []struct {
		b      []byte
		rights adapter.Rights
	}{{file, adapter.RemoteRead}, {make([]byte, 4096), adapter.LocalWrite | adapter.RemoteWrite}} {
		keys, err := d.Register(c.b, c.rights)
		must(t, err)
		d.Deregister(keys)
	}
}

func TestAListenerOutlivesAChangeOfAddress(t *testing.T) {
	addr := needAdapter(t)
	p, o := open(t, testEnv()), provider.Options{Foreign: true}
	ln, err := p.Listen(net.JoinHostPort(addr, "0"), o)
	must(t, err)
	defer ln.Close()
	l := ln.(*listener)
	current := func() *endpoint {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.end
	}
	old := current()
	for l.handle(event{end: old, kind: ibv.CMAddrChange}); current() == old; {
		time.Sleep(time.Millisecond)
	}
	connect(t, p, l, o)
}

func TestTimeoutCodes(t *testing.T) {
	for d, want := range map[time.Duration]uint8{1: 1, 8192: 1, 8193: 2, 67 * time.Millisecond: 14, 70 * time.Millisecond: 15, 1 << 62: 31} {
		if got := timeoutCode(d); got != want {
			t.Errorf("%v: %d, want %d", d, got, want)
		}
	}
}

//go:build amd64 || arm64

package netdirect_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/weft/weft"
)

const long = 600_000

func (r *rig) alloc(d *weft.Domain) []byte {
	r.Helper()
	region, err := d.Alloc(long+2, weft.RemoteRead, weft.RequireAdapter())
	r.ok(err)
	return region.Bytes()[1 : long+1]
}

// passLong sends new contents of src into dst.
func (r *rig) passLong(from, to *weft.Conn, src, dst []byte) error {
	r.Helper()
	for i := range src {
		src[i] = byte(rand.Uint32())
	}
	sent := make(chan error, 1)
	go func() { sent <- from.Send(r.ctx, src) }()
	n, err := to.Recv(r.ctx, dst)
	if err = errors.Join(err, <-sent); err == nil && !bytes.Equal(dst[:n], src) {
		r.Error("the message has changed")
	}
	return err
}

func TestLongMessagesBetweenRegions(t *testing.T) {
	const messages = 3
	for _, c := range []struct {
		name, settings string
		registrations  [2]uint64 // on the first connection, and on the second
		windows        int
	}{
		{"windows", "", [2]uint64{0, 0}, 1},
		{"windows on iWARP", "transport=iwarp,window=600002", [2]uint64{0, 0}, 1},
		{"no windows", "windows=0", [2]uint64{messages, messages}, 0},
		{"short windows", "window=65536", [2]uint64{messages, messages}, 0},
		{"a refusal is remembered", "fail=CreateMemoryWindow:C00000BB:1", [2]uint64{messages, messages}, 0},
		{"a shortage is not", "fail=CreateMemoryWindow:C000009A:1", [2]uint64{messages, 0}, 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, c.settings)
			da, db := r.open(netdirect), r.open(netdirect)
			src, dst := r.alloc(da), r.alloc(db)
			for i, want := range c.registrations {
				a, b := r.connect(da, db, nil)
				sender, receiver := a.Stats().Adapter, b.Stats().Adapter
				for range messages {
					r.ok(r.passLong(a, b, src, dst))
				}
				if n := a.Stats().Adapter.Registrations - sender.Registrations; n != 0 {
					t.Errorf("connection %d: the sender made %d registrations", i, n)
				}
				now := b.Stats().Adapter
				if n, copied := now.Registrations-receiver.Registrations, now.Copied-receiver.Copied; n != want || copied >= long {
					t.Errorf("connection %d: the receiver made %d registrations and copied %d bytes, want %d and few", i, n, copied, want)
				}
			}
			if live := r.dll.Live(); live["window"] != c.windows {
				t.Errorf("%v are live, want %d windows", live, c.windows)
			}
		})
	}
}

func TestRefusedBindCostsOneConnection(t *testing.T) {
	r := newRig(t, "fail=BindWindow:C00000BB,allow=remote-access")
	da, db := r.open(netdirect), r.open(netdirect)
	src, dst := r.alloc(da), r.alloc(db)
	a, b := r.connect(da, db, nil)
	r.says(r.passLong(a, b, src, dst), "ND_NOT_SUPPORTED")
	a, b = r.connect(da, db, nil)
	r.ok(r.passLong(a, b, src, dst))
}

// view maps a page of a new file, or of the paging file.
func (r *rig) view(ofFile bool, access uint32) []byte {
	r.Helper()
	const size = 4096
	file := windows.InvalidHandle
	if ofFile {
		f, err := os.Create(filepath.Join(r.TempDir(), "mapped"))
		r.ok(err)
		defer f.Close()
		file = windows.Handle(f.Fd())
	}
	section, err := windows.CreateFileMapping(file, nil, windows.PAGE_READWRITE, 0, size, nil)
	r.ok(err)
	addr, err := windows.MapViewOfFile(section, access, 0, 0, size)
	r.ok(errors.Join(err, windows.CloseHandle(section)))
	r.Cleanup(func() { r.ok(windows.UnmapViewOfFile(addr)) })
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&addr)), size)
}

func TestWhatIsPinned(t *testing.T) {
	const readWrite = weft.RemoteRead | weft.RemoteWrite
	for _, c := range []struct {
		name   string
		memory func(*rig) []byte // nil for Alloc
		access weft.Access
		pinned bool
	}{
		{"Alloc", nil, readWrite, true},
		{"heap", func(*rig) []byte { return make([]byte, 4096) }, readWrite, true},
		{"paging file", func(r *rig) []byte { return r.view(false, windows.FILE_MAP_WRITE) }, readWrite, true},
		{"read-only view", func(r *rig) []byte { return r.view(true, windows.FILE_MAP_READ) }, weft.RemoteRead, true},
		{"writable view for reads", func(r *rig) []byte { return r.view(true, windows.FILE_MAP_WRITE) }, weft.RemoteRead, true},
		{"writable view", func(r *rig) []byte { return r.view(true, windows.FILE_MAP_WRITE) }, readWrite, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, "")
			var buf []byte
			if c.memory != nil {
				buf = c.memory(r) // first, so that it outlasts the domain
			}
			owner := r.open(netdirect)
			a, _ := r.connect(r.open(netdirect), owner, nil)
			register := func(opts ...weft.RegionOption) (*weft.Region, error) {
				if buf == nil {
					return owner.Alloc(4096, c.access, opts...)
				}
				return owner.Register(buf, c.access, opts...)
			}
			before := r.dll.Live()["registration"]
			region, err := register(weft.RequireAdapter())
			if !c.pinned {
				r.says(err, "a view of a file")
				region, err = register()
			}
			r.ok(err)
			if c.access == readWrite {
				r.ok(a.Write(r.ctx, []byte("written"), region.Remote(), 0))
			}
			got := []byte("not yet")
			if r.ok(a.Read(r.ctx, got, region.Remote(), 0)); !bytes.Equal(got, region.Bytes()[:7]) || c.access == readWrite && string(got) != "written" {
				t.Errorf("read %q from a region that holds %q", got, region.Bytes()[:7])
			}
			if made := r.dll.Live()["registration"] - before; (made > 0) != c.pinned {
				t.Errorf("the region has %d registrations", made)
			}
		})
	}
}

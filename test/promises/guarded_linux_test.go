package promises

import (
	"errors"
	"os"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft/weft"
)

// A peer's access to a page that the file no longer has fails, and the connection goes on.
func TestGuardedRegionOutlivesItsFile(t *testing.T) {
	if os.Getenv("QEMU_LD_PREFIX") != "" {
		t.Skip("qemu-user gives a SIGBUS no address, so Go takes it for a nil pointer")
	}
	each(t, func(e *env) {
		const size, left = 256 * kib, 64 * kib
		p := e.pair()
		calls := func(r weft.RemoteRegion) map[string]func() error {
			calls := oneSided(e.ctx, p.a, r, left)
			calls["Store64"] = func() error { return p.a.Store64(e.ctx, r, left, 1) }
			calls["a long Read"] = func() error { return p.a.Read(e.ctx, make([]byte, size), r, 0) }
			calls["a long WriteNotify"] = func() error { return p.a.WriteNotify(e.ctx, make([]byte, size), r, 0, 1) }
			return calls
		}
		for name := range calls(weft.RemoteRegion{}) {
			fd, err := unix.MemfdCreate("guarded", unix.MFD_CLOEXEC)
			e.ok(errors.Join(err, unix.Ftruncate(fd, left)))
			b, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
			e.ok(errors.Join(err, unix.Close(fd)))
			var faults atomic.Int32
			r, err := p.db.Register(b, weft.RemoteRead|weft.RemoteWrite|weft.RemoteAtomic, weft.Hosted(), weft.Guarded(func() { faults.Add(1) }))
			e.ok(err)
			e.ok(p.a.Write(e.ctx, pattern(left, 1), r.Remote(), 0))
			got := make([]byte, left)
			e.ok(p.a.Read(e.ctx, got, r.Remote(), 0))
			e.same("a guarded region", got, pattern(left, 1))
			for range 2 {
				err := calls(r.Remote())[name]()
				e.is(name, err, weft.ErrAccess)
				e.says(err, "file")
			}
			e.is("a write after "+name, p.a.Write(e.ctx, got, r.Remote(), 0), weft.ErrAccess)
			e.ok(p.a.Read(e.ctx, got, r.Remote(), 0))
			if e.ok(errors.Join(r.Close(), unix.Munmap(b))); faults.Load() != 1 {
				e.Errorf("%s: the owner was told %d times", name, faults.Load())
			}
		}
		e.usable(p)
		e.is("a notice", errOf(p.b.Do(e.ctx, weft.Op{Kind: weft.OpNotice, NoWait: true})), weft.ErrEmpty)
	})
}

//go:build linux

package verbs

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider/adapter"
	"github.com/weft/weft/internal/provider/verbs/ibv"
)

const memlockRemedy = "raise the limit: ulimit -l unlimited in the shell, memlock in /etc/security/limits.conf, " +
	"LimitMEMLOCK=infinity for a systemd service, or --ulimit memlock=-1 or --cap-add IPC_LOCK for a container"

// Register relies on package adapter to keep b alive; the collector does not move the heap.
func (d *device) Register(b []byte, rights adapter.Rights) (adapter.Keys, error) {
	if uint64(len(b)) > d.attr.MaxMRSize {
		return adapter.Keys{}, errs.New(errs.ErrRange, "use several smaller regions",
			"%d bytes are more than the %d that adapter %s registers at once", len(b), d.attr.MaxMRSize, d.name)
	}
	access := accessFor(rights, d.iwarp)
	if rights&adapter.RemoteAtomic != 0 && d.atomics() {
		access |= ibv.AccessRemoteAtomic
	}
	if rights&adapter.Windows != 0 && d.attr.HasWindows() && !d.iwarp {
		access |= ibv.AccessMWBind
	}
	var mr *ibv.MR
	err := error(syscall.EFAULT) // what a later kernel would say
	if rights&adapter.LocalWrite == 0 || rights&adapter.Anonymous != 0 || !pinsFiles() || !memory.WrittenBack(b) {
		// The kernel grants this only for persistent memory.
		if flush := access | ibv.AccessFlushGlobal | ibv.AccessFlushPersistent; rights&adapter.RemoteFlush != 0 && d.flushes() {
			if mr, err = d.pd.RegMR(b, flush); err == nil {
				return keysOf(mr, flush), nil
			}
		}
		mr, err = d.pd.RegMR(b, access)
	}
	if unpinnable(err) && rights&adapter.Lasting != 0 && d.pagesOnDemand() {
		if d.attr.ODP.RC&ibv.ODPAtomic == 0 {
			access &^= ibv.AccessRemoteAtomic
		}
		if paged, pagedErr := d.pd.RegMR(b, access|ibv.AccessOnDemand); pagedErr == nil {
			mr, err = paged, nil
		}
	}
	if err != nil {
		return adapter.Keys{}, d.registerError(b, err)
	}
	return keysOf(mr, access), nil
}

func keysOf(mr *ibv.MR, access ibv.Access) adapter.Keys {
	k := adapter.Keys{Local: mr.LKey, Remote: mr.RKey, Handle: mr}
	if access&ibv.AccessRemoteAtomic != 0 {
		k.Granted |= adapter.RemoteAtomic
	}
	if access&ibv.AccessFlushPersistent != 0 {
		k.Granted |= adapter.RemoteFlush
	}
	if access&ibv.AccessMWBind != 0 {
		k.Granted |= adapter.Windows
	}
	return k
}

// pinsFiles reports whether the kernel pins a writable mapping of an ordinary file, as it does before 6.5.
// It then takes the pages for clean after their first sync, and so loses what the adapter writes later.
var pinsFiles = sync.OnceValue(func() bool {
	var u unix.Utsname
	_ = unix.Uname(&u) // never fails
	return before(unix.ByteSliceToString(u.Release[:]), 6, 5)
})

func before(release string, major, minor int) bool {
	var a, b int
	_, _ = fmt.Sscanf(release, "%d.%d", &a, &b) // one that makes no sense counts as old
	return a < major || a == major && b < minor
}

// window is an adapter.Window.
type window struct {
	*ibv.MW
	dev *device
}

func (d *device) NewWindow() (adapter.Window, error) {
	mw, err := d.pd.AllocMW()
	return window{mw, d}, err
}

func (w window) Close() { w.dev.tidy(w.Dealloc()) }

func (d *device) Deregister(k adapter.Keys) { d.tidy(k.Handle.(*ibv.MR).Dereg()) }

func accessFor(rights adapter.Rights, iwarp bool) (access ibv.Access) {
	if rights&adapter.LocalWrite != 0 {
		access |= ibv.AccessLocalWrite
	}
	if rights&adapter.RemoteRead != 0 {
		access |= ibv.AccessRemoteRead
	}
	if rights&adapter.Relaxed != 0 {
		access |= ibv.AccessRelaxedOrdering
	}
	// On iWARP the answer to a read is a write by the peer.
	if rights&adapter.RemoteWrite != 0 || iwarp && rights&adapter.ReadSink != 0 {
		access |= ibv.AccessRemoteWrite
	}
	return access
}

func (d *device) atomics() bool { return d.attr.AtomicCap != 0 && !d.iwarp }

func (d *device) flushes() bool { return d.attr.Flushes() && !d.iwarp }

func (d *device) pagesOnDemand() bool {
	const needed = ibv.ODPSend | ibv.ODPWrite | ibv.ODPRead
	return d.attr.ODP.General&ibv.ODPSupport != 0 && d.attr.ODP.RC&needed == needed
}

func unpinnable(err error) bool {
	return errors.Is(err, syscall.EFAULT) || errors.Is(err, syscall.EOPNOTSUPP)
}

func (d *device) registerError(b []byte, err error) error {
	if unpinnable(err) {
		return errs.New(adapter.ErrUnpinnable, "use Alloc, tmpfs or devdax memory, or an adapter with on-demand paging",
			"the kernel will not pin these %d bytes for adapter %s, as with a writable mapping of an ordinary or DAX file: %w",
			len(b), d.name, err)
	}
	if limit, hit := hitMemlock(err, uint64(len(b))); hit {
		s, page := memory.SpanOf(b), uintptr(os.Getpagesize())
		return errs.New(errs.ErrMemlock, memlockRemedy,
			"the locked-memory limit is %d bytes, of which %d are in use, and pinning %d bytes needs %d more",
			limit, pinnedBytes(), len(b), (s.End+page-1)/page*page-s.Start/page*page)
	}
	return d.resourceError("register "+strconv.Itoa(len(b))+" bytes with", err)
}

// resourceError explains a failure to create something. Real adapters keep their
// queues in locked memory too.
func (d *device) resourceError(verb string, err error) error {
	if limit, hit := hitMemlock(err, 1<<20); hit {
		return errs.New(errs.ErrMemlock, memlockRemedy,
			"cannot %s adapter %s: the locked-memory limit is %d bytes, of which %d are in use, and it needs more",
			verb, d.name, limit, pinnedBytes())
	}
	return errs.New(nil, "compare what is in use (rdma resource) with the limits (weft info) and ulimit -n, and see the kernel's log",
		"cannot %s adapter %s: %w", verb, d.name, err)
}

// hitMemlock reports whether the limit explains err, for a call that needed about
// so many bytes. It allows for much having been unpinned since.
func hitMemlock(err error, need uint64) (limit uint64, hit bool) {
	if !errors.Is(err, syscall.ENOMEM) && !errors.Is(err, syscall.EPERM) {
		return 0, false
	}
	limit, limited := memlockLimit()
	return limit, limited && pinnedBytes()+need > limit/2
}

// memlockLimit returns the locked-memory limit, if this process is held to one.
func memlockLimit() (limit uint64, limited bool) {
	var r unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &r) != nil || r.Cur == unix.RLIM_INFINITY {
		return 0, false
	}
	caps, _ := strconv.ParseUint(processStatus("CapEff"), 16, 64) // unknown: none
	// The capability counts only in the first user namespace, which maps every id.
	ids, err := os.ReadFile("/proc/self/uid_map")
	exempt := caps&(1<<unix.CAP_IPC_LOCK) != 0 && (err != nil || strings.Contains(string(ids), "4294967295"))
	return r.Cur, !exempt
}

func pinnedBytes() uint64 {
	kib, _ := strconv.ParseUint(processStatus("VmPin"), 10, 64) // unknown: none
	return kib << 10
}

// processStatus returns the first word of a line of /proc/self/status, or "".
func processStatus(key string) string {
	status, _ := os.ReadFile("/proc/self/status") // unreadable: no such line
	for line := range strings.Lines(string(status)) {
		if f := strings.Fields(line); len(f) > 1 && f[0] == key+":" {
			return f[1]
		}
	}
	return ""
}

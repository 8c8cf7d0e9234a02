package pmem

import (
	"cmp"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
)

// Kind is what holds a File's bytes.
type Kind uint8

// The kinds. Their numbers travel between client and server.
const (
	// Unknown is the kind of a librpma server's memory.
	Unknown Kind = iota
	// Volatile is memory from Alloc, or a file that lives in memory, as on tmpfs, or on an
	// overlay that is mounted volatile. It cannot be persisted.
	Volatile
	// Ordinary is a file on a disk, which the system's sync persists.
	Ordinary
	// DAXFile is a file on persistent memory, which a cache flush persists.
	DAXFile
	// DAXDevice is the same for a device such as /dev/dax0.0.
	DAXDevice
)

func (k Kind) String() string {
	names := [...]string{"unknown", "volatile", "file", "fsdax", "devdax"}
	if int(k) >= len(names) {
		k = Unknown
	}
	return names[k]
}

func (k Kind) dax() bool { return k == DAXFile || k == DAXDevice }

// File is mapped memory that can be made durable, and served to peers.
type File struct {
	name     string
	kind     Kind
	readOnly bool
	data     []byte
	sync     func(off, n int64) error // persists a range that is valid and not empty; nil if this reader may not
	release  func() error             // unmaps and unlocks
	anchor   *anchor                  // nil unless it is a regular file

	users   sync.WaitGroup
	closing sync.Once
	claims  claims
	marks   marks

	mu      sync.Mutex
	closed  bool
	servers map[*Server]struct{} // nil once Close has begun

	// Syncs run one at a time, since the system reports a write error to only one
	// of several. Callers that arrive during one share the next.
	synced            sync.Cond
	started, finished uint64
	from, to          int64 // what the next must cover; to is 0 if nothing
	failed            error
}

// Name returns the path that the file was mapped by, or "memory" after Alloc.
func (f *File) Name() string { return f.name }

// Kind reports what holds the file's bytes.
func (f *File) Kind() Kind { return f.kind }

// Bytes returns the mapping, or nil once the file is closed. The slice must not be
// used after Close, nor written after MapReadOnly.
func (f *File) Bytes() []byte {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return nil
	}
	return f.data
}

// use keeps the mapping in place until done.
func (f *File) use() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return errFileClosed
	}
	f.users.Add(1)
	return nil
}

func (f *File) done() { f.users.Done() }

// adopt has Close close s, or reports that it is too late.
func (f *File) adopt(s *Server) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.servers != nil {
		f.servers[s] = struct{}{}
	}
	return f.servers != nil
}

func (f *File) disown(s *Server) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.servers, s)
}

// Persist returns nil once the n bytes at off, as they were at the call or later,
// will survive a power cut. Concurrent calls share one sync.
//
// Every error matches [weft.ErrNotDurable]. After a failed sync the system may have
// dropped bytes that it still shows, so all later calls fail too. They also do once the
// file has been shortened, or the path that it was mapped by no longer leads to it.
func (f *File) Persist(off, n int64) error {
	if err := f.persist(off, n); err != nil {
		return fmt.Errorf("pmem: persist %s: %w", f.name, notDurable(err))
	}
	return nil
}

// checkPersist says why a range can never be persisted.
func (f *File) checkPersist(off, n int64) error {
	switch {
	case f.readOnly:
		return errReadOnly
	case f.kind == Volatile:
		return errVolatile
	}
	return checkRange(off, n, int64(len(f.data)))
}

func (f *File) persist(off, n int64) error {
	if err := f.checkPersist(off, n); err != nil {
		return err
	}
	return f.settle(off, n)
}

// settle makes a valid range durable, whoever wrote it, unless the file is volatile.
func (f *File) settle(off, n int64) error {
	if err := f.use(); err != nil {
		return err
	}
	defer f.done()
	switch {
	case f.kind == Volatile:
		return nil
	case f.sync == nil:
		return errCannotSync
	case f.kind.dax() && n > 0: // it costs by the byte, so sharing would not pay
		return f.fail(f.syncAndCheck(off, n))
	}
	return f.shareSync(off, n)
}

// syncAndCheck syncs a range, and then makes sure that this was of any use.
func (f *File) syncAndCheck(off, n int64) (err error) {
	switch {
	case faults(func() { err = f.sync(off, n) }):
		return errFault
	case err != nil:
		return fmt.Errorf("a sync failed: %w; check the disk, and restore the file from a good copy", err)
	}
	return cmp.Or(f.anchor.check(), f.checkMark())
}

// fail has every later flush fail, if err is not nil. It returns the first such error.
func (f *File) fail(err error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failed = cmp.Or(f.failed, err)
	return f.failed
}

// faults calls f, and reports whether it was cut short by a page of a mapping that the system could not supply.
func faults(f func()) (faulted bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		if _, faulted = cause.(interface{ Addr() uintptr }); cause != nil && !faulted {
			panic(cause)
		}
	}()
	f()
	return false
}

// shareSync returns after a sync that began after the call and covered the range.
func (f *File) shareSync(off, n int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if n == 0 {
		return f.failed
	}
	if f.to == 0 {
		f.from = off
	}
	f.from, f.to = min(f.from, off), max(f.to, off+n)
	for mine := f.started + 1; f.failed == nil && f.finished < mine; {
		if f.started > f.finished {
			f.synced.Wait()
			continue
		}
		from, to := f.from, f.to
		f.started, f.to = f.started+1, 0
		f.mu.Unlock()
		err := f.syncAndCheck(from, to-from)
		f.mu.Lock()
		f.finished, f.failed = f.finished+1, cmp.Or(f.failed, err)
		f.synced.Broadcast()
	}
	return f.failed
}

// Close closes the file's servers, waits for the package's calls that use the
// mapping, and then unmaps and unlocks it. It does not persist anything.
func (f *File) Close() (err error) {
	f.closing.Do(func() {
		f.mu.Lock()
		servers := f.servers
		f.servers = nil
		f.mu.Unlock()
		for s := range servers {
			err = errors.Join(err, s.Close()) // its clients' flushes can still finish
		}
		f.mu.Lock()
		f.closed = true
		f.mu.Unlock()
		f.marks.handTo(nil) // which wakes its followers
		f.users.Wait()
		if e := f.release(); e != nil {
			err = errors.Join(err, fmt.Errorf("pmem: close %s: %w", f.name, e))
		}
	})
	return err
}

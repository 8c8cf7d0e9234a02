package weft

import (
	"context"
	"errors"
	"sync"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/work"
)

// Access is what peers may do to a region. Combine rights with |.
type Access uint

// Local grants peers no operation. Its owner can use any region in any operation.
const Local Access = 0

// The rights.
const (
	RemoteRead Access = 1 << iota
	RemoteWrite
	RemoteAtomic
	RemoteFlush
)

func (a Access) String() string { return memory.Access(a).String() }

// RegionOption adjusts Alloc or Register.
type RegionOption func(*regionOptions)

type regionOptions struct {
	hosted, requireAdapter, counted, durable, directWrite, atomics, relaxed bool

	persist memory.Persist
	onFault func()
}

// Hosted keeps a region from adapters and from peers' address spaces: its owner's
// weft serves every access. That is slower, needs no locked memory, and lets the
// region be closed under readers with no risk to their connections.
func Hosted() RegionOption { return func(o *regionOptions) { o.hosted = true } }

// RequireAdapter makes it an error if no adapter takes the region, where weft
// would otherwise host it: ErrMemlock if the cause is the locked-memory limit. If an adapter that
// comes into use later will not take it, the operations of that adapter's peers fail with ErrMemlock.
func RequireAdapter() RegionOption { return func(o *regionOptions) { o.requireAdapter = true } }

// AdapterAtomics has the adapter do the region's atomics, so that they need nothing of its owner's processor.
// They are then not atomic against the owner's sync/atomic, and a peer that does not come
// through that adapter gets errors.ErrUnsupported for them. Where no adapter has
// atomics, or takes the region, the option does nothing.
func AdapterAtomics() RegionOption { return func(o *regionOptions) { o.atomics = true } }

// RelaxedOrdering lets an adapter place writes to the region in any order, which on some processors is much
// faster. Notices, messages, stores and flushes still follow their data, and of two writes to the
// same bytes the later wins. But a flag that is written to the region says nothing of other bytes, a
// Delivered write needs the owner's processor, and foreign peers cannot reach it through the adapter.
func RelaxedOrdering() RegionOption { return func(o *regionOptions) { o.relaxed = true } }

// Counted has the region count the writes that land in it, for WaitWrites. Only
// writes from weft peers are counted, and each costs its writer one more packet.
func Counted() RegionOption { return func(o *regionOptions) { o.counted = true } }

// Guarded is for a mapping of a file, whose pages fail if the file is shortened or its disk is full
// or broken. A peer's access to such a page then gives that peer ErrAccess, where it would kill this
// process, and from then on peers can only read the region. The first such access calls faulted, which
// must not block or call weft. The owner's own use of the memory is not guarded, also as the buffer of an
// operation. A libfabric peer's atomics are refused.
func Guarded(faulted func()) RegionOption {
	if faulted == nil {
		faulted = func() {}
	}
	return func(o *regionOptions) { o.onFault = faulted }
}

// Region is memory that peers can reach, as far as its Access allows.
type Region struct {
	d               *Domain
	r               *memory.Region
	remote          RemoteRegion
	key             uint64
	keying, closing sync.Once
}

// minSentFrom is the size above which a region may be worth sharing only to send from it.
const minSentFrom = 256 << 10

// Alloc returns a region of size zeroed bytes outside Go's heap. It is the
// fastest memory for every provider, as a target and as a local buffer. Over shared
// memory the receiver of a long message from it may map all of it for reading, unless
// it is Hosted.
func (d *Domain) Alloc(size int, access Access, opts ...RegionOption) (*Region, error) {
	if size < 0 {
		return nil, &errs.OpError{Op: "alloc", Err: errs.New(ErrRange, "", "the size %d is negative", size)}
	}
	return d.addRegion("alloc", access, opts, func(r *memory.Region) (err error) {
		r.Buf = []byte{}
		if size == 0 {
			return nil
		}
		if d.shares && !r.Hosted && !r.AdapterAtomics && (access&(RemoteRead|RemoteWrite) != 0 || size > minSentFrom) {
			r.Map, _ = memory.AllocSealed(size, r.Access) // without, it is hosted
		}
		if r.Map == nil {
			r.Map, err = memory.Alloc(size)
		}
		if err != nil {
			return errs.New(nil, "ask for less, or free some memory", "cannot map %d bytes: %w", size, err)
		}
		r.Buf = r.Map.Bytes
		r.Map.WantHugePages(d.host.Regions.Pinned && !r.Hosted)
		return nil
	})
}

// Register makes a region of buf, which may be on the heap or a mapping of a file
// or device. Buf must stay valid, and writable if peers may write it, until the
// region is closed. For RemoteAtomic it must start at a multiple of 8.
func (d *Domain) Register(buf []byte, access Access, opts ...RegionOption) (*Region, error) {
	return d.addRegion("register", access, opts, func(r *memory.Region) error {
		if access&RemoteAtomic != 0 && len(buf) > 0 && memory.SpanOf(buf).Start%8 != 0 {
			return errs.New(ErrRange, "use Alloc, or a slice that starts at a multiple of 8", "the buffer is not aligned for RemoteAtomic")
		}
		if memory.Stale(buf) {
			return work.ErrStale
		}
		r.Buf = buf
		return nil
	})
}

func (d *Domain) addRegion(op string, access Access, opts []RegionOption, fill func(*memory.Region) error) (*Region, error) {
	if access&^Access(memory.AllAccess) != 0 {
		return nil, &errs.OpError{Op: op, Err: errs.New(ErrAccess, "combine RemoteRead, RemoteWrite, RemoteAtomic and RemoteFlush",
			"unknown rights %#x", uint(access))}
	}
	if err := d.enter(op); err != nil {
		return nil, err
	}
	defer d.busy.Done()
	var o regionOptions
	for _, opt := range opts {
		opt(&o)
	}
	if o.durable && o.persist == nil {
		return nil, &errs.OpError{Op: op, Err: errs.New(nil, "give it one that syncs the region", "Durable's function is nil")}
	}
	if o.directWrite && !o.durable {
		return nil, &errs.OpError{Op: op, Err: errs.New(nil, "give both options", "DirectWrite needs Durable")}
	}
	if o.directWrite && o.relaxed {
		return nil, &errs.OpError{Op: op, Err: errs.New(nil, "leave one out", "DirectWrite and RelaxedOrdering contradict each other")}
	}
	if o.atomics && access&RemoteAtomic == 0 {
		return nil, &errs.OpError{Op: op, Err: errs.New(ErrAccess, "add that right", "AdapterAtomics needs RemoteAtomic")}
	}
	m := &memory.Region{Access: memory.Access(access), Hosted: o.hosted, DirectWrite: o.directWrite, Required: o.requireAdapter,
		OnFault: o.onFault, Relaxed: o.relaxed, AdapterAtomics: o.atomics && !o.hosted && d.host.Regions.Pinned}
	if o.counted {
		m.Counter = memory.NewCounter()
	}
	if err := fill(m); err != nil {
		return nil, &errs.OpError{Op: op, Err: err}
	}
	if o.persist != nil {
		m.Syncer = memory.NewSyncer(o.persist, d.host.Logger)
	}
	d.host.Regions.Add(m)
	r := &Region{d: d, r: m}
	r.remote.r = packet.Remote{Known: true, Counted: o.counted, Durable: o.persist != nil, Domain: d.host.ID,
		ID: m.ID, Len: int64(len(m.Buf)), Base: m.Base, Key: m.Key, Access: m.Access}
	if err := r.pin(); err != nil {
		return nil, &errs.OpError{Op: op, Err: errors.Join(err, r.Close())}
	}
	d.adopt(r)
	return r, nil
}

// pin registers the region with the domain's adapters. Unless that is required, a
// failure only means that the region is hosted.
func (r *Region) pin() error {
	required := r.r.Required
	h, adapters := &r.d.host, 0
	if r.r.Hosted && required {
		return errs.New(nil, "leave one out", "Hosted and RequireAdapter contradict each other")
	}
	for _, c := range h.Choices {
		p, ok := c.Provider.(provider.Pinner)
		if !ok {
			continue
		}
		if adapters++; r.r.Hosted || len(r.r.Buf) == 0 {
			continue
		}
		t, err := p.Pin(r.r)
		if err == nil && r.r.Access&memory.Atomic != 0 {
			h.Regions.Alias(r.r, c.Name, t.Addr, t.Key) // for the atomics that a foreign peer asks weft to do
		}
		switch {
		case err != nil && required:
			return err
		case err != nil:
			r.r.Declined.Store(true)
			h.WarnHosted(c.Name, err)
		case r.remote.r.Adapter == packet.Software && !r.r.Relaxed:
			r.remote.r.Adapter, r.remote.r.AdapterBase, r.remote.r.AdapterKey = c.Adapter, t.Addr, t.Key
		}
	}
	if required && adapters == 0 {
		return errs.New(errors.ErrUnsupported, "Domain.Providers says why", "an adapter is required, and this domain has none")
	}
	return nil
}

// Bytes returns the region's memory, or nil once an allocated region is closed.
// A slice that it returned earlier must then not be touched.
func (r *Region) Bytes() []byte {
	if r.r.Map != nil && r.r.Closed() {
		// Close waits for the Durable function, which needs the bytes.
		if s := r.r.Syncer; s == nil || !s.Running() {
			return nil
		}
	}
	return r.r.Buf
}

// Remote returns the handle by which peers name the region.
func (r *Region) Remote() RemoteRegion { return r.remote }

// Key returns a random number by which peers can name the region in place of Remote: a C program
// on weft's libfabric provider, with addresses that start at 0, or a Go program by KeyedRegion.
func (r *Region) Key() uint64 {
	r.keying.Do(func() {
		r.key, _ = r.d.host.Regions.Names.Add(memory.Named{Region: r.r}, 0) // only a chosen key can be taken
	})
	return r.key
}

// WaitWrites waits until n remote writes in all, from any peers, are visible in a
// Counted region. Each Write or WriteNotify counts once, whatever its size.
func (r *Region) WaitWrites(ctx context.Context, n uint64) error {
	err := errNotCounted
	if c := r.r.Counter; c != nil {
		if err = c.Wait(ctx, n); err == nil {
			return nil
		}
	}
	return &errs.OpError{Op: "wait for writes", Err: err}
}

var errNotCounted = errs.New(errors.ErrUnsupported, "make it with the Counted option", "the region does not count its writes")

// Close waits for the local operations that use the region's memory; those that
// still wait for the peer's program after a second fail with net.ErrClosed. It also
// waits, for up to PeerTimeout, until peers that have used it through an adapter know.
// On return no peer can touch the memory, and that of an allocated region is gone.
func (r *Region) Close() (err error) {
	r.closing.Do(func() {
		h, m := &r.d.host, r.r.Map
		h.Regions.Retire(r.r)
		if r.keying.Do(func() {}); r.key != 0 {
			h.Regions.Names.Remove(r.key)
		}
		if m != nil {
			m.Condemn()
		}
		h.Release(r.r)
		if c := r.r.Counter; c != nil {
			c.Close()
		}
		if s := r.r.Syncer; s != nil {
			s.Close()
		}
		if m != nil {
			r.d.closeInside(r)
		}
		for _, c := range h.Choices {
			if p, ok := c.Provider.(provider.Pinner); ok {
				p.Unpin(r.r)
			}
		}
		if h.Regions.Remove(r.r); m != nil {
			if err = m.Free(); err != nil {
				err = &errs.OpError{Op: "close region", Err: err}
			}
		}
		r.d.disown(r)
	})
	return err
}

// closeInside closes the regions that were registered on parts of an allocated
// region, which cannot outlive its memory.
func (d *Domain) closeInside(outer *Region) {
	for _, m := range d.host.Regions.Overlapping(outer.r.Buf) {
		d.mu.Lock()
		r := d.regions[m]
		d.mu.Unlock()
		if r != nil && m.Map == nil {
			_ = r.Close() // only freeing memory can fail
		}
	}
}

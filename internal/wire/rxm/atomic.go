package rxm

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/libfabric"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// On rxm an atomic is a packet, which the target's processor serves even over an adapter.

func (w *Wire) requestAtomic(o *wire.Op) bool {
	if w.Requests >= wire.MaxRequests {
		return false
	}
	var values [16]byte
	t := w.Aim(o)
	binary.LittleEndian.PutUint64(values[:], o.Data)
	binary.LittleEndian.PutUint64(values[8:], o.Cmp)
	h := libfabric.Header{Type: libfabric.AtomicRequest, Op: libfabric.OpFetchAtomic, ID: uint64(o.ID)}
	a := libfabric.Atomic{Datatype: memory.Uint64, Operation: memory.Sum, Operands: values[:8],
		Targets: libfabric.One(libfabric.Buffer{Addr: t.Addr, Len: 1, Key: uint64(t.Key)})}
	if o.Kind == work.CompareSwap {
		h.Op, a.Operation, a.Compares = libfabric.OpCompareAtomic, memory.Swap, values[8:]
	}
	h.Size, h.Tag = uint64(a.Size()), a.Tag()
	if b := w.start(&h, a.Size()); b == nil || !w.commit(a.Append(b)) {
		return false
	}
	o.MoveTo(nil, wire.AwaitResult)
	w.Count(o)
	return true
}

func (w *Wire) gotAtomic(id uint64, body []byte) error {
	o := w.asked(id, wire.AwaitResult)
	status, value, err := libfabric.ParseResponse(body)
	switch {
	case err != nil:
		return err
	case o == nil || status == 0 && len(value) != len(o.Scratch):
		return errUnasked
	case status == libfabric.Refused:
		err = errs.New(errs.ErrAccess, "check the key and address; a libfabric peer needs FI_ATOMIC, FI_REMOTE_READ and FI_REMOTE_WRITE",
			"access refused: the peer has no such word open to atomics")
	case status == libfabric.Invalid:
		err = errs.New(errs.ErrRange, "use an address that is a multiple of 8", "the peer found the atomic invalid")
	case status != 0:
		err = errs.New(nil, "see fi_errno(3) and the peer's log", "the peer failed the atomic with status %d", status)
	}
	copy(o.Scratch[:], value)
	w.Finish(o, err)
	return nil
}

func (w *Wire) serveAtomic(h *libfabric.Header, body []byte) error {
	a, err := libfabric.ParseAtomic(h, body)
	if err != nil && !errors.Is(err, libfabric.ErrUnsupported) {
		return err
	}
	w.Source.Note(provider.Served)
	p := w.reply(libfabric.AtomicResponse, h.ID)
	p.header.Op, p.header.Tag, p.header.Size = h.Op, libfabric.ResponseTag(h.Tag), libfabric.ResponseSize
	var targets [libfabric.MaxBuffers][]byte
	if p.status = libfabric.Unsupported; err == nil {
		p.status = w.resolve(&a.Targets, &targets)
	}
	if p.status == 0 {
		if n := 8 * a.Targets.Len(); h.Op != libfabric.OpAtomic {
			if p.header.Size += n; n > uint64(len(p.word)) {
				p.more = make([]byte, n)
			}
		}
		apply(&a, targets[:], p.values())
	}
	w.replyBytes += libfabric.HeaderSize + int(p.header.Size)
	return nil
}

// resolve checks all of an atomic's targets before any is changed.
func (w *Wire) resolve(list *libfabric.List, into *[libfabric.MaxBuffers][]byte) libfabric.Status {
	if list.Len() > uint64(w.eager-libfabric.ResponseSize)/8 {
		return libfabric.Invalid // the answer would not fit a packet
	}
	for i, t := range list.Buffers[:list.N] {
		b, ok := w.words(t)
		if !ok {
			return libfabric.Refused
		}
		if len(b) > 0 && memory.SpanOf(b).Start%8 != 0 {
			return libfabric.Invalid
		}
		into[i] = b
	}
	return 0
}

// words finds a target by its adapter's key, or by its region's own. One that may fault is refused,
// since an atomic changes all of its targets or none.
func (w *Wire) words(t libfabric.Buffer) ([]byte, bool) {
	if t.Key > math.MaxUint32 {
		return nil, false
	}
	if region, base := w.Regions.ByAlias(w.Info.Provider, uint32(t.Key)); region != nil {
		if b, v := region.Slice(t.Addr-base+region.Base, 8*t.Len, memory.Atomic); v == memory.OK {
			return b, !region.Guarded()
		}
	}
	b, region, v := w.Slice(t.Key, t.Addr, 8*t.Len, memory.Atomic)
	return b, v == memory.OK && !region.Guarded()
}

// apply changes the targets a word at a time, and keeps the earlier values if there is room.
func apply(a *libfabric.Atomic, targets [][]byte, earlier []byte) {
	c, at := memory.Computation{Type: a.Datatype, Op: a.Operation}, 0
	from := func(b []byte) []byte { return b[min(at, len(b)):] }
	for _, row := range targets {
		c.Apply(row, from(a.Operands), from(a.Compares), from(earlier))
		at += len(row)
	}
}

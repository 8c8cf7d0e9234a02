package shm

import (
	"encoding/binary"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

var (
	errRevoked   = errs.New(errs.ErrAccess, "get a new RemoteRegion from the peer", "access refused: the peer has closed the region")
	errNoRight   = errs.New(errs.ErrAccess, "get a new RemoteRegion from the peer", "access refused: the peer's region does not grant it")
	errOvertaken = errs.New(errs.ErrAccess, "read the word to see whether it was done",
		"the peer moved the word away from a suspended process during the atomic, whose outcome is unknown")
	errOutside = errs.New(errs.ErrRange, "get a new RemoteRegion from the peer", "out of range: the peer's region does not hold these bytes")
)

func (q *qp) Post(w provider.Work) bool {
	if q.err != nil {
		return false
	}
	// If the peer has gone, Poll says so once it has delivered what came before.
	if err := q.do(w.Kind, w.Buf, w.Target, &w); err != errGone { //nolint:errorlint // this very value
		q.sink.Done(w.ID, err)
	}
	return true
}

// Copy is do, with what is short and commonest written out.
func (q *qp) Copy(k provider.Kind, buf []byte, t provider.Target) bool {
	a, n := q.last, uint64(len(buf))
	switch {
	case q.err != nil:
		return false
	case a == nil, a.key != t.Key, t.Addr >= uint64(len(a.mem)), n > uint64(len(a.mem))-t.Addr, t.Addr%chunkSize+n > chunkSize:
	case k == provider.Read && a.access&memory.Read != 0 && q.open(a):
		copy(buf, a.mem[t.Addr:])
		q.mine.busy.Store(0)
		return q.open(a)
	case k == provider.Write && a.access&memory.Write != 0:
		if q.mine.busy.Store(chunkAt(a.key, t.Addr)); q.open(a) {
			copy(a.mem[t.Addr:], buf)
			q.mine.busy.Store(0)
			return q.open(a)
		}
	}
	return q.do(k, buf, t, nil) == nil
}

// do carries out a work at once. Only an atomic needs all of w.
func (q *qp) do(kind provider.Kind, buf []byte, t provider.Target, w *provider.Work) error {
	a := q.last
	if a == nil || a.key != t.Key {
		if a = q.attached[t.Key]; a == nil {
			return errRevoked
		}
		q.last = a
	}
	need := memory.Write | memory.Atomic
	switch kind {
	case provider.Write:
		need = memory.Write
	case provider.Read:
		need = memory.Read
	}
	off, size := t.Addr, uint64(len(a.mem))
	switch {
	case a.access&need != need && a.access&hostedWrites != 0 && kind != provider.Read:
		return provider.ErrHosted
	case a.access&need != need:
		return errNoRight
	case off > size || uint64(len(buf)) > size-off || need&memory.Atomic != 0 && off%8 != 0:
		return errOutside
	}
	if kind == provider.Write && off%chunkSize+uint64(len(buf)) > chunkSize {
		return q.writeChunks(a, buf, off)
	} else if kind != provider.Read {
		q.mine.busy.Store(chunkAt(a.key, off))
	}
	if !q.open(a) {
		if err := q.giveUp(a, off, len(buf)); err != nil {
			return err
		}
	}
	switch there := a.mem[off:]; kind {
	case provider.Write:
		copy(there, buf)
	case provider.Read:
		memory.Copy(buf, there[:len(buf)])
	case provider.FetchAdd:
		binary.NativeEndian.PutUint64(buf, memory.Word(there).Add(w.Operand)-w.Operand)
	case provider.CompareSwap:
		binary.NativeEndian.PutUint64(buf, memory.CompareSwap(there, w.Compare, w.Operand))
	}
	// The copy comes before this store, and the store before the loads that follow: if they
	// find the region open, the copy was done and visible while it was.
	if q.mine.busy.Store(0); q.open(a) {
		return nil
	}
	err := q.whyNot(a, off, len(buf))
	if err == provider.ErrHosted && need&memory.Atomic != 0 { //nolint:errorlint // this very value
		return errOvertaken // unlike a copy, it cannot be made again
	}
	return err
}

// writeChunks is do for a write that spans several.
func (q *qp) writeChunks(a *attachment, buf []byte, off uint64) error {
	for done := 0; done < len(buf); {
		at := off + uint64(done)
		part := buf[done:min(len(buf), done+int(chunkSize-at%chunkSize))]
		if q.mine.busy.Store(chunkAt(a.key, at)); !q.open(a) {
			if err := q.giveUp(a, off, len(buf)); err != nil {
				return err
			}
		}
		memory.CopyPart(a.mem[at:], part, len(buf))
		done += len(part)
	}
	if q.mine.busy.Store(0); q.open(a) {
		return nil
	}
	return q.whyNot(a, off, len(buf))
}

// giveUp is whyNot before a copy, which is then not to be made.
func (q *qp) giveUp(a *attachment, off uint64, n int) error {
	err := q.whyNot(a, off, n)
	if err != nil {
		q.mine.busy.Store(0)
	}
	return err
}

// open reports whether all of an attachment can be used, without a closer look.
func (q *qp) open(a *attachment) bool {
	return q.theirs.grants[a.key%maxGrants].Load() == a.key && q.theirs.state.Load() == 0 && !q.gone
}

// whyNot says why a range of an attachment cannot be used, or returns nil.
func (q *qp) whyNot(a *attachment, off uint64, n int) error {
	// In this order, since a grant's holes are filled after it is revoked.
	alike, hosted := q.Stretch(false, provider.Target{Addr: off, Key: a.key}, n)
	switch key := q.theirs.grants[a.key%maxGrants].Load(); {
	case q.peerGone():
		return errGone
	case key != a.key && key != moved:
		return errRevoked
	case hosted || alike < n:
		return provider.ErrHosted
	}
	return nil
}

func (q *qp) Stretch(write bool, t provider.Target, n int) (alike int, hosted bool) {
	if a := q.attached[t.Key]; write && a != nil && a.access&hostedWrites != 0 {
		return n, true
	}
	for i := range q.theirs.holes {
		hole := q.theirs.holes[i].Load()
		if start := (hole >> 32) * chunkSize; uint32(hole) != t.Key {
			continue
		} else if start > t.Addr {
			n = int(min(uint64(n), start-t.Addr))
		} else if t.Addr-start < chunkSize {
			return min(n, int(chunkSize-(t.Addr-start))), true
		}
	}
	return n, q.theirs.grants[t.Key%maxGrants].Load() == moved
}

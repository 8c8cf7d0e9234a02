package frames

import (
	"fmt"
	"math"

	"github.com/weft/weft"
)

// pageSize is the alignment of slots.
const pageSize = 4096

// stride is the distance between slots of the given size.
func stride(size int) int64 { return (int64(size) + pageSize - 1) &^ (pageSize - 1) }

// A pool is one region cut into slots. Its owner's lock guards it.
type pool struct {
	owner   interface{ release(Frame) }
	region  *weft.Region
	size    int
	slots   []slot
	lent    int  // slots that the program holds
	retired bool // its owner has done with it
}

// A slot is room for one frame.
type slot struct {
	pool  *pool
	index int
	buf   []byte
	// loan is odd while the program holds the slot. A Frame has a copy, by which one
	// that has been given back is known.
	loan uint64

	// The frame in it:
	header
	meta   []byte
	users  int     // on a sender: the queues that it is in, and the connections that are writing it
	missed uint64  // on a receiver
	stream *stream // on a receiver
}

func newPool(d *weft.Domain, owner interface{ release(Frame) }, size, n int, access weft.Access) (*pool, error) {
	total := stride(size) * int64(n)
	if total > math.MaxInt {
		return nil, fmt.Errorf("%d slots of %d bytes: %w; lower Config.Slots or MaxSize", n, size, weft.ErrRange)
	}
	region, err := d.Alloc(int(total), access)
	if err != nil {
		return nil, err
	}
	p := &pool{owner: owner, region: region, size: size, slots: make([]slot, n)}
	mem := region.Bytes()
	if mem == nil {
		return nil, errDomainClosed
	}
	for i := range p.slots {
		p.slots[i] = slot{pool: p, index: i, buf: mem[int64(i)*stride(size):][:size:size], meta: make([]byte, 0, MaxMeta)}
	}
	return p, nil
}

// gone reports whether the domain has taken the memory of a pool that is in use.
func (p *pool) gone() bool { return p.region.Bytes() == nil }

// retire reports whether the caller must now free the pool.
func (p *pool) retire() (unused bool) {
	p.retired = true
	return p.lent == 0
}

// free may wait, so it is called without the owner's lock.
func (p *pool) free() {
	_ = p.region.Close() // nothing is using it, and Release has no way to report
}

// lend hands the first n bytes of s to the program.
func (s *slot) lend(n int) Frame {
	s.loan++
	s.pool.lent++
	return Frame{Data: s.buf[:n], Meta: s.meta, slot: s, loan: s.loan}
}

// onLoan reports whether f has yet to be given back.
func (f Frame) onLoan() bool { return f.loan == f.slot.loan }

// takeBack ends a loan, and reports whether the caller must now free the pool.
func (s *slot) takeBack() (unused bool) {
	s.loan++
	s.pool.lent--
	return s.pool.retired && s.pool.lent == 0
}

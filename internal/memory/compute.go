package memory

import (
	"encoding/binary"
	"math"
	"sync"
	"sync/atomic"
	"unsafe"
)

// Datatype is the type of an atomic's elements.
type Datatype uint8

// The datatypes, as they are numbered on the wire and in libfabric.
const (
	Int8 Datatype = iota
	Uint8
	Int16
	Uint16
	Int32
	Uint32
	Int64
	Uint64
	Float32
	Float64
	Complex64
	Complex128
)

// Size returns the bytes of an element of a known type.
func (d Datatype) Size() int { return [...]int{1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16}[d] }

// Operation is what an atomic does to each element.
type Operation uint8

// The operations, as they are numbered on the wire and in libfabric. Those from Swap on take a
// value to compare with, which stands on the left of the comparison.
const (
	Min Operation = iota
	Max
	Sum
	Product
	LogicalOr
	LogicalAnd
	BitOr
	BitAnd
	LogicalXor
	BitXor
	Load
	Store
	Swap
	SwapNE
	SwapLE
	SwapLT
	SwapGE
	SwapGT
	MaskedSwap
)

// Computation is an atomic on a row of elements. Each is atomic by itself.
type Computation struct {
	Type     Datatype
	Op       Operation
	Fetches  bool // the earlier values are wanted
	Notifies bool // a notice follows
	Len      int  // of the row, in bytes
}

// MaxRow is the longest row, so that twice that fits any packet.
const MaxRow = 4064

// Word returns c as it goes on the wire.
func (c Computation) Word() uint64 {
	return uint64(c.Type) | uint64(c.Op)<<8 | choose[uint64](c.Fetches, 1<<16, 0) | choose[uint64](c.Notifies, 1<<17, 0) | uint64(c.Len)<<32
}

// ComputationOf undoes Word.
func ComputationOf(w uint64) Computation {
	return Computation{Datatype(w), Operation(w >> 8), w&(1<<16) != 0, w&(1<<17) != 0, int(min(w>>32, math.MaxInt32))}
}

// Valid reports whether the type has the operation, and the row is whole elements and not too long.
func (c Computation) Valid() bool {
	if c.Type > Complex128 || c.Op > MaskedSwap || c.Len > MaxRow || c.Len%c.Type.Size() != 0 {
		return false
	}
	switch c.Op {
	case BitOr, BitAnd, BitXor, MaskedSwap:
		return c.Type < Float32
	case Min, Max, SwapLE, SwapLT, SwapGE, SwapGT:
		return c.Type < Complex64
	}
	return true
}

// Values returns the bytes that go with c: a row of operands, and then a row to compare with.
func (c Computation) Values() int {
	return choose(c.Op == Load, 0, c.Len) + choose(c.Op >= Swap, c.Len, 0)
}

// Needs returns the rights that c needs of a region that grants these.
func (c Computation) Needs(granted Access) Access {
	if granted&Atomic != 0 {
		return Atomic
	}
	return choose(c.Op == Load, 0, Write) | choose(c.Fetches || c.Op == Load, Read, 0)
}

// element holds any type, in little-endian order.
type element [2]uint64

func elementOf(b []byte) element {
	var all [16]byte
	copy(all[:], b)
	return element{binary.LittleEndian.Uint64(all[:]), binary.LittleEndian.Uint64(all[8:])}
}

func (e element) put(b []byte) {
	var all [16]byte
	binary.LittleEndian.PutUint64(all[:], e[0])
	binary.LittleEndian.PutUint64(all[8:], e[1])
	copy(b, all[:])
}

// odd guards the elements that the processor cannot swap in one piece.
var odd sync.Mutex

// Apply does a valid computation on row. Compares is used from Swap on, and earlier, which gets
// the earlier values, unless it is empty.
func (c Computation) Apply(row, operands, compares, earlier []byte) {
	size := c.Type.Size()
	whole := (size == 4 || size == 8) && SpanOf(row).Start%uintptr(size) == 0
	if !whole {
		odd.Lock()
		defer odd.Unlock()
	}
	for at := 0; at < len(row); at += size {
		var v, with element
		if c.Op != Load {
			v = elementOf(operands[at : at+size])
		}
		if c.Op >= Swap {
			with = elementOf(compares[at : at+size])
		}
		if old := c.change(row[at:at+size], whole, v, with); len(earlier) > 0 {
			old.put(earlier[at : at+size])
		}
	}
}

// change stores only what differs, so that a load works on memory that cannot be written.
func (c Computation) change(b []byte, whole bool, v, with element) (old element) {
	for done := false; !done; {
		switch {
		case !whole:
			old, done = elementOf(b), true
			if next := c.next(old, v, with); next != old {
				next.put(b)
			}
		case len(b) == 4:
			word := (*atomic.Uint32)(unsafe.Pointer(&b[0]))
			old[0] = uint64(word.Load())
			next := c.next(old, v, with)
			done = next == old || word.CompareAndSwap(uint32(old[0]), uint32(next[0]))
		default:
			old[0] = Word(b).Load()
			next := c.next(old, v, with)
			done = next == old || Word(b).CompareAndSwap(old[0], next[0])
		}
	}
	return old
}

// next returns what an element that holds old is to hold.
func (c Computation) next(old, v, with element) element {
	d, truth := c.Type, func(b bool) element { return c.Type.number(choose[complex128](b, 1, 0)) }
	switch c.Op {
	case Min:
		return choose(d.less(v, old), v, old)
	case Max:
		return choose(d.less(old, v), v, old)
	case Sum, Product:
		return d.combine(old, v, c.Op == Sum)
	case LogicalOr:
		return truth(!d.equal(old, element{}) || !d.equal(v, element{}))
	case LogicalAnd:
		return truth(!d.equal(old, element{}) && !d.equal(v, element{}))
	case LogicalXor:
		return truth(d.equal(old, element{}) != d.equal(v, element{}))
	case BitOr:
		return element{old[0] | v[0]}
	case BitAnd:
		return element{old[0] & v[0]}
	case BitXor:
		return element{old[0] ^ v[0]}
	case Load:
		return old
	case Swap, SwapNE:
		return choose(d.equal(with, old) == (c.Op == Swap), v, old)
	case SwapLE, SwapLT:
		return choose(d.less(with, old) || c.Op == SwapLE && d.equal(with, old), v, old)
	case SwapGE, SwapGT:
		return choose(d.less(old, with) || c.Op == SwapGE && d.equal(with, old), v, old)
	case MaskedSwap:
		return element{v[0]&with[0] | old[0]&^with[0]}
	}
	return v
}

func (d Datatype) equal(x, y element) bool {
	return d < Float32 && x == y || d >= Float32 && d.value(x) == d.value(y)
}

func (d Datatype) less(x, y element) bool {
	switch spare := 64 - 8*min(d.Size(), 8); {
	case d >= Float32:
		return real(d.value(x)) < real(d.value(y))
	case d%2 == 0:
		return int64(x[0]<<spare) < int64(y[0]<<spare)
	}
	return x[0] < y[0]
}

// combine adds or multiplies. For a Float32, rounding twice gives the same as rounding once.
func (d Datatype) combine(x, y element, add bool) element {
	a, b := d.value(x), d.value(y)
	switch {
	case d < Float32:
		return element{choose(add, x[0]+y[0], x[0]*y[0]) & (math.MaxUint64 >> (64 - 8*d.Size()))}
	case add:
		return d.number(a + b)
	}
	return d.number(a * b)
}

// value returns the number in an element that is no integer.
func (d Datatype) value(e element) complex128 {
	if d == Float32 || d == Complex64 {
		return complex(float64(math.Float32frombits(uint32(e[0]))), float64(math.Float32frombits(uint32(e[0]>>32))))
	}
	return complex(math.Float64frombits(e[0]), math.Float64frombits(e[1]))
}

// number undoes value, and also makes small integers.
func (d Datatype) number(z complex128) element {
	switch d {
	case Float32:
		return element{uint64(math.Float32bits(float32(real(z))))}
	case Complex64:
		return element{uint64(math.Float32bits(float32(real(z)))) | uint64(math.Float32bits(float32(imag(z))))<<32}
	case Float64:
		return element{math.Float64bits(real(z))}
	case Complex128:
		return element{math.Float64bits(real(z)), math.Float64bits(imag(z))}
	}
	return element{uint64(real(z))}
}

func choose[T any](first bool, x, y T) T {
	if first {
		return x
	}
	return y
}

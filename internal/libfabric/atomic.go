package libfabric

import (
	"encoding/binary"
	"errors"
)

// Datatype is an fi_datatype.
type Datatype uint8

// The datatypes that this package computes with.
const (
	Int64  Datatype = 6
	Uint64 Datatype = 7
)

// Operation is an fi_op.
type Operation uint8

// The operations. Those from Swap on take a value to compare with.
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
	Read
	Write
	Swap
	SwapNE
	SwapLE
	SwapLT
	SwapGE
	SwapGT
	MaskedSwap
)

// Status is the outcome of an atomic: 0, or a negated Linux errno.
type Status int32

// The failures that have a meaning here.
const (
	Refused     Status = -13
	Invalid     Status = -22
	Unsupported Status = -95
)

// ErrUnsupported is ParseAtomic's error for a request that may be sound, and is to
// be answered with the status Unsupported.
var ErrUnsupported = errors.New("it is not an operation on 64-bit integers")

// Atomic is the body of an AtomicRequest, with the part of its header that describes it.
type Atomic struct {
	Datatype  Datatype
	Operation Operation
	Targets   List
	// Operands and Compares hold 8 bytes for each element of the targets, if the
	// operation uses them.
	Operands, Compares []byte
}

// Tag returns the Header.Tag of a's request.
func (a *Atomic) Tag() uint64 {
	return uint64(a.Datatype) | uint64(a.Operation)<<8 | uint64(a.Targets.N)<<16
}

// ResponseTag returns the Header.Tag of the response to a request with this one.
func ResponseTag(tag uint64) uint64 { return tag & 0xffff }

// Size returns the length of the body.
func (a *Atomic) Size() int { return tableSize + len(a.Operands) + len(a.Compares) }

// Append appends the body to b.
func (a *Atomic) Append(b []byte) []byte {
	return append(append(a.Targets.appendTable(b), a.Operands...), a.Compares...)
}

// ParseAtomic decodes the request with header h. Its slices point into body.
func ParseAtomic(h *Header, body []byte) (a Atomic, err error) {
	if len(body) < tableSize {
		return Atomic{}, errShort
	}
	a.Datatype, a.Operation = Datatype(h.Tag), Operation(h.Tag>>8)
	if a.Targets, err = parseTable(body, int(uint8(h.Tag>>16))); err != nil {
		return Atomic{}, err
	}
	compares := h.Op == OpCompareAtomic
	if a.Datatype != Int64 && a.Datatype != Uint64 || a.Operation > MaskedSwap || compares != (a.Operation >= Swap) {
		return Atomic{}, ErrUnsupported
	}
	if a.Operation == Read {
		return a, nil
	}
	values, each := body[tableSize:], uint64(8)
	if compares {
		each = 16
	}
	if a.Targets.Len() > uint64(len(values))/each {
		return Atomic{}, errShort
	}
	n := 8 * a.Targets.Len()
	if a.Operands = values[:n]; compares {
		a.Compares = values[n : 2*n]
	}
	return a, nil
}

// Apply returns what element i of the targets is to hold, if it holds old.
func (a *Atomic) Apply(i int, old uint64) uint64 {
	if a.Operation == Read {
		return old
	}
	v := le.Uint64(a.Operands[8*i:])
	switch a.Operation { // the rest compare
	case Min:
		return choose(a.less(v, old), v, old)
	case Max:
		return choose(a.less(old, v), v, old)
	case Sum:
		return old + v
	case Product:
		return old * v
	case LogicalOr:
		return choose(old != 0 || v != 0, 1, 0)
	case LogicalAnd:
		return choose(old != 0 && v != 0, 1, 0)
	case LogicalXor:
		return choose((old != 0) != (v != 0), 1, 0)
	case BitOr:
		return old | v
	case BitAnd:
		return old & v
	case BitXor:
		return old ^ v
	case Write:
		return v
	}
	return a.swap(old, v, le.Uint64(a.Compares[8*i:]))
}

// swap has c on the left of each comparison, as fi_atomic(3) does.
func (a *Atomic) swap(old, v, c uint64) uint64 {
	switch a.Operation { // the rest do not come here
	case Swap:
		return choose(c == old, v, old)
	case SwapNE:
		return choose(c != old, v, old)
	case SwapLE:
		return choose(a.less(old, c), old, v)
	case SwapLT:
		return choose(a.less(c, old), v, old)
	case SwapGE:
		return choose(a.less(c, old), old, v)
	case SwapGT:
		return choose(a.less(old, c), v, old)
	}
	return v&c | old&^c
}

func (a *Atomic) less(x, y uint64) bool {
	if a.Datatype == Int64 {
		return int64(x) < int64(y)
	}
	return x < y
}

func choose(first bool, x, y uint64) uint64 {
	if first {
		return x
	}
	return y
}

// ResponseSize is the length of an AtomicResponse's body before its values.
const ResponseSize = 8

// AppendResponse appends the body of an AtomicResponse. Its status and length are
// the only big-endian numbers in rxm.
func AppendResponse(b []byte, s Status, values []byte) []byte {
	be := binary.BigEndian
	return append(be.AppendUint32(be.AppendUint32(b, uint32(s)), uint32(len(values))), values...)
}

// ParseResponse decodes what AppendResponse made. A failure has no values.
func ParseResponse(b []byte) (s Status, values []byte, err error) {
	if len(b) < ResponseSize {
		return 0, nil, errShort
	}
	s, values = Status(binary.BigEndian.Uint32(b)), b[ResponseSize:]
	switch n := uint64(binary.BigEndian.Uint32(b[4:])); {
	case s != 0:
		return s, nil, nil
	case n > uint64(len(values)):
		return 0, nil, errShort
	default:
		return 0, values[:n], nil
	}
}

package libfabric

import (
	"encoding/binary"
	"errors"

	"github.com/weft/weft/internal/memory"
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
	Datatype  memory.Datatype
	Operation memory.Operation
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
	a.Datatype, a.Operation = memory.Datatype(h.Tag), memory.Operation(h.Tag>>8)
	if a.Targets, err = parseTable(body, int(uint8(h.Tag>>16))); err != nil {
		return Atomic{}, err
	}
	compares := h.Op == OpCompareAtomic
	if a.Datatype != memory.Int64 && a.Datatype != memory.Uint64 || a.Operation > memory.MaskedSwap || compares != (a.Operation >= memory.Swap) {
		return Atomic{}, ErrUnsupported
	}
	if a.Operation == memory.Load {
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

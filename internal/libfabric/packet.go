package libfabric

import (
	"errors"
	"math"
)

// HeaderSize is the length of the header with which every rxm packet starts:
//
//	0         1      2                4                8         16           24
//	| version | type | segment length | segment number | conn id | message id | control |
//
//	32        33  34   35  36      40     48        56
//	| version | 0 | op | 0 | flags | size | CQ data | tag |
const HeaderSize = 64

const (
	opVersion = 2
	flagData  = 1 << 17 // FI_REMOTE_CQ_DATA
)

// Type is a kind of packet.
type Type uint8

// The types, with what follows the header.
const (
	Eager          Type = iota // a whole message
	Segment                    // a part of one
	Rendezvous                 // a List of the sender's buffers
	ReadDone                   // nothing
	AtomicRequest              // an Atomic
	AtomicResponse             // a status and the earlier values
	Credit                     // nothing
	WriteTarget                // a List of the receiver's buffers
	WriteDone                  // nothing
)

// Op is the call that a packet stands for.
type Op uint8

// The calls.
const (
	OpMessage       Op = 0
	OpTagged        Op = 1
	OpAtomic        Op = 6
	OpFetchAtomic   Op = 7
	OpCompareAtomic Op = 8
)

// A segment's place in its message, which Header.Control holds under PlaceMask.
const (
	First     = 1
	Middle    = 2
	Last      = 3
	PlaceMask = 3
)

// MaxSegment is the longest payload of a Segment.
const MaxSegment = math.MaxUint16

// Header is a packet's header. Libfabric leaves bytes of earlier packets in the
// fields that a type does not use, so these mean nothing and cannot be checked.
type Header struct {
	Type       Type
	Op         Op
	SegmentLen uint16
	SegmentNo  uint32
	Conn       uint32 // the receiver's Side.Index
	ID         uint64 // chosen by whoever starts an exchange, and echoed
	Control    uint64 // a segment's place, or a number of credits
	Size       uint64 // of the whole message
	Tag        uint64 // for an atomic, see Atomic.Tag
	Data       uint64 // a message's remote CQ data, if HasData is set
	HasData    bool
}

// Append appends h to b.
func (h *Header) Append(b []byte) []byte {
	b = le.AppendUint32(le.AppendUint16(append(b, ctrlVersion, byte(h.Type)), h.SegmentLen), h.SegmentNo)
	b = le.AppendUint64(le.AppendUint64(le.AppendUint64(b, uint64(h.Conn)), h.ID), h.Control)
	flags := uint32(0)
	if h.HasData {
		flags = flagData
	}
	b = le.AppendUint64(le.AppendUint32(append(b, opVersion, 0, byte(h.Op), 0), flags), h.Size)
	return le.AppendUint64(le.AppendUint64(b, h.Data), h.Tag)
}

var (
	errShort   = errors.New("it is cut short")
	errVersion = errors.New("it has an unknown version")
	errType    = errors.New("it has an unknown type")
	errOp      = errors.New("its op does not fit its type")
	errList    = errors.New("its list of buffers is impossible")
)

// Parse decodes a packet into h and returns what follows the header: for Eager and
// Segment, exactly the payload.
func (h *Header) Parse(b []byte) (body []byte, err error) {
	if len(b) < HeaderSize {
		return nil, errShort
	}
	if b[0] != ctrlVersion || b[32] != opVersion {
		return nil, errVersion
	}
	*h = Header{Type: Type(b[1]), SegmentLen: le.Uint16(b[2:]), SegmentNo: le.Uint32(b[4:]), Conn: le.Uint32(b[8:]),
		ID: le.Uint64(b[16:]), Control: le.Uint64(b[24:]), Op: Op(b[34]), Size: le.Uint64(b[40:]), Tag: le.Uint64(b[56:])}
	if h.HasData = h.Type <= Rendezvous && le.Uint32(b[36:])&flagData != 0; h.HasData {
		h.Data = le.Uint64(b[48:])
	}
	body = b[HeaderSize:]
	n := uint64(len(body))
	switch h.Type { // the rest have bodies of their own
	case Eager:
		n = h.Size
	case Segment:
		n = uint64(h.SegmentLen)
	}
	switch {
	case h.Type > WriteDone:
		return nil, errType
	case h.Type <= Rendezvous && h.Op > OpTagged, h.Type == AtomicRequest && (h.Op < OpAtomic || h.Op > OpCompareAtomic):
		return nil, errOp
	case n > uint64(len(body)):
		return nil, errShort
	}
	return body[:n], nil
}

const (
	// MaxBuffers is the most buffers in a List, and targets in an Atomic.
	MaxBuffers = 4
	// ListSize is the length of an encoded List.
	ListSize = tableSize + 8

	entrySize = 24
	tableSize = MaxBuffers * entrySize
)

// Buffer names memory. In an Atomic, Len counts elements.
type Buffer struct{ Addr, Len, Key uint64 }

// List is the buffers of a message, in order.
type List struct {
	Buffers [MaxBuffers]Buffer
	N       int
}

// One returns a list of one buffer.
func One(b Buffer) List { return List{Buffers: [MaxBuffers]Buffer{b}, N: 1} }

func (l *List) appendTable(b []byte) []byte {
	for _, e := range l.Buffers {
		b = le.AppendUint64(le.AppendUint64(le.AppendUint64(b, e.Addr), e.Len), e.Key)
	}
	return b
}

func parseTable(b []byte, n int) (l List, err error) {
	if n > MaxBuffers {
		return List{}, errList
	}
	var total uint64
	for l.N = 0; l.N < n; l.N++ {
		e := b[l.N*entrySize:]
		l.Buffers[l.N] = Buffer{Addr: le.Uint64(e), Len: le.Uint64(e[8:]), Key: le.Uint64(e[16:])}
		if l.Buffers[l.N].Len > math.MaxInt64-total {
			return List{}, errList
		}
		total += l.Buffers[l.N].Len
	}
	return l, nil
}

// Append appends l to b.
func (l *List) Append(b []byte) []byte { return le.AppendUint64(l.appendTable(b), uint64(l.N)) }

// ParseList decodes a list whose keys are an adapter's, of 32 bits.
func ParseList(b []byte) (List, error) {
	if len(b) <= tableSize {
		return List{}, errShort
	}
	l, err := parseTable(b, int(b[tableSize]))
	for _, e := range l.Buffers {
		if e.Key > math.MaxUint32 {
			return List{}, errList
		}
	}
	return l, err
}

// Len returns the sum of the lengths. That of a decoded list fits an int64.
func (l *List) Len() (n uint64) {
	for _, e := range l.Buffers[:l.N] {
		n += e.Len
	}
	return n
}

// From returns what is left, from byte off of the whole list on, of the buffer that
// holds that byte. Beyond the end it returns the zero Buffer.
func (l *List) From(off uint64) Buffer {
	for _, e := range l.Buffers[:l.N] {
		if off < e.Len {
			return Buffer{Addr: e.Addr + off, Len: e.Len - off, Key: e.Key}
		}
		off -= e.Len
	}
	return Buffer{}
}

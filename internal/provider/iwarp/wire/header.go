package wire

// Opcode is an RDMAP operation.
type Opcode uint8

// The operations of RFC 5040.
const (
	OpWrite Opcode = iota
	OpReadRequest
	OpReadResponse
	OpSend
	OpSendInvalidate
	OpSendSolicited
	OpSendSolicitedInvalidate
	OpTerminate
)

// Tagged reports whether the operation names the memory that it goes to.
func (o Opcode) Tagged() bool { return o == OpWrite || o == OpReadResponse }

// IsSend reports whether the operation is one of the four kinds of send.
func (o Opcode) IsSend() bool { return o >= OpSend && o <= OpSendSolicitedInvalidate }

func (o Opcode) queue() uint32 {
	switch o {
	case OpReadRequest:
		return 1
	case OpTerminate:
		return 2
	default:
		return 0
	}
}

// Header is the DDP and RDMAP header of a segment. The tagged bit T and the queue
// follow from the opcode.
//
//	+-+-+-------+---+---+---+-------+
//	|T|L|       | 1 | 1 |   |opcode |
//	+-+-+-------+---+---+---+-------+
//	tagged:   | STag (4) | offset (8)                      |
//	untagged: | STag (4) | queue (4) | MSN (4) | offset (4) |
type Header struct {
	Op     Opcode
	Last   bool   // the segment ends its message
	STag   uint32 // the memory's key; in a send, a key to invalidate
	MSN    uint32 // untagged: the message's number in its queue, from 1
	Offset uint64 // tagged: an address; untagged: the position in the message
}

const (
	taggedBit = 0x80
	lastBit   = 0x40
)

// Size returns the offset of the payload in the frame.
func (h *Header) Size() int {
	if h.Op.Tagged() {
		return TaggedSize
	}
	return UntaggedSize
}

// Append appends the start of a frame with n bytes of payload: length and header.
func (h *Header) Append(b []byte, n int) []byte {
	control := 0x0140 | bit[uint16](h.Last, lastBit<<8) | bit[uint16](h.Op.Tagged(), taggedBit<<8) | uint16(h.Op)
	b = be.AppendUint64(b, uint64(h.Size()-LengthSize+n)<<48|uint64(control)<<32|uint64(h.STag))
	if h.Op.Tagged() {
		return be.AppendUint64(b, h.Offset)
	}
	b = be.AppendUint32(b, h.Op.queue())
	return be.AppendUint64(b, uint64(h.MSN)<<32|uint64(uint32(h.Offset)))
}

// Parse reads the start of a frame, and returns the size of its payload or what
// is wrong with it. b holds the whole frame, or at least UntaggedSize bytes of it.
func (h *Header) Parse(b []byte) (n int, fault Cause) {
	size := headerSize(b)
	if size == 0 {
		return 0, StreamBroken
	}
	tagged := size == TaggedSize
	h.Op, h.Last, h.STag, h.MSN, h.Offset = Opcode(b[3]&0x0f), b[2]&lastBit != 0, be.Uint32(b[4:]), 0, 0
	switch {
	case b[2]&3 != 1 && tagged:
		return 0, TaggedVersion
	case b[2]&3 != 1:
		return 0, UntaggedVersion
	case b[3]>>6 != 1:
		return 0, RDMAPVersion
	case h.Op > OpTerminate || h.Op.Tagged() != tagged:
		return 0, BadOpcode
	case tagged:
		h.Offset = be.Uint64(b[8:])
	case be.Uint32(b[8:]) != h.Op.queue():
		return 0, BadQueue
	default:
		h.MSN, h.Offset = be.Uint32(b[12:]), uint64(be.Uint32(b[16:]))
	}
	return LengthSize + int(be.Uint16(b)) - size, NoFault
}

// headerSize returns the offset of the payload in the frame that b begins with,
// or zero if the frame or b is too short for its header.
func headerSize(b []byte) int {
	if len(b) < TaggedSize {
		return 0
	}
	size := UntaggedSize
	if b[2]&taggedBit != 0 {
		size = TaggedSize
	}
	if min(len(b), LengthSize+int(be.Uint16(b))) < size {
		return 0
	}
	return size
}

// ReadRequest is the payload of OpReadRequest.
//
//	| sink STag (4) | sink offset (8) | size (4) | source STag (4) | source offset (8) |
type ReadRequest struct {
	SinkOffset, SourceOffset uint64
	SinkSTag, SourceSTag     uint32
	Size                     uint32
}

// ReadRequestSize is the size of an encoded ReadRequest.
const ReadRequestSize = 28

// Append appends the request to b.
func (r *ReadRequest) Append(b []byte) []byte {
	b = be.AppendUint64(be.AppendUint32(b, r.SinkSTag), r.SinkOffset)
	b = be.AppendUint32(b, r.Size)
	return be.AppendUint64(be.AppendUint32(b, r.SourceSTag), r.SourceOffset)
}

// ParseReadRequest reports false unless b is exactly a request.
func ParseReadRequest(b []byte) (ReadRequest, bool) {
	if len(b) != ReadRequestSize {
		return ReadRequest{}, false
	}
	return ReadRequest{
		SinkSTag: be.Uint32(b), SinkOffset: be.Uint64(b[4:]), Size: be.Uint32(b[12:]),
		SourceSTag: be.Uint32(b[16:]), SourceOffset: be.Uint64(b[20:]),
	}, true
}

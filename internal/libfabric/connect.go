// Package libfabric encodes and decodes what libfabric's verbs provider, and its
// ofi_rxm layer above that, put on the wire. It keeps no state.
//
// Libfabric writes most numbers in its machine's byte order and refuses peers of
// the other. This package is the little-endian kind.
package libfabric

import (
	"encoding/binary"
	"errors"
	"fmt"
)

var le = binary.LittleEndian

// MaxData is the most private data that the verbs provider carries.
const MaxData = 55

// AppendData appends the verbs provider's form of data, of at most MaxData bytes.
// It has a length because an adapter may pad it.
func AppendData(b, data []byte) []byte { return append(append(b, byte(len(data))), data...) }

// ParseData returns the part of b that AppendData was given. No bytes at all, as in
// a rejection by the kernel, are no data.
func ParseData(b []byte) (data []byte, ok bool) {
	if len(b) == 0 {
		return nil, true
	}
	n := int(b[0])
	if n > MaxData || n >= len(b) {
		return nil, false
	}
	return b[1 : 1+n : 1+n], true
}

const (
	cmVersion      = 1
	littleEndian   = 2
	ctrlVersion    = 4
	cmOpVersion    = 3
	flowOn         = 1
	flowOff        = 2
	connectSize    = 24
	acceptSize     = 16
	rejectRefused  = 1
	rejectCrossing = 2
)

// Side is what each end of an rxm connection says of itself.
type Side struct {
	Index    uint32 // to be put in every packet sent to it
	PID      uint32 // tells a restart; 0 if unknown
	Receives uint32 // for information only
	Credits  bool   // it offers flow control, which is used if both do
}

// Connect is the private data of an rxm connection request.
type Connect struct {
	Side
	Port       uint16 // where the sender listens
	EagerLimit uint32
}

func flow(on bool) byte {
	if on {
		return flowOn
	}
	return flowOff
}

// Append appends c to b.
func (c Connect) Append(b []byte) []byte {
	b = le.AppendUint16(append(b, cmVersion, littleEndian, ctrlVersion, cmOpVersion), c.Port)
	b = le.AppendUint32(le.AppendUint32(append(b, flow(c.Credits), 0), c.EagerLimit), c.Receives)
	return le.AppendUint32(le.AppendUint32(b, c.Index), c.PID)
}

// ParseConnect decodes a request. A release too old to say whether it offers flow
// control counts as offering it, as it does on verbs.
func ParseConnect(b []byte) (Connect, error) {
	switch {
	case len(b) < connectSize:
		return Connect{}, fmt.Errorf("it has %d bytes of private data, where rxm has %d", len(b), connectSize)
	case b[0] != cmVersion || b[2] != ctrlVersion || b[3] != cmOpVersion:
		return Connect{}, fmt.Errorf("its versions are %d, %d and %d, where rxm's are %d, %d and %d",
			b[0], b[2], b[3], cmVersion, ctrlVersion, cmOpVersion)
	case b[1] != littleEndian:
		return Connect{}, errors.New("it is not little-endian")
	case b[7] != 0:
		return Connect{}, fmt.Errorf("it is for the endpoint with index %d behind this address, and there is only 0", b[7])
	}
	return Connect{Port: le.Uint16(b[4:]), EagerLimit: le.Uint32(b[8:]),
		Side: Side{Credits: b[6] != flowOff, Receives: le.Uint32(b[12:]), Index: le.Uint32(b[16:]), PID: le.Uint32(b[20:])}}, nil
}

// AppendAccept appends the private data that accepts a request.
func AppendAccept(b []byte, s Side) []byte {
	b = le.AppendUint32(le.AppendUint32(le.AppendUint32(b, s.Index), s.PID), s.Receives)
	return append(b, flow(s.Credits), 0, 0, 0)
}

// ParseAccept decodes what AppendAccept made.
func ParseAccept(b []byte) (Side, error) {
	if len(b) < acceptSize {
		return Side{}, fmt.Errorf("it accepted with %d bytes of private data, where rxm has %d", len(b), acceptSize)
	}
	return Side{Index: le.Uint32(b), PID: le.Uint32(b[4:]), Receives: le.Uint32(b[8:]), Credits: b[12] != flowOff}, nil
}

// AppendReject appends the private data that rejects a request. Crossed says that
// there is a connection between the two already, or one is being made.
func AppendReject(b []byte, crossed bool) []byte {
	if crossed {
		return append(b, cmVersion, rejectCrossing)
	}
	return append(b, cmVersion, rejectRefused)
}

// ParseReject decodes what AppendReject made.
func ParseReject(b []byte) (crossed, ok bool) {
	ok = len(b) >= 2 && b[0] == cmVersion
	return ok && b[1] == rejectCrossing, ok
}

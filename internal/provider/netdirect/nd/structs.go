package nd

import "structs"

// SGE is ND2_SGE.
type SGE struct {
	_      structs.HostLayout
	Addr   uintptr
	Length uint32
	Token  uint32 // the local one
}

// Result is ND2_RESULT.
type Result struct {
	_              structs.HostLayout
	Status         Status
	Bytes          uint32 // means nothing except for a receive
	QueueContext   uintptr
	RequestContext uintptr
	Type           RequestType
}

// RequestType is ND2_REQUEST_TYPE.
type RequestType uint32

// The types of request.
const (
	TypeReceive RequestType = iota
	TypeSend
	TypeBind
	TypeInvalidate
	TypeRead
	TypeWrite
)

// AdapterInfo is ND2_ADAPTER_INFO.
type AdapterInfo struct {
	_                  structs.HostLayout
	Version            uint32
	VendorID, DeviceID uint16
	AdapterID          uint64

	MaxRegistrationSize, MaxWindowSize                  uintptr
	MaxInitiatorSGE, MaxReceiveSGE, MaxReadSGE          uint32
	MaxTransferLength, MaxInlineDataSize                uint32
	MaxInboundReadLimit, MaxOutboundReadLimit           uint32
	MaxReceiveQueueDepth, MaxInitiatorQueueDepth        uint32
	MaxSharedReceiveQueueDepth, MaxCompletionQueueDepth uint32
	InlineRequestThreshold, LargeRequestThreshold       uint32
	MaxCallerData, MaxCalleeData                        uint32
	Flags                                               uint32
}

// AdapterLoopback is the flag of an adapter that can connect to itself.
const AdapterLoopback = 0x10000

// RegionFlags are the rights of a registration.
type RegionFlags uint32

// The rights.
const (
	LocalWrite  RegionFlags = 0x1
	RemoteRead  RegionFlags = 0x2
	RemoteWrite RegionFlags = 0x4 | LocalWrite
	ReadSink    RegionFlags = 0x8
)

// RequestFlags qualify a request on the send queue.
type RequestFlags uint32

// The flags in use.
const (
	Silent     RequestFlags = 0x01 // success yields no Result
	AllowWrite RequestFlags = 0x10 // of a Bind
	Inline     RequestFlags = 0x20
)

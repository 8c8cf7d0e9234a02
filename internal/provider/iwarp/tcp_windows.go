package iwarp

import (
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

const sioTCPInfo = windows.IOC_INOUT | windows.IOC_VENDOR | 39

// tcpInfo is a TCP_INFO_v0.
type tcpInfo struct {
	_             [28]byte
	bytesInFlight uint32
	_             [36]byte
	bytesRetrans  uint32
	_             [2]uint64
}

// tcpState is a socket's handle, for what the system knows of its connection.
type tcpState uintptr

func (tcpState) limitUnsent()                  {} // Windows sizes the buffer to the path
func (tcpState) unacked() (int, bool)          { return 0, false }
func (tcpState) retryEvery(time.Duration) bool { return false }

// retries is asked only after a silence, when bytes still in flight are overdue.
func (fd tcpState) retries() int {
	var version, n uint32
	var info tcpInfo
	err := windows.WSAIoctl(windows.Handle(fd), sioTCPInfo, (*byte)(unsafe.Pointer(&version)), 4,
		(*byte)(unsafe.Pointer(&info)), uint32(unsafe.Sizeof(info)), &n, nil, 0)
	if err != nil || info.bytesInFlight == 0 {
		return 0
	}
	return int(info.bytesRetrans)
}

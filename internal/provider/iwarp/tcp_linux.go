package iwarp

import (
	"time"

	"golang.org/x/sys/unix"
)

// tcpState is a socket's descriptor, for what the system knows of its connection.
type tcpState uintptr

// limitUnsent allows maxUnsent, or on a long path half of what is on its way. With less, TCP would
// run dry at each burst of acknowledgements, and take the path for slower than it is.
func (fd tcpState) limitUnsent() {
	limit := uint64(maxUnsent)
	if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil && info.Min_rtt > 1000 && info.Bytes_acked > maxUnsent {
		limit = min(max(limit, info.Delivery_rate*uint64(info.Min_rtt)/1e6/2), 1<<30)
	}
	_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, int(limit)) // without it, small operations only wait longer
}

func (fd tcpState) unacked() (int, bool) {
	n, err := unix.IoctlGetUint32(int(fd), unix.SIOCOUTQ)
	return int(n), err == nil
}

func (fd tcpState) retries() int {
	info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return 0
	}
	return int(info.Retransmits)
}

// retryEvery needs Linux 6.15, which takes from a second up to its default of two minutes.
func (fd tcpState) retryEvery(d time.Duration) bool {
	if d == 0 || d > 2*time.Minute {
		d = 2 * time.Minute
	}
	return unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_RTO_MAX_MS, int(max(d, time.Second).Milliseconds())) == nil
}

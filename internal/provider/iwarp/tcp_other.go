//go:build !linux && !windows

package iwarp

import "time"

// tcpState is a socket's descriptor, of whose connection this system is not asked.
type tcpState uintptr

func (tcpState) limitUnsent()                  {}
func (tcpState) unacked() (int, bool)          { return 0, false }
func (tcpState) retries() int                  { return 0 }
func (tcpState) retryEvery(time.Duration) bool { return false }

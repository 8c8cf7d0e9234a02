package clock

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/weft/weft/internal/race"
)

var (
	kernel    = windows.NewLazySystemDLL("kernel32.dll")
	counter   = kernel.NewProc("QueryPerformanceCounter")
	frequency = query(kernel.NewProc("QueryPerformanceFrequency"))
	start     = query(counter)
)

func query(p *windows.LazyProc) (n int64) {
	call := p.Addr()
	race.Hide()                                                   // the runtime orders all calls into a DLL
	_, _, _ = syscall.SyscallN(call, uintptr(unsafe.Pointer(&n))) // neither call can fail
	race.Show()
	return n
}

// Now returns the time since the program started, by the performance counter.
// Go's own clock moves here only with the timer interrupt, up to 15.6 ms at a time.
func Now() time.Duration {
	n := query(counter) - start
	return time.Duration(n/frequency*1e9 + n%frequency*1e9/frequency)
}

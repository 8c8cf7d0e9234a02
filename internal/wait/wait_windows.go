package wait

import (
	"syscall"

	"golang.org/x/sys/windows"

	"github.com/weft/weft/internal/race"
)

var switchToThread = windows.NewLazySystemDLL("kernel32.dll").NewProc("SwitchToThread")

// Yield offers the processor to other threads, where the system makes that cheap.
func Yield() {
	yield := switchToThread.Addr()
	race.Hide() // the runtime orders all calls into a DLL
	_, _, _ = syscall.SyscallN(yield)
	race.Show()
}

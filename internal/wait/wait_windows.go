package wait

import (
	"syscall"

	"golang.org/x/sys/windows"
)

var switchToThread = windows.NewLazySystemDLL("kernel32.dll").NewProc("SwitchToThread")

// Yield offers the processor to other threads, where the system makes that cheap.
func Yield() { _, _, _ = syscall.SyscallN(switchToThread.Addr()) }

package memory

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

var getMappedFileName = windows.NewLazySystemDLL("kernel32.dll").NewProc("K32GetMappedFileNameW")

// WrittenBack reports whether some of b is a view of a file. If that cannot be told it reports true.
func WrittenBack(b []byte) bool {
	const mapped = 0x40000 // MEM_MAPPED
	var info windows.MemoryBasicInformation
	for s := SpanOf(b); s.Start < s.End; s.Start = info.BaseAddress + info.RegionSize {
		if windows.VirtualQuery(s.Start, &info, unsafe.Sizeof(info)) != nil {
			return true
		} else if info.Type != mapped {
			continue
		}
		name := make([]uint16, windows.MAX_LONG_PATH) // a section in the paging file has none
		if n, _, _ := getMappedFileName.Call(uintptr(windows.CurrentProcess()), s.Start, uintptr(unsafe.Pointer(&name[0])), uintptr(len(name))); n > 0 {
			return true
		}
	}
	return false
}

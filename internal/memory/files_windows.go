package memory

import (
	"errors"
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
		var name [windows.MAX_PATH]uint16 // a longer one is cut, or gives another error
		n, _, err := getMappedFileName.Call(uintptr(windows.CurrentProcess()), s.Start, uintptr(unsafe.Pointer(&name[0])), uintptr(len(name)))
		if n > 0 || !errors.Is(err, windows.ERROR_FILE_INVALID) { // the answer for a section in the paging file
			return true
		}
	}
	return false
}

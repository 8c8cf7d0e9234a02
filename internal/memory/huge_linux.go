package memory

import "golang.org/x/sys/unix"

// WantHugePages asks for them, if the mapping is large: an adapter, like a processor, then has
// fewer addresses to translate. A memfd gets none that way unless the system has been told to allow it. So if
// all its pages are about to be pinned anyway they are made huge now, which Linux can from 6.1.
func (m *Mapping) WantHugePages(pinning bool) {
	if len(m.Bytes) < minHuge {
		return
	}
	_ = unix.Madvise(m.Bytes, unix.MADV_HUGEPAGE) // small ones do as well
	for b := m.Bytes; pinning && m.Sealed && len(b) >= hugePage; b = b[hugePage:] {
		if b[0] = 0; unix.Madvise(b[:hugePage], unix.MADV_COLLAPSE) != nil { // which needs one page to be there
			return
		}
	}
}

package ring

import "unsafe"

// own starts fetching the two lines at p for writing.
//
//go:noescape
func own(p unsafe.Pointer)

// stream copies with stores that bypass the cache. To is one or more whole lines.
//
//go:noescape
func stream(to, from []byte)

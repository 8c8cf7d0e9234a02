//go:build !amd64

package ring

import "unsafe"

func own(unsafe.Pointer)     {}
func stream(to, from []byte) { copy(to, from) }

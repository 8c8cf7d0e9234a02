//go:build !amd64

package ring

import "unsafe"

var stringMoves = false

func own(unsafe.Pointer)         {}
func stream(to, from []byte)     { copy(to, from) }
func moveString(to, from []byte) { copy(to, from) }

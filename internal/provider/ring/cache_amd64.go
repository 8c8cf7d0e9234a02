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

// stringMoves says that a string instruction copies long runs faster than Go's vector loop. That holds from
// AMD's family 26 (Zen 5), and Go itself uses one on the Intel processors where it does.
var stringMoves = func() bool {
	s := signature()
	return s>>8&0xf+s>>20&0xff >= 26
}()

// signature returns the processor's family and model, as CPUID gives them.
func signature() uint32

// moveString copies with that instruction. From is as long as to.
//
//go:noescape
func moveString(to, from []byte)

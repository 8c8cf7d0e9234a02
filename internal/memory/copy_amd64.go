package memory

import (
	"golang.org/x/sys/cpu"

	"github.com/weft/weft/internal/race"
)

// Intel's string instruction does not read the lines that it overwrites, which is a third
// faster once the bytes outgrow a core's cache. The race detector would not see it.
var stringsAreFast = cpu.X86.HasERMS && isIntel() && !race.Enabled

func copyLong(dst, src []byte) {
	if stringsAreFast {
		moveString(dst, src)
	} else {
		copyInPieces(dst, src)
	}
}

func isIntel() bool

//go:noescape
func moveString(dst, src []byte)

package memory

import (
	"golang.org/x/sys/cpu"

	"github.com/weft/weft/internal/race"
)

// Intel's string instruction does not read the lines that it overwrites, which is a third
// faster once the bytes outgrow a core's cache. The race detector would not see it.
var stringsAreFast = cpu.X86.HasERMS && isIntel() && !race.Enabled

// From AMD's family 26 (Zen 5) it beats Go's vector loop for a record that another core has or will read.
var stringsCross = family() >= 26 && !race.Enabled

func copyLong(dst, src []byte) {
	if stringsAreFast {
		moveString(dst, src)
	} else {
		copyInPieces(dst, src)
	}
}

func isIntel() bool {
	_, vendor := cpuid(0)
	return vendor == 0x756e6547 // "Genu"
}

func family() uint32 {
	signature, _ := cpuid(1)
	return signature>>8&0xf + signature>>20&0xff
}

func cpuid(leaf uint32) (eax, ebx uint32)

//go:noescape
func moveString(dst, src []byte)

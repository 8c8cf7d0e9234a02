package transfer

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// These bytes and numbers are "cp/2". To change them is to raise that version.
func TestGoldenProtocol(t *testing.T) {
	want, err := hex.DecodeString(strings.ReplaceAll("07 00 0102 0002 0003 0102030405060708 0000000000000009 0000000011121314 21222324 "+
		"00d001ed 000003e8 000003e9 00000005 31323334 6162 78797a 0eb2baa4", " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	r := record{
		kind: kindFile, flags: flagOwned | lostOwner, mode: 0o755 | specialBits, size: 0x0102030405060708, extra: 9,
		modified: time.Unix(0x11121314, 0x21222324), owner: 1000, group: 1001, source: 5, sum: 0x31323334, name: "ab", text: "xyz",
	}
	if got, rest, err := parseRecord(want); !slices.Equal(r.appendTo(nil), want) || got != r || len(rest) != 0 || err != nil {
		t.Errorf("the record is %x, and %x reads as %+v (%v)", r.appendTo(nil), want, got, err)
	}
	for i, k := range []kind{
		kindDir, kindDirEnd, kindOffer, kindLink, kindOmitted, kindUnsent, kindFile, kindData, kindHole, kindFileEnd, kindEnd, kindBusy,
		kindPut, kindGet, kindReady, kindFilled, kindFreed, kindAnswer, kindResult, kindDone, kindFailed,
	} {
		if int(k) != i+1 {
			t.Errorf("kind %d has become %d", i+1, k)
		}
	}
	got := fmt.Sprint(Service, slots, blockSize, maxOffers, maxHeld, sampleSize, flagStream, flagOwned, flagForeign,
		flagInside, flagThere, flagUnchanged, flagExists, flagSummed, flagLink, flagDir, lostOwner, lostSetID, lostAttributes, lostHardLinks, lostModeOrTime,
		answerSend, answerSkip, answerSample, answerWhole, answerResume, optionsOf(0b100101), partName("a"))
	if got != "cp/24 1048576 4096 32 131072 1 2 4 1 2 4 8 16 32 64 256 512 1024 2048 4096 0 1 2 3 4 {true false true false false true}.weft-ca978112ca1bbdca.part" {
		t.Errorf("the constants are %s", got)
	}
}

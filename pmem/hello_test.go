package pmem

import (
	"testing"

	"github.com/weft/weft"
)

// These bytes never change. Version 1 lacks only the messages of a log.
func TestGoldenHello(t *testing.T) {
	if got := string(appendGreeting(nil, helloVersion)); got != "weft-pmem\x02" {
		t.Errorf("the greeting is %q", got)
	}
	if got := string([]byte{msgClaim, msgGranted, msgFenced, msgMark, callInspect, callAwait, answerOK, answerError}); got != "cgfmiaoe" {
		t.Errorf("the messages are %q", got)
	}
	region := weft.NewRemoteRegion(1, 2, 3, weft.RemoteRead)
	handle, _ := region.MarshalBinary() // api/wire.txt has its bytes
	for kind, b := range map[Kind]string{Unknown: "\x00", Volatile: "\x01", Ordinary: "\x02", DAXFile: "\x03", DAXDevice: "\x04"} {
		want := "weft-pmem\x01" + b + string(handle)
		if v, k, r, err := parseOffer([]byte(want)); string(appendOffer(nil, 1, kind, region)) != want || v != 1 || k != kind || r != region || err != nil {
			t.Errorf("the offer of %v is %q, and %q reads as %v and %v (%v)", kind, appendOffer(nil, 1, kind, region), want, k, r, err)
		}
	}
}

package frames

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/weft/weft"
)

// These bytes are version 1, which every release must speak. They never change.

func unhex(t *testing.T, s string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestGoldenGreetings(t *testing.T) {
	for flags, word := range map[uint64]string{flagLossless: "01", flagFlexible: "02", flagVariable: "04"} {
		h := hello{flags: flags, size: 0x1001, stream: 0x0807060504030201, attempt: 3, position: position{settled: 5, delivered: 4}}
		want := "weftfrm\x01" + string(unhex(t, word+"00000000000000 0110000000000000 0102030405060708 "+
			"0300000000000000 0500000000000000 0400000000000000"))
		if got, err := parseHello([]byte(want)); string(h.marshal()) != want || got != h || err != nil {
			t.Errorf("the hello is %x, and %x reads as %+v (%v)", h.marshal(), want, got, err)
		}
	}

	region := weft.NewRemoteRegion(1, 2, 1<<20, weft.RemoteWrite)
	handle, _ := region.MarshalBinary() // api/wire.txt has its bytes
	w := welcome{flags: flagLatency, size: 0x1001, slots: 2, next: 6, position: position{settled: 5, delivered: 4}, region: region}
	want := "weftfrm\x01" + string(unhex(t, "0100000000000000 0110000000000000 0200000000000000 0600000000000000 "+
		"0500000000000000 0400000000000000")) + string([]byte{byte(len(handle)), 0, 0, 0, 0, 0, 0, 0}) + string(handle)
	if got, err := parseWelcome([]byte(want)); string(w.marshal()) != want || got != w || err != nil {
		t.Errorf("the welcome is %x, and %x reads as %+v (%v)", w.marshal(), want, got, err)
	}
	if stride(0x1001) != 0x2000 || busyText != "frames: busy: " {
		t.Errorf("slots of 0x1001 bytes are %#x apart, and a busy receiver says %q", stride(0x1001), busyText)
	}
}

func TestGoldenMessages(t *testing.T) {
	for want, m := range map[string]message{
		"0100000000000000 0200000000000000 a1a2000000000000 b1b2000000000000 feffffffffffffff d1d2000000000000": header{
			seq: 0xa2a1, length: 0xb2b1, time: -2, stamp: 0xd2d1,
		}.message(2),
		"02": {kind: kindLatency}, "03": {kind: kindEnd}, "04": {kind: kindFree}, "05": {kind: kindTaken}, "06": {kind: kindEnded},
		"07": {kind: kindFailed},
	} {
		var b [48]byte
		copy(b[:], unhex(t, want))
		if got, err := parseMessage(b[:]); string(m.put(new([messageSize]byte))) != string(b[:]) || got != m || err != nil {
			t.Errorf("%+v is not %x, which reads as %+v (%v)", m, b, got, err)
		}
	}
}

func TestGoldenTails(t *testing.T) {
	h, tail := hello{size: 1}, string(unhex(t, "0300000000000000"))+"cam"
	bare := string(h.marshal())
	h.name = "cam"
	if got, err := parseHello([]byte(bare + tail)); string(h.marshal()) != bare+tail || got != h || err != nil || MaxMeta != 200 {
		t.Errorf("the hello is %x, and reads as %+v (%v)", h.marshal(), got, err)
	}
}

// The words of the messages that no encoder names, from a receiver at work.
func TestGoldenAnswers(t *testing.T) {
	simulate(t, func(e *env) {
		r := e.listen(Config{Slots: 2})
		conn, err := e.open().Dial(e.ctx, r.Addr().String(), &weft.ConnConfig{Data: hello{size: small}.marshal()})
		e.check(err)
		padded := func(s string) []byte { return append(unhex(e.T, s), make([]byte, 48)...)[:48] }
		hear := func(want string) {
			e.Helper()
			b := make([]byte, maxMessage)
			n, err := conn.Recv(e.ctx, b)
			if e.check(err); string(b[:n]) != string(padded(want)) {
				e.Fatalf("the receiver said %x, want %s", b[:n], want)
			}
		}
		hear("0400000000000000 03")
		e.check(conn.Send(e.ctx, padded("0100000000000000 0100000000000000 0900000000000000 0000000000000000 0000000000000000 d1d2")))
		e.check(conn.Send(e.ctx, padded("0300000000000000 0a")))
		hear("0600000000000000 01")
		f, err := r.Recv(e.ctx)
		e.check(err)
		hear("0500000000000000 0900000000000000 0100000000000000 d1d2")
		f.Release()
		hear("0400000000000000 02")
	})
}

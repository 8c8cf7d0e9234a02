package packet

import (
	"encoding/hex"
	"testing"
)

func TestRunBytes(t *testing.T) {
	b := append(make([]byte, HeaderSize+8), "one"...)
	(&Packet{Type: Tagged, W: [4]uint64{7}}).Put(b)
	later := []struct {
		tag    uint64
		tagged bool
		text   string
	}{{7, false, "two"}, {9, true, ""}, {9, false, "4"}}
	for _, m := range later {
		b = append(b, make([]byte, RunRoom(len(m.text), m.tagged))...)
		AddToRun(b, m.tag, m.tagged, []byte(m.text))
	}
	const want = "1910000003000000" + "0700000000000000" + "6f6e65" + "030074776f" + "00800900000000000000" + "010034"
	if got := hex.EncodeToString(b); got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
	r := Run{Rest: b[HeaderSize+8+3:], Tag: 7}
	for _, m := range later {
		if got, ok := r.Next(); !ok || string(got) != m.text || r.Tag != m.tag {
			t.Errorf("got %q with tag %d, %v; want %+v", got, r.Tag, ok, m)
		}
	}
	if _, ok := r.Next(); ok || len(r.Rest) > 0 {
		t.Errorf("%x is left, and gave a message: %v", r.Rest, ok)
	}
}

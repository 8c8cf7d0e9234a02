package work

import (
	"reflect"
	"testing"
)

// Simple and Plain read several fields as one word.
func TestEachSettingIsSeen(t *testing.T) {
	base := Request{Kind: Send, Buf: []byte("x"), Tag: 1, Ignore: 1, ID: 1, Data: 1}
	if !base.Simple() || !base.Plain(Send) || base.Plain(Recv) {
		t.Fatal("a bare send is misjudged")
	}
	set := func(name string, value any, simple bool) {
		r := base
		reflect.ValueOf(&r).Elem().FieldByName(name).Set(reflect.ValueOf(value))
		if r.Simple() != simple || r.Plain(Send) {
			t.Errorf("with %s %v, Simple is %t and Plain %t", name, value, r.Simple(), r.Plain(Send))
		}
	}
	set("Level", Delivered, true)
	set("Fence", true, true)
	set("NoWait", true, false)
	set("HasData", true, false)
	set("Extra", Whole, false)
	set("More", [][]byte{nil}, false)
	set("Answer", []byte{0}, false)
	set("Blocks", []Block{{}}, false)
	for bit := range 48 {
		set("Ref", RefOf(1<<bit), false)
	}
}

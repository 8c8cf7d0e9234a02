package weft

import (
	"reflect"
	"strings"
	"testing"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/work"
)

// The engine reads operations and writes completions in the caller's memory.
func TestLayoutsMatchTheEngines(t *testing.T) {
	for _, pair := range [][2]any{{Completion{}, work.Completion{}}, {Op{}, work.Request{}}, {Block{}, work.Block{}}, {Status{}, link.Status{}}} {
		a, b := reflect.TypeOf(pair[0]), reflect.TypeOf(pair[1])
		if a.NumField() != b.NumField() || a.Size() != b.Size() {
			t.Fatalf("%v and %v differ in size", a, b)
		}
		for i := range a.NumField() {
			f, g := a.Field(i), b.Field(i)
			if !strings.EqualFold(f.Name, g.Name) || f.Offset != g.Offset || f.Type.Size() != g.Type.Size() || f.Type.Kind() != g.Type.Kind() {
				t.Errorf("%v has %+v where %v has %+v", a, f, b, g)
			}
		}
	}
	if f := reflect.TypeFor[link.Peer]().Field(0); f.Type != reflect.TypeFor[work.Peer]() {
		t.Errorf("a peer starts with %+v", f)
	}
	if f := reflect.TypeFor[CQ]().Field(0); f.Type != reflect.TypeFor[work.CQ]() {
		t.Errorf("a CQ starts with %+v", f)
	}
	kinds := map[Kind]work.Kind{OpSend: work.Send, OpRecv: work.Recv, OpWrite: work.Write, OpRead: work.Read,
		OpWriteNotify: work.WriteNotify, OpNotice: work.Notice, OpFetchAdd: work.FetchAdd, OpCompareSwap: work.CompareSwap,
		OpStore64: work.Store64, OpFlush: work.Flush, OpCall: work.Call, OpPeek: work.Peek, OpClaim: work.Claim, OpDiscard: work.Discard}
	for k, want := range kinds {
		if work.Kind(k) != want {
			t.Errorf("%v is numbered differently in work", want)
		}
	}
	if work.Level(Delivered) != work.Delivered || work.Level(Sent) != work.Sent || work.Level(Persistent) != work.Persistent {
		t.Error("levels are numbered differently in work")
	}
}

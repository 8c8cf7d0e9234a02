package libfabric

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/weft/weft/internal/memory"
)

func unhex(t testing.TB, s string) []byte {
	b, err := hex.DecodeString(strings.Join(strings.Fields(s), ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func same(t *testing.T, got []byte, want string) {
	t.Helper()
	if !bytes.Equal(got, unhex(t, want)) {
		t.Errorf("got %x, want %s", got, want)
	}
}

func TestData(t *testing.T) {
	same(t, AppendData(nil, nil), "00")
	same(t, AppendData(nil, []byte{7, 8}), "02 0708")
	for in, want := range map[string]string{"": "", "00 00": "", "02 0708 0000": "0708"} {
		data, ok := ParseData(unhex(t, in))
		if same(t, data, want); !ok {
			t.Errorf("%s was refused", in)
		}
	}
	for _, in := range [][]byte{{1}, {3, 0, 0}, {56, 100: 0}} {
		if _, ok := ParseData(in); ok {
			t.Errorf("%x was taken", in)
		}
	}
}

func TestConnecting(t *testing.T) {
	const request = "01 02 04 03 95b1 02 00 00400000 00100000 05000000 00430000"
	want := Connect{Port: 0xb195, EagerLimit: 16384, Side: Side{Index: 5, PID: 0x4300, Receives: 4096}}
	same(t, want.Append(nil), request)
	if got, err := ParseConnect(unhex(t, request+"ffff")); got != want || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, i := range []int{0, 1, 2, 3, 7} {
		b := unhex(t, request)
		b[i]--
		if _, err := ParseConnect(b); err == nil {
			t.Errorf("a change of byte %d was taken", i)
		}
	}
	if _, err := ParseConnect(unhex(t, request)[:23]); err == nil {
		t.Error("a short request was taken")
	}

	side := Side{Index: 5, PID: 0x4300, Receives: 128, Credits: true}
	same(t, AppendAccept(nil, side), "05000000 00430000 80000000 01 000000")
	if got, err := ParseAccept(unhex(t, "05000000 00430000 80000000 00 000000")); got != side || err != nil {
		t.Errorf("an old release's acceptance is %+v, %v", got, err)
	}

	same(t, AppendReject(AppendReject(nil, false), true), "0101 0102")
	for in, want := range map[string][2]bool{"0101": {false, true}, "0102": {true, true}, "0202": {}, "01": {}} {
		if crossed, ok := ParseReject(unhex(t, in)); [2]bool{crossed, ok} != want {
			t.Errorf("rejection %s is %v, %v", in, crossed, ok)
		}
	}
}

const segment = `04 01 0300 02000000 0500000000000000 8877665544332211 0300000000000000
	02 00 01 00 00000000 0380000000000000 0000000000000000 d204000000000000`

func TestHeader(t *testing.T) {
	want := Header{Type: Segment, Op: OpTagged, SegmentLen: 3, SegmentNo: 2, Conn: 5, ID: 0x1122334455667788, Control: Last, Size: 32771, Tag: 1234}
	same(t, want.Append(nil), segment)
	var got Header
	body, err := got.Parse(unhex(t, segment+"aabbcc dd"))
	if same(t, body, "aabbcc"); got != want || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	for at, v := range map[int]byte{0: 3, 1: 9, 2: 5, 32: 3, 34: 2} {
		b := unhex(t, segment+"aabbcc dd")
		b[at] = v
		if _, err := got.Parse(b); err == nil {
			t.Errorf("%d in byte %d was taken", v, at)
		}
	}
	for _, typ := range []Type{ReadDone, Credit, WriteTarget, WriteDone} {
		b := bytes.Repeat([]byte{0xff}, HeaderSize)
		b[0], b[1], b[32] = 4, byte(typ), 2
		if _, err := got.Parse(b); err != nil {
			t.Errorf("leftovers in type %d: %v", typ, err)
		}
	}
}

func TestHeaderWithData(t *testing.T) {
	const eager = `04 00 0000 00000000 0000000000000000 0000000000000000 0000000000000000
		02 00 00 00 00000200 0000000000000000 1032547698badcfe 0000000000000000`
	const word = 0xfedcba9876543210
	same(t, (&Header{Data: word, HasData: true}).Append(nil), eager)
	for typ := Eager; typ <= WriteDone; typ++ {
		for _, flagged := range []bool{true, false} {
			b := unhex(t, eager)
			if b[1] = byte(typ); typ == AtomicRequest {
				b[34] = byte(OpAtomic)
			}
			if !flagged {
				le.PutUint32(b[36:], ^uint32(flagData))
			}
			// Without the flag, or in what is no message, the word is a leftover.
			var got, want Header
			if flagged && (typ == Eager || typ == Segment || typ == Rendezvous) {
				want = Header{Data: word, HasData: true}
			}
			if _, err := got.Parse(b); got.Data != want.Data || got.HasData != want.HasData || err != nil {
				t.Errorf("type %d, flagged %t: got %+v, %v", typ, flagged, got, err)
			}
		}
	}
	var zero Header
	if _, err := zero.Parse((&Header{HasData: true}).Append(nil)); !zero.HasData || err != nil {
		t.Errorf("a word of zero became %+v, %v", zero, err)
	}
}

func TestList(t *testing.T) {
	want := List{N: 2, Buffers: [MaxBuffers]Buffer{{0x1000, 10, 7}, {0x2000, 20, 8}}}
	const used = "0010000000000000 0a00000000000000 0700000000000000 0020000000000000 1400000000000000 0800000000000000"
	same(t, want.Append(nil), used+strings.Repeat("00", 48)+"02 00000000000000")
	if got, err := ParseList(unhex(t, used+strings.Repeat("ff", 48)+"02 ffffffffffffff")); got != want || err != nil {
		t.Errorf("with leftovers got %+v, %v", got, err)
	}
	for off, rest := range map[uint64]Buffer{0: {0x1000, 10, 7}, 9: {0x1009, 1, 7}, 10: {0x2000, 20, 8}, 30: {}} {
		if got := want.From(off); got != rest {
			t.Errorf("from %d: %+v", off, got)
		}
	}
	for _, bad := range []List{{N: 5}, One(Buffer{Key: 1 << 32}), {N: 2, Buffers: [MaxBuffers]Buffer{{Len: math.MaxInt64}, {Len: 1}}}} {
		if _, err := ParseList(bad.Append(nil)); err == nil {
			t.Errorf("%+v was taken", bad)
		}
	}
}

func word(v int64) []byte { return le.AppendUint64(nil, uint64(v)) }

func TestAtomicCodec(t *testing.T) {
	a := Atomic{Datatype: memory.Uint64, Operation: memory.Swap, Targets: One(Buffer{0x1000, 1, 7}), Operands: word(1), Compares: word(2)}
	body, h := a.Append(nil), Header{Op: OpCompareAtomic, Tag: a.Tag()}
	same(t, body, "0010000000000000 0100000000000000 0700000000000000"+strings.Repeat("00", 72)+"0100000000000000 0200000000000000")
	if got, err := ParseAtomic(&h, body); err != nil || h.Tag != 0x010c07 || !bytes.Equal(got.Append(nil), body) || a.Size() != 112 {
		t.Errorf("got %+v with tag %#x, %v", got, h.Tag, err)
	}
	if _, err := ParseAtomic(&h, body[:111]); err == nil || errors.Is(err, ErrUnsupported) {
		t.Errorf("a short request: %v", err)
	}
	for _, tag := range []uint64{0x010c09, 0x010207, 0x011307} { // a double, a sum that compares, and a later release's operation
		if _, err := ParseAtomic(&Header{Op: OpCompareAtomic, Tag: tag}, body); !errors.Is(err, ErrUnsupported) {
			t.Errorf("tag %#x: %v", tag, err)
		}
	}
	same(t, AppendResponse(AppendResponse(nil, Refused, nil), 0, word(1)), "fffffff3 00000000 00000000 00000008 0100000000000000")
	if _, _, err := ParseResponse(unhex(t, "00000000 00000008 01")); err == nil {
		t.Error("a short response was taken")
	}
}

func FuzzConnecting(f *testing.F) {
	f.Add(AppendData(nil, Connect{Port: 1, EagerLimit: 16384}.Append(nil)))
	f.Fuzz(func(t *testing.T, b []byte) {
		data, ok := ParseData(b)
		if ok && len(b) > 0 && !bytes.HasPrefix(b, AppendData(nil, data)) {
			t.Errorf("%x became %x", b, data)
		}
		if c, err := ParseConnect(data); err == nil {
			if again, err := ParseConnect(c.Append(nil)); again != c || err != nil {
				t.Errorf("%+v became %+v, %v", c, again, err)
			}
		}
		if s, err := ParseAccept(data); err == nil {
			if again, err := ParseAccept(AppendAccept(nil, s)); again != s || err != nil {
				t.Errorf("%+v became %+v, %v", s, again, err)
			}
		}
		if crossed, _ := ParseReject(data); crossed && !bytes.HasPrefix(data, AppendReject(nil, true)) {
			t.Errorf("%x counts as crossed", data)
		}
	})
}

func FuzzPacket(f *testing.F) {
	a := Atomic{Datatype: memory.Int64, Operation: memory.SwapGE, Targets: One(Buffer{8, 1, 7}), Operands: word(1), Compares: word(2)}
	f.Add(unhex(f, segment+"aabbcc"))
	f.Add(a.Targets.Append((&Header{Type: Rendezvous}).Append(nil)))
	f.Add(a.Append((&Header{Type: AtomicRequest, Op: OpCompareAtomic, Tag: a.Tag()}).Append(nil)))
	f.Add(AppendResponse((&Header{Type: AtomicResponse}).Append(nil), 0, word(1)))
	f.Fuzz(func(t *testing.T, b []byte) {
		var h, again Header
		body, err := h.Parse(b)
		if err != nil {
			return
		}
		if _, err := again.Parse(append(h.Append(nil), body...)); again != h || err != nil {
			t.Errorf("%+v became %+v, %v", h, again, err)
		}
		if l, err := ParseList(body); err == nil {
			if again, err := ParseList(l.Append(nil)); again != l || err != nil || l.Len() > math.MaxInt64 {
				t.Errorf("%+v became %+v, %v", l, again, err)
			}
		}
		if a, err := ParseAtomic(&h, body); err == nil && a.Operation != memory.Load {
			if n := 8 * int(a.Targets.Len()); len(a.Operands) != n || a.Operation >= memory.Swap && len(a.Compares) != n {
				t.Errorf("%+v lacks values", a)
			}
		}
		if s, values, err := ParseResponse(body); err == nil && s == 0 && !bytes.HasPrefix(body, AppendResponse(nil, s, values)) {
			t.Errorf("%x became %x", body, values)
		}
	})
}

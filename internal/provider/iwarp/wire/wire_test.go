package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"reflect"
	"strings"
	"testing"
)

func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

// What Linux's siw sends for "hello", and after the key when rping connects.
var (
	siwHello   = unhex("0017 4143 00000000 00000000 00000001 00000000 68656c6c6f 000000 b990b10c")
	siwRequest = append([]byte("MPA ID Req Frame"), unhex("10 02 0004 0001 0001")...)
)

func TestGoldenFrames(t *testing.T) {
	request := ReadRequest{SinkSTag: 1, SinkOffset: 2, Size: 3, SourceSTag: 4, SourceOffset: 5}
	for _, c := range []struct {
		h       Header
		payload []byte
		crc     bool
		want    []byte
	}{
		{Header{Op: OpSend, Last: true, MSN: 1}, []byte("hello"), true, siwHello},
		{Header{Op: OpSend, MSN: 2, Offset: 9}, nil, false, unhex("0012 0143 00000000 00000000 00000002 00000009 00000000")},
		{Header{Op: OpWrite, Last: true, STag: 0xa1a2a3a4, Offset: 0xb1b2b3b4b5b6b7b8}, []byte{7}, false,
			unhex("000f c140 a1a2a3a4 b1b2b3b4b5b6b7b8 07 000000 00000000")},
		{Header{Op: OpReadResponse, STag: 1}, nil, false, unhex("000e 8142 00000001 0000000000000000 00000000")},
		{Header{Op: OpReadRequest, Last: true, MSN: 7}, request.Append(nil), false,
			unhex("002e 4141 00000000 00000001 00000007 00000000 00000001 0000000000000002 00000003 00000004 0000000000000005 00000000")},
		{Header{Op: OpTerminate, Last: true, MSN: 1}, AppendTerminate(nil, BadMSN, siwHello), false,
			unhex("002a 4147 00000000 00000002 00000001 00000000 1203c000 0017 4143 00000000 00000000 00000001 00000000 00000000")},
	} {
		if got := AppendFrame(nil, &c.h, c.payload, c.crc); !bytes.Equal(got, c.want) {
			t.Errorf("%+v is %x, want %x", c.h, got, c.want)
		}
		var h Header
		if n, fault := h.Parse(c.want); h != c.h || n != len(c.payload) || fault != NoFault || FrameSize(c.want) != len(c.want) {
			t.Errorf("%x parses as %+v with %d bytes, fault %v", c.want, h, n, fault)
		}
	}
}

func TestCRCCoversEveryBit(t *testing.T) {
	if !Intact(siwHello) {
		t.Fatal("a sound frame is refused")
	}
	for i := range 8 * len(siwHello) {
		b := bytes.Clone(siwHello)
		if b[i/8] ^= 1 << (i % 8); Intact(b) {
			t.Errorf("bit %d is not checked", i)
		}
	}
}

func TestGoldenStartup(t *testing.T) {
	for want, s := range map[string]Startup{
		string(siwRequest):                   {Revision: 2, Enhanced: true, IRD: 1, ORD: 1, Data: []byte{}},
		"MPA ID Rep Frame\x60\x01\x00\x02no": {Reply: true, CRC: true, Reject: true, Revision: 1, Data: []byte("no")},
		"MPA ID Req Frame\x90\x02\x00\x05\xc0\x10\x40\x80x": {
			Markers: true, Revision: 2, Enhanced: true, IRD: 16, ORD: 128, PeerToPeer: true, RTR: RTRSend | RTRRead, Data: []byte("x"),
		},
	} {
		if got := s.Append(nil); string(got) != want {
			t.Errorf("%+v is %q, want %q", s, got, want)
		}
		if got, need, err := ParseStartup([]byte(want), s.Reply); need != 0 || err != nil || !reflect.DeepEqual(got, s) {
			t.Errorf("%q parses as %+v, %d, %v", want, got, need, err)
		}
		for n := range len(want) {
			if _, need, err := ParseStartup([]byte(want[:n]), s.Reply); err != nil || need <= 0 || n+need > len(want) {
				t.Errorf("%q needs %d more, %v", want[:n], need, err)
			}
		}
	}
	if _, _, err := ParseStartup([]byte("G"), false); !errors.Is(err, ErrNotMPA) {
		t.Errorf("a wrong first byte gives %v", err)
	}
}

func TestTerminatesOfSiw(t *testing.T) {
	for body, want := range map[string]Cause{
		"21020300": NoBuffer, "21030300": BadMSN, "11000300": TaggedBadSTag, "11010300": TaggedOutOfBounds,
		"10000700": BadSTag, "10010700": OutOfBounds, "20060000": BadOpcode, "02020000": BadCRC,
		"1202c000": NoBuffer, "0100e000": BadSTag, "20020000": BadCRC,
	} {
		if got, ok := ParseTerminate(unhex(body)); !ok || got != want {
			t.Errorf("%s is %v, want %v", body, got, want)
		}
	}
}

func FuzzStartup(f *testing.F) {
	f.Add(siwRequest, false)
	f.Add([]byte("MPA ID Rep Frame\x30\x02\x00\x00"), true)
	f.Fuzz(func(t *testing.T, b []byte, reply bool) {
		s, need, err := ParseStartup(b, reply)
		if err != nil {
			return
		}
		if need > 0 {
			if len(b)+need > StartupHeaderSize+MaxStartupData {
				t.Fatalf("asks for %d bytes in all", len(b)+need)
			}
			return
		}
		if again, need, err := ParseStartup(s.Append(nil), reply); need != 0 || err != nil || !reflect.DeepEqual(again, s) {
			t.Fatalf("%+v comes back as %+v, %d, %v", s, again, need, err)
		}
	})
}

func FuzzHeader(f *testing.F) {
	f.Add(siwHello)
	f.Add(unhex("000e 8142 00000001 0000000000000000 00000000"))
	f.Fuzz(func(t *testing.T, b []byte) {
		var h, again Header
		n, fault := h.Parse(b)
		if fault != NoFault {
			if got, _ := ParseTerminate(AppendTerminate(nil, fault, b)); got != fault {
				t.Fatalf("%v comes back as %v", fault, got)
			}
			return
		}
		if n < 0 || h.Size()+n+TrailerSize(n) != FrameSize(b) {
			t.Fatalf("a payload of %d in a frame of %d", n, FrameSize(b))
		}
		if m, fault := again.Parse(h.Append(nil, n)); again != h || m != n || fault != NoFault {
			t.Fatalf("%+v comes back as %+v", h, again)
		}
	})
}

func FuzzReadRequest(f *testing.F) {
	f.Add(siwHello[:ReadRequestSize])
	f.Fuzz(func(t *testing.T, b []byte) {
		if r, ok := ParseReadRequest(b); ok != (len(b) == ReadRequestSize) || ok && !bytes.Equal(r.Append(nil), b) {
			t.Fatalf("%x parses as %+v, %v", b, r, ok)
		}
	})
}

func FuzzTerminate(f *testing.F) {
	f.Add(unhex("21020300"))
	f.Fuzz(func(t *testing.T, b []byte) {
		c, ok := ParseTerminate(b)
		if !ok {
			return
		}
		if again, _ := ParseTerminate(AppendTerminate(nil, c, siwHello)); again != c || uint8(c) != b[1] {
			t.Fatalf("%x parses as %v, and comes back as %v", b, c, again)
		}
	})
}

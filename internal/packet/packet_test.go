package packet

import (
	"bytes"
	"encoding/hex"
	"slices"
	"testing"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

func TestPacketBytes(t *testing.T) {
	p := Packet{Type: Notice, Flags: 1, Receives: 0x0302, ID: 0x07060504, W: [4]uint64{8, 9, 10}}
	b := make([]byte, p.Size())
	p.Put(b)
	const want = "0901020304050607" + "0800000000000000" + "0900000000000000" + "0a00000000000000"
	if got := hex.EncodeToString(b); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if PieceHeader != provider.HeadSize {
		t.Errorf("a piece's header has %d bytes, and Place sees %d", PieceHeader, provider.HeadSize)
	}
}

func FuzzPacket(f *testing.F) {
	f.Add([]byte("\x01\x00\x00\x00\x00\x00\x00\x00hello"))
	f.Add(append([]byte{byte(Want)}, make([]byte, 39)...))
	f.Fuzz(func(t *testing.T, b []byte) {
		var p Packet
		payload, ok := p.Parse(b)
		if !ok {
			return
		}
		again := make([]byte, p.Size()+len(payload))
		copy(p.Put(again), payload)
		if !bytes.Equal(again, b) {
			t.Fatalf("%x came back as %x", b, again)
		}
	})
}

var goldenRemote = Remote{Known: true, Domain: 0x0807060504030201, ID: 9, Len: 0x100000000, Base: 0x1122334455667000,
	Key: 0xa1b2c3d4, Access: memory.Read | memory.Atomic, Adapter: Verbs, AdapterKey: 0x0badc0de, AdapterBase: 0x7f0000001000}

func TestRemoteBytes(t *testing.T) {
	const want = "01050200" + "0102030405060708" + "0900000000000000" + "0000000001000000" +
		"00000000" + "d4c3b2a1" + "0070665544332211" + "01000000" + "dec0ad0b" + "00100000007f0000"
	b := goldenRemote.Append(nil)
	if got := hex.EncodeToString(b); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	for n := range b {
		if _, err := ParseRemote(b[:n]); err == nil {
			t.Errorf("the first %d bytes were taken for a whole handle", n)
		}
	}
	b[2]++ // an entry from a later release
	if got, err := ParseRemote(append(b, bytes.Repeat([]byte{7}, remoteEntry)...)); got != goldenRemote || err != nil {
		t.Errorf("with a third entry: %+v, %v", got, err)
	}
}

func FuzzRemote(f *testing.F) {
	f.Add(goldenRemote.Append(nil))
	f.Add(new(Remote).Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		r, err := ParseRemote(b)
		if err != nil {
			return
		}
		if again, err := ParseRemote(r.Append(nil)); again != r || err != nil || r.Len < 0 {
			t.Fatalf("%+v came back as %+v, %v", r, again, err)
		}
	})
}

// docs/wire.md has these numbers.
func TestFlushNumbers(t *testing.T) {
	got := []int{int(Store), int(Flush), FlagPersistent, FlagReadFlushes, FlagPersists, int(memory.Flush), remoteDurable,
		int(memory.Volatile), int(memory.SyncFailed), int(memory.Misaligned)}
	if want := []int{28, 29, 1, 2, 4, 8, 0x40, 5, 6, 7}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

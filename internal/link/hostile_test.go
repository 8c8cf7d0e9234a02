package link

import (
	"bytes"
	"iter"
	"slices"
	"testing"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wire/native"
	"github.com/weft/weft/internal/work"
)

// victim is a Conn with one of every operation outstanding.
type victim struct {
	*bench
	line
	c *Conn
}

// A victim's operations, by their IDs and by their ids on the wire.
const (
	firstRecv, theSend = 1, 4

	wireSend     = 1
	wireFetchAdd = 2
	wireTransfer = 7 // the rest of the first long message that it receives
)

var farRegion = packet.Remote{Known: true, Domain: 1, Len: cell, Key: 1, Access: memory.AllAccess}

func newVictim(t testing.TB) *victim {
	b, qp := newBench(t, nil), newScriptQP()
	return b.victim(qp, qp, nil)
}

func (b *bench) victim(qp provider.QP, script *scriptQP, message []byte) *victim {
	v := &victim{bench: b}
	v.c, v.line = b.conn(native.Protocol{}, qp, script)
	for _, k := range []work.Kind{work.Recv, work.Recv, work.Notice, work.Send, work.FetchAdd, work.CompareSwap, work.Read, work.Write, work.WriteNotify} {
		r := work.Request{Kind: k, Level: work.Delivered, Remote: farRegion}
		if k == work.Send {
			r.Buf = message
		}
		b.post(v.c, r)
	}
	return v
}

func (v *victim) end() {
	v.c.Abort()
	v.audit()
}

func pk(typ packet.Type, id uint32, words ...uint64) packet.Packet {
	p := packet.Packet{Type: typ, ID: id}
	copy(p.W[:], words)
	return p
}

// encode gives p a payload of zeros.
func encode(p packet.Packet, payload int) []byte {
	b := make([]byte, p.Size()+payload)
	p.Put(b)
	return b
}

// sent is the packets that a link has sent.
type sent [][]byte

func (l line) feed(p packet.Packet, payload int) sent { return l.exchange(encode(p, payload)) }

func (s sent) all(typ packet.Type) (found []packet.Packet) {
	for _, b := range s {
		var p packet.Packet
		if _, ok := p.Parse(b); ok && p.Type == typ {
			found = append(found, p)
		}
	}
	return found
}

func (s sent) one(t testing.TB, typ packet.Type) packet.Packet {
	t.Helper()
	found := s.all(typ)
	if len(found) != 1 {
		t.Fatalf("%d packets of type %d were sent, among %x", len(found), typ, s)
	}
	return found[0]
}

func (s sent) wantDiscreet(t testing.TB) {
	t.Helper()
	if slices.ContainsFunc(s, func(b []byte) bool { return bytes.Contains(b, bytes.Repeat([]byte{private}, 8)) }) {
		t.Error("the peer was sent the contents of a receive's buffer")
	}
}

// The hostile scripts would show little if they named the wrong operations.
func TestAnHonestPeerIsServed(t *testing.T) {
	v := newVictim(t)
	defer v.end()
	s := v.feed(pk(packet.Start, 1, cell, 10), 0)
	if s.one(t, packet.Start).ID != wireSend || s.one(t, packet.FetchAdd).ID != wireFetchAdd || s.one(t, packet.Want).W[0] != wireTransfer {
		t.Fatalf("the ids on the wire are others: %x", s)
	}
	v.feed(pk(packet.Head, 0), 10)
	v.feed(pk(packet.Fill, wireTransfer, 10), cell-10)
	v.feed(pk(packet.Want, wireSend, 1, cell), 0).one(t, packet.Fill)
	v.feed(pk(packet.Taken, wireSend), 0)
	for _, id := range []int{firstRecv, theSend} {
		if v.completions(id) != 1 || v.done[id][0].Err != nil || v.done[id][0].N != cell {
			t.Errorf("operation %d: %+v", id, v.done[id])
		}
	}
}

func TestBrokenProtocolEndsTheLink(t *testing.T) {
	start := pk(packet.Start, 1, 1000, 10)
	for name, script := range map[string][]packet.Packet{
		"unknown type":          {pk(0x7f, 0)},
		"head beyond credit":    {pk(packet.Start, 0, 1<<20, 1<<20)},
		"head beyond size":      {pk(packet.Start, 0, 1, 2)},
		"no head":               {pk(packet.Start, 0, 1000, 0)},
		"two starts":            {start, start},
		"stray head":            {pk(packet.Head, 0)},
		"head out of order":     {start, pk(packet.Head, 0, 1)},
		"stray fill":            {pk(packet.Fill, wireTransfer)},
		"fill for a send":       {pk(packet.Fill, wireSend, 64)},
		"fill beyond buffer":    {start, pk(packet.Fill, wireTransfer, cell)},
		"fills beyond buffer":   {pk(packet.Start, 1, 1000, cell-3), pk(packet.Fill, wireTransfer, cell-3)},
		"want beyond message":   {pk(packet.Want, wireSend, 1, cell+1)},
		"stray filled":          {start, pk(packet.Filled, wireTransfer)},
		"ack from the future":   {pk(packet.Ack, 99)},
		"stray result":          {pk(packet.Result, wireSend)},
		"result for a receive":  {start, pk(packet.Result, wireTransfer)},
		"boundless credit":      {pk(packet.Credit, 0, 1<<63)},
		"stray grant":           {pk(packet.Grant, 77)},
		"source with no memory": {start, pk(packet.Source, wireTransfer, 0, 1000, 1)},
		"stray fetched":         {pk(packet.Fetched, wireSend, cell)},
	} {
		t.Run(name, func(t *testing.T) {
			v := newVictim(t)
			defer v.end()
			v.breaksAtLast(t, script, 4)
		})
	}
}

// breaksAtLast feeds packets with a payload of n bytes, of which the last must end the link and no other.
func (v *victim) breaksAtLast(t *testing.T, script []packet.Packet, n int) {
	t.Helper()
	for _, p := range script {
		must(t, v.cause())
		v.feed(p, n)
	}
	v.wantBroken(t)
}

func TestOptionalPacketsAreSkipped(t *testing.T) {
	v := newVictim(t)
	defer v.end()
	v.feed(pk(packet.Optional+1, 0), 100)
	v.feed(packet.Packet{Type: packet.Message, Flags: 0x80}, 5)
	if n := v.completions(firstRecv); v.cause() != nil || n != 1 {
		t.Errorf("error %v, and the receive completed %d times", v.cause(), n)
	}
}

// FuzzLink feeds a link any sequence of packets. Each takes eight bytes of the
// input, so that small ids and offsets, and the region's own key, come up often.
func FuzzLink(f *testing.F) {
	f.Add([]byte{byte(packet.Start), 0, 1, 200, 10, 0, 0, 0, byte(packet.Head), 0, 0, 0, 0, 0, 0, 10, byte(packet.Fill), 0, wireTransfer, 10, 0, 0, 0, 118})
	f.Add([]byte{byte(packet.Write), 0, 0, 253, 255, 0, 0, 8, byte(packet.Read), 0, 1, 254, 255, 8, 0, 0, byte(packet.Bye), 0, 0, 0, 0, 0, 0, 0})
	f.Add([]byte{byte(packet.Grant), 1, 1, 252, 128, 0, 0, 0, byte(packet.Want), 0, wireSend, 1, 128, 0, 0, 0, byte(packet.Ack), 0, 1, 0, 0, 0, 0, 0})
	f.Fuzz(func(t *testing.T, b []byte) {
		v := newVictim(t)
		defer v.end()
		for p, payload := range v.script(b) {
			v.feed(p, payload).wantDiscreet(t)
		}
	})
}

// script yields the packets that a fuzzer's input stands for, with their payloads' lengths.
func (b *bench) script(in []byte) iter.Seq2[packet.Packet, int] {
	special := map[byte]uint64{255: uint64(b.region.Key), 254: b.region.Base, 253: b.region.Base + cell - 8,
		252: uint64(memory.AllAccess) << 8, 251: 1<<64 - 1, 250: 1<<63 - 1}
	word := func(b byte) uint64 {
		if w, ok := special[b]; ok {
			return w
		}
		return uint64(b)
	}
	return func(yield func(packet.Packet, int) bool) {
		for len(in) >= 8 && yield(packet.Packet{Type: packet.Type(in[0]), Flags: in[1], ID: uint32(word(in[2])),
			W: [4]uint64{word(in[3]), word(in[4]), word(in[5]), word(in[6])}}, int(in[7])) {
			in = in[8:]
		}
	}
}

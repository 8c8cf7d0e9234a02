package link

import (
	"bytes"
	"testing"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/ring"
	"github.com/weft/weft/internal/race"
	"github.com/weft/weft/internal/wire/native"
	"github.com/weft/weft/internal/work"
)

// sharedQP is a scriptQP with a real ring. Its peer has one mapping, under sourceKey.
type sharedQP struct {
	*scriptQP
	halves       [2]ring.Half
	mine, theirs ring.Ring
	source       []byte
	attached     map[uint32][]byte
	full         bool // there is no room for packets
	shows        uint32
}

var _ provider.Shared = (*sharedQP)(nil)

const sourceKey, sourceSize = 9, 200

func newSharedQP() *sharedQP {
	q := &sharedQP{scriptQP: newScriptQP(), attached: map[uint32][]byte{}, source: make([]byte, sourceSize)}
	q.mine.Init(&q.halves[0], &q.halves[1], race.End{}, func() {})
	q.theirs.Init(&q.halves[1], &q.halves[0], race.End{}, func() {})
	for i := range q.source {
		q.source[i] = byte(i)
	}
	return q
}

func (q *sharedQP) Ring() *ring.Ring { return &q.mine }
func (q *sharedQP) Check() error     { return nil }

func (q *sharedQP) Reserve(n int) []byte {
	if q.full {
		return nil
	}
	return q.scriptQP.Reserve(n)
}

func (q *sharedQP) Show(r *memory.Region) (uint32, bool) {
	q.shows++
	return q.shows, !r.Closed()
}

func (*sharedQP) Unshow(*memory.Region) {}

func (*sharedQP) Stretch(_ bool, _ provider.Target, n int) (int, bool) { return n, false }

func (q *sharedQP) Attach(t provider.Target, size int64) bool {
	if t.Key != sourceKey || size <= 0 || size > sourceSize {
		return false
	}
	q.attached[t.Key] = q.source[:size]
	return true
}

func (q *sharedQP) Detach(t provider.Target) { delete(q.attached, t.Key) }

func (q *sharedQP) Copy(k provider.Kind, buf []byte, t provider.Target) bool {
	m := q.attached[t.Key]
	return k == provider.Read && t.Addr <= uint64(len(m)) && copy(buf, m[t.Addr:]) == len(buf)
}

// burst has the packets arrive together, so that the link does nothing between them.
func (q *sharedQP) burst(l line, packets ...[]byte) sent {
	l.with(func() {
		for _, b := range packets {
			if room := q.theirs.Reserve(len(b)); room != nil {
				copy(room, b)
				q.theirs.Commit()
			}
		}
	})
	return l.exchange()
}

// sharedVictim is a victim whose send lies 16 bytes into memory that its peer could map.
type sharedVictim struct {
	*victim
	q *sharedQP
}

func (b *bench) mappable() *memory.Region {
	r := &memory.Region{Buf: b.buffer(16 + cell), Map: &memory.Mapping{Sealed: true}}
	b.host.Regions.Add(r)
	return r
}

func newSharedVictim(t testing.TB) sharedVictim {
	b, q := newBench(t, nil), newSharedQP()
	return sharedVictim{b.victim(q, q.scriptQP, b.mappable().Buf[16:]), q}
}

func (v sharedVictim) say(packets ...packet.Packet) sent {
	v.Helper()
	var all [][]byte
	for _, p := range packets {
		all = append(all, encode(p, 0))
	}
	s := v.q.burst(v.line, all...)
	s.wantDiscreet(v.TB)
	return s
}

func TestAReceiverCopiesWhatItCanAndAsksForTheRest(t *testing.T) {
	for name, c := range map[string]struct{ off, size, key, fetched uint64 }{
		"all":                  {7, sourceSize, sourceKey, cell},
		"up to the last byte":  {sourceSize - cell, sourceSize, sourceKey, cell},
		"one byte too far":     {sourceSize - cell + 1, sourceSize, sourceKey, 64},
		"a short mapping":      {0, 100, sourceKey, 64},
		"an offset that wraps": {1<<64 - 1, sourceSize, sourceKey, 0},
		"a length of nothing":  {0, 0, sourceKey, 0},
		"a boundless length":   {0, 1<<63 - 1, sourceKey, 0},
		"another key":          {0, sourceSize, sourceKey + 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			v := newSharedVictim(t)
			defer v.end()
			v.say(pk(packet.Start, 33, cell))
			if p := v.say(pk(packet.Source, wireTransfer, c.off, c.size, c.key)).one(t, packet.Fetched); p.ID != 33 || p.W[0] != c.fetched {
				t.Fatalf("the answer is %+v, want %d bytes fetched", p, c.fetched)
			}
			want := make([]byte, cell)
			if copy(want[:c.fetched], v.q.source[min(c.off, sourceSize):]); c.fetched < cell {
				if v.completions(firstRecv) != 0 {
					t.Fatal("part of a message was delivered")
				}
				v.q.burst(v.line, encode(pk(packet.Fill, wireTransfer, c.fetched), int(cell-c.fetched)))
			}
			if v.completions(firstRecv) != 1 || v.done[firstRecv][0].Err != nil || !bytes.Equal(v.bufs[firstRecv], want) {
				t.Errorf("received %+v: %x", v.done[firstRecv], v.bufs[firstRecv])
			}
		})
	}
}

func TestASenderSendsWhatWasNotFetched(t *testing.T) {
	for _, fetched := range []uint64{0, 1, cell - 1, cell} {
		v := newSharedVictim(t)
		if p := v.say().one(t, packet.Start); p.W[1] != 0 {
			t.Errorf("the message has a head: %+v", p)
		}
		if p := v.say(pk(packet.Want, wireSend, 44, cell)).one(t, packet.Source); p != pk(packet.Source, 44, 16, 16+cell, 1) {
			t.Errorf("the source is %+v", p)
		}
		var want sent
		if fetched < cell {
			want = sent{append(encode(pk(packet.Fill, 44, fetched), 0), v.bufs[theSend][fetched:]...)}
		}
		if got := v.say(pk(packet.Fetched, wireSend, fetched)); len(got) != len(want) || len(got) > 0 && !bytes.Equal(got[0], want[0]) {
			t.Errorf("after %d bytes were fetched it sent %x", fetched, got)
		}
		early := v.completions(theSend)
		if v.say(pk(packet.Taken, wireSend)); early != 0 || v.completions(theSend) != 1 || v.done[theSend][0].Err != nil {
			t.Errorf("the send completed %d times before it was taken, and then %+v", early, v.done[theSend])
		}
		v.end()
	}
}

func TestBrokenFetchingEndsTheLink(t *testing.T) {
	start, want := pk(packet.Start, 1, cell), pk(packet.Want, wireSend, 1, cell)
	source, declined := pk(packet.Source, wireTransfer, 0, sourceSize, sourceKey), pk(packet.Source, wireTransfer, 0, sourceSize, 0)
	for name, bursts := range map[string][][]packet.Packet{
		"stray source":                   {{source}},
		"source for a send":              {{want}, {pk(packet.Source, wireSend, 0, sourceSize, sourceKey)}},
		"negative length":                {{start}, {pk(packet.Source, wireTransfer, 0, 1<<63, sourceKey)}},
		"two sources":                    {{start}, {source, source}},
		"source after one was declined":  {{start}, {declined}, {source}},
		"filled before it was fetched":   {{start}, {source, pk(packet.Filled, wireTransfer)}},
		"fetched before a want":          {{pk(packet.Fetched, wireSend, cell)}},
		"fetched beyond the message":     {{want}, {pk(packet.Fetched, wireSend, cell+1)}},
		"fetched a negative length":      {{want}, {pk(packet.Fetched, wireSend, 1<<64-1)}},
		"fetched twice":                  {{want}, {pk(packet.Fetched, wireSend, 1), pk(packet.Fetched, wireSend, 1)}},
		"fetched an atomic":              {{pk(packet.Fetched, wireFetchAdd)}},
		"fetched none of its own source": {{start}, {declined}, {pk(packet.Fetched, wireTransfer, 0)}},
		"fetched all of its own source":  {{start}, {source, pk(packet.Fetched, wireTransfer, cell)}},
	} {
		t.Run(name, func(t *testing.T) {
			v := newSharedVictim(t)
			defer v.end()
			for _, burst := range bursts {
				must(t, v.cause())
				v.say(burst...)
			}
			v.wantBroken(t)
		})
	}
}

// Only a few regions may be newly shown at once, and one that is never used must not count.
func TestRegionsThatCloseBeforeTheirSourceHoldNothingUp(t *testing.T) {
	b, q := newBench(t, nil), newSharedQP()
	c, l := b.conn(native.Protocol{}, q, q.scriptQP)
	v := sharedVictim{&victim{b, l, c}, q}
	defer v.end()
	for id := 1; id <= 20; id++ {
		r := b.mappable()
		b.post(c, work.Request{Kind: work.Send, Buf: r.Buf[:cell]})
		start := v.say().one(t, packet.Start)
		l.with(func() { q.full = true })
		v.say(pk(packet.Want, start.ID, 1, cell))
		b.host.Regions.Retire(r)
		l.with(func() { l.wire.Release(r) })
		l.with(func() { q.full = false })
		if s := v.say(); len(s.all(packet.Fill)) != 1 || b.completions(id) != 1 {
			t.Fatalf("send %d completed %d times, after %x", id, b.completions(id), s)
		}
	}
}

// FuzzShared is FuzzLink over shared memory. The top bit of a packet's flags says that the
// next comes with it, and the one below that there is no room to answer.
func FuzzShared(f *testing.F) {
	const together, full = 0x80, 0x40
	start, source, fetched := byte(packet.Start), byte(packet.Source), byte(packet.Fetched)
	f.Add([]byte{start, 0, 1, 200, 0, 0, 0, 0, source, 0, wireTransfer, 3, sourceSize, sourceKey, 0, 0, byte(packet.Revoke), 1, sourceKey, 0, 0, 0, 0, 0})
	f.Add([]byte{start, 0, 1, 200, 0, 0, 0, 0, source, full, wireTransfer, 100, sourceSize, sourceKey, 0, 0, byte(packet.Fill), 0, wireTransfer, 64, 0, 0, 0, 64})
	f.Add([]byte{start, 0, 1, 200, 10, 0, 0, 0, source, together, wireTransfer, 251, 250, sourceKey, 0, 0, byte(packet.Withdraw), 0, 1, 0, 0, 0, 0, 0})
	f.Add([]byte{start, 0, 1, 200, 0, 0, 0, 0, source, together, wireTransfer, 0, sourceSize, sourceKey, 0, 0, fetched, 0, wireTransfer, 0, 0, 0, 0, 0})
	f.Add([]byte{byte(packet.Want), 0, wireSend, 1, cell, 0, 0, 0, fetched, 0, wireSend, 5, 0, 0, 0, 0, byte(packet.Taken), 0, wireSend, 0, 0, 0, 0, 0})
	f.Fuzz(func(t *testing.T, b []byte) {
		v := newSharedVictim(t)
		defer v.end()
		var burst [][]byte
		for p, payload := range v.script(b) {
			if burst = append(burst, encode(p, payload)); p.Flags&together == 0 {
				v.with(func() { v.q.full = p.Flags&full != 0 })
				v.q.burst(v.line, burst...).wantDiscreet(t)
				burst = nil
			}
		}
	})
}

// A region's Revoke can overtake its attaching, after which only a failed copy says that it has gone.
func TestASourceThatCannotBeCopiedIsLetGo(t *testing.T) {
	v := newSharedVictim(t)
	defer v.end()
	v.say(pk(packet.Start, 33, cell))
	v.say(pk(packet.Source, wireTransfer, sourceSize, sourceSize, sourceKey)).one(t, packet.Fetched)
	if len(v.q.attached) > 0 {
		t.Error("it is still mapped")
	}
}

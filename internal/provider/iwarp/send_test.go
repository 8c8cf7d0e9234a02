package iwarp

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/iwarp/wire"
)

func TestSendCosts(t *testing.T) {
	r := newRig(t, false, false, maxTransfer)
	oneCall := func(what string, queue func()) {
		r.fake.writes = nil
		if queue(); !r.Flush() || len(r.fake.writes) != 1 {
			t.Errorf("%s left in writes of %v", what, r.fake.writes)
		}
	}
	oneCall("a burst", func() {
		for range 100 {
			r.Reserve(40)
			r.Commit()
			r.Post(provider.Work{Kind: provider.Write, Buf: noise(8)})
			r.Post(provider.Work{Kind: provider.Read})
		}
	})
	for i, n := range []int{200 << 10, maxTransfer} {
		oneCall("a transfer and its notice", func() {
			r.Post(provider.Work{Kind: provider.Write, Buf: r.memory[:n]})
			r.Reserve(40)
			r.Commit()
		})
		oneCall("a response", func() { r.mustFeed(readFrame(uint32(i+1), openKey, base, n)) })
	}
}

func TestFloodOfWritesLeavesRoomForPackets(t *testing.T) {
	for _, n := range []int{0, copyLimit, copyLimit + 1, 30_000, maxTransfer} {
		r := newRig(t, false, false, n)
		for r.Post(provider.Work{Kind: provider.Write, Buf: r.memory}) {
		}
		if r.own.queued() > maxQueued || r.Reserve(100) == nil {
			t.Errorf("writes of %d bytes queued %d, and no packet fits", n, r.own.queued())
		}
	}
}

// Every kind of traffic goes through a socket that takes a random amount at a
// time. It must come out whole, and with no message inside another.
func TestShortWrites(t *testing.T) {
	eachMode(t, func(t *testing.T, foreign, crc bool) {
		random := rand.New(rand.NewPCG(1, 2))
		size := func(limit int) int { return random.IntN(limit>>random.IntN(16) + 1) }
		r := newRig(t, foreign, crc, 400_000)
		copy(r.memory, noise(len(r.memory)))
		want := map[wire.Opcode][][]byte{}
		expect := func(op wire.Opcode, b []byte) { want[op] = append(want[op], b) }
		posted := 0
		for id := range uint32(1500) {
			b, room := r.memory[:size(len(r.memory))], r.Limits().MaxPacket
			switch n := size(room); random.IntN(5) {
			case 0:
				if r.requests.n < maxReads {
					r.fake.in = append(r.fake.in, readFrame(r.readsIn+1, openKey, base, len(b))...)
					expect(wire.OpReadResponse, b)
				}
			case 1:
				if r.Post(provider.Work{Kind: provider.Write, Buf: b}) {
					expect(wire.OpWrite, b)
					posted++
				}
			case 2:
				if foreign && r.Post(provider.Work{Kind: provider.Send, Buf: b}) {
					expect(wire.OpSend, b)
					posted++
				}
			case 3:
				if p := r.Reserve(n); p != nil {
					copy(p, r.memory)
					r.Commit()
					expect(wire.OpSend, r.memory[:n])
				}
			case 4:
				if p := r.Reserve(n); p != nil {
					copy(p, r.memory)
					payload := bytes.Clone(r.memory[n : n+size(room-n)])
					r.CommitWith(payload, id+1)
					expect(wire.OpSend, r.memory[:n+len(payload)])
					if posted++; id%2 == 0 {
						r.Flush()
						r.Keep(id + 1)
						clear(payload)
					}
				}
			}
			r.fake.room = size(200_000)
			if r.mustFeed(nil); random.IntN(2) == 0 {
				r.Flush()
			}
		}
		for r.fake.room = math.MaxInt; !r.Flush(); {
		}

		got := map[wire.Opcode][][]byte{}
		var message []byte
		frames := r.sent()
		for i, f := range frames {
			if i > 0 && !frames[i-1].Last {
				if last := frames[i-1]; f.Op != last.Op || f.Offset != last.Offset+uint64(len(last.payload)) {
					t.Fatalf("%+v follows %+v", f.Header, last.Header)
				}
			}
			if message = append(message, f.payload...); f.Last {
				got[f.Op], message = append(got[f.Op], message), nil
			}
		}
		for op := range want {
			if !slices.EqualFunc(got[op], want[op], bytes.Equal) {
				t.Errorf("opcode %d: the %d messages are not the %d queued", op, len(got[op]), len(want[op]))
			}
		}
		if len(r.done) != posted {
			t.Errorf("%d completions for %d", len(r.done), posted)
		}
		if foreign && crc && slices.Max(r.fake.writes) > r.fake.segmentSize() {
			t.Errorf("a write of %d bytes does not fit a TCP segment", slices.Max(r.fake.writes))
		}
	})
}

func TestReadsAndWritesShareTheSocket(t *testing.T) {
	r := newRig(t, false, false, 1<<20)
	for range 200 {
		for r.Post(provider.Work{Kind: provider.Write, Buf: r.memory}) {
		}
		r.fake.room = 100_000
		for r.requests.n < 8 {
			r.mustFeed(readFrame(r.readsIn+1, openKey, base, len(r.memory)))
		}
		r.Flush()
		r.fake.out = r.fake.out[:0]
	}
	if writes, reads := len(r.done), int(r.readsIn)-r.requests.n; writes < 4 || reads < 4 {
		t.Errorf("of 19 transfers, %d were writes and %d responses", writes, reads)
	}
}

func TestMutualFloodEnds(t *testing.T) {
	const size, count = 20_000, 4 * maxReads
	eachMode(t, func(t *testing.T, foreign, crc bool) {
		ends := [2]*rig{newRig(t, foreign, crc, size), newRig(t, foreign, crc, size)}
		var posted [2]int
		for round := 0; len(ends[0].done)+len(ends[1].done) < 2*count; round++ {
			if round > 100*count {
				t.Fatalf("stuck at %d and %d completions", len(ends[0].done), len(ends[1].done))
			}
			i, r := round%2, ends[round%2]
			w := provider.Work{Buf: make([]byte, size), Target: provider.Target{Key: openKey, Addr: base}}
			for ; posted[i] < count; posted[i]++ {
				if w.Kind = []provider.Kind{provider.Read, provider.Write}[posted[i]%2]; !r.Post(w) {
					break
				}
			}
			r.fake.room = 50_000
			r.Flush()
			r.mustFeed(ends[1-i].fake.out)
			ends[1-i].fake.out = ends[1-i].fake.out[:0]
		}
	})
}

func TestRegionClosesDuringResponse(t *testing.T) {
	const size = 400_000
	eachMode(t, func(t *testing.T, foreign, crc bool) {
		for _, room := range []int{0, 1, 100, maxFrame + 1, maxFrame + wire.CRCSize, size - 100} {
			owner, reader := newRig(t, foreign, crc, size), newRig(t, foreign, crc, size)
			copy(owner.memory, noise(size))
			reader.Post(provider.Work{Kind: provider.Read, Buf: reader.memory, Target: provider.Target{Key: openKey, Addr: base}})
			reader.Flush()
			owner.fake.room = room
			owner.mustFeed(reader.fake.out)
			owner.table.Retire(owner.keys[openKey])
			clear(owner.memory)
			owner.fake.room = math.MaxInt
			_ = owner.feed(nil)
			err := reader.feed(owner.fake.out)

			var data []byte
			for _, f := range owner.sent() {
				if f.Op == wire.OpReadResponse {
					data = append(data, f.payload...)
				}
			}
			if !bytes.HasPrefix(noise(size), data) {
				t.Fatalf("room %d: the region was read after it was closed", room)
			}
			switch whole := len(data) == size; {
			case foreign && !whole:
				if !errors.Is(err, errs.ErrAccess) || len(reader.done) != 0 {
					t.Errorf("room %d: Poll gives %v, completions %v", room, err, reader.done)
				}
			case err != nil || len(reader.done) != 1 || errors.Is(reader.done[0], errs.ErrAccess) == whole:
				t.Errorf("room %d: %d bytes came, Poll gives %v, completions %v", room, len(data), err, reader.done)
			}
		}
	})
}

func TestTerminateFollowsAWholeFrame(t *testing.T) {
	r := newRig(t, false, true, 1<<20)
	r.fake.room = maxFrame + 1000
	r.Post(provider.Work{Kind: provider.Write, Buf: r.memory})
	r.Flush()
	if err := r.feed(sendFrame(9, nil)); err == nil {
		t.Fatal("a wrong MSN was taken")
	}
	r.fake.room = math.MaxInt
	r.Close()
	if sent := r.sent(); len(sent) != 3 || terminateCause(sent) != wire.BadMSN {
		t.Errorf("%d frames, ending in %v", len(sent), terminateCause(sent))
	}
}

package iwarp

import (
	"bytes"
	"errors"
	"io"
	"math"
	"slices"
	"syscall"
	"testing"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/iwarp/wire"
)

// large is a payload too long to wait in staging.
const large = smallFrame + 1

// alike returns how many split points to skip: deep inside a payload they are all the same.
func alike(stream []byte, split int) int {
	const margin = frameStart + 8
	for len(stream) > 0 && split >= wire.FrameSize(stream) {
		stream, split = stream[wire.FrameSize(stream):], split-wire.FrameSize(stream)
	}
	if split <= margin {
		return 0
	}
	return max(0, min(1000, wire.FrameSize(stream)-16-split))
}

func TestEverySplitPoint(t *testing.T) {
	eachMode(t, func(t *testing.T, foreign, crc bool) {
		small, big := noise(5), noise(large)
		r := newRig(t, foreign, crc, large+len(small))
		into := make([]byte, large)
		for n, split := uint32(0), 0; ; n, split = n+1, split+1 {
			stream := slices.Concat(sendFrame(2*n+1, small), writeFrame(openKey, base, small), readFrame(n+1, openKey, base, len(small)),
				writeFrame(openKey, base+5, big), responseFrame(localSTag, 0, big), sendFrame(2*n+2, big))
			if split > len(stream) {
				return
			}
			split += alike(stream, split)
			clear(r.memory)
			clear(into)
			r.packets, r.done, r.fake.out, r.places = nil, nil, nil, n%2 == 0
			r.Post(provider.Work{Kind: provider.Read, Buf: into})
			r.Flush()
			r.mustFeed(stream[:split])
			r.mustFeed(stream[split:])
			got, sent := r.packets, r.sent()
			if len(got) != 2 || !bytes.Equal(got[0], small) || !bytes.Equal(got[1], big) || !bytes.Equal(r.memory, slices.Concat(small, big)) ||
				!bytes.Equal(into, big) || len(r.done) != 1 || r.done[0] != nil || len(sent) != 2 || !bytes.Equal(sent[1].payload, small) {
				t.Fatalf("split at %d: %d packets, completions %v, %d frames sent", split, len(got), r.done, len(sent))
			}
			r.checkGuards()
		}
	})
}

// edit returns frame with byte i replaced, and a CRC to match.
func edit(frame []byte, i int, v byte) []byte {
	frame[i] = v
	wire.Seal(0, frame)
	return frame
}

type mistake struct {
	name   string
	stream []byte
	cause  wire.Cause
	kind   error
}

const mistakeRegion = 2 * large

// mistakes returns streams that every peer is terminated for, with payloads of
// n bytes. A read of n bytes is under way.
func mistakes(n int) []mistake {
	p := noise(n)
	end := uint64(base + mistakeRegion - n)
	return []mistake{
		{"empty segment", edit(make([]byte, 8), 0, 0), wire.StreamBroken, errs.ErrWire},
		{"short header", edit(sendFrame(1, nil), 1, 17), wire.StreamBroken, errs.ErrWire},
		{"untagged DDP version", edit(sendFrame(1, p), 2, 0x42), wire.UntaggedVersion, errs.ErrWire},
		{"tagged DDP version", edit(writeFrame(openKey, base, p), 2, 0xc0), wire.TaggedVersion, errs.ErrWire},
		{"RDMAP version", edit(sendFrame(1, p), 3, 0x83), wire.RDMAPVersion, errs.ErrWire},
		{"opcode", edit(sendFrame(1, p), 3, 0x48), wire.BadOpcode, errs.ErrWire},
		{"tagged send", edit(writeFrame(openKey, base, p), 3, 0x43), wire.BadOpcode, errs.ErrWire},
		{"queue", edit(sendFrame(1, p), 11, 1), wire.BadQueue, errs.ErrWire},
		{"send MSN", sendFrame(2, p), wire.BadMSN, errs.ErrWire},
		{"send offset", edit(sendFrame(1, p), 19, 4), wire.BadOffset, errs.ErrWire},
		{"write key", writeFrame(99, base, p), wire.TaggedBadSTag, errs.ErrAccess},
		{"write right", writeFrame(readKey, base, p), wire.NoRight, errs.ErrAccess},
		{"write before", writeFrame(openKey, base-1, p), wire.TaggedOutOfBounds, errs.ErrRange},
		{"write beyond", writeFrame(openKey, end+1, p), wire.TaggedOutOfBounds, errs.ErrRange},
		{"write wraps", writeFrame(openKey, math.MaxUint64, p), wire.TaggedOutOfBounds, errs.ErrRange},
		{"read MSN", readFrame(0, openKey, base, n), wire.BadMSN, errs.ErrWire},
		{"read offset", edit(readFrame(1, openKey, base, n), 19, 4), wire.BadOffset, errs.ErrWire},
		{"read not last", edit(readFrame(1, openKey, base, n), 2, 0x01), wire.StreamBroken, errs.ErrWire},
		{"read size", build(wire.Header{Op: wire.OpReadRequest, Last: true, MSN: 1}, p[:3]), wire.StreamBroken, errs.ErrWire},
		{"read oversized", build(wire.Header{Op: wire.OpReadRequest, Last: true, MSN: 1}, noise(2*stagingSize)), wire.TooLong, errs.ErrWire},
		{"read key", slices.Concat(readFrame(1, 99, base, n), writeFrame(openKey, base, p)), wire.BadSTag, errs.ErrAccess},
		{"read right", readFrame(1, writeKey, base, n), wire.NoRight, errs.ErrAccess},
		{"read beyond", readFrame(1, openKey, end+1, n), wire.OutOfBounds, errs.ErrRange},
		{"response key", responseFrame(openKey, base, p), wire.TaggedBadSTag, errs.ErrAccess},
		{"response offset", responseFrame(localSTag, 1, p), wire.TaggedOutOfBounds, errs.ErrRange},
		{"response too long", responseFrame(localSTag, 0, noise(n+1)), wire.TaggedOutOfBounds, errs.ErrRange},
		{"response too short", responseFrame(localSTag, 0, p[1:]), wire.StreamBroken, errs.ErrWire},
	}
}

func TestMistakesAreTerminated(t *testing.T) {
	eachMode(t, func(t *testing.T, foreign, crc bool) {
		for _, n := range []int{9, large} {
			all := mistakes(n)
			if foreign {
				piece := func(offset uint64) []byte {
					return build(wire.Header{Op: wire.OpSend, MSN: 1, Offset: offset}, noise(50_001))
				}
				all = append(all,
					mistake{"write closed", writeFrame(closedKey, base, noise(n)), wire.TaggedBadSTag, errs.ErrAccess},
					mistake{"read closed", readFrame(1, closedKey, base, n), wire.BadSTag, errs.ErrAccess},
					mistake{"response empty", responseFrame(localSTag, 0, nil), wire.StreamBroken, errs.ErrWire},
					mistake{"send too long", slices.Concat(piece(0), piece(50_001)), wire.TooLong, errs.ErrWire})
			} else {
				all = append(all,
					mistake{"packet in pieces", edit(sendFrame(1, noise(n)), 2, 0x01), wire.TooLong, errs.ErrWire},
					mistake{"packet too long", sendFrame(1, noise(65535-18)), wire.TooLong, errs.ErrWire})
			}
			if crc {
				damaged := sendFrame(1, noise(n))
				damaged[22]++
				all = append(all, mistake{"CRC", damaged, wire.BadCRC, errs.ErrWire})
			}
			for _, m := range all {
				for _, split := range []int{0, min(frameStart+1, len(m.stream)-1)} {
					r := newRig(t, foreign, crc, mistakeRegion)
					r.Post(provider.Work{Kind: provider.Read, Buf: r.memory[:n]})
					r.Flush()
					_ = r.feed(m.stream[:split])
					err := r.feed(m.stream[split:])
					if got := terminateCause(r.sent()); got != m.cause || !errors.Is(err, m.kind) || !r.fake.shut {
						t.Errorf("%s of %d: sent %v, want %v; failed with %v", m.name, n, got, m.cause, err)
					}
					if !untouched(r.guarded) || len(r.packets)+len(r.done) > 0 {
						t.Errorf("%s of %d had an effect", m.name, n)
					}
				}
			}
		}
	})
}

func TestDamagedWriteInStagingIsNotPlaced(t *testing.T) {
	r := newRig(t, false, true, 100)
	damaged := writeFrame(openKey, base, noise(100))
	damaged[50]++
	if err := r.feed(damaged); !errors.Is(err, errs.ErrWire) || !untouched(r.guarded) {
		t.Errorf("got %v, or the region changed", err)
	}
}

func TestTooManyReads(t *testing.T) {
	r := newRig(t, true, false, large)
	r.fake.room = 0
	for msn := range uint32(maxReads) {
		r.mustFeed(readFrame(msn+1, openKey, base, large))
	}
	if err := r.feed(readFrame(maxReads+1, openKey, base, large)); !errors.Is(err, errs.ErrWire) {
		t.Errorf("got %v", err)
	}
}

func TestForeignVariety(t *testing.T) {
	r := newRig(t, true, true, 65535)
	message, longest := noise(70_000), noise(65535-14)
	r.mustFeed(slices.Concat(
		writeFrame(0, 0, nil), readFrame(1, 0, 0, 0),
		build(wire.Header{Op: wire.OpSendSolicited, MSN: 1}, message[:10]),
		writeFrame(openKey, base, longest),
		build(wire.Header{Op: wire.OpSendSolicited, MSN: 1, Offset: 10}, message[10:65527]),
		build(wire.Header{Op: wire.OpSendSolicited, MSN: 1, Offset: 65527}, message[65527:]),
		build(wire.Header{Op: wire.OpSendSolicited, MSN: 1, Offset: 70_000, Last: true}, nil),
		build(wire.Header{Op: wire.OpSendInvalidate, MSN: 2, STag: openKey, Last: true}, nil)))
	if !slices.EqualFunc(r.packets, [][]byte{message, {}}, bytes.Equal) || !bytes.HasPrefix(r.memory, longest) {
		t.Errorf("%d packets, or the write, are not as sent", len(r.packets))
	}
	want := wire.Header{Op: wire.OpReadResponse, Last: true, STag: 77, Offset: 500}
	if sent := r.sent(); len(sent) != 1 || sent[0].Header != want {
		t.Errorf("the empty read was answered by %+v", sent)
	}
}

func TestEndOfStream(t *testing.T) {
	first := build(wire.Header{Op: wire.OpSend, MSN: 1}, noise(3))
	stream := slices.Concat(first, build(wire.Header{Op: wire.OpSend, MSN: 1, Offset: 3, Last: true}, noise(large)))
	for _, n := range []int{0, 1, 2, 21, len(first), len(first) + frameStart, len(stream) - 4, len(stream) - 1, len(stream)} {
		r := newRig(t, true, false, 1)
		r.fake.end = io.EOF
		if err := r.feed(stream[:n]); !errors.Is(err, errs.ErrPeerLost) || errors.Is(err, io.EOF) != (n == 0 || n == len(stream)) {
			t.Errorf("an end after %d bytes gives %v", n, err)
		}
	}
}

func TestSendErrorHidesNothing(t *testing.T) {
	terminate := build(wire.Header{Op: wire.OpTerminate, Last: true, MSN: 1}, []byte{0x10, 0x01, 0x07, 0})
	for _, c := range []struct {
		sendErr, end error
		last         []byte
		want         error
	}{
		{syscall.ECONNRESET, io.EOF, terminate, errs.ErrRange},
		{syscall.ECONNRESET, io.EOF, nil, syscall.ECONNRESET},
		{syscall.ECONNRESET, nil, nil, errs.ErrPeerLost},
		{syscall.EPIPE, io.EOF, nil, io.EOF},
	} {
		r := newRig(t, false, false, 1)
		r.fake.writeErr, r.fake.end = c.sendErr, c.end
		r.Post(provider.Work{Kind: provider.Write})
		if r.Flush(); r.Arm() {
			t.Error("Arm would sleep through the failure")
		}
		if err := r.feed(slices.Concat(sendFrame(1, noise(9)), c.last)); !errors.Is(err, c.want) || len(r.packets) != 1 {
			t.Errorf("got %d packets and %v, want 1 and %v", len(r.packets), err, c.want)
		}
	}
}

func TestRegionClosesDuringWrite(t *testing.T) {
	for _, crc := range []bool{false, true} {
		r := newRig(t, false, crc, 2*large)
		stream := slices.Concat(build(wire.Header{Op: wire.OpWrite, STag: openKey, Offset: base}, noise(large)),
			writeFrame(openKey, base+large, noise(large)), sendFrame(1, nil))
		r.mustFeed(stream[:wire.TaggedSize+100])
		r.table.Retire(r.keys[openKey])
		r.mustFeed(stream[wire.TaggedSize+100:])
		if !untouched(r.memory[100:]) || !slices.Equal(r.refused, []uint32{openKey}) || len(r.packets) != 1 {
			t.Errorf("CRC %v: refusals %v, %d packets, or the closed region changed", crc, r.refused, len(r.packets))
		}
	}
}

func TestPauseHoldsAHalfReceivedPacket(t *testing.T) {
	r := newRig(t, true, false, 1)
	stream := sendFrame(1, noise(large))
	r.mustFeed(stream[:100])
	r.Pause(true)
	if r.mustFeed(stream[100:]); len(r.packets) != 0 || !r.Arm() {
		t.Fatal("delivered, or would spin, during the pause")
	}
	if r.Pause(false); r.Arm() {
		t.Fatal("Arm would sleep with a packet waiting")
	}
	if r.mustFeed(nil); len(r.packets) != 1 {
		t.Fatal("not delivered after the pause")
	}
}

func TestReceiveCosts(t *testing.T) {
	r := newRig(t, false, false, maxTransfer)
	r.fake.in = sendFrame(1, noise(64))
	if _, _ = r.Poll(); r.fake.reads != 1 || len(r.packets) != 1 {
		t.Errorf("a lone packet took %d reads", r.fake.reads)
	}
	from := newRig(t, false, false, 1)
	from.Post(provider.Work{Kind: provider.Write, Buf: noise(maxTransfer), Target: provider.Target{Key: openKey, Addr: base}})
	from.Flush()
	r.fake.staged = 0
	if r.mustFeed(from.fake.out); r.fake.staged > stagingSize+1024 || !bytes.Equal(r.memory, noise(maxTransfer)) {
		t.Errorf("%d bytes of a long write went through staging, or it is not as sent", r.fake.staged)
	}
}

func TestADamagedFrameIsNotPlaced(t *testing.T) {
	for _, n := range []int{100, large, 60_000} {
		r := newRig(t, false, true, n)
		frame := writeFrame(openKey, base, noise(n))
		frame[len(frame)/2]++
		before := bytes.Clone(r.memory)
		var err error
		for piece := range slices.Chunk(frame, 1448) {
			err = r.feed(piece)
		}
		if !errors.Is(err, errs.ErrWire) || !bytes.Equal(r.memory, before) {
			t.Errorf("a frame of %d bytes gave %v, or changed the region", n, err)
		}
	}
}

func TestARegionThatPeersWriteIsSentWithItsOwnChecksum(t *testing.T) {
	r := newRig(t, false, true, 1)
	region := &memory.Region{Buf: noise(maxTransfer), Access: memory.Atomic}
	r.regions.Add(region)
	r.fake.room = 100
	r.Post(provider.Work{Kind: provider.Write, Buf: region.Buf})
	r.Flush()
	clear(region.Buf)
	if r.fake.room = math.MaxInt; !r.Flush() || len(r.sent()) != 4 { // sent checks each CRC
		t.Errorf("%d frames were sent", len(r.sent()))
	}
}

func FuzzReceive(f *testing.F) {
	for i, m := range mistakes(9) {
		f.Add(m.stream, uint16(i), uint8(i))
	}
	f.Add(slices.Concat(writeFrame(openKey, base, noise(large)), readFrame(1, openKey, base, large), sendFrame(1, noise(large)),
		responseFrame(localSTag, 0, noise(9)), writeFrame(closedKey, base, noise(9))), uint16(999), uint8(4))
	f.Fuzz(func(t *testing.T, stream []byte, step uint16, mode uint8) {
		r := newRig(t, mode&1 != 0, mode&2 != 0, mistakeRegion)
		r.places = mode&4 != 0
		into := bytes.Repeat([]byte{guardByte}, 3*9)
		r.Post(provider.Work{Kind: provider.Read, Buf: into[9:18]})
		r.Flush()
		for piece := range slices.Chunk(stream, int(step)+1) {
			_ = r.feed(piece)
		}
		r.fake.end = io.EOF
		err := r.feed(nil)
		if !errors.Is(err, errs.ErrPeerLost) && !errors.Is(err, errs.ErrWire) && !errors.Is(err, errs.ErrAccess) && !errors.Is(err, errs.ErrRange) {
			t.Fatalf("ended with %v", err)
		}
		if r.checkGuards(); !untouched(into[:9]) || !untouched(into[18:]) || len(r.done) > 1 {
			t.Fatal("the read overran, or completed twice")
		}
		if cause := terminateCause(r.sent()); r.fake.shut != (cause != wire.NoFault) {
			t.Fatalf("sent %v; shut: %v", cause, r.fake.shut)
		}
		r.Close()
	})
}

package iwarp

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/iwarp/wire"
)

// fakeSocket lets a test choose how a stream is cut, and how much may be sent.
type fakeSocket struct {
	in       []byte
	end      error // follows in
	out      []byte
	room     int
	writeErr error

	reads, staged int   // calls of read, and the bytes that they put in staging
	writes        []int // the size of each write
	shut          bool
}

func (s *fakeSocket) read(a, b []byte) (int, error) {
	s.reads++
	if len(s.in) == 0 {
		return 0, s.end
	}
	n := copy(a, s.in)
	m := copy(b, s.in[n:])
	if s.staged += m; b == nil {
		s.staged += n
	}
	s.in = s.in[n+m:]
	return n + m, nil
}

func (s *fakeSocket) write(v [][]byte, _ bool) (n int, err error) {
	if s.writeErr != nil {
		return 0, s.writeErr
	}
	for _, b := range v {
		_ = b[0] // no piece may be empty
		k := min(len(b), s.room)
		s.out, s.room, n = append(s.out, b[:k]...), s.room-k, n+k
	}
	s.writes = append(s.writes, n)
	return n, nil
}

func (*fakeSocket) arm(_, _ bool)                 {}
func (*fakeSocket) segmentSize() int              { return 1448 }
func (s *fakeSocket) closeWrite()                 { s.shut = true }
func (*fakeSocket) unacked() (int, bool)          { return 0, false }
func (*fakeSocket) retries() int                  { return 0 }
func (*fakeSocket) limitUnsent()                  {}
func (*fakeSocket) retryEvery(time.Duration) bool { return false }
func (*fakeSocket) reset()                        {}
func (*fakeSocket) close()                        {}

// recorder is a sink that keeps what it is given.
type recorder struct {
	table   *memory.Table
	keys    map[uint32]*memory.Region // fixed keys, which a fuzzer can find
	places  bool
	placing []byte
	packets [][]byte
	done    []error
	refused []uint32
}

func (r *recorder) Packet(p []byte) bool {
	r.packets = append(r.packets, append([]byte{}, p...))
	return true
}

func (r *recorder) Place(head []byte, rest int) []byte {
	if !r.places {
		return nil
	}
	r.placing = slices.Concat(head, make([]byte, rest))
	return r.placing[len(head):]
}

func (r *recorder) Placed() bool             { return r.Packet(r.placing) }
func (r *recorder) Done(_ uint32, err error) { r.done = append(r.done, err) }
func (r *recorder) Refused(key uint32)       { r.refused = append(r.refused, key) }

func (r *recorder) Region(key uint32) (*memory.Region, memory.Verdict) {
	if region := r.keys[key]; region != nil {
		return region, memory.OK
	}
	return nil, memory.BadKey
}

const (
	openKey, readKey, writeKey, closedKey = 10, 11, 12, 13

	base      = 0x1000
	guardSize = 64
	guardByte = 0xa5
)

// rig is a QP on a fake socket, with regions of each kind over the same guarded memory.
type rig struct {
	*qp
	recorder
	t       testing.TB
	fake    *fakeSocket
	guarded []byte
	memory  []byte
}

func newRig(t testing.TB, foreign, crc bool, size int) *rig {
	r := &rig{t: t, fake: &fakeSocket{room: math.MaxInt}, guarded: bytes.Repeat([]byte{guardByte}, size+2*guardSize)}
	r.memory = r.guarded[guardSize : guardSize+size]
	r.table, r.keys = memory.NewTable(), map[uint32]*memory.Region{}
	for key, access := range map[uint32]memory.Access{
		openKey: memory.AllAccess, readKey: memory.Read, writeKey: memory.Write, closedKey: memory.AllAccess,
	} {
		region := &memory.Region{Buf: r.memory, Access: access}
		r.table.Add(region)
		region.Key, region.Base, r.keys[key] = key, base, region
	}
	r.table.Retire(r.keys[closedKey])
	terms := terms{info: provider.Info{CRC: crc}, foreign: foreign, readDepth: maxReads, maxMessage: 100_000}
	r.qp = newQP(r.fake, make(chan struct{}, 1), terms, memory.NewTable())
	r.stopTimer()
	r.held = false
	r.Bind(&r.recorder)
	return r
}

// feed polls until b is used up or the QP waits, and returns Poll's error.
func (r *rig) feed(b []byte) error {
	r.fake.in = slices.Concat(r.fake.in, b)
	for {
		if activity, err := r.Poll(); err != nil || activity == 0 {
			return err
		}
	}
}

func (r *rig) mustFeed(b []byte) {
	if err := r.feed(b); err != nil {
		r.t.Helper()
		r.t.Fatal(err)
	}
}

func untouched(b []byte) bool { return bytes.Count(b, []byte{guardByte}) == len(b) }

func (r *rig) checkGuards() {
	if !untouched(r.guarded[:guardSize]) || !untouched(r.guarded[guardSize+len(r.memory):]) {
		r.t.Fatal("a byte outside the region changed")
	}
}

type frame struct {
	wire.Header
	payload []byte
}

// sent parses what the QP has sent, which must be whole and sound frames.
func (r *rig) sent() []frame { return parseFrames(r.t, r.fake.out, r.crc) }

func parseFrames(t testing.TB, b []byte, crc bool) (frames []frame) {
	t.Helper()
	for len(b) > 0 {
		if len(b) < wire.LengthSize || len(b) < wire.FrameSize(b) {
			t.Fatalf("the stream ends %d bytes into a frame", len(b))
		}
		var f frame
		size := wire.FrameSize(b)
		n, fault := f.Parse(b[:size])
		if fault != wire.NoFault || crc && !wire.Intact(b[:size]) || f.Size()+n-wire.LengthSize > wire.MaxSegment {
			t.Fatalf("frame %d of %d bytes is bad: %v", len(frames), size, fault)
		}
		f.payload = b[f.Size():][:n]
		frames, b = append(frames, f), b[size:]
	}
	return frames
}

// terminateCause returns the cause in the Terminate that ends frames, or NoFault.
func terminateCause(frames []frame) wire.Cause {
	if len(frames) == 0 || frames[len(frames)-1].Op != wire.OpTerminate {
		return wire.NoFault
	}
	c, _ := wire.ParseTerminate(frames[len(frames)-1].payload)
	return c
}

// Frames for tests always have a CRC, which is ignored unless it was negotiated.
func build(h wire.Header, payload []byte) []byte { return wire.AppendFrame(nil, &h, payload, true) }

func sendFrame(msn uint32, p []byte) []byte {
	return build(wire.Header{Op: wire.OpSend, Last: true, MSN: msn}, p)
}

func writeFrame(key uint32, addr uint64, p []byte) []byte {
	return build(wire.Header{Op: wire.OpWrite, Last: true, STag: key, Offset: addr}, p)
}

func readFrame(msn, key uint32, addr uint64, n int) []byte {
	r := wire.ReadRequest{SinkSTag: 77, SinkOffset: 500, Size: uint32(n), SourceSTag: key, SourceOffset: addr}
	return build(wire.Header{Op: wire.OpReadRequest, Last: true, MSN: msn}, r.Append(nil))
}

func responseFrame(key uint32, offset uint64, p []byte) []byte {
	return build(wire.Header{Op: wire.OpReadResponse, Last: true, STag: key, Offset: offset}, p)
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8)}).Read(b)
	return b
}

// eachMode runs f between weft programs and with a foreign peer, with and without the CRC.
func eachMode(t *testing.T, f func(t *testing.T, foreign, crc bool)) {
	for i, name := range []string{"Weft", "WeftCRC", "Foreign", "ForeignCRC"} {
		t.Run(name, func(t *testing.T) { f(t, i&2 != 0, i&1 != 0) })
	}
}

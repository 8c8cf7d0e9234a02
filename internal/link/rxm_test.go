package link

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/inbox"
	lf "github.com/weft/weft/internal/libfabric"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wire/rxm"
	"github.com/weft/weft/internal/work"
)

// rxmVictim is an endpoint with one rxm peer that a test speaks for.
type rxmVictim struct {
	*bench
	line
	e       *hub
	log     strings.Builder
	lent    lf.Buffer // what its offer names
	credits int       // that it has, if they are counted
}

// Its operations, by their IDs and by their ids on the wire.
const (
	idAnyRecv, idOffer    = 1, 4
	wireOffer, wireAtomic = 1, 2
)

const (
	offerSize         = 8*rxm.MinEagerLimit + 1 // the least that goes by rendezvous
	peerPort, peerPID = 1, 77
	untagged          = 1<<64 - 1
	maxReplies        = 4096
)

func newRxmVictim(t testing.TB, write, counting bool) *rxmVictim {
	v, qp := &rxmVictim{credits: 1}, newScriptQP()
	v.bench = newBench(t, slog.New(slog.NewTextHandler(&v.log, nil)))
	v.e = v.hub(&rxm.Protocol{EagerLimit: rxm.MinEagerLimit, RendezvousWrite: write})
	terms := termsOf(qp)
	if terms.Info.Eager, terms.Endpoint.ID = rxm.MinEagerLimit, peerPID; counting {
		terms.PeerReceives = 1
	}
	v.line = v.e.admit(peerPort, qp, terms)
	v.say(lf.Header{Type: lf.Credit, Control: 1000}, nil)
	v.post(v.e, work.Request{Kind: work.Recv})
	v.post(v.peer, work.Request{Kind: work.Recv, Tag: 1})
	v.post(v.e, work.Request{Kind: work.Notice})
	v.post(v.peer, work.Request{Kind: work.Send, Tag: 3, Buf: v.buffer(offerSize)})
	v.post(v.peer, work.Request{Kind: work.FetchAdd, Remote: packet.Remote{Known: true, Len: cell, Access: memory.AllAccess}})
	ids := map[lf.Type]uint64{}
	for _, b := range v.hear() {
		var h lf.Header
		body, err := h.Parse(b)
		must(t, err)
		if ids[h.Type] = h.ID; h.Type == lf.Rendezvous {
			list, err := lf.ParseList(body)
			must(t, err)
			v.lent = list.Buffers[0]
		}
	}
	if ids[lf.Rendezvous] != wireOffer || ids[lf.AtomicRequest] != wireAtomic {
		t.Fatalf("the ids on the wire are %v", ids)
	}
	return v
}

func (v *rxmVictim) end() { v.e.end() }

func (v *rxmVictim) hear(packets ...[]byte) [][]byte {
	answers := v.exchange(packets...)
	v.credits -= len(answers)
	return answers
}

// say feeds a packet, and returns the answers.
func (v *rxmVictim) say(h lf.Header, body []byte) [][]byte {
	if v.hear(); h.Type == lf.Credit {
		v.credits += int(h.Control)
	}
	return v.hear(append(h.Append(nil), body...))
}

// spendCredit leaves the victim only the credit that it keeps for returning credit.
func (v *rxmVictim) spendCredit() {
	for v.hear(); v.credits > 1; v.hear() {
		must(v.TB, v.peer.Send(v.Context(), 0, nil))
	}
}

func listOf(n uint64) []byte {
	l := lf.One(lf.Buffer{Addr: 0x1000, Len: n, Key: 9})
	return l.Append(nil)
}

type said struct {
	lf.Header
	body []byte
}

func segmentOf(place, size uint64, n uint16) said {
	return said{lf.Header{Type: lf.Segment, Op: lf.OpTagged, Control: place, Size: size, SegmentLen: n}, make([]byte, n)}
}

func offerOf(tag uint64) said {
	return said{lf.Header{Type: lf.Rendezvous, Op: lf.OpTagged, Tag: tag, Size: 1000}, listOf(1000)}
}

func TestBrokenRxmEndsTheLink(t *testing.T) {
	first := segmentOf(lf.First, 10, 4)
	for name, script := range map[string][]said{
		"unknown type":             {{Header: lf.Header{Type: 9}}},
		"size beyond the packet":   {{Header: lf.Header{Size: 1}}},
		"stray segment":            {segmentOf(lf.Middle, 10, 4)},
		"two first segments":       {first, first},
		"segments beyond the size": {first, segmentOf(lf.Last, 10, 7)},
		"an early last segment":    {first, segmentOf(lf.Last, 10, 5)},
		"boundless segments":       {segmentOf(lf.First, 1<<40, 4)},
		"offer beyond its list":    {{lf.Header{Type: lf.Rendezvous, Size: 11}, listOf(10)}},
		"two offers with one id":   {offerOf(0), offerOf(1)},
		"read of an atomic":        {{Header: lf.Header{Type: lf.ReadDone, ID: wireAtomic}}},
		"id beyond 32 bits":        {{Header: lf.Header{Type: lf.ReadDone, ID: 1<<32 | wireOffer}}},
		"target with no list":      {{Header: lf.Header{Type: lf.WriteTarget, ID: wireOffer}}},
		"stray write done":         {{Header: lf.Header{Type: lf.WriteDone}}},
		"result for a send":        {{lf.Header{Type: lf.AtomicResponse, ID: wireOffer}, lf.AppendResponse(nil, 0, make([]byte, 8))}},
		"result of a wrong size":   {{lf.Header{Type: lf.AtomicResponse, ID: wireAtomic}, lf.AppendResponse(nil, 0, make([]byte, 9))}},
		"packets beyond credit":    slices.Repeat([]said{{lf.Header{Size: 200}, make([]byte, 200)}}, 2000),
	} {
		t.Run(name, func(t *testing.T) {
			v := newRxmVictim(t, true, true)
			defer v.end()
			for _, p := range script {
				v.say(p.Header, p.body)
			}
			if v.wantBroken(t); v.completions(idAnyRecv) != 0 {
				t.Error("a receive from anyone was affected")
			}
		})
	}
}

func TestRxmKeepsAHeldPeersLastCreditForCredit(t *testing.T) {
	for name, send := range map[string]func(v *rxmVictim){
		"messages": func(v *rxmVictim) { v.say(lf.Header{Size: 200}, make([]byte, 200)) },
		"notices": func(v *rxmVictim) {
			v.with(func() { v.qp.sink.(*rxm.Wire).Notified(0, 0) })
			v.hear()
		},
	} {
		t.Run(name, func(t *testing.T) {
			v := newRxmVictim(t, true, true)
			defer v.end()
			v.say(lf.Header{Type: lf.Credit, Control: 1 << 30}, nil)
			for range 2 * inbox.Notices {
				send(v)
			}
			v.wantBroken(t)
		})
	}
}

// Libfabric crashes if it closes with a credit packet unread, so none may follow an answer.
func TestRxmReturnsCreditAheadOfItsAnswers(t *testing.T) {
	v := newRxmVictim(t, true, true)
	defer v.end()
	var ahead int
	for round := range 200 {
		if got := v.say(lf.Header{Tag: 9}, nil); len(got) > 0 {
			t.Fatalf("round %d: a request that nothing had answered got %d packets", round, len(got))
		}
		must(t, v.peer.Send(v.Context(), 0, nil))
		got := v.hear()
		var last lf.Header
		if _, err := last.Parse(got[len(got)-1]); err != nil || last.Type == lf.Credit {
			t.Fatalf("round %d: the last packet is %+v (%v)", round, last, err)
		}
		ahead += len(got) - 1
	}
	if ahead == 0 {
		t.Error("no credit came back")
	}
}

func TestRxmGivesNoEarlyCreditToAHeldPeerOrWithItsLast(t *testing.T) {
	for name, prepare := range map[string]func(v *rxmVictim){
		"held": func(v *rxmVictim) {
			for w := v.qp.sink.(*rxm.Wire); !w.Holding; {
				v.say(lf.Header{Tag: 9, Size: 200}, make([]byte, 200))
			}
		},
		"last": func(v *rxmVictim) {
			v.spendCredit()
			v.say(lf.Header{Type: lf.Credit, Control: 1}, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			v := newRxmVictim(t, true, true)
			defer v.end()
			prepare(v)
			for range 16 {
				v.say(lf.Header{Tag: 9}, nil)
			}
			must(t, v.peer.Send(v.Context(), 0, nil))
			if got := v.hear(); len(got) != 1 {
				t.Errorf("%d packets carried one message", len(got))
			}
		})
	}
}

func TestRxmSpendsNoMemoryOnAMessagesClaimedSize(t *testing.T) {
	v := newRxmVictim(t, true, true)
	defer v.end()
	const messages = 16
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for id := range uint64(messages) {
		first := segmentOf(lf.First, 1<<30, 1)
		first.ID, first.Tag = id, 9
		v.say(first.Header, first.body)
	}
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > messages*inbox.MinWindow/4 {
		t.Errorf("%d bytes of messages took %d bytes of memory", messages, after.TotalAlloc-before.TotalAlloc)
	}
	must(t, v.cause())
}

func TestRxmPausesAPeerWithoutCredits(t *testing.T) {
	v := newRxmVictim(t, false, false)
	defer v.end()
	n := 0
	for paused := false; !paused; v.with(func() { paused = v.qp.paused }) {
		if n++; n > 1000 || len(v.say(lf.Header{Size: 200}, make([]byte, 200))) > 0 {
			t.Fatalf("after %d messages it has sent credit, or has not paused", n)
		}
	}
	for range n {
		if _, err := v.e.Recv(t.Context(), make([]byte, 200), nil, untagged, 0); err != nil {
			t.Fatal(err)
		}
	}
	v.with(func() {
		if v.qp.paused {
			t.Error("it is still paused")
		}
	})
}

func TestRxmLendsOneBufferForOneOperation(t *testing.T) {
	v := newRxmVictim(t, false, true)
	defer v.end()
	check := func(when string, b lf.Buffer, need memory.Access, want bool) {
		r, verdict := v.qp.sink.Region(uint32(b.Key))
		if verdict == memory.OK {
			_, verdict = r.Slice(b.Addr, b.Len, need)
		}
		if (verdict == memory.OK) != want {
			t.Errorf("%s: verdict %d", when, verdict)
		}
	}
	lent := v.lent
	v.with(func() {
		check("a read", lent, memory.Read, true)
		check("a write", lent, memory.Write, false)
		check("a longer read", lf.Buffer{Addr: lent.Addr, Len: offerSize + 1, Key: lent.Key}, memory.Read, false)
		if _, verdict := v.host.Regions.Lookup(uint32(lent.Key)); verdict == memory.OK {
			t.Error("other peers can name it")
		}
	})
	v.say(lf.Header{Type: lf.ReadDone, ID: wireOffer}, nil)
	v.with(func() { check("a late read", lent, memory.Read, false) })
}

func TestRxmSendWaitsUntilItCanSayThatItHasWritten(t *testing.T) {
	v := newRxmVictim(t, false, true)
	defer v.end()
	v.spendCredit()
	v.say(lf.Header{Type: lf.WriteTarget, ID: wireOffer}, listOf(cell))
	if v.completions(idOffer) != 0 {
		t.Fatal("the send has completed, and the peer cannot know of its data")
	}
	got := v.say(lf.Header{Type: lf.Credit, Control: 10}, nil)
	if v.completions(idOffer) != 1 || len(got) != 1 || lf.Type(got[0][1]) != lf.WriteDone {
		t.Errorf("with credit it completed %d times, and sent %x", v.completions(idOffer), got)
	}
}

func TestRxmSaysThatItHasWrittenOnlyWhenTheWriteHasCompleted(t *testing.T) {
	v := newRxmVictim(t, false, true)
	defer v.end()
	v.with(func() { v.qp.stuck = true })
	if got := v.say(lf.Header{Type: lf.WriteTarget, ID: wireOffer}, listOf(8)); len(got) != 0 {
		t.Fatalf("it sent %x while its write was under way", got)
	}
	v.with(func() { v.qp.sink.Done(wireOffer, nil) })
	if got := v.hear(); v.completions(idOffer) != 1 || len(got) != 1 || lf.Type(got[0][1]) != lf.WriteDone {
		t.Errorf("after the write it completed %d times, and sent %x", v.completions(idOffer), got)
	}
}

func TestRxmBoundsTheRepliesThatWaitForCredit(t *testing.T) {
	v := newRxmVictim(t, false, true)
	defer v.end()
	v.spendCredit()
	cq, offer := work.NewCQ(0), offerOf(99)
	const offers = maxReplies + 100
	for range offers {
		for v.credits == 0 {
			v.say(lf.Header{Type: lf.Credit, Control: 1}, nil) // enough to return credit, and no more
		}
		if _, err := v.e.Post(nil, cq, []work.Request{{Kind: work.Recv, Tag: offer.Tag}}); err != nil {
			t.Fatal(err)
		}
		v.say(offer.Header, offer.body)
	}
	if n := cq.Poll(make([]work.Completion, offers)); n != maxReplies {
		t.Errorf("%d messages have been fetched, each with a reply that waits", n)
	}
	answers := v.say(lf.Header{Type: lf.Credit, Control: 2 * offers}, nil)
	if n := len(slices.DeleteFunc(answers, func(b []byte) bool { return lf.Type(b[1]) != lf.ReadDone })); n != offers {
		t.Errorf("with credit, %d of %d offers were answered", n, offers)
	}
}

func TestRxmCloseReportsWhatHasNotLeft(t *testing.T) {
	v := newRxmVictim(t, false, false)
	defer v.end()
	v.say(lf.Header{Type: lf.ReadDone, ID: wireOffer}, nil)
	v.say(lf.Header{Type: lf.AtomicResponse, ID: wireAtomic}, lf.AppendResponse(nil, 0, make([]byte, 8)))
	if err := v.peer.Send(t.Context(), 0, nil); err != nil {
		t.Fatal(err)
	}
	v.with(func() { v.qp.stuck, v.host.CloseTimeout = true, time.Millisecond })
	if err := v.peer.Close(); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestRxmServesAtomics(t *testing.T) {
	v := newRxmVictim(t, false, false)
	defer v.end()
	clear(v.region.Buf)
	at := func(off, n uint64) lf.Buffer {
		return lf.Buffer{Addr: v.region.Base + off, Len: n, Key: uint64(v.region.Key)}
	}
	values := func(vs ...uint64) []byte {
		b, _ := binary.Append(nil, binary.LittleEndian, vs) // numbers always encode
		return b
	}
	for i, c := range []struct {
		op       lf.Op
		datatype memory.Datatype
		second   lf.Buffer
		status   lf.Status
		earlier  []byte
	}{
		{lf.OpAtomic, memory.Uint64, at(64, 2), 0, nil},
		{lf.OpFetchAtomic, memory.Int64, at(cell-8, 2), lf.Refused, nil},
		{lf.OpFetchAtomic, memory.Int64, at(4, 2), lf.Invalid, nil},
		{lf.OpFetchAtomic, 9, at(64, 2), lf.Unsupported, nil},
		{lf.OpFetchAtomic, memory.Int64, at(64, 2), 0, values(1, 2, 3)},
	} {
		a := lf.Atomic{Datatype: c.datatype, Operation: memory.Sum, Operands: values(1, 2, 3), Targets: lf.List{N: 2, Buffers: [4]lf.Buffer{at(0, 1), c.second}}}
		got := v.say(lf.Header{Type: lf.AtomicRequest, Op: c.op, ID: 1 << 50, Tag: a.Tag()}, a.Append(nil))
		want := lf.Header{Type: lf.AtomicResponse, Op: c.op, ID: 1 << 50, Tag: uint64(c.datatype) | 2<<8, Size: uint64(8 + len(c.earlier))}
		if len(got) != 1 || !bytes.Equal(got[0], lf.AppendResponse(want.Append(nil), c.status, c.earlier)) {
			t.Errorf("request %d was answered with %x", i, got)
		}
	}
}

func TestRxmNamesTheRendezvousSetting(t *testing.T) {
	for write, cause := range map[bool]error{false: errs.ErrAccess, true: errors.Join(errs.ErrPeerLost, io.EOF)} {
		v := newRxmVictim(t, write, true)
		v.with(func() { v.qp.deaf = true })
		v.say(offerOf(1).Header, offerOf(1).body)
		v.with(func() { v.qp.err = cause })
		if err := v.cause(); !strings.Contains(err.Error(), "FI_OFI_RXM_USE_RNDV_WRITE") || errors.Is(err, io.EOF) {
			t.Errorf("with RendezvousWrite %v: %v", write, err)
		}
		v.end()
	}
}

func TestRxmLearnsTheRendezvousFromAnAnswer(t *testing.T) {
	for _, c := range []struct{ configured, peerWrites, offersFirst, warns bool }{
		{false, true, false, false}, {true, false, false, false}, {false, true, true, true}, {false, false, true, false},
	} {
		v := newRxmVictim(t, c.configured, true)
		if c.offersFirst {
			v.say(offerOf(0).Header, offerOf(0).body)
		}
		want := map[bool]lf.Type{false: lf.ReadDone, true: lf.WriteTarget}[c.peerWrites]
		v.say(lf.Header{Type: want, ID: wireOffer}, listOf(cell))
		if got := v.say(offerOf(1).Header, offerOf(1).body); len(got) != 1 || lf.Type(got[0][1]) != want {
			t.Errorf("%+v: an offer was answered with %x", c, got)
		}
		v.end()
		if strings.Contains(v.log.String(), "FI_OFI_RXM_USE_RNDV_WRITE") != c.warns {
			t.Errorf("%+v: the log has %q", c, v.log.String())
		}
	}
}

func TestRxmTellsARestartByItsProcessID(t *testing.T) {
	v := newRxmVictim(t, false, true)
	defer v.end()
	v.with(func() { v.peer.named = true })
	_, err := v.e.called(peerPort, 1, peerPID, 0)
	v.with(func() {
		if !errors.Is(err, handshake.ErrCrossed) || v.cause() != nil || v.qp.probes != 1 {
			t.Errorf("the same id: %v, with the link at %v after %d probes", err, v.cause(), v.qp.probes)
		}
	})
	l, err := v.e.called(peerPort, -1, peerPID+1, 0)
	if err != nil || !errors.Is(v.cause(), errs.ErrPeerLost) {
		t.Fatalf("another id: %v, with the link at %v", err, v.cause())
	}
	cancelled := false
	l.with(func() { l.cancelDial, l.reached = func() { cancelled = true }, true }) // as if this side had dialled
	if _, err := v.e.called(peerPort, -1, 1, 0); !errors.Is(err, handshake.ErrCrossed) || cancelled {
		t.Errorf("a crossing dial from a lower address: %v", err)
	}
	if got, err := v.e.called(peerPort, 1, 1, 0); got != l || !cancelled || l.cancelDial != nil {
		t.Errorf("a crossing dial from a higher address: %v", err)
	}
}

func TestRxmNamesTheBufferSize(t *testing.T) {
	e := newBench(t, nil).hub(&rxm.Protocol{EagerLimit: 4096})
	defer e.Close()
	stock, err := e.fabric.Listen("", provider.Options{Foreign: true})
	must(t, err)
	defer stock.Close()
	go func() {
		for _, crossed := range []bool{true, false} {
			if r, err := stock.Next(t.Context()); err == nil {
				r.Reject(lf.AppendData(nil, lf.AppendReject(nil, crossed)))
			}
		}
	}()
	peer, err := e.Peer(stock.Addr().String())
	if err == nil {
		err = peer.Send(t.Context(), 0, nil)
	}
	if !errors.Is(err, errs.ErrRejected) || !strings.Contains(err.Error(), "FI_OFI_RXM_BUFFER_SIZE") || !strings.Contains(err.Error(), "4096") {
		t.Errorf("got %v", err)
	}
}

// FuzzRxm is FuzzLink for an rxm peer. A packet takes eight bytes: its type, op, id,
// place or credit, size, tag, a length, and where an atomic aims.
func FuzzRxm(f *testing.F) {
	f.Add(true, true, []byte{2, 1, 1, 0, 200, 0, 200, 0, 8, 0, 1, 0, 0, 0, 0, 0, 7, 0, wireOffer, 0, 0, 0, 50, 0})
	f.Add(false, true, []byte{1, 1, 1, 1, 200, 1, 100, 0, 2, 1, 1, 0, 9, 0, 9, 0, 1, 1, 1, 3, 0, 0, 100, 0, 3, 0, wireOffer, 0, 0, 0, 0, 0})
	f.Add(false, false, []byte{4, 7, 1, 0, 0, 2, 2, 112, 5, 7, wireAtomic, 0, 0, 0, 8, 0, 0, 1, 0, 0, 200, 0, 200, 0, 1, 0, 1, 1, 255, 0, 9, 0})
	f.Fuzz(func(t *testing.T, write, counting bool, b []byte) {
		v := newRxmVictim(t, write, counting)
		defer v.end()
		word := func(b byte) uint64 {
			if b >= 252 {
				return []uint64{1<<64 - 1, 1<<63 - 1, 1 << 32, inbox.MaxWindow}[b-252]
			}
			return uint64(b)
		}
		for ; len(b) >= 8; b = b[8:] {
			h := lf.Header{Type: lf.Type(b[0]), Op: lf.Op(b[1]), ID: word(b[2]), Control: word(b[3]), Size: word(b[4]), Tag: word(b[5]), SegmentLen: uint16(b[6])}
			body := make([]byte, b[6])
			switch h.Type { // the rest have plain bytes
			case lf.Rendezvous, lf.WriteTarget:
				body = listOf(word(b[6]))
			case lf.AtomicRequest:
				a := lf.Atomic{Datatype: memory.Uint64, Operation: memory.Operation(b[5]), Operands: make([]byte, 256),
					Targets: lf.One(lf.Buffer{Addr: v.region.Base + word(b[7]), Len: word(b[6]), Key: uint64(v.region.Key) + word(b[4])})}
				h.Tag, body = a.Tag(), a.Append(nil)
			case lf.AtomicResponse:
				body = lf.AppendResponse(nil, lf.Status(b[7]), body)
			}
			v.say(h, body)
		}
	})
}

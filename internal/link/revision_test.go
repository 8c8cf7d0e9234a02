package link

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wire/native"
	"github.com/weft/weft/internal/work"
)

// streamQP is a scriptQP that passes for TCP, on which alone a window widens.
type streamQP struct{ *scriptQP }

func (streamQP) Queued() uint64                { return 0 }
func (streamQP) Acked() (uint64, bool)         { return 0, false }
func (streamQP) Bulk() uint64                  { return 0 }
func (streamQP) Retries() int                  { return 0 }
func (streamQP) Reading() int                  { return 0 }
func (streamQP) RetryEvery(time.Duration) bool { return false }
func (streamQP) CloseWrite()                   {}
func (streamQP) Reset()                        {}

func (q streamQP) Extend(n int) []byte {
	if len(q.out) == 0 {
		return nil
	}
	last := &q.out[len(q.out)-1]
	*last = append(*last, make([]byte, n)...)
	return *last
}

var _ provider.Stream = streamQP{}

const (
	theCall = 1 // the ID of a caller's call
	widest  = 4 * inbox.MinWindow
)

// caller is a Conn whose peer is far away and has revision 1, with a call outstanding.
type caller struct {
	victim
	ref    uint64 // the call's
	answer []byte
}

func newCaller(t testing.TB) *caller {
	b, qp := newBench(t, nil), newScriptQP()
	b.host.env.Widest = widest
	terms := termsOf(streamQP{qp})
	terms.PeerRevision, terms.Far = 1, true
	conn, err := b.host.Connect(native.Protocol{}, terms)
	must(t, err)
	c := &caller{victim: victim{b, line{&conn.link, qp}, conn}, answer: b.buffer(cell)}
	copy(c.answer, bytes.Repeat([]byte{private}, cell))
	b.post(conn, work.Request{Kind: work.Call, Buf: []byte{}, Answer: c.answer})
	s := sent(c.exchange())
	if p := s.one(t, packet.Message); p.Flags != packet.FlagRequest {
		t.Fatalf("the request is %+v", p)
	}
	c.ref = binary.LittleEndian.Uint64(s[0][packet.HeaderSize:])
	return c
}

// flagged encodes p with some flags, and a payload of words.
func flagged(p packet.Packet, flags uint8, words ...uint64) []byte {
	p.Flags = flags
	b := encode(p, 0)
	for _, w := range words {
		b = binary.LittleEndian.AppendUint64(b, w)
	}
	return b
}

// take returns the outcome of an operation that must complete at once.
func (c *caller) take(k work.Kind) work.Completion {
	c.Helper()
	r := work.Request{Kind: k}
	if k != work.Recv {
		r.Buf = []byte{}
	}
	c.post(c.c, r)
	id := len(c.bufs)
	if c.completions(id) != 1 {
		c.Fatalf("the %v did not complete: %v", k, c.cause())
	}
	return c.done[id][0]
}

// widened has the peer send enough to be given a wide window, and returns the difference.
func (c *caller) widened() uint64 {
	c.Helper()
	for range inbox.MinWindow / provider.MinPacket {
		c.post(c.c, work.Request{Kind: work.Discard, Buf: []byte{}})
		if found := c.feed(pk(packet.Message, 0), provider.MinPacket-packet.HeaderSize).all(packet.Widen); len(found) > 0 {
			return found[0].W[0]
		}
	}
	c.Fatal("the window was not widened")
	return 0
}

func TestSenselessEnvelopesEndTheLink(t *testing.T) {
	const data, request, answer = packet.FlagData, packet.FlagRequest, packet.FlagAnswer
	for kind, first := range map[string]packet.Packet{"message": pk(packet.Message, 0), "tagged": pk(packet.Tagged, 0, 0), "start": pk(packet.Start, 1, 1000, 10)} {
		short := func(flags uint8, words ...uint64) []byte {
			b := flagged(first, flags, words...)
			return b[:len(b)-1]
		}
		for name, b := range map[string][]byte{
			"no word":               flagged(first, data),
			"short word":            short(data, 7),
			"no request number":     flagged(first, request),
			"short request number":  short(request, 7),
			"no answer number":      flagged(first, answer),
			"short answer number":   short(answer, 7),
			"one word for two":      flagged(first, data|request, 7),
			"request 0":             flagged(first, request, 0),
			"answer 0":              flagged(first, data|answer, 7, 0),
			"request with a claim":  flagged(first, request, work.ClaimBit|7),
			"answer beyond 48 bits": flagged(first, answer, 1<<48|7),
			"answer to confirm":     flagged(first, answer|packet.FlagConfirm, 7),
		} {
			t.Run(kind+"/"+name, func(t *testing.T) {
				c := newCaller(t)
				defer c.end()
				c.exchange(b)
				if c.wantBroken(t); c.completions(theCall) != 1 || c.done[theCall][0].Err == nil {
					t.Errorf("the call: %+v", c.done[theCall])
				}
			})
		}
	}
}

func TestUnfinishedAnswersToNoCallUseUpCredit(t *testing.T) {
	c := newCaller(t)
	defer c.end()
	for id := range uint32(widest / inbox.MessageCost) {
		c.exchange(flagged(pk(packet.Start, id+1, 1000, 1), packet.FlagAnswer, c.ref+1))
	}
	c.wantBroken(t)
}

func TestOnlyItsAnswerEndsACall(t *testing.T) {
	c, message := newCaller(t), pk(packet.Message, 0)
	defer c.end()
	c.exchange(flagged(message, packet.FlagAnswer, c.ref+1), flagged(message, packet.FlagData, c.ref), flagged(message, packet.FlagRequest|packet.FlagAnswer, c.ref))
	if got := c.take(work.Recv); got.Data != c.ref || !got.HasData || got.N != 0 || got.Ref != (work.Ref{}) {
		t.Errorf("a message with the call's number as its word came as %+v", got)
	}
	if got := c.take(work.Recv); got.Ref.Number() != c.ref || c.completions(theCall) != 0 {
		t.Errorf("a request with the call's number came as %+v, and the call has %+v", got, c.done[theCall])
	}
	right := flagged(message, packet.FlagData|packet.FlagAnswer, 7, c.ref, 9)
	c.exchange(right, right)
	if c.completions(theCall) != 1 || c.done[theCall][0].N != 8 || c.done[theCall][0].Data != 7 || c.answer[0] != 9 {
		t.Errorf("the call: %+v", c.done[theCall])
	}
	c.post(c.c, work.Request{Kind: work.Recv})
	if c.completions(len(c.bufs)) != 0 || c.cause() != nil {
		t.Errorf("a stray answer was kept for a receive, or ended the link: %v", c.cause())
	}
}

func TestAStrayAnswerIsNotFetched(t *testing.T) {
	c := newCaller(t)
	defer c.end()
	s := sent(c.exchange(flagged(pk(packet.Start, 1, math.MaxInt, 8), packet.FlagAnswer, c.ref+1)))
	if want := s.one(t, packet.Want); want.W[1] != 0 || c.completions(theCall) != 0 {
		t.Errorf("it asked for %+v, and the call has %+v", want, c.done[theCall])
	}
}

func TestHeadsGoByTheirIDs(t *testing.T) {
	c := newCaller(t)
	defer c.end()
	c.exchange(flagged(pk(packet.Start, 1, 16, 16), 0), flagged(pk(packet.Start, 2, 16, 16), 0),
		flagged(pk(packet.Head, 1), 0, 10), flagged(pk(packet.Head, 2), 0, 20), flagged(pk(packet.Head, 1, 8), 0, 11), flagged(pk(packet.Head, 2, 8), 0, 21))
	for _, want := range []byte{10, 20} {
		if got, b := c.take(work.Recv), c.bufs[len(c.bufs)]; got.N != 16 || b[0] != want || b[8] != want+1 {
			t.Errorf("message %d came as %+v, %x", want, got, b[:16])
		}
	}
}

func TestBrokenHeadsAndWindowsEndTheLink(t *testing.T) {
	first, second := pk(packet.Start, 1, 1000, 8), pk(packet.Start, 2, 1000, 8)
	for name, script := range map[string][]packet.Packet{
		"head of no message":         {first, pk(packet.Head, 2)},
		"head at another's offset":   {first, second, pk(packet.Head, 1), pk(packet.Head, 2, 4)},
		"head beyond its end":        {first, second, pk(packet.Head, 1), pk(packet.Head, 1, 4), pk(packet.Head, 1, 8)},
		"head after a withdrawal":    {first, second, pk(packet.Withdraw, 1), pk(packet.Head, 1)},
		"two starts with one id":     {first, second, first},
		"wide head with no widening": {pk(packet.Start, 1, widest, widest/4)},
		"boundless widening":         {pk(packet.Widen, 0, 1<<63)},
		"widenings beyond the limit": {pk(packet.Widen, 0, inbox.MaxWindow-inbox.MinWindow), pk(packet.Widen, 0, 1)},
		"credit beyond a widening":   {pk(packet.Widen, 0, inbox.MaxWindow-inbox.MinWindow), pk(packet.Credit, 0, inbox.MinWindow)},
		"narrowing with no widening": {pk(packet.Narrow, 0, 1)},
		"negative narrowing":         {pk(packet.Narrow, 0, math.MaxUint64)},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCaller(t)
			defer c.end()
			c.breaksAtLast(t, script, 4)
		})
	}
}

func TestAWideWindowIsHeldToItsSize(t *testing.T) {
	const more = widest - inbox.MinWindow
	wide := pk(packet.Start, 1, widest, widest/2)
	for name, script := range map[string][]packet.Packet{
		"a head beyond it":          {wide, pk(packet.Start, 2, widest, widest/2)},
		"more back than was given":  {pk(packet.Narrow, 0, more+1)},
		"given back twice":          {pk(packet.Narrow, 0, more), pk(packet.Narrow, 0, 1)},
		"given back while in use":   {wide, pk(packet.Narrow, 0, more)},
		"used after it is returned": {pk(packet.Narrow, 0, more), wide},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCaller(t)
			defer c.end()
			if got := c.widened(); got != more {
				t.Fatalf("the window grew by %d", got)
			}
			c.breaksAtLast(t, script, 0)
		})
	}
}

func TestTheLengthInTheNoticeOfAList(t *testing.T) {
	c := newCaller(t)
	defer c.end()
	notice := pk(packet.Notice, c.region.Key, 7, c.region.Base, 8)
	whole := flagged(notice, packet.FlagList, 1000)
	for _, s := range []struct {
		packet []byte
		want   int
	}{
		{whole, 1000},
		{whole[:len(whole)-1], 8},
		{flagged(notice, 0, 1000), 8},
		{flagged(notice, packet.FlagList, math.MaxUint64), math.MaxInt},
	} {
		c.exchange(s.packet)
		if got := c.take(work.Notice); got.N != s.want || got.Data != 7 {
			t.Errorf("%x gave %+v, want the length %d", s.packet, got, s.want)
		}
	}
	notice.W[2] = cell + 1
	sent(c.exchange(flagged(notice, packet.FlagList, 8))).one(t, packet.Refuse)
	if got := c.c.Do(t.Context(), &work.Request{Kind: work.Notice, NoWait: true}); got.Err == nil {
		t.Errorf("a last block beyond its region gave the notice %+v", got)
	}
}

func wantTooOld(t *testing.T, what string, err error) {
	t.Helper()
	if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "release of weft has no calls") || !strings.Contains(err.Error(), "upgrade the peer") {
		t.Errorf("%s gave %v", what, err)
	}
}

// beyondRevision0 is what only a later peer understands.
var beyondRevision0 = map[string]work.Request{
	"a call":                 {Kind: work.Call},
	"a long call":            {Kind: work.Call, Buf: make([]byte, 1000)},
	"a word":                 {Kind: work.Send, Data: 7},
	"a word of zero":         {Kind: work.Send, HasData: true},
	"a word on a long send":  {Kind: work.Send, Data: 7, Buf: make([]byte, 1000)},
	"an answer, as any send": {Kind: work.Send, Ref: work.RefOf(7)},
}

func TestRevision0IsSentNoEnvelopes(t *testing.T) {
	b, qp := newBench(t, nil), newScriptQP()
	c, l := b.conn(native.Protocol{}, qp, qp)
	defer c.Abort()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for name, r := range beyondRevision0 {
		_, err := c.Post(nil, b.cq, []work.Request{r})
		wantTooOld(t, "posting "+name, err)
		wantTooOld(t, name, c.Do(ctx, &r).Err)
	}
	_, err := c.Call(ctx, nil, nil)
	wantTooOld(t, "Call", err)
	wantTooOld(t, "CallFunc", c.CallFunc(ctx, &work.Request{Kind: work.Call}, func(int) []byte { return nil }).Err)
	wantTooOld(t, "Answer", c.Answer(ctx, work.RefOf(7), nil))
	must(t, c.Do(ctx, &work.Request{Kind: work.Send, Buf: []byte("in "), More: [][]byte{[]byte("slices")}}).Err)
	if s := l.exchange(); len(s) != 1 || !bytes.Equal(s[0], append(encode(pk(packet.Message, 0), 0), "in slices"...)) {
		t.Errorf("it was sent %q", s)
	}
}

// Before its first connection, nothing is known of a Peer's revision.
func TestRevision0IsFoundOutByDialling(t *testing.T) {
	for name, r := range beyondRevision0 {
		t.Run(name, func(t *testing.T) {
			h := newBench(t, nil).hub(answeringProtocol{as: handshake.Identity{ID: 7, Serial: 5}})
			defer h.end()
			p, err := h.Peer("127.0.0.1:101")
			must(t, err)
			defer p.Abort()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			wantTooOld(t, name, p.Do(ctx, &r).Err)
			must(t, p.Send(ctx, 1, nil))
		})
	}
}

// FuzzRevision1 is FuzzLink for a far peer with a wide window, against a call, lists and all
// that looks at messages. The top bits of a packet's flags fill its payload with the call's
// number, or with another.
func FuzzRevision1(f *testing.F) {
	const own, other, data, request, answer = 0x80, 0x40, packet.FlagData, packet.FlagRequest, packet.FlagAnswer
	message, start, head := byte(packet.Message), byte(packet.Start), byte(packet.Head)
	f.Add([]byte{message, own | data | answer, 0, 0, 0, 0, 0, 200, message, other | request, 0, 0, 0, 0, 0, 8, message, own | answer, 0, 0, 0, 0, 0, 7})
	f.Add([]byte{start, own | answer, 1, 200, 10, 0, 0, 8, start, own | answer, 2, 20, 20, 0, 0, 8, head, 0, 1, 0, 0, 0, 0, 10, byte(packet.Withdraw), 0, 1, 0, 0, 0, 0, 0})
	f.Add([]byte{start, other | data, 1, 200, 10, 0, 0, 8, start, 1, 2, 250, 10, 0, 0, 0, head, 0, 2, 0, 0, 0, 0, 10, head, 0, 3, 0, 0, 0, 0, 10})
	f.Add([]byte{byte(packet.Widen), 0, 0, 200, 0, 0, 0, 0, byte(packet.Credit), packet.FlagCrowded, 0, 9, 0, 0, 0, 0, byte(packet.Narrow), 0, 0, 200, 0, 0, 0, 0, byte(packet.Narrow), 0, 0, 250, 0, 0, 0, 0})
	f.Add([]byte{byte(packet.Notice), other | packet.FlagList, 255, 1, 254, 8, 0, 8, byte(packet.Grant), 1, 1, 252, 128, 0, 0, 0, byte(packet.Refuse), 0, 1, 1, 0, 0, 0, 0})
	f.Add([]byte{message, packet.FlagRun, 4, 0, 0, 0, 0, 20, message, own | packet.FlagRun, 0, 0, 0, 0, 0, 40})
	f.Fuzz(func(t *testing.T, in []byte) {
		c := newCaller(t)
		defer c.end()
		c.widened()
		for _, k := range []work.Kind{work.Peek, work.Claim, work.Discard, work.Notice} {
			c.post(c.c, work.Request{Kind: k, Buf: []byte{}})
		}
		for _, k := range []work.Kind{work.Recv, work.Send} {
			c.post(c.c, work.Request{Kind: k})
		}
		for _, k := range []work.Kind{work.WriteNotify, work.Read} {
			blocks := []work.Block{{Buf: c.buffer(8), Remote: farRegion}, {Remote: farRegion}, {Buf: c.buffer(cell), Remote: farRegion}}
			c.post(c.c, work.Request{Kind: k, Level: work.Delivered, Buf: []byte{}, Blocks: blocks})
		}
		for p, payload := range c.script(in) {
			b := encode(p, payload)
			for rest := b[p.Size():]; len(rest) >= 8 && p.Flags&(own|other) != 0; rest = rest[8:] {
				binary.LittleEndian.PutUint64(rest, c.ref+uint64(p.Flags&other))
			}
			sent(c.exchange(b)).wantDiscreet(t)
		}
	})
}

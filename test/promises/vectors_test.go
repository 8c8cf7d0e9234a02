package promises

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"testing"

	"github.com/weft/weft"
)

// slice cuts b into separate slices, some of them empty and some of a few bytes.
func slice(r *rand.Rand, b []byte) (slices [][]byte) {
	for most := []int{9, 5000, len(b) + 1}; len(b) > 0 || slices == nil; {
		n := min(len(b), r.IntN(most[r.IntN(3)]))
		slices, b = append(slices, bytes.Clone(b[:n])), b[n:]
	}
	return slices
}

// vectors sends messages with words of data, cut one way at the sender and another at the receiver.
func (e *env) vectors(s sides, sizes ...int) {
	r, cq := rand.New(rand.NewPCG(1, 2)), s.db.NewCQ()
	for i := range scale(6, 2) * len(sizes) {
		size, early := sizes[i%len(sizes)], i/len(sizes)%2 == 0
		msg, room := pattern(size, i), []int{size, size + 100, size / 2}[r.IntN(3)]
		from, to := slice(r, msg), slice(r, make([]byte, room))
		send := weft.Op{Kind: weft.OpSend, Buf: from[0], More: from[1:], Data: []uint64{0, 0, math.MaxUint64 - uint64(i)}[i%3], HasData: i%3 == 1}
		receive := weft.Op{Kind: weft.OpRecv, Buf: to[0], More: append([][]byte(nil), to[1:]...)}
		if early {
			e.postOn(s.in, cq, receive)
		}
		sent := e.begin(e.ctx, s.client, send)
		if !early {
			if c := e.do(s.in, weft.Op{Kind: weft.OpPeek}); c.N != size || c.Data != send.Data {
				e.Fatalf("peeked at %+v, want %d bytes and %#x", c, size, send.Data)
			}
			e.postOn(s.in, cq, receive)
		}
		clear(receive.More) // the list is the caller's again
		c := e.collect(cq, 1)[0]
		if c.N != size || c.Data != send.Data || c.HasData != (i%3 > 0) || errors.Is(c.Err, weft.ErrTruncated) != (room < size) || c.Err != nil && room >= size {
			e.Fatalf("round %d, %d bytes into %d: %+v", i, size, room, c)
		}
		e.same(fmt.Sprint("round ", i), bytes.Join(to, nil), append(msg, make([]byte, 100)...)[:room])
		e.ok(e.await(sent))
	}
}

func TestSeveralSlicesAndAWordOfData(t *testing.T) {
	eachSides(t, func(e *env, s sides) {
		e.vectors(s, 0, 1, 300, 8*kib-20, 8*kib, 70*kib, longMessage, scale(3*mib, mib))
	})
}

func TestRxmSlicesAndData(t *testing.T) {
	eachVariant(t, func(e fabricEnv, cfg weft.EndpointConfig) {
		s := e.sidesOf(e.rxmCouple(cfg))
		e.vectors(s, 0, 300, 16*kib, 70*kib, longMessage, 3, mib)
		err := errOf(s.client.Do(e.ctx, weft.Op{Kind: weft.OpCall}))
		e.is("a call", err, errors.ErrUnsupported)
		e.says(err, "WireWeft", "receive its reply")
	})
}

func TestPlainSlicesAndData(t *testing.T) {
	eachFabric(t, func(e fabricEnv) {
		p := e.connect(e.open(), e.open(), &weft.ConnConfig{Wire: weft.WirePlain})
		e.is("a word of data", errOf(p.a.Do(e.ctx, weft.Op{Kind: weft.OpSend, Data: 1})), errors.ErrUnsupported)
		e.do(p.a, weft.Op{Kind: weft.OpSend, Buf: []byte("head"), More: [][]byte{[]byte(" and body")}})
		head, body := make([]byte, 2), make([]byte, 11)
		e.do(p.b, weft.Op{Kind: weft.OpRecv, Buf: head, More: [][]byte{body}})
		e.same("message", append(head, body...), []byte("head and body"))
	})
}

func TestAHeaderInFrontOfARegionsBytes(t *testing.T) {
	eachSides(t, func(e *env, s sides) {
		body := e.alloc(s.da, 2*mib, weft.Local).Bytes()
		copy(body, pattern(len(body), 1))
		for _, at := range []int{0, 12345} {
			sent := e.begin(e.ctx, s.client, weft.Op{Kind: weft.OpSend, Buf: []byte("header"), More: [][]byte{body[at:]}})
			head, rest := make([]byte, 10), make([]byte, len(body))
			n := e.do(s.in, weft.Op{Kind: weft.OpRecv, Buf: head, More: [][]byte{rest}}).N
			e.same("message", append(head, rest...)[:n], append([]byte("header"), body[at:]...))
			e.ok(e.await(sent))
		}
	})
}

func TestAnySliceKeepsItsRegionOpen(t *testing.T) {
	eachSides(t, func(e *env, s sides) {
		e.works(s)
		r, cq := e.alloc(s.db, 4*kib, weft.Local), s.db.NewCQ()
		more := [][]byte{r.Bytes()}
		e.postOn(s.in, cq, weft.Op{Kind: weft.OpRecv, Buf: make([]byte, 1), More: more})
		e.postOn(s.back, cq, weft.Op{Kind: weft.OpCall, Answer: r.Bytes(), ID: 1})
		e.ok(r.Close())
		for _, c := range e.collect(cq, 2) {
			e.is(c.Kind.String(), c.Err, net.ErrClosed)
		}
		e.is("a send", errOf(s.back.Do(e.ctx, weft.Op{Kind: weft.OpSend, More: more})), net.ErrClosed)
		e.is("a receive", errOf(s.in.Do(e.ctx, weft.Op{Kind: weft.OpRecv, More: more})), net.ErrClosed)
	})
}

func TestFieldsThatDoNotApplyAreRefused(t *testing.T) {
	eachSides(t, func(e *env, s sides) {
		far, b := e.alloc(s.db, 8, allRights).Remote(), make([]byte, 8)
		blocks, cq := []weft.Block{{Buf: b, Remote: far}}, s.da.NewCQ()
		e.do(s.client, weft.Op{Kind: weft.OpWrite, Level: weft.Delivered, Blocks: blocks}) // so that the quickest ways are open
		for _, c := range []struct {
			op    weft.Op
			field string
		}{
			{weft.Op{Kind: weft.OpWrite, Buf: b, Remote: far, More: [][]byte{b}}, "Op.More"},
			{weft.Op{Kind: weft.OpWrite, Buf: b, Remote: far, Blocks: blocks}, "Op.Buf"},
			{weft.Op{Kind: weft.OpSend, Blocks: blocks}, "Op.Blocks"},
			{weft.Op{Kind: weft.OpRecv, Blocks: blocks}, "Op.Blocks"},
			{weft.Op{Kind: weft.OpSend, Answer: b}, "Op.Answer"},
			{weft.Op{Kind: weft.OpRecv, Answer: b}, "Op.Answer"},
			{weft.Op{Kind: weft.OpSend, NoWait: true}, "Op.NoWait"},
		} {
			e.says(errOf(s.client.Do(e.ctx, c.op)), c.field)
			e.says(errOf(s.client.Post(cq, c.op)), c.field)
		}
		e.works(s)
	})
}

// Command rxmpeer is weft's end of a conversation with testdata/peer.c, a program
// on stock libfabric's verbs;ofi_rxm. That one can also talk to itself.
//
// The ends swap cards. Then, the dialer first, each takes a turn: it sends
// messages on both sides of rxm's thresholds, a burst that outruns its credits
// and messages with and without a word of data, writes and reads 3 MB, writes with
// remote CQ data if both devices can, and adds to and swaps a word. Each prints a
// line for what it has checked.
package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/netip"
	"time"

	"github.com/weft/weft"
	_ "github.com/weft/weft/verbs"
)

// These equal peer.c's.
const (
	bulk, noticeLen, burst = 3_000_000, 4096, 300
	first, added, swapped  = 40, 2, 7
	tag                    = 0x0123456789abcdef
	noticeData             = 0x89abcdef
	messageData            = 0xfedcba9876543210
	period                 = 251
	everything             = weft.RemoteRead | weft.RemoteWrite | weft.RemoteAtomic
)

var sizes = []int{0, 1, 8192, 8193, 16384, 16385, 65536, 65537, 131072, 131073, 1000003}

// wordSizes are injected, eager, segmented and sent by rendezvous.
var wordSizes = []int{0, 1, 8192, 16385, 131073}

type card struct {
	Addr, Key, CQDataSize uint64
	IP                    [4]byte
	Port                  uint32
}

type end struct {
	ctx      context.Context
	endpoint *weft.Endpoint
	peer     *weft.Peer
	target   []byte // bulk bytes, then the word
	remote   weft.RemoteRegion
	notices  bool
	in       []byte
	seed     int
}

func main() {
	var cfg weft.EndpointConfig
	provider := flag.String("provider", "iwarp", "the provider")
	listen := flag.String("listen", "127.0.0.1:0", "this end's IPv4 address and port")
	cqData := flag.Bool("cq-data", false, "the device has immediate data")
	limit := flag.Duration("timeout", time.Minute, "the time for it all")
	flag.IntVar(&cfg.EagerLimit, "eager-limit", 0, "EndpointConfig.EagerLimit")
	flag.BoolVar(&cfg.RendezvousWrite, "rendezvous-write", false, "EndpointConfig.RendezvousWrite")
	flag.Parse()
	log.SetFlags(log.Lshortfile)
	ctx, cancel := context.WithTimeout(context.Background(), *limit)
	defer cancel()

	d, err := weft.Open(weft.Config{Providers: []string{*provider}, PeerTimeout: *limit})
	must(err)
	region, err := d.Alloc(bulk+8, everything)
	must(err)
	e := &end{ctx: ctx, target: region.Bytes(), in: make([]byte, bulk)}
	binary.NativeEndian.PutUint64(e.target[bulk:], first)
	cfg.Wire, cfg.DialTimeout = weft.WireLibfabric, *limit
	e.endpoint, err = d.Endpoint(*listen, &cfg)
	must(err)
	fmt.Println("listening on", e.endpoint.Addr())

	self := netip.MustParseAddrPort(e.endpoint.Addr().String())
	addr, key, ok := region.Remote().Raw(*provider)
	check(ok, "the region has no key on %s", *provider)
	ours := card{Addr: addr, Key: uint64(key), IP: self.Addr().As4(), Port: uint32(self.Port())}
	if *cqData {
		ours.CQDataSize = 4
	}
	dials := flag.NArg() > 0
	e.swapCards(ours, flag.Arg(0))
	for _, ourTurn := range []bool{dials, !dials} {
		e.messages(ourTurn)
		e.words(ourTurn)
		if ourTurn {
			e.initiate()
		} else {
			e.beTarget()
		}
	}
	e.step(dials)
	e.step(!dials)
	// The C program hangs up first: siw fails its last send if weft is quicker.
	select {
	case <-e.peer.Context().Done():
	case <-ctx.Done():
		log.Fatal("the peer's hang-up went unnoticed")
	}
	must(d.Close())
}

func must(err error) {
	if err != nil {
		_ = log.Output(2, err.Error())
		log.Fatal("failed")
	}
}

func check(ok bool, format string, args ...any) {
	if !ok {
		_ = log.Output(2, fmt.Sprintf(format, args...))
		log.Fatal("failed")
	}
}

func pattern(n, seed int) []byte {
	cycle := make([]byte, period)
	for i := range cycle {
		cycle[i] = byte((seed + i) % period)
	}
	return bytes.Repeat(cycle, n/period+1)[:n]
}

func (e *end) swapCards(ours card, dial string) {
	b, err := binary.Append(nil, binary.NativeEndian, ours)
	must(err)
	if dial != "" {
		e.peer, err = e.endpoint.Peer(dial)
		must(err)
		must(e.peer.Send(e.ctx, weft.Untagged, b))
	}
	got, err := e.endpoint.Recv(e.ctx, e.in, weft.Match{Tag: weft.Untagged})
	must(err)
	var theirs card
	_, err = binary.Decode(e.in[:got.N], binary.NativeEndian, &theirs)
	must(err)
	name := netip.AddrPortFrom(netip.AddrFrom4(theirs.IP), uint16(theirs.Port)).String()
	check(got.From.Addr().String() == name, "a message from %s is said to be from %v", name, got.From.Addr())
	if dial == "" {
		e.peer = got.From
		must(e.peer.Send(e.ctx, weft.Untagged, b))
	}
	e.remote = weft.NewRemoteRegion(theirs.Addr, uint32(theirs.Key), bulk+8, everything)
	e.notices = ours.CQDataSize > 0 && theirs.CQDataSize > 0
}

// message moves one message, from the end for which sends is true.
func (e *end) message(sends bool, tag uint64, n int) {
	e.seed++
	want := pattern(n, e.seed)
	if sends {
		must(e.peer.Send(e.ctx, tag, want))
		return
	}
	got := e.do(weft.Op{Kind: weft.OpRecv, Buf: e.in, Tag: tag})
	check(got.Tag == tag && !got.HasData && bytes.Equal(e.in[:got.N], want), "message %d, of %d bytes and tag %#x, is wrong: %+v", e.seed, n, tag, got)
}

func (e *end) step(sends bool) { e.message(sends, weft.Untagged, 1) }

func (e *end) messages(sends bool) {
	for i, n := range sizes {
		e.message(sends, weft.Untagged, n)
		e.message(sends, tag+uint64(i), n)
	}
	for range burst {
		e.message(sends, tag, 100)
	}
	fmt.Println(map[bool]string{true: "sent", false: "received"}[sends])
}

// words moves messages with a word, with none and with a word of zero, in that order,
// so that one which lingers in a reused packet shows. The last of each size is not wanted.
func (e *end) words(sends bool) {
	for _, n := range wordSizes {
		for _, tag := range []uint64{weft.Untagged, tag} {
			e.withWord(sends, weft.Op{Tag: tag, HasData: true, Data: messageData + uint64(n)}, n, weft.OpRecv)
			e.withWord(sends, weft.Op{Tag: tag}, n, weft.OpRecv)
			e.withWord(sends, weft.Op{Tag: tag, HasData: true}, n, weft.OpRecv)
		}
		e.withWord(sends, weft.Op{Tag: tag, HasData: true, Data: messageData}, n, weft.OpDiscard)
	}
	e.plainWord(sends)
	fmt.Println(map[bool]string{true: "sent words", false: "received words"}[sends])
}

// withWord moves n bytes, as two slices, with op's tag and word. The receiver peeks, claims and then takes them.
func (e *end) withWord(sends bool, op weft.Op, n int, take weft.Kind) {
	e.seed++
	want := pattern(n, e.seed)
	if sends {
		op.Kind, op.Buf, op.More = weft.OpSend, want[:n/3], [][]byte{want[n/3:]}
		e.do(op)
		return
	}
	see := func(next weft.Op) weft.Ref {
		got := e.do(next)
		check(got.N == n && got.Tag == op.Tag && got.HasData == op.HasData && got.Data == op.Data,
			"message %d, of %d bytes, tag %#x and word %#x (%t), is %+v", e.seed, n, op.Tag, op.Data, op.HasData, got)
		return got.Ref
	}
	see(weft.Op{Kind: weft.OpPeek, Tag: op.Tag})
	claimed := see(weft.Op{Kind: weft.OpClaim, Tag: op.Tag})
	if take == weft.OpDiscard {
		see(weft.Op{Kind: take, Ref: claimed})
		return
	}
	head, rest := make([]byte, n/2), e.in[:n-n/2]
	see(weft.Op{Kind: take, Ref: claimed, Buf: head, More: [][]byte{rest}})
	check(bytes.Equal(head, want[:n/2]) && bytes.Equal(rest, want[n/2:]), "message %d, of %d bytes, is wrong", e.seed, n)
}

// plainWord moves an empty message whose word Recv reports.
func (e *end) plainWord(sends bool) {
	e.seed++
	if sends {
		e.do(weft.Op{Kind: weft.OpSend, Tag: tag, Data: messageData})
		return
	}
	got, err := e.endpoint.Do(e.ctx, weft.Op{Kind: weft.OpRecv, Tag: tag})
	must(err)
	check(got.From == e.peer && got.Tag == tag && got.N == 0 && got.HasData && got.Data == messageData, "the completion is %+v", got)
}

func (e *end) do(op weft.Op) weft.Completion {
	c, err := e.peer.Do(e.ctx, op)
	must(err)
	return c
}

// blocks writes two blocks with one operation, and reads them back with another.
func (e *end) blocks() {
	list := func(b []byte) []weft.Block {
		return []weft.Block{{Buf: b[:100], Remote: e.remote, Offset: bulk - 100}, {Buf: b[100:], Remote: e.remote, Offset: noticeLen}}
	}
	want := pattern(70_000, 4)
	e.do(weft.Op{Kind: weft.OpWrite, Blocks: list(want)})
	e.do(weft.Op{Kind: weft.OpRead, Blocks: list(e.in[:len(want)])})
	check(bytes.Equal(e.in[:len(want)], want), "the blocks are wrong")
}

func (e *end) initiate() {
	must(e.peer.Write(e.ctx, pattern(bulk, 1), e.remote, 0))
	e.step(true)
	e.step(false)
	fmt.Println("wrote")

	must(e.peer.Read(e.ctx, e.in, e.remote, 0))
	check(bytes.Equal(e.in, pattern(bulk, 2)), "the read is wrong")
	e.blocks()
	fmt.Println("read")

	if err := e.peer.WriteNotify(e.ctx, pattern(noticeLen, 3), e.remote, 0, noticeData); e.notices {
		must(err)
		fmt.Println("notified")
	} else {
		check(errors.Is(err, errors.ErrUnsupported), "a notice without immediate data gave %v", err)
	}

	old, err := e.peer.FetchAdd(e.ctx, e.remote, bulk, added)
	must(err)
	check(old == first, "the word was %d", old)
	old, err = e.peer.CompareSwap(e.ctx, e.remote, bulk, first+added, swapped)
	must(err)
	check(old == first+added, "the sum was %d", old)
	e.step(true)
	fmt.Println("added and swapped")
}

func (e *end) beTarget() {
	e.step(false)
	check(bytes.Equal(e.target[:bulk], pattern(bulk, 1)), "the write is wrong")
	copy(e.target, pattern(bulk, 2))
	e.step(true)
	fmt.Println("was written")

	if e.notices {
		n, err := e.endpoint.WaitNotice(e.ctx)
		must(err)
		check(n == weft.Notice{Data: noticeData, Len: noticeLen, From: e.peer}, "the notice is %+v", n)
		check(bytes.Equal(e.target[:noticeLen], pattern(noticeLen, 3)), "the notice came before its data")
		fmt.Println("was notified")
	}

	e.step(false)
	word := binary.NativeEndian.Uint64(e.target[bulk:])
	check(word == swapped, "the word is %d", word)
	fmt.Println("was swapped")
}

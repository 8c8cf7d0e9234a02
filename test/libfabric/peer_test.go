//go:build lab

package libfabric

import (
	"bytes"
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"strconv"
	"testing"
	"time"

	"github.com/weft/weft"
)

// These are the two parts of testdata/images.c, in Go.

const messageSize, smallSize, imageSize = 128<<10 + 1, 257, 3_000_000

func patterned(size, seed int) []byte {
	b := make([]byte, size)
	for i := range b {
		b[i] = byte(i%251 + i/251 + seed)
	}
	return b
}

// talker is an Endpoint with its one Peer, or a Conn.
type talker struct {
	*testing.T
	ctx      context.Context
	domain   *weft.Domain
	tag      uint64
	own, far interface {
		Do(context.Context, weft.Op) (weft.Completion, error)
	}
}

func newTalker(t *testing.T) *talker {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	d, err := weft.Open(weft.Config{})
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return &talker{T: t, ctx: ctx, domain: d}
}

func (k *talker) do(op weft.Op) weft.Completion {
	k.Helper()
	on := k.far
	if op.Kind == weft.OpRecv || op.Kind == weft.OpNotice {
		on = k.own
	}
	c, err := on.Do(k.ctx, op)
	must(k.T, err)
	return c
}

func (k *talker) send(b []byte) { k.do(weft.Op{Kind: weft.OpSend, Tag: k.tag, Buf: b}) }

func (k *talker) receive(size int) ([]byte, weft.Completion) {
	b := make([]byte, size)
	c := k.do(weft.Op{Kind: weft.OpRecv, Tag: k.tag, Buf: b})
	return b[:c.N], c
}

func (k *talker) same(got, want []byte) {
	if k.Helper(); !bytes.Equal(got, want) {
		k.Fatalf("%d bytes are not the %d that were sent", len(got), len(want))
	}
}

func TestCSendsToGoEndpoint(t *testing.T) {
	t.Parallel()
	k := newTalker(t)
	ep, err := k.domain.Endpoint("127.0.0.1:0", nil)
	must(t, err)
	region, err := k.domain.Alloc(16+imageSize, weft.RemoteRead|weft.RemoteWrite|weft.RemoteAtomic, weft.Counted())
	must(t, err)
	sender, log := command(t, nil, usual.line(t, nil, "images", "rdm", "send", strconv.Itoa(ep.Addr().(*net.TCPAddr).Port))...), logFile(t)
	sender.Stderr = log
	must(t, sender.Start())
	defer func() {
		if err := sender.Wait(); err != nil {
			t.Errorf("%v\n%s", err, contents(t, log))
		}
	}()
	k.own, k.tag = ep, weft.Untagged
	name, c := k.receive(16)
	if k.far = c.From; binary.BigEndian.Uint16(name[2:]) != netip.MustParseAddrPort(c.From.String()).Port() {
		t.Errorf("fi_getname gave %x, and the message is from %v", name, c.From)
	}
	k.send(binary.NativeEndian.AppendUint64(make([]byte, 8), region.Key()))
	got, _ := k.receive(imageSize)
	k.same(got, patterned(messageSize, 1))
	got, _ = k.receive(imageSize)
	k.send(got)
	must(t, region.WaitWrites(k.ctx, 2))
	k.same(region.Bytes()[16:], patterned(imageSize, 4))
	for i := range 2 {
		if c := k.do(weft.Op{Kind: weft.OpNotice}); c.Data != uint64(100+i) {
			t.Errorf("notice %d has %d", i, c.Data)
		}
		k.same(region.Bytes()[8*i:][:8], bytes.Repeat([]byte{byte(0x11 * (i + 1))}, 8))
	}
	k.send([]byte{0})
	k.receive(1)
	k.same(region.Bytes()[:2], []byte{0x16, 0x11})
	k.send([]byte{0})
}

func TestGoSendsToC(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"rdm", "msg"} {
		t.Run(kind, func(t *testing.T) {
			port, wait := startReceiver(t, usual.line(t, nil, "images", kind, "receive"))
			k, name := newTalker(t), []byte{2, 0, 0, 1, 127, 0, 0, 1, 15: 0}
			if kind == "msg" {
				conn, err := k.domain.Dial(k.ctx, "127.0.0.1:"+port, &weft.ConnConfig{Data: []byte("hello")})
				must(t, err)
				k.own, k.far = conn, conn
			} else {
				ep, err := k.domain.Endpoint("127.0.0.1:0", nil)
				must(t, err)
				k.far, err = ep.Peer("127.0.0.1:" + port)
				must(t, err)
				k.own, k.tag = ep, weft.Untagged
				binary.BigEndian.PutUint16(name[2:], uint16(ep.Addr().(*net.TCPAddr).Port))
			}
			k.send(name)
			k.sendImages()
			wait()
		})
	}
}

func (k *talker) sendImages() {
	offer, _ := k.receive(16)
	at, far := int64(binary.NativeEndian.Uint64(offer)), weft.KeyedRegion(binary.NativeEndian.Uint64(offer[8:]))
	k.send(patterned(messageSize, 1))
	k.send(patterned(imageSize, 2))
	back, _ := k.receive(imageSize)
	k.same(back, patterned(imageSize, 2))
	for i, size := range []int{smallSize, imageSize} {
		k.do(weft.Op{Kind: weft.OpWrite, Buf: patterned(size, 3+i), Remote: far, Offset: at + 16})
		k.do(weft.Op{Kind: weft.OpRead, Buf: back[:size], Remote: far, Offset: at + 16})
		k.same(back[:size], patterned(size, 3+i))
	}
	for i := range 2 {
		k.do(weft.Op{Kind: weft.OpWriteNotify, Buf: bytes.Repeat([]byte{byte(0x11 * (i + 1))}, 8), Remote: far, Offset: at + int64(8*i), Data: uint64(100 + i)})
	}
	k.receive(1)
	if old := k.do(weft.Op{Kind: weft.OpFetchAdd, Remote: far, Offset: at, Data: 5}).Data; old != 0x1111111111111111 {
		k.Errorf("the word held %#x", old)
	}
	k.send([]byte{0})
	k.receive(1)
}

package weft_test

import (
	"context"
	"fmt"

	"github.com/weft/weft"
)

// connect returns the two ends of a connection.
func connect(ctx context.Context, domain *weft.Domain) (conn, other *weft.Conn) {
	listener, err := domain.Listen("127.0.0.1:0", nil)
	check(err)
	defer listener.Close()
	accepted := make(chan *weft.Conn)
	go func() {
		c, err := listener.Accept(ctx)
		check(err)
		accepted <- c
	}()
	conn, err = domain.Dial(ctx, listener.Addr().String(), nil)
	check(err)
	return conn, <-accepted
}

func ExampleConn_Do_slices() {
	ctx, header, body := context.Background(), []byte("head"), []byte("and body")
	domain, err := weft.Open(weft.Config{})
	check(err)
	defer domain.Close()
	conn, other := connect(ctx, domain)

	_, err = conn.Do(ctx, weft.Op{Kind: weft.OpSend, Buf: header, More: [][]byte{body}, Data: 7})
	check(err)
	header, body = make([]byte, 4), make([]byte, 100)
	got, err := other.Do(ctx, weft.Op{Kind: weft.OpRecv, Buf: header, More: [][]byte{body}}) // got.N, got.Data
	check(err)
	fmt.Printf("%s %s %d\n", header, body[:got.N-len(header)], got.Data)
	// Output: head and body 7
}

func ExampleConn_Do_blocks() {
	ctx, page1, page2 := context.Background(), []byte("first"), []byte("second")
	const batch = 9
	domain, err := weft.Open(weft.Config{})
	check(err)
	defer domain.Close()
	conn, target := connect(ctx, domain)
	a, err := domain.Alloc(8192, weft.RemoteWrite)
	check(err)
	b, err := domain.Alloc(8192, weft.RemoteWrite)
	check(err)
	far, other := a.Remote(), b.Remote()

	_, err = conn.Do(ctx, weft.Op{Kind: weft.OpWriteNotify, Level: weft.Delivered, Data: batch, Blocks: []weft.Block{
		{Buf: page1, Remote: far, Offset: 4096}, {Buf: page2, Remote: other, Offset: 0},
	}})
	check(err)
	notice, err := target.Do(ctx, weft.Op{Kind: weft.OpNotice})
	check(err)
	fmt.Printf("%d, %d bytes: %s %s\n", notice.Data, notice.N, a.Bytes()[4096:][:5], b.Bytes()[:6])
	// Output: 9, 11 bytes: first second
}

func ExamplePeer_Call() {
	ctx, request, answer := context.Background(), []byte("ping"), make([]byte, 100)
	const tag = 1
	domain, err := weft.Open(weft.Config{})
	check(err)
	defer domain.Close()
	ep, err := domain.Endpoint("127.0.0.1:0", nil)
	check(err)
	go func() {
		buf, reply := make([]byte, 100), []byte("pong")
		status, err := ep.Recv(ctx, buf, weft.Match{Tag: tag}) // server
		check(err)
		err = status.From.Answer(ctx, status.Ref, reply)
		check(err)
	}()

	client, err := domain.Endpoint("127.0.0.1:0", nil)
	check(err)
	peer, err := client.Peer(ep.Addr().String())
	check(err)
	n, err := peer.Call(ctx, tag, request, answer) // client
	check(err)
	fmt.Printf("%s\n", answer[:n])
	// Output: pong
}

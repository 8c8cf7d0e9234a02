package weft_test

import (
	"context"
	"fmt"
	"log"

	"github.com/weft/weft"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A client writes to a server's memory, and the server's program takes no part.
func Example() {
	ctx := context.Background()
	domain, err := weft.Open(weft.Config{})
	check(err)
	defer domain.Close()

	region, err := domain.Alloc(4096, weft.RemoteRead|weft.RemoteWrite) // server
	check(err)
	handle, err := region.Remote().MarshalBinary()
	check(err)
	listener, err := domain.Listen("127.0.0.1:0", &weft.ConnConfig{Data: handle})
	check(err)
	go func() { _, _ = listener.Accept(ctx) }()

	conn, err := domain.Dial(ctx, listener.Addr().String(), nil) // client
	check(err)
	var far weft.RemoteRegion
	err = far.UnmarshalBinary(conn.Info().PeerData)
	check(err)
	err = conn.Write(ctx, []byte("hello"), far, 0)
	check(err)

	fmt.Printf("%s\n", region.Bytes()[:5])
	// Output: hello
}

func ExampleDomain_Endpoint() {
	ctx, request, reply := context.Background(), []byte("request"), make([]byte, 4096)
	domain, err := weft.Open(weft.Config{})
	check(err)
	defer domain.Close()

	ep, err := domain.Endpoint("10.0.0.1:7000", nil)
	check(err)
	peer, err := ep.Peer("10.0.0.2:7000") // does not connect
	check(err)
	err = peer.Send(ctx, 42, request) // does
	check(err)
	status, err := ep.Recv(ctx, reply, weft.Match{From: peer, Tag: 42})
	check(err)
	fmt.Printf("%s\n", reply[:status.N])
}

// The peer is a program on libfabric's verbs;ofi_rxm.
func ExampleDomain_Endpoint_libfabric() {
	ctx, request, data, buf := context.Background(), []byte("request"), []byte("data"), make([]byte, 4096)
	var ( // the peer's to tell
		addr uint64
		key  uint32
		n    int64
	)
	d, err := weft.Open(weft.Config{})
	check(err)
	defer d.Close()
	region, err := d.Alloc(4096, weft.RemoteWrite)
	check(err)

	ep, err := d.Endpoint("10.0.0.1:7000", &weft.EndpointConfig{Wire: weft.WireLibfabric})
	check(err)
	peer, err := ep.Peer("10.0.0.2:7000") // the sockaddr from its fi_getname
	check(err)
	err = peer.Send(ctx, 7, request) // for its fi_trecv
	check(err)
	err = peer.Send(ctx, weft.Untagged, request) // for its fi_recv
	check(err)
	_, err = peer.Do(ctx, weft.Op{Kind: weft.OpSend, Tag: 7, Buf: request, Data: 42}) // as fi_tsenddata
	check(err)
	st, err := ep.Recv(ctx, buf, weft.Match{Tag: 7}) // from its fi_tsend
	check(err)
	c, err := ep.Do(ctx, weft.Op{Kind: weft.OpRecv, Tag: 7, Buf: buf}) // c.HasData, c.Data
	check(err)
	fmt.Println(c.HasData, c.Data)

	far := weft.NewRemoteRegion(addr, key, n, weft.RemoteRead|weft.RemoteWrite) // its address and fi_mr_key
	err = peer.Write(ctx, data, far, 0)
	check(err)
	addr, key, ok := region.Remote().Raw(peer.Info().Provider) // for its fi_write
	fmt.Println(st.N, addr, key, ok)
}

// Grpcbench measures unmodified gRPC over package stream, beside plain TCP, between
// two processes. ../../../bench/README.md says how to run it.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/weft/weft"
	"github.com/weft/weft/bench/duel"
	"github.com/weft/weft/stream"
)

const (
	overTCP     = "TCP"
	overDefault = "stream"
	overIWARP   = "stream on iwarp"

	small, large = 64, 1 << 20
)

var bench = duel.Duel{
	Contenders: []string{overTCP, overDefault, overIWARP},
	Serve:      serve,
	Cases: []duel.Case{
		{Name: "unary call, 64 B", Connect: unary, Targets: map[string]float64{overDefault: 1.5, overIWARP: 1}},
		{Name: "stream of 1 MiB", Connect: upload, Bytes: large, Targets: map[string]float64{overDefault: 2, overIWARP: 1}},
	},
}

func main() { bench.Main() }

func open(contender string) (*weft.Domain, error) {
	if contender == overIWARP {
		return weft.Open(weft.Config{Providers: []string{"iwarp"}})
	}
	return weft.Open(weft.Config{})
}

func listen(contender string) (net.Listener, error) {
	if contender == overTCP {
		return net.Listen("tcp", "127.0.0.1:0")
	}
	d, err := open(contender)
	if err != nil {
		return nil, err
	}
	return stream.Listen(d, "127.0.0.1:0", nil)
}

func serve(contender string) (string, error) {
	ln, err := listen(contender)
	if err != nil {
		return "", err
	}
	server := grpc.NewServer()
	pb.RegisterTestServiceServer(server, service{})
	go func() { log.Fatal(server.Serve(ln)) }()
	return ln.Addr().String(), nil
}

type service struct {
	pb.UnimplementedTestServiceServer
}

func (service) UnaryCall(_ context.Context, r *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{Payload: r.GetPayload()}, nil
}

// StreamingInputCall answers with the number of whole messages.
func (service) StreamingInputCall(s pb.TestService_StreamingInputCallServer) error {
	var whole int32
	for {
		r, err := s.Recv()
		if errors.Is(err, io.EOF) {
			return s.SendAndClose(&pb.StreamingInputCallResponse{AggregatedPayloadSize: whole})
		} else if err != nil {
			return err
		}
		if len(r.GetPayload().GetBody()) == large {
			whole++
		}
	}
}

func dial(contender, addr string) (pb.TestServiceClient, error) {
	options := []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()}
	if contender != overTCP {
		d, err := open(contender)
		if err != nil {
			return nil, err
		}
		options = append(options, grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
			return stream.Dial(ctx, d, addr, nil)
		}))
	}
	conn, err := grpc.NewClient("passthrough:///"+addr, options...)
	return pb.NewTestServiceClient(conn), err
}

func payload(size int) *pb.Payload { return &pb.Payload{Body: bytes.Repeat([]byte{7}, size)} }

func unary(contender, addr string) (duel.Client, error) {
	client, err := dial(contender, addr)
	request := &pb.SimpleRequest{Payload: payload(small)}
	return duel.Client{Step: func() error {
		reply, err := client.UnaryCall(context.Background(), request)
		if err == nil && !bytes.Equal(reply.GetPayload().GetBody(), request.Payload.Body) {
			err = errors.New("the reply differs from the request")
		}
		return err
	}}, err
}

func upload(contender, addr string) (duel.Client, error) {
	client, err := dial(contender, addr)
	request := &pb.StreamingInputCallRequest{Payload: payload(large)}
	var (
		call pb.TestService_StreamingInputCallClient
		sent int32
	)
	step := func() (err error) {
		if sent == 0 {
			if call, err = client.StreamingInputCall(context.Background()); err != nil {
				return err
			}
		}
		sent++
		return call.Send(request)
	}
	drain := func() error {
		reply, err := call.CloseAndRecv()
		if got := reply.GetAggregatedPayloadSize(); err == nil && got != sent {
			err = fmt.Errorf("%d of %d messages arrived", got, sent)
		}
		sent = 0
		return err
	}
	return duel.Client{Step: step, Drain: drain}, err
}

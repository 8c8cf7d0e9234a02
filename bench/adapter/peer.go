package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/weft/weft/bench/harness"
)

// peer is the far end. A perftest server serves one run, with the client's
// settings, so each run asks for its own.
type peer struct {
	host        string
	weft        string // weft serve's address; "" lets weft perf start its own peer
	startServer func(context.Context, job) (stop func(), err error)
}

func (m machine) startServer(ctx context.Context, j job) (stop func(), err error) {
	if err := j.check(); err != nil {
		return nil, err
	}
	p, err := harness.Command{Line: m.perftestLine(j)}.Start(ctx)
	if err != nil {
		return nil, err
	}
	return func() {
		p.Stop(0)
		fmt.Fprint(os.Stderr, &p.Log)
	}, nil
}

// remotePeer sends each job on a connection of its own. The answer is an error's
// text or "", and the server runs until the connection closes.
func remotePeer(host string) peer {
	return peer{host: host, weft: address(host, weftPort), startServer: func(ctx context.Context, j job) (func(), error) {
		c, err := new(net.Dialer).DialContext(ctx, "tcp", address(host, controlPort))
		if err != nil {
			return nil, fmt.Errorf("%w; run this program with -serve there", err)
		}
		var refusal string
		err = errors.Join(c.SetDeadline(time.Now().Add(time.Minute)), json.NewEncoder(c).Encode(j), json.NewDecoder(c).Decode(&refusal))
		if err != nil || refusal != "" {
			c.Close()
			return nil, cmp.Or(err, fmt.Errorf("the peer refused: %q", refusal))
		}
		return func() { c.Close() }, nil
	}}
}

// serve takes one job at a time, until ctx ends.
func (m machine) serve(ctx context.Context, host string) error {
	host = cmp.Or(host, m.addr)
	l, err := net.Listen("tcp", address(host, controlPort))
	if err != nil {
		return err
	}
	defer l.Close()
	server, err := harness.Command{Line: []string{m.weft, "serve", "--provider", "verbs", "--listen", address(host, weftPort)}, Show: true}.Start(ctx)
	if err != nil {
		return err
	}
	go func() {
		for {
			c, err := l.Accept()
			if err != nil {
				return
			}
			if err := m.serveJob(ctx, c); err != nil {
				fmt.Fprintln(os.Stderr, "adapter:", err)
			}
		}
	}()
	fmt.Printf("On the other machine, run: go run ./bench/adapter -port %d %s\n", *port, host)
	if _, err := server.Wait(); ctx.Err() == nil {
		return errors.Join(errors.New("weft serve ended"), err)
	}
	return nil
}

func (m machine) serveJob(ctx context.Context, c net.Conn) error {
	defer c.Close()
	var j job
	if err := errors.Join(c.SetDeadline(time.Now().Add(10*time.Second)), json.NewDecoder(io.LimitReader(c, 1024)).Decode(&j)); err != nil {
		return err
	}
	stop, err := m.startServer(ctx, j)
	if err != nil {
		return errors.Join(err, json.NewEncoder(c).Encode(err.Error()))
	}
	defer stop()
	if err := errors.Join(json.NewEncoder(c).Encode(""), c.SetDeadline(time.Now().Add(time.Hour))); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, c)
	return err
}

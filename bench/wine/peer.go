package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"

	"github.com/weft/weft"
	"github.com/weft/weft/bench/harness"
)

const allRights = weft.RemoteRead | weft.RemoteWrite

// peer is the second process, as the first sees it.
type peer struct {
	plainAddr, weftAddr string
	*harness.Process
}

func startPeer(ctx context.Context) (*peer, error) {
	started, err := harness.Self("-peer", "-dll", *dll, "-host", *host).Start(ctx)
	if err != nil {
		return nil, err
	}
	p := &peer{Process: started}
	line, err := p.FirstLine(&p.Out)
	p.plainAddr, p.weftAddr, _ = strings.Cut(line, " ")
	return p, err
}

func open(providers ...string) (*weft.Domain, error) {
	return weft.Open(weft.Config{Providers: providers, NetDirect: weft.NetDirectConfig{DLL: *dll}})
}

// bePeer serves one connection of each kind at a time, until standard input ends.
func bePeer(ctx context.Context) error {
	addr := net.JoinHostPort(*host, "0")
	plain, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	d, err := open("netdirect", "iwarp")
	if err != nil {
		return err
	}
	defer d.Close()
	l, err := d.Listen(addr, nil)
	if err != nil {
		return err
	}
	fmt.Println(plain.Addr(), l.Addr())
	ended := make(chan error, 3)
	go func() {
		_, err := io.Copy(io.Discard, os.Stdin)
		ended <- err
	}()
	go func() { ended <- servePlain(plain) }()
	go func() {
		for {
			if err := serveWeft(ctx, d, l); err != nil {
				ended <- err
				return
			}
		}
	}()
	return <-ended
}

func servePlain(l net.Listener) error {
	buf := make([]byte, bulkSize)
	for {
		c, err := l.Accept()
		if err != nil {
			return err
		}
		if err := errors.Join(serve(&plainEnd{c, buf}), c.Close()); err != nil {
			return err
		}
	}
}

func serveWeft(ctx context.Context, d *weft.Domain, l *weft.Listener) error {
	c, err := l.Accept(ctx)
	if err != nil {
		return err
	}
	e, err := newWeftEnd(ctx, d, c)
	if err != nil {
		return err
	}
	return errors.Join(serve(e), e.Close())
}

// serve does the passive part of jobs until the connection is closed. It answers
// each when it is ready, and again with its allocations once it has all the data.
func serve(e end) error {
	for {
		var j job
		b := make([]byte, binary.Size(j))
		if err := e.hear(b); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if _, err := binary.Decode(b, binary.LittleEndian, &j); err != nil || j.Size < 1 || j.Size > bulkSize {
			return fmt.Errorf("a bad job: %+v", j)
		}
		before := allocations()
		if err := e.say(b[:1]); err != nil {
			return err
		}
		if err := e.passive(j); err != nil {
			return err
		}
		// This round trip stops the clock, before the time that counting takes.
		if err := bounce(b[:1], 1, e.hear, e.say); err != nil {
			return err
		}
		if err := e.say(binary.LittleEndian.AppendUint64(b[:0], allocations()-before)); err != nil {
			return err
		}
	}
}

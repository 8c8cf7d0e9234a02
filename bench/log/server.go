package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/bench/harness"
	"github.com/weft/weft/pmem"
)

// serverRole, as the first argument, makes this program a server. The second is its order.
const serverRole = "log-server"

const loopback = "127.0.0.1:0"

// An order is what a server is to do, until its input ends.
type order struct {
	Path  string
	Size  int64
	Delay time.Duration
}

// A server is a process with one replica.
type server struct {
	Direct  string // its address
	Delayed string // the same, with every answer held back
	Echo    string // plain TCP: a byte for each record's worth

	stop func()
}

func (b *bench) start(ctx context.Context, name string, o order) (*server, error) {
	o.Path = filepath.Join(b.dir, name)
	text, _ := json.Marshal(o) // strings and integers never fail
	p, err := harness.Self(serverRole, string(text)).Start(ctx)
	if err != nil {
		return nil, err
	}
	s := &server{stop: func() {
		p.Stop(10 * time.Second)
		fmt.Fprint(os.Stderr, &p.Log)
		os.Remove(o.Path)
	}}
	line, err := p.FirstLine(&p.Out)
	if err != nil {
		return nil, err
	}
	return s, json.Unmarshal([]byte(line), s)
}

// playServer never returns in a process that start has started.
func playServer() {
	if len(os.Args) == 3 && os.Args[1] == serverRole {
		harness.Exit(serve(os.Args[2]))
	}
}

func serve(text string) error {
	var o order
	if err := json.Unmarshal([]byte(text), &o); err != nil {
		return err
	}
	d, err := weft.Open(weft.Config{Providers: []string{"iwarp"}})
	if err != nil {
		return err
	}
	f, err := pmem.Map(o.Path, o.Size)
	if err != nil {
		return err
	}
	if f.Kind() == pmem.Volatile {
		return errors.New("the directory is in memory; give -dir one on a disk")
	}
	replica, err := pmem.Listen(d, loopback, f, nil)
	if err != nil {
		return err
	}
	s := server{Direct: replica.Addr().String()}
	if s.Echo, err = listen(echo); err != nil {
		return err
	}
	if s.Delayed, err = listen(func(c net.Conn) { relay(c, s.Direct, o.Delay) }); err != nil {
		return err
	}
	if err := json.NewEncoder(os.Stdout).Encode(s); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// listen handles connections for the life of the process.
func listen(handle func(net.Conn)) (addr string, err error) {
	l, err := net.Listen("tcp", loopback)
	if err != nil {
		return "", err
	}
	go func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			go func() {
				defer c.Close()
				handle(c)
			}()
		}
	}()
	return l.Addr().String(), nil
}

func echo(c net.Conn) {
	for buf, err := make([]byte, recordSize), error(nil); err == nil; {
		if _, err = io.ReadFull(c, buf); err == nil {
			_, err = c.Write(buf[:1])
		}
	}
}

// relay joins a client to addr, as a network would whose answers take that long.
// The client sees any failure as a lost connection.
func relay(client net.Conn, addr string, delay time.Duration) {
	c, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	go func() {
		defer c.Close()
		_, _ = io.Copy(c, client)
	}()
	type answer struct {
		data []byte
		due  time.Time
	}
	answers := make(chan answer, 1024)
	go func() {
		defer close(answers)
		for buf := make([]byte, 64<<10); ; {
			n, err := c.Read(buf)
			if err != nil {
				return
			}
			answers <- answer{append([]byte(nil), buf[:n]...), time.Now().Add(delay)}
		}
	}()
	for a := range answers {
		time.Sleep(time.Until(a.due))
		_, _ = client.Write(a.data)
	}
}

// A writer is a log with its connections.
type writer struct {
	*pmem.Log
	remotes []*pmem.Remote
	opening time.Duration // what OpenLog took
}

func (b *bench) open(ctx context.Context, addrs ...string) (w *writer, err error) {
	w = new(writer)
	for _, addr := range addrs {
		r, err := pmem.Dial(ctx, b.domain, addr, nil)
		if err != nil {
			return nil, err // the domain closes the others
		}
		w.remotes = append(w.remotes, r)
	}
	began := time.Now()
	w.Log, err = pmem.OpenLog(ctx, w.remotes...)
	w.opening = time.Since(began)
	return w, err
}

// vanish leaves the log as a writer that dies does.
func (w *writer) vanish() {
	for _, r := range w.remotes {
		r.Close()
	}
}

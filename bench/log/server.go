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
	Plain bool
}

// A server is a process with one replica.
type server struct {
	Direct  string // its address
	Delayed string // the same, with every answer held back
	Echo    string // plain TCP: a byte for each record's worth
	Plain   string // the same, after it has written the record to a file and synced that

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
	if s.Echo, err = listen(answering(func([]byte) error { return nil })); err != nil {
		return err
	}
	if s.Delayed, err = listen(func(c net.Conn) { relay(c, c, s.Direct, o.Delay) }); err != nil {
		return err
	}
	if o.Plain {
		if s.Plain, err = listenPlain(o.Path+".plain", o.Size); err != nil {
			return err
		}
	}
	if err := json.NewEncoder(os.Stdout).Encode(s); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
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

//go:build lab && linux

package guest

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft/weft"
	_ "github.com/weft/weft/verbs"
)

var (
	weftPath    = flag.String("weft", "", "the weft command")
	noverbsPath = flag.String("noverbs", "", "the weft command, built with the tag noverbs")
	rpingPath   = flag.String("rping", "", "weft's rping")
	group       = flag.String("group", "", "in place of the other tests, run those of Pair, with a second guest, or Removal")
	childPart   = flag.String("child", "", "play this part for a test in another process")
	childArg    = flag.String("arg", "", "what the part needs to know")

	self   = os.Getenv("RDMA_VM_ADDR")
	device = os.Getenv("RDMA_VM_DEV")
)

// patience is how long anything may take before it counts as hung.
const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	flag.Parse()
	if self == "" || device == "" {
		fmt.Println("skipped: these tests run in a guest; see TestVerbs in test/interop")
		return
	}
	if *childPart != "" {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		parts := map[string]func(context.Context, string) error{"limited": limitedChild, "dial": dialChild,
			"target": targetChild, "hub": hubChild, "twice": twiceChild}
		if err := parts[*childPart](ctx, *childArg); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

// env is a test with a time limit.
type env struct {
	*testing.T
	ctx context.Context
}

var groupOf = regexp.MustCompile(`^Test(Pair|Removal|)`)

func start(t *testing.T) env {
	if groupOf.FindStringSubmatch(t.Name())[1] != *group {
		t.Skip("it belongs to another -group")
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return env{t, ctx}
}

func (e env) run(name string, f func(env)) { e.Run(name, func(t *testing.T) { f(start(t)) }) }

func (e env) ok(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

// says checks that text has each of the phrases.
func (e env) says(text any, phrases ...string) {
	e.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(fmt.Sprint(text), phrase) {
			e.Errorf("%q is not in: %v", phrase, text)
		}
	}
}

func (e env) await(what string, done func() bool) {
	e.Helper()
	for !done() {
		if time.Sleep(50 * time.Millisecond); e.ctx.Err() != nil {
			e.Fatal("gave up waiting for ", what)
		}
	}
}

// transcript is output that can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// domain is a weft.Domain and what it has logged.
type domain struct {
	*weft.Domain
	log *transcript
}

func openDomain(providers ...string) (domain, error) {
	log := new(transcript)
	d, err := weft.Open(weft.Config{Providers: providers, PeerTimeout: patience / 2, Logger: slog.New(slog.NewTextHandler(log, nil))})
	return domain{d, log}, err
}

func (e env) open(providers ...string) domain {
	e.Helper()
	d, err := openDomain(providers...)
	e.ok(err)
	e.Cleanup(func() { d.Close() })
	return d
}

func (e env) listen(d domain, host string, cfg *weft.ConnConfig) *weft.Listener {
	e.Helper()
	l, err := d.Listen(net.JoinHostPort(host, "0"), cfg)
	e.ok(err)
	return l
}

func (e env) connect(from, to domain, host string, wire weft.Wire) (a, b *weft.Conn) {
	e.Helper()
	cfg := &weft.ConnConfig{Wire: wire, DialTimeout: patience / 2}
	l := e.listen(to, host, cfg)
	defer l.Close()
	accepted := inBackground(func() (err error) {
		b, err = l.Accept(e.ctx)
		return err
	})
	a, err := from.Dial(e.ctx, l.Addr().String(), cfg)
	e.ok(err)
	e.ok(<-accepted)
	return a, b
}

// pair is a connection over the adapter, with both its ends in this process.
type pair struct {
	da, db domain
	a, b   *weft.Conn
}

func (e env) pair(wire weft.Wire) pair {
	e.Helper()
	p := pair{da: e.open("verbs"), db: e.open("verbs")}
	p.a, p.b = e.connect(p.da, p.db, self, wire)
	return p
}

// target returns a region of b's that its adapter holds.
func (e env) target(p pair, size int) *weft.Region {
	e.Helper()
	r, err := p.db.Alloc(size, weft.RemoteRead|weft.RemoteWrite, weft.RequireAdapter())
	e.ok(err)
	return r
}

func (e env) eachWire(f func(env, weft.Wire)) {
	for _, wire := range []weft.Wire{weft.WireWeft, weft.WirePlain} {
		e.run(wire.String(), func(e env) { f(e, wire) })
	}
}

func inBackground(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

func pattern(size int, seed uint64) []byte {
	b, r := make([]byte, size+8), rand.NewPCG(seed, 0)
	for i := 0; i < size; i += 8 {
		binary.LittleEndian.PutUint64(b[i:], r.Uint64())
	}
	return b[:size]
}

// writeAndReadBack checks both kinds of access to a peer's region.
func writeAndReadBack(ctx context.Context, c *weft.Conn, data []byte, r weft.RemoteRegion) error {
	if err := c.Write(ctx, data, r, 0); err != nil {
		return err
	}
	back := make([]byte, len(data))
	if err := c.Read(ctx, back, r, 0); err != nil {
		return err
	}
	if !bytes.Equal(back, data) {
		return errors.New("what was read is not what was written")
	}
	return nil
}

// passedOver is why a connection does not use a provider.
func passedOver(info weft.ConnInfo, provider string) string {
	for _, p := range info.PassedOver {
		if p.Name == provider {
			return p.Err.Error()
		}
	}
	return ""
}

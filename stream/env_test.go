package stream

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/simulated"
	"github.com/weft/weft/test/certs"
	"github.com/weft/weft/test/lab"
	_ "github.com/weft/weft/verbs"
)

// The tests run on every provider that works here, or on those that
// WEFT_TEST_PROVIDERS lists. They use internal packages only to plug in the
// simulated adapter.
func TestMain(m *testing.M) {
	provider.Register("simulated", simulated.New().Open)
	goleak.VerifyTestMain(m, goleak.IgnoreTopFunction(lab.Lister))
}

const (
	// moment gives a goroutine time to block. Tests hold whether or not it was enough.
	moment = 30 * time.Millisecond
	// patience is how long a call may take before it counts as hung.
	patience = time.Minute
)

var longAgo = time.Unix(1, 0)

func baseConfig() weft.Config {
	// With heartbeats out of the way, a lost wake-up is a hang and not just a delay.
	// The window is fixed, since on a busy machine a path may pass for a long one.
	return weft.Config{PeerTimeout: time.Hour, MaxBuffered: 1 << 20, NetDirect: weft.NetDirectConfig{DLL: os.Getenv("WEFT_NETDIRECT_STANDIN")}}
}

// secured is listed with the providers. It means all of them, with TLS and a secret.
const secured = "tls"

var authority = certs.New()

func providers(t *testing.T) []string {
	if list := os.Getenv("WEFT_TEST_PROVIDERS"); list != "" {
		return strings.Split(list, ",") // opening a missing one fails each test
	}
	d, err := weft.Open(baseConfig())
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	names := append(lab.Providers(), "simulated", secured)
	for _, p := range d.Providers() {
		if p.Err == nil && !slices.Contains(names, p.Name) {
			names = append(names, p.Name)
		}
	}
	return names
}

// env is one test on one provider.
type env struct {
	*testing.T
	provider string
}

// each runs f for every provider, alongside other tests.
func each(t *testing.T, f func(env)) {
	t.Parallel()
	alone(t, func(e env) {
		e.Parallel()
		f(e)
	})
}

// alone is each for a test that measures the whole process.
func alone(t *testing.T, f func(env)) {
	for _, name := range providers(t) {
		t.Run(name, func(t *testing.T) { f(env{t, name}) })
	}
}

// overTCP is for tests in which the provider has no part, or must be TCP.
func overTCP(t *testing.T) env {
	t.Parallel()
	return env{t, "iwarp"}
}

func anyPort() string {
	if addr := os.Getenv("RDMA_VM_ADDR"); addr != "" {
		return net.JoinHostPort(addr, "0")
	}
	return "127.0.0.1:0"
}

func (e env) ok(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

// is checks that err is a net.Error of a kind, and a timeout only if that kind is.
func (e env) is(what string, err, kind error) {
	e.Helper()
	ne, ok := err.(net.Error) //nolint:errorlint // as programs written for TCP do
	if !ok || !errors.Is(err, kind) || errors.Is(err, io.EOF) || ne.Timeout() != os.IsTimeout(kind) {
		e.Fatalf("%s: got error %v (%T), want a net.Error for %v", what, err, err, kind)
	}
}

func (e env) open(settings ...func(*weft.Config)) *weft.Domain {
	e.Helper()
	cfg := baseConfig()
	cfg.Providers = []string{e.provider}
	if e.provider == secured {
		host, _, _ := net.SplitHostPort(anyPort()) // it is well formed
		cfg.Providers, cfg.TLS, cfg.Secret = nil, authority.Config(host), []byte("warp and weft")
	}
	for _, set := range settings {
		set(&cfg)
	}
	d, err := weft.Open(cfg)
	e.ok(err)
	e.Cleanup(func() { _ = e.await(start(d.Close)) })
	return d
}

func (e env) listen(d *weft.Domain, cfg *weft.ConnConfig) net.Listener {
	e.Helper()
	ln, err := Listen(d, anyPort(), cfg)
	e.ok(err)
	e.Cleanup(func() { _ = ln.Close() })
	return ln
}

var patient = &weft.ConnConfig{DialTimeout: patience, RetryInterval: -1}

// meet dials addr, which leads to ln, and only then accepts.
func (e env) meet(d *weft.Domain, addr string, ln net.Listener) (a, b *Conn) {
	e.Helper()
	dialed, err := Dial(e.Context(), d, addr, patient)
	e.ok(err)
	accepted, err := ln.Accept()
	e.ok(err)
	a, b = dialed.(*Conn), accepted.(*Conn)
	got := a.Info()
	if got.TLS != nil && got.Provider == "iwarp" {
		got.Provider = secured
	}
	if got.Provider != e.provider {
		e.Fatalf("connected over %s", got.Provider)
	}
	return a, b
}

func (e env) pair(settings ...func(*weft.Config)) (a, b *Conn) {
	e.Helper()
	ln := e.listen(e.open(settings...), nil)
	return e.meet(e.open(settings...), ln.Addr().String(), ln)
}

func start(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

func (e env) await(done <-chan error) error {
	e.Helper()
	select {
	case err := <-done:
		return err
	case <-time.After(patience):
		e.Fatal("a call hung")
		return nil
	}
}

func (e env) blocked(done <-chan error) {
	e.Helper()
	select {
	case err := <-done:
		e.Fatalf("a call should be waiting, but returned %v", err)
	case <-time.After(moment):
	}
}

func (e env) eventually(what string, holds func() bool) {
	e.Helper()
	ctx, cancel := context.WithTimeout(e.Context(), patience)
	defer cancel()
	for !holds() {
		if ctx.Err() != nil {
			e.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(time.Millisecond)
	}
}

func write(c net.Conn, p []byte) <-chan error {
	return start(func() error { _, err := c.Write(p); return err })
}

func readOne(c net.Conn) <-chan error {
	return start(func() error { _, err := c.Read(make([]byte, 1)); return err })
}

// expect reads exactly want.
func (e env) expect(c net.Conn, want []byte) {
	e.Helper()
	got := make([]byte, len(want))
	e.ok(e.await(start(func() error { _, err := io.ReadFull(c, got); return err })))
	if !bytes.Equal(got, want) {
		e.Fatalf("the %d bytes read are not those written", len(want))
	}
}

func (e env) expectEOF(c net.Conn) {
	e.Helper()
	for range 2 {
		if err := e.await(readOne(c)); err != io.EOF { //nolint:errorlint // it must be bare
			e.Fatalf("got %v, want a bare io.EOF", err)
		}
	}
}

// pattern returns n bytes that differ for every seed and do not repeat.
func pattern(n, seed int) []byte {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], uint64(seed))
	b := make([]byte, n)
	_, _ = rand.NewChaCha8(key).Read(b) // never fails
	return b
}

// mostUnread bounds what a peer that does not read takes in.
const mostUnread = 1<<20 + maxBacklog + 2*maxPiece

// fill writes from a to b, which is not reading, until nothing more goes. It
// returns what the counts say was written.
func (e env) fill(a, b *Conn) []byte {
	e.Helper()
	data, sent := pattern(2*mostUnread, 1), 0
	for full, stuck := false, false; !stuck; {
		if b.reading.TryLock() {
			full = b.backlog.size >= maxBacklog
			b.reading.Unlock()
			b.watchLull()
		}
		e.ok(a.SetWriteDeadline(time.Now().Add(moment)))
		n, err := a.Write(data[sent:])
		e.is("a write to a peer that does not read", err, os.ErrDeadlineExceeded)
		sent, stuck = sent+n, full && n == 0
	}
	if sent > mostUnread {
		e.Fatalf("the peer holds %d bytes unread, want at most %d", sent, mostUnread)
	}
	e.ok(a.SetWriteDeadline(time.Time{}))
	return data[:sent]
}

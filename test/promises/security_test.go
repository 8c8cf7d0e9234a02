package promises

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/test/certs"
)

const password = "correct horse battery staple"

func secret(s string) setting       { return func(c *weft.Config) { c.Secret = []byte(s) } }
func withTLS(t *tls.Config) setting { return func(c *weft.Config) { c.TLS = t } }
func bare(c *weft.Config)           { c.Secret, c.TLS = nil, nil }

// guarded puts every domain inside TLS if $WEFT_TEST_TLS is set. Child processes
// have certificates of their own, so it is the secret that vouches for the peer.
func guarded(c weft.Config) weft.Config {
	if os.Getenv("WEFT_TEST_TLS") != "" {
		c.Secret = []byte(password)
		c.TLS = &tls.Config{Certificates: []tls.Certificate{certs.New().Issue("nobody")}, InsecureSkipVerify: true}
	}
	return c
}

// TestInsideTLS runs again the tests that depend most on how bytes cross a socket.
func TestInsideTLS(t *testing.T) {
	if testing.Short() {
		t.Skip("too slow for -short")
	}
	t.Parallel()
	names := []string{"EverySizeInEveryKindOfMemory", "MixedOperationsAgainstAModel", "LongMessagesCross", "SplitAndDelayedStreams",
		"CutAtManyOffsets", "StallInsideAFrameOnlyDelays", "PassiveTarget", "PostedWorkNeedsNoLaterCall", "CloseDrainsPostedSends",
		"PeerReceivesEverythingThenEOF", "BriefFreezeIsForgiven", "BothSidesSendFirst", "MessagesFromDeadPeersStayWithinTheCap"}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), self, "-test.short", "-test.v", "-test.run=^Test("+strings.Join(names, "|")+")$")
	cmd.Env = append(os.Environ(), "WEFT_TEST_TLS=1", "WEFT_TEST_PROVIDERS="+tcp)
	if out, err := cmd.CombinedOutput(); err != nil || strings.Count(string(out), "\n--- PASS") != len(names) {
		t.Errorf("want %d tests to pass, got %v:\n%s", len(names), err, out)
	}
}

// shutOut checks that a client is refused with ErrAuth on both sides, and never accepted.
func (e *env) shutOut(client, server setting, words ...string) {
	e.Helper()
	ds := e.open(bare, server)
	l := e.listen(ds, nil)
	accepted := start(func() error { return errOf(l.Accept(e.ctx)) })
	err := errOf(e.open(bare, client).Dial(e.ctx, l.Addr().String(), oneAttempt(weft.CRCAuto)))
	e.is("dial", err, weft.ErrAuth)
	e.says(err, words...)
	e.eventually("the listener counts an ErrAuth", func() bool { return ds.Stats().Errors["auth"] == 1 })
	e.ok(l.Close())
	e.is("accept", e.await(accepted), net.ErrClosed)
}

func TestSecret(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair(secret(password))
		e.usable(p)
		r := e.alloc(p.db, 8, allRights)
		e.ok(p.a.Write(e.ctx, []byte("12345678"), r.Remote(), 0))
		e.same("region", r.Bytes(), []byte("12345678"))
		e.reaches(e.node(secret(password)), e.node(secret(password)), nil)

		e.shutOut(secret(password+"!"), secret(password), "secrets differ", "Config.Secret")
		e.shutOut(bare, secret(password), "the peer needs a secret")
		e.shutOut(secret(password), bare, "the peer has none")
		e.is("send to an endpoint", e.peer(e.node(secret("wrong")), e.node(secret(password))).Send(e.ctx, 0, nil), weft.ErrAuth)
	})
}

func TestEmptySecretIsRefused(t *testing.T) {
	e := overTCP(t)
	e.is("open", errOf(weft.Open(weft.Config{Secret: []byte{}})), weft.ErrAuth)
}

// tap passes one connection on to target, and keeps what each side said.
func (e *env) tap(target string) (addr string, said func() (dialer, listener []byte)) {
	l := e.tcpListener()
	var heard [2]bytes.Buffer
	var pumps sync.WaitGroup
	pumps.Go(func() {
		front, err := l.Accept()
		if err != nil {
			return
		}
		back, err := new(net.Dialer).DialContext(e.ctx, "tcp", target)
		if err != nil {
			_ = front.Close()
			return
		}
		for i, ends := range [][2]net.Conn{{front, back}, {back, front}} {
			pumps.Go(func() {
				_, _ = io.Copy(ends[1], io.TeeReader(ends[0], &heard[i])) // it ends with the connection
				_ = ends[1].Close()
			})
		}
	})
	return l.Addr().String(), func() ([]byte, []byte) {
		pumps.Wait()
		return heard[0].Bytes(), heard[1].Bytes()
	}
}

// recorded returns a conversation in which the dialer writes a text to r.
func (e *env) recorded(da *weft.Domain, l *weft.Listener, r *weft.Region, text string) (dialer, listener []byte) {
	addr, said := e.tap(l.Addr().String())
	a, b := e.meet(da, addr, l, oneAttempt(weft.CRCAuto))
	e.ok(a.Write(e.ctx, []byte(text), r.Remote(), 0))
	e.ok(errors.Join(a.Close(), b.Close()))
	return said()
}

func TestReplayedHandshake(t *testing.T) {
	e := overTCP(t)
	const text = "in the clear"
	da, db := e.open(bare, secret(password)), e.open(bare, secret(password))
	l, r := e.listen(db, nil), e.alloc(db, len(text), allRights)
	dialer, listener := e.recorded(da, l, r, text)
	if !bytes.Contains(dialer, []byte(text)) || bytes.Contains(append(dialer, listener...), []byte(password)) {
		e.Fatal("the recording should hold the data, and not the secret")
	}
	clear(r.Bytes())
	accepted := start(func() error { return errOf(l.Accept(e.ctx)) })

	// An MPA request must be answered before the rest may follow.
	const mpaLength = 18
	request := mpaLength + 2 + int(dialer[mpaLength])<<8 + int(dialer[mpaLength+1])
	c, err := new(net.Dialer).DialContext(e.ctx, "tcp", l.Addr().String())
	e.ok(err)
	defer c.Close()
	e.ok(errOf(c.Write(dialer[:request])))
	e.ok(errOf(c.Read(make([]byte, 1))))
	e.ok(errOf(c.Write(dialer[request:])))
	e.eventually("the listener counts an ErrAuth", func() bool { return db.Stats().Errors["auth"] == 1 })
	e.same("region", r.Bytes(), make([]byte, len(text)))
	e.blocked("accept", accepted)

	impostor := e.tcpListener()
	go func() {
		if c, err := impostor.Accept(); err == nil {
			defer c.Close()
			_, _ = c.Write(listener) // the dial shows what came of it
			_, _ = io.Copy(io.Discard, c)
		}
	}()
	e.is("dial", errOf(da.Dial(e.ctx, impostor.Addr().String(), oneAttempt(weft.CRCAuto))), weft.ErrAuth)
}

func TestTLS(t *testing.T) {
	e := overTCP(t)
	ca := certs.New()
	everything := using("shm", simulatedName, tcp)
	da, db := e.open(everything, withTLS(ca.Config("client"))), e.open(everything, withTLS(ca.Config(host())))
	p := e.connect(da, db, nil)
	e.pass(p.a, p.b, pattern(3*mib, 1))
	info := p.b.Info()
	if s := info.TLS; s == nil || s.Version != tls.VersionTLS13 || s.PeerCertificates[0].Subject.CommonName != "client" {
		e.Fatalf("TLS is %+v", s)
	}
	if len(info.PassedOver) != 2 {
		e.Fatalf("passed over %v, want all that would send in the clear", info.PassedOver)
	}
	e.says(info.PassedOver[0].Err, "in the clear")
	e.says(errOf(weft.Open(weft.Config{Providers: []string{simulatedName}, TLS: ca.Config("x")})), "in the clear")
	e.says(errOf(weft.Open(weft.Config{TLS: &tls.Config{MaxVersion: tls.VersionTLS12}})), "TLS 1.3")

	text := strings.Repeat("not for others ", 4)
	r := e.alloc(db, len(text), allRights)
	if dialer, _ := e.recorded(da, e.listen(db, nil), r, text); bytes.Contains(dialer, []byte("others")) {
		e.Error("the data crossed in the clear")
	}
	e.same("region", r.Bytes(), []byte(text))
}

func TestBadCertificates(t *testing.T) {
	e := overTCP(t)
	ca, other := certs.New(), certs.New()
	good := withTLS(ca.Config(host()))
	anonymous, forged := ca.Config("client"), ca.Config("client")
	anonymous.Certificates, forged.Certificates = nil, []tls.Certificate{other.Issue("client")}
	e.shutOut(good, withTLS(other.Config(host())), "unknown authority")
	e.shutOut(good, withTLS(ca.Config("192.0.2.1")), "192.0.2.1")
	e.shutOut(withTLS(anonymous), good, "refused the TLS handshake")
	e.shutOut(withTLS(forged), good, "refused the TLS handshake")
	e.shutOut(bare, good, "the peer needs TLS")
	e.shutOut(good, bare, "the peer has none")
}

// A secret is bound to its TLS session, so it vouches for a peer whose certificate nobody checks.
func TestSecretStopsATLSRelay(t *testing.T) {
	e := overTCP(t)
	trusting := &tls.Config{Certificates: []tls.Certificate{certs.New().Issue("nobody")}, InsecureSkipVerify: true}
	da, db := e.open(secret(password), withTLS(trusting)), e.open(secret(password), withTLS(trusting))
	e.usable(e.connect(da, db, nil))
	l, relay := e.listen(db, nil), tls.NewListener(e.tcpListener(), trusting)
	go func() {
		front, err := relay.Accept()
		if err != nil {
			return
		}
		defer front.Close()
		if back, err := (&tls.Dialer{Config: trusting}).DialContext(e.ctx, "tcp", l.Addr().String()); err == nil {
			defer back.Close()
			go func() { _, _ = io.Copy(back, front) }()
			_, _ = io.Copy(front, back) // the dial shows what came of it
		}
	}()
	e.is("dial", errOf(da.Dial(e.ctx, relay.Addr().String(), oneAttempt(weft.CRCAuto))), weft.ErrAuth)
}

func TestGuardedDomainsRefuseForeignWires(t *testing.T) {
	e := overTCP(t)
	for _, guard := range []setting{secret(password), withTLS(certs.New().Config(host()))} {
		d, nobody := e.open(bare, guard), e.tcpListener().Addr().String()
		for _, w := range []weft.Wire{weft.WirePlain, weft.WireLibfabric} {
			e.is("listen", errOf(d.Listen(anyPort(), &weft.ConnConfig{Wire: w})), errors.ErrUnsupported)
			e.is("dial", errOf(d.Dial(e.ctx, nobody, &weft.ConnConfig{Wire: w})), errors.ErrUnsupported)
		}
		e.is("endpoint", errOf(d.Endpoint(anyPort(), &weft.EndpointConfig{Wire: weft.WireLibfabric})), errors.ErrUnsupported)
	}
}

// These clients get as far as weft's own handshake. The providers' suite has ones that say nothing at all.
func TestSilentClientsKeepNobodyOut(t *testing.T) {
	e := overTCP(t)
	const limit, request = 512, "MPA ID Req Frame\x00\x01\x00\x09weft\r\n\r\n\x01"
	da, db := e.open(bare, secret(password)), e.open(bare, secret(password))
	l := e.listen(db, nil)
	var oldest net.Conn
	for i := range limit + 1 {
		c, err := new(net.Dialer).DialContext(e.ctx, "tcp", l.Addr().String())
		e.ok(err)
		defer c.Close()
		e.ok(errOf(io.WriteString(c, request)))
		e.ok(errOf(io.ReadFull(c, make([]byte, len(request)))))
		if i == 0 {
			oldest = c
		}
	}
	e.eventually("one client has given way", func() bool { return db.Stats().Errors["full"]+db.Stats().Errors["timeout"] > 0 })
	_ = e.returns(func() error { return errOf(io.Copy(io.Discard, oldest)) }) // closed or reset
	a, b := e.meet(da, l.Addr().String(), l, nil)
	e.usable(pair{da, db, a, b})
}

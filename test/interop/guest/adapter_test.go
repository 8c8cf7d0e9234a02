//go:build lab && linux

package guest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft"
)

// pinned returns the memory that a process has locked for adapters, in KiB.
func (e env) pinned(pid int) int {
	e.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	e.ok(err)
	n, err := strconv.Atoi(string(regexp.MustCompile(`VmPin:\s*(\d+)`).FindSubmatch(status)[1]))
	e.ok(err)
	return n
}

// targetChild gives the listener at addr a region, and waits for it to leave.
func targetChild(ctx context.Context, addr string) error {
	d, err := openDomain("verbs")
	if err != nil {
		return err
	}
	r, err := d.Alloc(frameSize, readWrite|weft.RemoteAtomic, weft.AdapterAtomics())
	if err != nil {
		return err
	}
	handle, _ := r.Remote().MarshalBinary() // never fails
	c, err := d.Dial(ctx, addr, &weft.ConnConfig{Data: handle, DialTimeout: patience / 2})
	if err != nil {
		return err
	}
	<-c.Context().Done()
	return d.Close()
}

func TestOneSidedOperationsFinishWhileTheTargetIsStopped(t *testing.T) {
	e := start(t)
	d := e.open("verbs")
	l := e.listen(d, self, nil)
	target := e.spawn(child("target", l.Addr())...)
	c, err := l.Accept(e.ctx)
	e.ok(err)
	var r weft.RemoteRegion
	e.ok(r.UnmarshalBinary(c.Info().PeerData))
	e.ok(c.Read(e.ctx, make([]byte, 1), r, 0)) // now the region is known
	e.ok(target.cmd.Process.Signal(syscall.SIGSTOP))
	e.await("it to stop", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", target.cmd.Process.Pid))
		return bytes.Contains(stat, []byte(") T "))
	})
	cq, out, unheard := d.NewCQ(), make([]weft.Completion, 1), d.NewCQ()
	for range 40 { // more than it has receives
		_, err := c.Post(unheard, weft.Op{Kind: weft.OpSend, Buf: make([]byte, 5000)})
		e.ok(err)
	}
	for i, size := range []int{8, 3000, frameSize, 8} {
		e.ok(writeAndReadBack(e.ctx, c, pattern(size, uint64(i)), r))
		_, err := c.Post(cq, weft.Op{Kind: weft.OpWrite, Level: weft.Delivered, Buf: make([]byte, size), Remote: r})
		e.ok(err)
		_, err = cq.Wait(e.ctx, out)
		e.ok(errors.Join(err, out[0].Err))
	}
	for i := uint64(0); i < 3 && device != "siw0"; i++ { // iWARP has no atomics
		if old, err := c.FetchAdd(e.ctx, r, 0, 2); err != nil || old != 2*i {
			e.Fatalf("FetchAdd %d returned %d, %v", i, old, err)
		}
	}
	e.ok(target.cmd.Process.Signal(syscall.SIGCONT))
	e.ok(c.Close())
	target.exits(0)
}

func TestALongMessageBetweenRegions(t *testing.T) {
	e := start(t)
	p := e.pair(weft.WireWeft)
	const size, rounds = 1 << 20, 3
	from, err := p.da.Alloc(size, weft.Local)
	e.ok(err)
	into, err := p.db.Alloc(size, weft.Local)
	e.ok(err)
	a, b := p.a.Stats().Adapter, p.b.Stats().Adapter
	for i := range uint64(rounds) {
		copy(from.Bytes(), pattern(size, i))
		sent := inBackground(func() error { return p.a.Send(e.ctx, from.Bytes()) })
		_, err := p.b.Recv(e.ctx, into.Bytes())
		if e.ok(errors.Join(err, <-sent)); !bytes.Equal(into.Bytes(), from.Bytes()) {
			e.Fatal("the message is damaged")
		}
	}
	sender, receiver := p.a.Stats().Adapter, p.b.Stats().Adapter
	want := map[string]uint64{"siw0": rounds}[device] // it has no windows
	if sender.Registrations != 0 || receiver.Registrations != want || sender.Copied-a.Copied+receiver.Copied-b.Copied > 4096 {
		e.Errorf("the sender spent %+v, and the receiver %+v", sender, receiver)
	}
}

// hubChild echoes on an endpoint.
func hubChild(ctx context.Context, _ string) error {
	d, err := weft.Open(weft.Config{Providers: []string{"verbs"}, PeerTimeout: time.Hour})
	if err != nil {
		return err
	}
	ep, err := d.Endpoint(self+":0", nil)
	if err != nil {
		return err
	}
	fmt.Println("listening on", ep.Addr())
	for buf := make([]byte, 20_000); ; {
		s, err := ep.Recv(context.WithoutCancel(ctx), buf, weft.Match{Ignore: math.MaxUint64})
		if err == nil {
			err = s.From.Send(context.WithoutCancel(ctx), s.Tag, buf[:s.N])
		}
		if err != nil {
			return err
		}
	}
}

func TestTwoHundredPeersUnderALimit(t *testing.T) {
	e := start(t)
	if device == "siw0" {
		t.Skip("on iWARP each peer has receives of its own")
	}
	e.ctx = t.Context()
	const peers = 200
	queues := func() int { return strings.Count(e.must("rdma", "resource", "show", "cq").String(), "\n") }
	before := queues()
	hub := e.spawn(limited(8<<20, child("hub", "")...)...)
	d, err := weft.Open(weft.Config{Providers: []string{"verbs"}, PeerTimeout: time.Hour})
	e.ok(err)
	var echoes []func() error
	var first int
	for i := range uint64(peers) {
		ep, err := d.Endpoint(self+":0", &weft.EndpointConfig{DialTimeout: patience})
		e.ok(err)
		p, err := ep.Peer(hub.addr())
		e.ok(err)
		size := 100
		echoes = append(echoes, func() error {
			want, got := pattern(size, i), make([]byte, size)
			size = 20_000
			if err := p.Send(e.ctx, i, want); err != nil {
				return err
			} else if _, err := ep.Recv(e.ctx, got, weft.Match{From: p, Tag: i}); err != nil || bytes.Equal(got, want) {
				return err
			}
			return errors.New("an echo is damaged")
		})
		if e.ok(echoes[i]()); i == 0 {
			first = e.pinned(hub.cmd.Process.Pid)
		}
		defer p.Abort()
	}
	var all []<-chan error
	for _, echo := range echoes { // more at once than the hub has receives
		all = append(all, inBackground(echo))
	}
	for _, done := range all {
		e.ok(<-done)
	}
	last, hubs := e.pinned(hub.cmd.Process.Pid), queues()-before-peers
	if e.Logf("%d KiB locked with one peer, and %d with %d", first, last, peers); last-first > 16*(peers-1) || hubs != 1 {
		e.Errorf("that is too much, or the hub has %d completion queues", hubs)
	}
	e.Cleanup(func() { d.Close() })
}

func TestManyConnectionsInOneDomain(t *testing.T) {
	e := start(t)
	e.must(*weftPath, "perf", "lat", "--provider", "verbs", "--iters", "1", "--conns", "32", e.serve(*weftPath))
}

func TestSettingsAreInForce(t *testing.T) {
	e := start(t)
	if device == "siw0" {
		t.Skip("iWARP leaves both to TCP")
	}
	open := func(class int, timeout time.Duration) domain {
		d, err := weft.Open(weft.Config{Providers: adapterOnly, TrafficClass: class, RetransmitTimeout: timeout})
		e.ok(err)
		e.Cleanup(func() { d.Close() })
		return domain{Domain: d}
	}
	const unit = 4096 * time.Nanosecond
	e.eachWire(func(e env, wire weft.Wire) {
		a, b := e.connect(open(106, 67*time.Millisecond), open(0, 0), self, wire)
		if i, j := a.Info(), b.Info(); i.TrafficClass != 106 || j.TrafficClass != 106 || i.RetransmitTimeout != unit<<14 {
			e.Errorf("set by the dialer: %+v and %+v", i, j)
		}
		a, b = e.connect(open(0, 0), open(162, time.Second), self, wire)
		if i, j := a.Info(), b.Info(); i.TrafficClass != 0 || j.TrafficClass != 162 || j.RetransmitTimeout != unit<<18 {
			e.Errorf("set by the listener: %+v and %+v", i, j)
		}
	})
	e.says(e.must(*weftPath, "doctor", "--provider", "verbs", "--traffic-class", "106", "--retransmit-timeout", "67ms"),
		"traffic class 106 (DSCP 26) and a retransmission timeout of 67.109ms")
}

func TestAnAdapterThatIsPassedOverIsLoggedOnce(t *testing.T) {
	e := start(t)
	both := e.open("verbs", "iwarp")
	e.connect(both, e.open("verbs", "iwarp"), "127.0.0.1", weft.WireWeft)
	if log := both.log.String(); log != "" {
		e.Errorf("over loopback: %s", log)
	}
	for range 2 {
		e.connect(both, e.open("iwarp"), self, weft.WireWeft)
	}
	if e.says(both.log, "does not use the adapter", "weft info"); strings.Count(both.log.String(), "level=WARN") != 1 {
		e.Errorf("want exactly one warning:\n%s", both.log)
	}
	out := e.must(*noverbsPath, "perf", "lat", "--provider", "verbs,iwarp", "--iters", "4", e.serve(*weftPath))
	e.says(out, "level=WARN", "does not use the adapter", "not imported")
}

func TestLargeRegionsGetHugePages(t *testing.T) {
	e := start(t)
	huge := func() (kib int) {
		rollup, err := os.ReadFile("/proc/self/smaps_rollup")
		e.ok(err)
		for _, m := range regexp.MustCompile(`(AnonHugePages|ShmemPmdMapped):\s*(\d+)`).FindAllSubmatch(rollup, -1) {
			n, _ := strconv.Atoi(string(m[2])) // digits
			kib += n
		}
		return kib
	}
	for _, providers := range [][]string{{"verbs"}, {"shm", "verbs"}} { // the second makes a memfd
		before := huge()
		_, err := e.open(providers...).Alloc(32<<20, readWrite, weft.RequireAdapter())
		if e.ok(err); huge()-before < 16<<10 {
			e.Errorf("%v: %d KiB of 32 MiB are in huge pages", providers, huge()-before)
		}
	}
}

// onTwoAdapters checks where regions are pinned, while there is one that sorts before the guest's own.
func (e env) onTwoAdapters(firstAddr string) {
	const size = 16 << 10 // KiB
	p := pair{da: e.open("verbs"), db: e.open("verbs")}
	before := e.pinned(os.Getpid())
	counted := func(when string, want int) {
		e.Helper()
		if got := (e.pinned(os.Getpid()) - before) / size; got != want {
			e.Errorf("%s the region is pinned %d times, want %d", when, got, want)
		}
	}
	r := e.target(p, size<<10)
	counted("before any connection", 1)
	for i, addr := range []string{self, firstAddr} {
		c, _ := e.connect(p.da, p.db, addr, weft.WireWeft)
		e.ok(writeAndReadBack(e.ctx, c, pattern(100, 1), r.Remote()))
		counted("with a connection to "+addr, i+1)
	}

	// Under a limit, the second adapter has no room.
	l := e.listen(p.da, "", nil)
	_, port, _ := net.SplitHostPort(l.Addr().String())
	owner := e.spawn(limited(6<<20, child("twice", self+":"+port+" "+firstAddr+":"+port)...)...)
	for i := range 2 {
		c, err := l.Accept(e.ctx)
		e.ok(err)
		var remote weft.RemoteRegion
		e.ok(remote.UnmarshalBinary(c.Info().PeerData))
		if err = writeAndReadBack(e.ctx, c, pattern(100, 1), remote); i == 0 {
			e.ok(err)
		} else if e.says(err, "RequireAdapter"); !errors.Is(err, weft.ErrMemlock) {
			e.Errorf("through the second adapter: %v", err)
		}
		e.ok(c.Send(e.ctx, nil))
	}
	e.says(owner.exits(0), "WARN", "limit is 6291456")
}

// twiceChild offers one region at each of two addresses.
func twiceChild(ctx context.Context, addrs string) error {
	d, err := weft.Open(weft.Config{Providers: adapterOnly})
	if err != nil {
		return err
	}
	defer d.Close()
	r, err := d.Alloc(4<<20, readWrite, weft.RequireAdapter())
	if err != nil {
		return err
	}
	handle, _ := r.Remote().MarshalBinary() // never fails
	for addr := range strings.FieldsSeq(addrs) {
		c, err := d.Dial(ctx, addr, &weft.ConnConfig{Data: handle, DialTimeout: patience / 2})
		if err == nil {
			_, err = c.Recv(ctx, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

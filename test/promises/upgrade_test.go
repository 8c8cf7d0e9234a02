package promises

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/provider/simulated"
)

// Peers meet over TCP and move to the best provider they share, or say why not.

func TestUpgradeCarriesTheTraffic(t *testing.T) {
	t.Parallel()
	e, f := ownFabric(t)
	both := using(e.provider, tcp)
	p, x := e.proxied(e.open(both), e.open(both), shape{}, weft.CRCAuto)
	e.exercise(p, mib)
	if overTCP := x.passed[toListener].Load() + x.passed[toDialer].Load(); overTCP > 64*kib || f.Stats().Bytes < 4*mib {
		e.Errorf("TCP carried %d bytes, and the adapter %+v", overTCP, f.Stats())
	}
	if passed := p.a.Info().PassedOver; len(passed) != 0 {
		e.Errorf("passed over %v", passed)
	}
	e.ok(errors.Join(p.da.Close(), p.db.Close()))
	if s := f.Stats(); s.QueuePairs != 0 || s.Exposed != 0 || s.PinnedBytes+s.BufferBytes != 0 {
		e.Errorf("left on the adapter: %+v", s)
	}
}

// A short deadline says nothing about the network, and a program that tries again looks for it.
func TestADeadlineInTheProbeIsADeadline(t *testing.T) {
	e, f := ownFabric(t)
	f.DropAbove(1024)
	l := e.listen(e.open(), nil)
	e.is("Dial", errOf(e.open().Dial(e.soon(10*moment), l.Addr().String(), nil)), context.DeadlineExceeded)
}

// The probe gets to the listener, but its answer is too late.
func TestTheLastProviderHasMostOfTheTime(t *testing.T) {
	t.Parallel()
	e, f := ownFabric(t)
	limit := 4*time.Second + stretch(time.Second)
	f.Delay(limit * 11 / 20)
	var log logbook
	l := e.listen(e.open(log.attach), nil)
	d, began := e.open(), time.Now()
	e.is("Dial", errOf(d.Dial(e.ctx, l.Addr().String(), &weft.ConnConfig{DialTimeout: limit})), context.DeadlineExceeded)
	if took := time.Since(began); took < limit*3/4 {
		e.Errorf("it gave up after %v of %v", took, limit)
	}
	e.eventually("the listener reports it", func() bool { return log.String() != "" })
	if strings.Contains(log.String(), "small packets cross") {
		e.Errorf("the listener blames the MTU: %s", &log)
	}
}

func TestFallbackGivesItsReason(t *testing.T) {
	for _, c := range []struct {
		name, reason string
		harm         func(*simulated.Fabric)
	}{
		{"dial-fails", "the port is down", func(f *simulated.Fabric) { f.FailDial(errors.New("the port is down")) }},
		{"large-packets-lost", "MTU", func(f *simulated.Fabric) { f.DropAbove(1024) }},
		{"cut-in-the-probe", "", func(f *simulated.Fabric) { f.CutAfterBytes(2000) }},
		{"peer-lacks-it", "", nil},
	} {
		for _, mayFallBack := range []bool{true, false} {
			t.Run(c.name+map[bool]string{false: "-without-tcp"}[mayFallBack], func(t *testing.T) {
				t.Parallel()
				e, f := ownFabric(t)
				better := e.provider
				db := e.open(using(tcp))
				if c.harm != nil {
					c.harm(f)
					db = e.open(using(better, tcp))
				}
				cfg := &weft.ConnConfig{DialTimeout: stretch(3 * time.Second)}
				if !mayFallBack {
					l := e.listen(db, cfg)
					accepted := start(func() error { return errOf(l.Accept(e.ctx)) })
					e.says(errOf(e.open().Dial(e.ctx, l.Addr().String(), cfg)), better, c.reason)
					e.blocked("Accept", accepted)
					return
				}
				e.provider = tcp
				p := e.connect(e.open(using(better, tcp)), db, cfg)
				e.exercise(p, 70*kib)
				ends := []*weft.Conn{p.a, p.b}
				if c.harm == nil {
					ends = ends[:1]
				}
				for _, conn := range ends {
					passed := conn.Info().PassedOver
					i := slices.IndexFunc(passed, func(p weft.ProviderInfo) bool { return p.Name == better })
					if i < 0 {
						e.Fatalf("passed over %v, want %s", passed, better)
					}
					e.says(passed[i].Err, c.reason)
				}
				e.eventually("the attempt is cleared away", func() bool { return f.Stats().QueuePairs == 0 })
			})
		}
	}
}

func TestMemoryThatCannotBePinnedStillWorks(t *testing.T) {
	t.Parallel()
	e, f := ownFabric(t)
	f.PinLimit(64 * kib)
	var log logbook
	p := e.connect(e.open(), e.open(log.attach), nil)
	for _, size := range []int{64*kib + 1, mib} {
		e.exercise(p, size)
	}
	if n := strings.Count(log.String(), "WARN"); n != 1 {
		e.Errorf("%d warnings, want one:\n%s", n, &log)
	}
}

func TestHostedMemoryIsNeverPinned(t *testing.T) {
	t.Parallel()
	e, f := ownFabric(t)
	p := e.pair()
	r := e.region(p.db, "hosted", mib).Remote()
	for _, call := range oneSided(e.ctx, p.a, r, 0) {
		e.ok(call())
	}
	if pinned := f.Stats().PinnedBytes; pinned >= mib {
		e.Errorf("%d bytes are pinned", pinned)
	}
}

func TestSlowAdapter(t *testing.T) {
	t.Parallel()
	e, f := ownFabric(t)
	p := e.pair()
	f.Delay(2 * time.Millisecond)
	r := e.alloc(p.db, 9*kib, allRights)
	for i := range 5 {
		e.ok(p.a.Write(e.ctx, pattern(9*kib, i), r.Remote(), 0))
		e.same("memory when Write returns", r.Bytes(), pattern(9*kib, i))
	}
	e.ok(p.a.Send(e.ctx, []byte("last")))
	e.ok(e.returns(p.a.Close))
	e.expect(p.b, []byte("last"))
}

// The TCP connection stays healthy, and must not make the peer seem reachable.
func TestAdapterFailsAlone(t *testing.T) {
	for name, harm := range map[string]func(*simulated.Fabric){
		"cut":     (*simulated.Fabric).Cut,
		"midway":  func(f *simulated.Fabric) { f.CutAfterBytes(100 * kib) },
		"stalled": func(f *simulated.Fabric) { f.Stall(true) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e, f := ownFabric(t)
			p := e.pair(peerTimeout(stretch(700 * time.Millisecond)))
			r := e.alloc(p.db, mib, allRights).Remote()
			harm(f)
			e.is("WriteNotify", p.a.WriteNotify(e.ctx, make([]byte, mib), r, 0, 0), weft.ErrPeerLost)
			e.is("WaitNotice", errOf(p.b.WaitNotice(e.ctx)), weft.ErrPeerLost)
		})
	}
}

package handshake

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/simulated"
)

func networks(all ...string) (list []provider.Network) {
	for _, text := range all {
		addr, kind, _ := strings.Cut(text, " ")
		list = append(list, provider.Network{Addr: netip.MustParsePrefix(addr), Kind: provider.Fabric(kind)})
	}
	return list
}

func TestPaths(t *testing.T) {
	const management = "198.51.100.2"
	for name, c := range map[string]struct {
		mine, theirs []string
		met, remote  string
		want         []string
	}{
		"one network":      {mine: []string{"10.0.0.1/24 roce"}, theirs: []string{"10.0.0.2/24 roce"}, want: []string{"10.0.0.2"}},
		"the second rail":  {mine: []string{"10.0.1.1/24 roce"}, theirs: []string{"10.0.0.2/24 roce", "10.0.1.2/24 roce"}, want: []string{"10.0.1.2"}},
		"another kind":     {mine: []string{"10.0.0.1/24 iwarp"}, theirs: []string{"10.0.0.2/24 roce"}},
		"an unknown kind":  {mine: []string{"10.0.0.1/24"}, theirs: []string{"10.0.0.2/24 roce"}, want: []string{"10.0.0.2"}},
		"IPv6":             {mine: []string{"2001:db8::1/64 roce"}, theirs: []string{"2001:db8::2/64 roce"}, want: []string{"2001:db8::2"}},
		"a wide claim":     {mine: []string{"10.0.0.1/24 roce"}, theirs: []string{"10.9.9.9/1 roce"}},
		"not hosts":        {mine: []string{"10.0.0.1/24 roce"}, theirs: []string{"10.0.0.255/24 roce", "10.0.0.0/24 roce"}},
		"special":          {mine: []string{"10.0.0.1/0 roce"}, theirs: []string{"127.0.0.1/8 roce", "224.0.0.1/4 roce", "169.254.0.9/16 roce", "0.0.0.0/0 roce"}},
		"through a tunnel": {mine: []string{"10.0.0.1/24 roce"}, theirs: []string{"10.0.0.2/24 roce"}, remote: "127.0.0.1"},
		"met on a rail": {mine: []string{"10.0.0.1/24 roce", "10.0.1.1/24 roce"}, theirs: []string{"10.0.0.2/24 roce", "10.0.1.2/24 roce"},
			met: "10.0.1.2", want: []string{"10.0.1.2", "10.0.0.2"}},
		"met through a router": {mine: []string{"10.0.0.1/24 roce"}, theirs: []string{"10.7.0.2/24 roce"}, met: "10.7.0.2", want: []string{"10.7.0.2"}},
		"met on another kind":  {mine: []string{"10.0.0.1/24 iwarp"}, theirs: []string{"10.0.0.2/24 roce"}, met: "10.0.0.2"},
		"a false meeting place": {mine: []string{"10.0.0.1/24 roce"}, theirs: []string{"203.0.113.9/24 roce"},
			met: "203.0.113.9", remote: management, want: []string{management}},
	} {
		theirs := &adapters{Networks: networks(c.theirs...), Met: netip.MustParseAddr(cmp.Or(c.met, management))}
		var got []string
		for _, way := range paths(networks(c.mine...), theirs, netip.MustParseAddr("198.51.100.1"), netip.MustParseAddr(cmp.Or(c.remote, c.met, management))) {
			got = append(got, way.to.String())
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: %v, want %v", name, got, c.want)
		}
	}
}

// site is a management network, on which hosts meet.
type site struct {
	*testing.T
	management *simulated.Fabric
	hosts      uint64
}

func (s *site) must(err error) {
	if s.Helper(); err != nil {
		s.Fatal(err)
	}
}

// host has adapters on a fabric.
func (s *site) host(f *simulated.Fabric, fallback bool, addrs ...string) *Host {
	open := func(name string, opener provider.Opener) Choice {
		p, err := opener(provider.Env{})
		s.must(err)
		s.Cleanup(func() { s.must(p.Close()) })
		return Choice{Name: name, Provider: p}
	}
	s.hosts++
	h := &Host{ID: s.hosts, PeerTimeout: time.Minute, Window: 1 << 20, Logger: slog.New(slog.DiscardHandler), Failed: func(error) {},
		Meeting: open("management", s.management.At(networks("198.51.100.2/24")...))}
	if h.Choices = []Choice{open("adapter", f.At(networks(addrs...)...))}; fallback {
		h.Choices = append(h.Choices, h.Meeting)
	}
	return h
}

// meet returns the provider on which a dial ends up, why not on the adapter, and how long it took.
func (s *site) meet(dialer, listener *Host) (name, why string, took time.Duration) {
	o, start := Options{Method: Weft}, time.Now()
	l, err := listener.Listen("198.51.100.2:0", o)
	s.must(err)
	defer l.Close()
	ctx, cancel := context.WithTimeout(s.Context(), 10*time.Second)
	defer cancel()
	go func() {
		if t, err := l.Accept(ctx, nil); err == nil {
			<-ctx.Done()
			t.Close()
		}
	}()
	t, err := dialer.Dial(ctx, l.Addr().String(), o)
	if err != nil {
		return "", err.Error(), time.Since(start)
	}
	defer t.Close()
	for _, p := range t.Info.PassedOver {
		why += p.Err.Error()
	}
	return t.Info.Provider, why, time.Since(start)
}

func atSite(t *testing.T, f func(*site)) {
	synctest.Test(t, func(t *testing.T) { f(&site{T: t, management: simulated.New()}) })
}

func TestAdaptersAreFoundFromAManagementAddress(t *testing.T) {
	atSite(t, func(s *site) {
		f := simulated.New()
		name, why, _ := s.meet(s.host(f, true, "10.0.1.1/24 roce"), s.host(f, true, "10.0.0.2/24 roce", "10.0.1.2/24 iwarp", "10.0.1.3/24 roce"))
		if dialled := f.Dialled(); name != "adapter" || len(dialled) != 1 || !strings.HasPrefix(dialled[0], "10.0.1.3:") {
			s.Errorf("over %s, having dialled %v: %s", name, dialled, why)
		}
	})
}

func TestForeignAddressesAndKindsCostNothing(t *testing.T) {
	atSite(t, func(s *site) {
		f := simulated.New()
		name, why, took := s.meet(s.host(f, true, "10.0.0.1/24 roce"), s.host(f, true, "203.0.113.7/8 roce", "10.0.0.2/24 iwarp"))
		if name != "management" || took != 0 || f.Dialled() != nil || !strings.Contains(why, "10.0.0.2/24 iwarp") || !strings.Contains(why, "; give") {
			s.Errorf("over %s after %v, having dialled %v: %s", name, took, f.Dialled(), why)
		}
	})
}

func TestAnUnreachableAdapterCostsOneShortAttempt(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("synctest cannot fake the clock that weft reads on Windows")
	}
	atSite(t, func(s *site) {
		near, far := simulated.New(), simulated.New()
		dialer, listener := s.host(near, true, "10.0.0.1/24 roce"), s.host(far, true, "10.0.0.2/24 roce", "10.0.0.3/24 roce")
		for i, want := range []struct {
			pause, took time.Duration
			dialled     int
			why         string
		}{
			{0, shortAttempt + hearingGrace, 1, "4791"},
			{0, 0, 1, "not tried again"},
			{peerPause, shortAttempt + hearingGrace, 2, "10.0.0.3:"},
			{peerPause, 0, 2, "not tried again"},
			{addressPause, shortAttempt + hearingGrace, 3, "10.0.0.2:"},
		} {
			time.Sleep(want.pause)
			name, why, took := s.meet(dialer, listener)
			if name != "management" || took != want.took || len(near.Dialled()) != want.dialled || !strings.Contains(why, want.why) {
				s.Errorf("dial %d: over %s after %v, having dialled %v: %s", i, name, took, near.Dialled(), why)
			}
		}
		// With nothing to fall back on, every dial tries for as long as it may.
		dialer.Choices = dialer.Choices[:1]
		if name, why, took := s.meet(dialer, listener); name != "" || took != 8*time.Second || len(near.Dialled()) != 4 {
			s.Errorf("over %q after %v: %s", name, took, why)
		}
	})
}

// slowly is a provider whose listeners take long to hear of a request, and to accept it.
type slowly struct {
	provider.Provider
	provider.Pinner
}

type slowListener struct{ provider.Listener }

type slowRequest struct{ provider.Request }

func (p slowly) Listen(addr string, o provider.Options) (provider.Listener, error) {
	l, err := p.Provider.Listen(addr, o)
	return slowListener{l}, err
}

func (l slowListener) Next(ctx context.Context) (provider.Request, error) {
	r, err := l.Listener.Next(ctx)
	time.Sleep(shortAttempt + hearingGrace/2) // the dialer's question overtakes it
	return slowRequest{r}, err
}

func (r slowRequest) Accept(ctx context.Context, data []byte) (provider.QP, error) {
	time.Sleep(3 * shortAttempt)
	return r.Request.Accept(ctx, data)
}

func TestASlowListenerIsNotUnreachable(t *testing.T) {
	atSite(t, func(s *site) {
		f := simulated.New()
		listener := s.host(f, true, "10.0.0.2/24 roce")
		p := listener.Choices[0].Provider
		listener.Choices[0].Provider = slowly{p, p.(provider.Pinner)}
		if name, why, _ := s.meet(s.host(f, true, "10.0.0.1/24 roce"), listener); name != "adapter" {
			s.Errorf("over %s: %s", name, why)
		}
	})
}

func TestAdaptersAreNotToldToAStranger(t *testing.T) {
	atSite(t, func(s *site) {
		f := simulated.New()
		dialer, listener := s.host(f, true, "10.0.0.1/24 roce"), s.host(f, true, "10.0.0.2/24 roce")
		dialer.Secret, listener.Secret = []byte("one"), []byte("another")
		told := false
		p := listener.Choices[0].Provider
		listener.Choices[0].Provider = telling{p, p.(provider.Pinner), &told}
		if name, why, _ := s.meet(dialer, listener); name != "" || told {
			s.Errorf("over %q, and the addresses were looked up: %t: %s", name, told, why)
		}
		dialer.Secret = listener.Secret
		if name, why, _ := s.meet(dialer, listener); name != "adapter" || !told {
			s.Errorf("with the secret, over %q: %s", name, why)
		}
	})
}

// Listing them can take the system seconds.
func TestNetworksAreNotListedOnLoopback(t *testing.T) {
	s := &site{T: t, management: simulated.New()}
	p, told := s.host(s.management, false, "10.0.0.1/24").Choices[0].Provider, false
	var g greeting
	g.PeerRevision, g.Info.Local = revision, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}
	if host, why, err := g.list(t.Context(), telling{p, p.(provider.Pinner), &told}); host != "127.0.0.1" || why != nil || err != nil || told {
		t.Errorf("it listens on %q (%v, %v), and the networks were listed: %t", host, why, err, told)
	}
}

type telling struct {
	provider.Provider
	provider.Pinner
	told *bool
}

func (p telling) Networks() []provider.Network {
	*p.told = true
	return p.Pinner.Networks()
}

func TestFailuresAreBounded(t *testing.T) {
	var f failures
	for i := range 3 * maxFailures {
		f.add(path{to: netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)})}, netip.Addr{}, uint64(i), errors.ErrUnsupported)
	}
	if len(f.known) > maxFailures+1 {
		t.Errorf("%d are remembered", len(f.known))
	}
}

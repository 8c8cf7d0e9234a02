//go:build lab && linux

package guest

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft"
)

var withTCP = []string{"verbs", "iwarp"}

// manage gives both guests a management network, which no adapter is on, and returns this one's address there.
func (e env) manage() string {
	// A RoCE device takes in the interfaces above its own, even VXLAN's. So this is an IP tunnel, between addresses that are no network's.
	script := func(me, other string) []string {
		return []string{"sh", "-ec", "/sbin/modprobe ip6_tunnel; ip address add fe80::" + me + "/64 dev eth0 nodad; " +
			"ip link add mgmt type ip6tnl mode ipip6 local fe80::" + me + " remote fe80::" + other + " dev eth0; " +
			"ip address add 203.0.113." + me + "/24 dev mgmt; ip link set mgmt up"}
	}
	e.must(script("2", "3")...)
	e.says(e.order(script("3", "2")...)(), "exit 0")
	return "203.0.113.2"
}

func TestPairFindsItsAdapters(t *testing.T) {
	e := start(t)
	host := e.manage()
	e.run("from a management address", func(e env) {
		got, _ := e.dialedAt(host, dialing{Providers: withTCP, Size: frameSize}, nil)
		// On a busy host an emulated guest can take longer over its first request than a dial waits for one.
		for tries := 1; tries < 4 && strings.Contains(got.Reason, "had not arrived"); tries++ {
			e.Logf("%+v", got)
			got, _ = e.dialedAt(host, dialing{Providers: withTCP, Size: frameSize}, nil)
		}
		if got.Provider != "verbs" || got.Error != "" {
			e.Errorf("%+v", got)
		}
	})
	e.run("but tries an unreachable one once", func(e env) {
		e.firewall("udp dport 4791 drop")
		got, _ := e.dialedAt(host, dialing{Providers: withTCP, Again: true}, nil)
		if e.Logf("%+v", got); got.Provider != "iwarp" || got.Error != "" {
			e.Fail()
		}
		e.says(got.Reason, "not tried again", "4791")
	})
	e.run("and no foreign one", func(e env) {
		e.must("sh", "-ec", "ip address del "+self+"/24 dev eth0; ip address add 198.51.100.2/24 dev eth0")
		defer e.must("sh", "-ec", "ip address del 198.51.100.2/24 dev eth0; ip address add "+self+"/24 dev eth0")
		e.says(e.order("ip", "route", "add", "198.51.100.0/24", "dev", "eth0")(), "exit 0") // so it could be reached
		e.firewall("")
		got, _ := e.dialedAt(host, dialing{Providers: withTCP}, nil)
		if attempts, _ := e.requests(); got.Provider != "iwarp" || got.Error != "" || attempts != 0 {
			e.Errorf("%+v, after %d attempts", got, attempts)
		}
		e.says(got.Reason, "198.51.100.2/24 roce", "192.0.2.3/24 roce")
	})
}

func TestPairDiffersInMTU(t *testing.T) {
	e := start(t)
	e.must("ip", "link", "set", "eth0", "mtu", "700")
	defer e.must("ip", "link", "set", "eth0", "mtu", "1500")
	got, _ := e.dialedBy(dialing{Providers: withTCP}, nil)
	if e.says(got.Reason, "MTU is smaller"); got.Provider != "iwarp" {
		e.Errorf("%+v", got)
	}
}

func TestPairForeignPeerFallsSilent(t *testing.T) {
	e := start(t)
	d, err := weft.Open(weft.Config{Providers: adapterOnly, PeerTimeout: 2 * time.Second})
	e.ok(err)
	defer d.Close()
	l := e.listen(domain{Domain: d}, self, &weft.ConnConfig{Wire: weft.WirePlain})
	port := l.Addr().String()[strings.LastIndex(l.Addr().String(), ":")+1:]
	e.order(append([]string{"timeout", "12"}, stockRping("-c", self, port, 64)...)...)
	c, err := l.Accept(e.ctx)
	e.ok(err)
	_, err = c.Recv(e.ctx, make([]byte, 64))
	e.ok(err)
	next := inBackground(func() error { _, err := c.Recv(e.ctx, nil); return err }) // rping waits for an answer first
	select {
	case err := <-next:
		e.Fatalf("a peer that is only waiting was given up: %v", err)
	case <-time.After(4 * time.Second):
	}
	e.firewall("udp dport 4791 drop")
	if err := <-next; !errors.Is(err, weft.ErrPeerLost) {
		e.Errorf("got %v", err)
	}
}

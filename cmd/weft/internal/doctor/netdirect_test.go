package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/weft/weft"
	"github.com/weft/weft/cmd/weft/internal/machine"
)

func netDirectWith(addr, loopback string) weft.ProviderInfo {
	return weft.ProviderInfo{Name: netDirect, Devices: []weft.DeviceInfo{{Name: addr, Details: map[string]string{"addresses": addr, "loopback": loopback}}}}
}

func TestNetDirectChecks(t *testing.T) {
	failing := func(text string) weft.ProviderInfo { return weft.ProviderInfo{Name: netDirect, Err: errors.New(text)} }
	const broken = "NetworkDirect provider x.dll cannot be used; mend it"
	for name, c := range map[string]struct {
		provider weft.ProviderInfo
		dll      string
		want     string
	}{
		"healthy":          {netDirectWith("192.0.2.1", "yes"), "", "ok adapter, ok provider, "},
		"no loopback":      {netDirectWith("192.0.2.1", "no"), "", "ok adapter, skip provider, "},
		"no address":       {netDirectWith("169.254.1.1", "yes"), "", "warn adapter, ok provider, "},
		"not installed":    {failing("no NetworkDirect provider is installed; if there is an adapter, do"), "", "skip adapter, skip provider, "},
		"not Windows":      {failing("it needs 64-bit Windows"), "", "skip adapter, skip provider, "},
		"broken":           {failing(broken), "", "warn provider, "},
		"broken and named": {failing(broken), "x.dll", "fail provider, "},
	} {
		m := Local{System: machine.System{Files: fstest.MapFS{}}, Providers: []weft.ProviderInfo{c.provider}, NetDirectDLL: c.dll,
			Connect: func(context.Context, string) (weft.ConnInfo, error) { return weft.ConnInfo{}, nil }}
		var got string
		m.Check(t.Context(), func(f Finding) {
			if got += fmt.Sprint(f.Status, " ", f.Check, ", "); (f.Status == Warn || f.Status == Fail) && f.Fix == "" {
				t.Errorf("%s: no fix in %+v", name, f)
			}
		})
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestNetDirectReachesVerbs(t *testing.T) {
	const notWindows = "it needs 64-bit Windows"
	for _, c := range []struct {
		peer    string
		missing map[string]string
		want    string
		across  bool
	}{
		{"192.0.2.2", map[string]string{"verbs": "", netDirect: notWindows}, "", true},
		{"192.0.2.2", map[string]string{"verbs": ""}, "", true},
		{"192.0.2.2", map[string]string{"verbs": "it needs Linux", netDirect: ""}, "", false},
		{"192.0.2.2", map[string]string{"verbs": "no adapter", netDirect: notWindows}, "no adapter", false},
		{"192.0.2.2", map[string]string{"verbs": "it needs Linux", netDirect: "no driver"}, "no driver", false},
		{"192.0.2.2", map[string]string{"iwarp": ""}, "does not allow", false},
		{"127.0.0.1", map[string]string{netDirect: ""}, "loopback", false},
	} {
		at, g := &net.TCPAddr{IP: net.ParseIP(c.peer)}, greeting{Missing: c.missing}
		why, _ := outOfReach(netDirectWith("192.0.2.1", "yes"), weft.ConnInfo{LocalAddr: at, RemoteAddr: at}, g)
		if (why == "") != (c.want == "") || !strings.Contains(why, c.want) || g.acrossSystems(netDirect) != c.across {
			t.Errorf("%v: got %q, want %q; across systems: %v", c.missing, why, c.want, g.acrossSystems(netDirect))
		}
	}
}

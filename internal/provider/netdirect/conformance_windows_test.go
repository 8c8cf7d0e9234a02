//go:build amd64 || arm64

package netdirect

import (
	"os"
	"slices"
	"testing"

	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/providertest"
	"github.com/weft/weft/test/lab/ndstandin"
)

// provoked are the mistakes that the suite makes on purpose, and wants refused.
const provoked = "allow=remote-access,allow=short-receive,"

func known(mayBeIWARP, windows bool) providertest.Known {
	return providertest.Known{
		Foreign: true, Credits: true, Resizes: true, Pins: true, Grants: true, GrantsWriteOnly: true, Lends: true,
		Windows: windows, MayHangUp: mayBeIWARP,
	}
}

func TestConformance(t *testing.T) {
	for _, mode := range []struct {
		name, settings                     string
		nvidia, hostOrder, noWindows, slow bool
	}{
		{name: "roce", settings: "transport=roce,entry=direct", nvidia: true},
		{name: "iwarp", settings: "transport=iwarp,entry=factory,inline=61,crc=1,flush=always,seed=2"},
		{name: "tight", settings: "finish=now,flush=never,swap=0,onekey=0,pad=none,inline=300," +
			"send-depth=5,recv-depth=17,cq-depth=23,reads-in=1,reads-out=1", hostOrder: true},
		{name: "late", settings: "finish=twice,pad=zero,windows=0,seed=3", noWindows: true, slow: true},
	} {
		t.Run(mode.name, func(t *testing.T) {
			if mode.slow && os.Getenv("WEFT_LAB_FULL") == "" {
				t.Skip("this mode is slow: set WEFT_LAB_FULL=1")
			}
			dll := ndstandin.Use(t, provoked+mode.settings)
			known(!mode.nvidia, !mode.noWindows).Run(t, func(env provider.Env) (provider.Provider, error) {
				env.NetDirect = provider.NetDirect{DLL: dll.Path, HostOrderTokens: mode.hostOrder}
				p, err := Open(env)
				if err == nil && mode.nvidia { // which is spared iWARP's rules
					d := p.(*netdirect).devices[0]
					d.info.VendorID = 0x15b3
					d.Device = d.owner.set.NewDevice(d, d.mayBeIWARP())
				}
				return p, err
			})
		})
	}
}

func TestConformanceOnAnAdapter(t *testing.T) {
	if os.Getenv("RDMA_VM_ADDR") == "" {
		t.Skip("this needs an adapter: set RDMA_VM_ADDR to the address of yours")
	}
	p, err := Open(testEnv())
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	known(slices.ContainsFunc(p.(*netdirect).devices, (*device).mayBeIWARP), true).Run(t, Open)
}

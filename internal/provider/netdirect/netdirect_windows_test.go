//go:build amd64 || arm64

package netdirect

import (
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/allocs"
	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/adapter"
	"github.com/weft/weft/internal/provider/netdirect/nd"
	"github.com/weft/weft/test/lab/ndstandin"
)

func testEnv() provider.Env {
	return provider.Env{Regions: memory.NewTable(), Logger: slog.New(slog.DiscardHandler)}
}

func catalogOf(entries ...nd.Entry) func() ([]nd.Entry, error) {
	return func() ([]nd.Entry, error) { return entries, nil }
}

func TestNothingUsableInTheCatalog(t *testing.T) {
	for want, catalog := range map[string]func() ([]nd.Entry, error){
		"no NetworkDirect provider is installed": catalogOf(),
		"gives no path":                          catalogOf(nd.Entry{}),
		"gone.dll cannot be used: it will not":   catalogOf(nd.Entry{Path: "gone.dll"}),
		"has no DllGetClassObject":               catalogOf(nd.Entry{Path: "kernel32.dll"}),
		"offers no NetworkDirect version 2":      catalogOf(nd.Entry{Path: "ole32.dll"}),
		"cannot read the Winsock catalog: no":    func() ([]nd.Entry, error) { return nil, errors.New("no") },
	} {
		if _, err := open(testEnv(), catalog); !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "; ") {
			t.Errorf("got %v, want %q and a remedy", err, want)
		}
	}
}

func TestBrokenProviderDoesNotHideAnother(t *testing.T) {
	dll := ndstandin.Use(t, "address=fe80::1,address=::1,address=127.0.0.1,caller-data=40")
	p, err := open(testEnv(), catalogOf(nd.Entry{Path: "gone.dll"}, nd.Entry{ID: nd.GUID{Data1: 7}, Path: dll.Path}))
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	desc := p.Describe()
	if len(desc.Devices) != 1 || desc.Devices[0].Name != "127.0.0.1" || desc.MaxData != 40 {
		t.Fatalf("described as %+v", desc)
	}
	for key, want := range map[string]string{"addresses": "127.0.0.1,::1,fe80::1", "dll": dll.Path, "max_qp_wr": "63", "max_cqe": "1021",
		"max_rd_atomic": "5", "max_init_rd_atomic": "3", "max_msg_size": "16777213", "token_order": "network", "pins": "yes"} {
		if got := desc.Devices[0].Details[key]; got != want {
			t.Errorf("%s is %q, want %q", key, got, want)
		}
	}
}

func TestNamedDLLKeepsItsClassID(t *testing.T) {
	mine := nd.Entry{ID: nd.GUID{Data1: 7}, Path: `C:\Drivers\Mine.dll`}
	if got, err := choose("c:/drivers/mine.DLL", catalogOf(nd.Entry{Path: `C:\other.dll`}, mine)); err != nil || len(got) != 1 || got[0] != mine {
		t.Errorf("got %v and %v, want %v", got, err, mine)
	}
}

func TestEveryStatusIsExplained(t *testing.T) {
	named, d := 0, &device{name: "192.0.2.1"}
	for _, severity := range []nd.Status{0, 0x80000000, 0xC0000000} {
		for s := max(severity, 1); s < severity+0x300; s++ {
			if s.Name() == "" {
				continue
			}
			named++
			if e := meaning(s); e == unknown || e.cause == "" || e.remedy == "" {
				t.Errorf("%v is explained as %+v", s, e)
			}
			for _, err := range []error{d.failure(s, "use"), d.lost(s), d.registerError(s, 1), d.resultError(&nd.Result{Status: s, Type: nd.TypeSend})} {
				if text := err.Error(); !errors.Is(err, s) || !strings.Contains(text, s.Name()) || !strings.Contains(text, "); ") {
					t.Errorf("%q lacks the status or a remedy", err)
				}
			}
		}
	}
	// Microsoft's ndstatus.mc has 43 besides success, and drivers add two.
	if named != 45 {
		t.Errorf("%d statuses have names", named)
	}
	if err := explain(0xC0001234, "it failed"); !strings.Contains(err.Error(), "0xC0001234") {
		t.Errorf("%q lacks the status", err)
	}
}

func TestKindsOfFailedRequests(t *testing.T) {
	d := &device{}
	for _, c := range []struct {
		request nd.RequestType
		status  nd.Status
		want    error
	}{
		{nd.TypeWrite, nd.RemoteError, errs.ErrAccess},
		{nd.TypeRead, nd.AccessViolation, errs.ErrAccess},
		{nd.TypeRead, nd.DataError, errs.ErrAccess},
		{nd.TypeWrite, nd.DataOverrun, errs.ErrRange},
		{nd.TypeSend, nd.RemoteError, errs.ErrWire},
		{nd.TypeSend, nd.IOTimeout, errs.ErrPeerLost},
		{nd.TypeSend, nd.InvalidDeviceRequest, errs.ErrPeerLost},
		{nd.TypeBind, nd.AccessViolation, errs.ErrPeerLost},
		{nd.TypeReceive, nd.BufferOverflow, errs.ErrWire},
		{nd.TypeReceive, nd.DataOverrun, errs.ErrWire},
		{nd.TypeReceive, nd.Canceled, errs.ErrPeerLost},
	} {
		r := nd.Result{Status: c.status, Type: c.request}
		if c.request == nd.TypeReceive {
			r.RequestContext = 1 << 63
		}
		if err := d.resultError(&r); !errors.Is(err, c.want) {
			t.Errorf("%v for request type %d is %q, want %v", c.status, c.request, err, c.want)
		}
	}
}

// A long slice outside any region is registered for each operation.
func TestRegisteringAllocatesNothing(t *testing.T) {
	env := testEnv()
	env.NetDirect.DLL = ndstandin.Use(t, "").Path
	p, err := Open(env)
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	d, buf := p.(*netdirect).devices[0], make([]byte, 1<<20)
	if n := allocs.Steady(50, func() {
		keys, err := d.Register(buf, adapter.ReadSink)
		if err != nil {
			t.Fatal(err)
		}
		d.Deregister(keys)
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestNetworks(t *testing.T) {
	addrs, err := net.InterfaceAddrs()
	if err != nil {
		t.Fatal(err)
	}
	i := slices.IndexFunc(addrs, func(a net.Addr) bool { return a.(*net.IPNet).IP.IsGlobalUnicast() })
	if i < 0 {
		t.Skip("this needs an interface with an address other than loopback")
	}
	want := provider.Network{Addr: netip.MustParsePrefix(addrs[i].String())}
	// Neither loopback counts, nor an address that no interface has, nor one that no adapter has.
	for settings, want := range map[string][]provider.Network{"address=" + want.Addr.Addr().String(): {want}, "": nil} {
		t.Run(settings, func(t *testing.T) {
			env := testEnv()
			env.NetDirect.DLL = ndstandin.Use(t, "address=127.0.0.1,address=203.0.113.77,"+settings).Path
			p, err := Open(env)
			if err != nil {
				t.Fatal(err)
			}
			defer p.Close()
			if got := p.(provider.Pinner).Networks(); !slices.Equal(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
		})
	}
}

//go:build linux

package verbs

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/verbs/ibv"
	"github.com/weft/weft/test/lab"
)

func must(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

func open(t *testing.T, env provider.Env) *verbs {
	t.Helper()
	p, err := Open(env)
	must(t, err)
	t.Cleanup(func() { must(t, p.Close()) })
	return p.(*verbs)
}

func TestOpenWithoutAnAdapterLoadsNothing(t *testing.T) {
	if entries, _ := os.ReadDir(sysDevices); len(entries) > 0 {
		t.Skip("this machine has an adapter")
	}
	if _, err := Open(testEnv()); !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "no RDMA adapter") {
		t.Errorf("Open returned %v", err)
	}
	if maps, err := os.ReadFile("/proc/self/maps"); err != nil || strings.Contains(string(maps), "libibverbs") {
		t.Errorf("libibverbs was loaded (%v)", err)
	}
}

func TestEveryFailureIsExplained(t *testing.T) {
	explained := func(what any, err error) {
		known := false
		for _, kind := range []error{errs.ErrAccess, errs.ErrRange, errs.ErrWire, errs.ErrPeerLost, errs.ErrFull, syscall.ECONNREFUSED} {
			known = known || errors.Is(err, kind)
		}
		if !known || !strings.Contains(err.Error(), "; ") || errors.Is(err, io.EOF) {
			t.Errorf("%v: %v lacks a kind or a remedy, or looks orderly", what, err)
		}
	}
	for status := ibv.WCSuccess + 1; status < 40; status++ {
		explained(status, completionError(&ibv.WC{Status: status}, "mlx5_0"))
	}
	for kind := range asyncEvents {
		explained(kind, asyncError(kind, "mlx5_0", false))
	}
	to := netip.MustParseAddrPort("192.0.2.2:1")
	for reason := range int32(40) {
		err := event{kind: ibv.CMRejected, status: reason}.dialError(to, false, true)
		if _, rejected := errors.AsType[*provider.Rejected](err); rejected != (reason == rejectByProgram) {
			t.Errorf("reason %d: %v", reason, err)
		} else if !rejected {
			explained(reason, err)
		}
	}
	for _, kind := range []ibv.CMEventType{ibv.CMConnectError, ibv.CMUnreachable, ibv.CMDisconnected, ibv.CMDeviceRemoval} {
		ev := event{kind: kind, status: -int32(syscall.ETIMEDOUT)}
		explained(kind, ev.dialError(to, false, true))
		explained(kind, ev.acceptError("mlx5_0"))
		explained(kind, ev.connectionError("mlx5_0"))
	}
}

func TestReadDepthsArePowersOfTwo(t *testing.T) {
	for limit, want := range map[int32]uint8{-1: 0, 0: 0, 1: 1, 3: 2, 16: 16, 127: 64, 256: 64, 300: 32, 1 << 20: 64} {
		var d device
		d.attr.MaxQPRdAtom, d.attr.MaxQPInitRdAtom = limit, limit
		if serve, issue := d.readDepths(); serve != want || issue != want {
			t.Errorf("a limit of %d gives %d and %d, want %d", limit, serve, issue, want)
		}
	}
}

func TestReadsServedOnIWARP(t *testing.T) {
	for _, c := range []struct {
		vendor             uint32
		serve, issue, want uint8
	}{
		{siwVendor, 0, 4, 0}, {siwVendor, 8, 1, 8}, {siwVendor, 1, 2, 1},
		{1, 8, 1, 1}, {1, 1, 8, 1}, {1, 0, 4, 4}, {1, 4, 0, 4}, {alibabaVendor, 0, 0, 1},
	} {
		d := device{iwarp: true, quirks: quirksOf(c.vendor, true)}
		if got := d.readsServed(event{serve: c.serve, issue: c.issue}, true); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

// siw raises this event when a peer hangs up while its read is being answered.
func TestAnUnsentAnswerIsALostPeerOnSiw(t *testing.T) {
	for siw, want := range map[bool]error{true: errs.ErrPeerLost, false: errs.ErrWire} {
		if err := asyncError(ibv.EventQPReqErr, "dev0", siw); !errors.Is(err, want) {
			t.Errorf("siw %v: %v, want %v", siw, err, want)
		}
	}
	if name := os.Getenv("RDMA_VM_DEV"); name != "" && open(t, testEnv()).devices[0].siw != (name == "siw0") {
		t.Errorf("%s is taken for another driver", name)
	}
}

func TestLoopbackIsRefused(t *testing.T) {
	for _, addr := range []string{"127.0.0.1:0", "[::1]:7", "[::ffff:127.0.0.1]:7"} {
		if got, err := lookup(t.Context(), addr); err == nil || !strings.Contains(err.Error(), "loopback") {
			t.Errorf("%s gives %v, %v", addr, got, err)
		}
	}
}

func TestDescribe(t *testing.T) {
	needAdapter(t)
	for _, d := range open(t, testEnv()).Describe().Devices {
		t.Log(d)
		if d.Details["pins"] != "yes" || d.Details["state"] != "active" {
			continue
		}
		for key := range strings.FieldsSeq("device port link_layer transport active_mtu netdev gids max_qp_wr max_rd_atomic on_demand_paging memlock_limit") {
			if d.Details[key] == "" {
				t.Errorf("%s lacks %s", d.Name, key)
			}
		}
		return
	}
	t.Error("no active port pins regions")
}

func TestUnknownDevice(t *testing.T) {
	needAdapter(t)
	env := testEnv()
	env.Device = "none0"
	name := open(t, testEnv()).devices[0].name
	if _, err := Open(env); err == nil || !strings.Contains(err.Error(), name) {
		t.Errorf("Open returned %v, want the choice of %s", err, name)
	}
}

func TestReadOnlyMapping(t *testing.T) {
	needAdapter(t)
	p := open(t, testEnv())
	buf, err := syscall.Mmap(-1, 0, 8192, syscall.PROT_READ, syscall.MAP_SHARED|syscall.MAP_ANON)
	must(t, err)
	defer func() { must(t, syscall.Munmap(buf)) }()
	for access, want := range map[memory.Access]bool{memory.Read: true, memory.Write: p.devices[0].pagesOnDemand()} {
		r := &memory.Region{Buf: buf, Access: access}
		if _, err := p.Pin(r); (err == nil) != want {
			t.Errorf("Pin for %v returned %v", access, err)
		}
		p.Unpin(r)
	}
}

// The connection manager picks ports without asking TCP, which iWARP runs on.
func TestPortsThatTCPHasTaken(t *testing.T) {
	addr := net.JoinHostPort(needAdapter(t), "0")
	p := open(t, testEnv())
	if !p.devices[0].iwarp && lab.Driver() != "siw" {
		t.Skip("only iWARP shares its ports with TCP")
	}
	for range 3000 { // about one in ten
		l, err := net.Listen("tcp", addr)
		if errors.Is(err, syscall.EMFILE) {
			t.Skip("this needs 3000 descriptors")
		}
		must(t, err)
		defer l.Close()
	}
	for range 40 {
		l, err := p.Listen(addr, provider.Options{})
		must(t, err)
		go func() {
			if r, err := l.Next(t.Context()); err == nil {
				r.Reject([]byte("reached"))
			}
		}()
		_, err = p.Dial(t.Context(), l.Addr().String(), provider.Options{})
		must(t, l.Close())
		if _, ok := errors.AsType[*provider.Rejected](err); !ok {
			t.Fatalf("Dial did not reach the listener: %v", err)
		}
	}
}

// A server that is slower than several retry intervals must see one request. The
// connection is then checked for descriptors that a child would inherit.
func TestSlowServerSeesOneRequest(t *testing.T) {
	addr := needAdapter(t)
	env := testEnv()
	env.Device = open(t, testEnv()).devices[0].name
	p := open(t, env)
	l, err := p.Listen(net.JoinHostPort(addr, "0"), provider.Options{Foreign: true})
	must(t, err)
	defer l.Close()
	dialed := make(chan error, 1)
	go func() {
		q, err := p.Dial(t.Context(), l.Addr().String(), provider.Options{Foreign: true, Retry: time.Millisecond})
		if err == nil {
			t.Cleanup(q.Close)
		}
		dialed <- err
	}()
	r, err := l.Next(t.Context())
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if second, err := l.Next(ctx); err == nil {
		second.Reject(nil)
		t.Error("a second request came")
	}
	q, err := r.Accept(t.Context(), nil)
	must(t, err)
	defer q.Close()
	must(t, <-dialed)

	out, err := exec.Command("ls", "-l", "/proc/self/fd/").Output()
	if err != nil || strings.Contains(string(out), "infiniband") {
		t.Errorf("a child has the adapter's descriptors (%v):\n%s", err, out)
	}
}

// The command returns only when every program has let go of the device.
func TestIdleDomainLetsARemovedDeviceGo(t *testing.T) {
	name := os.Getenv("RDMA_VM_DEV")
	if name == "" {
		t.Skip("this deletes the adapter, so it runs only under test/lab/rdma-vm")
	}
	p := open(t, testEnv())
	r := &memory.Region{Buf: make([]byte, 100), Access: memory.Write}
	_, err := p.Pin(r)
	must(t, err)
	link := p.Describe().Devices[0].Details["netdev"]
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { panic("the device was not let go") }) // the command cannot be killed
	defer stop()
	must(t, exec.Command("rdma", "link", "delete", name).Run())
	if _, err := p.Pin(r); err == nil {
		t.Error("a region was pinned with no device")
	}
	must(t, exec.Command("rdma", "link", "add", name, "type", strings.TrimSuffix(name, "0"), "netdev", link).Run())
	for _, err = p.Pin(r); err != nil; _, err = p.Pin(r) { // until the new device's port is active
		time.Sleep(50 * time.Millisecond)
	}
	p.Unpin(r)
}

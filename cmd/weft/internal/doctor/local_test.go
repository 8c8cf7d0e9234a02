package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/weft/weft"
	"github.com/weft/weft/cmd/weft/internal/machine"
)

const port0 = "sys/class/infiniband/roce0/ports/1/"

// mock is a healthy machine with one adapter, for a test to break.
type mock struct {
	Local
	files map[string]string
}

func newMock() *mock {
	m := &mock{files: map[string]string{
		port0 + "state": "4: ACTIVE", port0 + "phys_state": "5: LinkUp", port0 + "link_layer": "Ethernet",
		port0 + "gids/0":            "0000:0000:0000:0000:0000:0000:0000:0000",
		port0 + "gids/1":            "0000:0000:0000:0000:0000:ffff:c000:0202",
		port0 + "gid_attrs/ndevs/1": "eth0",

		"sys/class/infiniband_verbs/uverbs3/ibdev": "roce0",
		"sys/class/net/eth0/mtu":                   "1500",
		"usr/lib64/libibverbs.so.1":                "ELF",
		"etc/ld.so.cache":                          "\x00librdmacm.so.1\x00/opt/lib/librdmacm.so.1\x00",
		"opt/lib/librdmacm.so.1":                   "ELF",
		"proc/self/limits":                         "Max locked memory  unlimited  unlimited  bytes",
		"proc/self/uid_map":                        "0 0 4294967295",
	}}
	m.Addrs = func(string) []netip.Addr { return []netip.Addr{netip.MustParseAddr("192.0.2.2")} }
	m.Providers = []weft.ProviderInfo{{Name: "verbs"}, {Name: "netdirect", Err: errors.ErrUnsupported}, {Name: "iwarp"}}
	m.OpenNode = func(string) error { return nil }
	m.Connect = func(context.Context, string) (weft.ConnInfo, error) { return weft.ConnInfo{}, nil }
	return m
}

func (m *mock) drop(prefix string) {
	maps.DeleteFunc(m.files, func(name, _ string) bool { return strings.HasPrefix(name, prefix) })
}

func TestLocalChecks(t *testing.T) {
	const lowLimit = "Max locked memory  65536  65536  bytes"
	set := func(pairs ...string) func(*mock) {
		return func(m *mock) {
			for i := 0; i < len(pairs); i += 2 {
				m.files[pairs[i]] = pairs[i+1]
			}
		}
	}
	nodeFails := func(name string, err error) func(*mock) {
		return func(m *mock) {
			m.OpenNode = func(path string) error {
				if strings.HasSuffix(path, name) {
					return &fs.PathError{Op: "open", Path: path, Err: err}
				}
				return nil
			}
		}
	}
	for name, c := range map[string]struct {
		change    func(*mock)
		want, fix string // the one warning or failure
	}{
		"healthy": {change: set()},
		"no adapter": {change: func(m *mock) {
			m.drop("")
			m.Providers[0].Err = errors.ErrUnsupported
		}},
		"no driver":     {func(m *mock) { m.files = map[string]string{"sys/bus/pci/devices/1/class": "0x020700"} }, "warn adapter", "modprobe"},
		"no libibverbs": {func(m *mock) { m.drop("usr/") }, "fail library", "libibverbs1"},
		"no librdmacm":  {func(m *mock) { m.drop("opt/") }, "fail library", "librdmacm1"},
		"no uverbs":     {func(m *mock) { m.drop("sys/class/infiniband_verbs") }, "fail node", "ib_uverbs"},
		"no rdma_cm":    {nodeFails("rdma_cm", fs.ErrNotExist), "fail node", "rdma_ucm"},
		"forbidden":     {nodeFails("uverbs3", fs.ErrPermission), "fail node", "chmod 666 /dev/infiniband/uverbs3"},
		"port down":     {set(port0+"state", "1: DOWN"), "fail port", "ip link set eth0 up"},
		"no manager":    {set(port0+"state", "2: INIT"), "fail port", "opensm"},
		"spare port":    {set("sys/class/infiniband/roce0/ports/2/state", "1: DOWN"), "warn port", "cable"},
		"no GID": {func(m *mock) {
			m.drop(port0 + "gids/1")
			m.files["sys/class/infiniband/roce0/device/net/eth0/mtu"] = "1500"
		}, "fail gids", "dev eth0"},
		"no address":     {func(m *mock) { m.Addrs = func(string) []netip.Addr { return nil } }, "fail address", "ip address add"},
		"small MTU":      {set("sys/class/net/eth0/mtu", "1000"), "warn mtu", "mtu 1500"},
		"memlock":        {set("proc/self/limits", lowLimit), "warn memlock", "LimitMEMLOCK"},
		"memlock lifted": {change: set("proc/self/limits", lowLimit, "proc/self/status", "CapEff:\t0000000000004000")},
		"memlock in a user namespace": {
			set("proc/self/limits", lowLimit, "proc/self/status", "CapEff:\t0000000000004000", "proc/self/uid_map", "0 1000 1"),
			"warn memlock", "ulimit",
		},
		"verbs missing": {func(m *mock) { m.Providers[0].Err = errors.New("it broke; mend it") }, "fail provider", "mend it"},
		"noverbs":       {func(m *mock) { m.Providers[0].Err = errors.New("package verbs is not imported") }, "fail provider", "noverbs"},
		"asked for":     {func(m *mock) { m.Asked = []string{"netdirect"} }, "fail provider", "--provider"},
		"not asked for": {change: func(m *mock) { m.drop("usr/"); m.Asked = []string{"iwarp"} }},
		"cannot connect": {func(m *mock) {
			m.Asked, m.Connect = []string{"verbs"}, func(context.Context, string) (weft.ConnInfo, error) { return weft.ConnInfo{}, weft.ErrMemlock }
		}, "fail provider", "limits.conf"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMock()
			c.change(m)
			files := fstest.MapFS{}
			for name, text := range m.files {
				files[name] = &fstest.MapFile{Data: []byte(text + "\n")}
			}
			m.System = machine.System{Files: files, Addrs: m.Addrs}
			var text strings.Builder
			report := Report{Text: &text}
			m.Check(t.Context(), report.Add)
			var got, fix string
			for _, f := range report.Findings {
				if f.Status == Warn || f.Status == Fail {
					got, fix = got+fmt.Sprint(f.Status, " ", f.Check), f.Fix
				}
			}
			v, err := report.Finish()
			if err != nil || got != c.want || !strings.Contains(fix, c.fix) || (v.Verdict == "failed") != strings.HasPrefix(c.want, "fail") {
				t.Errorf("want %q with a fix that has %q; got error %v and\n%s", c.want, c.fix, err, &text)
			}
		})
	}
}

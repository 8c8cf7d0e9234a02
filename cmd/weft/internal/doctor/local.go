package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/weft/weft"
	"github.com/weft/weft/cmd/weft/internal/machine"
)

// Local is a machine to be checked.
type Local struct {
	machine.System
	Providers []weft.ProviderInfo
	// Asked lists the providers that the user named, which must work. If there
	// are any, the others are not checked.
	Asked       []string
	LibraryPath string // LD_LIBRARY_PATH
	// NetDirectDLL is the provider that the user named, which must work too.
	NetDirectDLL string
	// OpenNode tries a device node, and Connect a provider.
	OpenNode func(name string) error
	Connect  func(ctx context.Context, provider string) (weft.ConnInfo, error)
}

// ThisMachine returns the machine that the program runs on, as cfg would use it.
func ThisMachine(cfg weft.Config) (*Local, error) {
	m := &Local{System: machine.This(), Asked: cfg.Providers, LibraryPath: os.Getenv("LD_LIBRARY_PATH")}
	if runtime.GOOS == "windows" {
		m.NetDirectDLL = cfg.NetDirect.DLL
	}
	m.OpenNode = func(name string) error {
		f, err := os.OpenFile(name, os.O_RDWR, 0)
		if err != nil {
			return err
		}
		return f.Close()
	}
	m.Connect = func(ctx context.Context, provider string) (weft.ConnInfo, error) {
		return m.ConnectSelf(ctx, only(cfg, provider))
	}
	cfg.Providers = nil // a domain held to a missing provider would not open, and so could not say why
	d, err := weft.Open(cfg)
	if err != nil {
		return nil, err
	}
	m.Providers = d.Providers()
	return m, d.Close()
}

func only(cfg weft.Config, provider string) weft.Config {
	cfg.Providers = []string{provider}
	return cfg
}

func (m *Local) wants(provider string) bool {
	return m.Asked == nil || slices.Contains(m.Asked, provider)
}

// Check examines the machine.
func (m *Local) Check(ctx context.Context, add func(Finding)) {
	ports := m.Ports()
	switch {
	case m.netDirectAdapters(add), !m.wants("verbs"):
	case len(ports) == 0:
		add(m.noAdapter())
	default:
		add(m.library("libibverbs.so.1", "apt-get install libibverbs1 ibverbs-providers, or dnf install libibverbs"))
		add(m.library("librdmacm.so.1", "apt-get install librdmacm1, or dnf install librdmacm"))
		m.nodes(ports, add)
		for _, p := range ports {
			m.port(p, ports, add)
		}
		add(m.memlock())
	}
	for _, p := range m.Providers {
		if m.wants(p.Name) {
			add(m.provider(ctx, p, len(ports) > 0))
		}
	}
}

func (m *Local) noAdapter() Finding {
	const infiniBandClass = "0x0207"
	for _, slot := range m.List("sys/bus/pci/devices") {
		if strings.HasPrefix(m.Text("sys/bus/pci/devices", slot, "class"), infiniBandClass) {
			return Finding{Check: "adapter", Status: Warn, Detail: "PCI device " + slot + " is an InfiniBand adapter, but no driver offers it",
				Fix: "load its driver, as with modprobe mlx5_ib, and look in dmesg if that fails"}
		}
	}
	return Finding{Check: "adapter", Status: Skip, Detail: "there is none, and weft needs none"}
}

func (m *Local) library(name, install string) Finding {
	f := Finding{Check: "library", Subject: name, Status: OK}
	// The file that is loaded has a longer name, like libibverbs.so.1.14.44.0.
	if f.Detail = regexp.MustCompile(`/\S*/` + regexp.QuoteMeta(name) + `\S*`).FindString(m.Text("proc/self/maps")); f.Detail != "" {
		return f
	}
	var places []string
	for _, dir := range append(filepath.SplitList(m.LibraryPath), "/usr/lib64", "/usr/lib", "/lib64", "/lib") {
		places = append(places, path.Join(dir, name))
	}
	places = append(places, regexp.MustCompile(`/[!-~]*/`+regexp.QuoteMeta(name)).FindAllString(m.Text("etc/ld.so.cache"), -1)...)
	for _, place := range places {
		if info, err := fs.Stat(m.Files, strings.TrimPrefix(place, "/")); err == nil && info.Size() > 0 {
			f.Detail = place
			return f
		}
	}
	f.Status, f.Detail, f.Fix = Fail, "it is not installed", install
	return f
}

func (m *Local) nodes(ports []machine.Port, add func(Finding)) {
	add(m.node("rdma_cm", "rdma_ucm"))
	const dir = "sys/class/infiniband_verbs"
	names := m.List(dir)
	for i, p := range ports {
		if i > 0 && ports[i-1].Device == p.Device {
			continue
		}
		at := slices.IndexFunc(names, func(name string) bool { return m.Text(dir, name, "ibdev") == p.Device })
		if at < 0 {
			add(Finding{Check: "node", Subject: p.Device, Status: Fail, Detail: "the kernel does not offer it to programs", Fix: "modprobe ib_uverbs"})
			continue
		}
		add(m.node(names[at], "ib_uverbs"))
	}
}

func (m *Local) node(name, module string) Finding {
	f := Finding{Check: "node", Subject: "/dev/infiniband/" + name, Status: OK, Detail: "it opens for reading and writing"}
	err := m.OpenNode(f.Subject)
	if err == nil {
		return f
	}
	fix := "modprobe " + module
	if errors.Is(err, fs.ErrPermission) {
		fix = "chmod 666 " + f.Subject + ", as rdma-core's udev rules do"
	}
	return f.because(Fail, cmp.Or(errors.Unwrap(err), err), fix+"; start a container with --device /dev/infiniband")
}

func (m *Local) port(p machine.Port, all []machine.Port, add func(Finding)) {
	// A spare port is no fault in a machine that has one that works.
	bad := Fail
	if slices.ContainsFunc(all, func(p machine.Port) bool { return p.Active() && len(p.GIDs) > 0 && len(p.Addrs) > 0 }) {
		bad = Warn
	}
	report := func(check string, good bool, detail, problem, fix string) {
		f := Finding{Check: check, Subject: p.Name(), Status: OK, Detail: detail}
		if !good {
			f.Status, f.Detail, f.Fix = bad, problem, fix
		}
		add(f)
	}
	netdev := "INTERFACE"
	if len(p.Netdevs) > 0 {
		netdev = p.Netdevs[0]
	}
	fix := "ip link set " + netdev + " up, and check the cable and the switch port"
	if p.State == "INIT" || p.State == "ARMED" {
		fix = "start a subnet manager, such as opensm, on one machine of the fabric"
	}
	report("port", p.Active(), fmt.Sprintf("%s, %s, %s", p.State, p.LinkLayer, p.Rate), fmt.Sprintf("it is %s (link: %s)", p.State, p.Physical), fix)
	if !p.Active() {
		return
	}
	fix = "ip address add ADDRESS/PREFIX dev " + netdev
	report("gids", len(p.GIDs) > 0, strings.Join(p.GIDs, ", "), "its GID table is empty", fix)
	if p.LinkLayer == "InfiniBand" && len(p.Netdevs) == 0 {
		fix = "modprobe ib_ipoib, then " + fix
	}
	report("address", len(p.Addrs) > 0, fmt.Sprintf("%s on %s", strings.Trim(fmt.Sprint(p.Addrs), "[]"), strings.Join(p.Netdevs, ", ")),
		"it has no IP address, which is how connections find it", fix)
	if mtu, err := strconv.Atoi(m.Text("sys/class/net", netdev, "mtu")); err == nil {
		add(m.mtu(p, netdev, mtu))
	}
}

func (m *Local) mtu(p machine.Port, netdev string, mtu int) Finding {
	f := Finding{Check: "mtu", Subject: p.Name(), Status: OK, Detail: fmt.Sprintf("%d on %s", mtu, netdev)}
	for _, provider := range m.Providers {
		for _, dev := range provider.Devices {
			if d := dev.Details; d["device"] == p.Device && d["port"] == p.Number && d["active_mtu"] != "" {
				f.Detail += fmt.Sprintf("; the port uses %s of at most %s", d["active_mtu"], d["max_mtu"])
			}
		}
	}
	const usual = 1500
	if p.LinkLayer == "Ethernet" && mtu < usual {
		f.Status, f.Detail = Warn, f.Detail+"; peers with the usual 1500 may send packets that do not fit"
		f.Fix = fmt.Sprintf("ip link set %s mtu 1500, or give every machine and switch the same MTU", netdev)
	}
	return f
}

// ampleMemlock holds some dozens of connections and a few large regions.
const ampleMemlock = 64 << 20

const memlockFix = `run ulimit -l unlimited; add "* - memlock unlimited" to /etc/security/limits.conf; ` +
	"give a systemd service LimitMEMLOCK=infinity; start a container with --ulimit memlock=-1"

func (m *Local) memlock() Finding {
	field := func(file, label string) string {
		_, rest, _ := strings.Cut(m.Text("proc/self", file), label)
		return append(strings.Fields(rest), "")[0]
	}
	f := Finding{Check: "memlock", Status: OK, Detail: field("limits", "Max locked memory")}
	if f.Detail == "unlimited" {
		return f
	}
	limit, err := strconv.ParseUint(f.Detail, 10, 64)
	if err != nil {
		f.Status, f.Detail = Skip, "/proc does not give the limit"
		return f
	}
	f.Detail = humanize.IBytes(limit)
	// The capability counts only in the first user namespace, which maps every user.
	const capIPCLock = 14
	caps, _ := strconv.ParseUint(field("status", "CapEff:"), 16, 64)
	switch {
	case caps>>capIPCLock&1 == 1 && strings.HasSuffix(m.Text("proc/self/uid_map"), " 4294967295"):
		f.Detail += ", which CAP_IPC_LOCK lifts for this process"
	case limit < ampleMemlock:
		f.Status, f.Fix = Warn, memlockFix
		f.Detail += "; beyond that, regions are hosted and connections stay on TCP, which is slower"
	}
	return f
}

func (m *Local) provider(ctx context.Context, p weft.ProviderInfo, haveAdapter bool) Finding {
	f := Finding{Check: "provider", Subject: p.Name, Status: OK, Detail: "it connects this machine to itself"}
	switch {
	case p.Err == nil && len(p.Devices) > 0 && p.Devices[0].Details["loopback"] == "no":
		f.Status, f.Detail = Skip, "its adapter cannot connect to itself, so name a peer to try it"
		return f
	case p.Err == nil:
		info, err := m.Connect(ctx, p.Name)
		if f.Detail += inForce(info); errors.Is(err, weft.ErrMemlock) {
			return f.because(Fail, err, "").withFix(memlockFix)
		} else if err != nil {
			return f.because(Fail, err, "").withFix("follow the advice in the reason and in any failure above, or leave it out with --provider")
		}
		return f
	case p.Name == "verbs" && haveAdapter && strings.Contains(p.Err.Error(), "not imported"):
		return f.because(Fail, p.Err, "").withFix("build weft without the tag noverbs")
	case p.Name == "verbs" && haveAdapter:
		return f.because(Fail, p.Err, "fix the failures above")
	case p.Name == netDirect && (m.NetDirectDLL != "" || netDirectInstalled(p.Err)):
		return m.brokenNetDirect(f, p.Err)
	case m.Asked != nil:
		return f.because(Fail, p.Err, "leave it out of --provider")
	}
	return f.because(Skip, p.Err, "").withFix("")
}

// inForce continues a sentence with an adapter's settings, if it has told them.
func inForce(info weft.ConnInfo) string {
	if info.RetransmitTimeout == 0 {
		return ""
	}
	return fmt.Sprintf(", with traffic class %d (DSCP %d) and a retransmission timeout of %v",
		info.TrafficClass, info.TrafficClass>>2, info.RetransmitTimeout.Round(time.Microsecond))
}

func (f Finding) withFix(fix string) Finding {
	f.Fix = fix
	return f
}

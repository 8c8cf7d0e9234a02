//go:build linux

package verbs

import (
	"fmt"
	"strings"

	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/verbs/ibv"
)

// maxGIDs bounds the GIDs reported.
const maxGIDs = 16

// Describe lists every port of the devices that the domain may use. Programs
// read the details, so their keys and the form of their values must not change.
func (p *verbs) Describe() provider.Description {
	desc := provider.Description{Foreign: true, MaxData: maxData}
	names, _ := p.usable() // none, if they have all gone
	home := p.set.Home()
	if home == nil {
		if first, err := p.firstActive(); err == nil {
			home = first.Device
		}
	}
	for _, name := range names {
		d, err := p.acquire(name)
		if err != nil {
			desc.Devices = append(desc.Devices, provider.Device{Name: name,
				Details: map[string]string{"device": name, "state": "unusable", "error": err.Error()}})
			continue
		}
		desc.Immediate = desc.Immediate || !d.iwarp
		for _, port := range d.ports() {
			dev := provider.Device{Name: name, Details: d.details(port, d.Device == home)}
			if d.attr.PhysPortCnt > 1 {
				dev.Name = fmt.Sprintf("%s:%d", name, port.number)
			}
			desc.Devices = append(desc.Devices, dev)
		}
		p.release(d)
	}
	return desc
}

func (d *device) details(p port, pins bool) map[string]string {
	layer, transport := "ethernet", d.fabric(p)
	if transport == provider.InfiniBand {
		layer = "infiniband"
	}
	var memlock any = "unlimited"
	if limit, limited := memlockLimit(); limited {
		memlock = limit
	}
	gids, links := d.addresses(p)
	var netdevs []string
	for _, link := range links {
		netdevs = append(netdevs, link.Name)
	}
	a, word := &d.attr, map[bool]string{true: "yes", false: "no"}
	details := map[string]string{}
	for key, value := range map[string]any{
		"device": d.name, "port": p.number, "state": stateName(p.State), "link_layer": layer, "transport": transport,
		"active_mtu": p.ActiveMTU.Bytes(), "max_mtu": p.MaxMTU.Bytes(), "firmware": a.FirmwareVersion(),
		"netdev": strings.Join(netdevs, ","), "gids": strings.Join(gids[:min(len(gids), maxGIDs)], ","),
		"max_qp": a.MaxQP, "max_qp_wr": a.MaxQPWR, "max_cqe": a.MaxCQE, "max_mr": a.MaxMR, "max_mr_size": a.MaxMRSize,
		"max_msg_size": p.MaxMsgSz, "max_rd_atomic": a.MaxQPRdAtom, "max_init_rd_atomic": a.MaxQPInitRdAtom,
		"on_demand_paging": word[d.pagesOnDemand()], "memlock_limit": memlock, "pins": word[pins],
		"shared_receives": word[a.MaxSRQ > 0 && !d.iwarp], "memory_windows": word[a.HasWindows() && !d.iwarp], "atomics": word[d.atomics()],
	} {
		if text := fmt.Sprint(value); text != "" {
			details[key] = text
		}
	}
	return details
}

func stateName(s ibv.PortState) string {
	if names := []string{"unknown", "down", "init", "armed", "active", "active_defer"}; int64(s) < int64(len(names)) {
		return names[s]
	}
	return "unknown"
}

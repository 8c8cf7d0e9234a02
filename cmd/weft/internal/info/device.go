package info

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

type detail struct {
	key, label string
	bytes      bool
}

// known gives some details a label and a place. The others follow under their keys.
var known = []detail{
	{key: "state"},
	{key: "transport"},
	{key: "link_layer", label: "link layer"},
	{key: "netdev", label: "interface"},
	{key: "gids", label: "GIDs"},
	{key: "addresses"},
	{key: "dll", label: "provider DLL"},
	{key: "vendor_id", label: "vendor"},
	{key: "device_id", label: "model"},
	{key: "active_mtu", label: "MTU"},
	{key: "max_mtu", label: "largest MTU"},
	{key: "firmware"},
	{key: "max_qp", label: "queue pairs"},
	{key: "max_qp_wr", label: "entries in a queue pair"},
	{key: "max_cqe", label: "entries in a completion queue"},
	{key: "max_mr", label: "regions"},
	{key: "max_mr_size", label: "largest region", bytes: true},
	{key: "max_msg_size", label: "largest single transfer", bytes: true},
	{key: "max_inline", label: "largest inline transfer", bytes: true},
	{key: "max_private_data", label: "private data", bytes: true},
	{key: "max_init_rd_atomic", label: "reads issued at once"},
	{key: "max_rd_atomic", label: "reads served at once"},
	{key: "loopback", label: "connects to itself"},
	{key: "token_order", label: "byte order of remote tokens"},
	{key: "atomics"},
	{key: "shared_receives", label: "shared receive queues"},
	{key: "memory_windows", label: "memory windows"},
	{key: "on_demand_paging", label: "on-demand paging"},
	{key: "memlock_limit", label: "locked-memory limit", bytes: true},
	{key: "pins", label: "holds the domain's regions"},
}

func (d device) text() string {
	rest := maps.Clone(d.Details)
	delete(rest, "device") // the name has these two
	delete(rest, "port")
	var b strings.Builder
	for _, k := range known {
		value, ok := rest[k.key]
		if !ok {
			continue
		}
		delete(rest, k.key)
		if n, err := strconv.ParseUint(value, 10, 64); err == nil && k.bytes {
			value = humanize.IBytes(n)
		}
		fmt.Fprintf(&b, "    %s: %s\n", cmp.Or(k.label, k.key), value)
	}
	for _, key := range slices.Sorted(maps.Keys(rest)) {
		fmt.Fprintf(&b, "    %s: %s\n", key, rest[key])
	}
	return b.String()
}

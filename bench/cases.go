//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const (
	kib    = 1 << 10
	mib    = 1 << 20
	window = 64 // operations outstanding
)

var operations = []string{"send", "write", "read"}

// A metric is one figure that a program reports.
type metric struct {
	name, unit    string
	lowerIsBetter bool
}

var (
	meanLatency = metric{"mean", "µs", true}
	p50Latency  = metric{"p50", "µs", true}
	p99Latency  = metric{"p99", "µs", true}
	callTime    = metric{"call", "ns", true}
	rate        = metric{"rate", "M/s", false}
	bandwidth   = metric{"bandwidth", "MB/s", false}
	allocations = metric{"allocations", "per op", true}
	idleCPU     = metric{"cpu", "% of a core", true}
	idleMemory  = metric{"memory", "KiB", true}
)

// figures are what one run of a program gave, by metric name.
type figures map[string]float64

func (f figures) String() (text string) {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		text += name + " " + figure(f[name]) + ", "
	}
	return strings.TrimSuffix(text, ", ")
}

// A sample is one run.
type sample struct {
	placement placement
	figures   figures
}

// A job is a pair of processes. Several cases may read the same runs.
type job struct {
	name  string
	needs []prerequisite
	run   func(context.Context) (figures, error)

	runs []sample
	err  error
}

// A role is why a contender is in a case.
type role string

const (
	subject   role = "weft"
	peer      role = "peer"
	floor     role = "floor"
	earlier   role = "earlier"   // weft, at the revision of -against
	variant   role = "variant"   // weft, used in another way
	reference role = "reference" // shown, and part of no target
)

type contender struct {
	name string
	role role
	job  *job
}

// A target is how many times better than the best contender in a role weft must be. With
// no role, it is the most that weft's own figure may be. A bound of 0 only shows the figure.
type target struct {
	against role
	bounds  [2]float64 // near and far
}

func bound(against role, both float64) target { return target{against, [2]float64{both, both}} }

// tie is how far two medians of one program may differ and still count as equal.
const tie = 0.05

var noWorse = bound(earlier, 1-tie)

// A benchCase compares contenders on one metric, so like always meets like.
type benchCase struct {
	name       string
	metric     metric
	contenders []contender // weft first
	targets    []target
	long       bool  // it takes fewer turns
	unplaced   bool  // its figure does not depend on the placement
	sizes      []int // only in a sweep
}

// A transport is one way between two processes, as each contender names it.
type transport struct {
	name      string
	provider  string   // weft's
	ucx       string   // UCX_TLS
	libfabric string   // its provider
	endpoints []string // for fi_pingpong
	forbidden bool     // no process may call process_vm_readv or process_vm_writev

	descriptors int // of one connection, on each side

	// Operations a second, for the first run of the programs that take a count and no time.
	trips, messages, megabytes float64
}

var (
	shm = transport{name: "shm", provider: "shm", ucx: "sm,self", libfabric: "shm", endpoints: []string{"rdm"},
		descriptors: 2, trips: 400e3, messages: 2e6, megabytes: 3000}
	tcp = transport{name: "tcp", provider: "iwarp", ucx: "tcp", libfabric: "tcp", endpoints: []string{"msg", "rdm"},
		descriptors: 1, trips: 30e3, messages: 80e3, megabytes: 1000}
	transports = []transport{shm, tcp}
)

// A program makes one of weft's jobs, for this revision or for that of -against.
type program func(revision string) *job

// compare makes a case of weft and its rivals. Without -against, it leaves out the targets for that.
func (b *bench) compare(name string, m metric, own program, rivals []contender, targets ...target) benchCase {
	c := benchCase{name: name, metric: m, contenders: append([]contender{{"weft", subject, own("")}}, rivals...)}
	for _, t := range targets {
		if t.against == earlier {
			if b.against == "" {
				continue
			}
			c.contenders = append(c.contenders, contender{"weft " + b.against, earlier, own(b.against)})
		}
		c.targets = append(c.targets, t)
	}
	if c.targets == nil {
		c.targets = []target{{}}
	}
	return c
}

func (b *bench) cases() []benchCase {
	all := slices.Concat(b.shmCases(), b.costCases(shm), b.tcpCases(), b.costCases(tcp), b.busyCases(shm))
	for _, t := range transports {
		all = slices.Concat(all, b.providerCases(t), b.sweepCases(t), b.peerCases(t))
	}
	for _, c := range all {
		for _, each := range c.contenders {
			each.job.name = cmp.Or(each.job.name, c.name+", "+each.name)
		}
	}
	return all
}

func (b *bench) latencyPeers(t transport) []contender {
	all := []contender{{"UCX", peer, b.ucxJob(t, "tag_lat", 64, t.trips)}}
	for _, endpoint := range t.endpoints {
		all = append(all, contender{"libfabric " + endpoint, peer, b.pingpongJob(t, endpoint, 64)})
	}
	return all
}

func (b *bench) ratePeers(t transport) []contender {
	return []contender{{"UCX", peer, b.ucxJob(t, "tag_bw", 8, t.messages)}, {"libfabric", peer, b.streamJob(t, "send", 8, t.messages)}}
}

// bulkPeers have UCX twice, because its own window differs by test.
func (b *bench) bulkPeers(t transport, op string) []contender {
	test := map[string]string{"send": "tag_bw", "write": "ucp_put_bw", "read": "ucp_get"}[op]
	return []contender{
		{"UCX", peer, b.ucxJob(t, test, mib, t.megabytes)},
		{fmt.Sprint("UCX window ", window), peer, b.ucxJob(t, test, mib, t.megabytes, "-O", fmt.Sprint(window))},
		{"libfabric", peer, b.streamJob(t, op, mib, t.megabytes)},
	}
}

func (b *bench) floor(t transport, name string, r role) contender {
	return contender{name, r, b.roleProgram(t, side{Role: name})("")}
}

func (b *bench) onConn(t transport, l load) contender {
	l.Tagged = false
	return contender{"weft Conn", variant, b.loadProgram(t, l)("")}
}

func (b *bench) percentileCases(t transport, more ...target) []benchCase {
	own, targets := b.perfProgram(t, "lat", "send", 64), append(more, bound(peer, 0))
	return []benchCase{
		b.compare(t.name+"/latency-p50", p50Latency, own, b.latencyPeers(t)[:1], targets...),
		b.compare(t.name+"/latency-p99", p99Latency, own, []contender{{"UCX", peer, b.ucxJob(t, "tag_lat", 64, t.trips, "-R", "99")}}, targets...),
	}
}

func (b *bench) shmCases() (cases []benchCase) {
	t := shm
	add := func(name string, m metric, l load, rivals []contender, targets ...target) {
		cases = append(cases, b.compare("shm/"+name, m, b.loadProgram(t, l), rivals, targets...))
	}
	level := target{peer, [2]float64{1, 0.95}}
	add("latency", meanLatency, pingPongLoad, append(b.latencyPeers(t), b.floor(t, "one cache line", floor)), level)
	add("latency-tagged", meanLatency, pingPongLoad.tagged(), b.latencyPeers(t), level)
	cases = append(cases, b.percentileCases(t)...)

	ahead, nearly := target{peer, [2]float64{1.3, 1}}, target{peer, [2]float64{0.9 * 1.3, 0.9}}
	toRecv := load{Op: "send", Size: 8, Receiver: blocking}
	add("rate", rate, rateLoad, append(b.ratePeers(t), b.floor(t, "bare ring", floor)), ahead)
	add("rate-recv", rate, toRecv, b.ratePeers(t), ahead)
	add("rate-tagged", rate, rateLoad.tagged(), append(b.ratePeers(t), b.onConn(t, rateLoad)), nearly, bound(variant, 0.9))
	add("rate-recv-tagged", rate, toRecv.tagged(), append(b.ratePeers(t), b.onConn(t, toRecv)), nearly, bound(variant, 0.9))

	for _, op := range operations {
		add(op, bandwidth, load{Op: op, Size: mib}, append(b.bulkPeers(t, op), b.floor(t, "memcpy", floor)), bound(peer, 2))
		add(op+"-heap", bandwidth, load{Op: op, Size: mib, Heap: true}, b.bulkPeers(t, op), bound(peer, map[string]float64{"send": 1.2}[op]))
	}
	for _, op := range operations[1:] {
		add(op+"-8B", callTime, load{Op: op, Size: 8, Sender: blocking}, nil, bound(earlier, 1/0.4))
	}
	for _, name := range []string{"send-fresh", "send-fresh-heap"} {
		add(name, bandwidth, load{Op: "send", Size: mib, Sender: rewriting, Receiver: blocking, Heap: name != "send-fresh"},
			[]contender{{"libfabric", peer, b.streamJob(t, "fresh", mib, t.megabytes)}}, bound(peer, 0))
	}
	t.forbidden = true
	add("send-forbidden", bandwidth, load{Op: "send", Size: mib, Heap: true}, b.bulkPeers(t, "send"), bound(peer, 1))
	return cases
}

func (b *bench) tcpCases() (cases []benchCase) {
	t := tcp
	add := func(name string, m metric, own program, rivals []contender, targets ...target) {
		cases = append(cases, b.compare("tcp/"+name, m, own, rivals, append(targets, noWorse)...))
	}
	add("latency", meanLatency, b.loadProgram(t, pingPongLoad),
		append(b.latencyPeers(t), b.floor(t, "polled socket", floor), b.floor(t, "net.Conn", reference)), bound(peer, 1.1))
	add("latency-tagged", meanLatency, b.loadProgram(t, pingPongLoad.tagged()), []contender{b.onConn(t, pingPongLoad)}, bound(variant, 1/1.1))
	cases = append(cases, b.percentileCases(t, noWorse)...)
	add("rate", rate, b.loadProgram(t, rateLoad), b.ratePeers(t), bound(peer, 30))
	add("rate-tagged", rate, b.loadProgram(t, rateLoad.tagged()), []contender{b.onConn(t, rateLoad)}, bound(variant, 0.9))
	for _, op := range operations {
		own, least := b.perfProgram(t, "bw", op, mib), 1.0
		if op == "read" {
			least = 2
		}
		add(op, bandwidth, own, append(b.bulkPeers(t, op), b.floor(t, "plain stream", floor)), bound(peer, least), bound(floor, 0.9))
		add(op+"-crc", bandwidth, b.perfProgram(t, "bw", op, mib, "--crc=on"), []contender{{"weft, CRC off", variant, own("")}}, bound(variant, 0))
	}
	return cases
}

func (b *bench) costCases(t transport) []benchCase {
	idle := b.roleProgram(t, side{Role: "idle"})
	cases := []benchCase{
		// The runtime and heartbeats allocate now and then, whatever the load.
		b.compare(t.name+"/allocations", allocations, b.roleProgram(t, side{Role: "allocations"}), nil, bound("", 0.01)),
		b.compare(t.name+"/idle-cpu", idleCPU, idle, nil, bound("", 1)),
		b.compare(t.name+"/idle-memory", idleMemory, idle, nil, bound("", 256), noWorse),
	}
	for i := range cases {
		cases[i].long, cases[i].unplaced = true, true
	}
	return cases
}

func jobsOf(cases []benchCase) (jobs []*job) {
	for _, c := range cases {
		for _, each := range c.contenders {
			if !slices.Contains(jobs, each.job) {
				jobs = append(jobs, each.job)
			}
		}
	}
	return jobs
}

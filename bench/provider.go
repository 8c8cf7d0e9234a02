//go:build linux

package main

import (
	"context"
	"path/filepath"

	"github.com/weft/weft/bench/harness"
)

// providerCases run the same libfabric programs on weft's provider and on libfabric's own.
func (b *bench) providerCases(t transport) (cases []benchCase) {
	own := t
	own.libfabric = "weft"
	add := func(name string, m metric, on func(transport) *job, least float64) {
		cases = append(cases, b.compare("libfabric/"+t.name+"-"+name, m, func(string) *job { return on(own) },
			[]contender{{"libfabric " + t.libfabric, peer, on(t)}}, bound(peer, least)))
	}
	latency, messages := 1/1.25, 0.0
	if t.name == tcp.name {
		latency, messages = 1, 5
	}
	for _, endpoint := range t.endpoints {
		add("latency-"+endpoint, meanLatency, func(t transport) *job { return b.pingpongJob(t, endpoint, 64) }, latency)
	}
	add("rate", rate, func(t transport) *job { return b.streamJob(t, "send", 8, t.messages) }, messages)
	for _, op := range operations {
		add(op, bandwidth, func(t transport) *job { return b.streamJob(t, op, mib, t.megabytes) }, 1)
	}
	return cases
}

func (b *bench) buildProvider(ctx context.Context) error {
	if err := needHeaders(ctx); err != nil {
		return err
	}
	_, err := harness.Command{Env: []string{"CGO_ENABLED=1"}, Line: []string{"go", "build", "-tags=libfabric", "-buildmode=c-shared",
		"-o", filepath.Join(b.dir, "libweft-fi.so"), harness.Module + "/cmd/libweft-fi"}}.Run(ctx)
	return err
}

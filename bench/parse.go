//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// columns finds the last table in out that has the named columns, and returns
// their values in its first row. Going by name survives a change of layout.
func columns(out string, names ...string) ([]float64, error) {
	lines := strings.Split(strings.ReplaceAll(out, ",", " "), "\n")
	for i := len(lines) - 2; i >= 0; i-- {
		head, row := strings.Fields(lines[i]), strings.Fields(lines[i+1])
		if !slices.Contains(head, names[0]) {
			continue
		}
		if len(row) != len(head) {
			return nil, fmt.Errorf("%d figures under %d headings", len(row), len(head))
		}
		var values []float64
		for _, name := range names {
			at := slices.Index(head, name)
			if at < 0 {
				return nil, fmt.Errorf("no column %s", name)
			}
			v, err := strconv.ParseFloat(row[at], 64)
			if err != nil || math.IsNaN(v) || math.IsInf(v, 0) || v < 0 {
				return nil, fmt.Errorf("%s is %q", name, row[at])
			}
			values = append(values, v)
		}
		return values, nil
	}
	return nil, errors.New("no table of results")
}

// parseUCX reads ucx_perftest -f -v, whose MB is 2^20 bytes.
func parseUCX(out string) (figures, error) {
	percentile, column := p50Latency, "50.0_percentile_lat"
	if strings.Contains(out, "99.0_percentile_lat") {
		percentile, column = p99Latency, "99.0_percentile_lat"
	}
	v, err := columns(out, column, "overall_lat", "overall_bw", "overall_mr")
	if err != nil {
		return nil, err
	}
	return figures{percentile.name: v[0], meanLatency.name: v[1], bandwidth.name: v[2] * mib / 1e6, rate.name: v[3] / 1e6}, nil
}

// parseLibfabric reads fi_pingpong and libfabric/stream.c. The former's rate
// column has only two decimals, so the rate comes from the bandwidth.
func parseLibfabric(out string, size int) (figures, error) {
	v, err := columns(out, "usec/xfer", "MB/sec")
	if err != nil {
		return nil, err
	}
	return figures{meanLatency.name: v[0], bandwidth.name: v[1], rate.name: v[1] / float64(size)}, nil
}

// parseWeft reads weft perf --json. A sweep's figures are named by sizeKey.
func parseWeft(out, provider string, sweep bool) (figures, error) {
	got := figures{}
	for line := range strings.Lines(out) {
		var row struct {
			Provider string  `json:"provider"`
			Size     int     `json:"size"`
			P50      float64 `json:"p50_us"`
			P99      float64 `json:"p99_us"`
			Mean     float64 `json:"mean_us"`
			Msgs     float64 `json:"msgs_per_s"`
			MB       float64 `json:"mb_per_s"`
		}
		if err := json.Unmarshal([]byte(line), &row); err != nil {
			return nil, err
		}
		if row.Provider != provider {
			return nil, fmt.Errorf("weft used %q, not %q", row.Provider, provider)
		}
		for m, v := range map[metric]float64{
			p50Latency: row.P50, p99Latency: row.P99, meanLatency: row.Mean, rate: row.Msgs / 1e6, bandwidth: row.MB,
		} {
			key := m.name
			if sweep {
				key = sizeKey(m, row.Size)
			}
			if v > 0 {
				got[key] = v
			}
		}
	}
	if len(got) == 0 {
		return nil, errors.New("no figures")
	}
	return got, nil
}

func parseRole(out string) (got figures, err error) {
	err = json.Unmarshal([]byte(out), &got)
	return got, err
}

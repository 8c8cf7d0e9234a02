package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/weft/weft/bench/harness"
)

// machine is this one: its weft command, and its first active port.
type machine struct{ weft, device, port, addr string }

func findMachine(ctx context.Context) (m machine, cleanup func(), err error) {
	for _, c := range comparisons {
		if _, err := exec.LookPath(c.program); err != nil {
			return m, nil, fmt.Errorf("%w; install the package perftest", err)
		}
	}
	dir, err := os.MkdirTemp("", "weft-adapter")
	if err != nil {
		return m, nil, err
	}
	cleanup = func() { _ = os.RemoveAll(dir) }
	if m.weft = *weftPath; m.weft == "" {
		m.weft, err = harness.BuildWeft(ctx, dir)
	}
	if err == nil {
		err = m.findPort(ctx)
	}
	if err != nil {
		cleanup()
	}
	return m, cleanup, err
}

func (m *machine) findPort(ctx context.Context) error {
	out, failure := harness.Run(ctx, m.weft, "info", "--provider", "verbs", "--json")
	var info struct {
		Reason  string
		Devices []struct{ Details map[string]string }
	}
	if err := json.Unmarshal([]byte(out), &info); err != nil {
		return errors.Join(failure, err)
	}
	for _, d := range info.Devices {
		netdev, _, _ := strings.Cut(d.Details["netdev"], ",")
		ifi, err := net.InterfaceByName(netdev)
		if err != nil || d.Details["state"] != "active" {
			continue
		}
		addrs, _ := ifi.Addrs() // without any, the port is no use
		for _, a := range addrs {
			if ip, ok := a.(*net.IPNet); ok && ip.IP.To4() != nil {
				m.device, m.port, m.addr = d.Details["device"], d.Details["port"], ip.IP.String()
				return nil
			}
		}
	}
	return fmt.Errorf("no adapter has an active port with an IPv4 address; run weft doctor\n%s", info.Reason)
}

// A job is one run of a comparison.
type job struct{ Row, Size, Window, Iters int }

const minIters, maxIters = 20, 5_000_000

func (j job) check() error {
	if j.Row < 0 || j.Row >= len(comparisons) || j.Size < 1 || j.Size > 1<<28 ||
		j.Window < 1 || j.Window > 1024 || j.Iters < minIters || j.Iters > maxIters {
		return fmt.Errorf("out of range: %+v", j)
	}
	return nil
}

// runLimit is how long a program may take before it counts as hung.
func runLimit() time.Duration { return 2*time.Minute + 20**length }

// runWeft returns weft's figure, and how many operations it makes in a second.
func (m machine) runWeft(ctx context.Context, p peer, j job) (figure, perSecond float64, err error) {
	ctx, cancel := context.WithTimeout(ctx, runLimit())
	defer cancel()
	c := comparisons[j.Row]
	args := []string{m.weft, "perf", c.test, "--provider", "verbs", "--json", "--op", c.op,
		"--size", strconv.Itoa(j.Size), "--window", strconv.Itoa(j.Window), "--time", length.String(), "--spin", spin.String()}
	if p.weft != "" {
		args = append(args, p.weft)
	}
	out, err := harness.Run(ctx, args...)
	if err != nil {
		return 0, 0, err
	}
	var row struct {
		P50  float64 `json:"p50_us"`
		Msgs float64 `json:"msgs_per_s"`
		MB   float64 `json:"mb_per_s"`
	}
	if err := json.Unmarshal([]byte(out), &row); err != nil || row.P50+row.MB == 0 {
		return 0, 0, fmt.Errorf("no figure in weft's output: %s", out)
	}
	if c.isLatency() {
		return row.P50, 1e6 / (2 * row.P50), nil
	}
	return row.MB, row.Msgs, nil
}

// perftest is the same for both ends, to which the client adds the host. Like
// weft, they connect through rdma_cm, which iWARP needs.
func (m machine) perftest(program string, size, iters int) []string {
	line := []string{program, "--rdma_cm", "--CPU-freq", "-d", m.device, "-i", m.port, "-p", strconv.Itoa(*port + perftestPort), "-n", strconv.Itoa(iters)}
	if program == "ib_atomic_lat" { // refuses any size
		return line
	}
	return append(line, "-s", strconv.Itoa(size))
}

func (m machine) perftestLine(j job) []string {
	args := m.perftest(comparisons[j.Row].program, j.Size, j.Iters)
	if !comparisons[j.Row].isLatency() {
		args = append(args, "--noPeak", "-t", strconv.Itoa(j.Window))
	}
	return args
}

func (m machine) runPerftest(ctx context.Context, p peer, j job) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, runLimit())
	defer cancel()
	stop, err := p.startServer(ctx, j)
	if err != nil {
		return 0, err
	}
	defer stop()
	out, err := runClient(ctx, m.perftestLine(j), p.host)
	if err != nil {
		return 0, err
	}
	return parsePerftest(out, comparisons[j.Row].isLatency())
}

// runClient tries again, since a server gives no sign of being ready, and turns the client away until it is.
func runClient(ctx context.Context, line []string, host string) (string, error) {
	for pause := 500 * time.Millisecond; ; pause *= 2 {
		time.Sleep(pause)
		if out, err := harness.Run(ctx, append(line, host)...); err == nil || pause > 3*time.Second || ctx.Err() != nil {
			return out, err
		}
	}
}

// parsePerftest reads the median latency in µs, or the mean bandwidth in MB/s.
func parsePerftest(out string, latency bool) (float64, error) {
	column, scale := 3, 1.048576 // perftest's MB is 2^20 bytes, whatever it is called
	if latency {
		column, scale = 4, 1
	}
	_, table, _ := strings.Cut(out, "#bytes")
	if lines := strings.Split(table, "\n"); len(lines) > 1 {
		if fields := strings.Fields(lines[1]); len(fields) > column {
			if v, err := strconv.ParseFloat(fields[column], 64); err == nil && v > 0 {
				return v * scale, nil
			}
		}
	}
	return 0, fmt.Errorf("no figure in perftest's output:\n%s", out)
}

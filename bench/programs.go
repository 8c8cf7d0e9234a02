//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weft/weft/bench/harness"
)

// once returns the first job that was made with this key, so that cases share its runs.
func (b *bench) once(j *job, key ...any) *job {
	if b.jobs == nil {
		b.jobs = map[string]*job{}
	}
	name := fmt.Sprintf("%#v", key)
	b.jobs[name] = cmp.Or(b.jobs[name], j)
	return b.jobs[name]
}

// pairJob returns a job that runs the two command lines made for a free port,
// and parses the client's output.
func (b *bench) pairJob(t transport, needs []prerequisite, commands func(port string) pair, parse func(string) (figures, error)) *job {
	return &job{needs: needs, run: func(ctx context.Context) (figures, error) {
		out, err := b.runPair(ctx, t.forbidden, commands)
		if err != nil {
			return nil, err
		}
		got, err := parse(out)
		if err != nil {
			return nil, fmt.Errorf("%w in:\n%s", err, out)
		}
		return got, nil
	}}
}

// roleProgram runs two copies of this program, built on a revision's library.
func (b *bench) roleProgram(t transport, s side) program {
	return func(revision string) *job {
		var needs []prerequisite
		if revision != "" {
			needs = append(needs, needEarlierBench)
		}
		return b.once(b.pairJob(t, needs, func(port string) pair {
			line := func(server bool) []string {
				s := s
				s.Server, s.Addr, s.Provider, s.Time = server, "127.0.0.1:"+port, t.provider, b.time
				line := harness.Self(s.args()...).Line
				if revision != "" {
					line[0] = filepath.Join(b.dir, earlierDir, "bench")
				}
				return line
			}
			return pair{server: line(true), client: line(false)}
		}, parseRole), t, s, revision)
	}
}

func (b *bench) loadProgram(t transport, l load) program {
	return b.roleProgram(t, side{Role: "load", Load: l})
}

func (b *bench) weftPath(revision string) string {
	if revision != "" {
		return filepath.Join(b.dir, earlierDir, "weft")
	}
	return filepath.Join(b.dir, harness.WeftName)
}

func (b *bench) perfLine(t transport, revision string, length time.Duration, args []string) []string {
	return slices.Concat([]string{b.weftPath(revision), "perf"}, args,
		[]string{"--provider", t.provider, "--json", "--time", length.String(), "--window", strconv.Itoa(window)})
}

func (b *bench) perfPair(t transport, revision, port string, length time.Duration, args ...string) pair {
	addr := "127.0.0.1:" + port
	return pair{
		server: []string{b.weftPath(revision), "serve", "--provider", t.provider, "--listen", addr},
		client: append(b.perfLine(t, revision, length, args), addr),
	}
}

// perfProgram runs a revision's weft perf against its weft serve.
func (b *bench) perfProgram(t transport, test, op string, size int, more ...string) program {
	args := append([]string{test, "--op", op, "--size", strconv.Itoa(size)}, more...)
	return func(revision string) *job {
		need := needWeft
		if revision != "" {
			need = needEarlierWeft
		}
		return b.once(b.pairJob(t, []prerequisite{need},
			func(port string) pair { return b.perfPair(t, revision, port, b.time, args...) },
			func(out string) (figures, error) { return parseWeft(out, t.provider, false) }), t, args, revision)
	}
}

func (b *bench) sweepJob(t transport, test, op string) *job {
	run := 0
	return b.pairJob(t, []prerequisite{needWeft}, func(port string) pair {
		var sizes []string
		for _, size := range sweepOrder(run) {
			sizes = append(sizes, strconv.Itoa(size))
		}
		run++
		return b.perfPair(t, "", port, b.time/12, test, "--op", op, "--size", strings.Join(sizes, ","))
	}, func(out string) (figures, error) { return parseWeft(out, t.provider, true) })
}

// peerJob runs a program of UCX's or libfabric's, on the installed libraries and not the
// system's. They take a count and no time, so each run's speed sets the next one's count.
func (b *bench) peerJob(t transport, needs []prerequisite, perSecond float64, echoes bool,
	commands func(port string, n int) pair, parse func(string) (figures, error)) *job {
	if t.libfabric == "weft" {
		needs = append(needs, needProvider)
	}
	return b.pairJob(t, append(needs, needPeers), func(port string) pair {
		p := commands(port, max(window, int(perSecond*b.time.Seconds())))
		p.client, p.tidies = append(slices.Clone(p.client), "127.0.0.1"), true
		p.env = append(p.env, "LD_LIBRARY_PATH="+filepath.Join(b.peers, "lib"))
		if t.libfabric == "weft" {
			p.env = append(p.env, "FI_PROVIDER_PATH="+b.dir, "FI_WEFT_PROVIDERS="+t.provider)
		}
		return p
	}, func(out string) (figures, error) {
		got, err := parse(out)
		if micros := got[meanLatency.name]; micros > 0 {
			if perSecond = 1e6 / micros; echoes {
				perSecond /= 2
			}
		}
		return got, err
	})
}

func (b *bench) ucxJob(t transport, test string, size int, perSecond float64, more ...string) *job {
	return b.once(b.peerJob(t, nil, perSecond, test == "tag_lat", func(port string, n int) pair {
		server := []string{filepath.Join(b.peers, "bin", "ucx_perftest"), "-p", port}
		return pair{
			server: server,
			client: slices.Concat(server, more, strings.Fields(fmt.Sprintf("-t %s -s %d -n %d -w %d -f -v", test, size, n, n/10))),
			// The default way to hook mmap makes each process take 0.4 s longer to start.
			env: []string{"UCX_TLS=" + t.ucx, "UCX_NET_DEVICES=lo", "UCX_MEM_MMAP_HOOK_MODE=reloc"},
		}
	}, parseUCX), t, test, size, more)
}

func (b *bench) pingpongJob(t transport, endpoint string, size int) *job {
	return b.once(b.peerJob(t, []prerequisite{needPingpong}, t.trips, true, func(port string, n int) pair {
		common := fmt.Sprintf("fi_pingpong -p %s -e %s -S %d -I %d", t.libfabric, endpoint, size, n)
		return pair{server: strings.Fields(common + " -B " + port), client: strings.Fields(common + " -P " + port)}
	}, func(out string) (figures, error) { return parseLibfabric(out, size) }), t, endpoint, size)
}

// streamJob measures libfabric's rate and bandwidth.
func (b *bench) streamJob(t transport, op string, size int, perSecond float64) *job {
	return b.once(b.peerJob(t, []prerequisite{needStream}, perSecond, false, func(port string, n int) pair {
		line := []string{filepath.Join(b.dir, "stream"), t.libfabric, op, strconv.Itoa(size), strconv.Itoa(n), strconv.Itoa(window), port}
		return pair{server: line, client: line}
	}, func(out string) (figures, error) { return parseLibfabric(out, size) }), t, op, size)
}

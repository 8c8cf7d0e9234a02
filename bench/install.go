//go:build linux

package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/weft/weft/bench/harness"
)

//go:embed libfabric/stream.c
var streamSource string

var peerPackages = []struct{ name, version string }{{"ucx", "1.22"}, {"libfabric", "2.6"}}

// A prerequisite is something to install or build before a job can run.
type prerequisite int

const (
	needWeft prerequisite = iota
	needPeers
	needPingpong
	needStream
	needProvider
	needEarlierWeft
	needEarlierBench
)

func peersDir() (string, error) {
	if dir := os.Getenv("PEERS_ENV"); dir != "" {
		return filepath.Abs(dir)
	}
	cache, err := os.UserCacheDir()
	return filepath.Join(cache, "peers"), err
}

// prepare gets what the chosen cases need, and nothing else.
func (b *bench) prepare(ctx context.Context, cases []benchCase) error {
	if _, err := exec.LookPath("taskset"); err != nil {
		return errors.New("pinning needs taskset, from util-linux")
	}
	steps := map[prerequisite]func(context.Context) error{
		needWeft: b.buildWeft, needPeers: b.installPeers, needPingpong: installPingpong, needStream: b.buildStream, needProvider: b.buildProvider,
		needEarlierWeft:  func(ctx context.Context) error { return b.buildEarlier(ctx, "cmd/weft") },
		needEarlierBench: func(ctx context.Context) error { return b.buildEarlier(ctx, "bench") },
	}
	for _, j := range jobsOf(cases) {
		for _, need := range j.needs {
			if step := steps[need]; step != nil {
				delete(steps, need)
				if err := step(ctx); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func runTool(ctx context.Context, line ...string) error {
	_, err := harness.Run(ctx, line...)
	return err
}

func (b *bench) buildWeft(ctx context.Context) error {
	_, err := harness.BuildWeft(ctx, b.dir)
	return err
}

// earlierDir, within the built programs, has those of -against.
const earlierDir = "earlier"

// buildEarlier builds a command from the revision of -against, with today's bench in
// place of its own, so that the same loops drive both libraries. The sources have the
// same path each time, for Go's build cache.
func (b *bench) buildEarlier(ctx context.Context, command string) error {
	root, err := harness.Run(ctx, "go", "list", "-m", "-f", "{{.Dir}}", harness.Module)
	if err != nil {
		return err
	}
	root = strings.TrimSpace(root)
	commit, err := harness.Run(ctx, "git", "-C", root, "rev-parse", "--verify", "--end-of-options", b.against+"^{commit}")
	if err != nil {
		return fmt.Errorf("-against %s: %w", b.against, err)
	}
	commit = strings.TrimSpace(commit)
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	tree, archive := filepath.Join(cache, "weft-bench", commit), filepath.Join(b.dir, "earlier.tar")
	if err := errors.Join(os.RemoveAll(tree), os.CopyFS(filepath.Join(tree, "bench"), os.DirFS(filepath.Join(root, "bench")))); err != nil {
		return err
	}
	defer os.RemoveAll(tree)
	for _, line := range [][]string{
		{"git", "-C", root, "archive", "-o", archive, commit, "--", ".", ":!bench"},
		{"tar", "-x", "-f", archive, "-C", tree},
		{"go", "-C", tree, "build", "-buildvcs=false", "-o", filepath.Join(b.dir, earlierDir) + "/", "./" + command},
	} {
		if err := runTool(ctx, line...); err != nil {
			return err
		}
	}
	return nil
}

// installedVersion returns "" unless the environment has that release.
func (b *bench) installedVersion(name, release string) string {
	records, _ := os.ReadDir(filepath.Join(b.peers, "conda-meta")) // none before the first install
	for _, record := range records {
		if strings.HasPrefix(record.Name(), name+"-"+release+".") {
			return strings.Split(record.Name(), "-")[1]
		}
	}
	return ""
}

func (b *bench) peerVersions() string {
	var all []string
	for _, p := range peerPackages {
		version := b.installedVersion(p.name, p.version)
		if version == "" {
			version = "not installed"
		}
		all = append(all, p.name+" "+version)
	}
	return strings.Join(all, ", ")
}

func (b *bench) installPeers(ctx context.Context) error {
	var missing []string
	for _, p := range peerPackages {
		if b.installedVersion(p.name, p.version) == "" {
			missing = append(missing, p.name+"="+p.version)
		}
	}
	if missing == nil {
		return nil
	}
	if _, err := exec.LookPath("micromamba"); err != nil {
		return fmt.Errorf("%s must be installed from conda-forge into %s, and micromamba is not on the PATH: "+
			"install micromamba, or set PEERS_ENV to a conda environment that has them", strings.Join(missing, " and "), b.peers)
	}
	verb := "create"
	if _, err := os.Stat(filepath.Join(b.peers, "conda-meta")); err == nil {
		verb = "install"
	}
	log.Printf("installing %s into %s", strings.Join(missing, " and "), b.peers)
	return runTool(ctx, append([]string{"micromamba", verb, "-y", "-p", b.peers, "-c", "conda-forge"}, missing...)...)
}

// installDebian installs a package where it may, and otherwise says how to.
func installDebian(ctx context.Context, name, purpose string) error {
	advice := fmt.Errorf("%s needs Debian's %s or its equal: sudo apt-get install %[2]s", purpose, name)
	if _, err := exec.LookPath("apt-get"); err != nil || os.Geteuid() != 0 {
		return advice
	}
	log.Printf("installing %s", name)
	for _, args := range []string{"update", "install -y --no-install-recommends " + name} {
		if err := runTool(ctx, strings.Fields("apt-get -q "+args)...); err != nil {
			return errors.Join(err, advice)
		}
	}
	return nil
}

func installPingpong(ctx context.Context) error {
	if _, err := exec.LookPath("fi_pingpong"); err == nil {
		return nil
	}
	return installDebian(ctx, "libfabric-bin", "fi_pingpong")
}

func needHeaders(ctx context.Context) error {
	const purpose = "measuring libfabric"
	if _, err := exec.LookPath("cc"); err != nil {
		return errors.New(purpose + " needs a C compiler, cc")
	}
	if runTool(ctx, "cc", "-include", "rdma/fabric.h", "-fsyntax-only", "-x", "c", os.DevNull) != nil {
		return installDebian(ctx, "libfabric-dev", purpose)
	}
	return nil
}

// buildStream builds against the system's libfabric, since conda-forge's has no
// headers. Like fi_pingpong, the program then runs on the newer library.
func (b *bench) buildStream(ctx context.Context) error {
	if err := needHeaders(ctx); err != nil {
		return err
	}
	program := filepath.Join(b.dir, "stream")
	if err := os.WriteFile(program+".c", []byte(streamSource), 0o644); err != nil {
		return err
	}
	return runTool(ctx, "cc", "-O2", "-o", program, program+".c", "-lfabric")
}

//go:build lab && linux

package install

import (
	"archive/zip"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/weft/weft/test/compat"
	"github.com/weft/weft/test/lab"
)

const (
	module  = "github.com/weft/weft"
	version = "v0.0.1-install"
)

func run(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func works(t *testing.T, weft string) {
	t.Helper()
	if got := run(t, "", nil, weft, "version"); !strings.HasPrefix(got, "weft "+version+" ") {
		t.Errorf("weft version printed %q", got)
	}
	if got := run(t, "", nil, weft, "perf", "lat", "--iters", "10", "--verify", "--json"); !strings.Contains(got, `"p50_us"`) {
		t.Errorf("weft perf printed %q", got)
	}
}

// Nothing here uses the network: other modules come from this machine's cache.
func TestFromOutside(t *testing.T) {
	root, repo, cache := compat.Root(t), t.TempDir(), t.TempDir()
	run(t, root, nil, "go", "mod", "download")
	run(t, repo, nil, "git", "init", "-q", "--bare")
	run(t, repo, nil, "git", "fetch", "-q", "--update-shallow", root, "HEAD:refs/tags/"+version)
	others := "file://" + filepath.Join(run(t, root, nil, "go", "env", "GOMODCACHE"), "cache", "download")
	use := func(t *testing.T, env ...string) {
		dir := t.TempDir()
		env = append(env, "GOMODCACHE="+cache, "GOBIN="+dir, "GOFLAGS=-modcacherw", "GOSUMDB=off", "GOPRIVATE=", "GIT_ALLOW_PROTOCOL=file")
		run(t, dir, env, "go", "install", module+"/cmd/weft@"+version)
		works(t, filepath.Join(dir, "weft"))

		run(t, dir, env, "cp", filepath.Join(root, "examples", "01-hello", "main.go"), ".")
		run(t, dir, env, "go", "mod", "init", "example.com/newcomer")
		run(t, dir, env, "go", "get", module+"@"+version)
		if got := run(t, dir, env, "go", "run", "."); !strings.Contains(got, "hello") {
			t.Errorf("the new module printed %q", got)
		}
	}
	if !t.Run("git", func(t *testing.T) {
		use(t, "GOPROXY="+others, "GONOPROXY="+module, "GIT_CONFIG_COUNT=1",
			"GIT_CONFIG_KEY_0=url.file://"+repo+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
	}) {
		return
	}
	t.Run("zip", func(t *testing.T) {
		// Only the zips are kept. Unpacking them in the same place lets the build cache help.
		zips := filepath.Join(t.TempDir(), "download")
		run(t, "", nil, "mv", filepath.Join(cache, "cache", "download"), zips)
		run(t, "", nil, "rm", "-rf", cache, repo)
		use(t, "GOPROXY=file://"+zips, "GONOPROXY=none")
	})
}

func TestReleaseArchives(t *testing.T) {
	lab.RequireLibfabric(t)
	lab.RequireProgram(t, "x86_64-w64-mingw32-gcc", "gcc-mingw-w64-x86-64")
	lab.RequireProgram(t, "fi_info", "libfabric-bin")
	dir, here := t.TempDir(), "weft-"+version+"-linux-"+runtime.GOARCH
	args, want := []string{"go", "run", "./tools/release", "-trimpath=false", "-out", dir}, 6
	if os.Getenv("WEFT_LAB_FULL") == "" { // each system costs a build of the standard library
		args, want = append(args, "-targets=linux/amd64,linux/arm64,windows/amd64,windows/arm64,darwin/arm64"), 5
	}
	run(t, compat.Root(t), nil, append(args, version)...)
	if got := run(t, dir, nil, "sha256sum", "--check", "SHA256SUMS"); strings.Count(got, ": OK") != want {
		t.Errorf("want %d archives, got\n%s", want, got)
	}
	run(t, dir, nil, "tar", "xf", here+".tar.gz")
	works(t, filepath.Join(dir, here, "weft"))
	if got := run(t, dir, nil, "env", "FI_PROVIDER_PATH="+filepath.Join(here, "libfabric"), "fi_info", "-p", "weft"); !strings.Contains(got, "FI_EP_RDM") {
		t.Errorf("the packed provider gives:\n%s", got)
	}

	windows := "weft-" + version + "-windows-amd64"
	z, err := zip.OpenReader(filepath.Join(dir, windows+".zip"))
	if err != nil {
		t.Fatal(err)
	}
	defer z.Close()
	for _, name := range []string{"weft.exe", "libfabric/libfabric.dll", "README.md", "docs/windows.md"} {
		if _, err := fs.Stat(z, windows+"/"+name); err != nil {
			t.Error(err)
		}
	}
}

//go:build linux && (amd64 || arm64)

// Package standin gives tests and benchmarks a libibverbs and librdmacm whose
// calls return at once and are counted.
package standin

import (
	"bytes"
	"embed"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"structs"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"
)

// DirEnv names a folder made by Build, for a process that cannot run a compiler.
const DirEnv = "WEFT_STANDIN"

// Machine is the GNU name of each supported GOARCH.
var Machine = map[string]string{"amd64": "x86_64", "arm64": "aarch64"}

//go:embed testdata
var source embed.FS

// State is the stand-in's counters and switches. There is one for the process.
type State struct {
	_ structs.HostLayout

	PostSends, PostRecvs, Polls uint64 // calls
	Requests                    uint64 // work requests accepted

	Result    int32 // unless 0, calls other than polls fail, and return this or NULL
	Errno     int32 // unless 0, what a failing call sets errno to
	Accept    int32 // how many requests a failing post accepts first
	Ready     int32 // how many completions each poll finds, or its result if negative
	Legacy    int32 // unless 0, a device is opened without the extended queries
	Tracing   int32 // unless 0, calls are written down for Trace
	Thread    int32 // that made the last call that is not on the data path
	Vendor    int32 // in the peer's ECE
	Completes int32 // unless 0, polls find the signalled sends, and nothing else

	Hold atomic.Int32 // posts and polls wait until this is 0
	Held atomic.Int32 // set by a call that waits

	trace [4096]byte
}

// Trace returns the calls made since it was last called, with their arguments.
func (s *State) Trace() string {
	b, _, _ := bytes.Cut(s.trace[:], []byte{0})
	text := string(b)
	s.trace[0] = 0
	return text
}

// Require skips the test, or with CI=true fails it, if err says that what a
// Debian package provides is missing.
func Require(t testing.TB, err error, debianPackages string) {
	t.Helper()
	if err == nil {
		return
	}
	stop := t.Skipf
	if os.Getenv("CI") == "true" {
		stop = t.Fatalf
	}
	stop("%v; on Debian, run apt-get install %s", err, debianPackages)
}

// emulated reports whether this is test/lab/armrun, where the machine's own compiler
// and libraries are for another processor.
func emulated() bool { return os.Getenv("QEMU_LD_PREFIX") != "" }

// SkipIfEmulated is for a test of the real libraries.
func SkipIfEmulated(t testing.TB) {
	t.Helper()
	if emulated() {
		t.Skip("under qemu-user the installed libraries are for another processor")
	}
}

// Compiler returns the C compiler for a GOARCH, and requires the RDMA headers.
func Compiler(t testing.TB, arch string) string {
	t.Helper()
	_, err := os.Stat("/usr/include/rdma/rdma_cma.h")
	Require(t, err, "libibverbs-dev librdmacm-dev")
	name, packages := "gcc", "gcc libc6-dev"
	if arch != runtime.GOARCH || emulated() {
		name = Machine[arch] + "-linux-gnu-gcc"
		packages = "gcc-" + strings.ReplaceAll(Machine[arch], "_", "-") + "-linux-gnu libc6-dev-" + arch + "-cross"
	}
	path, err := exec.LookPath(name)
	Require(t, err, packages)
	return path
}

// Build compiles both libraries for a GOARCH, and returns their folder.
func Build(t testing.TB, arch string) string {
	t.Helper()
	cc, dir := Compiler(t, arch), t.TempDir()
	if err := os.CopyFS(dir, source); err != nil {
		t.Fatal(err)
	}
	link := func(name string, args ...string) {
		cmd := exec.Command(cc, append([]string{"-shared", "-fPIC", "-o", name, "-Wl,-soname," + name}, args...)...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", cmd, err, out)
		}
	}
	link("libibverbs.so.1", "-O2", "-Wall", "-idirafter", "/usr/include", "-Wl,--version-script=testdata/versions.map", "testdata/standin.c")
	// The loader also looks for a library's symbols in those that it depends on.
	link("librdmacm.so.1", "-Wl,--no-as-needed", "libibverbs.so.1")
	return dir
}

var (
	mu    sync.Mutex
	state *State
)

// Load puts the stand-in into this process for good, and resets its state. Call
// it before ibv.Load, which then finds it under the real libraries' names.
func Load(t testing.TB) *State {
	t.Helper()
	mu.Lock()
	defer mu.Unlock()
	if state == nil {
		dir := os.Getenv(DirEnv)
		if dir == "" {
			dir = Build(t, runtime.GOARCH)
		}
		var handle uintptr
		var err error
		for _, name := range []string{"libibverbs.so.1", "librdmacm.so.1"} {
			if handle, err = purego.Dlopen(filepath.Join(dir, name), purego.RTLD_NOW); err != nil {
				t.Fatal(err)
			}
		}
		addr, err := purego.Dlsym(handle, "standin")
		if err != nil {
			t.Fatal(err)
		}
		state = *(**State)(unsafe.Pointer(&addr))
	}
	*state = State{}
	return state
}

// Alone runs a top-level test again in a process of its own, since a process can
// hold only the stand-in or the real libraries. It returns true in that process;
// after false the test must return.
func Alone(t *testing.T) bool {
	t.Helper()
	const env = "WEFT_TEST_ALONE"
	if os.Getenv(env) == t.Name() {
		return true
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
	cmd.Env = append(os.Environ(), env+"="+t.Name())
	switch out, err := cmd.CombinedOutput(); {
	case err == nil && bytes.Contains(out, []byte("--- SKIP")):
		t.Skipf("%s", out)
	case err != nil || !bytes.Contains(out, []byte("--- PASS")):
		t.Errorf("%v\n%s", err, out)
	}
	return false
}

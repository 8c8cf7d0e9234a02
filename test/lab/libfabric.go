package lab

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// NewLibfabric returns the LD_LIBRARY_PATH that gives a program libfabric 2.6 in
// place of Debian's 1.17. It is in the conda environment that bench uses.
func NewLibfabric(t testing.TB) string {
	t.Helper()
	dir := os.Getenv("PEERS_ENV")
	if dir == "" {
		cache, _ := os.UserCacheDir() // without one nothing is found
		dir = filepath.Join(cache, "peers")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		t.Fatal(err)
	}
	if found, _ := filepath.Glob(filepath.Join(dir, "conda-meta", "libfabric-2.6.*")); found == nil {
		missing(t, "this needs libfabric 2.6; run micromamba create -y -p "+dir+" -c conda-forge libfabric=2.6")
	}
	return filepath.Join(dir, "lib")
}

// NewRDMACore returns the LD_LIBRARY_PATH that gives a program an rdma-core with
// RDMA FLUSH, in place of Debian's 44. It comes with libfabric 2.6.
func NewRDMACore(t testing.TB) string {
	t.Helper()
	return NewLibfabric(t)
}

// MPI returns the conda environment that has "mpich" or "openmpi".
func MPI(t testing.TB, name string) string {
	t.Helper()
	cache, _ := os.UserCacheDir() // without one nothing is found
	dir := filepath.Join(cache, "weft-"+name)
	if found, _ := filepath.Glob(filepath.Join(dir, "conda-meta", name+"-5.*")); found == nil {
		missing(t, "this needs "+name+"; run micromamba create -y -p "+dir+" -c conda-forge "+name+"=5.0")
	}
	return dir
}

// RequireLibfabric is Require for a C compiler and libfabric's headers.
func RequireLibfabric(t testing.TB) {
	t.Helper()
	RequireProgram(t, "gcc", "gcc")
	if _, err := os.Stat("/usr/include/rdma/fabric.h"); err != nil {
		missing(t, "this needs libfabric's headers; on Debian, run apt-get install libfabric-dev")
	}
}

// BuildOnLibfabric compiles a C program against Debian's libfabric, and returns its path.
func BuildOnLibfabric(t testing.TB, source string) string {
	t.Helper()
	RequireLibfabric(t)
	bin := filepath.Join(t.TempDir(), "program")
	output(t, exec.CommandContext(t.Context(), "gcc", "-O2", "-Wall", "-Werror", "-o", bin, source, "-lfabric"))
	return bin
}

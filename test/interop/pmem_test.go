//go:build lab

package interop

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/weft/weft/test/lab"
)

// TestPmem runs package pmemguest, in one guest on rxe with a disk and persistent memory.
func TestPmem(t *testing.T) {
	lab.Require(t)
	lab.RequireProgram(t, "gcc", "gcc")
	if _, err := os.Stat("/usr/include/librpma.h"); err != nil {
		stop := t.Skip
		if os.Getenv("CI") == "true" {
			stop = t.Fatal
		}
		stop("this needs librpma; on Debian, run apt-get install librpma-dev")
	}
	peer := filepath.Join(t.TempDir(), "rpma")
	gcc := exec.CommandContext(t.Context(), "gcc", "-O2", "-Wall", "-Wextra", "-Werror", "-o", peer, "pmemguest/testdata/rpma.c", "-lrpma")
	if out, err := gcc.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	s := suite{"guest", []string{lab.BuildTest(t, "./pmemguest"), "-rpma", peer, "-libraries", lab.NewRDMACore(t)}}
	s.check(t, lab.Guest{
		Driver: "rxe", Script: prelude + s.script(), Disk: sparseFile(t, 256<<20), Pmem: sparseFile(t, 256<<20), Timeout: suiteLimit + time.Minute,
	}.Run(t))
}

// TestFileSystems runs package fsguest in a guest.
func TestFileSystems(t *testing.T) {
	lab.Require(t)
	lab.RequireProgram(t, "/sbin/mkfs.xfs", "xfsprogs")
	lab.RequireProgram(t, "/sbin/mkfs.btrfs", "btrfs-progs")
	s := suite{"guest", []string{lab.BuildTest(t, "./fsguest"), "-mount", "-weft", lab.Build(t, "github.com/weft/weft/cmd/weft")}}
	s.check(t, lab.Guest{
		Driver: "rxe", Script: prelude + "/sbin/modprobe -a loop ext4 xfs btrfs overlay\n" + s.script(), Timeout: suiteLimit + time.Minute,
	}.Run(t))
}

//go:build lab && linux

package fsguest

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

var mounting = flag.Bool("mount", false, "make and mount file systems, as root")

func TestMain(m *testing.M) {
	if flag.Parse(); *mounting {
		m.Run()
	} else {
		fmt.Println("skipped: these tests run in a guest; see TestFileSystems in test/interop")
	}
}

// A volume is a file system in an image, perhaps under an overlay.
type volume struct {
	*testing.T
	kind, base string
	overlay    bool
	dir        string // where files go
}

const mib = 1 << 20

var mkfs = map[string][]string{
	"ext4":  {"/sbin/mkfs.ext4", "-qF", "-b", "4096", "-m", "0", "-N", "64"},
	"xfs":   {"/sbin/mkfs.xfs", "-qf"},
	"btrfs": {"/sbin/mkfs.btrfs", "-qf"},
}

// eachVolume runs f on new file systems with so many bytes free.
func eachVolume(t *testing.T, free int64, f func(*volume)) {
	for _, name := range []string{"ext4", "xfs", "btrfs", "overlay on xfs"} {
		t.Run(name, func(t *testing.T) {
			kind, overlay := strings.CutPrefix(name, "overlay on ")
			v := newVolume(t, kind, overlay)
			v.leave(free)
			f(v)
		})
	}
}

func newVolume(t *testing.T, kind string, overlay bool, options ...string) *volume {
	v := &volume{T: t, kind: kind, base: t.TempDir(), overlay: overlay}
	v.ok(unix.Mount("images", v.base, "tmpfs", 0, ""))
	t.Cleanup(func() { v.ok(unix.Unmount(v.base, unix.MNT_DETACH)) })
	v.ok(errors.Join(os.WriteFile(v.at("image"), nil, 0o600), os.Truncate(v.at("image"), 300*mib))) // the least for XFS
	v.must(slices.Concat(mkfs[kind], options, []string{v.at("image")})...)
	v.mount()
	return v
}

func (v *volume) ok(err error) {
	if v.Helper(); err != nil {
		v.Fatal(err)
	}
}

func (v *volume) must(words ...string) {
	if out, err := exec.CommandContext(v.Context(), words[0], words[1:]...).CombinedOutput(); err != nil {
		v.Fatalf("%v: %v: %s", words, err, out)
	}
}

func (v *volume) at(name string) string   { return filepath.Join(v.base, name) }
func (v *volume) file(name string) string { return filepath.Join(v.dir, name) }

func (v *volume) mount() {
	v.dir = v.at("disk")
	v.ok(os.MkdirAll(v.dir, 0o700))
	if v.must("mount", "-t", v.kind, "-o", "loop", v.at("image"), v.dir); v.overlay {
		v.dir = v.mountOverlay("merged", v.at("disk"), "")
	}
}

// mountOverlay mounts one whose layers are in a directory.
func (v *volume) mountOverlay(name, layers, options string) (dir string) {
	layers, dir = filepath.Join(layers, name+"-"), v.at(name)
	for _, dir := range []string{layers + "lower", layers + "upper", layers + "work", dir} {
		v.ok(os.MkdirAll(dir, 0o700))
	}
	v.ok(unix.Mount("overlay", dir, "overlay", 0, fmt.Sprintf("lowerdir=%[1]slower,upperdir=%[1]supper,workdir=%[1]swork%s", layers, options)))
	return dir
}

// cutPower keeps what has reached the disk by now, calls stop to close every file, and starts again from that.
func (v *volume) cutPower(stop func()) {
	v.must("cp", "--sparse=always", v.at("image"), v.at("kept"))
	if stop(); v.overlay {
		v.ok(unix.Unmount(v.dir, 0))
	}
	v.ok(errors.Join(unix.Unmount(v.at("disk"), 0), os.Rename(v.at("kept"), v.at("image"))))
	v.mount()
}

// leave fills the volume but for about so many bytes.
func (v *volume) leave(free int64) {
	h, err := os.CreateTemp(v.dir, "ballast")
	v.ok(err)
	defer h.Close()
	var size int64
	for step := int64(32 * mib); step >= 4096; {
		if err := unix.Fallocate(int(h.Fd()), 0, size, step); errors.Is(err, unix.ENOSPC) {
			step /= 2
		} else {
			v.ok(err)
			size += step
		}
	}
	if free > 0 {
		v.ok(h.Truncate(size - free))
	}
	v.ok(unix.Syncfs(int(h.Fd())))
}

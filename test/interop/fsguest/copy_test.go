//go:build lab && linux

package fsguest

import (
	"bufio"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

var weftPath = flag.String("weft", "", "the weft `command`")

// upload runs weft cp -r from source to a server of the volume, and returns what it said. The server has gone by then.
func (v *volume) upload(source string) (string, error) {
	server := exec.Command(*weftPath, "serve", "--listen=0", "--provider=iwarp", "--dir", v.dir)
	log, err := server.StderrPipe()
	v.ok(err)
	v.ok(server.Start())
	defer func() {
		_ = server.Process.Kill() // so that nothing is synced on the way out
		_ = server.Wait()
	}()
	line, err := bufio.NewReader(log).ReadString('\n')
	v.ok(err)
	said, err := exec.CommandContext(v.Context(), *weftPath, "cp", "-r", source, "weft://"+strings.Fields(line)[2]).CombinedOutput()
	return string(said), err
}

// tree makes a directory with a file of each name.
func (v *volume) tree(names ...string) string {
	top := v.at("tree")
	for _, name := range names {
		path := filepath.Join(top, name)
		v.ok(os.MkdirAll(filepath.Dir(path), 0o755))
		v.ok(os.WriteFile(path, []byte(strings.Repeat(name, 500)), 0o644))
	}
	return top
}

// A few files are synced one by one, and many with their volume.
func TestACopySurvivesAPowerCut(t *testing.T) {
	for _, name := range []string{"ext4", "xfs", "btrfs", "overlay on xfs"} {
		t.Run(name, func(t *testing.T) {
			kind, overlay := strings.CutPrefix(name, "overlay on ")
			v := newVolume(t, kind, overlay, map[string][]string{"ext4": {"-N", "1000"}}[kind]...)
			for _, n := range []int{6, 200} {
				var names []string
				for i := range n {
					names = append(names, fmt.Sprintf("%d/%d/%d", n, i%3, i))
				}
				source := v.tree(names...)
				if said, err := v.upload(source); err != nil {
					t.Fatal(err, said)
				}
				v.cutPower(func() {})
				v.must("diff", "-r", source, v.file("tree"))
			}
		})
	}
}

func TestACopyKnowsWhereCaseIsIgnored(t *testing.T) {
	v := newVolume(t, "ext4", false, "-O", "casefold")
	v.ok(os.MkdirAll(v.file("tree/folded"), 0o755))
	v.must("chattr", "+F", v.file("tree/folded"))
	source := v.tree("a", "A", "folded/b", "folded/B", "folded/sub/é", "folded/sub/E\u0301")
	for range 2 {
		if said, err := v.upload(source); err == nil || strings.Count(said, "ignores letter case") != 2 || strings.Count(said, "tree/folded/") != 2 {
			t.Errorf("ended with %v, and said:\n%s", err, said)
		}
	}
}

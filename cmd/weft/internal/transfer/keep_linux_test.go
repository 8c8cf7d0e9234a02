package transfer

import (
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func (w *way) stat(name string) fs.FileInfo {
	w.Helper()
	info, err := os.Lstat(filepath.Join(w.to, name))
	must(w, err)
	return info
}

func TestLinksAreKeptAndNotFollowed(t *testing.T) {
	eachWay(t, func(w *way) {
		w.put(w.from, "tree/file", []byte("x"))
		links := map[string]string{"near": "file", "out": "../../..", "absolute": t.TempDir(), "dangling": "nothing"}
		for round := range 3 {
			for name, target := range links {
				path := filepath.Join(w.from, "tree", name)
				must(w, errors.Join(os.RemoveAll(path), os.Symlink(target, path)))
			}
			results := w.copy("tree")
			for name, want := range links {
				got, err := os.Readlink(filepath.Join(w.to, "tree", name))
				if r := results["tree/"+name]; got != want || r.Link != want || (r.Skipped == Unchanged) != (round == 2 || round == 1 && name != "near") {
					w.Errorf("round %d: %s leads to %q (%v): %+v", round, name, got, err, r)
				}
			}
			links["near"] = "elsewhere"
			w.same()
		}
	})
}

func TestHolesAreKept(t *testing.T) {
	eachWay(t, func(w *way) {
		data := make([]byte, 20<<20)
		f, err := os.Create(filepath.Join(w.from, "disk"))
		must(w, err)
		defer f.Close()
		for _, at := range []int{5<<20 + 7, 9 << 20} {
			_, err := f.WriteAt(data[at:][:copy(data[at:], noise(blockSize+1))], int64(at))
			must(w, err)
		}
		must(w, f.Truncate(int64(len(data))))
		if info, err := f.Stat(); err != nil || !factsOf(info).sparse {
			w.Skip("the temporary directory has no holes")
		}
		r := w.copy("disk")["disk"]
		var st unix.Stat_t
		must(w, unix.Stat(filepath.Join(w.to, "disk"), &st))
		if w.same(); st.Blocks*512 > 8<<20 || r.CRC32C != crc32.Checksum(data, castagnoli) {
			w.Errorf("the copy takes %d bytes: %+v", st.Blocks*512, r)
		}
		if w.Checksum = true; w.copy("disk")["disk"].Skipped != Unchanged {
			w.Error("it was copied again")
		}
	})
}

func TestWhatIsNotCopiedIsLeftAlone(t *testing.T) {
	eachWay(t, func(w *way) {
		w.put(w.from, "shared/sub/new", nil)
		w.put(w.from, "shared/file", []byte("new"))
		old := w.put(w.to, "shared/file", []byte("older"))
		must(w, errors.Join(os.Chmod(filepath.Dir(old), 0o775|fs.ModeSetgid), os.Chmod(filepath.Join(w.from, "shared/sub"), 0o777|fs.ModeSticky)))
		attributed, owned := unix.Setxattr(old, "user.tag", []byte("red"), 0) == nil, os.Chown(old, 1234, 5678) == nil
		for name, r := range w.copy("shared") {
			if r.NotKept != nil {
				w.Errorf("%s: %+v", name, r)
			}
		}
		if top, sub := w.stat("shared").Mode()&modeBits, w.stat("shared/sub").Mode()&modeBits; top != 0o755|fs.ModeSetgid || sub != 0o777|fs.ModeSetgid|fs.ModeSticky {
			w.Errorf("the directories are %v and %v", top, sub)
		}
		if _, err := unix.Getxattr(old, "user.tag", nil); attributed && err != nil {
			w.Errorf("the file has lost its attribute: %v", err)
		}
		if now := factsOf(w.stat("shared/file")); owned && (now.owner != 1234 || now.group != 5678) {
			w.Errorf("the file is now %+v", now)
		}
	})
}

func TestWhatIsNotKeptIsReported(t *testing.T) {
	eachWay(t, func(w *way) {
		path := w.put(w.from, "file", nil)
		owned := os.Chown(path, 1234, 5678) == nil
		must(w, errors.Join(os.Chmod(path, 0o755|fs.ModeSetuid), os.Link(path, path+"2")))
		want := []string{"set-ID bits", "extended attributes", "hard links"}
		if unix.Setxattr(path, "user.tag", []byte("red"), 0) != nil {
			want = slices.Delete(want, 1, 2)
		}
		w.Owners = true
		r, info := w.copy("file")["file"], w.stat("file")
		if !slices.Equal(r.NotKept, want) || info.Mode() != 0o755 || owned && factsOf(info).owner != 1234 {
			w.Errorf("got %+v, with mode %v and %+v", r, info.Mode(), factsOf(info))
		}
	})
}

func TestReadOnlyDirectoryIsUpdated(t *testing.T) {
	eachWay(t, func(w *way) {
		for _, content := range []string{"one", "three"} {
			dir := filepath.Dir(w.put(w.from, "top/sub/file", []byte(content)))
			must(w, os.Chmod(dir, 0o555))
			w.copy("top")
			if w.same(); w.stat("top/sub").Mode().Perm() != 0o555 {
				w.Errorf("the directory is %v", w.stat("top/sub").Mode())
			}
		}
		must(w, errors.Join(os.Chmod(filepath.Join(w.from, "top/sub"), 0o755), os.Chmod(filepath.Join(w.to, "top/sub"), 0o755)))
	})
}

func TestLeftoversGoUnlessTheirCopyLives(t *testing.T) {
	eachWay(t, func(w *way) {
		w.put(w.from, "tree/file", nil)
		live, err := os.Open(filepath.Dir(w.put(w.to, "tree/"+scratchName(1), nil)))
		must(w, err)
		announce(live)
		w.copy("tree")
		w.stat("tree/" + scratchName(1))
		live.Close()
		w.copy("tree")
		w.same()
	})
}

func TestALargeCopyIsNotReadAgain(t *testing.T) {
	eachWay(t, func(w *way) {
		w.put(w.from, "large", noise(1<<20))
		if unix.Setxattr(w.put(w.to, "large", noise(1<<20)), "user.tag", []byte("x"), 0) != nil {
			w.Skip("the temporary directory has no extended attributes")
		}
		for i, whole := range []bool{true, false} {
			if r := w.copy("large")["large"]; r.Skipped != Unchanged || r.Summed != whole {
				w.Errorf("copy %d: %+v", i, r)
			}
		}
		must(w, os.Remove(filepath.Join(w.to, "large")))
		if w.copy("large"); w.copy("large")["large"].Summed {
			w.Error("a new copy was read whole")
		}
	})
}

func TestAReplacedFileGainsNoReader(t *testing.T) {
	eachWay(t, func(w *way) {
		w.put(w.from, "file", []byte("new"))
		path := w.put(w.to, "file", nil)
		// Version 2, and entries for the owner, user 1234, the group, the mask and others.
		list := "\x02\x00\x00\x00" + "\x01\x00\x07\x00\xff\xff\xff\xff" + "\x02\x00\x04\x00\xd2\x04\x00\x00" +
			"\x04\x00\x05\x00\xff\xff\xff\xff" + "\x10\x00\x05\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff"
		if err := unix.Setxattr(w.to, "system.posix_acl_default", []byte(list), 0); err != nil {
			w.Skipf("the temporary directory takes no access control list: %v", err)
		}
		w.copy("file")
		if _, err := unix.Getxattr(path, "system.posix_acl_access", nil); !errors.Is(err, unix.ENODATA) {
			w.Errorf("the file has its directory's list (%v)", err)
		}
	})
}

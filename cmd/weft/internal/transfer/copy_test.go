package transfer

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft"
)

func openDomain(t *testing.T) *weft.Domain {
	d, err := weft.Open(weft.Config{})
	must(t, err)
	t.Cleanup(func() { d.Close() })
	return d
}

// A peer runs sessions on a loopback listener, one after another.
type peer struct {
	addr  string
	conn  atomic.Pointer[weft.Conn]
	ended chan error
}

func startPeer(t *testing.T, serve func(*weft.Domain, *weft.Conn) error) *peer {
	d := openDomain(t)
	l, err := d.Listen("127.0.0.1:0", nil)
	must(t, err)
	p := &peer{addr: l.Addr().String(), ended: make(chan error, 100)}
	go func() {
		for {
			c, err := l.Accept(t.Context())
			if err != nil {
				return
			}
			p.conn.Store(c)
			err = serve(d, c)
			c.Close()
			p.ended <- err
		}
	}()
	return p
}

// A way is two directories, of which one is served.
type way struct {
	*testing.T
	*peer
	Options
	from, to string
	upload   bool
	domain   *weft.Domain
	progress Progress
}

func eachWay(t *testing.T, f func(w *way)) {
	for _, direction := range []string{"upload", "download"} {
		t.Run(direction, func(t *testing.T) {
			w := &way{T: t, from: t.TempDir(), to: t.TempDir(), upload: direction == "upload", domain: openDomain(t), Options: Options{Recursive: true}}
			root, err := os.OpenRoot(map[bool]string{true: w.to, false: w.from}[w.upload])
			must(t, err)
			defer root.Close()
			w.peer = startPeer(t, func(d *weft.Domain, c *weft.Conn) error { return Serve(t.Context(), d, c, root) })
			f(w)
		})
	}
}

// try copies sources into w.to, and returns the results by their paths below w.from.
func (w *way) try(ctx context.Context, sources ...string) (map[string]Result, error) {
	results := map[string]Result{}
	job := Job{Options: w.Options, Destination: Location{Path: w.to}, Progress: w.progress, Report: func(r Result) {
		results[strings.TrimPrefix(filepath.ToSlash(r.Source.Path), filepath.ToSlash(w.from)+"/")] = r
	}}
	for _, name := range sources {
		if job.Sources = append(job.Sources, Location{Addr: w.addr, Path: name}); w.upload {
			job.Sources[len(job.Sources)-1], job.Destination = Location{Path: w.from + "/" + name}, Location{Addr: w.addr}
		}
	}
	return results, Copy(ctx, w.domain, job)
}

// copy is try for a copy that must have no problem.
func (w *way) copy(sources ...string) map[string]Result {
	w.Helper()
	results, err := w.try(w.Context(), sources...)
	must(w, err)
	for name, r := range results {
		if r.Problem != "" {
			w.Fatalf("%s: %s", name, r.Problem)
		}
	}
	return results
}

var longAgo = time.Unix(1e9, 500)

// put writes a file below dir, always with the same time.
func (w *way) put(dir, name string, data []byte) string {
	w.Helper()
	path := filepath.Join(dir, name)
	must(w, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644), os.Chtimes(path, time.Time{}, longAgo)))
	return path
}

func (w *way) same() {
	w.Helper()
	if from, to := contents(w, w.from), contents(w, w.to); !maps.Equal(from, to) {
		w.Errorf("the source has %.12q, and the copy %.12q", from, to)
	}
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
}

func attributes(t *testing.T, dir string) map[string]string {
	found := map[string]string{}
	must(t, fs.WalkDir(os.DirFS(dir), "tree", func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := os.Stat(filepath.Join(dir, path))
		if err == nil {
			found[path] = fmt.Sprint(info.Mode(), info.ModTime().UnixNano())
		}
		return err
	}))
	return found
}

func TestCopyTree(t *testing.T) {
	eachWay(t, func(w *way) {
		t, from, to := w.T, w.from, w.to
		tree := filepath.Join(from, "tree")
		must(t, os.MkdirAll(filepath.Join(tree, "sub", "empty"), 0o750))
		sizes := []int{blockSize - 2*bareLen, blockSize - 1, blockSize, blockSize + 1, (slots+2)*blockSize + 7}
		for n := range 300 {
			sizes = append(sizes, n)
		}
		random := rand.NewChaCha8([32]byte{})
		for i, size := range sizes {
			b := make([]byte, size)
			_, _ = random.Read(b)
			path := filepath.Join(tree, []string{".", "sub"}[i%2], fmt.Sprintf("é %d%%#,", size))
			must(t, os.WriteFile(path, b, []fs.FileMode{0o600, 0o755, 0o444}[i%3]))
			must(t, os.Chtimes(path, time.Time{}, time.Unix(1e9+int64(i), 500)))
		}
		results := w.copy("tree")
		must(t, <-w.ended)

		want := contents(t, from)
		if !maps.Equal(contents(t, to), want) {
			t.Error("the copy's contents differ")
		}
		copied := attributes(t, to)
		for path, attrs := range attributes(t, from) {
			if copied[path] != attrs {
				t.Errorf("%s has mode and time %q; want %q", path, copied[path], attrs)
			}
		}
		if len(results) != len(sizes) {
			t.Errorf("%d results for %d files", len(results), len(sizes))
		}
		for name, r := range results {
			if r.Skipped != "" || r.Size != int64(len(want[name])) || r.CRC32C != crc32.Checksum([]byte(want[name]), castagnoli) {
				t.Errorf("wrong result %+v", r)
			}
		}
		for _, r := range w.copy("tree") {
			if r.Skipped != Unchanged {
				t.Errorf("the second time: %+v", r)
			}
		}
		if again := attributes(t, to); !maps.Equal(again, copied) {
			t.Error("the second copy has changed modes or times")
		}
	})
}

// More files and directories than may be offered, held open or synced at once.
func TestWideTree(t *testing.T) {
	if testing.Short() {
		t.Skip("makes thousands of files")
	}
	eachWay(t, func(w *way) {
		for i := range maxOffers + 800 {
			w.put(w.from, fmt.Sprintf("tree/%d/%d", min(i, 400), i), fmt.Append(nil, i))
		}
		for range 2 {
			if n := len(w.copy("tree")); n != maxOffers+800 {
				w.Errorf("%d results", n)
			}
			w.same()
			w.put(w.from, "tree/400/500", []byte("new"))
		}
	})
}

// The size and the time are the same throughout.
func TestOnlyWhatIsUnchangedIsSkipped(t *testing.T) {
	eachWay(t, func(w *way) {
		large := noise(1 << 20)
		expect := func(name, skipped string) {
			w.Helper()
			if r := w.copy(name)[name]; r.Skipped != skipped {
				w.Errorf("got %+v, want skipped %q", r, skipped)
			}
			w.same()
		}
		w.put(w.from, "small", []byte("card B"))
		w.put(w.to, "small", []byte("card A"))
		expect("small", "")
		expect("small", Unchanged)

		w.put(w.from, "large", large)
		large[len(large)-1]++
		w.put(w.to, "large", large)
		expect("large", "")
		expect("large", Unchanged)

		time.Sleep(20 * time.Millisecond) // for the file system's clock
		large[len(large)-1]--
		large[len(large)/2]++
		w.put(w.from, "large", large)
		expect("large", "")

		// Another source, which is older than the copy.
		other := slices.Clone(large)
		other[len(other)/3]++
		w.put(w.from, "other/large", other)
		must(w, os.Remove(filepath.Join(w.to, "large")))
		w.copy("other/large")
		must(w, os.RemoveAll(filepath.Join(w.from, "other")))
		expect("large", "")

		large[len(large)/2]++
		w.put(w.to, "large", large)
		w.Checksum = true
		expect("large", "")

		must(w, errors.Join(os.Chmod(filepath.Join(w.from, "large"), 0o444), os.Chtimes(filepath.Join(w.from, "large"), time.Time{}, time.Unix(2e9, 0))))
		expect("large", Unchanged)
		if info, err := os.Stat(filepath.Join(w.to, "large")); err != nil || info.Mode().Perm() != 0o444 || info.ModTime().Unix() != 2e9 {
			w.Errorf("the copy is %+v, %v", info, err)
		}
	})
}

func TestNoClobber(t *testing.T) {
	eachWay(t, func(w *way) {
		for _, name := range []string{"tree/old", "tree/new", "late"} {
			w.put(w.from, name, noise(2*slots*blockSize-1))
		}
		w.put(w.to, "tree/old", []byte("old"))
		w.NoClobber = true
		results := w.copy("tree")
		w.progress = &midway{f: func() { w.put(w.to, "late", []byte("late")) }}
		late := w.copy("late")["late"]
		if got := contents(w, w.to); len(got) != 3 || got["tree/old"] != "old" || got["late"] != "late" || len(got["tree/new"]) < blockSize ||
			results["tree/old"].Skipped != Exists || late.Skipped != Exists {
			w.Errorf("left %.10q, with %+v and %+v", got, results, late)
		}
	})
}

func TestTwoSourcesNeverLandOnOneName(t *testing.T) {
	eachWay(t, func(w *way) {
		w.put(w.from, "a/clip", []byte("A"))
		w.put(w.from, "b/clip", []byte("B"))
		w.put(w.from, "c/CLIP", []byte("C"))
		w.put(w.to, "probe", nil)
		_, err := os.Stat(filepath.Join(w.to, "PROBE"))
		ignoresCase := err == nil
		for _, sources := range [][]string{{"a/clip", "a/clip", "b/clip", "c/CLIP"}, {"a/.", "b/.", "c/."}} { // the second finds them there
			results, err := w.try(w.Context(), sources...)
			must(w, err)
			var refused []string
			for name, r := range results {
				if strings.Contains(r.Problem, "would replace") {
					refused = append(refused, name[:1])
				}
			}
			want, files := []string{"b"}, map[string]string{"probe": "", "clip": "A", "CLIP": "C"}
			if ignoresCase {
				want = []string{"b", "c"}
				delete(files, "CLIP")
			}
			if slices.Sort(refused); !slices.Equal(refused, want) || !maps.Equal(contents(w, w.to), files) {
				w.Errorf("refused %q, and left %q", refused, contents(w, w.to))
			}
		}
	})
}

func TestFold(t *testing.T) {
	for _, pair := range [][2]string{{"a.MP4", "A.mp4"}, {"é", "E\u0301"}, {"straße", "STRASSE"}, {"a.", "a"}, {"ς", "Σ"}, {"\u212a", "k"}} {
		if fold(pair[0]) != fold(pair[1]) || fold(pair[0]) == fold("b") {
			t.Errorf("%q fold to %q and %q", pair, fold(pair[0]), fold(pair[1]))
		}
	}
}

// midway calls f once the ring has gone round, when the copy is surely under way.
type midway struct {
	noProgress
	moved int64
	f     func()
}

func (m *midway) Add(n int64) {
	if m.moved += n; m.moved > (slots+2)*blockSize && m.f != nil {
		m.f()
		m.f = nil
	}
}

func TestBrokenCopyKeepsTheOldFileAndIsResumed(t *testing.T) {
	for _, how := range []string{"cancelled", "lost", "lost, and the source changes"} {
		t.Run(how, func(t *testing.T) {
			eachWay(t, func(w *way) {
				data := noise(4 * slots * blockSize)
				w.put(w.from, "file", data)
				w.put(w.to, "file", []byte("old"))
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				if w.progress = (&midway{f: cancel}); how != "cancelled" {
					w.progress = &midway{f: func() { w.conn.Load().Abort() }}
				}
				if results, err := w.try(ctx, "file"); (how == "cancelled") != errors.Is(err, context.Canceled) || (err == nil) != strings.Contains(results["file"].Problem, "peer") {
					w.Errorf("got %+v, %v", results, err)
				}
				if <-w.ended == nil {
					w.Error("the server saw nothing wrong")
				}
				left := contents(w, w.to)
				part := int64(len(left[partName("file")]))
				if len(left) != 2 || left["file"] != "old" || part == 0 {
					w.Fatalf("left %.20q", left)
				}
				if strings.HasSuffix(how, "changes") {
					data[100]++
					w.put(w.from, "file", data)
					part = 0
				}
				if r := w.copy("file")["file"]; r.ResumedAt != part || r.CRC32C != crc32.Checksum(data, castagnoli) {
					w.Errorf("got %+v, want it resumed at %d", r, part)
				}
				w.same()
			})
		})
	}
}

func TestAPartThatIsInUseIsLeftAlone(t *testing.T) {
	eachWay(t, func(w *way) {
		data := noise(resumable)
		w.put(w.from, "file", data)
		other, err := os.OpenFile(w.put(w.to, partName("file"), data[:100]), os.O_RDWR, 0)
		if must(w, err); !tryLock(other) {
			w.Fatal("cannot lock")
		}
		r := w.copy("file")["file"]
		if other.Close(); r.ResumedAt != 0 || contents(w, w.to)[partName("file")] != string(data[:100]) {
			w.Errorf("got %+v", r)
		}
		w.copy("file") // which has no use for it
		w.same()
	})
}

func TestClientDistrustsServer(t *testing.T) {
	tree := stream(dirRecords("", fileRecords("a", "x")...)...)
	for name, c := range map[string]struct {
		ringLen int
		offer   record
	}{
		"short ring":           {blockSize, record{kind: kindFilled, size: 1}},
		"oversized block":      {slots * blockSize, record{kind: kindFilled, size: blockSize + 1}},
		"empty block":          {slots * blockSize, record{kind: kindFilled}},
		"wrong message":        {slots * blockSize, record{kind: kindDone}},
		"directory without -r": {slots * blockSize, record{kind: kindFilled, size: int64(len(tree))}},
	} {
		t.Run(name, func(t *testing.T) {
			p := startPeer(t, func(d *weft.Domain, conn *weft.Conn) error {
				region, err := d.Alloc(c.ringLen, weft.RemoteRead)
				if err != nil {
					return err
				}
				copy(region.Bytes(), tree)
				remote, err := region.Remote().MarshalBinary()
				ch := &channel{ctx: t.Context(), conn: conn}
				err = errors.Join(err, ch.send(record{kind: kindReady, text: string(remote)}), ch.send(c.offer))
				<-conn.Context().Done()
				return err
			})
			dir := t.TempDir()
			var problem string
			job := Job{Sources: []Location{{Addr: p.addr, Path: "file"}}, Destination: Location{Path: dir}, Report: func(r Result) { problem = r.Problem }}
			if must(t, Copy(t.Context(), openDomain(t), job)); !strings.Contains(problem, errProtocol.Error()) {
				t.Errorf("got %q", problem)
			}
			if left, err := os.ReadDir(dir); err != nil || len(left) != 0 {
				t.Errorf("left %v, %v", left, err)
			}
		})
	}
}

func TestServerDistrustsClient(t *testing.T) {
	file := func(name string) []byte { return stream(fileRecords(name, "x")...) }
	for want, c := range map[string]struct {
		block []byte
		index uint64
	}{
		"is not a file name":   {file("../a"), 0},
		"came in place of":     {file("a"), 1},
		"a block of 1048577":   {make([]byte, blockSize+1), 0},
		"fails its checksum":   {make([]byte, 100), 0},
		"a block of 0 bytes":   {nil, 0},
		`"." is not a file na`: {file("."), 0},
	} {
		t.Run(want, func(t *testing.T) {
			outer := t.TempDir()
			must(t, os.Mkdir(filepath.Join(outer, "served"), 0o700))
			root, err := os.OpenRoot(filepath.Join(outer, "served"))
			must(t, err)
			defer root.Close()
			p := startPeer(t, func(d *weft.Domain, c *weft.Conn) error { return Serve(t.Context(), d, c, root) })
			cl := &client{channel: channel{ctx: t.Context()}, domain: openDomain(t)}
			must(t, cl.open(p.addr, record{kind: kindPut}))
			must(t, cl.conn.WriteNotify(t.Context(), c.block, cl.remote, 0, c.index))
			if _, err := cl.receive(); !errors.As(err, new(refusal)) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
			cl.conn.Abort()
			if <-p.ended == nil {
				t.Error("the server saw nothing wrong")
			}
			if got := contents(t, outer); len(got) != 0 {
				t.Errorf("left %q", got)
			}
		})
	}
}

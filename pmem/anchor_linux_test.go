package pmem

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/weft/weft"
)

func needFaultAddresses(t *testing.T) {
	if os.Getenv("QEMU_LD_PREFIX") != "" {
		t.Skip("qemu-user gives a SIGBUS no address, so Go takes it for a nil pointer")
	}
}

func TestFlushFailsOnceTheNextStartWouldMissIt(t *testing.T) {
	needFaultAddresses(t)
	const size = 1 << 16
	for name, c := range map[string]struct {
		change func(dir, path string) error
		says   string
	}{
		"removed": {func(_, path string) error { return os.Remove(path) }, "removed"},
		"renamed": {func(_, path string) error { return os.Rename(path, path+".old") }, "renamed"},
		"replaced": {func(_, path string) error {
			return errors.Join(os.WriteFile(path+".new", make([]byte, size), 0o600), os.Rename(path+".new", path))
		}, "replaced"},
		"linked elsewhere": {func(dir, path string) error {
			return errors.Join(os.Link(path, dir+"/kept"), os.Remove(path), os.WriteFile(path, make([]byte, size), 0o600))
		}, "replaced"},
		"its directory moved": {func(dir, _ string) error { return os.Rename(dir+"/real", dir+"/moved") }, "renamed"},
		"a link on its path changed": {func(dir, _ string) error {
			return errors.Join(os.Remove(dir+"/link"), os.Symlink(".", dir+"/link"), os.WriteFile(dir+"/file", make([]byte, size), 0o600))
		}, "replaced"},
		"a byte shorter": {func(_, path string) error { return os.Truncate(path, size-1) }, "shortened"},
		"copied onto":    {func(_, path string) error { return os.WriteFile(path, make([]byte, size), 0o600) }, "overwritten"},
		"longer":         {change: func(_, path string) error { return os.Truncate(path, 2*size) }},
		"another name":   {change: func(dir, path string) error { return errors.Join(os.Link(path, dir+"/also"), os.Chmod(path, 0o640)) }},
	} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Dir(tempFile(t))
			check(t, errors.Join(os.Mkdir(dir+"/real", 0o700), os.Symlink("real", dir+"/link")))
			t.Chdir(dir)
			f := mapped(t, "link/file", size)
			t.Chdir("/")
			r := dial(t, served(t, f, nil), nil)
			check(t, errors.Join(r.WriteDurable(t.Context(), []byte("a"), 0), r.Write(t.Context(), []byte("b"), 0), c.change(dir, dir+"/link/file")))
			if err := r.Flush(t.Context(), 0, 1, weft.Persistent); c.says == "" {
				check(t, err)
			} else {
				refused(t, err, weft.ErrNotDurable)
				refused(t, f.Persist(0, 1), weft.ErrNotDurable, c.says)
			}
		})
	}
}

// As with rsync --inplace, the file keeps its name, its inode and its length.
func TestLogNoticesAnEarlierCopyOfItself(t *testing.T) {
	path := tempFile(t)
	f := mapped(t, path, 1<<16)
	l := logOn(t, dial(t, served(t, f, nil), nil))
	logAppend(t, l, "first")
	earlier, err := os.ReadFile(path)
	check(t, err)
	second := logAppend(t, l, "second")[0]
	for info := (LogInfo{}); info.Confirmed != second.End(); {
		info, err = f.LogInfo(t.Context())
		check(t, err)
	}
	h, err := os.OpenFile(path, os.O_WRONLY, 0)
	check(t, err)
	_, err = h.Write(earlier)
	check(t, errors.Join(err, h.Close()))
	_, err = l.Append(t.Context(), []byte("third"))
	refused(t, err, weft.ErrNotDurable)
	refused(t, f.Persist(0, 0), weft.ErrNotDurable, "overwritten")
}

func TestServerOutlivesAShortenedFile(t *testing.T) {
	needFaultAddresses(t)
	eachRoute(t, func(w route) {
		const size, left = 1 << 20, 64 << 10
		ctx := w.Context()
		for name, use := range map[string]func(r *Remote, f *File) error{
			"a short write": func(r *Remote, _ *File) error { return r.WriteDurable(ctx, pattern(8, 1), size/2) },
			"a long write":  func(r *Remote, _ *File) error { return r.WriteDurable(ctx, pattern(size, 1), 0) },
			"a short read":  func(r *Remote, _ *File) error { return r.Read(ctx, make([]byte, 8), size/2) },
			"a long read":   func(r *Remote, _ *File) error { return r.Read(ctx, make([]byte, size), 0) },
			"a read into it": func(_ *Remote, f *File) error {
				return w.to(disk(w, size, logNoSync)).ReadDurable(ctx, f, 0, 0, size)
			},
		} {
			path := tempFile(w)
			f := mapped(w, path, size)
			r := w.to(f)
			check(w, os.Truncate(path, left))
			if err := use(r, f); err == nil {
				w.Errorf("%s has succeeded", name)
			}
			refused(w, f.Persist(0, 0), weft.ErrNotDurable, "shortened")
			check(w, w.to(f).Read(ctx, make([]byte, left), 0))
		}
	})
}

//go:build lab && linux

package fsguest

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft"
	"github.com/weft/weft/pmem"
)

// A served log has a server and a writer in this process.
type served struct {
	*volume
	file   *pmem.File
	domain *weft.Domain
	log    *pmem.Log
	acked  int
}

func (v *volume) serve(name string, size int64) *served {
	v.Helper()
	s, quiet := &served{volume: v}, slog.New(slog.DiscardHandler)
	var err error
	s.file, err = pmem.Map(v.file(name), size)
	v.ok(err)
	s.domain, err = weft.Open(weft.Config{Providers: []string{"iwarp"}, PeerTimeout: time.Minute, Logger: quiet})
	v.ok(err)
	v.Cleanup(s.stop)
	server, err := pmem.Listen(s.domain, "127.0.0.1:0", s.file, &pmem.Config{Logger: quiet})
	v.ok(err)
	r, err := pmem.Dial(v.Context(), s.domain, server.Addr().String(), nil)
	v.ok(err)
	s.log, err = pmem.OpenLog(v.Context(), r)
	v.ok(err)
	return s
}

// stop does not close the log.
func (s *served) stop() {
	s.ok(s.file.Close())
	_ = s.domain.Close() // its writer has been cut off
}

func record(i int) []byte { return fmt.Appendf(bytes.Repeat([]byte{'r'}, 200_000), "%d", i) }

// append appends up to n records.
func (s *served) append(n int) (err error) {
	for ; n > 0 && err == nil; n-- {
		if _, err = s.log.Append(s.Context(), record(s.acked)); err == nil {
			s.acked++
		}
	}
	return err
}

func (v *volume) holds(name string, want int) {
	v.Helper()
	f, err := pmem.MapReadOnly(v.file(name))
	v.ok(err)
	defer f.Close()
	got := 0
	for r, err := range f.Records(v.Context(), 0) {
		if v.ok(err); !bytes.Equal(r.Data, record(got)) {
			v.Fatalf("record %d is another", got)
		}
		got++
	}
	if got < want {
		v.Fatalf("%d records are left of %d", got, want)
	}
}

// refuses checks that an error is of one of the kinds, and one line long.
func (v *volume) refuses(err error, kinds ...error) {
	v.Helper()
	for _, kind := range kinds {
		if errors.Is(err, kind) && !strings.Contains(err.Error(), "\n") {
			return
		}
	}
	v.Fatalf("got %v, want one line of %v", err, kinds)
}

func TestLog(t *testing.T) {
	const size = 12 * mib
	eachVolume(t, 20*mib, func(v *volume) {
		// A log that has most of the room opens again, also after a power cut.
		s := v.serve("a.log", size)
		v.ok(s.append(5))
		v.cutPower(s.stop)
		v.holds("a.log", 5)
		s = v.serve("a.log", size)
		s.acked = 5
		v.ok(s.append(5))
		s.stop()
		v.holds("a.log", 10)

		_, err := pmem.Map(v.file("large"), 100*mib)
		v.refuses(err, unix.ENOSPC)

		for name, change := range map[string]func(path string){
			"removed":     func(path string) { v.must("rm", path) },
			"replaced":    func(path string) { v.must("sh", "-c", `cp "$0" "$0.new" && mv "$0.new" "$0"`, path) },
			"copied onto": func(path string) { v.must("sh", "-c", `cp "$0" "$0.old" && cp "$0.old" "$0" && rm "$0.old"`, path) },
			"shortened":   func(path string) { v.ok(os.Truncate(path, 8192)) },
		} {
			s := v.serve(name, mib)
			v.ok(s.append(1))
			change(v.file(name))
			v.refuses(s.append(1), weft.ErrNotDurable, weft.ErrAccess)
			s.stop()
		}
		v.ok(os.Truncate(v.file("shortened"), 0))
		_, err = pmem.Map(v.file("shortened"), mib)
		v.refuses(err, pmem.ErrCorrupt)
	})
}

// cp shares a file's blocks where it can, and a write to those needs new ones.
func TestCopyOnAFullDisk(t *testing.T) {
	const size = 8 * mib
	eachVolume(t, 44*mib, func(v *volume) {
		first := v.serve("first", size)
		v.ok(first.append(1))
		for _, name := range []string{"early", "late"} {
			v.must("cp", "--reflink=auto", "--sparse=never", v.file("first"), v.file(name))
		}
		early := v.serve("early", 0)
		early.acked = 1
		v.leave(0)

		for _, s := range []*served{first, early} {
			// Only btrfs needs new blocks for a file that was not copied after Map.
			if err := s.append(30); err != nil && (v.kind == "btrfs" || s == first && v.kind == "xfs") {
				v.refuses(err, weft.ErrNotDurable, weft.ErrAccess)
				v.refuses(s.file.Persist(0, 0), weft.ErrNotDurable)
			} else if v.ok(err); s == first && v.kind == "xfs" {
				v.Error("the disk had room, so nothing was tested")
			}
			s.stop()
			v.holds(filepath.Base(s.file.Name()), s.acked)
		}
		if f, err := pmem.Map(v.file("late"), 0); v.kind == "xfs" {
			v.refuses(err, unix.ENOSPC)
		} else if err == nil {
			v.ok(f.Close())
		}
	})
}

func TestOverlaysThatAreNotDurable(t *testing.T) {
	v := newVolume(t, "ext4", false)
	for dir, want := range map[string]pmem.Kind{
		v.mountOverlay("volatile", v.dir, ",volatile"): pmem.Volatile,
		v.mountOverlay("in-memory", v.base, ""):        pmem.Volatile,
		v.mountOverlay("not-volatile", v.dir, ""):      pmem.Ordinary,
	} {
		f, err := pmem.Map(dir+"/file", 100)
		v.ok(err)
		if err := f.Persist(0, 100); f.Kind() != want || (err == nil) != (want == pmem.Ordinary) {
			t.Errorf("%s: the kind is %v, and Persist gives %v", dir, f.Kind(), err)
		}
		v.ok(f.Close())
	}
}

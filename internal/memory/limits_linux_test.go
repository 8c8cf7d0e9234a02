package memory

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/test/lab"
)

func TestMain(m *testing.M) {
	lab.CapMemory()
	m.Run()
}

func TestRegionsKeepToTheirShareOfDescriptors(t *testing.T) {
	const files = 128
	var limit unix.Rlimit
	if err := errors.Join(unix.Getrlimit(unix.RLIMIT_NOFILE, &limit), unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: files, Max: limit.Max})); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
			t.Error(err)
		}
	})
	for _, c := range []struct {
		access Access
		want   int64
	}{{0, files / 8}, {Read, files / 4}} {
		m, err := AllocSealed(os.Getpagesize(), c.access)
		for ; err == nil; m, err = AllocSealed(os.Getpagesize(), c.access) {
			t.Cleanup(m.Unmap)
		}
		if got := sealedOpen.Load(); got != c.want || !errors.Is(err, unix.EMFILE) {
			t.Errorf("with rights %v, %d descriptors and then %v; want %d", c.access, got, err, c.want)
		}
	}
}

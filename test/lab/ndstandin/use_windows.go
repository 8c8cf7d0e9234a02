package ndstandin

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"
)

// DLL is the loaded stand-in. Its state belongs to the whole process, so tests that
// use it must not run in parallel.
type DLL struct {
	Path string // absolute
	dll  *syscall.DLL
}

// Use loads the DLL that EnvPath names and applies settings until the test ends.
// The test then fails if violations have not been taken or objects are live.
// Without the variable it is skipped, or fails if CI=true.
func Use(t testing.TB, settings string) *DLL {
	t.Helper()
	path := os.Getenv(EnvPath)
	if path == "" {
		stop := t.Skipf
		if os.Getenv("CI") == "true" {
			stop = t.Fatalf
		}
		stop("no stand-in: export %s=$(go run ./test/lab/ndstandin/build)", EnvPath)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		t.Fatal(err)
	}
	d := &DLL{Path: path}
	if d.dll, err = syscall.LoadDLL(path); err != nil {
		t.Fatal(err)
	}
	if err := d.Configure(settings); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		// Cancelled requests finish a little later.
		for end := time.Now().Add(10 * time.Second); len(d.Live()) > 0 && time.Now().Before(end); {
			time.Sleep(time.Millisecond)
		}
		if live := d.Live(); len(live) > 0 {
			t.Errorf("the stand-in has live objects: %v", live)
		}
		for _, v := range d.Violations() {
			t.Errorf("the stand-in saw a violation: %v", v)
		}
		if err := d.Configure(""); err != nil {
			t.Error(err)
		}
	})
	return d
}

// Configure replaces the settings of the last call. Leave swap and onekey alone while memory is registered.
func (d *DLL) Configure(settings string) error {
	text, err := syscall.BytePtrFromString(settings)
	if err != nil {
		return err
	}
	if ok, _, _ := d.dll.MustFindProc("StandinConfigure").Call(uintptr(unsafe.Pointer(text))); uint32(ok) == 0 {
		return fmt.Errorf("configuring the stand-in: %v", d.Violations())
	}
	return nil
}

// Violations takes the violations since the last call, or the first 32 KiB of them.
func (d *DLL) Violations() []Violation { return parseViolations(d.text("StandinViolations")) }

// Live counts what has not been released, by kind: adapter, cq, region, window, qp,
// connector, listener, registration, request and file. Kinds with none are left out.
func (d *DLL) Live() map[string]int {
	live := map[string]int{}
	for field := range strings.FieldsSeq(d.text("StandinLive")) {
		kind, count, _ := strings.Cut(field, "=")
		live[kind], _ = strconv.Atoi(count)
	}
	return live
}

// Remove removes the device from under every open adapter. Those opened later work.
func (d *DLL) Remove() { _, _, _ = d.dll.MustFindProc("StandinRemove").Call() }

func (d *DLL) text(export string) string {
	buf := make([]byte, 32<<10)
	n, _, _ := d.dll.MustFindProc(export).Call(uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)))
	return string(buf[:uint32(n)])
}

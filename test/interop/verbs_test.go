//go:build lab

package interop

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/test/lab"
)

var only = flag.String("guest", "", "in a guest, run only the tests that match this `pattern`")

// A suite is a test binary that runs in a guest.
type suite struct {
	name    string
	command []string
}

// suiteLimit catches a hang. It allows for a guest that gets a third of a slow core.
const suiteLimit = 16 * time.Minute

// script leaves the output and the exit status in the shared directory, so that
// one failure does not hide the others.
func (s suite) script() string {
	return fmt.Sprintf("record %s %s -test.v -test.timeout=%v -test.run=%s\n", s.name, lab.Quote(s.command...), suiteLimit, lab.Quote(*only))
}

var (
	chatter = regexp.MustCompile(`(?m)^(=== (RUN|PAUSE|CONT)| +--- PASS|.*another -group\n--- SKIP).*\n`)
	// uneventful matches the other lines that would hide a failure.
	uneventful = regexp.MustCompile(`(?m)^(=== NAME|--- PASS| *--- SKIP).*\n`)
)

func (s suite) check(t *testing.T, shared string) {
	t.Run(s.name, func(t *testing.T) {
		b, err := os.ReadFile(filepath.Join(shared, s.name))
		if err != nil {
			t.Fatal(err)
		}
		out := "\n" + chatter.ReplaceAllString(string(b), "")
		if !strings.HasSuffix(out, "\nexit 0\n") {
			t.Fatal(uneventful.ReplaceAllString(out, ""))
		}
		if t.Log(out); *only == "" && !strings.Contains(out, "--- PASS") {
			t.Error("no test ran")
		}
	})
}

func sparseFile(t *testing.T, size int64) string {
	name := filepath.Join(t.TempDir(), "image")
	if err := os.WriteFile(name, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(name, size); err != nil {
		t.Fatal(err)
	}
	return name
}

// TestVerbs runs the conformance suites and package guest on the kernel's drivers.
// It never has more than two guests up.
func TestVerbs(t *testing.T) {
	lab.Require(t)
	const root = "../../"
	guest := []string{
		lab.BuildTest(t, "./guest"), "-weft", lab.Build(t, root+"cmd/weft"),
		"-noverbs", lab.Build(t, root+"cmd/weft", "noverbs"), "-rping", lab.Build(t, "./rping"),
	}
	// These are left to WEFT_LAB_FULL=1: TestLibfabric covers rxm on both drivers, and each guest runs doctor.
	rxm, pairDoctor := "-test.skip=^TestRxm(Cancel|CrossingFloods|Sizes|HoldsAFloodBack)$", "-test.skip=^TestPairDoctor$"
	if os.Getenv("WEFT_LAB_FULL") != "" {
		rxm, pairDoctor = "-test.skip=", "-test.skip="
	}
	suites := []suite{
		// Those tests need no adapter but a C compiler, which takes minutes in a guest.
		{"provider", []string{lab.BuildTest(t, root+"internal/provider/verbs"), "-test.skip=TestBatchIsOneCrossing|TestAMakersOptionsAreAgreed"}},
		{"promises", []string{"env", "WEFT_TEST_PROVIDERS=verbs", lab.BuildTest(t, root+"test/promises"), "-test.short", rxm}},
		{"guest", guest},
		{"removal", slices.Concat(guest, []string{"-group=Removal"})},
	}

	// Within one guest, rxe's packets never pass the firewall.
	t.Run("pair", func(t *testing.T) {
		s := suite{"guest", slices.Concat(guest, []string{"-group=Pair", pairDoctor})}
		s.check(t, lab.Guest{Driver: "rxe", Script: prelude + s.script() + ": >over\n", Second: prelude + obey, Timeout: suiteLimit + time.Minute}.Run(t))
	})
	for _, driver := range []string{"rxe", "siw"} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			g := lab.Guest{Driver: driver, Script: prelude, Disk: sparseFile(t, 32<<20), Pmem: sparseFile(t, 256<<20), Timeout: 2 * suiteLimit}
			for _, s := range suites {
				if s.name == "guest" && driver == "siw" && os.Getenv("WEFT_LAB_FULL") == "" {
					// These do not depend on the driver, and take long.
					s.command = slices.Concat(s.command, []string{"-test.skip=^Test(Doctor|NoLibrary|NoDeviceNodes|DeviceNodeForbidden|MappingsThatCannotBePinned)$"})
				}
				g.Script += s.script()
			}
			shared := g.Run(t)
			for _, s := range suites {
				s.check(t, shared)
			}
		})
	}
}

// obey runs the scripts that the first guest's tests leave for the second guest.
const obey = `until [[ -e over ]]; do
	if [[ -e order ]]; then mv order running; record output bash running; mv output answer; fi
	sleep .1
done
`

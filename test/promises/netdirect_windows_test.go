package promises

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/netdirect"
	"github.com/weft/weft/test/lab"
	"github.com/weft/weft/test/lab/ndstandin"
)

// When netdirect is asked for by name and there is a stand-in, that is its driver.
func init() {
	if dll := os.Getenv(ndstandin.EnvPath); dll != "" && strings.Contains(os.Getenv("WEFT_TEST_PROVIDERS"), netdirect.Name) {
		provider.Register(netdirect.Name, func(env provider.Env) (provider.Provider, error) {
			env.NetDirect.DLL = dll
			return netdirect.Open(env)
		})
	}
}

// slowOnStandIn are the tests that take longest there under Wine, where every packet
// crosses its server several times. WEFT_LAB_FULL=1 runs them too.
const slowOnStandIn = "^Test(NothingQueuesBehindUnreceivedNotices|SplitAndDelayedStreams|RxmCrossingFloods|RxmHoldsAFloodBack|RxmCancel|" +
	"PeersShareARegion|AtomicsAmongPeers|StarvedReceiveFails|CancelThatCannotWithdrawEndsTheConnection|CutAtManyOffsets)$"

// TestOnNetDirect runs the suite on the stand-in. That takes a process of its own,
// because the stand-in's violations, and its leaks at exit, belong to no one test.
func TestOnNetDirect(t *testing.T) {
	if os.Getenv("WEFT_TEST_PROVIDERS") != "" {
		t.Skip("WEFT_TEST_PROVIDERS chooses the providers")
	}
	ndstandin.Use(t, "")
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	args := []string{"-test.short", "-test.v"}
	if end, ok := t.Deadline(); ok { // a little sooner, so that its stacks are shown
		args = append(args, "-test.timeout="+(time.Until(end)*9/10).String())
	}
	if lab.UnderWine() && os.Getenv("WEFT_LAB_FULL") == "" {
		args = append(args, "-test.skip="+slowOnStandIn)
	}
	log := filepath.Join(t.TempDir(), "violations")
	cmd := exec.CommandContext(t.Context(), self, args...)
	// A test of WirePlain uses wrong keys on purpose.
	cmd.Env = append(os.Environ(), "WEFT_TEST_PROVIDERS="+netdirect.Name, ndstandin.EnvLog+"="+log,
		ndstandin.EnvSettings+"=inline=61,allow=remote-access,"+os.Getenv(ndstandin.EnvSettings))
	out, err := cmd.CombinedOutput()
	if passed := strings.Count(string(out), "/"+netdirect.Name+" ("); err != nil || passed == 0 {
		for line := range strings.Lines(string(out)) {
			if !strings.HasPrefix(line, "=== ") && !strings.Contains(line, "--- PASS") {
				t.Log(strings.TrimRight(line, "\r\n"))
			}
		}
		t.Errorf("the suite ran %d tests on %s, and ended with %v", passed, netdirect.Name, err)
	}
	if violations, err := ndstandin.ReadLog(log); err != nil || len(violations) > 0 {
		t.Errorf("the stand-in saw %q (%v)", violations, err)
	}
}

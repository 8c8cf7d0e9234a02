package promises

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/test/lab"
	_ "github.com/weft/weft/verbs"
)

// tcp is the provider over which weft programs meet.
const tcp = "iwarp"

// vethVariable is set in a process that TestBetweenNamespaces has started.
const vethVariable = "WEFT_TEST_VETH"

func TestMain(m *testing.M) {
	if name := os.Getenv(childVariable); name != "" {
		if err := runChild(name); err != nil {
			fmt.Fprintln(os.Stderr, "child:", err)
			os.Exit(1)
		}
		return
	}
	registerSimulated()
	if os.Getenv(vethVariable) != "" {
		if err := layVeth(); err != nil {
			fmt.Fprintln(os.Stderr, "cannot join two network namespaces:", err)
			os.Exit(1)
		}
	}
	m.Run()
}

// providers lists the providers under test.
var providers = sync.OnceValues(func() ([]string, error) {
	if list := os.Getenv("WEFT_TEST_PROVIDERS"); list != "" {
		return strings.Split(list, ","), nil // opening a missing one fails each test
	}
	d, err := weft.Open(weft.Config{})
	if err != nil {
		return nil, err
	}
	var names []string
	for _, p := range d.Providers() {
		if p.Err == nil && p.Name != simulatedName {
			names = append(names, p.Name)
		}
	}
	for _, name := range lab.Providers() {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("%s should work on this system, but the providers are %v", name, d.Providers())
		}
	}
	return append(names, simulatedName), d.Close()
})

// each runs f for every provider, alongside other tests.
func each(t *testing.T, f func(*env)) {
	t.Parallel()
	alone(t, func(e *env) {
		e.Parallel()
		f(newEnv(e.T, e.provider)) // the clock starts when the test does
	})
}

// alone is each for a test that measures or changes the whole process.
func alone(t *testing.T, f func(*env)) {
	names, err := providers()
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) { f(newEnv(t, name)) })
	}
}

// overTCP is for tests whose subject is the TCP connection itself.
func overTCP(t *testing.T) *env {
	if names, _ := providers(); os.Getenv("WEFT_TEST_PROVIDERS") != "" && !slices.Contains(names, tcp) {
		t.Skip("WEFT_TEST_PROVIDERS leaves out", tcp)
	}
	t.Parallel()
	return newEnv(t, tcp)
}

func newEnv(t *testing.T, provider string) *env {
	ctx, cancel := context.WithTimeout(context.Background(), patience())
	t.Cleanup(cancel)
	return &env{T: t, ctx: ctx, provider: provider}
}

func host() string {
	if addr := os.Getenv("RDMA_VM_ADDR"); addr != "" {
		return addr
	}
	if os.Getenv(vethVariable) != "" {
		return lab.NearAddr
	}
	return "127.0.0.1"
}

func anyPort() string { return net.JoinHostPort(host(), "0") }

// stretch lengthens a time limit in the emulated machine.
func stretch(d time.Duration) time.Duration {
	if os.Getenv("RDMA_VM_ADDR") != "" {
		return 5 * d
	}
	return d
}

// patience is how long a test may take before it counts as hung.
func patience() time.Duration {
	if lab.UnderWine() || os.Getenv("QEMU_LD_PREFIX") != "" { // which test/lab/armrun sets
		return 5 * time.Minute
	}
	return stretch(time.Minute)
}

// scale picks a size or a number of rounds.
func scale(full, short int) int {
	if testing.Short() || raceDetector {
		return short
	}
	return full
}

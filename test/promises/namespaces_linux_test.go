//go:build lab

package promises

import (
	"net"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/test/lab"
)

// core lists the files whose tests run between namespaces too.
var core = []string{
	"access", "atomics", "blocks", "calls", "cancel", "claims", "close", "completion", "counted", "endpoint", "endpoint_meet", "flush", "identity", "liveness", "loss",
	"messages", "model", "namespaces_linux", "ordering", "plain", "prefix", "races", "sizes", "slow", "store", "vectors", "verdict",
}

// notCore matches those of their tests that are about something other than the path: host
// names and loopback, allocations, or what the process holds.
const notCore = `BetweenNamespaces|WildcardAddressesAndHostNames|Allocates?Nothing|LeakNothing`

// uneventful matches the lines of a verbose run that would hide a failure.
var uneventful = regexp.MustCompile(`(?m)^(=== (RUN|PAUSE|CONT)| *--- (PASS|SKIP)).*\n`)

var testName = regexp.MustCompile(`(?m)^func (Test\w+)\(`)

// TestBetweenNamespaces runs the core of the suite again, over a veth pair.
func TestBetweenNamespaces(t *testing.T) {
	e := overTCP(t)
	var names []string
	for _, file := range core {
		source, err := os.ReadFile(file + "_test.go")
		e.ok(err)
		for _, m := range testName.FindAllSubmatch(source, -1) {
			names = append(names, string(m[1]))
		}
	}
	self, err := os.Executable()
	e.ok(err)
	cmd := lab.Unshared(t, self, "-test.v", "-test.timeout=4m", "-test.run=^("+strings.Join(names, "|")+")$", "-test.skip="+notCore)
	cmd.Env = append(cmd.Env, vethVariable+"=1", "WEFT_TEST_PROVIDERS="+tcp)
	out, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(out), "--- PASS: TestPathIsTheVeth") {
		t.Fatalf("between namespaces: %v\n%s", err, uneventful.ReplaceAll(out, nil))
	}
	t.Logf("%d tests passed", strings.Count(string(out), "\n--- PASS"))
}

// The connections that other tests get cross the veth, in packets that fit its MTU, and have the CRC.
func TestPathIsTheVeth(t *testing.T) {
	if veth == nil {
		t.Skip("it is a part of TestBetweenNamespaces")
	}
	const size, ethernetHeader = mib, 14
	e := newEnv(t, tcp) // alone, so that the counters are its own
	crosses := func(what string, exchange func() []weft.ConnInfo) {
		in0, out0, err := veth.Traffic()
		e.ok(err)
		for _, info := range exchange() {
			local, remote := info.LocalAddr.(*net.TCPAddr).IP, info.RemoteAddr.(*net.TCPAddr).IP
			if !info.CRC || info.Provider != tcp || local.Equal(remote) || local.IsLoopback() || remote.IsLoopback() {
				e.Errorf("%s: want the CRC between the veth's two addresses, got %+v", what, info)
			}
		}
		in, out, err := veth.Traffic()
		e.ok(err)
		for _, way := range [][2]lab.Traffic{{in0, in}, {out0, out}} {
			bytes, packets := way[1].Bytes-way[0].Bytes, way[1].Packets-way[0].Packets
			if bytes < size || bytes > packets*(lab.VethMTU+ethernetHeader) {
				e.Errorf("%s: for a message of %d bytes, the veth carried %d in %d packets", what, size, bytes, packets)
			}
		}
	}
	crosses("a Conn", func() []weft.ConnInfo {
		p := e.pair()
		e.pass(p.a, p.b, pattern(size, 1))
		e.pass(p.b, p.a, pattern(size, 2))
		return []weft.ConnInfo{p.a.Info(), p.b.Info()}
	})
	crosses("endpoints", func() []weft.ConnInfo {
		c := e.couple()
		e.reaches(c.a, c.b, pattern(size, 3))
		e.reaches(c.b, c.a, pattern(size, 4))
		return []weft.ConnInfo{c.toB.Info(), c.toA.Info()}
	})
}

//go:build lab

package libfabric

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/test/lab"
)

// pingpong returns a script that runs both ends of fi_pingpong, with every byte checked, and sees which of weft's providers they used.
func pingpong(dir, provider, host, flags string) string {
	return fmt.Sprintf(`export FI_PROVIDER_PATH=%[1]s FI_WEFT_PROVIDERS=%[2]s FI_LOG_LEVEL=info FI_LOG_PROV=weft
		log=$(mktemp) port=$((${port:-47600} + 1))
		fi_pingpong -p weft -c -B $port %[4]s >$log.server 2>&1 & server=$!
		until ss -Hltn "sport = :$port" | grep -q .; do kill -0 $server; sleep 0.05; done
		fi_pingpong -p weft -c -P $port %[4]s %[3]s >$log 2>&1 && wait $server && grep -q 'connected.*provider=%[2]s' $log && grep -q '^6m ' $log || { cat $log $log.server; exit 1; }
		rm $log $log.server
		`, lab.Quote(dir), provider, host, flags)
}

func TestPingpong(t *testing.T) {
	t.Parallel()
	lab.RequireProgram(t, "fi_pingpong", "libfabric-bin")
	for release, env := range releases(t) {
		for _, provider := range []string{"iwarp", "shm"} {
			for _, kind := range []string{"msg", "rdm"} {
				t.Run(release+"-"+provider+"-"+kind, func(t *testing.T) {
					lab.Isolated(t, t.TempDir(), "export "+lab.Quote(env)+"\n"+pingpong(usual.path(t, ""), provider, "127.0.0.1", "-S all -I 3 -e "+kind))
				})
			}
		}
	}
}

func TestOnRxe(t *testing.T) {
	t.Parallel()
	dir := usual.path(t, "")
	script := pingpong(dir, "verbs", lab.GuestAddr, "-S all -I 1 -e msg") + pingpong(dir, "verbs", lab.GuestAddr, "-S all -I 1 -e rdm") +
		"export FI_LOG_LEVEL=warn WEFT_TEST_HOST=" + lab.GuestAddr + "\n"
	for _, check := range []string{"access", "atomics", "bad_access", "keys"} {
		script += lab.Quote(usual.path(t, "checks.exe"), check) + "\n"
	}
	lab.Guest{Driver: "rxe", Script: script, Timeout: 8 * time.Minute}.Run(t)
}

// Each MPI is told to send everything through libfabric, though its ranks share a machine.
func TestMPI(t *testing.T) {
	t.Parallel()
	for name, launch := range map[string]string{
		"mpich":   "-genv MPIR_CVAR_CH4_NETMOD ofi -genv MPIR_CVAR_NOLOCAL 1 -hosts 127.0.0.1",
		"openmpi": "--allow-run-as-root --oversubscribe --mca pml cm --mca mtl ofi --mca btl self,ofi --mca osc rdma",
	} {
		t.Run(name, func(t *testing.T) {
			home, dir := lab.MPI(t, name), t.TempDir()
			output(t, nil, "gcc", "-O2", "-Wall", "-Werror", "-I"+home+"/include", "-o", dir+"/mpi", "testdata/mpi.c",
				"-L"+home+"/lib", "-Wl,-rpath,"+home+"/lib", "-Wl,--allow-shlib-undefined", "-lmpi")
			for _, provider := range []string{"shm", "iwarp"} {
				lab.Isolated(t, dir, fmt.Sprintf(`export FI_PROVIDER_PATH=%s FI_PROVIDER=weft FI_WEFT_PROVIDERS=%s FI_LOG_LEVEL=info FI_LOG_PROV=weft TMPDIR=$PWD
					timeout 300 %s %s -n 4 ./mpi >log 2>&1 || { cat log; exit 1; }`, lab.Quote(usual.path(t, "")), provider, lab.Quote(home+"/bin/mpiexec"), launch))
				log, err := os.ReadFile(filepath.Join(dir, "log"))
				must(t, err)
				if text := string(log); strings.Count(text, "has passed") != 4 || strings.Count(text, "provider="+provider+" again=false") < 12 {
					t.Errorf("want four ranks that pass, each connected to three over %s:\n%s", provider, text)
				}
			}
		})
	}
}

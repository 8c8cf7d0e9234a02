//go:build linux

package verbs

import (
	"log/slog"
	"os"
	"testing"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/providertest"
	"github.com/weft/weft/test/lab"
)

func testEnv() provider.Env {
	return provider.Env{Regions: memory.NewTable(), Logger: slog.New(slog.DiscardHandler)}
}

// needAdapter returns the address of an adapter, or skips the test.
func needAdapter(t *testing.T) string {
	t.Helper()
	addr := os.Getenv("RDMA_VM_ADDR")
	if addr == "" {
		t.Skip("this needs an adapter: run it under test/lab/rdma-vm, or set RDMA_VM_ADDR to the address of yours")
	}
	return addr
}

func TestConformance(t *testing.T) {
	needAdapter(t)
	iwarp := open(t, testEnv()).devices[0].iwarp // which also starts the goroutine that stays
	rxe := lab.Driver() == "rxe"                 // of a real adapter less is known
	providertest.Known{
		Foreign: true, Credits: true, Resizes: true, Pins: true, Grants: true, GrantsWriteOnly: true, Lends: true,
		Immediate: rxe, Windows: rxe, ForeignAtomics: rxe, MayHangUp: iwarp,
	}.Run(t, Open)
}

package lab

import (
	"os"
	"runtime"
	"strings"
)

// Providers lists the providers that must work on this system, since they need no adapter.
func Providers() []string {
	if runtime.GOOS == "linux" {
		return []string{"shm", "iwarp"}
	}
	return []string{"iwarp"}
}

// Driver returns "rxe" or "siw" in a guest that has that driver, and "" outside the lab.
func Driver() string { return strings.TrimSuffix(os.Getenv("RDMA_VM_DEV"), "0") }

// Lister is the goroutine that stays in a process that has seen an adapter.
const Lister = "github.com/weft/weft/internal/provider/verbs/ibv.serveLister"

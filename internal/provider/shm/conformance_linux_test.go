package shm

import (
	"testing"

	"github.com/weft/weft/internal/provider/providertest"
)

func TestConformance(t *testing.T) {
	providertest.Known{HoldsBack: true, Grants: true, WriteDelivers: true, Atomics: true}.Run(t, Open)
}

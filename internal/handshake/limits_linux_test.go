package handshake

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/weft/weft/internal/provider/simulated"
	"github.com/weft/weft/test/lab"
)

func TestMain(m *testing.M) {
	lab.CapMemory()
	m.Run()
}

func TestOnlyTheFirstAdapterAddressesAreOffered(t *testing.T) {
	const limit = 32
	var addrs []string
	for i := range limit + 1 {
		addrs = append(addrs, fmt.Sprintf("10.0.%d.2/24 roce", i))
	}
	for n, want := range map[int]string{limit: "adapter", limit + 1: "management"} {
		atSite(t, func(s *site) {
			f := simulated.New()
			if name, why, _ := s.meet(s.host(f, true, fmt.Sprintf("10.0.%d.1/24 roce", n-1)), s.host(f, true, addrs...)); name != want {
				s.Errorf("with address %d in reach, over %q: %s", n, name, why)
			}
			list, err := json.Marshal(step{Adapters: &adapters{Networks: networks(addrs[:n]...)}})
			s.must(err)
			if _, err := parseStep(list); (err == nil) != (n == limit) {
				s.Errorf("a peer's list of %d gave %v", n, err)
			}
		})
	}
}

package wire

import (
	"math"
	"testing"
)

func TestOperationsAreFoundWhileTheirIDsWrap(t *testing.T) {
	const outstanding, rounds = 100, 2000
	var p Port
	p.made = math.MaxUint32 - rounds/2
	lasting, live := p.newOp(), []*Op(nil)
	for range rounds {
		if live = append(live, p.newOp()); len(live) <= outstanding {
			continue
		}
		o, id := live[0], live[0].ID
		if live = live[1:]; id == NoOp || p.Op(id) != o || p.Op(lasting.ID) != lasting {
			t.Fatalf("id %d finds another operation, or the oldest is lost", id)
		}
		if p.Drop(o); p.Op(id) != nil {
			t.Fatalf("id %d still finds an operation", id)
		}
	}
	if id := live[0].ID; id > 2*rounds {
		t.Errorf("the ids have not wrapped: %d", id)
	}
}

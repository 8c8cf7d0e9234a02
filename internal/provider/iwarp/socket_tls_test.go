package iwarp

import (
	"testing"

	"github.com/weft/weft/internal/memory"
)

// crypto/tls answers a request for new keys while it reads, though nothing has come for the owner.
func TestPollSendsWhatTLSSaysByItself(t *testing.T) {
	const reply = "key update"
	raw := &fakeSocket{room: len(reply)}
	s := &tlsSocket{socket: raw, carrier: new(carrier)}
	s.carrier.sock = s
	q := newQP(s, make(chan struct{}, 1), terms{}, memory.NewTable())
	must(s.carrier.Write([]byte(reply)))
	must(q.Poll())
	if parks := q.Arm(); string(raw.out) != reply || !parks {
		t.Errorf("sent %q; may park: %t", raw.out, parks)
	}
}

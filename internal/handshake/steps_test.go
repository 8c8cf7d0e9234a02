package handshake

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"testing"

	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/provider"
)

func FuzzStep(f *testing.F) {
	seed, _ := json.Marshal(step{Hello: (&Host{ID: 1, Window: inbox.MinWindow}).hello([]byte("x"))})
	f.Add(seed)
	f.Add([]byte(`{"probe":{"receives":8,"max_packet":8192,"later":true}}`))
	f.Fuzz(func(t *testing.T, b []byte) {
		s, err := parseStep(b)
		if err != nil {
			return
		}
		if h := s.Hello; h != nil && (h.Window < inbox.MinWindow || h.Window > inbox.MaxWindow || h.TimeoutMS <= 0 || len(h.Data) > MaxData) {
			t.Fatalf("accepted %+v", h)
		}
		if p := s.Probe; p != nil && (p.MaxPacket < provider.MinPacket || p.Receives < 0 || p.Receives > MaxReceives) {
			t.Fatalf("accepted %+v", p)
		}
	})
}

// Facts returns the handshake's lines of api/wire.txt.
func Facts(t *testing.T) (facts []string) {
	add := func(format string, args ...any) { facts = append(facts, fmt.Sprintf(format, args...)) }
	add("number probe size = %d", probeSize)
	add("preamble %q", preambleData())
	add("preamble reply %q", replyData())
	for _, reason := range []string{rejectWire + Weft.String(), rejectWire + Plain.String(), rejectWire + Libfabric.String(),
		rejectNotConn, rejectNotEndpoint, rejectBusy, rejectCrossed, rejectOther} {
		add("rejection %q", reason)
	}

	id := &Identity{ID: 1 << 63, Port: 7471, Serial: 3, Window: inbox.MinWindow}
	for _, s := range []step{
		{Hello: &hello{Domain: 1<<63 | 1, Providers: []string{"shm", "iwarp"}, TimeoutMS: 10000, Window: 1 << 20, Notices: 4096,
			Data: []byte("data"), Nonce: make([]byte, nonceSize), Endpoint: id}},
		{Hello: &hello{Domain: 1, Token: 1<<63 | 3, TimeoutMS: 1, Window: 1 << 20, Notices: 1, Endpoint: &Identity{
			ID: 2, Port: 1, Window: 1 << 20, Lane: "192.0.2.1:9", From: netip.MustParseAddrPort("192.0.2.2:8"), Want: 1 << 63}}},
		{Proof: &proof{MAC: []byte("mac")}}, {Proof: &proof{}},
		{Offer: &offer{Addr: "192.0.2.1:9", Token: []byte("token")}}, {Offer: &offer{Error: "no"}},
		{Probe: &probe{Receives: 64, MaxPacket: 8192}}, {Moved: &moved{}}, {Moved: &moved{Error: "no"}},
		{Probe: &probe{MaxPacket: 8192, Introduction: provider.Introduction{Addr: 1 << 63, Key: 7, Reads: 16}}}, {Waiting: &waiting{Heard: true}},
		{Adapters: &adapters{Networks: networks("10.0.0.2/24 roce", "2001:db8::2/64"), Met: netip.MustParseAddr("192.0.2.1")}},
		{Adapters: &adapters{Pick: netip.MustParseAddr("10.0.0.2")}}, {Adapters: &adapters{Error: "no"}},
		{Verdict: &verdict{Accepted: true, Data: []byte("data"), Endpoint: id}}, {Verdict: &verdict{Reason: "no"}},
	} {
		b, _ := json.Marshal(s)
		add("step %s", b)
		if again, err := parseStep(b); err != nil || !reflect.DeepEqual(*again, s) {
			t.Errorf("%s came back as %+v, %v", b, again, err)
		}
	}

	m := &greeting{host: &Host{Secret: []byte("secret")}}
	if err := m.derive([]byte("dialer's hello"), []byte("listener's hello")); err != nil {
		t.Fatal(err)
	}
	add("secret key %x", m.key)
	add("secret ticket %x", m.ticket([]byte("token")))
	for _, m.dialer = range []bool{true, false} {
		mine, _ := m.proofs()
		add("secret proof dialer=%t %x", m.dialer, mine)
	}
	return facts
}

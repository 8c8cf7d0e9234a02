package handshake

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"strings"
	"time"
	"unicode"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

// The private data of a weft connection is the preamble and the highest version
// that its sender speaks; the answer has the version chosen. The blank line makes
// an HTTP server answer at once instead of waiting for more.
const (
	preamble = "weft\r\n\r\n"
	version  = 1
	// revision counts what has been added to a version, and is used only with a peer that has it.
	revision = 1

	// MaxData is the most private data that the weft wire carries.
	MaxData = 4096

	// MaxReceives is the most receives of a peer's that are counted.
	MaxReceives = 1 << 16

	maxProviders = 16
	maxReason    = 500
)

// What a weft listener says when it turns a connection away.
const (
	rejectWire        = "weft: this listener speaks " // and the wire's name
	rejectNotConn     = "weft: this is an Endpoint"
	rejectNotEndpoint = "weft: this is a Listener"
	rejectCrossed     = "weft: the dials have crossed"
	rejectOther       = "weft: this endpoint is " // and its id
	rejectBusy        = "weft: too many connections are waiting"
)

func preambleData() []byte { return append([]byte(preamble), version) }

// answersWant, in the byte after a listener's version, says that it turns away a dial that wants another.
const answersWant = 1

func replyData() []byte { return append(preambleData(), answersWant) }

func isWeft(data []byte) bool {
	return len(data) > len(preamble) && bytes.HasPrefix(data, []byte(preamble)) && data[len(preamble)] > 0
}

// step is one packet of the handshake: a JSON object whose unknown members are
// ignored. Exactly one member is set.
type step struct {
	Hello    *hello    `json:"hello,omitempty"`
	Proof    *proof    `json:"proof,omitempty"`
	Trip     *trip     `json:"trip,omitempty"`
	Adapters *adapters `json:"adapters,omitempty"`
	Waiting  *waiting  `json:"waiting,omitempty"`
	Offer    *offer    `json:"offer,omitempty"`
	Moved    *moved    `json:"moved,omitempty"`
	Probe    *probe    `json:"probe,omitempty"`
	Verdict  *verdict  `json:"verdict,omitempty"`
}

type hello struct {
	Domain    uint64    `json:"domain,string"`
	Revision  int       `json:"revision,omitempty"`
	Token     uint64    `json:"token,string,omitempty"`
	Providers []string  `json:"providers"` // best first
	TimeoutMS int64     `json:"timeout_ms"`
	Window    int       `json:"window"`
	Far       bool      `json:"far,omitempty"`
	Notices   int       `json:"notices"`
	Data      []byte    `json:"data,omitempty"`
	Nonce     []byte    `json:"nonce,omitempty"` // if it has a secret
	Endpoint  *Identity `json:"endpoint,omitempty"`
}

// Identity is an endpoint's part of a hello or a verdict.
type Identity struct {
	ID     uint64 `json:"id,string"` // random, so it differs after a restart
	Port   uint16 `json:"port"`
	Serial uint64 `json:"serial"`
	Window int    `json:"window"`
	// Lane tells apart the connections that one endpoint makes to another under several names.
	Lane string `json:"lane,omitempty"`
	// A dialer also gives its own view of where it dials from, and perhaps the only id that will do.
	From netip.AddrPort `json:"from,omitzero"`
	Want uint64         `json:"want,string,omitempty"`
}

func (id *Identity) valid() bool {
	return id == nil || id.Port != 0 && id.Window >= inbox.MinWindow && id.Window <= inbox.MaxWindow
}

// offer invites the dialer to another provider, or says why not.
type offer struct {
	Addr  string `json:"addr,omitempty"`
	Token []byte `json:"token,omitempty"`
	Error string `json:"error,omitempty"`
}

// waiting asks whether the dialer's request has arrived, and answers.
type waiting struct {
	Heard bool `json:"heard,omitempty"`
}

// moved says whether the dialer got there.
type moved struct {
	Error string `json:"error,omitempty"`
}

// probe opens the new queue pair with its limits.
type probe struct {
	Receives  int `json:"receives"`
	MaxPacket int `json:"max_packet"`
	provider.Introduction
}

type verdict struct {
	Accepted bool      `json:"accepted"`
	Data     []byte    `json:"data,omitempty"`
	Endpoint *Identity `json:"endpoint,omitempty"`
	Reason   string    `json:"reason,omitempty"`
}

func (h *Host) hello(data []byte) *hello {
	m := &hello{Domain: h.ID, Revision: revision, Token: memory.Random() | 1, TimeoutMS: max(h.PeerTimeout.Milliseconds(), 1),
		Window: h.Window, Notices: inbox.Notices, Data: data, Nonce: h.nonce()}
	for _, c := range h.Choices {
		if c.Err == nil {
			m.Providers = append(m.Providers, c.Name)
		}
	}
	return m
}

// parseStep decodes a step and checks the values in it.
func parseStep(b []byte) (*step, error) {
	s := new(step)
	ok := json.Unmarshal(b, s) == nil
	if m := s.Hello; ok && m != nil {
		ok = m.Domain != 0 && len(m.Providers) <= maxProviders && m.TimeoutMS > 0 &&
			m.Window >= inbox.MinWindow && m.Notices > 0 && len(m.Data) <= MaxData && m.Endpoint.valid() &&
			(m.Nonce == nil || len(m.Nonce) == nonceSize)
		m.TimeoutMS = min(m.TimeoutMS, int64(24*time.Hour/time.Millisecond))
		m.Window, m.Notices = min(m.Window, inbox.MaxWindow), min(m.Notices, inbox.MaxWindow)
	}
	if m := s.Probe; ok && m != nil {
		ok = m.MaxPacket >= provider.MinPacket && (m.Receives == 0 || m.Receives >= provider.MinReceives)
		m.Receives = min(m.Receives, MaxReceives)
	}
	if m := s.Adapters; ok && m != nil {
		ok = len(m.Networks) <= maxNetworks
	}
	if m := s.Verdict; ok && m != nil {
		ok = len(m.Data) <= MaxData && m.Endpoint.valid()
	}
	if !ok {
		return nil, errHandshake
	}
	return s, nil
}

var errHandshake = errs.New(errs.ErrWire, "check that the peer is a weft program", "the peer's handshake makes no sense")

// printable makes a peer's text fit for one line of an error.
func printable(s string) string {
	s = strings.TrimRight(s, "\x00")
	if len(s) > maxReason {
		s = s[:maxReason] + "..."
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, s)
}

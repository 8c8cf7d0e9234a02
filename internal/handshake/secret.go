package handshake

import (
	"context"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"

	"github.com/weft/weft/internal/errs"
)

// With a secret, each hello bears a fresh nonce, and each side then proves that it
// can derive a key from the secret and both hellos. The dialer goes first, so a
// stranger gets nothing from a listener against which to try guesses.
const (
	nonceSize  = 32
	sameSecret = "set the same Config.Secret on both sides"
)

var (
	errPeerNeedsSecret = errs.New(errs.ErrAuth, sameSecret, "authentication failed: the peer needs a secret, and this side has none")
	errPeerHasNoSecret = errs.New(errs.ErrAuth, sameSecret, "authentication failed: this side needs a secret, and the peer has none")
	errWrongSecret     = errs.New(errs.ErrAuth, sameSecret, "authentication failed: the secrets differ, or the handshake was altered or replayed")
)

// proof has no MAC if the listener has refused the dialer's.
type proof struct {
	MAC []byte `json:"mac,omitempty"`
}

func (h *Host) nonce() []byte {
	if h.Secret == nil {
		return nil
	}
	b := make([]byte, nonceSize)
	_, _ = rand.Read(b) // never fails
	return b
}

// authenticate follows the hellos, which are given as they crossed the wire.
func (g *greeting) authenticate(ctx context.Context, theirNonce, dialers, listeners []byte) error {
	switch {
	case g.host.Secret == nil && theirNonce == nil:
		return nil
	case g.host.Secret == nil:
		return errPeerNeedsSecret
	case theirNonce == nil:
		return errPeerHasNoSecret
	}
	if err := g.derive(dialers, listeners); err != nil {
		return err
	}
	mine, theirs := g.proofs()
	if g.dialer {
		if err := g.talk.send(ctx, step{Proof: &proof{mine}}); err != nil {
			return err
		}
	}
	p, err := expect(ctx, g.talk, func(s *step) *proof { return s.Proof })
	switch {
	case err == errHandshake, err == nil && !hmac.Equal(p.MAC, theirs): //nolint:errorlint // this very value
		if !g.dialer {
			_ = g.talk.send(ctx, step{Proof: &proof{}}) // the client is turned away either way
		}
		return errWrongSecret
	case err != nil || g.dialer:
		return err
	}
	return g.talk.send(ctx, step{Proof: &proof{mine}})
}

func (g *greeting) derive(dialers, listeners []byte) (err error) {
	transcript := sha256.New()
	for _, b := range [][]byte{dialers, listeners} {
		transcript.Write(binary.LittleEndian.AppendUint32(nil, uint32(len(b))))
		transcript.Write(b)
	}
	if state := g.Info.TLS; state != nil {
		binding, err := state.ExportKeyingMaterial("EXPORTER-Channel-Binding", nil, sha256.Size)
		if err != nil {
			return errs.New(errs.ErrAuth, "leave Config.TLS.Renegotiation zero", "cannot bind the secret to the TLS session: %w", err)
		}
		transcript.Write(binding)
	}
	g.key, err = hkdf.Key(sha256.New, g.host.Secret, transcript.Sum(nil), "weft 1 secret", sha256.Size)
	return err
}

func (g *greeting) proofs() (mine, theirs []byte) {
	if mine, theirs = g.mac("listener", nil), g.mac("dialer", nil); g.dialer {
		return theirs, mine
	}
	return mine, theirs
}

func (g *greeting) mac(label string, b []byte) []byte {
	h := hmac.New(sha256.New, g.key)
	h.Write([]byte(label))
	h.Write(b)
	return h.Sum(nil)
}

// ticket returns what admits the dialer to an offer. With a secret that is not the
// token itself, which anybody on the path has seen.
func (g *greeting) ticket(token []byte) []byte {
	if g.key == nil {
		return token
	}
	return g.mac("token", token)[:tokenSize]
}

// Package native is weft's own wire: credits, long messages, notices, acknowledgements and
// closing, and whatever a provider lacks. docs/wire.md describes it.
//
// It asks a queue pair what it can do, never what it is called, and emulates the rest:
// counted receives, hosted regions, atomics and acknowledgements.
package native

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// Protocol is weft's wire, for a Conn or an Endpoint.
type Protocol struct{ wire.Profile }

// Profiled returns how its connections differ from a Go program's.
func (p Protocol) Profiled() wire.Profile { return p.Profile }

func (Protocol) Method() handshake.Method      { return handshake.Weft }
func (Protocol) New() wire.Wire                { return &Wire{Port: wire.Port{Confirms: true}} }
func (Protocol) Unique() bool                  { return true }
func (Protocol) Notices(*handshake.Host) error { return nil }

func (Protocol) Dial(ctx context.Context, h *handshake.Host, addr netip.AddrPort, o handshake.Options, me handshake.Identity) (*handshake.Terms, error) {
	o.Endpoint = &me
	return h.Dial(ctx, addr.String(), o)
}

// Identify lets the dial of the endpoint with the higher id survive.
func (Protocol) Identify(c *handshake.Candidate, me handshake.Identity) (wire.Caller, error) {
	id, seen := c.Endpoint, handshake.AddrPort(c.Remote)
	if id.Want != 0 && id.Want != me.ID {
		return wire.Caller{}, handshake.OtherError(me.ID)
	}
	hidden := id.From.IsValid() && (id.From.Port() != seen.Port() || id.From.Addr().WithZone("") != seen.Addr().WithZone(""))
	return wire.Caller{Identity: *id, Addr: netip.AddrPortFrom(seen.Addr(), id.Port), Hidden: hidden, Rank: cmp.Compare(id.ID, me.ID)}, nil
}

func (Protocol) Accept(ctx context.Context, c *handshake.Candidate, me handshake.Identity) (*handshake.Terms, error) {
	return c.Accept(ctx, nil, &me)
}

func (Protocol) Reject(ctx context.Context, c *handshake.Candidate, reason error) {
	c.Reject(ctx, handshake.Reason(reason))
}

// Wire is one connection.
type Wire struct {
	wire.Port
	tally

	shared  provider.Shared
	granter provider.Granter

	revision     int // the peer's
	control      queue.Ring[packet.Packet]
	slots        int // packets that the peer has receives for
	countSlots   bool
	owedReceives int
	creditDue    bool
	blockedAt    int // one more than credit, if Blocked has been said since that changed

	turns
	runs
	bundling
	lending
	proofs
	relaxing
	arriving
	windowing
	mapped
	access
	acks
	straying
	striding
	routing
	naming
	serving
	closing
}

func (w *Wire) Attach(t *handshake.Terms) error {
	w.Bind(t, w)
	w.granter, _ = t.QP.(provider.Granter)
	if w.shared, _ = t.QP.(provider.Shared); w.shared != nil {
		w.Ring = w.shared.Ring()
	}
	w.Limits.MaxPacket, w.PeerID, w.revision, w.driver = t.MaxPacket, t.PeerID, t.PeerRevision, w
	w.Info.Eager = min(max(w.Limits.Eager, 1), t.PeerWindow/4)
	if w.Small = min(maxSmall, w.Info.Eager); w.Ring != nil {
		w.Small = min(maxSmall+w.Limits.MaxPacket-provider.MinPacket, w.Info.Eager)
	}
	if w.Credit, w.noticeCredit = t.PeerWindow, t.PeerNotices; w.Profile.ShortHeads {
		w.Reserve = w.Credit / 4
	}
	if w.window, w.base, w.far = t.PeerWindow, t.PeerWindow, t.Far && w.Stream != nil && w.revision > 0; w.far {
		w.Inbox.Far(w.Widest)
	}
	w.bundles = w.Adapter != nil && w.revision > 0
	w.slots, w.countSlots = t.PeerReceives, t.PeerReceives > 0
	for o := range w.All() {
		w.recheck(o)
	}
	if !w.Strays.Join(&w.Env.Strays, w, t.PeerID, t.Token, t.PeerToken) {
		return errGivenUp
	}
	return nil
}

var errOtherDomain = errs.New(errs.ErrAccess, "get a new RemoteRegion from this peer",
	"access refused: the RemoteRegion belongs to another domain, or to this peer before it restarted")

var errOldPeer = errs.New(errors.ErrUnsupported, "upgrade the peer", "the peer's release of weft has no calls, no data on messages and no 64-bit keys")

func (w *Wire) Check(r work.Request) error {
	if e := r.Envelope(); (r.Kind == work.Call || r.Kind == work.Send && !e.Bare()) && w.QP != nil && w.revision == 0 {
		return errOldPeer
	}
	return r.CheckRemote(w.checkDomain)
}

func (w *Wire) checkDomain(domain uint64) error {
	if domain == 0 {
		return errs.New(errs.ErrAccess, "between weft programs, pass the result of Region.Remote",
			"access refused: the RemoteRegion came from NewRemoteRegion, which is for foreign wires")
	} else if domain != w.PeerID && w.QP != nil {
		return errOtherDomain
	}
	return nil
}

// recheck is what Check could not tell before the peer was known.
func (w *Wire) recheck(o *wire.Op) {
	switch blocks := o.Blocks(); {
	case blocks != nil:
		if i := slices.IndexFunc(blocks, func(b work.Block) bool { return w.elsewhere(&b.Remote) }); i >= 0 {
			o.FailAt(i, errOtherDomain)
		}
	case o.Kind == work.Send && !o.Envelope.Bare() && w.revision == 0:
		w.Finish(o, errOldPeer)
	case o.Kind != work.Send && w.elsewhere(&o.Remote):
		w.Finish(o, errOtherDomain)
	}
}

func (w *Wire) elsewhere(far *packet.Remote) bool {
	return far.Domain != w.PeerID && far.Adapter != packet.ByKey
}

func (w *Wire) Withdraw(o *wire.Op, cause error) bool {
	switch {
	case o.Stage == wire.AwaitNotice:
		cause = errs.New(nil, "", "the data was written and the notice not sent: %w", cause)
	case o.Kind == work.Send && !o.Wanted && (o.Stage == wire.AwaitWant || o.Stage == wire.Moving):
		w.reply(packet.Packet{Type: packet.Withdraw, ID: o.ID})
		w.Keep(o)
	default:
		return w.Port.Withdraw(o, cause)
	}
	w.fail(o, cause)
	return true
}

func (w *Wire) Abandon(o *wire.Op, cause error) {
	switch {
	case o.Kind == work.Send && o.Stage != wire.Finished:
		w.abandonSend(o, cause)
		return
	case w.placing == o: // a read, or a computation that has been done
		w.divert(nil)
	case o.Kind.Word(), o.Kind == work.Compute, o.Kind.Writes() && o.Stage != wire.Finished:
		w.stray(o)
	}
	id, placing := o.ID, w.placing == o
	if w.Port.Abandon(o, cause); placing {
		w.placing = w.Op(id) // its ghost
	}
}

// Expects is always true, since the peer sends heartbeats.
func (*Wire) Expects() bool { return true }

// Beat sends a heartbeat.
func (w *Wire) Beat() {
	w.Port.Beat()
	w.control.Trim()
	w.trimRuns()
	for i := range w.served {
		w.served[i].Trim()
	}
	w.loose.forget(w.acked)
	w.mark()
	w.narrow()
	w.Freed()
	w.Source.Flush()
}

func (w *Wire) End(cause error) {
	if w.tell != nil {
		w.tell.Stop()
	}
	w.Strays.Leave(w.unsettled())
	for o := range w.All() {
		if o.Stage == wire.AwaitRecall {
			w.recalled(o)
		}
	}
	w.Port.End(cause)
	w.routing, w.mapped, w.turns, w.current, w.room = routing{}, mapped{}, turns{}, nil, nil
	w.lending, w.relaxing = lending{}, relaxing{}
	w.control, w.runs, w.naming = queue.Ring[packet.Packet]{}, runs{}, naming{}
}

// abuse ends the connection because the peer broke the protocol.
func (w *Wire) abuse(what string) {
	if !w.Broken() {
		w.Break(errs.New(errs.ErrWire, "check that the peer is a weft program and that nothing alters the traffic",
			"the peer broke weft's protocol: %s", what))
	}
}

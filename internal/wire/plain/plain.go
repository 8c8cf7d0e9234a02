// Package plain is the wire that adds nothing: operations map one to one onto the queue
// pair's, and every packet is a message. It serves verbs programs, and libfabric's FI_EP_MSG.
package plain

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// Protocol is the plain wire, with one way of connecting.
type Protocol struct {
	method    handshake.Method
	libfabric bool
}

// The protocols. Libfabric also has notices and atomics, where the adapter does.
var (
	Verbs     = Protocol{handshake.Plain, false}
	Libfabric = Protocol{handshake.Libfabric, true}
)

func (p Protocol) Method() handshake.Method { return p.method }
func (p Protocol) New() wire.Wire           { return &Wire{Protocol: p} }

// Wire is one connection.
type Wire struct {
	wire.Port
	Protocol Protocol
	// Holding says that the peer has sent more than may wait unreceived, and is held back.
	Holding bool
	closing
	probing
}

// ErrNoNotices is the cause for a notice that the adapter cannot carry.
var ErrNoNotices = errs.New(errors.ErrUnsupported, "write, and then send a message",
	"a notice to or from libfabric is remote CQ data, which iWARP and NetworkDirect do not have")

func (w *Wire) Attach(t *handshake.Terms) error {
	w.Bind(t, w)
	return nil
}

func (w *Wire) Check(r work.Request) error {
	if r.Kind.Atomic() && w.Protocol.libfabric && !w.Limits.Atomics {
		return errs.New(errors.ErrUnsupported, "use an Endpoint, whose atomics need no adapter",
			"a Conn's atomics on WireLibfabric are the adapter's, and there are none over this one")
	} else if r.Kind == work.Send && r.Envelope().HasData {
		return errs.New(errors.ErrUnsupported, "put the word in the message, or use WireWeft on both sides",
			"a Conn's messages on %v have no room for Op.Data", w.Protocol.method)
	}
	return w.CheckKind(&r)
}

// CheckKind is Check for a wire that has its own way to do atomics.
func (w *Wire) CheckKind(r *work.Request) error {
	switch notice := r.Kind == work.WriteNotify || r.Kind == work.Notice; {
	case r.Kind == work.Send && r.Level == work.Delivered:
		return errs.New(errors.ErrUnsupported, "use WireWeft on both sides",
			"Delivered sends need weft at the far end, and this connection is %v", w.Protocol.method)
	case r.Kind == work.Call || r.Kind == work.Send && r.Ref != work.Ref{}:
		return errs.New(errors.ErrUnsupported, "use WireWeft on both sides, or send the request and receive its reply",
			"calls and answers need weft at the far end, and this connection is %v", w.Protocol.method)
	case r.Kind == work.Flush:
		return errs.New(errors.ErrUnsupported, "use WireWeft on both sides, or package pmem with a librpma peer",
			"a flush needs weft at the far end, and this connection is %v", w.Protocol.method)
	case (notice || r.Kind.Atomic()) && !w.Protocol.libfabric:
		return errs.New(errors.ErrUnsupported, "use WireWeft on both sides",
			"notices and atomics need weft at the far end, and this connection is WirePlain")
	case notice && w.QP != nil && !w.Limits.Immediate:
		return ErrNoNotices
	case r.Kind == work.WriteNotify && r.Data > math.MaxUint32:
		return errs.New(errs.ErrRange, "use a smaller value", "a notice to libfabric holds 32 bits, and this is %#x", r.Data)
	}
	return r.CheckRemote(nil)
}

// Progress takes any activity for a sign of life, since the peer sends no heartbeats.
func (w *Wire) Progress() (provider.Activity, error) {
	did, err := w.QP.Poll()
	if did != 0 {
		did, w.quiet = did|provider.Heard, 0
	}
	return w.Proceed(did, err)
}

// Expects reports whether the peer owes the answer to a read or an atomic, or the rest of
// a message that has its receive, or its system owes an answer.
func (w *Wire) Expects() bool {
	owes := w.Inbox.Busy()
	for o := range w.All() {
		owes = owes || o.Stage == wire.AwaitResult || o.Pending > 0 && (o.Kind == work.Read || o.Kind.Atomic() || o.Level == work.Delivered)
	}
	return owes && !w.Holding || w.unanswered()
}

func (w *Wire) Packet(b []byte) bool {
	w.Inbox.Deliver(&inbox.Header{}, b)
	w.throttle()
	return w.More()
}

func (w *Wire) Notified(data uint32, n int) bool {
	if !w.Protocol.libfabric {
		return w.Packet(nil)
	}
	w.Inbox.Notify(uint64(data), n)
	w.throttle()
	return w.More()
}

func (w *Wire) Freed() { w.Wake() }

func (w *Wire) throttle() { w.Hold(w.Inbox.Space() < 0 || w.Inbox.NoticeSpace() <= 0, true) }

// Hold sets Holding, and pauses the queue pair with it if asked to.
func (w *Wire) Hold(on, pause bool) {
	if w.Inbox.Return(); w.HungUp {
		on = false // to reach the peer's end, behind what is thrown away
	}
	if on != w.Holding {
		w.Holding = on
		if w.Inbox.Holding(on); pause {
			w.Pause(on)
		}
	}
}

func (w *Wire) Step() bool {
	w.throttle()
	return w.StepFresh(w.Issue)
}

// Aim returns where o's first byte is, as this connection's adapter names it.
func (w *Wire) Aim(o *wire.Op) provider.Target {
	if base, key, ok := o.Remote.Raw(w.Info.Adapter); ok {
		return provider.Target{Addr: o.Target.Addr - o.Remote.Base + base, Key: key}
	}
	return o.Target
}

// Issue takes the operation at the front of Fresh one step further.
func (w *Wire) Issue(o *wire.Op) bool {
	t := w.Aim(o)
	switch {
	case o.Err != nil:
	case w.Fenced(o):
		return false
	case (o.Kind == work.Send || o.Kind == work.WriteNotify) && o.Len() > math.MaxInt32:
		o.Err = errs.New(errs.ErrRange, "send it in parts", "a %v on %v holds less than 2 GiB", o.Kind, w.Protocol.method)
	case o.Kind == work.Send:
		if o.Flatten(); !w.Post(o, &provider.Work{Kind: provider.Send, Buf: o.Buf}) {
			return false
		}
	case o.Kind.Atomic():
		return w.PostAtomic(o, t)
	case o.Kind == work.Store64:
		if !w.store(o, t) {
			return false
		}
	case o.Kind == work.WriteNotify && !w.Limits.Immediate:
		o.Err = ErrNoNotices
	case o.Kind == work.WriteNotify && o.Stage == wire.Queued:
		if !w.Post(o, &provider.Work{Kind: provider.WriteNotify, Buf: o.Buf, Target: t, Operand: o.Data}) {
			return false
		}
		o.Stage = wire.AwaitAck
		return true
	case len(o.Buf) == 0: // nothing to move, and see prove
	case o.Stage == wire.AwaitAck:
		if !w.prove(o, t) {
			return false
		}
	case !w.PostAccess(o, t):
		return false
	case o.Off < o.End:
		return true
	case o.Kind == work.Write:
		o.Stage = wire.AwaitAck
		return true
	}
	w.Finish(o, nil)
	return true
}

// prove proves a write delivered, if it is to be and can be: a read is answered only after
// earlier writes are placed. It reads the last byte, since only a read of memory is sure to
// push the writes through the peer's PCIe bus. For a region that cannot be read, a read of
// nothing does, but only weft's own iWARP is asked for one: Linux siw may check it against
// the key of its previous work, and end the connection.
func (w *Wire) prove(o *wire.Op, t provider.Target) bool {
	var b []byte
	switch far := &o.Remote; {
	case o.Level != work.Delivered:
		return true
	case far.Access&work.Read.Needs() != 0:
		b = o.Scratch[:1]
		t.Addr += uint64(len(o.Buf) - 1)
	case far.Domain == 0 || far.Adapter != packet.Software:
		return true
	}
	return w.Post(o, &provider.Work{Kind: provider.Read, Buf: b, Target: t})
}

// store is one write of 8 bytes, which adapters place whole.
func (w *Wire) store(o *wire.Op, t provider.Target) bool {
	if o.Stage == wire.Queued {
		binary.NativeEndian.PutUint64(o.Scratch[:], o.Data)
		if !w.Post(o, &provider.Work{Kind: provider.Write, Buf: o.Scratch[:], Target: t}) {
			return false
		}
		o.Stage = wire.AwaitAck
	}
	// The read-back brings the word's first byte to where it came from.
	return o.Level != work.Delivered || o.Remote.Access&work.Read.Needs() == 0 ||
		w.Post(o, &provider.Work{Kind: provider.Read, Buf: o.Scratch[:1], Target: t})
}

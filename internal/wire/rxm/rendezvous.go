package rxm

import (
	"errors"
	"math"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/libfabric"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// A rendezvous starts with an offer that names the sender's buffer. Once a receive
// matches, the receiver either reads the buffer and says ReadDone, or names its own
// in a WriteTarget, for the sender to write and say WriteDone. Nothing on the wire
// says which a libfabric peer expects, so a sender is ready for both. A receiver does
// as the peer did when it first received, and until then as it is configured.
type rendezvous struct {
	offers    map[uint32]peerOffer // by message
	matched   queue.List[wire.Op]  // transfers for offers that have their receive, and have not started
	transfers queue.Ring[transfer]
	targeted  map[uint64]*wire.Op // those that the peer is to write, by its id
	loans     map[uint32]loan     // by operation
	lent      *memory.Table       // the loans, if the provider takes software keys
	bounce    []byte              // that is being lent for the first of matched
	fetching  int                 // receives whose rendezvous is under way
	fetched   bool                // one has succeeded
	writes    bool                // the peer is to write its long messages, and not have them read
	learnt    bool                // that is from its own answer, and not from the configuration
}

// peerOffer is an offer that the peer has made.
type peerOffer struct {
	id   uint64
	list libfabric.List
}

// transfer is the reads of a receive, or the writes of a send, that are yet to be posted.
type transfer struct {
	op   *wire.Op
	list libfabric.List
}

// loan is an operation's buffer while the peer can reach it.
type loan struct {
	buffer libfabric.Buffer
	region *memory.Region // if the provider takes software keys
	bounce []byte         // what was lent in place of a receive's buffer
}

func (w *Wire) lend(o *wire.Op, buf []byte, access memory.Access) (n loan, err error) {
	var t provider.Target
	if w.Adapter != nil {
		if t, err = w.Adapter.Lend(o.ID, buf, access); err != nil {
			w.NoRoom = w.NoRoom || later(err)
			return n, err
		}
	} else {
		n.region = w.newRegion(buf, access)
		t = provider.Target{Addr: n.region.Base, Key: n.region.Key}
	}
	n.buffer = libfabric.Buffer{Addr: t.Addr, Len: uint64(len(buf)), Key: uint64(t.Key)}
	queue.Put(&w.loans, o.ID, n)
	return n, nil
}

// later reports whether a loan is to be asked for again.
func later(err error) bool { return err == provider.ErrLater } //nolint:errorlint // this very value

// newRegion returns a region that only this connection's peer can name.
func (w *Wire) newRegion(buf []byte, access memory.Access) *memory.Region {
	if w.lent == nil {
		w.lent = memory.NewTable()
	}
	for {
		region := &memory.Region{Buf: buf, Access: access}
		w.lent.Add(region)
		if _, v := w.Regions.Lookup(region.Key); v != memory.OK {
			return region
		}
		w.lent.Remove(region)
	}
}

func (w *Wire) Region(key uint32) (*memory.Region, memory.Verdict) {
	if len(w.loans) > 0 && w.lent != nil {
		if region, v := w.lent.Lookup(key); v == memory.OK {
			return region, v
		}
	}
	return w.Port.Region(key)
}

// recall ends o's loan.
func (w *Wire) recall(o *wire.Op) {
	n := w.loans[o.ID]
	delete(w.loans, o.ID)
	if n.region != nil {
		w.lent.Remove(n.region)
	} else {
		w.Adapter.Hide(o.ID)
	}
	o.Scatter(0, n.bounce)
}

// sendOffer offers a send's lent buffer, if there is room.
func (w *Wire) sendOffer(o *wire.Op, h *libfabric.Header, lent libfabric.Buffer) bool {
	h.Type = libfabric.Rendezvous
	list := libfabric.One(lent)
	if b := w.start(h, libfabric.ListSize); b == nil || !w.commit(list.Append(b)) {
		return false
	}
	o.MoveTo(nil, wire.AwaitWant)
	return true
}

// gotAnswer takes either answer to an offer.
func (w *Wire) gotAnswer(h *libfabric.Header, body []byte) error {
	o := w.asked(h.ID, wire.AwaitWant)
	if o == nil {
		return errUnasked
	}
	w.learn(h.Type == libfabric.WriteTarget)
	if h.Type == libfabric.ReadDone {
		w.recall(o)
		w.Finish(o, nil)
		return nil
	}
	list, err := libfabric.ParseList(body)
	if err != nil {
		return err
	}
	if list.Len() == 0 { // told that the write is done, it would pass its buffer off as the message
		w.Break(errs.New(errs.ErrWire, "libfabric 1.17 does that with FI_OFI_RXM_USE_RNDV_WRITE=1: clear it, or use a later release",
			"the peer asked for a message to be written, and named no buffer"))
		return nil
	}
	w.recall(o)
	o.Stage, o.End = wire.Moving, int(min(uint64(len(o.Buf)), list.Len()))
	w.startTransfer(o, list)
	w.Wake()
	return nil
}

// learn notes how the peer receives, since libfabric sends in the same way.
func (w *Wire) learn(writes bool) {
	if w.learnt {
		return
	}
	// Libfabric's registration cache makes every buffer readable, so nothing has failed.
	if writes && !w.writes && (w.fetched || w.fetching > 0) {
		w.Logger.Warn("weft: a peer has FI_OFI_RXM_USE_RNDV_WRITE=1, so if it is libfabric its long sends so far "+
			"will never complete; set EndpointConfig.RendezvousWrite", "peer", w.Account.Peer)
	}
	w.writes, w.learnt = writes, true
}

func (w *Wire) gotOffer(h *libfabric.Header, body []byte) error {
	list, err := libfabric.ParseList(body)
	if err != nil {
		return err
	}
	if h.Size == 0 || h.Size > list.Len() || h.Size > math.MaxInt {
		return errors.New("it offers a message that its buffers do not hold")
	}
	queue.Put(&w.offers, w.begin(h, 0).ID, peerOffer{h.ID, list})
	return nil
}

func (w *Wire) Fetch(m *inbox.Message) {
	w.matched.Push(&w.Transfer(m).Node)
	w.Wake()
}

func (w *Wire) Forget(m *inbox.Message) { w.Drop(w.Op(m.Transfer)) }

// startFetch starts on an offer that has found its receive.
func (w *Wire) startFetch() bool {
	o := w.matched.First()
	if o == nil || w.replies.Len() >= maxReplies {
		return false
	}
	f := w.offers[o.Message.ID]
	if !w.writes && o.Stage != wire.AwaitLoan {
		w.startTransfer(o, f.list)
	} else if w.targeted[f.id] != nil {
		w.abuse("it gave two messages one id")
	} else if target, err := w.lendReceive(o); later(err) {
		o.Stage = wire.AwaitLoan
		return false
	} else if err != nil {
		o.Message.Blame(err) // the fault is this side's, so even a receive from anyone hears of it
		w.Break(err)
	} else {
		queue.Put(&w.targeted, f.id, o)
		p := w.reply(libfabric.WriteTarget, f.id)
		p.header.Size, p.target = libfabric.ListSize, target
	}
	o.MoveTo(nil, wire.Moving)
	w.fetching, w.bounce = w.fetching+1, nil
	return true
}

// lendReceive lends as much of o's buffer as its message fills. If that is nothing, is in
// several slices or must be kept from the adapter, it lends another.
func (w *Wire) lendReceive(o *wire.Op) (libfabric.Buffer, error) {
	if b := o.Run(0, o.End); w.bounce == nil && o.End > 0 && len(b) == o.End {
		if n, err := w.lend(o, b, memory.Write); err == nil || later(err) || errors.Is(err, errs.ErrMemlock) {
			return n.buffer, err
		}
	}
	if w.bounce == nil {
		w.bounce = make([]byte, max(o.End, 1))
	}
	n, err := w.lend(o, w.bounce, memory.Write)
	if err == nil {
		n.bounce = w.bounce
		w.loans[o.ID] = n
	}
	return n.buffer, err
}

func (w *Wire) startTransfer(o *wire.Op, list libfabric.List) {
	o.Pending++ // until all its pieces are posted
	*w.transfers.Push() = transfer{o, list}
}

// stepTransfer posts the next piece of the oldest transfer.
func (w *Wire) stepTransfer() bool {
	if w.transfers.Len() == 0 {
		return false
	}
	t := &w.transfers.Items()[0]
	o := t.op
	if o.Off < o.End {
		far := t.list.From(uint64(o.Off))
		job := provider.Work{Kind: provider.Write, Target: provider.Target{Addr: far.Addr, Key: uint32(far.Key)}}
		if job.Buf = o.Run(o.Off, o.Off+int(min(far.Len, uint64(o.End-o.Off), uint64(w.Limits.MaxTransfer)))); o.Kind == work.Recv {
			job.Kind = provider.Read
		}
		if !w.Post(o, &job) {
			return false
		}
		if o.Off += len(job.Buf); o.Message != nil {
			o.Message.Fetched = o.Off
		}
		return true
	}
	w.transfers.Pop()
	w.pieceDone(o)
	return true
}

// pieceDone tells the peer when a transfer's last piece has completed. A WriteDone could
// follow its writes at once, but libfabric loses a message whose WriteDone arrives before
// its own WriteTarget has completed.
func (w *Wire) pieceDone(o *wire.Op) {
	w.Steps++
	switch o.Pending--; {
	case o.Pending > 0 || w.Broken():
	case o.Kind == work.Send:
		w.reply(libfabric.WriteDone, uint64(o.ID)).send = o // without it the peer has no message
	default:
		w.reply(libfabric.ReadDone, w.offers[o.Message.ID].id)
		w.filled(o.Message)
	}
}

func (w *Wire) gotWriteDone(id uint64) error {
	o := w.targeted[id]
	if o == nil {
		return errUnasked
	}
	delete(w.targeted, id)
	w.recall(o)
	w.filled(o.Message)
	return nil
}

func (w *Wire) filled(m *inbox.Message) {
	delete(w.offers, m.ID)
	w.fetching--
	w.fetched = true
	m.Filled()
}

// diagnose adds the likeliest reason to a failure in a connection's first rendezvous. It
// logs that too, since a receive from anyone does not hear of it.
func (w *Wire) diagnose(cause error) error {
	if w.fetching == 0 || w.fetched || w.learnt || w.Inbox.Shut || !errors.Is(cause, errs.ErrPeerLost) && !errors.Is(cause, errs.ErrAccess) {
		return cause
	}
	remedy := "if it runs with FI_OFI_RXM_USE_RNDV_WRITE=1, set EndpointConfig.RendezvousWrite"
	if w.protocol.RendezvousWrite {
		remedy = "libfabric crashes here unless it runs with FI_OFI_RXM_USE_RNDV_WRITE=1: set that, or clear EndpointConfig.RendezvousWrite"
	}
	// The cause is not wrapped, lest it look like an orderly end.
	cause = errs.New(errs.ErrPeerLost, remedy, "peer lost in the first rendezvous with it (%v)", cause)
	w.Logger.Warn("weft: a message from a libfabric peer was lost", "peer", w.Account.Peer, "err", cause)
	return cause
}

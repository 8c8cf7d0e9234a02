package link

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/progress"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/simulated"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

const (
	cell  = 128
	guard = 0xee
	// private fills the buffers that are only to be received into.
	private = 0x5a
)

func must(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

// scriptQP delivers the packets that a test gives it, and keeps what is sent.
type scriptQP struct {
	sink     provider.Sink
	in, out  [][]byte
	reserved []byte
	wake     chan struct{}
	err      error
	deaf     bool // it leaves reads unanswered
	stuck    bool // it takes work, as an adapter does, and completes none
	paused   bool
	probes   int
}

func newScriptQP() *scriptQP { return &scriptQP{wake: make(chan struct{}, 1)} }

func (q *scriptQP) Info() provider.Info { return provider.Info{Remote: &net.TCPAddr{}} }
func (q *scriptQP) Limits() provider.Limits {
	return provider.Limits{MaxPacket: provider.MinPacket, MaxTransfer: 64, Eager: 64}
}
func (q *scriptQP) Bind(s provider.Sink)  { q.sink = s }
func (q *scriptQP) Reserve(n int) []byte  { q.reserved = make([]byte, n); return q.reserved }
func (q *scriptQP) Commit()               { q.out = append(q.out, q.reserved) }
func (q *scriptQP) Flush() bool           { return true }
func (q *scriptQP) Pause(on bool)         { q.paused = on }
func (q *scriptQP) Arm() bool             { return len(q.in) == 0 }
func (q *scriptQP) Disarm()               {}
func (q *scriptQP) Wake() <-chan struct{} { return q.wake }
func (q *scriptQP) Close()                {}

func (q *scriptQP) Post(w provider.Work) bool {
	if w.ID == wire.NoOp {
		q.probes++
	}
	if w.Kind == provider.Read {
		clear(w.Buf)
	}
	if !q.stuck && (!q.deaf || w.Kind != provider.Read) {
		q.sink.Done(w.ID, nil)
	}
	return true
}

func (q *scriptQP) Poll() (provider.Activity, error) {
	if len(q.in) == 0 {
		return 0, q.err
	}
	p := q.in[0]
	q.in = q.in[1:]
	if len(p) > provider.HeadSize && len(p)%2 == 0 {
		if room := q.sink.Place(p[:provider.HeadSize], len(p)-provider.HeadSize); room != nil {
			copy(room, p[provider.HeadSize:])
			q.sink.Placed()
			return provider.Moved, nil
		}
	}
	q.sink.Packet(p)
	return provider.Moved, nil
}

func (q *scriptQP) Grant(*memory.Region) (provider.Target, bool) { return provider.Target{}, true }
func (q *scriptQP) Revoke(*memory.Region)                        {}
func (q *scriptQP) Attach(provider.Target, int64) bool           { return true }
func (q *scriptQP) Detach(provider.Target)                       {}

func termsOf(qp provider.QP) *handshake.Terms {
	return &handshake.Terms{QP: qp, Info: handshake.Info{Info: qp.Info(), Eager: 64}, PeerID: 1, PeerTimeout: time.Hour,
		PeerWindow: inbox.MinWindow, PeerNotices: 1, MaxPacket: provider.MinPacket, Endpoint: new(handshake.Identity)}
}

// bench is a host whose region and buffers lie between guard bytes, and the account of its
// operations, which have IDs 1 and up.
type bench struct {
	testing.TB
	host    *Host
	cq      *work.CQ
	region  *memory.Region
	guarded [][]byte
	bufs    map[int][]byte
	done    map[int][]work.Completion
}

func newBench(t testing.TB, logger *slog.Logger) *bench {
	b := &bench{TB: t, cq: work.NewCQ(0), bufs: map[int][]byte{}, done: map[int][]work.Completion{}, host: &Host{Regions: memory.NewTable(), CloseTimeout: time.Hour,
		Host: handshake.Host{ID: 2, PeerTimeout: time.Hour, Window: inbox.MinWindow, Logger: cmp.Or(logger, slog.New(slog.DiscardHandler))}}}
	b.host.Init()
	b.region = &memory.Region{Buf: b.buffer(cell), Access: memory.AllAccess, Counter: memory.NewCounter()}
	b.host.Regions.Add(b.region)
	return b
}

func (b *bench) buffer(n int) []byte {
	all := bytes.Repeat([]byte{guard}, cell+n+cell)
	b.guarded = append(b.guarded, all[:cell], all[cell+n:])
	return all[cell:][:n]
}

type poster interface {
	Post(*Peer, *work.CQ, []work.Request) (int, error)
}

// post gives r the next ID, and a buffer if it has none. It is on a *Peer or a poster.
func (b *bench) post(on any, r work.Request) {
	b.Helper()
	if r.Buf == nil {
		r.Buf = b.buffer(cell)
	}
	if r.Kind == work.Recv {
		copy(r.Buf, bytes.Repeat([]byte{private}, len(r.Buf)))
	}
	id := len(b.bufs) + 1
	r.ID, b.bufs[id] = uint64(id), r.Buf
	p, _ := on.(*Peer)
	if p != nil {
		on = p.Endpoint
	}
	_, err := on.(poster).Post(p, b.cq, []work.Request{r})
	must(b, err)
}

// completions returns how often an operation has completed.
func (b *bench) completions(id int) int {
	out := make([]work.Completion, 2*len(b.bufs))
	for _, c := range out[:b.cq.Poll(out)] {
		b.done[int(c.ID)] = append(b.done[int(c.ID)], c)
	}
	return len(b.done[id])
}

// audit checks that each operation has completed once, and that the guards are whole.
func (b *bench) audit() {
	for id := range b.bufs {
		if n := b.completions(id); n != 1 {
			b.Errorf("operation %d completed %d times", id, n)
		}
	}
	for i, g := range b.guarded {
		if bytes.Count(g, []byte{guard}) != cell {
			b.Errorf("guard %d was written", i)
		}
	}
}

// line is a link whose peer a test speaks for.
type line struct {
	*link
	qp *scriptQP
}

// with runs f under the engine's lock, and then lets the link do all that it can.
func (l line) with(f func()) {
	s := &l.port.Source
	s.Engine().Lock()
	defer s.Engine().Leave(s)
	f()
	s.Drain()
}

// exchange feeds packets, and returns all that has been sent since the last exchange.
func (l line) exchange(packets ...[]byte) (sent [][]byte) {
	l.with(func() { l.qp.in = append(l.qp.in, packets...) })
	l.with(func() { sent, l.qp.out = l.qp.out, nil })
	return sent
}

// cause returns why the link has ended, or nil.
func (l line) cause() error { return context.Cause(l.ctx) }

func (l line) wantBroken(t testing.TB) {
	t.Helper()
	if err := l.cause(); !errors.Is(err, errs.ErrWire) {
		t.Errorf("the link's state is %v, want ErrWire", err)
	}
}

func (b *bench) conn(p wire.Protocol, qp provider.QP, script *scriptQP) (*Conn, line) {
	c, err := b.host.Connect(p, termsOf(qp))
	must(b, err)
	return c, line{&c.link, script}
}

// hub is an endpoint that listens on a fabric of its own.
type hub struct {
	*Endpoint
	b      *bench
	fabric provider.Provider
	lines  []line
}

func (b *bench) hub(p wire.EndpointProtocol) *hub {
	f := simulated.New()
	f.UseIP()
	fabric, err := f.Open(provider.Env{})
	must(b, err)
	b.host.Meeting = handshake.Choice{Name: "simulated", Provider: fabric}
	b.host.Choices = []handshake.Choice{b.host.Meeting}
	e, err := b.host.NewEndpoint("", p, handshake.Options{Method: p.Method(), Options: provider.Options{Foreign: p.Method() != handshake.Weft}}, time.Minute, 1<<20)
	must(b, err)
	return &hub{Endpoint: e, b: b, fabric: fabric}
}

// called returns the link that a dial from the endpoint on a port would serve.
func (h *hub) called(port uint16, rank int, id, serial uint64) (line, error) {
	h.engine.Lock()
	defer h.engine.Leave(nil)
	l, err := h.linkFor(wire.Caller{Addr: netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port), Rank: rank,
		Identity: handshake.Identity{ID: id, Serial: serial, Lane: map[bool]string{true: "lane"}[serial > 0]}})
	if err == nil {
		h.lines = append(h.lines, line{link: l})
	}
	return line{link: l}, err
}

// admit connects the endpoint on a port.
func (h *hub) admit(port uint16, qp *scriptQP, t *handshake.Terms) line {
	t.Endpoint.ID = cmp.Or(t.Endpoint.ID, uint64(port))
	l, err := h.called(port, 1, t.Endpoint.ID, 0)
	must(h.b, err)
	l.qp = qp
	l.with(func() { h.join(l.link, t) })
	return l
}

// end aborts the links, takes what they have left, and checks that all is accounted for.
func (h *hub) end() {
	for _, l := range h.lines {
		l.abort()
	}
	h.b.cq.Close()
	rest, out := work.NewCQ(0), make([]work.Completion, 1)
	for _, k := range []work.Kind{work.Recv, work.Notice} {
		for more := true; more; more = rest.Poll(out) > 0 {
			_, err := h.Post(nil, rest, []work.Request{{Kind: k, Ignore: 1<<64 - 1}})
			must(h.b, err)
		}
	}
	rest.Close()
	h.engine.Lock()
	hot := h.engine.Poll(nil) != progress.Abandon
	if h.inbox.Reserved() != 0 || h.inbox.Posted() != 0 || !h.inbox.Idle() || !h.links.Empty() || hot {
		h.b.Errorf("left over: %d bytes reserved, %d receives; a message: %t, a link: %t, a hot one: %t",
			h.inbox.Reserved(), h.inbox.Posted(), !h.inbox.Idle(), !h.links.Empty(), hot)
	}
	for _, l := range h.lines {
		if l.port.Busy() || l.port.Inbox.Blocked() {
			h.b.Errorf("a link that has ended is busy: %t, or blocked: %t", l.port.Busy(), l.port.Inbox.Blocked())
		}
	}
	h.engine.Unlock()
	_ = h.Close() // it reports what the test left unconfirmed
	h.b.audit()
}

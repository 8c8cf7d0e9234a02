package promises

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/provider/simulated"
)

// What an adapter is for, and what a real one would do to weft.

// spent returns what a connection asks of its adapter during f.
func spent(c *weft.Conn, f func()) weft.AdapterStats {
	a := c.Stats().Adapter
	f()
	b := c.Stats().Adapter
	return weft.AdapterStats{Requests: b.Requests - a.Requests, Doorbells: b.Doorbells - a.Doorbells,
		Registrations: b.Registrations - a.Registrations, Copied: b.Copied - a.Copied}
}

func TestARegionOutlastsTheReadsThatAPacketPasses(t *testing.T) {
	t.Parallel()
	e, f := ownFabric(t)
	p := e.pair()
	r, got, want := e.alloc(p.db, kib, allRights), make([]byte, kib), pattern(kib, 1)
	copy(r.Bytes(), want)
	e.ok(p.a.Read(e.ctx, got[:1], r.Remote(), 0))
	f.SlowReading(true)
	cq := p.da.NewCQ()
	e.post(p.a, cq, weft.Op{Kind: weft.OpRead, Buf: got, Remote: r.Remote()})
	closed := start(r.Close)
	time.Sleep(1200 * time.Millisecond) // more than it waits for a peer's program
	e.blocked("Close", closed)
	f.SlowReading(false)
	e.ok(e.await(closed))
	e.succeed(cq, 1)
	e.same("what was read", got, want)
	e.usable(p)
}

func TestOneSidedOperationsSendNoPacket(t *testing.T) {
	t.Parallel()
	e, f := ownFabric(t)
	p := e.pair()
	f.Delay(time.Millisecond) // so that a write is done long before it is placed
	for _, rights := range []weft.Access{allRights, weft.RemoteWrite | weft.RemoteAtomic} {
		r := e.alloc(p.db, 100*kib, rights, weft.AdapterAtomics())
		e.ok(p.a.Write(e.ctx, make([]byte, 8), r.Remote(), 0))
		packets, cq := f.Stats().Packets, p.da.NewCQ()
		for i, size := range []int{1, 9 * kib, 100 * kib} {
			e.ok(p.a.Write(e.ctx, pattern(size, i), r.Remote(), 0))
			e.same("memory when Write returns", r.Bytes()[:size], pattern(size, i))
			e.post(p.a, cq, weft.Op{Kind: weft.OpWrite, Level: weft.Delivered, Buf: pattern(size, i+7), Remote: r.Remote()})
			e.succeed(cq, 1)
			e.same("memory at a Delivered completion", r.Bytes()[:size], pattern(size, i+7))
		}
		if rights&weft.RemoteRead != 0 {
			e.ok(p.a.Read(e.ctx, make([]byte, 100*kib), r.Remote(), 0))
		}
		want := binary.NativeEndian.Uint64(r.Bytes())
		if old, err := p.a.FetchAdd(e.ctx, r.Remote(), 0, 5); err != nil || old != want {
			e.Errorf("FetchAdd returned %d and %v, want %d", old, err, want)
		}
		if old, err := p.a.CompareSwap(e.ctx, r.Remote(), 0, want+5, 1); err != nil || old != want+5 || binary.NativeEndian.Uint64(r.Bytes()) != 1 {
			e.Errorf("CompareSwap returned %d and %v, want %d", old, err, want+5)
		}
		if n := f.Stats().Packets - packets; n != 0 {
			e.Errorf("%v: %d packets", rights, n)
		}
	}
}

func TestAdapterAtomicsAreNeverMixedWithTheProcessors(t *testing.T) {
	t.Parallel()
	e, f := ownFabric(t)
	p := e.connect(e.open(), e.open(using(e.provider, tcp)), nil)
	own, usual := e.alloc(p.db, 8, weft.RemoteAtomic, weft.AdapterAtomics()), e.alloc(p.db, 8, allRights)
	e.ok(errOf(p.a.FetchAdd(e.ctx, usual.Remote(), 0, 1)))
	e.ok(errOf(p.a.FetchAdd(e.ctx, own.Remote(), 0, 1)))
	if n := f.Stats().Atomics; n != 1 {
		e.Errorf("the adapter did %d atomics, want one", n)
	}
	e.is("without the right", errOf(p.db.Alloc(8, weft.RemoteWrite, weft.AdapterAtomics())), weft.ErrAccess)

	f.PinLimit(0)
	declined := e.alloc(p.db, 8, weft.RemoteAtomic, weft.AdapterAtomics())
	e.provider = tcp
	far := e.connect(e.open(), p.db, nil)
	err := errOf(far.a.FetchAdd(e.ctx, own.Remote(), 0, 1))
	e.is("over TCP", err, errors.ErrUnsupported)
	e.says(err, "AdapterAtomics")
	e.ok(errOf(far.a.FetchAdd(e.ctx, declined.Remote(), 0, 1)))
	e.ok(errOf(far.b.FetchAdd(e.ctx, e.alloc(far.da, 8, weft.RemoteAtomic, weft.AdapterAtomics()).Remote(), 0, 1)))
}

func TestALongMessageBetweenRegionsIsNeitherCopiedNorRegistered(t *testing.T) {
	for name, c := range map[string]struct {
		adapter       func(*simulated.Fabric)
		rights        weft.Access
		lead          int
		registrations uint64
	}{
		"windows":               {func(*simulated.Fabric) {}, weft.Local, 5, 0},
		"no windows":            {(*simulated.Fabric).NoWindows, weft.Local, 5, 1},
		"rough, a whole region": {(*simulated.Fabric).RoughWindows, weft.Local, 0, 0},
		"rough, an open region": {(*simulated.Fabric).RoughWindows, weft.RemoteWrite, 5, 0},
		"rough, a private part": {(*simulated.Fabric).RoughWindows, weft.Local, 5, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e, f := ownFabric(t)
			c.adapter(f)
			p := e.pair()
			from, into := e.alloc(p.da, mib, weft.Local).Bytes(), e.alloc(p.db, c.lead+mib, c.rights).Bytes()[c.lead:]
			for i := range 3 {
				copy(from, pattern(mib, i))
				var sender weft.AdapterStats
				receiver := spent(p.b, func() {
					sender = spent(p.a, func() {
						sent := start(func() error { return p.a.Send(e.ctx, from) })
						e.ok(errOf(p.b.Recv(e.ctx, into)))
						if n := f.Stats().Exposed; n != 0 {
							e.Errorf("%d buffers are still open to the sender", n)
						}
						e.ok(e.await(sent))
					})
				})
				e.same("the message", into, from)
				if sender.Registrations != 0 || receiver.Registrations != c.registrations || sender.Copied+receiver.Copied > kib {
					e.Errorf("the sender spent %+v, and the receiver %+v", sender, receiver)
				}
			}
		})
	}
}

// Nothing else is under way, so whatever waits for a completion that nobody asked for waits for ever.
func TestAnythingMayFollowAnythingAtFullSize(t *testing.T) {
	type end interface {
		Post(*weft.CQ, ...weft.Op) (int, error)
	}
	for seed := range uint64(4) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			e, f := ownFabric(t)
			if f.FullSize(); seed%2 == 1 {
				f.RoughWindows()
			}
			p, dice := e.pair(), rand.New(rand.NewPCG(seed, 0))
			from, to := end(p.a), end(p.b)
			if seed >= 2 {
				a, b := e.nodeAt(p.da, anyPort(), nil), e.nodeAt(p.db, anyPort(), nil)
				from, to = e.peer(a, b), e.peer(b, a)
			}
			const most = 2 * mib
			far, all := e.alloc(p.db, most, allRights), pattern(2*most, 1)
			near, cq, receives := [][]byte{make([]byte, most), e.alloc(p.da, most, weft.Local).Bytes()}, p.da.NewCQ(), p.db.NewCQ()
			for i := range 150 {
				size := []int{8, 100, 2000, 8000, 64*kib + 1, 300 * kib, mib, most}[dice.IntN(8)]
				op := weft.Op{Kind: []weft.Kind{weft.OpSend, weft.OpWrite, weft.OpRead}[dice.IntN(3)], Buf: near[dice.IntN(2)][:size]}
				source, sink, n := op.Buf, far.Bytes()[:size], 1+dice.IntN(1+min(70, 64*kib/size))
				if op.Kind == weft.OpRead {
					source, sink = sink, source
				}
				copy(source, all[i:])
				for op.ID = 0; op.ID < uint64(n); op.ID++ {
					if op.Kind == weft.OpSend {
						e.ok(errOf(to.Post(receives, weft.Op{Kind: weft.OpRecv, ID: op.ID, Buf: sink})))
					} else if op.Remote = far.Remote(); op.Kind == weft.OpWrite && op.ID == uint64(n-1) {
						op.Level = weft.Delivered
					}
					e.ok(errOf(from.Post(cq, op)))
				}
				if e.succeed(cq, n); op.Kind == weft.OpSend {
					e.succeed(receives, n)
				}
				e.same(op.Kind.String(), sink, all[i:i+size])
			}
		})
	}
}

func TestRegisteringHoldsUpNothingElse(t *testing.T) {
	t.Parallel()
	e, f := ownFabric(t)
	server := e.node()
	nodes, peers := e.clients(2, server)
	r, long := e.alloc(nodes[0].d, longMessage, allRights), pattern(longMessage, 1)
	e.reaches(nodes[0], server, nil)
	f.SlowRegistering(true)
	defer f.SlowRegistering(false)
	got := make([]byte, longMessage)
	calls := []<-chan error{
		start(func() error { return peers[0].Send(e.ctx, 1, long) }),
		start(func() error { return errOf(server.Recv(e.ctx, got, weft.Match{Tag: 1})) }),
		start(func() error { return e.peer(server, nodes[0]).Write(e.ctx, long, r.Remote(), 0) }),
	}
	for _, call := range calls {
		e.blocked("an operation on the heap", call)
	}
	e.reaches(nodes[1], server, []byte("another peer's"))
	e.reaches(server, nodes[1], []byte("and back"))
	f.SlowRegistering(false)
	for _, call := range calls {
		e.ok(e.await(call))
	}
	e.same("the message", got, long)
	e.same("the region", r.Bytes(), long)
}

func TestAReceiveIsCancelledWhileItsBufferIsBeingRegistered(t *testing.T) {
	t.Parallel()
	e, f := ownFabric(t)
	p := e.pair()
	from, first := e.alloc(p.da, longMessage, weft.Local).Bytes(), make([]byte, longMessage)
	copy(from, pattern(longMessage, 1))
	f.SlowRegistering(true)
	defer f.SlowRegistering(false)
	sent := start(func() error { return p.a.Send(e.ctx, from) })
	e.says(errOf(p.b.Recv(e.soon(3*moment), first)), "deadline")
	f.SlowRegistering(false)
	e.expect(p.b, from)
	e.ok(e.await(sent))
	e.same("the cancelled buffer", first, make([]byte, longMessage))
	e.eventually("nothing is lent", func() bool { return f.Stats().Exposed == 0 })
}

func TestAWithdrawnMessageLeavesItsLentBufferToTheNext(t *testing.T) {
	t.Parallel()
	e, f := ownFabric(t)
	p := e.pair()
	bufs, cq := [][]byte{e.alloc(p.db, mib, weft.Local).Bytes(), make([]byte, 8)}, p.db.NewCQ()
	f.Delay(20 * time.Millisecond)
	for _, n := range []int{1, 20} { // which share packets
		for i := range 1 + n {
			e.post(p.b, cq, weft.Op{Kind: weft.OpRecv, ID: uint64(i), Buf: append(bufs, make([]byte, 8))[min(i, 2)]})
		}
		e.says(p.a.Send(e.soon(5*time.Millisecond), make([]byte, mib)), "deadline")
		for i := range byte(1 + n) {
			e.ok(p.a.Send(e.ctx, []byte{byte(n) + i}))
		}
		if e.succeed(cq, 1+n); int(bufs[0][0]) != n || int(bufs[1][0]) != n+1 {
			e.Errorf("the first two receives got %d and %d", bufs[0][0], bufs[1][0])
		}
	}
}

func TestDestroyingAQueuePairHoldsUpNothingElse(t *testing.T) {
	t.Parallel()
	e, f := ownFabric(t)
	server := e.node()
	nodes, _ := e.clients(2, server)
	r := e.alloc(nodes[0].d, kib, allRights)
	dead, buf := e.peer(server, nodes[0]), make([]byte, kib)
	e.ok(dead.Read(e.ctx, buf, r.Remote(), 0))
	e.reaches(nodes[1], server, nil)
	f.SlowReading(true)
	f.SlowClosing(true)
	defer f.SlowClosing(false)
	read := start(func() error { return dead.Read(e.ctx, buf, r.Remote(), 0) })
	e.blocked("Read", read)
	aborted := start(func() error { dead.Abort(); return nil })
	e.eventually("the connection is reset", func() bool { return f.Stats().Resets > 0 })
	e.reaches(nodes[1], server, []byte("another peer's"))
	e.blocked("a read whose buffer the adapter still has", read)
	f.SlowClosing(false)
	e.ok(e.await(aborted))
	e.says(e.await(read), "closed")
}

func TestABurstSharesDoorbellsAndReceives(t *testing.T) {
	t.Parallel()
	e, f := ownFabric(t)
	p := e.pair()
	const n = 500
	ops, cq := make([]weft.Op, n), p.da.NewCQ()
	for i := range ops {
		ops[i] = weft.Op{Kind: weft.OpSend, ID: uint64(i), Buf: pattern(8, i), Data: uint64(i % 2)}
	}
	f.Stall(true) // so all must go without a word from the peer
	used := spent(p.a, func() { e.post(p.a, cq, ops...) })
	e.succeed(cq, n)
	if f.Stall(false); used.Doorbells != 1 || used.Requests > 2 {
		e.Errorf("%d messages took %+v", n, used)
	}
	for _, op := range ops {
		e.expect(p.b, op.Buf)
	}
}

// The simulated adapter places relaxed writes last first, and lets reads pass them.
func TestRelaxedOrderingKeepsThePromises(t *testing.T) {
	t.Parallel()
	e, _ := ownFabric(t)
	p := e.pair()
	r, cq := e.alloc(p.db, 200*kib, allRights|weft.RemoteFlush, weft.RelaxedOrdering()), p.da.NewCQ()
	model := make([]byte, 200*kib)
	for round, announce := range []func(){
		func() {
			e.ok(p.a.WriteNotify(e.ctx, nil, r.Remote(), 0, 1))
			e.ok(errOf(p.b.WaitNotice(e.ctx)))
		},
		func() { e.pass(p.a, p.b, nil) },
		func() { e.ok(p.a.Write(e.ctx, model[199*kib:], r.Remote(), 199*kib)) },
		func() { e.ok(p.a.Store64(e.ctx, r.Remote(), 199*kib, 0)) },
		func() {
			got := make([]byte, len(model))
			e.ok(p.a.Read(e.ctx, got, r.Remote(), 0))
			e.same("a read after the writes", got, model)
		},
	} {
		const n = 150
		for i := range n {
			off, b := i*37%100*kib, pattern(1+i%3*kib, round*n+i)
			copy(model[off:], b)
			e.post(p.a, cq, weft.Op{Kind: weft.OpWrite, ID: uint64(i), Buf: b, Remote: r.Remote(), Offset: int64(off)})
		}
		e.succeed(cq, n)
		announce()
		e.same(fmt.Sprint("the region in round ", round), r.Bytes(), model)
	}
	if _, key, _ := r.Remote().Raw("verbs"); key != 0 {
		e.Error("a foreign peer, which would not keep the order, has a key")
	}
}

func TestAnEndpointsPeersShareQueues(t *testing.T) {
	e, f := ownFabric(t)
	n, atOnce := 5000, 100
	if testing.Short() || stretch(1) > 1 {
		n, atOnce = 200, 10 // on a busy host, an emulated processor takes over 0.1 s for each dial
	}
	server, clients := e.node(), e.open()
	mine := func() simulated.Stats { return f.Of(0) }
	var first simulated.Stats
	var nodes []node
	var peers []*weft.Peer
	for len(peers) < n {
		batch := min(max(len(peers), 1), atOnce, n-len(peers))
		for range batch {
			nodes = append(nodes, e.nodeAt(clients, anyPort(), nil))
			peers = append(peers, e.peer(nodes[len(peers)], server))
		}
		e.together(batch, func(i int) error { return peers[len(peers)-1-i].Send(e.ctx, 0, nil) })
		for range batch {
			e.ok(errOf(server.Recv(e.ctx, nil, anything)))
		}
		if len(peers) == 1 {
			first = mine()
		}
	}
	if now := mine(); now.QueuePairs != n || now.CQs != 1 || (now.BufferBytes-first.BufferBytes)/int64(n-1) > 16*kib {
		e.Errorf("with one peer %+v, and with %d %+v", first, n, now)
	}
	// All at once are more than there are receives.
	e.together(n+1, func(i int) (err error) {
		if i < n {
			return errors.Join(peers[i].Send(e.ctx, uint64(i), pattern(9*kib, i)), errOf(nodes[i].Recv(e.ctx, make([]byte, 9*kib), anything)))
		}
		for buf := make([]byte, 9*kib); err == nil && i > 0; i-- {
			var s weft.Status
			if s, err = server.Recv(e.ctx, buf, anything); err == nil && !slices.Equal(buf, pattern(9*kib, int(s.Tag))) {
				return fmt.Errorf("the message of peer %d is damaged", s.Tag)
			} else if err == nil {
				err = s.From.Send(e.ctx, 0, buf)
			}
		}
		return err
	})
}

func TestSharedReceivesThatAreLostAreReplaced(t *testing.T) {
	t.Parallel()
	e, f := ownFabric(t)
	server := e.node()
	nodes, _ := e.clients(2, server)
	e.reaches(nodes[0], server, nil)
	for range 40 { // more than there are
		for range 30 {
			e.reaches(nodes[0], server, nil)
		}
		victim := e.nodeAt(nodes[1].d, anyPort(), nil)
		e.reaches(victim, server, nil)
		f.LoseReceives(1)
		p := e.peer(victim, server)
		e.ok(p.Send(e.ctx, 0, nil))
		<-p.Context().Done()
		_ = victim.Close() // it reports the loss
	}
	e.reaches(nodes[0], server, nil)
}

func TestAWaitForAForeignPeerEndsWhenItsSystemGoes(t *testing.T) {
	t.Parallel()
	e, f := ownFabric(t)
	f.UseIP()
	brief := peerTimeout(stretch(300 * time.Millisecond))
	conns := e.connect(e.open(brief), e.open(), &weft.ConnConfig{Wire: weft.WirePlain})
	cfg := &weft.EndpointConfig{Wire: weft.WireLibfabric}
	a, b := e.nodeAt(e.open(brief), "127.0.0.1:1001", cfg), e.nodeAt(e.open(), "127.0.0.1:1002", cfg)
	e.reaches(a, b, nil)
	waits := map[string]<-chan error{
		"Recv":        start(func() error { return errOf(conns.a.Recv(e.ctx, nil)) }),
		"a long Send": start(func() error { return e.peer(a, b).Send(e.ctx, 0, make([]byte, mib)) }),
	}
	time.Sleep(stretch(time.Second)) // a peer that is only busy may take any time
	for what, wait := range waits {
		e.blocked(what, wait)
	}
	f.Stall(true)
	for what, wait := range waits {
		e.is(what, e.await(wait), weft.ErrPeerLost)
	}
}

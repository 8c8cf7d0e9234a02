package providertest

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/weft/weft/internal/provider"
)

// equalPadded allows for the zeros that an adapter adds to private data.
func (p *pair) equalPadded(what string, got, want []byte) {
	p.Helper()
	p.equal(what, got, append(bytes.Clone(want), make([]byte, max(len(got)-len(want), 0))...))
}

func privateData(p *pair) {
	l, most := p.listen(), p.a.prov.Describe().MaxData
	for _, n := range []int{0, 1, most} {
		ask, answer := noise(n, 1), noise(n, 2)
		result := p.dial(p.ctx, l, ask)
		r := p.next(l)
		p.equalPadded("the request's data", r.Info().Data, ask)
		p.accept(r, answer, result)
		a, b := p.a.qp.Info(), p.b.qp.Info()
		p.equalPadded("the dialer's data", b.Data, ask)
		p.equalPadded("the listener's data", a.Data, answer)
		if a.Local == nil || a.Remote == nil || b.Local == nil || b.Remote == nil {
			p.Errorf("an address is missing from %+v or %+v", a, b)
		}
		if hasDevices := len(p.a.prov.Describe().Devices) > 0; hasDevices != (a.Device != "") {
			p.Errorf("the device is %q, of %v", a.Device, p.a.prov.Describe().Devices)
		}
		p.a.qp.Close()
		p.b.qp.Close()
	}
}

func tooMuchData(p *pair) {
	d := <-p.dial(p.ctx, p.listen(), noise(p.a.prov.Describe().MaxData+1<<16))
	if d.err == nil || p.ctx.Err() != nil {
		p.Errorf("Dial did not refuse the data at once: %v", d.err)
	}
}

func reject(p *pair) {
	l := p.listen()
	for _, n := range []int{0, p.a.prov.Describe().MaxData} {
		result := p.dial(p.ctx, l, nil)
		p.next(l).Reject(noise(n))
		d := <-result
		rejected, ok := errors.AsType[*provider.Rejected](d.err)
		if !ok {
			p.Fatalf("Dial returned %v, want a *Rejected", d.err)
		}
		p.equalPadded("the rejection's data", rejected.Data, noise(n))
	}
	result := p.dial(p.ctx, l, nil)
	p.accept(p.next(l), nil, result)
}

func dialNobody(p *pair) {
	l := p.listen()
	p.must(l.Close())
	d := <-p.dial(p.ctx, l, nil)
	if _, rejected := errors.AsType[*provider.Rejected](d.err); d.err == nil || rejected || p.ctx.Err() != nil {
		p.Errorf("Dial to a closed listener returned %v", d.err)
	}
}

func dialCancelled(p *pair) {
	l := p.listen()
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	result := p.dial(ctx, l, nil)
	r := p.next(l)
	cancel()
	if d := <-result; !errors.Is(d.err, context.Canceled) || d.err.Error() == context.Canceled.Error() {
		p.Fatalf("Dial returned %v, want context.Canceled and how far it got", d.err)
	}
	// The listener's side finds out, now or in Poll.
	short, stop := context.WithTimeout(p.ctx, 10*quiet())
	defer stop()
	if q, err := r.Accept(short, nil); err == nil {
		p.b.adopt(q)
		p.a.asleep, p.mayFail = true, true
		p.until("failure", func() bool { return p.b.err != nil })
	}
	if d := <-p.dial(ctx, l, nil); !errors.Is(d.err, context.Canceled) {
		p.Errorf("Dial with an ended context returned %v", d.err)
	}
	late, stop := context.WithTimeout(p.ctx, quiet())
	defer stop()
	if d := <-p.dial(late, l, nil); !errors.Is(d.err, context.DeadlineExceeded) {
		p.Errorf("Dial that nobody accepts returned %v", d.err)
	}
}

// dialSlowPeer accepts every attempt, late. Exactly one connection may survive.
func dialSlowPeer(p *pair) {
	p.opts.Retry = quiet() / 5
	l := p.listen()
	result := p.dial(p.ctx, l, nil)
	ctx, cancel := context.WithCancel(p.ctx)
	accepted := make(chan provider.QP, 64)
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			r, err := l.Next(ctx)
			if err != nil {
				return
			}
			wg.Go(func() {
				time.Sleep(2 * quiet())
				if q, err := r.Accept(ctx, nil); err == nil {
					accepted <- q
				}
			})
		}
	})
	d := <-result
	time.Sleep(4 * quiet())
	cancel()
	wg.Wait()
	close(accepted)
	p.must(d.err)
	p.a.adopt(d.qp)
	p.a.trySend(noise(8))
	p.mayFail = true
	alive := 0
	for q := range accepted {
		p.b = &end{t: p.T}
		p.b.adopt(q)
		p.until("packet or failure", func() bool { return p.b.received > 0 || p.b.err != nil })
		alive += p.b.received
	}
	if alive != 1 {
		p.Errorf("%d connections work, want 1", alive)
	}
}

func manyDialers(p *pair) {
	l := p.listen()
	var results []<-chan dialed
	var wg sync.WaitGroup
	defer wg.Wait()
	for i := range 8 {
		results = append(results, p.dial(p.ctx, l, []byte{byte(i + 1)}))
		wg.Go(func() {
			r, err := l.Next(p.ctx)
			if err == nil {
				var q provider.QP
				if q, err = r.Accept(p.ctx, r.Info().Data[:1]); err == nil {
					p.Cleanup(q.Close)
				}
			}
			if err != nil {
				p.Error(err)
			}
		})
	}
	for i, result := range results {
		d := <-result
		p.must(d.err)
		p.Cleanup(d.qp.Close)
		p.equalPadded("the echoed data", d.qp.Info().Data, []byte{byte(i + 1)})
	}
}

// silentClients needs a listener that plain sockets can reach.
func silentClients(p *pair) {
	if len(p.b.prov.Describe().Devices) > 0 {
		p.lacks(p.known.TCP, "an adapter, not the provider, meets the clients")
	}
	reports := make(chan string, 256)
	p.opts.Report = func(peer net.Addr, _ error) { reports <- peer.String() }
	l := p.listen()
	if l.Addr().Network() != "tcp" {
		p.lacks(p.known.TCP, "the listener is not on TCP")
	}
	client := func() net.Conn {
		c, err := net.Dial("tcp", l.Addr().String())
		p.must(err)
		p.Cleanup(func() { _ = c.Close() })
		return c
	}
	p.must(client().Close())
	stranger := client()
	_, err := stranger.Write(noise(600))
	p.must(err)
	select {
	case peer := <-reports:
		if peer != stranger.LocalAddr().String() {
			p.Errorf("%s was reported, want only %s", peer, stranger.LocalAddr())
		}
	case <-p.ctx.Done():
		p.Fatal("a client that spoke nonsense was not reported")
	}
	for range 200 {
		client()
	}
	result := p.dial(p.ctx, l, nil)
	p.accept(p.next(l), nil, result)
}

func listenerClose(p *pair) {
	l := p.listen()
	short, cancel := context.WithTimeout(p.ctx, time.Millisecond)
	defer cancel()
	if _, err := l.Next(short); !errors.Is(err, context.DeadlineExceeded) {
		p.Errorf("Next with nobody dialling returned %v", err)
	}
	taken := p.dial(p.ctx, l, nil)
	r := p.next(l)
	waiting := p.dial(p.ctx, l, nil)
	time.Sleep(quiet())
	p.must(l.Close())
	if d := <-waiting; d.err == nil || p.ctx.Err() != nil {
		p.Errorf("a waiting dialer was not turned away: %v", d.err)
	}
	if _, err := l.Next(p.ctx); !errors.Is(err, net.ErrClosed) {
		p.Errorf("Next after Close returned %v", err)
	}
	p.accept(r, nil, taken)

	l = p.listen()
	time.AfterFunc(quiet(), func() { _ = l.Close() })
	if _, err := l.Next(p.ctx); !errors.Is(err, net.ErrClosed) {
		p.Errorf("Next during Close returned %v", err)
	}
}

// crc checks that the ends agree, and that either side's asking is enough.
func crc(p *pair) {
	used := func(dialer, listener provider.CRC) bool {
		p.opts.CRC = listener
		l := p.listen()
		p.opts.CRC = dialer
		result := p.dial(p.ctx, l, nil)
		p.accept(p.next(l), nil, result)
		packets(p)
		if p.a.qp.Info().CRC != p.b.qp.Info().CRC {
			p.Error("the ends disagree about the checksum")
		}
		defer p.a.qp.Close()
		defer p.b.qp.Close()
		return p.a.qp.Info().CRC
	}
	if used(provider.CRCOff, provider.CRCOff) {
		p.Error("a checksum is in use that neither side asked for")
	}
	if !used(provider.CRCOn, provider.CRCOn) {
		p.lacks(p.known.CRC, "the provider has no optional checksum")
	}
	if !used(provider.CRCOn, provider.CRCOff) || !used(provider.CRCOff, provider.CRCOn) {
		p.Error("one side asked for the checksum and did not get it")
	}
}

//go:build amd64 || arm64

package netdirect

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/adapter"
	"github.com/weft/weft/internal/provider/netdirect/nd"
)

// maxAttempts bounds the attempts of one dial, each of which locks a connection's memory.
const maxAttempts = 4

// dialing is one call of Dial, for one address.
//
// A driver sends a lost request again only after seconds, and nothing tells a lost
// request from a slow server. A queue pair can be in only one request, so a further
// attempt looks like another client. A weft listener knows better, and there attempts
// race: the first to be accepted is completed, and the others are withdrawn. A foreign
// one would take them all, so it gets another only when the driver has given up.
type dialing struct {
	dev      *device
	o        provider.Options
	from     netip.Addr
	to       netip.AddrPort
	data     []byte
	attempts []*attempt // those not yet answered, oldest first
	made     int
	answers  chan *attempt
}

// attempt is one connection request.
type attempt struct {
	queue     *queue
	connector *nd.Connector
	call      *call
	cancel    context.CancelFunc
	status    nd.Status // Connect's, once it is in answers
}

// Dial tries a name's addresses until one has a route through an adapter.
func (p *netdirect) Dial(ctx context.Context, addr string, o provider.Options) (provider.QP, error) {
	p.set.Expect(o)
	addrs, err := lookup(ctx, addr)
	for _, to := range addrs {
		if to.Addr().IsUnspecified() {
			return nil, errs.New(nil, useAdapterAddress, "%s names no host, and so no adapter", addr)
		}
		d := &dialing{o: o, to: to, answers: make(chan *attempt, maxAttempts)}
		if d.from, err = p.source(to.Addr(), o.Local); err != nil {
			continue
		}
		if d.dev, err = p.deviceAt(d.from); err != nil {
			err = errs.New(nil, "", "no RDMA route to %v: %w", to.Addr(), err)
			continue
		}
		if d.data, err = d.dev.outgoing(o.Data, o); err != nil {
			return nil, err
		}
		return d.run(ctx)
	}
	return nil, err
}

// lookup is adapter.Lookup with zones as numbers, which is how drivers have them.
func lookup(ctx context.Context, addr string) ([]netip.AddrPort, error) {
	addrs, err := adapter.Lookup(ctx, addr)
	for i, a := range addrs {
		if a.Addr().Zone() == "" {
			continue
		}
		if link, err := net.InterfaceByName(a.Addr().Zone()); err == nil {
			addrs[i] = netip.AddrPortFrom(a.Addr().WithZone(strconv.Itoa(link.Index)), a.Port())
		}
	}
	return addrs, err
}

// source returns the local address to dial from.
func (p *netdirect) source(to, asked netip.Addr) (netip.Addr, error) {
	switch {
	case asked.IsValid() && !asked.IsUnspecified():
		return asked.Unmap(), nil
	case p.only.IsValid() && p.only.Is4() == to.Is4() && (p.only.IsLoopback() || !to.IsLoopback()):
		return p.only, nil
	}
	if local, _ := p.addresses(); to.IsLoopback() || slices.Contains(local, to) {
		return to, nil
	}
	from, err := nd.Route(to)
	if err != nil {
		return from, errs.New(nil, "check the address and the routes", "no route to %v: %w", to, err)
	}
	return from, nil
}

func (d *dialing) run(ctx context.Context) (provider.QP, error) {
	defer d.withdraw()
	if err := ctx.Err(); err != nil {
		return nil, errs.New(nil, "", "no connection request was made: %w", err)
	}
	var again <-chan time.Time
	interval := d.o.Retry
	err := d.attempt(ctx)
	for err == nil {
		if again == nil && interval > 0 && d.made < maxAttempts && (!d.o.Foreign || len(d.attempts) == 0) {
			again = time.After(interval)
			interval *= 2
		}
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case <-again:
			again = nil
			if failure := d.attempt(ctx); len(d.attempts) == 0 {
				err = failure
			} else if failure != nil {
				interval = 0 // those under way may yet do
			}
		case a := <-d.answers:
			oldest := a == d.attempts[0]
			d.attempts = slices.DeleteFunc(d.attempts, func(b *attempt) bool { return a == b })
			if a.status == nd.Success {
				return d.complete(ctx, a)
			}
			failure := d.refusal(a)
			a.close()
			switch lost := a.status == nd.IOTimeout || a.status == nd.Timeout; {
			case ctx.Err() != nil:
				err = ctx.Err()
			case lost && (len(d.attempts) > 0 || again != nil || interval > 0 && d.made < maxAttempts):
			case oldest:
				err = failure
			default: // the peer is there, and has an older request to answer
				again, interval = nil, 0
			}
		}
	}
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		err = errs.New(nil, checkPath, "the connection request to %v was not answered, or not yet accepted: %w", d.to, err)
	}
	return nil, err
}

// attempt makes a request, whose answer comes on d.answers.
func (d *dialing) attempt(ctx context.Context) (err error) {
	d.made++
	a, dev := &attempt{}, d.dev
	if a.queue, err = dev.newQueue(d.o); err != nil {
		return err
	}
	var s nd.Status
	if a.connector, s = dev.nd.CreateConnector(dev.file); s != nd.Success {
		a.queue.conn.Close()
		return dev.failure(s, "make a connector on")
	}
	a.call = dev.owner.port.newCall(&a.connector.Async, nil)
	if s = a.connector.Bind(netip.AddrPortFrom(d.from, 0)); s != nd.Success {
		a.close()
		return dev.failure(s, "get a port on")
	}
	ctx, a.cancel = context.WithCancel(ctx)
	d.attempts = append(d.attempts, a)
	s = a.connector.Connect(a.queue.qp, d.to, dev.readLimits(), d.data, a.call.begin())
	if d.made == 1 && d.o.Asked != nil {
		d.o.Asked()
	}
	go func() {
		defer a.cancel()
		a.status = a.call.wait(ctx, s)
		d.answers <- a
	}()
	return nil
}

func (a *attempt) close() {
	a.call.free()
	a.connector.Release()
	a.queue.conn.Close()
}

// withdraw ends the attempts that have not been answered.
func (d *dialing) withdraw() {
	for _, a := range d.attempts {
		a.cancel()
	}
	for range d.attempts {
		a := <-d.answers
		if a.status == nd.Success {
			_ = a.connector.Reject(nil) // fails if the peer has left
		}
		a.close()
	}
	d.attempts = nil
}

// refusal explains an attempt that failed.
func (d *dialing) refusal(a *attempt) error {
	if a.status == nd.ConnectionRefused {
		data, _ := a.connector.PrivateData() // none, if nothing listens
		if !d.o.Foreign && bytes.HasPrefix(data, []byte(adapter.RejectMemlock)) {
			return errs.New(errs.ErrMemlock, "run weft doctor on the peer", adapter.RejectMemlock)
		}
		if isRejection(data) {
			return &provider.Rejected{Data: d.dev.incoming(data, d.o)}
		}
	}
	return d.dev.connectError(a.status, d.to)
}

// complete answers the peer's acceptance.
func (d *dialing) complete(ctx context.Context, a *attempt) (provider.QP, error) {
	d.withdraw()
	c := a.connector
	data, reads, s := terms(c)
	if s != nd.Success {
		_ = c.Reject(nil) // fails if the peer has left
	} else {
		s = a.call.wait(ctx, c.CompleteConnect(a.call.begin()))
	}
	if s != nd.Success {
		a.close()
		if ctx.Err() != nil {
			return nil, errs.New(nil, "dial again", "the peer accepted, but the connection was not completed: %w", ctx.Err())
		}
		return nil, explain(d.dev.note(s), "the peer accepted, but the connection could not be completed")
	}
	a.call.free()
	info := provider.Info{Local: tcpAddr(netip.AddrPortFrom(d.from, 0)), Remote: tcpAddr(d.to), Data: d.dev.incoming(data, d.o)}
	return a.queue.start(c, info, min(reads.Issue, d.dev.readLimits().Issue), true), nil
}

// terms returns what the peer has sent, which is lost once the connection is made.
func terms(c *nd.Connector) (data []byte, reads nd.ReadLimits, s nd.Status) {
	if data, s = c.PrivateData(); s == nd.Success {
		reads, s = c.ReadLimits()
	}
	return data, reads, s
}

//go:build amd64 || arm64

package netdirect

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/adapter"
	"github.com/weft/weft/internal/provider/netdirect/nd"
)

const (
	// backlog bounds the requests that wait in the driver for Next.
	backlog = 1024
	// listenPause follows a failure to get a request, which may well recur.
	listenPause = 50 * time.Millisecond
)

// listener is one of the driver's for each adapter, since none of those spans two.
type listener struct {
	o        provider.Options
	addr     netip.AddrPort
	requests chan *request
	ctx      context.Context // its cause is what Next returns
	stop     context.CancelCauseFunc
	serving  sync.WaitGroup
	left     atomic.Int32 // adapters that have not gone
}

func (p *netdirect) Listen(addr string, o provider.Options) (provider.Listener, error) {
	p.set.Expect(o)
	addrs, err := lookup(context.Background(), addr)
	for _, at := range addrs {
		var l *listener
		if l, err = p.listen(at, o); err == nil {
			return l, nil
		}
	}
	return nil, err
}

// devicesAt returns the adapters that a listener's address stands for.
func (p *netdirect) devicesAt(ip netip.Addr) ([]*device, error) {
	if !ip.IsUnspecified() {
		d, err := p.deviceAt(ip)
		return []*device{d}, err
	}
	devices, err := p.usable()
	devices = slices.DeleteFunc(devices, func(d *device) bool {
		return !slices.ContainsFunc(d.addresses(), func(a netip.Addr) bool { return a.Is4() == ip.Is4() })
	})
	if len(devices) == 0 && err == nil {
		err = errs.New(nil, useAdapterAddress, "no NetworkDirect adapter has an address in the family of %v", ip)
	}
	return devices, err
}

func (p *netdirect) listen(at netip.AddrPort, o provider.Options) (*listener, error) {
	devices, err := p.devicesAt(at.Addr())
	if err != nil {
		return nil, err
	}
	l := &listener{o: o, addr: at, requests: make(chan *request)}
	sources := map[*device]*nd.Listener{}
	for _, d := range devices {
		if source, failure := l.bind(d); failure == nil {
			sources[d] = source
		} else {
			err = cmp.Or(err, failure)
		}
	}
	if len(sources) == 0 {
		return nil, err
	}
	if err != nil {
		p.env.Logger.Warn("weft: a listener does not cover every adapter", "err", err)
	}
	l.ctx, l.stop = context.WithCancelCause(context.Background())
	l.left.Store(int32(len(sources)))
	for d, source := range sources {
		l.serving.Go(func() { l.serve(d, source) })
	}
	return l, nil
}

// bind listens on one adapter. The first to succeed settles the port.
func (l *listener) bind(d *device) (*nd.Listener, error) {
	source, s := d.nd.CreateListener(d.file)
	if s != nd.Success {
		return nil, d.failure(s, "make a listener on")
	}
	var at netip.AddrPort
	if s = source.Bind(l.addr); s == nd.Success {
		s = source.Listen(backlog)
	}
	if s == nd.Success {
		at, s = source.LocalAddress()
	}
	if s != nd.Success {
		source.Release()
		return nil, d.failure(s, "listen at "+l.addr.String()+" on")
	}
	l.addr = netip.AddrPortFrom(l.addr.Addr(), at.Port())
	return source, nil
}

// serve hands one adapter's requests to Next. Releasing the source turns the rest away.
func (l *listener) serve(d *device, source *nd.Listener) {
	defer source.Release()
	call := d.owner.port.newCall(&source.Async, nil)
	defer call.free()
	for l.ctx.Err() == nil {
		switch r, s := l.take(d, source, call); {
		case s == nd.Success:
			select {
			case l.requests <- r:
			case <-l.ctx.Done():
				r.Reject(nil)
			}
		case l.ctx.Err() != nil, s == nd.ConnectionAborted: // the client left without a word
		case s == nd.DeviceRemoved:
			if err := d.failure(s, "listen on"); l.left.Add(-1) == 0 {
				l.stop(err)
			}
			return
		default:
			if l.o.Report != nil {
				l.o.Report(r.info.Remote, d.failure(s, "take a connection request from"))
			}
			select {
			case <-time.After(listenPause):
			case <-l.ctx.Done():
			}
		}
	}
}

// take waits for a request. After a failure only its addresses may be used.
func (l *listener) take(d *device, source *nd.Listener, call *call) (r *request, s nd.Status) {
	r = &request{dev: d, o: l.o, info: provider.Info{Local: l.Addr(), Remote: &net.TCPAddr{}, Device: d.name}}
	if r.connector, s = d.nd.CreateConnector(d.file); s != nd.Success {
		return r, s
	}
	c := r.connector
	if s = call.wait(l.ctx, source.NextRequest(c, call.begin())); s != nd.Success {
		c.Release()
		return r, s
	}
	describeEnds(c, &r.info)
	if r.info.Data, r.reads, s = terms(c); s != nd.Success {
		r.Reject(nil)
	}
	r.info.Data = d.incoming(r.info.Data, l.o)
	return r, s
}

func (l *listener) Next(ctx context.Context) (provider.Request, error) {
	select {
	case r := <-l.requests:
		return r, nil
	case <-l.ctx.Done():
		return nil, context.Cause(l.ctx)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l *listener) Addr() net.Addr { return tcpAddr(l.addr) }

func (l *listener) Close() error {
	l.stop(net.ErrClosed)
	l.serving.Wait()
	return nil
}

type request struct {
	dev       *device
	connector *nd.Connector
	o         provider.Options
	info      provider.Info
	reads     nd.ReadLimits // what the client's terms allow
}

func (r *request) Info() provider.Info { return r.info }

func (r *request) Resize(maxPacket int) { r.o.MaxPacket = maxPacket }

func (r *request) Reject(data []byte) {
	_ = r.connector.Reject(r.dev.rejection(data, r.o)) // fails if the client has left
	r.connector.Release()
}

func (r *request) Accept(ctx context.Context, data []byte) (provider.QP, error) {
	d, c := r.dev, r.connector
	var q *queue
	data, err := d.outgoing(data, r.o)
	if err == nil {
		q, err = d.newQueue(r.o)
	}
	if errors.Is(err, errs.ErrMemlock) {
		r.Reject([]byte(adapter.RejectMemlock))
		return nil, err
	} else if err != nil {
		r.Reject(nil)
		return nil, err
	}
	// A driver may fail an Accept that asks for reads where the client offered none.
	reads := d.readLimits()
	reads.Serve, reads.Issue = min(reads.Serve, r.reads.Serve), min(reads.Issue, r.reads.Issue)
	call := d.owner.port.newCall(&c.Async, nil)
	s := call.wait(ctx, c.Accept(q.qp, reads, data, call.begin()))
	call.free()
	if s == nd.Success {
		return q.start(c, r.info, reads.Issue, false), nil
	}
	c.Release()
	q.conn.Close()
	switch {
	case ctx.Err() != nil:
		return nil, errs.New(nil, "check that packets reach the client", "the client did not confirm the connection: %w", ctx.Err())
	case s == nd.ConnectionRefused: // the client's own Reject
		s = nd.ConnectionAborted
	}
	return nil, d.failure(s, "accept the client on")
}

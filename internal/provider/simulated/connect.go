package simulated

import (
	"context"
	"net"
	"net/netip"
	"strconv"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
)

const backlog = 128

type address int

func (address) Network() string  { return "simulated" }
func (a address) String() string { return deviceName + "/" + strconv.Itoa(int(a)) }

func (f *Fabric) newAddress() net.Addr {
	if f.lastPort++; f.ip {
		return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: f.lastPort}
	}
	return address(f.lastPort)
}

type listener struct {
	adapter *adapter
	addr    net.Addr
	opts    provider.Options
	queue   chan *request
	closed  chan struct{}
}

// request is a Dial in progress. The fabric's lock guards its outcome.
type request struct {
	l       *listener
	dialer  *adapter
	from    net.Addr
	opts    provider.Options
	taker   provider.Options // the listener's
	decided chan struct{}
	qp      provider.QP
	err     error
}

func (a *adapter) Listen(addr string, o provider.Options) (provider.Listener, error) {
	a.f.mu.Lock()
	defer a.f.mu.Unlock()
	l := &listener{adapter: a, addr: a.f.newAddress(), opts: o,
		queue: make(chan *request, backlog), closed: make(chan struct{})}
	if at, err := netip.ParseAddrPort(addr); err == nil && a.f.ip && at.Port() != 0 {
		l.addr = net.TCPAddrFromAddrPort(at)
	}
	a.f.listeners[l.addr.String()] = l
	return l, nil
}

func (l *listener) Addr() net.Addr { return l.addr }

func (l *listener) Next(ctx context.Context) (provider.Request, error) {
	if isClosed(l.closed) {
		return nil, net.ErrClosed
	}
	select {
	case r := <-l.queue:
		return r, nil
	case <-l.closed:
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l *listener) Close() error {
	f := l.adapter.f
	f.mu.Lock()
	defer f.mu.Unlock()
	if !isClosed(l.closed) {
		close(l.closed)
		delete(f.listeners, l.addr.String())
	}
	for {
		select {
		case r := <-l.queue:
			r.decide(nil, refused(l.addr.String()))
		default:
			return nil
		}
	}
}

func refused(addr string) error {
	return errs.New(nil, "check the address", "nothing takes connections at %s", addr)
}

func (a *adapter) Dial(ctx context.Context, addr string, o provider.Options) (provider.QP, error) {
	if len(o.Data) > maxData {
		return nil, tooMuchData(o.Data)
	}
	if err := ctx.Err(); err != nil {
		return nil, errs.New(nil, "", "before asking %s: %w", addr, err)
	}
	r, err := a.ask(addr, o)
	if err != nil {
		return nil, err
	}
	select {
	case <-r.decided:
	case <-ctx.Done():
		a.f.mu.Lock()
		r.decide(nil, errs.New(nil, "check that the peer accepts", "%s did not answer the request: %w", addr, ctx.Err()))
		a.f.mu.Unlock()
	}
	return r.qp, r.err
}

func (a *adapter) ask(addr string, o provider.Options) (*request, error) {
	f := a.f
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.dialErr != nil {
		return nil, f.dialErr
	}
	l := f.listeners[addr]
	if l == nil || len(l.queue) == backlog {
		return nil, refused(addr)
	}
	o.Data = pad(o.Data)
	r := &request{l: l, dialer: a, from: f.newAddress(), opts: o, taker: l.opts, decided: make(chan struct{})}
	l.queue <- r
	return r, nil
}

// decide keeps the first outcome.
func (r *request) decide(q provider.QP, err error) {
	if !isClosed(r.decided) {
		r.qp, r.err = q, err
		close(r.decided)
	}
}

func (r *request) Info() provider.Info {
	return provider.Info{Local: r.l.addr, Remote: r.from, Data: r.opts.Data, Device: deviceName}
}

func (r *request) Resize(maxPacket int) { r.taker.MaxPacket = maxPacket }

func (r *request) Accept(_ context.Context, data []byte) (provider.QP, error) {
	f := r.dialer.f
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(data) > maxData {
		r.decide(nil, refused(r.l.addr.String()))
		return nil, tooMuchData(data)
	}
	if isClosed(r.decided) {
		return nil, errs.New(errs.ErrPeerLost, "", "the peer gave up before it was accepted")
	}
	near := newQP(r.l.adapter, r.Info(), r.taker)
	far := newQP(r.dialer, provider.Info{Local: r.from, Remote: r.l.addr, Data: pad(data), Device: deviceName}, r.opts)
	near.peer, far.peer = far, near
	if h := r.dialer.host; h != nil {
		far.path, near.path = h.PathsTo(r.l.adapter.host)
	}
	go near.run()
	go far.run()
	r.decide(far, nil)
	return near, nil
}

func (r *request) Reject(data []byte) {
	require(len(data) <= maxData, "Reject with more than MaxData bytes")
	r.dialer.f.mu.Lock()
	defer r.dialer.f.mu.Unlock()
	r.decide(nil, &provider.Rejected{Data: pad(data)})
}

func pad(data []byte) []byte {
	p := make([]byte, maxData)
	copy(p, data)
	return p
}

func tooMuchData(data []byte) error {
	return errs.New(errs.ErrRange, "send less", "%d bytes of private data, where %d fit", len(data), maxData)
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

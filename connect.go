package weft

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/wire/native"
	"github.com/weft/weft/internal/wire/plain"
)

// Wire is the protocol spoken on a connection. Both ends must choose the same.
type Wire int

const (
	// WireWeft is for two weft programs, and keeps all of weft's promises.
	WireWeft Wire = iota
	// WirePlain is a bare queue pair, for rping, librpma or any verbs program. It
	// has messages, writes and reads, and adds nothing of its own to them.
	WirePlain
	// WireLibfabric is for libfabric programs: a Conn speaks the verbs provider's
	// FI_EP_MSG, and an Endpoint speaks verbs;ofi_rxm.
	WireLibfabric
)

// protocols has what a Conn speaks on each wire.
var protocols = [...]wire.Protocol{WireWeft: native.Protocol{}, WirePlain: plain.Verbs, WireLibfabric: plain.Libfabric}

func wireOf(m handshake.Method) Wire {
	return Wire(slices.IndexFunc(protocols[:], func(p wire.Protocol) bool { return p.Method() == m }))
}

func (w Wire) String() string {
	switch w {
	case WireWeft:
		return "weft"
	case WirePlain:
		return "plain"
	case WireLibfabric:
		return "libfabric"
	}
	return fmt.Sprintf("Wire(%d)", int(w))
}

// CRC says whether to ask for iWARP's checksum. It is used if either end asks.
type CRC int

const (
	// CRCAuto asks between weft programs, unless they are on one machine.
	CRCAuto CRC = iota
	// CRCOn always asks.
	CRCOn
	// CRCOff never asks.
	CRCOff
)

const defaultDialTimeout = 10 * time.Second

// ConnConfig configures Dial or Listen. Nil and the zero value work.
type ConnConfig struct {
	Wire Wire
	// Data is private data for the peer, which finds it in ConnInfo.PeerData: up to
	// 4096 bytes on WireWeft; on WirePlain 251 over iwarp and 56 on an adapter; 55
	// on WireLibfabric. Dial and Listen copy it.
	Data []byte
	// DialTimeout limits Dial, as its context does. The default is 10 s.
	DialTimeout time.Duration
	// RetryInterval is how long Dial waits for a sign of the peer before it races
	// another attempt; it doubles each time. The default is 250 ms, and a negative
	// value makes one attempt only.
	RetryInterval time.Duration
	CRC           CRC
	// Receives and MaxMessage are the number and size of the receives that an
	// adapter keeps posted on WirePlain and WireLibfabric, from before it connects.
	// Over iwarp only MaxMessage matters. Zero leaves them to the provider; see
	// ConnInfo.MaxMessage.
	Receives, MaxMessage int
}

func (c *ConnConfig) options() (handshake.Options, error) {
	o := handshake.Options{Options: provider.Options{
		Foreign: c.Wire != WireWeft, Data: bytes.Clone(c.Data), CRC: provider.CRC(c.CRC),
		Retry: max(cmp.Or(c.RetryInterval, 250*time.Millisecond), 0),
	}}
	if o.Foreign {
		o.Receives, o.MaxPacket = c.Receives, c.MaxMessage
	}
	var bad string
	switch {
	case c.Wire < WireWeft || c.Wire > WireLibfabric:
		bad = "Wire is unknown"
	case c.CRC < CRCAuto || c.CRC > CRCOff:
		bad = "CRC is unknown"
	case c.DialTimeout < 0:
		bad = "DialTimeout is negative"
	case c.Receives < 0:
		bad = "Receives is negative"
	case c.MaxMessage < 0:
		bad = "MaxMessage is negative"
	default:
		o.Method = protocols[c.Wire].Method()
		return o, nil
	}
	return o, errs.New(ErrRange, "leave it zero for the default", "ConnConfig.%s", bad)
}

// Dial connects to the listener at addr, which is "host:port". It returns when
// the listener's program has accepted the connection.
func (d *Domain) Dial(ctx context.Context, addr string, cfg *ConnConfig) (*Conn, error) {
	cfg = cmp.Or(cfg, &ConnConfig{})
	o, err := cfg.options()
	if err != nil {
		return nil, &errs.OpError{Op: "dial", Peer: addr, Err: err}
	}
	if err := d.enter("dial"); err != nil {
		return nil, err
	}
	defer d.busy.Done()
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(cfg.DialTimeout, defaultDialTimeout))
	defer cancel()
	defer context.AfterFunc(d.ctx, cancel)()
	l, err := d.host.Dial(ctx, addr, protocols[cfg.Wire], o)
	if err != nil {
		if d.ctx.Err() != nil {
			err = &errs.OpError{Op: "dial", Peer: addr, Err: link.ErrHostClosed}
		}
		return nil, err
	}
	return &Conn{l}, nil
}

// Listener accepts connections.
type Listener struct {
	d       *Domain
	ln      *handshake.Listener
	closing sync.Once
}

// Listen listens on addr, which is "host:port". Port 0 picks a free port, and an
// empty host means every address of the machine.
func (d *Domain) Listen(addr string, cfg *ConnConfig) (*Listener, error) {
	o, err := cmp.Or(cfg, &ConnConfig{}).options()
	if err != nil {
		return nil, &errs.OpError{Op: "listen on " + addr, Err: err}
	}
	if err := d.enter("listen on " + addr); err != nil {
		return nil, err
	}
	defer d.busy.Done()
	ln, err := d.host.Listen(addr, o)
	if err != nil {
		return nil, err
	}
	l := &Listener{d: d, ln: ln}
	d.adopt(l)
	return l, nil
}

// Accept waits for a connection, and answers it with ConnConfig.Data. A client
// that fails to connect is logged as a warning, and is no error here.
func (l *Listener) Accept(ctx context.Context) (*Conn, error) { return l.AcceptFunc(ctx, nil) }

// AcceptFunc is Accept with a say: f sees each client and returns private data
// for it, or an error. The client's Dial then fails with ErrRejected and that
// error's text, and AcceptFunc waits for the next client.
func (l *Listener) AcceptFunc(ctx context.Context, f func(ConnInfo) (reply []byte, reject error)) (*Conn, error) {
	var decide handshake.Decide
	if f != nil {
		decide = func(i handshake.Info) ([]byte, error) { return f(connInfo(i)) }
	}
	t, err := l.ln.Accept(ctx, decide)
	if err != nil {
		return nil, &errs.OpError{Op: "accept on " + l.Addr().String(), Err: err}
	}
	c, err := l.d.host.Connect(protocols[wireOf(t.Info.Wire)], t)
	if err != nil {
		return nil, &errs.OpError{Op: "accept on " + l.Addr().String(), Err: err}
	}
	return &Conn{c}, nil
}

// Addr returns the address that the listener listens on.
func (l *Listener) Addr() net.Addr { return l.ln.Addr() }

// Close stops listening. Accepted connections stay open.
func (l *Listener) Close() (err error) {
	l.closing.Do(func() {
		err = l.ln.Close()
		l.d.disown(l)
	})
	return err
}

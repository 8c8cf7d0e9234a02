package limits

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/weft/weft"
)

func (e *env) endpoint(d *weft.Domain, cfg *weft.EndpointConfig) *weft.Endpoint {
	ep, err := d.Endpoint(anyPort, cfg)
	e.ok(err)
	return ep
}

func (e *env) peer(from, to *weft.Endpoint) *weft.Peer {
	p, err := from.Peer(to.Addr().String())
	e.ok(err)
	return p
}

func TestPeers(t *testing.T) {
	each(t, func(e *env) {
		d := e.open()
		small := e.endpoint(d, &weft.EndpointConfig{MaxBuffered: 4 * 64 * kib})
		for range 4 {
			e.ok(e.peer(e.endpoint(d, nil), small).Send(e.ctx, 0, nil))
		}
		e.refused(weft.ErrRejected, "MaxBuffered", func() error { return e.peer(e.endpoint(d, nil), small).Send(e.ctx, 0, nil) })
		e.refused(weft.ErrFull, "MaxBuffered", func() error { return e.peer(small, e.endpoint(d, nil)).Send(e.ctx, 0, nil) })
	})
}

func TestDepartedPeers(t *testing.T) {
	if testing.Short() {
		t.Skip("it makes thousands of connections")
	}
	const limit, charge = 16 * mib, 16 * kib
	each(t, func(e *env) {
		cfg := e.config()
		cfg.CloseTimeout = patience
		d, err := weft.Open(cfg)
		e.ok(err)
		defer func() { e.ok(d.Close()) }()
		server, left := e.endpoint(e.open(), &weft.EndpointConfig{MaxBuffered: limit}), 0
		leave := func() error {
			ctx, cancel := context.WithTimeout(e.ctx, quick) // which a slow refusal would miss
			defer cancel()
			client := e.endpoint(d, nil)
			return errors.Join(e.peer(client, server).Send(ctx, uint64(left), nil), client.Close())
		}
		before := heap()
		for err = leave(); err == nil; err = leave() {
			if left++; left > limit/charge {
				e.Fatalf("%d peers have each left a message", left)
			}
		}
		e.refused(weft.ErrRejected, "MaxBuffered", func() error { return err })
		if grown := heap() - before; left < limit/charge/2 || grown > limit {
			e.Errorf("%d departed peers took %d bytes", left, grown)
		}
		for tag := range left {
			e.ok(errOf(server.Recv(e.ctx, nil, weft.Match{Tag: uint64(tag)})))
		}
		e.ok(leave())
	})
}

func TestPostedReceivesOfAnEndpoint(t *testing.T) {
	e := newEnv(t, "iwarp")
	d := e.open()
	e.fill(e.endpoint(d, nil), d.NewCQ(), weft.Op{Kind: weft.OpRecv}, 131072, "131072")
}

func TestUnmatchedBytes(t *testing.T) {
	e := newEnv(t, "iwarp")
	d := e.open()
	from, to := e.endpoint(d, nil), e.endpoint(d, nil)
	const limit = mib / (4 * kib)
	ops := slices.Repeat([]weft.Op{{Kind: weft.OpSend, Tag: 1, Buf: make([]byte, 4*kib-224)}}, limit+1)
	ops[limit].Tag = 2
	e.ok(errOf(e.peer(from, to).Post(d.NewCQ(), ops...)))
	buf := make([]byte, 4*kib)
	e.refused(weft.ErrFull, "MaxBuffered", func() error { return errOf(to.Recv(e.ctx, buf, weft.Match{Tag: 2})) })
	for _, op := range ops {
		e.ok(errOf(to.Recv(e.ctx, buf, weft.Match{Tag: op.Tag})))
	}
}

package promises

import (
	"context"
	"testing"

	"github.com/weft/weft"
)

// doer is a Conn, a Peer or an Endpoint.
type doer interface {
	poster
	Do(context.Context, weft.Op) (weft.Completion, error)
}

// sides is a client and a server, for what a Conn and a Peer do alike. The server takes from
// in, and sends on back.
type sides struct {
	da, db           *weft.Domain
	client, in, back doer
	callFunc         func(request []byte, answer func(int) []byte) (int, error)
	closeServer      func() error
	stats            func() weft.Stats // the server's
}

func (e *env) connSides(settings ...setting) sides {
	p := e.pair(settings...)
	return sides{p.da, p.db, p.a, p.b, p.b, func(request []byte, answer func(int) []byte) (int, error) {
		return p.a.CallFunc(e.ctx, request, answer)
	}, p.b.Close, p.b.Stats}
}

func (e *env) sidesOf(c couple) sides {
	return sides{c.a.d, c.b.d, c.toB, c.b, c.toA, func(request []byte, answer func(int) []byte) (int, error) {
		return c.toB.CallFunc(e.ctx, 0, request, answer)
	}, c.b.Close, c.toA.Stats}
}

// eachSides runs f on every provider, on a Conn and between endpoints. Their window is fixed,
// so that longMessage waits for its receive on any path.
func eachSides(t *testing.T, f func(*env, sides)) {
	each(t, func(e *env) {
		e.run("Conn", func(e *env) { f(e, e.connSides(maxBuffered(mib))) })
		e.run("Peer", func(e *env) { f(e, e.sidesOf(e.couple(maxBuffered(mib)))) })
	})
}

func (e *env) do(d doer, op weft.Op) weft.Completion {
	e.Helper()
	c, err := d.Do(e.ctx, op)
	e.ok(err)
	return c
}

func (e *env) begin(ctx context.Context, d doer, op weft.Op) <-chan error {
	return start(func() error { return errOf(d.Do(ctx, op)) })
}

// works checks that messages go both ways, and that none was left over.
func (e *env) works(s sides) {
	e.Helper()
	buf := make([]byte, 16)
	e.do(s.client, weft.Op{Kind: weft.OpSend, Buf: []byte("there")})
	e.same("message", buf[:e.do(s.in, weft.Op{Kind: weft.OpRecv, Buf: buf}).N], []byte("there"))
	e.do(s.back, weft.Op{Kind: weft.OpSend, Buf: []byte("and back")})
	e.same("message", buf[:e.do(s.client, weft.Op{Kind: weft.OpRecv, Buf: buf}).N], []byte("and back"))
}

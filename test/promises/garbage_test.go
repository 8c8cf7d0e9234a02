package promises

import (
	"net"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/weft/weft"
)

// collected waits until the garbage collector has taken what p points to. That can take a
// heartbeat, since the runtime may keep a stopped timer until it would have fired.
func collected[T any](e *env, what string, p weak.Pointer[T]) {
	e.Helper()
	e.eventually(what+" is collected", func() bool {
		runtime.GC()
		time.Sleep(moment)
		return p.Value() == nil
	})
}

func TestASenderThatDiesWhileItsMessageIsClaimedIsForgotten(t *testing.T) {
	// Each calls die while the message is claimed.
	claims := map[string]func(e *env, server node, die func()){
		"OpClaim": func(e *env, server node, die func()) {
			take := weft.Op{Kind: weft.OpDiscard, Ref: e.do(server, weft.Op{Kind: weft.OpClaim}).Ref}
			die()
			e.says(errOf(server.Do(e.ctx, take)), "lost with its connection")
		},
		"OpClaim, and no more": func(e *env, server node, die func()) {
			e.do(server, weft.Op{Kind: weft.OpClaim})
			die()
		},
		"RecvFunc": func(e *env, server node, die func()) {
			other := e.node()
			_, err := server.RecvFunc(e.ctx, func(size int) []byte {
				if size > 0 {
					die()
					e.ok(e.peer(other, server).Send(e.ctx, 0, nil))
				}
				return make([]byte, size)
			}, anything)
			e.ok(err)
		},
	}
	alone(t, func(e *env) {
		for name, claim := range claims {
			e.run(name, func(e *env) {
				server, client := e.node(maxBuffered(mib)), e.node(maxBuffered(mib))
				// Records are made in batches, and a message that waits keeps its whole batch alive.
				to := e.peer(client, server)
				for tag := range uint64(4) {
					e.ok(to.Send(e.ctx, 4-tag, nil))
				}
				from := weak.Make(e.do(server, weft.Op{Kind: weft.OpPeek, Tag: 1}).From)
				for tag := range uint64(4) {
					e.do(server, weft.Op{Kind: weft.OpRecv, Tag: 4 - tag})
				}
				sent := e.begin(e.ctx, to, weft.Op{Kind: weft.OpSend, Buf: make([]byte, longMessage)})
				claim(e, server, func() {
					link := from.Value().Context()
					to.Abort()
					e.is("the send", e.await(sent), net.ErrClosed)
					<-link.Done()
					from.Value().Abort()
				})
				collected(e, "the sender", from)
			})
		}
	})
}

func TestAConnectionLetsGoOfTheProgramsMemory(t *testing.T) {
	ends := map[string]func(*env, pair){
		"open":    func(*env, pair) {},
		"closed":  func(e *env, p pair) { e.ok(p.a.Close()); e.ok(p.b.Close()) },
		"aborted": func(_ *env, p pair) { p.b.Abort() },
		"lost":    func(e *env, p pair) { p.a.Abort(); <-p.b.Context().Done() },
	}
	alone(t, func(e *env) {
		for name, end := range ends {
			e.run(name, func(e *env) {
				p := e.pair()
				r := e.region(p.db, "register", mib)
				local, received := make([]byte, mib), make([]byte, mib)
				gone := map[string]weak.Pointer[byte]{"the region": weak.Make(&r.Bytes()[0]), "the source": weak.Make(&local[0]), "the receive's buffer": weak.Make(&received[0])}
				for _, size := range []int{mib, 8} {
					sent := start(func() error { return p.a.Send(e.ctx, local[:size]) })
					e.ok(errOf(p.b.Recv(e.ctx, received)))
					e.ok(e.await(sent))
					e.ok(p.a.Write(e.ctx, local[:size], r.Remote(), 0))
					e.ok(p.a.Read(e.ctx, local[:size], r.Remote(), 0))
				}
				e.ok(errOf(p.a.FetchAdd(e.ctx, r.Remote(), 0, 1)))
				end(e, p)
				e.ok(r.Close())
				for what, w := range gone {
					collected(e, what, w)
				}
				runtime.KeepAlive(p)
			})
		}
	})
}

func TestAnEndedConnectionKeepsNoOtherAlive(t *testing.T) {
	alone(t, func(e *env) {
		server := e.node()
		meet := func() *weft.Peer {
			e.ok(e.peer(e.node(), server).Send(e.ctx, 0, nil))
			return e.do(server, weft.Op{Kind: weft.OpRecv}).From
		}
		older, kept := meet(), meet()
		kept.Abort()
		older.Abort()
		collected(e, "the older peer", weak.Make(older))
		runtime.KeepAlive(kept)
	})
}

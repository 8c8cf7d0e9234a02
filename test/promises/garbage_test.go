package promises

import (
	"errors"
	"net"
	"runtime"
	"sync"
	"testing"
	"time"
	"weak"

	"github.com/weft/weft"
)

// beating has heartbeats come often enough for collected.
func beating(c *weft.Config) { c.PeerTimeout = stretch(10 * time.Second) }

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
				server, client := e.node(maxBuffered(mib), beating), e.node(maxBuffered(mib))
				to := e.peer(client, server)
				e.ok(to.Send(e.ctx, 0, nil))
				from := weak.Make(e.do(server, weft.Op{Kind: weft.OpRecv}).From)
				sent := e.begin(e.ctx, to, weft.Op{Kind: weft.OpSend, Buf: make([]byte, longMessage)})
				claim(e, server, func() {
					p := from.Value()
					link := p.Context()
					to.Abort()
					e.is("the send", e.await(sent), net.ErrClosed)
					<-link.Done()
					p.Abort()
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
		server := e.node(beating)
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

func TestAnEndedConnectionKeepsNothingOfItsBlockedSenders(t *testing.T) {
	const callers = 1000
	alone(t, func(e *env) {
		msg := make([]byte, longMessage)
		strand := func() pair {
			p := e.pair(maxBuffered(mib), beating)
			var begun, ended sync.WaitGroup
			begun.Add(callers)
			ended.Add(callers)
			for range callers {
				go func() {
					defer ended.Done()
					begun.Done()
					if p.a.Send(e.ctx, msg) == nil {
						e.Error("a send that nobody received has succeeded")
					}
				}()
			}
			begun.Wait()
			time.Sleep(moment)
			p.a.Abort()
			p.b.Abort()
			ended.Wait()
			return p
		}
		first := strand() // the runtime keeps these goroutines for the next
		heap := liveHeap()
		second := strand()
		e.eventually("their operations are freed", func() bool { time.Sleep(moment); return liveHeap()-heap < 2*heapNoise })
		runtime.KeepAlive(first) // freeing it would hide what the second keeps
		runtime.KeepAlive(second)
	})
}

func TestMessagesFromDeadPeersStayWithinTheCap(t *testing.T) {
	const each = 16 * kib
	limit := scale(64, 16) * each
	alone(t, func(e *env) {
		server, d := e.nodeAt(e.open(beating), anyPort(), &weft.EndpointConfig{MaxBuffered: limit}), e.open(beating)
		leave := func() error {
			client := e.nodeAt(d, anyPort(), nil)
			return errors.Join(e.peer(client, server).Send(e.ctx, 0, nil), client.Close())
		}
		e.ok(leave())
		heap, n := liveHeap(), 1
		for ; leave() == nil; n++ {
			if n > limit/each {
				e.Fatalf("%d peers have each left a message", n)
			}
		}
		if n < limit/each/4 {
			e.Fatalf("there was room for only %d", n)
		}
		e.eventually("the heap is within the cap", func() bool { time.Sleep(moment); return liveHeap()-heap < limit+heapNoise })
		for range n {
			e.do(server, weft.Op{Kind: weft.OpRecv})
		}
		e.ok(leave())
	})
}

func TestAMessageOutlastsAPanicInItsCallback(t *testing.T) {
	each(t, func(e *env) {
		p := e.pair(maxBuffered(mib))
		panics := func(f func(pick func(int) []byte)) {
			defer func() {
				if recover() == nil {
					e.Error("the callback was not called")
				}
			}()
			f(func(int) []byte { panic("no buffer") })
		}
		for _, size := range []int{10, longMessage} {
			msg := pattern(size, 1)
			sent := e.begin(e.ctx, p.a, weft.Op{Kind: weft.OpSend, Buf: msg})
			panics(func(pick func(int) []byte) { _, _ = p.b.RecvFunc(e.ctx, pick) })
			e.expect(p.b, msg)
			e.ok(e.await(sent))

			// Nobody else can take an answer, but its sender is not left waiting.
			answered := start(func() error {
				c, err := p.b.Do(e.ctx, weft.Op{Kind: weft.OpRecv})
				if err == nil {
					_, err = p.b.Do(e.ctx, answerOp(c.Ref, msg))
				}
				return err
			})
			panics(func(pick func(int) []byte) { _, _ = p.a.CallFunc(e.ctx, nil, pick) })
			e.ok(e.await(answered))
		}
		e.usable(p)
	})
}

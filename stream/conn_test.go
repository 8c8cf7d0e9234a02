package stream

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/allocs"
)

func TestConn(t *testing.T) {
	each(t, func(e env) {
		d, ln := e.open(), e.listen(e.open(), nil)
		nettest.TestConn(e.T, func() (a, b net.Conn, stop func(), err error) {
			if a, err = Dial(e.Context(), d, ln.Addr().String(), patient); err == nil {
				b, err = ln.Accept()
			}
			return a, b, func() { _, _ = a.Close(), b.Close() }, err
		})
	})
}

// Both sides give up at random moments, in the middle of pieces of every size, and
// go by the counts. The smallest window makes most writes wait.
func TestTimeoutsLoseAndRepeatNothing(t *testing.T) {
	each(t, func(e env) {
		for _, window := range []int{64 << 10, 0} {
			a, b := e.pair(func(c *weft.Config) { c.MaxBuffered = window })
			want := pattern(4<<20, window)
			got := make([]byte, len(want))
			move := func(seed uint64, buf []byte, limit func(time.Time) error, op func([]byte) (int, error)) <-chan error {
				return start(func() error {
					r := rand.New(rand.NewPCG(seed, 0))
					for len(buf) > 0 {
						deadline := time.Now().Add(time.Duration(r.IntN(1 << r.IntN(22))))
						if err := limit(deadline); err != nil {
							return err
						}
						n, err := op(buf[:min(len(buf), 1+r.IntN(1<<r.IntN(20)))])
						if buf = buf[n:]; err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
							return err
						}
					}
					return nil
				})
			}
			wrote, read := move(1, want, a.SetWriteDeadline, a.Write), move(2, got, b.SetReadDeadline, b.Read)
			e.ok(e.await(wrote))
			e.ok(a.Close())
			e.ok(e.await(read))
			if !bytes.Equal(got, want) {
				e.Fatal("the bytes read are not those written")
			}
			e.ok(b.SetDeadline(time.Time{}))
			e.expectEOF(b)
		}
	})
}

func TestFullPeerBlocksAndCountsAreTrue(t *testing.T) {
	each(t, func(e env) {
		a, b := e.pair()
		sent := e.fill(a, b)
		more := pattern(1<<20, 2)
		wrote := write(a, more)
		e.expect(b, append(sent, more...))
		e.ok(e.await(wrote))
	})
}

func TestBothWriteBeforeReading(t *testing.T) {
	each(t, func(e env) {
		// More bytes than weft buffers, and then more messages.
		for _, c := range []struct{ total, piece int }{{2 << 20, 2 << 20}, {60_000, 10}} {
			a, b := e.pair()
			data := pattern(c.total, 3)
			pipeline := func(to *Conn) <-chan error {
				return start(func() (err error) {
					for rest := data; len(rest) > 0 && err == nil; rest = rest[c.piece:] {
						_, err = to.Write(rest[:c.piece])
					}
					return err
				})
			}
			fromA, fromB := pipeline(a), pipeline(b)
			e.ok(e.await(fromA))
			e.ok(e.await(fromB))
			e.expect(a, data)
			e.expect(b, data)
		}
	})
}

func TestReadTakesOverAfterALull(t *testing.T) {
	each(t, func(e env) {
		a, b := e.pair()
		for i := range 3 {
			data := pattern(5000, i)
			e.ok(e.await(write(a, data)))
			e.expect(b, data[:1])
			e.eventually("absorb has the reader's place", func() bool {
				free := b.reading.TryLock()
				if free {
					b.reading.Unlock()
					b.watchLull()
				}
				return !free
			})
			e.expect(b, data[1:])
		}
	})
}

func TestConcurrentWritesDoNotMix(t *testing.T) {
	each(t, func(e env) {
		const writers, size = 4, 3*maxPiece + 1
		a, b := e.pair()
		var wrote []<-chan error
		for i := range writers {
			wrote = append(wrote, write(a, bytes.Repeat([]byte{byte(i)}, size)))
		}
		got := make([]byte, size)
		for range writers {
			_, err := io.ReadFull(b, got)
			e.ok(err)
			if bytes.Count(got, got[:1]) != size {
				e.Fatal("two writes were mixed")
			}
		}
		for _, done := range wrote {
			e.ok(e.await(done))
		}
	})
}

func TestEmptyCallsAreNotTheEnd(t *testing.T) {
	each(t, func(e env) {
		a, b := e.pair()
		e.ok(e.await(write(a, nil)))
		if n, err := b.Read(nil); n != 0 || err != nil {
			e.Fatalf("an empty Read gave %d, %v", n, err)
		}
		e.ok(e.await(write(a, []byte("x"))))
		e.expect(b, []byte("x"))
	})
}

func TestStatsCountTheBytes(t *testing.T) {
	e := overTCP(t)
	a, b := e.pair()
	data := pattern(300_000, 6)
	e.ok(e.await(write(a, data)))
	e.expect(b, data)
	if sent, got := a.Stats().Sends, b.Stats().Receives; sent != got || sent.Bytes != uint64(len(data)) {
		e.Errorf("%d bytes were counted as %+v sent and %+v received", len(data), sent, got)
	}
}

func TestDeadlineCanBeMoved(t *testing.T) {
	e := overTCP(t)
	a, b := e.pair()
	e.ok(b.SetReadDeadline(time.Now().Add(time.Millisecond)))
	e.ok(b.SetReadDeadline(time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)))
	read := readOne(b)
	e.blocked(read)
	e.ok(b.SetReadDeadline(time.Now().Add(time.Millisecond).Round(0))) // on the wall clock
	e.is("read", e.await(read), os.ErrDeadlineExceeded)

	// As with TCP, a deadline that has passed comes before data that has arrived.
	e.ok(e.await(write(a, []byte("ab"))))
	e.ok(b.SetReadDeadline(time.Time{}))
	e.expect(b, []byte("a"))
	e.ok(b.SetReadDeadline(longAgo))
	e.is("read", e.await(readOne(b)), os.ErrDeadlineExceeded)
	e.ok(b.SetReadDeadline(time.Time{}))
	e.expect(b, []byte("b"))
}

func TestCloseWrite(t *testing.T) {
	each(t, func(e env) {
		a, b := e.pair()
		sent := e.fill(a, b)
		stuck := start(func() error {
			n, err := a.Write(make([]byte, 2*mostUnread))
			sent = append(sent, make([]byte, n)...)
			return err
		})
		e.blocked(stuck)
		e.ok(e.await(start(a.CloseWrite)))
		e.is("a blocked write", e.await(stuck), syscall.EPIPE)
		e.is("a later write", e.await(write(a, []byte("x"))), syscall.EPIPE)
		e.ok(a.CloseWrite())

		e.expect(b, sent)
		e.expectEOF(b)
		reply := pattern(300_000, 4)
		e.ok(e.await(write(b, reply)))
		e.ok(b.CloseWrite())
		e.expect(a, reply)
		e.expectEOF(a)
		e.ok(a.Close())
		e.ok(b.Close())
	})
}

func TestCloseDeliversToAPeerThatIsNotReading(t *testing.T) {
	each(t, func(e env) {
		a, b := e.pair()
		sent := e.fill(a, b)
		// Single bytes use up the last of the credit, so that the end has to wait too.
		for err := error(nil); err == nil; {
			e.ok(a.SetWriteDeadline(time.Now().Add(moment)))
			if _, err = a.Write([]byte{7}); err == nil {
				sent = append(sent, 7)
			}
		}
		e.ok(a.CloseWrite())
		e.ok(e.await(start(a.Close)))
		e.expect(b, sent)
		e.expectEOF(b)
	})
}

func TestClose(t *testing.T) {
	each(t, func(e env) {
		a, b := e.pair()
		read, wrote := readOne(a), write(a, make([]byte, 2*mostUnread))
		e.blocked(read)
		e.ok(e.await(start(a.Close)))
		for what, err := range map[string]error{
			"a blocked read": e.await(read), "a blocked write": e.await(wrote),
			"CloseWrite": a.CloseWrite(), "Close": a.Close(), "SetDeadline": a.SetDeadline(time.Time{}),
			"read": e.await(readOne(a)), "write": e.await(write(a, []byte("x"))),
		} {
			e.is(what, err, net.ErrClosed)
		}
		e.is("a write to a peer that has closed", e.await(write(b, make([]byte, 2*mostUnread))), syscall.EPIPE)
		e.ok(b.CloseWrite())
		e.ok(b.Close())
	})
}

func TestClosingTheDomainEndsItsStreams(t *testing.T) {
	each(t, func(e env) {
		d := e.open()
		ln := e.listen(d, nil)
		a, b := e.meet(e.open(), ln.Addr().String(), ln)
		e.ok(e.await(write(b, []byte("last words"))))
		read, accepted := readOne(b), start(func() error { _, err := ln.Accept(); return err })
		e.blocked(read)
		e.ok(e.await(start(d.Close)))
		e.is("read", e.await(read), net.ErrClosed)
		e.is("write", e.await(write(b, []byte("x"))), net.ErrClosed)
		e.is("accept", e.await(accepted), net.ErrClosed)
		e.expect(a, []byte("last words"))
		e.expectEOF(a)
	})
}

func TestLostPeerIsNotEOF(t *testing.T) {
	each(t, func(e env) {
		a, b := e.pair()
		read := readOne(b)
		a.conn.Abort()
		e.is("read", e.await(read), weft.ErrPeerLost)
		e.is("write", e.await(write(b, []byte("x"))), weft.ErrPeerLost)
	})
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	alone(t, func(e env) {
		if e.provider == secured {
			e.Skip("crypto/tls allocates whenever it asks for more input")
		}
		a, b := e.pair()
		for _, c := range []*Conn{a, b} { // a stall of the machine is not to bring absorb in
			c.lockReader()
			c.watching.Store(true)
			c.lull.Stop()
			c.reading.Unlock()
		}
		for _, size := range []int{64, 100_000} {
			buf := make([]byte, size)
			var err error
			turn := func(from, to *Conn) {
				if err == nil {
					err = from.SetDeadline(time.Now().Add(patience))
				}
				if err == nil {
					_, err = from.Write(buf)
				}
				if err == nil {
					_, err = io.ReadFull(to, buf)
				}
			}
			round := func() { turn(a, b); turn(b, a) }
			fewest := allocs.Steady(20, round)
			e.ok(err)
			if fewest > 0 && (!raceDetector || size < firstPiece) { // under it, pools drop what they are given
				e.Errorf("a round trip of %d bytes allocates %v times", size, fewest)
			}
			if size < firstPiece && len(b.buf) > firstPiece {
				e.Errorf("small writes took a buffer of %d bytes", len(b.buf))
			}
		}
	})
}

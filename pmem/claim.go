package pmem

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft"
)

// fenceGrace is how long a claim waits for the last claimant to learn of it.
const fenceGrace = 500 * time.Millisecond

// claims is a file's side of claiming, shared by all its servers. A file has at most one claimant.
type claims struct {
	last   atomic.Pointer[chan struct{}] // closed when the latest claim has had its turn
	holder *weft.Conn
}

// pass makes c the holder, unless it has ended while it waited.
func (cl *claims) pass(ctx context.Context, c *weft.Conn, ms *marks) {
	// A turn can take time, which a fake clock would not let pass while others wait on a mutex.
	turn := make(chan struct{})
	defer close(turn)
	if earlier := cl.last.Swap(&turn); earlier != nil {
		<-*earlier
	}
	if c.Context().Err() != nil {
		return
	}
	if old := cl.holder; old != nil {
		// Closing delivers the news, but a peer that is frozen or cut off would hold it up.
		limit := time.AfterFunc(fenceGrace, old.Abort)
		_ = old.Send(ctx, []byte{msgFenced}) // it may be long gone
		_ = old.Close()
		limit.Stop()
		old.Abort()
	}
	cl.holder = c
	ms.handTo(c)
	_ = c.Send(ctx, []byte{msgGranted}) // if it fails, so does the client's wait for it
}

// claimant is a Remote's side of claiming.
type claimant struct {
	mu           sync.Mutex // held throughout a claim, and while receiving
	held, fenced bool
	news         [1]byte
}

// claim makes r the file's only claimant. When it returns nil, the server has ended
// the last claimant's connection, none of whose writes can land any more. That one's
// calls fail, with ErrFenced if the news reached it. Claiming again changes nothing.
// A claim that fails once it has been sent ends the connection.
func (r *Remote) claim(ctx context.Context) error {
	if r.rpma != nil {
		return failure(errors.ErrUnsupported, "pmem: claim: a librpma server cannot fence a writer; use WireWeft on both sides")
	}
	if err := r.requestClaim(ctx); err != nil {
		return fmt.Errorf("pmem: claim: %w", r.explain(err))
	}
	return nil
}

func (r *Remote) requestClaim(ctx context.Context) error {
	r.claimant.mu.Lock()
	defer r.claimant.mu.Unlock()
	if r.claimant.held {
		return context.Cause(r.conn.Context())
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	msg, n := []byte{msgClaim}, 0
	err := r.conn.Send(ctx, msg)
	if err == nil {
		n, err = r.conn.Recv(ctx, msg)
	}
	if err == nil && (n != 1 || msg[0] != msgGranted) {
		err = errBadAnswer
	}
	if r.claimant.held = err == nil; err != nil {
		r.conn.Abort()
	}
	return err
}

// takeNews receives what the server has sent its claimant, and reports whether that says that the log is followed.
func (r *Remote) takeNews(ctx context.Context) (followed bool) {
	c := &r.claimant
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.held {
		if _, err := r.conn.Do(ctx, weft.Op{Kind: weft.OpRecv, Buf: c.news[:], NoWait: true}); err != nil {
			break
		}
		followed, c.fenced = followed || c.news[0] == msgFollowed, c.fenced || c.news[0] == msgFenced
	}
	return followed
}

// whyEnded is for a connection that has ended, whose last message can still be received.
func (r *Remote) whyEnded() error {
	r.takeNews(context.Background())
	r.claimant.mu.Lock()
	defer r.claimant.mu.Unlock()
	if r.claimant.fenced {
		return failure(ErrFenced, "fenced: a later writer has taken over the file at %v; stop writing", r.info.Conn.RemoteAddr)
	}
	return context.Cause(r.conn.Context())
}

// explain returns err, or the fencing that brought it about.
func (r *Remote) explain(err error) error {
	if err == nil || r.conn.Context().Err() == nil {
		return err
	}
	if <-r.ctx.Done(); errors.Is(context.Cause(r.ctx), ErrFenced) {
		return context.Cause(r.ctx)
	}
	return err
}

package weft

import (
	"context"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/work"
)

// Call sends a request, waits for its answer and returns that answer's length. Both may
// have any size. If answer is too short it holds the start, and Call returns the true
// length with ErrTruncated. An answer that comes after ctx has ended is dropped, and
// its sender does not wait for a receive.
//
// The peer receives the request as any message, and gives its Ref to Answer. On a Conn
// it receives by Do or Post, since Recv returns no Ref. Calls need WireWeft.
func (c *Conn) Call(ctx context.Context, request, answer []byte) (int, error) {
	return c.l.Call(ctx, request, answer)
}

// CallFunc is Call with the buffer that answer returns for the answer's size, as in RecvFunc.
func (c *Conn) CallFunc(ctx context.Context, request []byte, answer func(size int) []byte) (int, error) {
	return lengthOf(c.l.CallFunc(ctx, &work.Request{Kind: work.Call, Buf: request}, answer))
}

// Answer is Send for the answer to the request with a Ref. Only that call can have it. It
// succeeds also if the caller has stopped waiting or has had an answer already, and if the
// request came on another connection; the answer is then dropped.
func (c *Conn) Answer(ctx context.Context, request Ref, msg []byte) error {
	if request == (Ref{}) {
		return errNoRequest
	}
	return c.l.Answer(ctx, request.r, msg)
}

// Call is as Conn.Call, with a tag on the request. Calls may share a tag. One fails when
// its connection ends, and is never sent again.
func (p *Peer) Call(ctx context.Context, tag uint64, request, answer []byte) (int, error) {
	return p.p.Call(ctx, tag, request, answer)
}

// CallFunc is as Conn.CallFunc.
func (p *Peer) CallFunc(ctx context.Context, tag uint64, request []byte, answer func(size int) []byte) (int, error) {
	return lengthOf(p.p.CallFunc(ctx, &work.Request{Kind: work.Call, Tag: tag, Buf: request}, answer))
}

// Answer is as Conn.Answer.
func (p *Peer) Answer(ctx context.Context, request Ref, msg []byte) error {
	if request == (Ref{}) {
		return errNoRequest
	}
	return p.p.Answer(ctx, request.r, msg)
}

var errNoRequest error = &errs.OpError{Op: "answer", Err: errs.New(nil, "have the peer use Call, or reply with Send",
	"the Ref is zero, so the message was not the request of a call")}

func lengthOf(c work.Completion) (int, error) { return c.N, c.Err }

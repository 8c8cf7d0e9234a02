package pmem

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/weft/weft"
	"github.com/weft/weft/pmem/internal/logfile"
)

// The messages on WireWeft, by their first byte. docs/log-format.md describes them.
const (
	msgClaim    = 'c' // make this connection the claimant; sent once at most
	msgGranted  = 'g' // it is, and no write of an earlier one can land
	msgFenced   = 'f' // another has claimed, and this connection is about to end
	msgMark     = 'm' // the claimant's log is committed up to this mark
	msgFollowed = 'w' // a follower is waiting for marks

	callInspect = 'i' // for the log's header and tail
	callAwait   = 'a' // for its committed end, once that is past this position
	answerOK    = 'o'
	answerError = 'e' // the rest is text
)

const (
	// maxCalls is how many of a client's calls are served at once. The others wait.
	maxCalls = 256
	// awaitLimit is how long callAwait is held, so that one whose caller has gone ends too.
	awaitLimit = time.Second
	// maxInline is how many bytes of records come with the answer to callAwait.
	maxInline = 32 << 10
	// maxText is the longest text in an answer.
	maxText = 1 << 10
)

// serveMessages serves a client until it or the server closes. An error is the client's fault.
func (s *Server) serveMessages(c *weft.Conn) error {
	f := s.file
	defer f.marks.forget(c)
	var calls sync.WaitGroup
	defer calls.Wait()
	ctx, stop := context.WithCancel(s.ctx)
	defer stop()
	// A goroutine stays for the next call, since growing a new one's stack would hold up a follower.
	next, goroutines, claimed := make(chan func()), 0, false
	defer close(next)
	call := func(ref weft.Ref, answer func() ([]byte, error)) {
		serve := func() {
			b, err := answer()
			if err != nil {
				b = appendText([]byte{answerError}, err)
			}
			_ = c.Answer(ctx, ref, b) // if it fails, so does the call
		}
		select {
		case next <- serve:
			return
		default:
		}
		if goroutines < maxCalls {
			goroutines++
			calls.Go(func() {
				for serve := range next {
					serve()
				}
			})
		}
		next <- serve
	}
	for msg := make([]byte, 1+logfile.MarkSize); ; {
		got, err := c.Do(ctx, weft.Op{Kind: weft.OpRecv, Buf: msg})
		switch isCall := got.Ref != (weft.Ref{}); {
		case err != nil && !errors.Is(err, weft.ErrTruncated):
			return nil
		case msg[0] == msgMark && got.N == len(msg) && claimed:
			if f.putMark(c, logfile.Mark(msg[1:])) {
				_ = c.Send(ctx, []byte{msgFollowed}) // if it fails, so does the next receive
			}
			runtime.Gosched() // to the followers that it has woken
		case msg[0] == msgClaim && got.N == 1 && !claimed:
			claimed = true
			f.claims.pass(ctx, c, &f.marks)
		case msg[0] == callInspect && got.N == 1 && isCall:
			call(got.Ref, func() ([]byte, error) { return answerInspect(ctx, fileSource{f}) })
		case msg[0] == callAwait && got.N == 9 && isCall:
			pos := int64(le.Uint64(msg[1:]))
			call(got.Ref, func() ([]byte, error) { return answerAwait(ctx, fileSource{f}, pos) })
		default:
			return errors.New("it sent a message that this server does not know")
		}
	}
}

func appendText(b []byte, err error) []byte {
	text := err.Error()
	return append(b, text[:min(len(text), maxText)]...)
}

// printable makes text that a peer or a file has supplied fit for a message.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, text)
}

func answerInspect(ctx context.Context, src fileSource) ([]byte, error) {
	s, err := src.inspect(ctx)
	if err != nil {
		return nil, err
	}
	b := append([]byte{answerOK}, s.Image()...)
	for _, pos := range []int64{s.tail.Committed, s.tail.End, s.tail.Debris} {
		b = le.AppendUint64(b, uint64(pos))
	}
	if s.unsynced != nil {
		b = appendText(b, s.unsynced)
	}
	return b, nil
}

func answerAwait(ctx context.Context, src fileSource, pos int64) ([]byte, error) {
	if pos < logfile.Origin || pos%logfile.Align != 0 {
		return nil, positionError(pos, pos)
	}
	limited, cancel := context.WithTimeout(ctx, awaitLimit)
	defer cancel()
	h, end, err := src.awaitEnd(limited, pos)
	var first []byte
	if errors.Is(err, context.DeadlineExceeded) {
		end, err = pos, nil
	} else if err == nil {
		first, err = logfile.NewCursor(src, h.State, end).Bytes(ctx, pos, min(end-pos, maxInline))
	}
	return append(le.AppendUint64([]byte{answerOK}, uint64(end)), first...), err
}

// remoteSource reads a server's file.
type remoteSource struct{ *Remote }

func (s remoteSource) Size() int64  { return s.info.Size }
func (s remoteSource) name() string { return s.info.Conn.RemoteAddr.String() }

var errBadAnswer = failure(weft.ErrWire, "the server's answer makes no sense")

// call returns an answer of at least so many bytes, without its first.
func (s remoteSource) call(ctx context.Context, request, answer []byte, least int) ([]byte, error) {
	if s.noLog != nil {
		return nil, s.noLog
	}
	n, err := s.conn.Call(ctx, request, answer)
	switch {
	case err != nil:
		return nil, s.explain(err)
	case n > 0 && answer[0] == answerError:
		if _, err := readHeader(ctx, s); err != nil { // the same, and of its kind
			return nil, err
		}
		return nil, errors.New("at the server: " + printable(string(answer[1:n])))
	case n <= least || answer[0] != answerOK:
		return nil, errBadAnswer
	}
	return answer[1:n], nil
}

func (s remoteSource) inspect(ctx context.Context) (snapshot, error) {
	const fixed = logfile.HeaderSize + 3*8
	b, err := s.call(ctx, []byte{callInspect}, make([]byte, 1+fixed+maxText), fixed)
	if err != nil {
		return snapshot{}, err
	}
	return parseSnapshot(b[:logfile.HeaderSize], b[logfile.HeaderSize:], s.Size())
}

func parseSnapshot(image, rest []byte, size int64) (s snapshot, err error) {
	if s.Header, err = logfile.DecodeHeader(image); err != nil || size < MinLogSize {
		return s, errBadAnswer
	}
	fillInBlank(s.Header, size)
	last := s.Committed
	for _, pos := range []*int64{&s.tail.Committed, &s.tail.End, &s.tail.Debris} {
		if *pos = int64(le.Uint64(rest)); *pos < last || *pos > s.Horizon || *pos%logfile.Align != 0 {
			return s, errBadAnswer
		}
		last, rest = *pos, rest[8:]
	}
	if len(rest) > 0 {
		s.unsynced = notDurable(errors.New("at the server: " + printable(string(rest))))
	}
	return s, nil
}

func (s remoteSource) await(ctx context.Context, pos int64, buf []byte) (end int64, first []byte, err error) {
	for request := le.AppendUint64([]byte{callAwait}, uint64(pos)); end <= pos; {
		b, err := s.call(ctx, request, buf, 8)
		if err != nil {
			return 0, nil, err
		}
		if end, first = int64(le.Uint64(b)), b[8:]; end < pos || end%logfile.Align != 0 || int64(len(first)) > end-pos {
			return 0, nil, errBadAnswer
		}
	}
	return end, first, nil
}

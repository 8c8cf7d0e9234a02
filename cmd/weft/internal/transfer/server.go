package transfer

import (
	"context"
	"os"
	"time"

	"github.com/weft/weft"
)

// Serve runs one copy for the client on c, inside root. The caller closes c.
func Serve(ctx context.Context, d *weft.Domain, c *weft.Conn, root *os.Root) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := &session{channel: channel{ctx: ctx, conn: c, patience: requestTimeout}, domain: d, root: root}
	defer s.closeRing()
	err := s.run()
	if s.patience = requestTimeout; err != nil && s.send(record{kind: kindFailed, text: err.Error()}) == nil {
		// Leave the ring open until the client has hung up. Otherwise it might
		// report a refused write in place of the reason.
		select {
		case <-c.Context().Done():
		case <-ctx.Done():
		case <-time.After(requestTimeout):
		}
	}
	return err
}

type session struct {
	channel
	domain *weft.Domain
	root   *os.Root
	region *weft.Region
}

func (s *session) run() error {
	request, err := s.receive()
	if err != nil {
		return err
	}
	s.patience = stallTimeout
	path, err := servedPath(request.text)
	switch {
	case request.kind != kindPut && request.kind != kindGet:
		return unexpected(request)
	case err != nil:
		return err
	case request.kind == kindPut:
		return s.put(request, path)
	}
	return s.get(request, path)
}

func (s *session) openRing(access weft.Access) (r ring, err error) {
	if s.region, err = s.domain.Alloc(slots*blockSize, access); err != nil {
		return nil, err
	}
	remote, err := s.region.Remote().MarshalBinary()
	if err != nil {
		return nil, err
	}
	return s.region.Bytes(), s.send(record{kind: kindReady, text: string(remote)})
}

func (s *session) closeRing() {
	if s.region != nil {
		s.region.Close()
	}
}

func (s *session) put(request record, path string) error {
	ring, err := s.openRing(weft.RemoteWrite)
	if err != nil {
		return err
	}
	to := &target{Options: optionsOf(request.flags), in: s.root, path: path, slash: namesDir(request.text), names: &spellings{}}
	to.Recursive, to.NoFollow = true, true // the client has chosen its sources
	if err := unpack(&writtenBlocks{channel: &s.channel, ring: ring}, to, noProgress{}, s.queue); err != nil {
		return err
	}
	return s.send(record{kind: kindDone})
}

func (s *session) get(request record, path string) error {
	opts := optionsOf(request.flags)
	src, err := findSource(s.root, path, namesDir(request.text), opts)
	if err != nil {
		return err
	}
	ring, err := s.openRing(weft.RemoteRead)
	if err != nil {
		return err
	}
	offer := func(_ uint64, n int) error { return s.send(record{kind: kindFilled, size: int64(n)}) }
	return pack([]*source{src}, &outbound{channel: &s.channel, ring: ring, move: offer}, noProgress{})
}

// writtenBlocks reads the blocks that a client writes into the ring.
type writtenBlocks struct {
	*channel
	ring  ring
	taken uint64
}

func (w *writtenBlocks) next() ([]byte, error) {
	ctx, cancel := w.step()
	defer cancel()
	notice, err := w.conn.WaitNotice(ctx)
	if err != nil {
		return nil, explainEOF(err)
	}
	if notice.Data != w.taken {
		return nil, protocolErrorf("block %d came in place of %d", notice.Data, w.taken)
	}
	if err := checkBlockLen(int64(notice.Len)); err != nil {
		return nil, err
	}
	return w.ring.slot(w.taken)[:notice.Len], nil
}

func (w *writtenBlocks) release() error {
	w.taken++
	return w.send(record{kind: kindFreed})
}

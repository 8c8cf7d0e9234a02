package handshake

import (
	"bytes"
	"context"
	"encoding/json"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

// talk exchanges whole packets on a queue pair that has no wire yet. It is a
// sink that lets the peer touch no memory.
type talk struct {
	qp        provider.QP
	got, said []byte // the last packet each way
	have      bool
}

func newTalk(qp provider.QP) *talk {
	t := &talk{qp: qp}
	qp.Bind(t)
	return t
}

func (t *talk) Packet(p []byte) bool {
	t.got, t.have = bytes.Clone(p), true
	return false
}

func (*talk) Place([]byte, int) []byte                       { return nil }
func (*talk) Placed() bool                                   { return false }
func (*talk) Done(uint32, error)                             {}
func (*talk) Region(uint32) (*memory.Region, memory.Verdict) { return nil, memory.BadKey }
func (*talk) Refused(uint32)                                 {}

// until polls until done returns true.
func (t *talk) until(ctx context.Context, done func() bool) error {
	for !done() {
		had := t.have
		_, err := t.qp.Poll()
		switch {
		case t.have && !had:
			continue
		case err != nil:
			return err
		case ctx.Err() != nil:
			return errs.Context(ctx)
		}
		if t.qp.Flush(); done() {
			break
		}
		if t.qp.Arm() {
			select {
			case <-t.qp.Wake():
			case <-ctx.Done():
			}
		}
	}
	return nil
}

func (t *talk) write(ctx context.Context, p []byte) error {
	queued := false
	t.said = p
	return t.until(ctx, func() bool {
		if !queued {
			b := t.qp.Reserve(len(p))
			if b == nil {
				return false
			}
			copy(b, p)
			t.qp.Commit()
			queued = true
		}
		return t.qp.Flush()
	})
}

func (t *talk) read(ctx context.Context) ([]byte, error) {
	if err := t.until(ctx, func() bool { return t.have }); err != nil {
		return nil, err
	}
	t.have = false
	return t.got, nil
}

func (t *talk) send(ctx context.Context, s step) error {
	b, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return t.write(ctx, b)
}

// expect reads a step and returns the member that pick chooses from it.
func expect[T any](ctx context.Context, t *talk, pick func(*step) *T) (*T, error) {
	b, err := t.read(ctx)
	if err != nil {
		return nil, err
	}
	s, err := parseStep(b)
	if err != nil {
		return nil, err
	}
	if v := pick(s); v != nil {
		return v, nil
	}
	return nil, errHandshake
}

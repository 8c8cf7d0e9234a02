package linelog

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/weft/weft"
	"github.com/weft/weft/pmem"
)

// An Ack says that a line is durable on every replica.
type Ack struct {
	Line int64 `json:"line"` // from 1
	Pos  int64 `json:"pos"`
	End  int64 `json:"end"`
}

// Append becomes the writer, makes each line of input a record, and writes an Ack to acks once it is
// durable. An error names the first line that has no Ack. When ctx ends, the lines
// on their way are finished first. A read of input may outlast the call.
func (rs *Replicas) Append(ctx context.Context, input io.Reader, acks io.Writer) error {
	return rs.write(ctx, func(log *pmem.Log) error { return rs.append(ctx, log, input, acks) })
}

// maxAppend is package pmem's limit.
const maxAppend = 1 << 30

func (rs *Replicas) append(ctx context.Context, log *pmem.Log, input io.Reader, acks io.Writer) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	longest := int64(maxAppend)    // no longer record can ever fit
	for _, r := range rs.remotes { // so that an idle writer learns of a loss too
		longest = min(longest, r.Info().Size)
		defer context.AfterFunc(r.Context(), func() {
			stop(fmt.Errorf("replica %v: %w", r.Info().Conn.RemoteAddr, context.Cause(r.Context())))
		})()
	}
	batches := make(chan batch, readAhead)
	go readLines(ctx, input, longest, batches)

	a := appender{log: log, acks: bufio.NewWriter(acks)}
	var err error
	for err == nil {
		select {
		case <-ctx.Done():
		case b := <-batches:
			if b = gather(b, batches); ctx.Err() == nil {
				if err = a.append(context.WithoutCancel(ctx), b.lines); err == nil {
					err = b.err
				}
				continue
			}
		}
		return fmt.Errorf("stopped before line %d: %v", a.done+1, context.Cause(ctx)) //nolint:errorlint // wrapped, a signal would be printed without the line
	}
	if err == io.EOF { //nolint:errorlint // a wrapped one is a replica's
		return nil
	}
	return fmt.Errorf("line %d: %w", a.done+1, err)
}

// readAhead is how many batches are read while one is being made durable.
const readAhead = 16

// gather adds to b the batches that are waiting, so that they share its flush.
func gather(b batch, waiting <-chan batch) batch {
	for range len(waiting) {
		next := <-waiting
		b.lines, b.err = append(b.lines, next.lines...), next.err
	}
	return b
}

type appender struct {
	log  *pmem.Log
	acks *bufio.Writer
	done int64 // lines
}

// append stores as many of the lines as fit, from the first.
func (a *appender) append(ctx context.Context, lines [][]byte) error {
	if len(lines) == 0 {
		return nil
	}
	pos, err := a.log.Append(ctx, lines...)
	if half := len(lines) / 2; half > 0 && (errors.Is(err, pmem.ErrNoSpace) || errors.Is(err, weft.ErrRange)) {
		if err := a.append(ctx, lines[:half]); err != nil {
			return err
		}
		return a.append(ctx, lines[half:])
	}
	if err != nil {
		return err
	}
	for _, line := range lines {
		pos -= space(line)
	}
	rows := json.NewEncoder(a.acks)
	for _, line := range lines {
		a.done++
		_ = rows.Encode(Ack{Line: a.done, Pos: pos, End: pos + space(line)}) // Flush has the error
		pos += space(line)
	}
	if err := a.acks.Flush(); err != nil {
		return fmt.Errorf("the lines before it are durable, but their positions cannot be printed: %w", err)
	}
	return nil
}

// space returns how much of a log a record takes.
func space(data []byte) int64 { return pmem.Record{Data: data}.End() }
